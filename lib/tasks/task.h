#pragma once

#include <memory>

#include "data/dataset.h"
#include "data/field.h"
#include "model/model_setup.h"
#include "tasks/objective.h"
#include "tasks/prediction_table.h"

namespace ortrain {

struct Illustrator;
class Task;
using TaskPtr = std::shared_ptr<const Task>;

/// Takes the answer for each example in turn. The tensor lasts for the call.
using AnswerSink = std::function<void(int64_t row, const Tensor& answer)>;

/// A task's first meeting with its data.
struct Trial {
    const Objective& objective;  ///< for a batch of the size below
    int64_t batch_size = 0;
    std::span<const FieldSpec> inputs;  ///< one example of each field that the modules read
    std::span<const Field> fields;      ///< likewise. None for synthetic data
    const Dataset* labelled = nullptr;  ///< the data, unless it is synthetic or is only to be predicted on
};

/// What came of that.
struct Settled {
    TaskPtr task;                     ///< null where nothing was open
    bool differs_from_trial = false;  ///< whether its objective is another than the trial's
};

/// What a model is trained to do: the data that it takes, its loss, and its answers. Facts flow one way,
/// through the first four functions in their order. Each kind has a file in this folder (registry.h).
class Task : public ModelSetup {
public:
    explicit Task(ModelSetup setup) : ModelSetup(std::move(setup)) {}
    virtual ~Task() = default;

    /// What to read of the user's files, by the model's signature. This adds to the model's inputs.
    virtual void add_needs(DataNeeds& /*needs*/) const {}

    /// The fields that its modules read, given the model's own inputs and the fields that the data has.
    virtual std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                                const std::set<std::string>& /*offered*/) const {
        return inputs;
    }

    /// The same task with whatever was left to the data decided, so that no later data can decide otherwise.
    virtual Settled settled(const Trial& /*trial*/) const { return {}; }

    /// The heads and the answers.
    virtual Objective objective(Batch& batch) const = 0;

    /// As --task spells it.
    virtual std::string_view name() const = 0;

    /// Whether its loss compares examples, through Batch::whole().
    virtual bool spans_batch() const { return false; }

    /// Whether such models take pixels from 0 to 1, unless their graph or their files say otherwise.
    virtual bool takes_unit_pixels() const { return false; }

    /// Whether each example has labels for so many places, such as pixels, that a few make a good batch.
    virtual bool has_dense_labels() const { return false; }

    /// Those that it calls beside the trained one.
    virtual std::vector<Module> frozen_modules() const { return {}; }

    /// Those modules' models, after the trained one.
    std::vector<Model> models() const;

    /// Another model's task, where that model decides how the data is read.
    virtual TaskPtr data_authority() const { return nullptr; }

    /// What `eval` and `predict` take in its place, where it compares the model with its untrained self.
    virtual TaskPtr without_training() const { return nullptr; }

    /// What later commands are to score the trained model by.
    virtual Settings record() const = 0;

    /// What training changes in the files of the model's folder.
    virtual ConfigChanges config_changes(const Head& /*answer*/, const Names& /*output_names*/) const {
        return {};
    }

    /// The predictions in the user's terms, as CSV.
    virtual std::string table_of(const Predictions& predictions) const {
        return prediction_table(predictions);
    }

    /// For answers that are files, such as masks, in place of a table: what writes them to the folder. The
    /// data must outlive it.
    virtual AnswerSink file_writer(const Dataset& /*data*/, const std::filesystem::path& /*folder*/) const {
        return nullptr;
    }

    /// What draws its answers for --report.
    virtual const Illustrator* illustrator() const { return nullptr; }
};

/// An Error names the model.
Objective build_objective(Graph& graph, const Task& task, const ObjectiveOptions& options);

/// Refuses a second model, in that role, whose tokenizer.json has another vocabulary.
void check_same_tokens(const ModelSetup& setup, const ModelSetup& other, std::string_view role);

/// The name, or a numbered one where the model has an input or a weight of that name, or `taken` has it.
std::string unused_name(const std::string& name, const ModelSetup& setup, const std::set<std::string>& taken);

}  // namespace ortrain
