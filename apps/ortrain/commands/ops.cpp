#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"
#include "base/error.h"
#include "report/json.h"

namespace ortrain::cli {
namespace {

using Operators = std::vector<SupportedOperator>;

struct OpsOptions {
    bool json = false;
    bool markdown = false;
};

constexpr std::string_view page_head = R"(# Operators

<!-- Written by `ortrain ops --markdown > docs/operators.md`. A test checks that it is current. -->

ortrain imports {}

An operator that is forward only is a constant to the gradient, as comparisons, indices and random numbers
are. An attribute or a type that ortrain lacks is an error that names the node. Any other operator is an
obstacle only where the loss depends on it, and `ortrain inspect MODEL` lists all of those at once.

| Operator | Domain | Gradient |
|---|---|---|
)";

std::string domain_of(const SupportedOperator& op) { return op.domain.empty() ? "ai.onnx" : op.domain; }
std::string gradient_of(const SupportedOperator& op) { return op.differentiable ? "yes" : "forward only"; }

std::string summary(const Operators& operators) {
    return fmt::format("{} operators, {} of them with a gradient.", operators.size(),
                       std::ranges::count(operators, true, &SupportedOperator::differentiable));
}

std::string as_markdown(const Operators& operators) {
    std::string page = fmt::format(page_head, summary(operators));
    for (const SupportedOperator& op : operators) {
        page += fmt::format("| {} | {} | {} |\n", op.op_type, domain_of(op), gradient_of(op));
    }
    return page;
}

std::string as_text(const Operators& operators) {
    std::vector<Names> rows{{"operator", "domain", "gradient"}};
    for (const SupportedOperator& op : operators)
        rows.push_back({op.op_type, domain_of(op), gradient_of(op)});
    return format_table("<<<", rows) + summary(operators);
}

void ops(const OpsOptions& options) {
    if (options.json && options.markdown)
        throw bad_input("--json and --markdown exclude each other; give one");
    print_result((options.json       ? operators_json
                  : options.markdown ? as_markdown
                                     : as_text)(supported_operators()));
}

}  // namespace

Command ops_command() {
    const auto options = std::make_shared<OpsOptions>();
    Command command{.name = "ops",
                    .summary = "List the operators and their gradients",
                    .example = "ortrain ops --json",
                    .run = [options] { ops(*options); }};
    command.options.add("General", {json_flag(options->json),
                                    toggle("--markdown", "Print docs/operators.md", options->markdown)});
    return command;
}

}  // namespace ortrain::cli
