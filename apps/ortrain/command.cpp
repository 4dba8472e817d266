#include "apps/ortrain/command.h"

#include "base/error.h"

namespace ortrain::cli {

Option model_argument(std::string help, std::filesystem::path& member) {
    return single("MODEL", "", std::move(help), member, any_text);
}

Option output_flag(std::string help, std::filesystem::path& member) {
    Option option = single("--output", "FILE", std::move(help), member, any_text);
    option.letter = "-o";
    return option;
}

Option json_flag(bool& member) { return toggle("--json", "Print the result as one JSON document", member); }

void require_model(const std::filesystem::path& model, std::string_view command) {
    if (model.empty()) throw bad_input("no model is named; try `ortrain {} model.onnx`", command);
}

}  // namespace ortrain::cli
