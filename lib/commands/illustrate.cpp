#include "commands/illustrate.h"

#include "commands/open_task.h"

namespace ortrain {
namespace {

constexpr int64_t most_tried = 256;
constexpr int64_t most_shown = 6;

Rows evenly_spaced(const Rows& rows, int64_t most) {
    const int64_t count = std::min(std::ssize(rows), most);
    Rows some;
    for (int64_t at = 0; at < count; ++at) some.push_back(rows[at * std::ssize(rows) / count]);
    return some;
}

/// The file is what the user has: the best model and not the last, with its adapters merged.
TrainingPlan plan_for(const std::filesystem::path& model, Examples examples, const PlanOptions& options) {
    constexpr int64_t small_batch = 4;  // which takes less memory than the run's steps did
    examples.task = open_task(ModelSource::open(model), {}, {});
    examples.rows = evenly_spaced(examples.rows, most_tried);
    examples.batch.examples =
        std::min(examples.batch.largest_part(), examples.batch.fixed ? INT64_MAX : small_batch);
    return TrainingPlan::for_prediction(std::move(examples), options);
}

std::vector<Gallery> galleries_of(const TrainingPlan& plan, const Examples& all,
                                  const Illustrator& illustrator, std::string_view kind) {
    const Rows shown = evenly_spaced(evenly_spaced(all.rows, most_tried), most_shown);
    const int64_t count = std::ssize(all.rows);
    Gallery answers{"Answers", fmt::format("For some of the {} examples.", kind)};
    const std::string some = count > most_tried ? fmt::format("{} of ", most_tried) : "";
    Gallery mistakes{"Worst mistakes",
                     fmt::format("Among {}{}.", some, counted(count, fmt::format("{} example", kind)))};
    std::vector<double> errors;  // of the mistakes, falling
    Trainer(plan).predict_each(*plan.inference(), [&](int64_t row, const Tensor& answer) {
        const Answered example{*all.data, all.fields, row, answer};
        const auto item = [&] { return std::pair(all.data->example_name(row), illustrator.draw(example)); };
        if (std::ranges::count(shown, row) > 0) answers.items.push_back(item());
        const double error = illustrator.error(example);
        const int64_t place = std::ranges::upper_bound(errors, error, std::greater()) - errors.begin();
        if (!(error > 0) || place == most_shown) return;
        errors.insert(errors.begin() + place, error);
        mistakes.items.insert(mistakes.items.begin() + place, item());
        errors.resize(std::min<size_t>(errors.size(), most_shown));
        mistakes.items.resize(errors.size());
    });
    return {answers, mistakes};
}

}  // namespace

std::vector<Gallery> illustrate(const TrainingPlan& plan, const RunReport& report, const Log& log) {
    const Examples& examples = (plan.inference() ? plan.inference() : plan.training())->examples;
    const Illustrator* illustrator = plan.task().illustrator();
    const bool is_kept = is_regular_file(report.output) || is_directory(report.output);
    if (!illustrator || !examples.data || !is_kept || !illustrator->applies(*examples.data, examples.fields))
        return {};
    try {
        return galleries_of(plan_for(report.output, examples, plan.options()), examples, *illustrator,
                            plan.inference() ? "validation" : "training");
    } catch (const Error& error) {
        log.warn(fmt::format("the report shows no examples: {}", error.what()));
        return {};
    }
}

}  // namespace ortrain
