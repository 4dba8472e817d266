#include "api/options.h"

#include "flags/groups.h"
#include "train/schedule.h"

namespace ortrain::api {
namespace {

void take(const Options& options, const cli::Command& command) {
    Names names;
    for (const cli::Flag& flag : command.flags) names.push_back(flag.name.substr(2));
    for (const auto& [name, value] : options) {
        const auto found = std::ranges::find(names, name);
        if (found == names.end())
            throw bad_input("{} has no option '{}'; {}", command.name, name, suggestion(name, names));
        try {
            command.flags[found - names.begin()].take(value);
        } catch (const ortrain::Error& error) {
            throw error.within(name);
        }
    }
}

}  // namespace

TrainerOptions trainer_options(const Options& options) {
    using namespace cli;
    TrainerOptions taken;
    std::optional<double> learning_rate;
    Command command{.name = "a trainer",
                    .flags = {single("--seed", "", "", taken.job.seed, unsigned_integer),
                              single("--init-from", "", "", taken.init_from, any_text)}};
    add_loss_flags(command, taken.settings);
    add_weight_flags(command, taken.settings);
    add_size_flags(command, taken.job.sizes);
    add_optimizer_flags(command, taken.job.optimizer, learning_rate);
    add_provider_flags(command, taken.job.provider);
    add_memory_flags(command, taken.job);
    take(options, command);
    taken.learning_rate = learning_rate.value_or(Schedule().peak);
    return taken;
}

cli::BuildGradOptions build_grad_options(const Options& options) {
    cli::BuildGradOptions taken;
    cli::Command command{.name = "build_grad"};
    cli::add_build_grad_flags(command, taken);
    take(options, command);
    return taken;
}

}  // namespace ortrain::api
