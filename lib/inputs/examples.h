#pragma once

#include "data/batches.h"
#include "engine/batch_spec.h"
#include "model/indices.h"
#include "model/shapes.h"
#include "tasks/task.h"

namespace ortrain {

/// Some data, bound to the fields that a task reads and checked against its model.
struct Examples {
    /// Throws an Error that names the array and the row where the data does not fit.
    static Examples bind(const TaskPtr& task, const Dataset& data, const Sizes& flags, const Log& log,
                         bool with_labels = true);

    /// One batch of random inputs, with ids and labels in range. It takes no memory until it is made.
    static Examples synthetic(const TaskPtr& task, const Sizes& flags, const Log& log);

    bool is_synthetic() const { return fields.empty(); }

    /// Of the full batches, then of the short last one if there is one.
    std::vector<int64_t> batch_sizes() const;
    int64_t batches_per_epoch() const;

    /// Says so if a fixed batch leaves examples over. Fewer than one batch is an Error.
    void check_remainder(const Log& log) const;

    BatchSpec spec_for(int64_t batch_size, const Lengths& lengths = {}) const;
    ObjectiveOptions options_for(int64_t batch_size, bool inference) const;

    /// For an op::Input of an objective. Synthetic examples have none.
    const Field& field_for(Value input) const;

    TaskPtr task;  ///< as the first data settled it
    std::optional<Dataset> data;
    std::vector<FieldSpec> inputs;  ///< one example of each field that the modules read
    std::set<std::string> offered;  ///< the names that the data has
    std::vector<Field> fields;      ///< for those inputs, and then for the loss
    bool has_loss = true;           ///< or they are only predicted on
    bool is_labelled = false;       ///< whether a field says what the first answer should be
    IndexRanges ranges;
    Rows rows;
    BatchSize batch;
    Batching batching = Batching::AsDeclared;
};

/// An Error names the first row with an id or a label outside the field's range, if it has one.
void check_range(const Field& field, const IndexRanges& ranges, const Settings& settings);

/// A RowMarker, for the rows of a table that these examples name, their padding included.
bool mark_named_rows(const Examples& examples, Value input, std::vector<bool>& is_named);

/// A tensor for an op::Input of synthetic examples, as it goes on after `skipped` elements.
Tensor synthetic_tensor(Value input, const IndexRanges& ranges, uint64_t seed, int64_t skipped = 0);

}  // namespace ortrain
