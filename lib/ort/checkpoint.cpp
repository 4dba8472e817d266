#include "ort/checkpoint.h"

#include <checkpoint_generated.h>

#include <array>
#include <fstream>
#include <optional>

#include "base/damage.h"
#include "base/files.h"
#include "onnx/onnx_graph.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// ONNX Runtime 1.19 writes the newest, and loads no other.
constexpr int oldest_version = 1;
constexpr int newest_version = 2;

/// The offset of the root table, and the file identifier.
constexpr size_t header_bytes = 8;

fs::path external_data_of(fs::path checkpoint) { return checkpoint += ".data"; }

/// A vector that was left out is empty.
template <class T>
auto listed(const flatbuffers::Vector<T>* vector) {
    using List = std::vector<typename flatbuffers::Vector<T>::return_type>;
    return vector ? List(vector->begin(), vector->end()) : List();
}

/// Every table and vector of the result lies inside the file.
const stored::Checkpoint& verified(std::span<const std::byte> file) {
    if (file.size() < header_bytes || !stored::CheckpointBufferHasIdentifier(file.data())) {
        throw bad_input("it is no checkpoint of ONNX Runtime; name a file that save_checkpoint wrote");
    }
    if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) throw damaged("no flatbuffer is that long");
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()), file.size());
    if (!stored::VerifyCheckpointBuffer(verifier)) throw damaged("its tables fail flatbuffers' verifier");

    const stored::Checkpoint& root = *stored::GetCheckpoint(file.data());
    if (root.version() < oldest_version) throw damaged("its version is {}", root.version());
    if (root.version() > newest_version) {
        throw unsupported("it has version {}, and ortrain reads up to {}; save it with ONNX Runtime 1.19",
                          root.version(), newest_version);
    }
    return root;
}

class Reader {
public:
    Reader(const fs::path& path, MappedFile file) : file_(std::move(file)), root_(verified(file_.bytes())) {
        if (root_.weights()->is_nominal()) {
            throw bad_input("it is nominal, and holds no values; name the full checkpoint");
        }
        if (root_.weights()->has_external_data()) external_data_.emplace(external_data_of(path));
    }

    OrtCheckpoint read() {
        for (const auto* group : {root_.weights()->trained(), root_.weights()->frozen()}) {
            for (const stored::Tensor* weight : listed(group)) {
                const std::string name = weight->name()->str();
                add(result_.weights, name, tensor(*weight, name));
            }
        }
        const auto optimizers = listed(root_.optimizers());
        if (optimizers.size() > 1) {
            throw unsupported("it has {} optimizer groups, and ortrain reads one; save it without them",
                              optimizers.size());
        }
        if (!optimizers.empty()) read_optimizer(*optimizers.front());
        return std::move(result_);
    }

private:
    static void add(std::map<std::string, Tensor>& tensors, const std::string& name, const Tensor& value) {
        if (!tensors.emplace(name, value).second) throw damaged("'{}' is in it twice", name);
    }

    void read_optimizer(const stored::Optimizer& optimizer) {
        result_.step = optimizer.step();
        if (result_.step < 0) throw damaged("its step is {}", result_.step);
        for (const stored::Moments* moments : listed(optimizer.moments())) {
            for (const stored::Tensor* moment : listed(moments->tensors()))
                read_moment(*moment, moments->weight()->str());
        }
    }

    void read_moment(const stored::Tensor& moment, const std::string& name) {
        const std::string role = moment.name()->str();
        if (role != "momentum0" && role != "momentum1") throw damaged("'{}' has a moment '{}'", name, role);
        const auto weight = result_.weights.find(name);
        if (weight == result_.weights.end()) throw damaged("'{}' has moments, but is no weight", name);
        const Tensor value = tensor(moment, name);
        if (!is_float(value.dtype()) || value.shape() != weight->second.shape()) {
            throw damaged("'{}' is {}, but has a moment of {} {}", name,
                          format_extents(weight->second.shape()), value.dtype(),
                          format_extents(value.shape()));
        }
        add(role == "momentum0" ? result_.first_moments : result_.second_moments, name, value);
    }

    /// The verifier aligns a list for its length alone, which is narrower than these elements.
    static Extents shape_of(const stored::Tensor& held) {
        if (held.shape() == nullptr) return {};
        Extents shape(held.shape()->size());
        std::copy_n(held.shape()->Data(), shape.size() * sizeof(int64_t),
                    reinterpret_cast<uint8_t*>(shape.data()));
        return shape;
    }

