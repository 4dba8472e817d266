#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <numeric>

namespace ortrain {
namespace {

struct TypeCode {
    std::string_view code;
    DType dtype;
};

constexpr std::array<TypeCode, 12> type_codes{{
    {"f2", DType::F16},
    {"f4", DType::F32},
    {"f8", DType::F64},
    {"i1", DType::I8},
    {"i2", DType::I16},
    {"i4", DType::I32},
    {"i8", DType::I64},
    {"u1", DType::U8},
    {"u2", DType::U16},
    {"u4", DType::U32},
    {"u8", DType::U64},
    {"b1", DType::Bool},
}};

Error malformed(std::string_view key) {
    return bad_input("its header has no valid '{}'; save it again with numpy.savez", key);
}

void skip(std::string_view& text, std::string_view characters) {
    text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dict with three keys. This gives its text from one key's value onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
    const size_t start = header.find(key);
    if (start == std::string_view::npos) throw malformed(key);
    std::string_view value = header.substr(start + key.size());
    skip(value, "'\"");
    skip(value, ": \t\n");
    return value;
}

std::string_view describe_kind(char kind) {
    switch (kind) {
        case 'O': return "pickled Python objects (a ragged list becomes those)";
        case 'S':
        case 'U': return "strings";
        case 'c': return "complex numbers";
        case 'm':
        case 'M': return "dates or times";
        default: return "elements of a type that ONNX lacks, or that is not spelt as numpy.save does";
    }
}

struct ElementType {
    DType dtype;
    std::endian order;
};

ElementType parse_type(std::string_view header) {
    std::string_view text = value_of(header, "descr");
    if (text.starts_with('[')) {
        throw bad_input("it is a structured array; save each of its fields as an array of numbers");
    }
    skip(text, "'\"");
    const std::endian order = text.starts_with('>') ? std::endian::big : std::endian::little;
    skip(text, "<>|=");
    const std::string_view code = text.substr(0, text.find_first_of("'\""));
    if (code.empty()) throw malformed("descr");
    const auto* found = std::ranges::find(type_codes, code, &TypeCode::code);
    if (found == type_codes.end()) {
        throw bad_input("it holds {}; save it as plain numbers, or leave it out",
                        describe_kind(code.front()));
    }
    return {found->dtype, order};
}

bool parse_fortran_order(std::string_view header) {
    const std::string_view text = value_of(header, "fortran_order");
    if (!text.starts_with("True") && !text.starts_with("False")) throw malformed("fortran_order");
    return text.starts_with("True");
}

Extents parse_shape(std::string_view header) {
    std::string_view text = value_of(header, "shape");
    if (!text.starts_with('(')) throw malformed("shape");
    skip(text, "( \t\n");
    Extents shape;
    while (!text.starts_with(')')) {
        const auto [end, failure] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
        if (failure != std::errc{}) throw malformed("shape");
        text = {end, text.end()};
        skip(text, "L, \t\n");  // Python 2 wrote 28L
    }
    return shape;
}

std::string read_text(Stream& stream, int64_t size) {
    const Tensor text = stream.read(DType::U8, {size}, std::endian::little);
    return std::string(as_text(text.bytes()));
}

std::string read_header(Stream& stream) {
    if (read_text(stream, npy_magic.size()) != npy_magic) {
        throw bad_input("it is not a NumPy array; write the file with numpy.savez");
    }
    const int64_t version = stream.read(DType::U8, {2}, std::endian::little).integer();
    if (version < 1 || version > 3) {
        throw bad_input("its format has version {}, not 1 to 3; save it again with numpy.savez", version);
    }
    const DType length = version == 1 ? DType::U16 : DType::U32;
    return read_text(stream, stream.read(length, {}, std::endian::little).integer());
}

/// The stream has the first axis contiguous. It is read in pieces, so that the array is never held twice.
Tensor read_column_major(Stream& stream, DType dtype, const Extents& shape, std::endian order) {
    constexpr int64_t piece_elements = 1 << 17;
    const int64_t width = size_of(dtype);
    stream.expect(checked_multiply(element_count(shape), width));
    Tensor result(dtype, shape);
    const Extents reversed(shape.rbegin(), shape.rend());
    Extents strides = row_major_strides(shape);
    std::ranges::reverse(strides);
    Extents index(shape.size());
    for (int64_t left = result.size(); left > 0; left -= piece_elements) {
        const Tensor piece = stream.read(dtype, {std::min(left, piece_elements)}, order);
        for (int64_t i = 0; i < piece.size(); ++i, next_index(index, reversed)) {
            const int64_t offset =
                std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
            std::memcpy(&result.bytes()[offset * width], &piece.bytes()[i * width], width);
        }
    }
    return result;
}

}  // namespace

Tensor read_npy(Stream& stream) {
    const std::string header = read_header(stream);
    const auto [dtype, order] = parse_type(header);
    const bool fortran_order = parse_fortran_order(header);
    const Extents shape = parse_shape(header);
    Tensor tensor = fortran_order && shape.size() > 1 ? read_column_major(stream, dtype, shape, order)
                                                      : stream.read(dtype, shape, order);
    stream.finish();
    if (dtype == DType::Bool) {
        // NumPy takes any byte but 0 as true.
        for (std::byte& flag : tensor.bytes()) flag = std::min(flag, std::byte{1});
    }
    return tensor;
}

std::string npy_header(const Tensor& tensor) {
    const auto* type = std::ranges::find(type_codes, tensor.dtype(), &TypeCode::dtype);
    ensure(type != type_codes.end(), "NumPy has no such type");
    std::string extents;
    for (const int64_t extent : tensor.shape()) extents += fmt::format("{},", extent);
    const std::string dict =
        fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type->code, extents);

    // The magic, the version and the length come first. Spaces and a newline then align the elements.
    constexpr int64_t preamble = 10;
    const int64_t length = align_up(preamble + std::ssize(dict) + 1, 64) - preamble;
    const std::string version_and_length{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)};
    return fmt::format("{}{}{:<{}}\n", npy_magic, version_and_length, dict, length - 1);
}

}  // namespace ortrain
