#include "onnx/file/stored.h"

#include <onnx/onnx_pb.h>

#include <bit>
#include <cstring>

#include "base/limits.h"

namespace ortrain {
namespace {

using onnx::TensorProto;

static_assert(std::endian::native == std::endian::little, "payloads are used as ONNX stores them");

/// Smaller tensors keep their typed fields, so that their nodes are written back just as they came.
constexpr int64_t least_converted_elements = 1024;

std::variant<DType, Unreadable> element_type(const TensorProto& tensor) {
    try {
        return from_onnx_type(tensor.data_type());
    } catch (const Error& error) {
        return Unreadable{error.what()};
    }
}

Extents shape_of(const auto& tensor) {
    if (tensor.dims_size() > most_axes)
        throw unsupported("it has {} axes, and ortrain takes at most {}", tensor.dims_size(), most_axes);
    return {tensor.dims().begin(), tensor.dims().end()};
}

size_t payload_number(const TensorProto& tensor) { return std::stoul(tensor.external_data(0).value()); }

void check_size(const TensorProto& tensor, int64_t stored, int64_t wanted, std::string_view unit) {
    if (stored == wanted) return;
    throw bad_input("it holds {} {}, but its shape {} needs {}; export the model again", stored, unit,
                    format_extents(shape_of(tensor)), wanted);
}

/// Typed fields are at least as wide as their elements, whose bits are the low ones.
Tensor from_typed_field(const TensorProto& tensor, DType dtype, const Extents& shape) {
    const auto read = [&](const auto& field) {
        check_size(tensor, field.size(), element_count(shape), "numbers");
        Tensor result(dtype, shape);
        const size_t width = size_of(dtype);
        for (int i = 0; i < field.size(); ++i) {
            const auto number = dtype == DType::Bool ? field[i] != 0 : field[i];
            std::memcpy(&result.bytes()[i * width], &number, std::min(width, sizeof number));
        }
        return result;
    };
    switch (dtype) {
        case DType::F32: return read(tensor.float_data());
        case DType::F64: return read(tensor.double_data());
        case DType::I64: return read(tensor.int64_data());
        case DType::U32:
        case DType::U64: return read(tensor.uint64_data());
        default: return read(tensor.int32_data());
    }
}

void clear_elements(TensorProto& tensor) {
    // Clearing a field would keep its memory.
    TensorProto elements;
    elements.mutable_float_data()->Swap(tensor.mutable_float_data());
    elements.mutable_double_data()->Swap(tensor.mutable_double_data());
    elements.mutable_int32_data()->Swap(tensor.mutable_int32_data());
    elements.mutable_int64_data()->Swap(tensor.mutable_int64_data());
    elements.mutable_uint64_data()->Swap(tensor.mutable_uint64_data());
    tensor.clear_raw_data();
    tensor.clear_external_data();
    if (tensor.data_location() == TensorProto::EXTERNAL) tensor.clear_data_location();
}

Tensor widen_nibbles(const TensorProto& tensor, const Tensor* payload) {
    const int64_t bytes = divide_up(element_count(shape_of(tensor)), 2);
    const Tensor packed = payload ? *payload : from_typed_field(tensor, DType::U8, {bytes});
    check_size(tensor, packed.size(), bytes, "bytes");

    const bool is_signed = tensor.data_type() == TensorProto::INT4;
    Tensor wide(is_signed ? DType::I8 : DType::U8, shape_of(tensor));
    const std::span from = packed.elements<const uint8_t>();
    const std::span to = wide.bytes();
    for (size_t i = 0; i < to.size(); ++i) {
        const int nibble = (from[i / 2] >> (i % 2 * 4)) & 15;
        to[i] = static_cast<std::byte>(is_signed ? (nibble ^ 8) - 8 : nibble);
    }
    return wide;
}

/// Indices are either positions in the flattened tensor, or a row of coordinates for each value.
Tensor scatter(const Tensor& values, const Tensor& indices, const Extents& shape) {
    if (element_count(shape) > most_sparse_elements) {
        throw unsupported("it is sparse, and would fill in to {}, which is over {} elements; store it dense",
                          format_extents(shape), most_sparse_elements);
    }
    Tensor dense(values.dtype(), shape);
    const Extents bounds = indices.rank() == 2 ? shape : Extents{dense.size()};
    if (indices.size() != checked_multiply(values.size(), std::ssize(bounds))) {
        throw bad_input("its sparse indices do not match its values; export the model again");
    }
    const size_t width = size_of(values.dtype());
    for (int64_t i = 0, next = 0; i < values.size(); ++i) {
        int64_t position = 0;
        for (const int64_t bound : bounds) {
            const int64_t index = indices.integer(next++);
            if (index < 0 || index >= bound) {
                throw bad_input("its sparse index {} is out of range; export the model again", index);
            }
            position = position * bound + index;
        }
        std::memcpy(&dense.bytes()[position * width], &values.bytes()[i * width], width);
    }
    return dense;
}

void add_subgraphs(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                   std::vector<onnx::GraphProto*>& graphs) {
    const auto add = [&](onnx::GraphProto& graph) {
        graphs.push_back(&graph);
        add_subgraphs(*graph.mutable_node(), graphs);
    };
    for (onnx::NodeProto& node : nodes) {
        for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
            if (attribute.has_g()) add(*attribute.mutable_g());
            std::ranges::for_each(*attribute.mutable_graphs(), add);
        }
    }
}

struct TensorList {
    void add(onnx::SparseTensorProto& sparse) {
        all.push_back({sparse.mutable_values(), HeldTensor::By::SparseTensor});
        all.push_back({sparse.mutable_indices(), HeldTensor::By::SparseTensor});
    }

