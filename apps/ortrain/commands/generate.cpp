#include "commands/generate.h"

#include "apps/ortrain/commands/commands.h"
#include "apps/ortrain/console.h"

namespace ortrain::cli {
namespace {

struct Options : GenerateOptions {
    std::filesystem::path model;
};

void write_answer(const Options& options) {
    require_model(options.model, "generate");
    const bool has_ended =
        generate_with_model(ModelSource::open(options.model), options, print_piece, console_log());
    print_piece("\n");
    if (!has_ended) print_note(std::string(cut_short_note));
}

}  // namespace

Command generate_command() {
    const auto options = std::make_shared<Options>();
    Command command{.name = "generate",
                    .summary = "Write a language model's answer to a prompt",
                    .example = "ortrain generate tuned/ --prompt 'How do I reset my password?'",
                    .run = [options] { write_answer(*options); }};
    command.options.add("General", {model_argument("A model, or its folder", options->model)});
    declare(command.options, *options);
    return command;
}

}  // namespace ortrain::cli
