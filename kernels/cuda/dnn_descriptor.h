#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/libraries/cudnn.h"
#include "kernels/cuda/status.h"

namespace ortrain::cuda {

void check(cudnnStatus_t status, std::string_view call);

/// One of cuDNN's backend descriptors. Copies share it, and it keeps alive those that it refers to.
class Descriptor {
public:
    using Name = cudnnBackendAttributeName_t;

    explicit Descriptor(cudnnBackendDescriptorType_t type);

    cudnnBackendDescriptor_t raw() const { return held_->handle; }

    /// All that it was given: equal descriptors have equal signatures.
    const std::string& signature() const { return held_->signature; }

    template <class T>
    Descriptor& set(Name name, const std::vector<T>& values) {
        return set(name, type_of<T>(), std::as_bytes(std::span(values)), std::ssize(values));
    }

    template <class T>
    Descriptor& set(Name name, const T& value) {
        return set(name, type_of<T>(), std::as_bytes(std::span(&value, 1)), 1);
    }

    Descriptor& set(Name name, const std::vector<Descriptor>& parts);
    Descriptor& set(Name name, const Descriptor& part) { return set(name, std::vector{part}); }

    Descriptor& finalize();

    /// False for one that is sound, and that the library or the GPU does not take.
    bool try_finalizing();

    template <class T>
    std::vector<T> get(Name name, int64_t most) const {
        std::vector<T> values(most);
        values.resize(get(name, type_of<T>(), values.data(), most));
        return values;
    }

    std::vector<Descriptor> get_parts(Name name, cudnnBackendDescriptorType_t type, int64_t most) const;

private:
    struct Held {
        std::vector<Descriptor> parts;
        Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
        std::string signature;
    };

    template <class T>
    static constexpr cudnnBackendAttributeType_t type_of() {
        if constexpr (std::is_same_v<T, int64_t>)
            return CUDNN_TYPE_INT64;
        else if constexpr (std::is_same_v<T, bool>)
            return CUDNN_TYPE_BOOLEAN;
        else if constexpr (std::is_same_v<T, char>)
            return CUDNN_TYPE_CHAR;
        else if constexpr (std::is_same_v<T, float>)
            return CUDNN_TYPE_FLOAT;
        else if constexpr (std::is_same_v<T, double>)
            return CUDNN_TYPE_DOUBLE;
        else if constexpr (std::is_same_v<T, void*>)
            return CUDNN_TYPE_VOID_PTR;
        else if constexpr (std::is_same_v<T, cudnnHandle_t>)
            return CUDNN_TYPE_HANDLE;
        else if constexpr (std::is_same_v<T, cudnnDataType_t>)
            return CUDNN_TYPE_DATA_TYPE;
        else if constexpr (std::is_same_v<T, cudnnConvolutionMode_t>)
            return CUDNN_TYPE_CONVOLUTION_MODE;
        else if constexpr (std::is_same_v<T, cudnnPointwiseMode_t>)
            return CUDNN_TYPE_POINTWISE_MODE;
        else if constexpr (std::is_same_v<T, cudnnReduceTensorOp_t>)
            return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
        else if constexpr (std::is_same_v<T, cudnnRngDistribution_t>)
            return CUDNN_TYPE_RNG_DISTRIBUTION;
        else if constexpr (std::is_same_v<T, cudnnBackendHeurMode_t>)
            return CUDNN_TYPE_HEUR_MODE;
        else if constexpr (std::is_same_v<T, cudnnBackendNumericalNote_t>)
            return CUDNN_TYPE_NUMERICAL_NOTE;
        else
            static_assert(sizeof(T) == 0, "cuDNN has no attribute of this type");
    }

    Descriptor& set(Name name, cudnnBackendAttributeType_t type, std::span<const std::byte> bytes,
                    int64_t count);
    int64_t get(Name name, cudnnBackendAttributeType_t type, void* values, int64_t most) const;

    std::shared_ptr<Held> held_ = std::make_shared<Held>();
};

}  // namespace ortrain::cuda
