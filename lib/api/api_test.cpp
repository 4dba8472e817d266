// What only C++ can do. apps/ortrain/tests/test_library.py covers the rest through the C API.

#include <array>
#include <catch2/catch_test_macros.hpp>

#include "ortrain/ortrain.h"

namespace ortrain::api {
namespace {

Model digits() { return Model::load(TESTDATA "/digits/model.onnx"); }

std::optional<Fault> fault_of(const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& error) {
        return error.fault();
    }
    return std::nullopt;
}

TEST_CASE("an array takes its type from its elements") {
    CHECK(Array("a", {2}, std::array<float, 2>{}).type == Type::Float32);
    CHECK(Array("a", {2}, std::array<double, 2>{}).bytes.size() == 16);
    CHECK(Array("a", {2}, std::array<bool, 2>{}).type == Type::Bool);
    CHECK(Array("a", {2}, std::vector<uint8_t>(2)).type == Type::UInt8);
    CHECK(Array("a", {2}, std::vector<int32_t>(2)).type == Type::Int32);
    CHECK(Array("a", {2}, std::vector<long long>(2)).type == Type::Int64);
}

TEST_CASE("what was moved from is refused") {
    Model model = digits();
    Trainer trainer(model, {{"freeze", "conv1_*"}, {"freeze", "conv2_*"}});
    const Model other_model = std::move(model);
    const Trainer other_trainer = std::move(trainer);
    CHECK(other_trainer.flat_size() == 10 * 512 + 10);
    // NOLINTBEGIN(bugprone-use-after-move)
    CHECK(fault_of([&] { model.plan(); }) == Fault::BadInput);
    CHECK(fault_of([&] { const Trainer another(model); }) == Fault::BadInput);
    CHECK(fault_of([&] { trainer.step(); }) == Fault::BadInput);
    // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("only the public Error leaves the library") {
    CHECK(fault_of([] { Model::load(TESTDATA "/numpy"); }) == Fault::BadInput);
    CHECK(fault_of([] { const Trainer trainer(digits(), {{"max-memory", "1MB"}}); }) == Fault::OverLimit);
    set_listener([](Level, const std::string&) { throw std::out_of_range("from the listener"); });
    CHECK(fault_of([] { digits().plan(); }) == Fault::Internal);
    set_listener(nullptr);
}

}  // namespace
}  // namespace ortrain::api
