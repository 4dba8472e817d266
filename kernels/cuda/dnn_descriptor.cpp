#include "kernels/cuda/dnn_descriptor.h"

#include <algorithm>
#include <array>

namespace ortrain::cuda {
namespace {

/// The library counts these among what it does not support, but they are faults of its installation.
bool is_broken(cudnnStatus_t status) {
    return status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
           status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART ||
           status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
           status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

std::vector<void*> raw_of(const std::vector<Descriptor>& descriptors) {
    std::vector<void*> handles;
    for (const Descriptor& each : descriptors) handles.push_back(each.raw());
    return handles;
}

}  // namespace

void check(cudnnStatus_t status, std::string_view call) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    std::array<char, 512> detail{};
    cudnnGetLastErrorString(detail.data(), detail.size());
    throw failure(call, fmt::format("{} ({})", cudnnGetErrorString(status), detail.data()));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
    CHECKED(cudnnBackendCreateDescriptor, type, held_->handle.slot());
    held_->signature = fmt::format("{}:", static_cast<int>(type));
}

Descriptor& Descriptor::set(Name name, cudnnBackendAttributeType_t type, std::span<const std::byte> bytes,
                            int64_t count) {
    CHECKED(cudnnBackendSetAttribute, raw(), name, type, count, bytes.data());
    held_->signature += fmt::format("{}={}:", static_cast<int>(name), count);
    held_->signature.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return *this;
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& parts) {
    CHECKED(cudnnBackendSetAttribute, raw(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts),
            static_cast<const void*>(raw_of(parts).data()));
    for (const Descriptor& part : parts) {
        held_->signature += fmt::format("{}=({})", static_cast<int>(name), part.signature());
        held_->parts.push_back(part);
    }
    return *this;
}

Descriptor& Descriptor::finalize() {
    CHECKED(cudnnBackendFinalize, raw());
    return *this;
}

bool Descriptor::try_finalizing() {
    const cudnnStatus_t status = cudnnBackendFinalize(raw());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED && !is_broken(status)) return false;
    check(status, "cudnnBackendFinalize");
    return true;
}

int64_t Descriptor::get(Name name, cudnnBackendAttributeType_t type, void* values, int64_t most) const {
    int64_t count = 0;
    CHECKED(cudnnBackendGetAttribute, raw(), name, type, most, &count, values);
    return std::min(count, most);
}

std::vector<Descriptor> Descriptor::get_parts(Name name, cudnnBackendDescriptorType_t type,
                                              int64_t most) const {
    std::vector<Descriptor> parts;
    for (int64_t i = 0; i < most; ++i) parts.emplace_back(type).held_->parts.push_back(*this);
    const int64_t count =
        get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(raw_of(parts).data()), most);
    parts.erase(parts.begin() + count, parts.end());
    return parts;
}

}  // namespace ortrain::cuda
