#include "data/bind.h"

#include <cmath>

#include "base/testing.h"

namespace ortrain {
namespace {

using testing::check_error;
using enum DType;
using Role = Field::Role;

constexpr int64_t any = FieldSpec::any;

Field field(const Tensor& stored, DType dtype, Extents shape = {}, Role role = Role::Input) {
    return {"data.npz", "x", stored, {"x", dtype, std::move(shape)}, role};
}

Tensor gathered(const Field& field, const Extents& rows) {
    Tensor batch(field.dtype(), field.batch_shape(std::ssize(rows)));
    field.gather({rows}, batch.bytes());
    return batch;
}

Field shaped(Extents example, Extents wanted) {
    example.insert(example.begin(), 2);
    return field(Tensor(F32, example), F32, std::move(wanted));
}

Dataset named(std::initializer_list<const char*> names) {
    Arrays arrays;
    for (const char* name : names) arrays[name] = Tensor(F32, {2});
    return {"data.npz", arrays};
}

/// The arrays that the inputs and then the labels are given.
std::string chosen(const Dataset& data, const std::vector<FieldSpec>& inputs,
                   const std::string& labels = "") {
    std::vector<Field> fields = bind_inputs(data, inputs);
    if (!labels.empty()) fields.push_back(bind_labels(data, {labels}, fields));
    std::string arrays;
    for (const Field& field : fields) arrays += (arrays.empty() ? "" : " ") + field.array();
    return arrays;
}

TEST_CASE("examples go on the axis that the field names") {
    const Tensor stored = Tensor::of<int64_t>({2, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    const auto on_axis = [&](int axis) {
        return gathered({"data.npz", "x", stored, {"x", I64, {2, 3}, axis}, Role::Input}, {1, 0});
    };
    // As numpy.moveaxis(stored[[1, 0]], 0, axis) gives them.
    CHECK(on_axis(1) == Tensor::of<int64_t>({2, 2, 3}, {6, 7, 8, 0, 1, 2, 9, 10, 11, 3, 4, 5}));
    CHECK(on_axis(2) == Tensor::of<int64_t>({2, 3, 2}, {6, 0, 7, 1, 8, 2, 9, 3, 10, 4, 11, 5}));
}

TEST_CASE("rows are gathered in order, from any type to any other") {
    const Tensor stored = Tensor::of<int64_t>({3, 2}, {0, 0, 0, 1, 1, 0});
    const Tensor expected = Tensor::of<int64_t>({4, 2}, {1, 0, 0, 0, 0, 1, 1, 0});
    const std::vector types{F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool};
    for (const DType from : types) {
        for (const DType to : types) {
            INFO(fmt::format("{} to {}", from, to));
            CHECK(gathered(field(stored.cast(from), to, {2}), {2, 0, 1, 2}) == expected.cast(to));
        }
    }
}

TEST_CASE("a conversion keeps each value, or names its row") {
    CHECK(gathered(field(Tensor::of<int8_t>({1}, {-100}), I64), {0}).integer() == -100);
    CHECK(gathered(field(Tensor::of<uint64_t>({1}, {(1L << 60) + 1}), I64), {0}).integer() == (1L << 60) + 1);
    CHECK(gathered(field(Tensor::of<double>({1}, {-100}), I64), {0}).integer() == -100);
    CHECK(gathered(field(Tensor::of<double>({1}, {0.1}), F32), {0}).number() == 0.1F);

    check_error([] { field(Tensor::of<float>({2}, {1, 0.1}), I64); }, {"row 1 holds 0.1,", "whole"});
    check_error([] { field(Tensor::of<int64_t>({2}, {1L << 31, 0}), I32); },
                {"row 0 holds 2147483648", "int32"});
    check_error([] { field(Tensor::of<uint64_t>({1}, {1UL << 63}), I64); }, {"no room"});
    check_error([] { field(Tensor::of<int8_t>({1}, {-1}), U8); }, {"no room"});
    check_error([] { field(Tensor::of<int8_t>({1}, {2}), Bool); }, {"no room"});
    check_error([] { field(Tensor::of<double>({1}, {1e39}), F32); }, {"no room"});
    check_error([] { field(Tensor::of<int32_t>({1}, {70000}), F16); }, {"no room"});
}

TEST_CASE("NaN and infinity are refused") {
    for (const DType dtype : {F16, F32, F64}) {
        const auto with = [&](double value) {
            return field(Tensor::of<double>({3, 2}, {0, 0, 0, 0, 0, value}).cast(dtype), dtype, {2});
        };
        check_error([&] { with(NAN); }, {"data.npz: array 'x': row 2 holds nan"});
        check_error([&] { with(-INFINITY); }, {"row 2 holds -inf"});
        check_error([&] { with(INFINITY); }, {"row 2 holds inf"});
    }
}

TEST_CASE("uint8 is scaled only where it is pixels") {
    const Tensor bytes = Tensor::of<uint8_t>({1, 4}, {0, 51, 102, 255});
    const Tensor scaled = Tensor::of<float>({1, 4}, {0, 0.2, 0.4, 1});
    CHECK(gathered(field(bytes, F32, {4}), {0}) == scaled);
    CHECK(field(bytes, F32, {4}).notes().size() == 1);
    CHECK(gathered(field(bytes.reshaped({1, 2, 2}), F32, {4}, Role::Labels), {0}) == scaled);

    CHECK(gathered(field(bytes, I64, {4}), {0}) == bytes.cast(I64));
    CHECK(gathered(field(bytes, F32, {4}, Role::Labels), {0}) == bytes.cast(F32));
    const Tensor mask = Tensor::of<uint8_t>({1, 2}, {1, 0});
    CHECK(gathered(field(mask, F32, {2}), {0}) == mask.cast(F32));
}

TEST_CASE("axes of extent 1 come and go, and the data fills in unknown extents") {
    const auto check_fits = [](const Extents& example, const Extents& wanted, const Extents& result) {
        CHECK(shaped(example, wanted).shape() == result);
        CHECK(shaped(example, wanted).notes().empty());
    };
    check_fits({128}, {any}, {128});
    check_fits({1}, {any}, {1});
    check_fits({}, {1}, {1});
    check_fits({1}, {}, {});
    check_fits({28, 28}, {1, 28, 28}, {1, 28, 28});
    check_fits({28, 20, 1}, {1, any, any}, {1, 28, 20});
    check_fits({3, 3, 3}, {3, any, any}, {3, 3, 3});
}

TEST_CASE("flattening and unflattening are noted as guesses") {
    CHECK(shaped({28, 28}, {784}).notes().size() == 1);
    CHECK(shaped({3, 4, 4}, {48}).shape() == Extents{48});
    CHECK(shaped({784}, {1, 28, 28}).shape() == Extents{1, 28, 28});
}

TEST_CASE("channels move to the front where the model has them there") {
    const Tensor interleaved = Tensor::of<int32_t>({2, 1, 2, 3}, {0, 0, 0, 0, 0, 0, 11, 21, 31, 12, 22, 32});
    const Field planar = field(interleaved, I32, {3, any, any});
    CHECK(gathered(planar, {1}) == Tensor::of<int32_t>({1, 3, 1, 2}, {11, 12, 21, 22, 31, 32}));
    CHECK(planar.notes().size() == 1);
}

TEST_CASE("a reshape that could scramble an example is refused") {
    check_error([] { shaped({4, 6}, {6, 4}); }, {"data.npz: array 'x'", "[4, 6]", "[6, 4]", "save it"});
    check_error([] { shaped({48}, {3, 4, 4}); }, {"[48]", "[3, 4, 4]"});
    check_error([] { shaped({3, 8, 8}, {8, 8, 3}); }, {"[3, 8, 8]"});
    check_error([] { shaped({8, 8, 3}, {any, 8, 8}); }, {"[?, 8, 8]"});
    check_error([] { shaped({8, 8}, {any}); }, {"[?]"});
    check_error([] { field(Tensor(F32, {2, 10}), I64); }, {"one-hot"});
}

TEST_CASE("labels must lie among the classes") {
    const Field labels = field(Tensor::of<int32_t>({3, 2}, {0, 1, -100, 2, 9, 3}), I64, {2});
    CHECK_NOTHROW(labels.check_range(10, "classes", -100));
    check_error([&] { labels.check_range(9, "classes", -100); },
                {"row 2 holds 9", "9 classes", "0 to 8", "-100"});
    check_error([&] { labels.check_range(10, "tokens"); }, {"data.npz: array 'x': row 1 holds -100"});
}

TEST_CASE("arrays are found by name, or where only one can be meant") {
    CHECK(chosen(named({"a", "b", "labels", "y"}), {{"b"}, {"a"}}, "labels") == "b a labels");
    CHECK(chosen(named({"x", "y"}), {{"input"}}, "labels") == "x y");
    CHECK(chosen(named({"arr_0", "arr_1"}), {{"input"}}, "labels") == "arr_0 arr_1");
    CHECK(chosen(named({"y", "targets"}), {{"y"}}, "labels") == "y targets");
    CHECK(chosen(named({"x", "age_labels"}), {{"input"}}, "age_labels") == "x age_labels");
    CHECK(chosen(named({"x", "label"}), {{"input"}, {"labels"}}) == "x label");
    CHECK(bind_inputs(named({"x"}), std::vector<FieldSpec>{{"input"}}).front().notes().size() == 1);

    check_error([] { chosen(named({"a", "b"}), {{"input"}}); }, {"data.npz", "for 'input'", "'a', 'b'"});
    check_error([] { chosen(named({"ids", "x"}), {{"ids"}, {"mask"}}); }, {"for 'mask'"});
    check_error([] { chosen(named({"x", "y", "label"}), {{"x"}}, "labels"); }, {"for 'labels'"});
    check_error([] { chosen(named({"x", "y"}), {{"x"}}, "age_labels"); }, {"for 'age_labels'"});
    check_error([] { chosen(named({"images"}), {{"x"}}, "labels"); }, {"labels-idx1-ubyte"});
}

}  // namespace
}  // namespace ortrain
