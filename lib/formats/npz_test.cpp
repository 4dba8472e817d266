#include "formats/npz.h"

#include <zip.h>

#include <numeric>

#include "formats/npy.h"
#include "formats/test_damage.h"

namespace ortrain {
namespace {

using namespace testing;

const std::filesystem::path samples = TESTDATA "/numpy";

Tensor counting(DType dtype) {
    std::vector<int64_t> numbers(24);
    std::iota(numbers.begin(), numbers.end(), 0);
    return Tensor::of({2, 3, 4}, numbers).cast(dtype);
}

std::filesystem::path zip_of(const ScratchFolder& folder, const std::string& entry,
                             int method = ZIP_CM_DEFLATE) {
    std::filesystem::path path = folder / "data.npz";
    zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    zip_file_add(archive, "x.npy", zip_source_buffer(archive, entry.data(), entry.size(), 0), 0);
    zip_set_file_compression(archive, 0, method, 0);
    REQUIRE(zip_close(archive) == 0);
    return path;
}

std::string npy(std::string_view descr, std::string_view shape, std::string_view elements = "") {
    const std::string dict =
        fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n", descr, shape);
    return std::string(npy_magic) + std::string{1, 0, static_cast<char>(dict.size()), 0} + dict +
           std::string(elements);
}

void check_refused(const std::string& entry, std::string_view reason) {
    const ScratchFolder folder;
    check_error([&] { read_npz(zip_of(folder, entry)); }, {reason, "data.npz: array 'x'"});
}

TEST_CASE("every type and layout that NumPy writes is read") {
    for (const char* file : {"stored.npz", "deflated.npz"}) {
        const Arrays arrays = read_npz(samples / file);
        CHECK(arrays.size() == 38);
        CHECK(arrays.at("scalar") == Tensor::scalar(DType::F32, 2.5));
        CHECK(arrays.at("empty") == Tensor(DType::I32, {0, 3}));
        using enum DType;
        for (const DType dtype : {F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool}) {
            for (const char* layout : {"", " big-endian", " fortran"}) {
                const std::string name = fmt::format("{}{}", dtype, layout);
                CAPTURE(file, name);
                CHECK(arrays.at(name) == counting(dtype));
            }
        }
    }
}

TEST_CASE("every version of the array format is read") {
    const Tensor expected = counting(DType::I64);
    CHECK(read_npz(samples / "versions.npz") == Arrays{{"1", expected}, {"2", expected}, {"3", expected}});

    const ScratchFolder folder;
    const std::string from_python_2 = npy("'|b1'", "(1L, 2L)", "\x01\xff");
    CHECK(read_npz(zip_of(folder, from_python_2)).at("x") == Tensor::of<bool>({1, 2}, {true, true}));
}

TEST_CASE("arrays of anything but numbers are refused by name") {
    check_refused(npy("'|O'", "(2,)"), "pickled");
    check_refused(npy("'<U5'", "(2,)"), "strings");
    check_refused(npy("'<c8'", "(2,)"), "complex");
    check_refused(npy("'<M8[s]'", "(2,)"), "dates");
    check_refused(npy("'<f16'", "(2,)"), "ONNX lacks");
    check_refused(npy("[('shape', '<f4'), ('b', '<i8')]", "(2,)"), "structured");
    check_refused("some text, zipped", "not a NumPy array");
}

TEST_CASE("a header that lies is refused before anything large is allocated") {
    check_refused(npy("'|u1'", "(1000000000000000000,)", "abc"), "cut short");
    check_refused(npy("'|u1'", "(4,)", "abc"), "cut short");
    check_refused(npy("'|u1'", "(2,)", "abc"), "more data");
    check_refused(npy("'<f8'", "(4294967296, 4294967296)"), "overflows");
    check_refused(npy("'|u1'", "(-3,)"), "negative");
    check_refused(npy("'|u1'", "(99999999999999999999,)"), "'shape'");
    check_refused(npy("'|u1'", "(3, "), "'shape'");
    check_refused(std::string(npy_magic) + std::string{2, 0} + "\xff\xff\xff\xff", "cut short");
    check_refused(std::string(npy_magic) + std::string{4, 0}, "version 4");
}

TEST_CASE("a damaged file is an error, or still gives the right numbers") {
    const ScratchFolder folder;
    const Tensor tensor = Tensor::of<uint8_t>({3}, {'a', 'b', 'c'});
    for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
        const std::string file = contents_of(zip_of(folder, npy("'|u1'", "(3,)", "abc"), method));
        for_each_damaged(file, [&](const auto& path) {
            for (const auto& [name, read] : read_npz(path)) REQUIRE(read == tensor);
        });
    }
}

TEST_CASE("what is written reads back, under any name") {
    const ScratchFolder folder;
    Arrays arrays = read_npz(samples / "stored.npz");
    for (const char* name :
         {"onnx::MatMul_12", "/a/b", "../up", "ends/", "w.npy", "größe", "two\nlines", ""}) {
        arrays[name] = counting(DType::F32);
    }
    write_npz(folder / "out", arrays);
    CHECK(read_npz(folder / "out") == arrays);

    write_npz(folder / "out", {{"half", counting(DType::BF16)}});
    CHECK(read_npz(folder / "out") == Arrays{{"half", counting(DType::F32)}});

    write_npz(folder / "out", {});
    CHECK(read_npz(folder / "out").empty());
    CHECK(folder.file_count() == 1);
}

TEST_CASE("a write that fails leaves the old file") {
    const ScratchFolder folder;
    const auto path = folder.write("out.npz", "old");
    const auto write_too_much = [&] {
        const FileSizeLimit limit(1000);
        write_npz(path, {{"x", Tensor(DType::F32, {1000})}});
    };
    check_error(write_too_much, {"out.npz", "free some space"}, Fault::Limit);
    check_error([&] { write_npz(path, {{std::string("a\0b", 3), Tensor()}}); }, {"rename it"});
    CHECK(contents_of(path) == "old");
    CHECK(folder.file_count() == 1);
}

}  // namespace
}  // namespace ortrain