    void add(onnx::AttributeProto& attribute) {
        if (attribute.has_t()) all.push_back({attribute.mutable_t(), HeldTensor::By::Attribute});
        for (TensorProto& tensor : *attribute.mutable_tensors())
            all.push_back({&tensor, HeldTensor::By::Attribute});
        if (attribute.has_sparse_tensor()) add(*attribute.mutable_sparse_tensor());
        add(*attribute.mutable_sparse_tensors());
    }

    void add(onnx::NodeProto& node) { add(*node.mutable_attribute()); }

    template <class Message>
    void add(google::protobuf::RepeatedPtrField<Message>& messages) {
        for (Message& message : messages) add(message);
    }

    std::vector<HeldTensor> all;
};

}  // namespace

bool has_nibbles(const TensorProto& tensor) {
    return tensor.data_type() == TensorProto::INT4 || tensor.data_type() == TensorProto::UINT4;
}

StoredModel::StoredModel() : proto_(std::make_unique<onnx::ModelProto>()) {}

StoredModel::StoredModel(const StoredModel& other)
    : path(other.path),
      external_files(other.external_files),
      proto_(std::make_unique<onnx::ModelProto>(*other.proto_)),
      payloads_(other.payloads_),
      amendments_(other.amendments_) {}

StoredModel::StoredModel(StoredModel&& other) noexcept = default;
StoredModel::~StoredModel() = default;

void StoredModel::adopt(TensorProto& tensor) {
    tensor.clear_external_data();
    if (!tensor.raw_data().empty()) {
        const auto owner = std::make_shared<std::string>(std::move(*tensor.mutable_raw_data()));
        adopt(tensor, {owner, reinterpret_cast<std::byte*>(owner->data())}, owner->size());
    } else if (const auto type = element_type(tensor); std::holds_alternative<DType>(type)) {
        const Tensor value = from_typed_field(tensor, std::get<DType>(type), shape_of(tensor));
        if (value.size() >= least_converted_elements) attach(tensor, value);
    }
}

void StoredModel::adopt(TensorProto& tensor, std::shared_ptr<std::byte> data, size_t size) {
    const auto type = element_type(tensor);

    const Tensor bytes(DType::U8, {static_cast<int64_t>(size)}, data);
    if (std::holds_alternative<Unreadable>(type)) return attach(tensor, bytes);

    const DType dtype = std::get<DType>(type);
    const Extents shape = shape_of(tensor);
    check_size(tensor, bytes.size(), checked_multiply(element_count(shape), size_of(dtype)), "bytes");
    if (dtype == DType::Bool && std::ranges::any_of(bytes.elements<uint8_t>(), [](int b) { return b > 1; })) {
        return attach(tensor, bytes.cast(DType::Bool).reshaped(shape));
    }
    attach(tensor, Tensor(dtype, shape, std::move(data)));
}

