#include "formats/safetensors.h"

#include "formats/test_damage.h"

namespace ortrain {
namespace {

using namespace testing;

std::string file_of(std::string_view header, std::string_view data = "") {
    const uint64_t length = header.size();
    return fmt::format("{}{}{}", std::string_view(reinterpret_cast<const char*>(&length), 8), header, data);
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
    return fmt::format(R"("{}":{{"data_offsets":[{}],"dtype":"{}","shape":[{}]}})", name, offsets, dtype,
                       shape);
}

void check_refused(const std::string& entries, int data_bytes, std::string_view reason,
                   Fault fault = Fault::BadInput) {
    const ScratchFolder folder;
    const auto path = folder.write("w.safetensors", file_of("{" + entries + "}", std::string(data_bytes, 0)));
    check_error([&] { read_safetensors(path); }, {reason, "w.safetensors"}, fault);
}

TEST_CASE("safetensors of every type come back the same, and mapped") {
    Arrays arrays{{"scalar", Tensor::scalar(DType::F32, 2.5)}, {"empty \"é\"", Tensor(DType::I64, {3, 0})}};
    for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) {
        const auto dtype = static_cast<DType>(i);
        arrays[fmt::to_string(dtype)] = Tensor::of<int32_t>({3, 1}, {0, 1, 100}).cast(dtype);
    }
    const Safetensors::Metadata metadata{{"format", "pt"}, {"lines", "a\nb"}};
    const ScratchFolder folder;
    write_safetensors(folder / "w", arrays, metadata);

    const Safetensors file = open_safetensors(folder / "w");
    CHECK(file.arrays == arrays);
    CHECK(file.metadata == metadata);
    for (const auto& [name, tensor] : file.arrays) CHECK(tensor.is_mapped() == (name != "bool"));

    write_safetensors(folder / "none", {});
    CHECK(read_safetensors(folder / "none").empty());
}

TEST_CASE("a safetensors writer takes any pieces, and the file appears only at the end") {
    const ScratchFolder folder;
    const std::string_view data("\x07\x01\x02\x03\x00\x02\x00", 7);
    SafetensorsWriter writer(folder / "w",
                             {{"b", DType::U8, {}}, {"a", DType::I16, {2}}, {"c", DType::Bool, {2}}});
    writer.write(std::as_bytes(std::span(data.substr(0, 2))));
    CHECK_THROWS_AS(writer.commit(), std::logic_error);
    CHECK_THROWS_AS(writer.write(std::as_bytes(std::span(data))), std::logic_error);
    writer.write(std::as_bytes(std::span(data.substr(2))));
    CHECK(!exists(folder / "w"));
    writer.commit();

    std::string header = fmt::format("{{{},{},{}}}", entry("a", "I16", "2", "1,5"),
                                     entry("b", "U8", "", "0,1"), entry("c", "BOOL", "2", "5,7"));
    header.resize(align_up(std::ssize(header), 8), ' ');
    CHECK(contents_of(folder / "w") == file_of(header, data));

    const Arrays arrays = read_safetensors(folder / "w");
    CHECK(arrays.at("a").elements<int16_t>()[0] == 0x201);  // though it lies at an odd offset
    CHECK(arrays.at("c").bytes()[0] == std::byte{1});
}

TEST_CASE("safetensors that cannot be written leave nothing behind") {
    const ScratchFolder folder;
    const Tensor x(DType::F32, {1024});
    check_error([&] { write_safetensors(folder / "w", {{"__metadata__", x}}); }, {"is taken"});
    check_error([&] { write_safetensors(folder / "w", {{"\xff", x}}); }, {"UTF-8"});
    {
        const FileSizeLimit limit(1000);
        CHECK_THROWS_AS(write_safetensors(folder / "w", {{"x", x}}), Error);
    }
    CHECK(folder.file_count() == 0);
}

TEST_CASE("a safetensors header must account for every byte once") {
    const std::string a = entry("a", "F32", "2", "0,8");
    check_refused(a, 7, "cut short");
    check_refused(a, 9, "follow its tensors");
    check_refused(a + "," + a, 8, "two tensors named \"a\"");
    check_refused(a + "," + entry("b", "F32", "2", "4,12"), 12, "overlaps");
    check_refused(a + "," + entry("b", "F32", "1", "12,16"), 16, "hole before tensor \"b\"");
    check_refused(entry("a", "F32", "3", "0,8"), 8, "do not hold float32 [3]");
    check_refused(entry("a", "F32", "2", "8,0"), 8, "do not hold");
    check_refused(entry("a", "F32", "2", "8"), 8, "do not hold");
    check_refused(entry("a", "F32", "-1,-2", "0,8"), 8, "shape");
    check_refused(entry("a", "F32", "2.0", "0,8"), 8, "shape");
    check_refused(entry("a", "U8", "1", "18446744073709551615,0"), 0, "data_offsets");
    check_refused(entry("a", "F32", "4294967296,4294967296", "0,0"), 0, "tensor \"a\"");
    check_refused(entry("a", "float", "2", "0,8"), 8, "is no dtype");
    check_refused(entry("a", "F8_E4M3", "8", "0,8"), 8, "F8_E4M3", Fault::Unsupported);
    check_refused(R"("a":7)", 0, "no dtype");
    check_refused(R"("__metadata__":{"n":1})", 0, "metadata");
    check_refused("a", 0, "not JSON");
}

TEST_CASE("a damaged safetensors file is an error that names it, or still holds its bytes") {
    const std::string file = file_of(
        fmt::format(R"({{"__metadata__":{{"k":"v"}},{}}})", entry("a", "I16", "1,3", "0,6")), "abcdef");
    CHECK(is_safetensors(std::as_bytes(std::span(file))));
    CHECK(!is_safetensors(std::as_bytes(std::span("12345678{"))));
    for_each_damaged(file, [](const auto& path) {
        const Arrays arrays = read_safetensors(path);
        CHECK(arrays.begin()->second.bytes().size() == 6);
    });
}

}  // namespace
}  // namespace ortrain
