#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "base/files.h"

namespace ortrain {

/// Bytes that may outgrow the memory. The latest lie there, and the rest in a nameless file in $TMPDIR, or
/// else in /var/tmp, since /tmp is often memory too. Copies share that file, so only one may grow.
class SpillBuffer {
public:
    static constexpr int64_t usual_resident = 16 << 20;

    SpillBuffer() = default;
    explicit SpillBuffer(int64_t most_resident) : most_resident_(most_resident) {}

    /// A full disk is an Error.
    void append(std::span<const std::byte> bytes);

    int64_t size() const { return spilled_ + std::ssize(tail_); }
    int64_t resident_bytes() const { return std::min(size(), static_cast<int64_t>(tail_.capacity())); }
    bool has_spilled() const { return file_ != nullptr; }

    /// Threads may call it at once.
    void read(int64_t offset, std::span<std::byte> to) const;

    /// The same as hash_bytes() of all of it.
    uint64_t hash(uint64_t before) const;

    /// All of one that has not spilled.
    std::span<const std::byte> resident() const { return tail_; }

    /// Spills all of it, for a reader that needs it in one piece.
    MappedFile map();

private:
    void spill();

    int64_t most_resident_ = usual_resident;
    std::shared_ptr<const Descriptor> file_;
    int64_t spilled_ = 0;
    std::vector<std::byte> tail_;
};

/// Numbers in such a buffer.
template <class T>
class SpillVector {
public:
    void append(std::span<const T> values) { bytes_.append(std::as_bytes(values)); }

    int64_t size() const { return bytes_.size() / static_cast<int64_t>(sizeof(T)); }
    const SpillBuffer& bytes() const { return bytes_; }

    std::vector<T> slice(int64_t begin, int64_t end) const {
        std::vector<T> values(end - begin);
        bytes_.read(begin * sizeof(T), std::as_writable_bytes(std::span(values)));
        return values;
    }

private:
    SpillBuffer bytes_;
};

}  // namespace ortrain
