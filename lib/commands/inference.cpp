#include "commands/inference.h"

#include <cmath>

#include "base/files.h"
#include "base/overwrite.h"
#include "commands/generate.h"
#include "commands/open_task.h"
#include "commands/transcribe.h"
#include "data/read_records.h"
#include "engine/options.h"
#include "formats/elements.h"
#include "tasks/registry.h"
#include "tasks/seq2seq.h"
#include "train/trainer.h"

namespace ortrain {
namespace {

/// The greatest of some NaNs would be a class like any other. The predictions are for one `row`, or for all.
void refuse_nan(const std::string& target, const Tensor& predictions, const Dataset& data,
                std::optional<int64_t> row = {}) {
    if (!first_outside(predictions, value_range(predictions.dtype()))) return;
    for (int64_t at = 0; at < predictions.size(); ++at) {
        if (!std::isnan(predictions.number(at))) continue;
        throw over_limit(
            "{}: {}: the model's '{}' is NaN; check that the example is in the range that the model takes, "
            "or drop it",
            data.source(), data.example_name(row ? *row : at / (predictions.size() / data.examples())),
            target);
    }
}

TaskPtr task_for(const ModelSource& source, const InferenceOptions& options, Work work, const Log& log) {
    if (options.plan.data.empty())
        throw bad_input("there is nothing to {} on; add --data PATH",
                        work == Work::Predict ? "predict" : "score");
    const TaskPtr task = open_task(source, options.settings, options.plan.data, options.plan.format, log);
    const TaskPtr fixed = task->without_training();
    return fixed ? fixed : task;
}

/// Makes the table only once it is known that the file can be written. With no file, returns it.
std::string deliver(const std::function<std::string()>& table, const std::filesystem::path& output) {
    if (output.empty()) return table();
    AtomicFile file(output);
    file.write(table());
    file.commit();
    return {};
}

std::string predict_texts(const TaskPtr& task, const PlanOptions& options,
                          const std::filesystem::path& output, const Log& log) {
    if (output.extension() == ".npz") throw bad_input("seq2seq answers with texts; give -o a .csv file");
    std::vector<std::filesystem::path> read = task->model.files();
    read.insert(read.end(), {options.data, options.format.tokenizer});
    refuse_overwrite("-o", output, read);
    const auto texts_of = transcribes(task->model) ? transcripts_of : answers_of;
    return deliver([&] { return texts_of(task, options, log); }, output);
}

/// Only into an empty folder, since the files have the names that the data's own masks or targets have.
void write_files(const TrainingPlan& plan, const AnswerSink& writer, const std::filesystem::path& folder,
                 const Log& log) {
    if (folder.empty() || has_extension(folder, {".csv", ".png", ".jpg", ".jpeg"}))
        throw bad_input("{} answers with images; give -o a folder for them, or an .npz file",
                        plan.task().name());
    if (exists(folder) && !(is_directory(folder) && is_empty(folder)))
        throw bad_input("{} is not empty; give -o a new folder, so that nothing is overwritten",
                        folder.string());
    const Pass& pass = *plan.inference();
    Trainer(plan, log).predict_each(pass, [&](int64_t row, const Tensor& answer) {
        refuse_nan(plan.task().targets.front(), answer, *pass.examples.data, row);
        writer(row, answer);
    });
}

}  // namespace

void declare(OptionSet& options, InferenceOptions& inference) {
    declare(options, inference.plan.format);
    declare_task_options(options, inference.settings);
    declare(options, inference.plan.sizes);
    declare(options, inference.plan.provider);
}

Evaluation evaluate_model(const ModelSource& source, const InferenceOptions& options, const Log& log) {
    const TaskPtr task = task_for(source, options, Work::Evaluate, log);
    const TrainingPlan plan = TrainingPlan::for_inference(task, Work::Evaluate, options.plan, log);
    Evaluation evaluation = Trainer(plan, log).evaluate(*plan.inference());
    if (std::isfinite(evaluation.loss)) return with_error_rates(std::move(evaluation), plan);
    throw over_limit("the loss on {} is {}; check the scale of the data, and that --loss suits the model",
                     options.plan.data.string(), std::isnan(evaluation.loss) ? "NaN" : "infinite");
}

std::string predict_with_model(const ModelSource& source, const InferenceOptions& options,
                               const std::filesystem::path& output, const Log& log) {
    const TaskPtr task = task_for(source, options, Work::Predict, log);
    if (task->name() == "seq2seq") return predict_texts(task, options.plan, output, log);
    const TrainingPlan plan = TrainingPlan::for_inference(task, Work::Predict, options.plan, log);
    refuse_overwrite("-o", output, plan.files());
    if (const AnswerSink writer = plan.task().file_writer(*plan.inference()->examples.data, output);
        writer && output.extension() != ".npz") {
        write_files(plan, writer, output, log);
        return {};
    }
    if (!output.empty()) const AtomicFile trial(output);
    const Predictions predictions{*plan.inference()->examples.data, plan.options().format.preprocessing,
                                  plan.main_step().answers, Trainer(plan, log).predict(*plan.inference())};
    for (const auto& [target, answers] : predictions.arrays) refuse_nan(target, answers, predictions.data);
    if (output.extension() != ".npz")
        return deliver([&] { return plan.task().table_of(predictions); }, output);
    write_npz(output, predictions.arrays);
    return {};
}

}  // namespace ortrain
