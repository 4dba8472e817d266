#include "ort/checkpoint.h"

#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "base/testing.h"

namespace ortrain {
namespace {

using testing::check_error;
using testing::contents_of;
using testing::ScratchFolder;

/// Saved by ONNX Runtime after three steps in which the gradient of `w` was always the same.
const std::filesystem::path sample = TESTDATA "/onnxruntime/checkpoint";

const std::map<std::string, Tensor> weights{
    {"matrix", Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6})},
    {"odd", Tensor::of<int8_t>({3}, {-1, 0, 1})},
    {"scalar", Tensor::scalar(DType::F64, 0.1)},
    {"void", Tensor(DType::F32, {0, 2})},
};

/// The sample with the first run of some bytes replaced.
template <class T>
std::string sample_with(const std::vector<T>& before, const std::vector<T>& after) {
    const auto text = [](const std::vector<T>& values) {
        return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    };
    std::string bytes = contents_of(sample);
    const size_t at = bytes.find(text(before));
    REQUIRE(at != std::string::npos);
    return bytes.replace(at, text(after).size(), text(after));
}

TEST_CASE("a checkpoint that ONNX Runtime saved gives its weights, moments and step") {
    REQUIRE(is_ort_checkpoint(sample));
    const OrtCheckpoint checkpoint = read_ort_checkpoint(sample);
    CHECK(checkpoint.step == 3);
    CHECK(checkpoint.weights.size() == 2);
    CHECK(checkpoint.weights.at("b") == Tensor::of<float>({}, {0.5}));
    CHECK(checkpoint.first_moments.size() == 1);
    CHECK(checkpoint.second_moments.size() == 1);

    // With a constant gradient Adam has a closed form: each step is the rate, against the gradient's sign.
    const std::vector<double> gradient{1, -2, 3, -4, 5, -6};
    REQUIRE(checkpoint.weights.at("w").shape() == Extents{2, 3});
    for (int i = 0; i < 6; ++i) {
        using Catch::Matchers::WithinRel;
        const double g = gradient[i];
        CHECK_THAT(checkpoint.weights.at("w").number(i), WithinRel(1 - std::copysign(0.3, g), 1e-4));
        CHECK_THAT(checkpoint.first_moments.at("w").number(i), WithinRel(g * (1 - std::pow(0.9, 3)), 1e-4));
        CHECK_THAT(checkpoint.second_moments.at("w").number(i),
                   WithinRel(g * g * (1 - std::pow(0.999, 3)), 1e-4));
    }
}

TEST_CASE("weights come back as they were written, inline or from external data") {
    for (const int64_t most_inline_bytes : {most_inline_checkpoint_bytes, int64_t{0}}) {
        const ScratchFolder folder;
        write_ort_checkpoint(folder / "checkpoint", weights, {"matrix"}, most_inline_bytes);
        CHECK(exists(folder / "checkpoint.data") == (most_inline_bytes == 0));
        const OrtCheckpoint checkpoint = read_ort_checkpoint(folder / "checkpoint");
        CHECK(checkpoint.weights == weights);
        CHECK(checkpoint.first_moments.empty());
        CHECK(checkpoint.step == 0);
    }
}

TEST_CASE("external data that is short or missing is refused") {
    const ScratchFolder folder;
    write_ort_checkpoint(folder / "checkpoint", weights, {}, 0);
    const auto read = [&] { read_ort_checkpoint(folder / "checkpoint"); };
    resize_file(folder / "checkpoint.data", file_size(folder / "checkpoint.data") - 1);
    check_error(read, {"checkpoint", "tensor 'scalar'", "8 bytes from offset 32", "has 39"});
    remove(folder / "checkpoint.data");
    check_error(read, {"checkpoint.data", "No such file"});
}

TEST_CASE("other files are no checkpoints") {
    const ScratchFolder folder;
    CHECK_FALSE(is_ort_checkpoint(folder.path()));
    CHECK_FALSE(is_ort_checkpoint(folder / "missing"));
    for (const auto* contents : {"", "ODTC", "a longer piece of text"}) {
        const auto path = folder.write("other", contents);
        CHECK_FALSE(is_ort_checkpoint(path));
        check_error([&] { read_ort_checkpoint(path); }, {"other", "no checkpoint of ONNX Runtime"});
    }
}

TEST_CASE("what the verifier cannot know is checked too") {
    const ScratchFolder folder;
    const auto refused = [&](const std::string& bytes, std::string_view why) {
        check_error([&] { read_ort_checkpoint(folder.write("edited", bytes)); }, {"edited", why});
    };
    refused(sample_with<int64_t>({2, 3}, {2, 4}), "has 24 bytes, and needs 32");
    refused(sample_with<int64_t>({2, 3}, {3, 2}), "but has a moment of");
    refused(sample_with<int64_t>({2, 3}, {-2, -3}), "tensor 'w'");
    refused(sample_with<int64_t>({2, 3}, {int64_t{1} << 62, 3}), "tensor 'w'");
    refused(sample_with<char>({1, 0, 0, 0, 'b'}, {1, 0, 0, 0, 'w'}), "'w' is in it twice");
    refused(sample_with<char>({'u', 'm', '1'}, {'u', 'm', '2'}), "a moment 'momentum2'");
}

TEST_CASE("no cut or changed byte leads outside the file") {
    const ScratchFolder folder;
    const std::string whole = contents_of(sample);
    const auto is_refused = [&](const std::string& bytes) {
        try {
            const OrtCheckpoint read = read_ort_checkpoint(folder.write("damaged", bytes));
            for (const auto& [name, weight] : read.weights) REQUIRE(weight.bytes().size() < whole.size());
            return false;
        } catch (const Error&) {
            return true;
        }
    };
    constexpr size_t padding = 8;
    int refusals = 0;
    for (size_t at = 0; at < whole.size(); ++at) {
        CAPTURE(at);
        if (at + padding < whole.size()) CHECK(is_refused(whole.substr(0, at)));
        std::string changed = whole;
        changed[at] = static_cast<char>(~changed[at]);
        refusals += is_refused(changed) ? 1 : 0;
    }
    CHECK(refusals > whole.size() / 2);  // the rest is values and padding
}

}  // namespace
}  // namespace ortrain
