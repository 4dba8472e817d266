#pragma once

#include <filesystem>
#include <memory>
#include <variant>
#include <vector>

#include "onnx/onnx_graph.h"

namespace onnx {
class GraphProto;
class ModelProto;
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace ortrain {

using TensorOrUnreadable = std::variant<Tensor, Unreadable>;

/// Changes a copy of the bytes that lie at this offset in a tensor. They hold whole elements.
using Amendment = std::function<void(std::span<std::byte> piece, int64_t offset)>;

/// Whether its elements are integers of four bits, two to a byte.
bool has_nibbles(const onnx::TensorProto& tensor);

/// A model as its file spells it: a ModelProto whose tensors' bytes, their payloads, are kept beside it.
///
/// So copying one is cheap, graphs share its weights, and they can be written without being copied.
class StoredModel {
public:
    StoredModel();
    StoredModel(const StoredModel& other);
    StoredModel(StoredModel&& other) noexcept;
    ~StoredModel();

    onnx::ModelProto& proto() { return *proto_; }
    const onnx::ModelProto& proto() const { return *proto_; }

    /// Takes the bytes out of a tensor that was just parsed, and checks them against its shape.
    void adopt(onnx::TensorProto& tensor);

    /// Gives a tensor bytes that come from elsewhere, which are not copied.
    void adopt(onnx::TensorProto& tensor, std::shared_ptr<std::byte> data, size_t size);

    /// For a copy of one of the other model's tensors. The two then share its bytes.
    void adopt(onnx::TensorProto& tensor, const StoredModel& other);

    /// Gives a tensor another type, shape and elements.
    void assign(onnx::TensorProto& tensor, const Tensor& value);

    /// Plain bytes where the type is no DType. Null for a small tensor that kept its typed fields.
    const Tensor* payload(const onnx::TensorProto& tensor) const;

    /// Changes a payload as it is written, a piece at a time, so that the result is never in memory.
    void amend(const onnx::TensorProto& tensor, Amendment amendment);

    /// Empty where there is none.
    Amendment amendment(const onnx::TensorProto& tensor) const;

    /// Makes the tensor hold its own bytes again, so that protobuf can serialise it.
    void embed(onnx::TensorProto& tensor) const;

    /// Copies the payloads that are mapped, so that the files may change.
    void release_files();

    /// Four-bit integers are widened to eight, and sparse tensors filled in.
    TensorOrUnreadable value(const onnx::TensorProto& tensor) const;
    TensorOrUnreadable value(const onnx::SparseTensorProto& sparse) const;

    /// The file that it was read from, and the external data files that this names.
    std::filesystem::path path;
    std::vector<std::filesystem::path> external_files;

private:
    void attach(onnx::TensorProto& tensor, Tensor payload);

    std::unique_ptr<onnx::ModelProto> proto_;
    std::vector<Tensor> payloads_;
    std::map<size_t, Amendment> amendments_;  // by the payload's number
};

/// The main graph, then its subgraphs, then those inside functions. Copies of a model give the same order.
std::vector<onnx::GraphProto*> graphs_of(onnx::ModelProto& model);

struct HeldTensor {
    enum class By : uint8_t { Initializer, Attribute, SparseTensor };

    onnx::TensorProto* tensor;
    By by;
};

/// Every tensor of a model, wherever it is.
std::vector<HeldTensor> tensors_of(onnx::ModelProto& model);

/// Parses a file, and maps its large initializers and its external data. Errors name the file.
StoredModel read_model(const std::filesystem::path& path);

/// Parses a file's bytes, and keeps no pointer to them. A tensor in external data is an Error.
StoredModel copy_model(std::span<const std::byte> bytes);

/// Writes external data if the model came with any, or is too large for protobuf.
///
/// At every moment `path` is a whole model, the earlier one or the new one. The files that `model` was read
/// from stay as they are, unless `path` is the very one that was read. So does external data that another
/// model may read.
void write_model(StoredModel model, const std::filesystem::path& path);

}  // namespace ortrain