void StoredModel::adopt(TensorProto& tensor, const StoredModel& other) {
    if (const Tensor* bytes = other.payload(tensor)) attach(tensor, *bytes);
}

void StoredModel::assign(TensorProto& tensor, const Tensor& value) {
    tensor.set_data_type(to_onnx_type(value.dtype()));
    tensor.mutable_dims()->Assign(value.shape().begin(), value.shape().end());
    attach(tensor, value);
}

// In memory, a tensor's only external_data entry is the number of its payload.
void StoredModel::attach(TensorProto& tensor, Tensor payload) {
    clear_elements(tensor);
    tensor.add_external_data()->set_value(std::to_string(payloads_.size()));
    payloads_.push_back(std::move(payload));
}

const Tensor* StoredModel::payload(const TensorProto& tensor) const {
    if (tensor.external_data().empty()) return nullptr;
    return &payloads_.at(payload_number(tensor));
}

void StoredModel::amend(const TensorProto& tensor, Amendment amendment) {
    ensure(payload(tensor) != nullptr, "only a payload can be amended");
    amendments_[payload_number(tensor)] = std::move(amendment);
}

Amendment StoredModel::amendment(const TensorProto& tensor) const {
    const auto found = payload(tensor) ? amendments_.find(payload_number(tensor)) : amendments_.end();
    return found == amendments_.end() ? Amendment() : found->second;
}

void StoredModel::embed(TensorProto& tensor) const {
    if (const Tensor* bytes = payload(tensor)) {
        tensor.set_raw_data(bytes->bytes().data(), bytes->bytes().size());
        if (const Amendment change = amendment(tensor))
            change(std::as_writable_bytes(std::span(*tensor.mutable_raw_data())), 0);
        tensor.clear_external_data();
    }
}

TensorOrUnreadable StoredModel::value(const TensorProto& tensor) const {
    const Tensor* bytes = payload(tensor);
    if (has_nibbles(tensor)) return widen_nibbles(tensor, bytes);
    const auto type = element_type(tensor);
    if (const auto* unreadable = std::get_if<Unreadable>(&type)) return *unreadable;
    return bytes ? *bytes : from_typed_field(tensor, std::get<DType>(type), shape_of(tensor));
}

void StoredModel::release_files() {
    for (Tensor& payload : payloads_) {
        if (!payload.is_mapped()) continue;
        const Tensor copy(payload.dtype(), payload.shape());
        payload.read_through([&](std::span<const std::byte> piece, int64_t offset) {
            std::ranges::copy(piece, copy.bytes().begin() + offset);
        });
        payload = copy;
    }
}

TensorOrUnreadable StoredModel::value(const onnx::SparseTensorProto& sparse) const {
    TensorOrUnreadable values = value(sparse.values());
    if (std::holds_alternative<Unreadable>(values)) return values;
    const TensorOrUnreadable indices = value(sparse.indices());
    const Tensor* readable = std::get_if<Tensor>(&indices);
    return scatter(std::get<Tensor>(values), readable ? *readable : Tensor(), shape_of(sparse));
}

std::vector<onnx::GraphProto*> graphs_of(onnx::ModelProto& model) {
    std::vector graphs{model.mutable_graph()};
    add_subgraphs(*model.mutable_graph()->mutable_node(), graphs);
    for (onnx::FunctionProto& function : *model.mutable_functions())
        add_subgraphs(*function.mutable_node(), graphs);
    return graphs;
}

std::vector<HeldTensor> tensors_of(onnx::ModelProto& model) {
    TensorList list;
    for (onnx::GraphProto* graph : graphs_of(model)) {
        for (TensorProto& tensor : *graph->mutable_initializer())
            list.all.push_back({&tensor, HeldTensor::By::Initializer});
        list.add(*graph->mutable_sparse_initializer());
        list.add(*graph->mutable_node());
    }
    for (onnx::FunctionProto& function : *model.mutable_functions()) {
        list.add(*function.mutable_attribute_proto());
        list.add(*function.mutable_node());
    }
    return std::move(list.all);
}

}  // namespace ortrain
