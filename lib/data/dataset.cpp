#include "data/dataset.h"

#include "formats/hash.h"

namespace ortrain {
namespace {

/// What the kernel maps round a page that is read from a file.
constexpr int64_t window_bytes = 4 << 20;

template <class T>
int64_t bytes_of(const std::vector<T>& elements) {
    return elements.capacity() * sizeof(T);
}

}  // namespace

std::string Contents::place_of(int64_t row) const {
    if (lines.empty()) return files.empty() ? fmt::format("row {}", row) : files.at(row);
    return fmt::format("line {}{}", lines.at(row), files.empty() ? "" : ": " + files.at(row));
}

Dataset::Dataset(Contents contents) : contents_(std::make_shared<const Contents>(std::move(contents))) {
    if (names().empty())
        throw bad_input("{} holds no arrays; save one for each input of the model", source());
    for (const auto& [name, tensor] : arrays()) {
        if (tensor.rank() == 0) {
            throw bad_input("{}: array '{}' is one number; give it an axis of examples, or leave it out",
                            source(), name);
        }
        if (tensor.size() == 0) {
            throw bad_input("{}: array '{}' has shape {}, so it holds no examples; save at least one",
                            source(), name, format_extents(tensor.shape()));
        }
        if (tensor.shape().front() != examples()) {
            throw bad_input(
                "{}: array '{}' has {} examples but '{}' has {}; every array needs one entry on "
                "axis 0 for each example",
                source(), arrays().begin()->first, examples(), name, tensor.shape().front());
        }
    }
}

int64_t Dataset::examples() const {
    return arrays().empty() ? lazy_arrays().begin()->second->examples()
                            : arrays().begin()->second.shape().front();
}

std::vector<std::string> Dataset::names() const {
    std::vector<std::string> names;
    for (const auto& [name, array] : arrays()) names.push_back(name);
    for (const auto& [name, array] : lazy_arrays()) names.push_back(name);
    std::ranges::sort(names);
    return names;
}

std::string Dataset::example_name(int64_t row) const {
    return contents_->files.empty() ? place_of(row) : contents_->files.at(row);
}

int64_t Dataset::resident_bytes() const {
    int64_t bytes = contents_->lazy_bytes + std::ssize(preprocessing()) + bytes_of(contents_->lines) +
                    bytes_of(contents_->records) + bytes_of(contents_->files);
    for (const std::vector<int32_t>& length : lengths()) bytes += bytes_of(length);
    for (const std::string& file : contents_->files) bytes += std::ssize(file) + 2 * sizeof(void*);
    for (const auto& [name, array] : arrays()) {
        const int64_t stored = std::ssize(array.bytes());
        bytes += array.is_mapped() ? window_bytes + stored / examples() : stored;
    }
    return bytes;
}

uint64_t Dataset::fingerprint() const {
    uint64_t hash = contents_->lazy_hash;
    for (const auto& [name, array] : arrays()) {
        hash = hash_of(fmt::format("{} {} {}", name, array.dtype(), format_extents(array.shape())), hash);
        array.read_through(
            [&](std::span<const std::byte> piece, int64_t) { hash = hash_bytes(piece, hash); });
    }
    return hash;
}

}  // namespace ortrain
