#pragma once

#include "kernels/cuda/device.h"
#include "program/device_provider.h"

namespace ortrain::cuda {

/// `memory` is the device's, and has `bytes`.
std::unique_ptr<StagingBuffer> make_staging(const std::shared_ptr<Device>& device,
                                            std::shared_ptr<std::byte> memory, int64_t bytes);

}  // namespace ortrain::cuda
