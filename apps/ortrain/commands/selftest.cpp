#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "base/error.h"
#include "kernels/cases/outcome.h"
#include "report/json.h"
#include "runtime/providers.h"

namespace ortrain::cli {
namespace {

struct SelftestOptions {
    ProviderOptions provider;
    std::vector<size_t> only;  ///< places among the families
    bool json = false;
};

constexpr auto family_names = [] {
    std::array<std::string_view, cases::families.size()> names;
    std::ranges::transform(cases::families, names.begin(), &cases::Family::name);
    return names;
}();

/// What computes a case, without the copies round it: "cuDNN", or "attention, as a fallback".
std::string path_of(const cases::Outcome& outcome) {
    const auto launches = outcome.launches | std::views::reverse;
    auto main = std::ranges::find(launches, DeviceLaunch::Kind::Other, &DeviceLaunch::kind);
    if (main == launches.end()) main = launches.begin();
    return main->path + (main->fallback.empty() ? "" : ", as a fallback");
}

nlohmann::ordered_json report_of(std::string_view family, const std::vector<cases::Outcome>& outcomes) {
    using Json = nlohmann::ordered_json;
    Json report{
        {"name", family}, {"cases", outcomes.size()}, {"faults", Json::array()}, {"paths", Json::object()}};
    for (const cases::Outcome& outcome : outcomes) {
        if (!outcome.fault.empty())
            report["faults"].push_back(fmt::format("{}: {}", outcome.name, outcome.fault));
        if (!outcome.launches.empty()) report["paths"][path_of(outcome)].push_back(outcome.name);
    }
    return report;
}

void print_family(const nlohmann::ordered_json& family) {
    Names paths;
    for (const auto& [path, names] : family["paths"].items())
        paths.push_back(fmt::format("{} by {}", names.size(), path));
    const size_t count = family["cases"];
    print_result(fmt::format("{:<16}{:>4} of {:>3} cases agree{}{}", family["name"].get<std::string>(),
                             count - family["faults"].size(), count, paths.empty() ? "" : ": ",
                             fmt::join(paths, "; ")));
    for (const auto& fault : family["faults"]) print_result("  " + fault.get<std::string>());
}

void selftest(const SelftestOptions& options) {
    const std::shared_ptr<Provider> provider = open_provider(options.provider);
    provider->free_bytes();  // a device that is absent is one error, and not one for each case
    const std::shared_ptr<Provider> cpu = open_provider({});

    nlohmann::ordered_json report{{"format_version", json_format_version}, {"provider", provider->name()}};
    size_t failed = 0;
    for (size_t i = 0; i < cases::families.size(); ++i) {
        const cases::Family& family = cases::families[i];
        const bool is_named = std::ranges::count(options.only, i) > 0;
        const bool suits = !family.is_for_gpus || provider->is_gpu();
        if (is_named && !suits)
            throw bad_input("the cases '{}' are for a GPU; add --provider cuda", family.name);
        if (!suits || (!options.only.empty() && !is_named)) continue;
        const auto outcomes = report_of(family.name, cases::outcomes_of(*provider, family.make(), *cpu));
        failed += outcomes["faults"].size();
        report["families"].push_back(outcomes);
        for (const std::string& warning : provider->take_warnings()) print_warning(warning);
        if (!options.json) print_family(outcomes);
    }
    if (options.json) print_result(report.dump(2));
    if (failed > 0) {
        throw over_limit("the {} provider fails {} of the cases; do not train with it on this machine",
                         provider->name(), failed);
    }
}

}  // namespace

Command selftest_command() {
    const auto options = std::make_shared<SelftestOptions>();
    Command command{.name = "selftest",
                    .summary = "Compare a provider's kernels with the reference",
                    .example = "ortrain selftest --provider cuda",
                    .run = [options] { selftest(*options); }};
    command.options.add(
        "General",
        {
            single("--provider", "NAME", "cpu (the default), or cuda", options->provider.name, any_text)
                .suggesting(installed_providers()),
            repeated("--only", "FAMILY", "A family of cases, such as attention. Default: all", options->only,
                     one_of<size_t>(family_names)),
            json_flag(options->json),
        });
    return command;
}

}  // namespace ortrain::cli
