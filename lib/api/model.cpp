#include "api/model.h"

#include "api/boundary.h"
#include "api/options.h"
#include "commands/open_task.h"
#include "report/json.h"

namespace ortrain::api {
namespace {

/// Passes a run's events on, and its answer back.
class Relay final : public Observer {
public:
    explicit Relay(const Progress& progress) : progress_(progress) {}

    void on_step(const StepReport& step) override {
        if (progress_) tell(step_event(step));
    }
    void on_evaluation(const StepReport& after, const Evaluation& evaluation) override {
        if (progress_) tell(evaluation_event(after, evaluation));
    }
    void on_restart() override {}

    const std::atomic<int>& interrupt() const { return interrupt_; }

private:
    void tell(const std::string& event) {
        if (!progress_(event)) interrupt_ = 1;
    }

    const Progress& progress_;
    std::atomic<int> interrupt_ = 0;
};

}  // namespace

Model Model::load(const std::filesystem::path& path) {
    // The caller may go on to rewrite the file, or to change its folder.
    return guarded([&] {
        return Model(
            std::make_shared<Contents>(ModelSource::open(absolute(path), ortrain::Model::load_copy)));
    });
}

Model Model::from_bytes(std::span<const std::byte> bytes) {
    return guarded([&] {
        return Model(std::make_shared<Contents>(ModelSource{ortrain::Model::from_bytes(bytes)}, false));
    });
}

const Model::Contents& Model::contents() const {
    if (!contents_) throw bad_input("the model is null, since it was moved from");
    return *contents_;
}

void Model::build_grad(const std::filesystem::path& path, const Options& options) const {
    guarded([&] {
        const auto build = parse<BuildGradOptions>(options, "build_grad");
        const Log log = public_log();
        std::ranges::for_each(ortrain::build_grad(contents(), path, build, log), log.note);
    });
}

std::string Model::inspect(const Options& options) const {
    return guarded([&] {
        const auto settings = parse<Settings>(options, "inspect");
        return inspection_json(ortrain::inspect(*open_task(contents(), settings, public_log())));
    });
}

std::string Model::plan(const Options& options) const {
    return guarded([&] {
        auto run = parse<RunOptions>(options, "plan");
        // Without data it is a Trainer's, which chooses no recipe.
        if (run.plan.data.empty() && !run.loop.recipe.rate) run.loop.recipe.rate = Schedule().peak;
        return plan_json(plan_run(contents(), run, public_log()));
    });
}

std::string Model::run(const Options& options, const Progress& progress) const {
    return guarded([&] {
        auto run = parse<RunOptions>(options, "run");
        if (!contents().has_file && run.loop.output.empty() && !run.plan.data.empty())
            throw bad_input(
                "a model from bytes has no file for the result to lie beside; give the option output");
        Relay relay(progress);
        run.loop.interrupt = &relay.interrupt();
        const Log log = public_log();
        return run_json(ortrain::run(plan_run(contents(), run, log), run, relay, log));
    });
}

std::string Model::evaluate(const Options& options) const {
    return guarded([&] {
        const auto inference = parse<InferenceOptions>(options, "evaluate");
        return evaluation_json(evaluate_model(contents(), inference, public_log()));
    });
}

std::string Model::predict(const Options& options) const {
    return guarded([&] {
        const auto predict = parse<PredictOptions>(options, "predict");
        return predict_with_model(contents(), predict, predict.output, public_log());
    });
}

std::string Model::generate(const Options& options,
                            const std::function<void(std::string_view)>& on_text) const {
    return guarded([&] {
        std::string answer;
        const auto take = [&](std::string_view piece) {
            answer += piece;
            if (on_text) on_text(piece);
        };
        const Log log = public_log();
        if (!generate_with_model(contents(), parse<GenerateOptions>(options, "generate"), take, log))
            log.note(std::string(cut_short_note));
        return answer;
    });
}

}  // namespace ortrain::api
