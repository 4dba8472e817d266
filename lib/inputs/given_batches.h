#pragma once

#include "engine/feed.h"
#include "inputs/examples.h"

namespace ortrain {

/// Checks the batches that a program hands over. Unlike a file of data, each must have exactly the names,
/// types and shapes that the task wants: a guess made for one batch might not hold for the next.
class GivenBatches {
public:
    /// `data` is that of any training step.
    GivenBatches(TaskPtr task, Inputs data);

    /// The batch must outlive it. One that does not fit is an Error that names the array.
    Feed feed(const Arrays& batch, const Log& log, bool with_labels = true);

private:
    /// What is asked of all batches whose arrays have the same types and shapes.
    struct Form {
        BatchSpec spec;
        std::vector<FieldSpec> fields;
        IndexRanges ranges;
    };

    void check_names(const Arrays& batch, std::span<const Field> bound) const;
    Examples bind(const Arrays& batch, const Log& log, bool with_labels) const;
    Form form_of(const Arrays& batch, const Log& log, bool with_labels) const;

    TaskPtr task_;
    Names known_;
    std::map<std::pair<std::vector<std::tuple<std::string, DType, Extents>>, bool>, Form> forms_;
};

}  // namespace ortrain
