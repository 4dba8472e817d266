#include "data/dataset.h"

#include <zlib.h>

#include "formats/idx.h"
#include "formats/test_damage.h"

namespace ortrain {
namespace {

using namespace testing;
using namespace std::string_literals;

std::string idx(char type, const std::vector<uint32_t>& shape, std::string_view elements) {
    std::string file{0, 0, type, static_cast<char>(shape.size())};
    for (const uint32_t extent : shape) {
        for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(extent >> shift);
    }
    return file.append(elements);
}

std::string gzipped(std::string_view contents) {
    const ScratchFolder folder;
    gzFile file = gzopen((folder / "gz").c_str(), "wb");
    gzwrite(file, contents.data(), contents.size());
    gzclose(file);
    return contents_of(folder / "gz");
}

const std::string two_images = idx(8, {2, 1, 2}, "\1\2\3\4");
const Tensor two_images_read = Tensor::of<uint8_t>({2, 1, 2}, {1, 2, 3, 4});

TEST_CASE("IDX files of every element type are read") {
    const ScratchFolder folder;
    const auto read = [&](char type, std::string_view element) {
        return read_idx(folder.write("file", idx(type, {1}, element)));
    };
    CHECK(read(0x08, "\xfe") == Tensor::of<uint8_t>({1}, {254}));
    CHECK(read(0x09, "\xfe") == Tensor::of<int8_t>({1}, {-2}));
    CHECK(read(0x0b, "\x01\x02") == Tensor::of<int16_t>({1}, {0x0102}));
    CHECK(read(0x0c, "\x01\x02\x03\x04") == Tensor::of<int32_t>({1}, {0x01020304}));
    CHECK(read(0x0d, "\x3f\xc0\0\0"s) == Tensor::of<float>({1}, {1.5}));
    CHECK(read(0x0e, "\xc0\x04\0\0\0\0\0\0"s) == Tensor::of<double>({1}, {-2.5}));
    check_error([&] { read(0x0a, "x"); }, {"not an IDX file"});
}

TEST_CASE("an IDX header must agree with the file") {
    const ScratchFolder folder;
    const auto check_refused = [&](const std::string& file, std::string_view reason) {
        check_error([&] { read_idx(folder.write("plain", file)); }, {reason, "plain"});
        check_error([&] { read_idx(folder.write("packed", gzipped(file))); }, {reason, "packed"});
    };
    check_refused(idx(8, {4}, "abc"), "cut short");
    check_refused(idx(8, {2}, "abc"), "more data");
    check_refused(idx(8, {4'000'000'000, 1'000'000'000}, "abc"), "cut short");
    check_refused("a,b\n1,2\n", "not an IDX file");
}

TEST_CASE("a damaged IDX file is an error, unless nothing in it can tell") {
    for_each_damaged(gzipped(two_images), [](const auto& path) {
        const Tensor read = read_idx(path);
        REQUIRE(read == two_images_read);
    });
    for_each_damaged(two_images, [](const auto& path) {
        const Tensor read = read_idx(path);
        REQUIRE(read.shape() == two_images_read.shape());
    });
}

TEST_CASE("images find their labels, however either is packed") {
    const auto check_pair = [](std::string_view images, std::string_view labels) {
        const ScratchFolder folder;
        folder.write(labels, idx(8, {2}, "\7\3"));
        const Dataset data = read_dataset(folder.write(images, gzipped(two_images)), DataUse::Training);
        CHECK(data.arrays() ==
              Arrays{{"images", two_images_read}, {"labels", Tensor::of<uint8_t>({2}, {7, 3})}});
    };
    check_pair("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz");
    check_pair("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte");
    check_pair("t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte.gz");
    check_pair("images", "labels");
}

TEST_CASE("a folder gives its training or its held-out files") {
    const ScratchFolder folder;
    folder.write("train-images-idx3-ubyte", two_images);
    folder.write("train-images-idx3-ubyte.gz", gzipped(two_images));
    folder.write("._train-images-idx3-ubyte", "left by macOS");
    CHECK(read_dataset(folder.path(), DataUse::Training).examples() == 2);
    check_error([&] { read_dataset(folder.path(), DataUse::HeldOut); }, {"t10k-images"});

    folder.write("t10k-images-idx3-ubyte.gz", gzipped(idx(8, {3, 1, 1}, "abc")));
    CHECK(read_dataset(folder.path(), DataUse::HeldOut).examples() == 3);

    folder.write("letters-train-images-idx3-ubyte", two_images);
    check_error([&] { read_dataset(folder.path(), DataUse::Training); }, {"several", "letters-train-images"});
}

TEST_CASE("the contents tell the format") {
    const ScratchFolder folder;
    const auto read = [](const auto& path) { return read_dataset(path, DataUse::Training); };
    write_npz(folder / "archive.gz", {{"x", two_images_read}});
    CHECK(read(folder / "archive.gz").arrays().at("x") == two_images_read);
    CHECK(read(folder.write("idx.npz", two_images)).arrays().at("images") == two_images_read);
    check_error([&] { read(folder.write("program.npz", "ELF\0\1"s)); }, {"program.npz", "no format"});
    check_error([&] { read(folder.write("lone.npz", "\x93NUMPY")); }, {"lone.npz", "cut short"});
    check_error([&] { read(folder.write("nothing.npz", "")); }, {"empty"});
    check_error([&] { read(folder / "missing.npz"); }, {"missing.npz", "check the path"});
}

TEST_CASE("all arrays hold the same examples") {
    const auto with_shapes = [](const Extents& x, const Extents& y) {
        return Dataset("data.npz", {{"x", Tensor(DType::F32, x)}, {"y", Tensor(DType::I64, y)}});
    };
    CHECK(with_shapes({5, 2}, {5}).examples() == 5);
    check_error([&] { with_shapes({5, 2}, {4}); }, {"data.npz", "'x' has 5", "'y' has 4"});
    check_error([&] { with_shapes({0, 2}, {0}); }, {"'x'", "no examples"});
    check_error([&] { with_shapes({5, 2}, {}); }, {"'y' is one number"});
    check_error([] { return Dataset("data.npz", {}); }, {"no arrays"});
}

}  // namespace
}  // namespace ortrain
