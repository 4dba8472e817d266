#include "formats/stream.h"

#include <algorithm>

#include "base/machine.h"

namespace ortrain {
namespace {

/// A smaller array is read faster from memory than it is worth saving that.
constexpr int64_t least_mapped_bytes = 64 << 20;

Error cut_short(int64_t needed) {
    return bad_input("it is cut short, with less than the {} that should come next; copy or save it again",
                     format_bytes(needed));
}

void reverse_each_element(const Tensor& tensor) {
    const int64_t width = size_of(tensor.dtype());
    const std::span<std::byte> bytes = tensor.bytes();
    for (auto element = bytes.begin(); element != bytes.end(); element += width) {
        std::reverse(element, element + width);
    }
}

}  // namespace

void check_unpacked_size(int64_t bytes) {
    if (bytes < least_mapped_bytes) return;
    if (const auto limit = memory_limit(); limit && bytes > *limit) {
        throw over_limit(
            "it unpacks to {}, but this machine allows {}; save it without compression, so that it can stay "
            "on the disk",
            format_bytes(bytes), format_bytes(*limit));
    }
}

Tensor Stream::read(DType dtype, Extents shape, std::endian order) {
    const int64_t needed = checked_multiply(element_count(shape), size_of(dtype));
    expect(needed);
    most_ -= needed;

    const bool swaps = order != std::endian::native && size_of(dtype) > 1;
    const bool may_map = mapper_ && needed >= least_mapped_bytes && !swaps && dtype != DType::Bool;
    if (auto mapped = may_map ? mapper_(needed) : nullptr) {
        // The source still reads it all, for its checksum.
        std::vector<std::byte> buffer(1 << 20);
        for (int64_t left = needed; left > 0; left -= std::ssize(buffer))
            fill(std::span(buffer).first(std::min(left, std::ssize(buffer))), needed);
        return {dtype, std::move(shape), std::move(mapped)};
    }
    check_unpacked_size(needed);
    Tensor tensor(dtype, std::move(shape));
    fill(tensor.bytes(), needed);
    if (swaps) reverse_each_element(tensor);
    return tensor;
}

void Stream::expect(int64_t bytes) const {
    if (bytes > most_) throw cut_short(bytes);
}

void Stream::fill(std::span<std::byte> buffer, int64_t needed) {
    while (!buffer.empty()) {
        const int64_t count = source_(buffer);
        if (count == 0) throw cut_short(needed);
        buffer = buffer.subspan(count);
    }
}

Stream::Mapper mapper_of(const MappedFile& file, std::function<int64_t()> position) {
    return [&file, position = std::move(position)](int64_t bytes) {
        const int64_t start = position();
        return start >= 0 && bytes <= std::ssize(file.bytes()) - start ? file.share(start) : nullptr;
    };
}

void Stream::finish() {
    std::byte extra{};
    if (source_({&extra, 1}) != 0) {
        throw bad_input("it holds more data than its header describes; copy or save it again");
    }
}

}  // namespace ortrain
