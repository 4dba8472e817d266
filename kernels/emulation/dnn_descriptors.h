#pragma once

#include <cudnn.h>

#include <cstring>
#include <optional>

#include "base/dtype.h"
#include "base/sizes.h"
#include "kernels/emulation/gpu.h"

/// The descriptors of cuDNN's backend API, and what the doubles of its operations make of them.
namespace ortrain::emulation {

struct DnnDescriptor {
    using Name = cudnnBackendAttributeName_t;

    cudnnBackendDescriptorType_t type{};
    bool is_final = false;
    std::map<Name, std::vector<std::byte>> values;
    std::map<Name, std::vector<DnnDescriptor>> parts;  ///< as they were when they were given

    /// Refuses what its type has no such attribute for.
    void set(Name name, cudnnBackendAttributeType_t of, int64_t count, const void* elements);
    void require_complete() const;

    bool has(Name name) const { return values.contains(name) || parts.contains(name); }
    const DnnDescriptor& part(Name name) const { return parts.at(name).front(); }

    template <class T>
    std::vector<T> all(Name name) const {
        const std::vector<std::byte>& bytes = values.at(name);
        std::vector<T> elements(bytes.size() / sizeof(T));
        std::memcpy(static_cast<void*>(elements.data()), bytes.data(), bytes.size());
        return elements;
    }

    template <class T>
    T one(Name name) const {
        return all<T>(name).front();
    }
};

struct DnnTensor {
    /// Refuses one that makes no sense.
    explicit DnnTensor(const DnnDescriptor& descriptor);

    /// From its first element to its last.
    Range range(const void* first) const;

    int64_t id;
    DType dtype;
    Extents shape;
    Extents strides;
    int64_t alignment;
    bool is_virtual;
    bool is_by_value;
};

DType type_of(cudnnDataType_t type);

/// Where each tensor that is not virtual lies, by its id.
using DnnAddresses = std::map<int64_t, void*>;

/// A graph of operations that has been checked.
struct DnnWork {
    std::vector<DnnTensor> inputs;
    std::vector<DnnTensor> outputs;
    bool is_supported = true;  ///< on this GPU
    int64_t workspace_bytes = 0;
    std::function<void(const DnnAddresses&, bool uses_tensor_cores)> run;
};

/// No value for an operation of another kind.
std::optional<DnnWork> as_convolution(const DnnDescriptor& operation);

/// Any graph round matmuls is held to the rules of fused attention, and run an operation at a time.
DnnWork as_attention(const std::vector<DnnDescriptor>& operations);

}  // namespace ortrain::emulation
