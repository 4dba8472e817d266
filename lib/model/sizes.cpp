#include "model/sizes.h"

namespace ortrain {

void declare(OptionSet& options, Sizes& sizes, int64_t usual_batch_size, bool* largest_batch) {
    const auto batch_size = [largest_batch](const std::string& text) {
        if (largest_batch) *largest_batch = text == "max";
        return largest_batch && *largest_batch ? std::nullopt : std::optional(positive_integer(text));
    };
    const std::string help =
        fmt::format("The examples in a batch{}. Default: the model's own, or {}",
                    largest_batch ? ", or max for the most that fit" : "", usual_batch_size);
    Option batch = single("--batch-size", "N", help, sizes.batch_size, batch_size);
    batch.type = Option::Type::Integer;
    // clang-format off
    options.add("Shapes", {
        batch,
        repeated("--dim", "NAME=N", "The size of a symbolic dimension", sizes.dims, named_size),
        repeated("--shape", "INPUT=AxB", "The whole shape of an input", sizes.shapes, named_shape),
    });
    // clang-format on
}

}  // namespace ortrain