    Tensor tensor(const stored::Tensor& held, const std::string& name) const {
        try {
            const DType dtype = from_onnx_type(held.onnx_type());
            const Extents shape = shape_of(held);
            const int64_t size = checked_multiply(element_count(shape), size_of(dtype));
            const std::shared_ptr<std::byte> data = locate(held, size);
            if (reinterpret_cast<uintptr_t>(data.get()) % size_of(dtype) == 0) return {dtype, shape, data};
            Tensor aligned(dtype, shape);
            std::copy_n(data.get(), size, aligned.bytes().data());
            return aligned;
        } catch (const Error& error) {
            throw error.within(fmt::format("tensor '{}'", name));
        }
    }

    std::shared_ptr<std::byte> locate(const stored::Tensor& held, int64_t size) const {
        if (const auto* bytes = held.bytes()) {
            if (bytes->size() != size) throw damaged("it has {} bytes, and needs {}", bytes->size(), size);
            return file_.share(reinterpret_cast<const std::byte*>(bytes->data()) - file_.bytes().data());
        }
        const int64_t offset = held.external_data_offset();
        if (!external_data_ || offset < 0) throw damaged("it has no values");
        if (const int64_t length = std::ssize(external_data_->bytes()); size > length - offset) {
            throw damaged("it takes {} bytes from offset {} of the .data file, which has {}", size, offset,
                          length);
        }
        return external_data_->share(offset);
    }

    MappedFile file_;
    const stored::Checkpoint& root_;
    std::optional<MappedFile> external_data_;
    OrtCheckpoint result_;
};

class Writer {
public:
    Writer(const fs::path& path, bool has_external_data) : file_(path) {
        if (has_external_data) external_data_.emplace(external_data_of(path));
    }

    void add(const std::string& name, const Tensor& value, bool is_trained) {
        const auto stored_name = builder_.CreateString(name);
        const auto shape = builder_.CreateVector(value.shape());
        const auto bytes = external_data_ ? Bytes() : embed(value);
        const int64_t offset = external_data_ ? append_to_external_data(value) : -1;
        (is_trained ? trained_ : frozen_)
            .push_back(stored::CreateTensor(builder_, stored_name, shape, to_onnx_type(value.dtype()), bytes,
                                            offset));
    }

    void commit() {
        const auto weights =
            stored::CreateWeightsDirect(builder_, &trained_, &frozen_, false, external_data_.has_value());
        stored::FinishCheckpointBuffer(builder_, stored::CreateCheckpoint(builder_, newest_version, weights));
        file_.write(std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize())));
        if (external_data_) external_data_->commit();
        file_.commit();
    }

private:
    using Bytes = flatbuffers::Offset<flatbuffers::Vector<uint8_t>>;
    static constexpr int64_t alignment = 8;  // of the widest element

    Bytes embed(const Tensor& value) {
        const std::span<const std::byte> bytes = value.bytes();
        builder_.ForceVectorAlignment(bytes.size(), 1, alignment);
        return builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    }

    int64_t append_to_external_data(const Tensor& value) {
        const int64_t offset = value.size() == 0 ? 0 : align_up(external_end_, alignment);
        external_data_->seek(offset);
        value.read_through([&](std::span<const std::byte> piece, int64_t) { external_data_->write(piece); });
        external_end_ = std::max(external_end_, offset + std::ssize(value.bytes()));
        return offset;
    }

    AtomicFile file_;
    std::optional<AtomicFile> external_data_;
    int64_t external_end_ = 0;
    flatbuffers::FlatBufferBuilder builder_;
    std::vector<flatbuffers::Offset<stored::Tensor>> trained_;
    std::vector<flatbuffers::Offset<stored::Tensor>> frozen_;
};

}  // namespace

bool is_ort_checkpoint(const fs::path& path) {
    std::error_code missing;
    std::array<char, header_bytes> header{};
    return fs::is_regular_file(path, missing) &&
           std::ifstream(path, std::ios::binary).read(header.data(), header.size()) &&
           stored::CheckpointBufferHasIdentifier(header.data());
}

OrtCheckpoint read_ort_checkpoint(const fs::path& path) {
    MappedFile file(path);
    try {
        return Reader(path, std::move(file)).read();
    } catch (const Error& error) {
        throw error.within(fmt::format("cannot load {}", path.string()));
    }
}

void write_ort_checkpoint(const fs::path& path, const std::map<std::string, Tensor>& weights,
                          const std::set<std::string>& trained, int64_t most_inline_bytes) {
    int64_t total = 0;
    for (const auto& [name, value] : weights) total += std::ssize(value.bytes());
    Writer writer(path, total > most_inline_bytes);
    for (const auto& [name, value] : weights) writer.add(name, value, trained.contains(name));
    writer.commit();
}

}  // namespace ortrain
