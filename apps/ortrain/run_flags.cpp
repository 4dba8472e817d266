#include "apps/ortrain/run_flags.h"

namespace ortrain::cli {
namespace {

std::filesystem::path only_training_graph() {
    Names graphs;
    Names models;
    for (const auto& entry : std::filesystem::directory_iterator(".")) {
        const std::string name = entry.path().filename().string();
        if (name.ends_with(".onnx")) (name.ends_with(".train.onnx") ? graphs : models).push_back(name);
    }
    if (graphs.size() == 1) return graphs.front();
    std::ranges::sort(graphs);
    std::ranges::sort(models);
    if (!graphs.empty()) {
        throw bad_input("no model is named, and there are several training graphs here; name one of {}",
                        quoted_list(graphs));
    }
    throw bad_input("no model is named, and there is no *.train.onnx here; {}",
                    models.empty() ? "name an .onnx file" : "name one, such as " + quoted_list(models));
}

}  // namespace

void RunFlags::declare(OptionSet& options, std::string output_help) {
    options.add("General",
                {model_argument(
                     "A model, its folder or a training graph. Default: the only *.train.onnx here", model),
                 output_flag(std::move(output_help), loop.output), json_flag(json)});
    ortrain::declare(options, *this);
    options.add("Machine", {toggle("--profile", "After a run, show where the time of a step goes", profile)});
    options.add("Ranks", {single("--rank-timeout", "SECONDS",
                                 "End the run when a rank is out of reach for so long. Default: 60",
                                 rank_timeout, positive_integer)});
}

TrainingPlan RunFlags::compile(const Log& log) const {
    open_provider(plan.provider);  // one that is absent is reported before anything is read
    std::filesystem::path path = model;
    if (path.empty()) {
        path = only_training_graph();
        log.note(fmt::format("model: {}", path.string()));
    }
    return plan_run(ModelSource::open(path), *this, log);
}

}  // namespace ortrain::cli
