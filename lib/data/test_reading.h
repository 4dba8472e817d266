#pragma once

#include <numeric>

#include "base/testing.h"
#include "data/bind.h"
#include "data/dataset.h"

namespace ortrain::testing {

/// The ids are: a 3, b 4, c 5, and 0 for any other word. Padding is 1.
constexpr std::string_view letter_tokenizer =
    R"({"pre_tokenizer": {"type": "Whitespace"}, "model": {"type": "WordPiece", "unk_token": "[UNK]",
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        "vocab": {"[UNK]": 0, "[PAD]": 1, "</s>": 2, "a": 3, "b": 4, "c": 5}}})";

/// Files beside a model, and what is asked of them.
struct Reader {
    ScratchFolder folder;
    DataOptions options;
    DataNeeds needs{.inputs = {{"x", DType::F32, {FieldSpec::any}}}};

    void take_text() {
        folder.write("tokenizer.json", letter_tokenizer);
        needs.files = ModelFiles(folder / "model.onnx");
        needs.inputs = {{"input_ids", DType::I64, {FieldSpec::any}},
                        {"attention_mask", DType::I64, {FieldSpec::any}}};
    }

    Dataset read(std::string_view name, std::string_view contents, DataUse use = DataUse::Training) const {
        return read_dataset(folder.write(name, contents), use, options, needs);
    }
};

/// Every example of one field.
inline Tensor whole_field(const Dataset& data, const FieldSpec& spec, const Lengths& lengths = {}) {
    const Field field = bind_labels(data, spec, {});
    std::vector<int64_t> rows(data.examples());
    std::iota(rows.begin(), rows.end(), 0);
    Tensor batch(spec.dtype, field.batch_shape(data.examples(), lengths));
    field.gather({rows, lengths}, batch.bytes());
    return batch;
}

}  // namespace ortrain::testing
