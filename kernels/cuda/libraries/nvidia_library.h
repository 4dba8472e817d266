#pragma once

#include <array>
#include <string_view>

namespace ortrain::cuda {

/// One of NVIDIA's shared libraries. The plugins are linked with none, and load each at its first call.
struct NvidiaLibrary {
    std::string_view name;
    std::string_view file;

    std::string_view wheel;         ///< as its .dist-info folder spells it
    std::string_view wheel_folder;  ///< within site-packages

    /// What to ask each installer for.
    std::string_view from_pip;
    std::string_view from_conda;

    /// What it would ask the dynamic loader for by name: other libraries, and patterns of the files beside
    /// it. The loader knows none of the folders that are searched here, so these are loaded first.
    std::array<const NvidiaLibrary*, 2> uses{};
    std::array<std::string_view, 3> parts{};
};

namespace nvidia {

// Nearly every run needs all three, so whichever is missing, one command installs them.
inline constexpr std::string_view toolkit_from_pip = "'cuda-toolkit[cudart,cublas,nvrtc]==13.*'";
inline constexpr std::string_view toolkit_from_conda = "cuda-cudart libcublas cuda-nvrtc";

inline constexpr NvidiaLibrary cudart{.name = "the CUDA 13 runtime",
                                      .file = "libcudart.so.13",
                                      .wheel = "nvidia_cuda_runtime",
                                      .wheel_folder = "nvidia/cu13/lib",
                                      .from_pip = toolkit_from_pip,
                                      .from_conda = toolkit_from_conda};

inline constexpr NvidiaLibrary cublas{.name = "cuBLAS 13",
                                      .file = "libcublasLt.so.13",
                                      .wheel = "nvidia_cublas",
                                      .wheel_folder = "nvidia/cu13/lib",
                                      .from_pip = toolkit_from_pip,
                                      .from_conda = toolkit_from_conda};

inline constexpr NvidiaLibrary nvrtc{.name = "NVRTC 13",
                                     .file = "libnvrtc.so.13",
                                     .wheel = "nvidia_cuda_nvrtc",
                                     .wheel_folder = "nvidia/cu13/lib",
                                     .from_pip = toolkit_from_pip,
                                     .from_conda = toolkit_from_conda,
                                     .parts = {"libnvrtc-builtins.so.13.*"}};

inline constexpr NvidiaLibrary cudnn{
    .name = "cuDNN 9",
    .file = "libcudnn.so.9",
    .wheel = "nvidia_cudnn_cu13",
    .wheel_folder = "nvidia/cudnn/lib",
    .from_pip = "nvidia-cudnn-cu13",
    .from_conda = "libcudnn",
    .uses = {&cublas, &nvrtc},
    .parts = {"libcudnn_graph.so.9", "libcudnn_engines_*.so.9", "libcudnn_heuristic.so.9"}};

/// No wheel has it.
inline constexpr NvidiaLibrary driver_stub{
    .name = "NVIDIA's driver, or its stub", .file = "stubs/libcuda.so", .from_conda = "cuda-driver-dev"};

inline constexpr NvidiaLibrary nccl{.name = "NCCL 2",
                                    .file = "libnccl.so.2",
                                    .wheel = "nvidia_nccl_cu13",
                                    .wheel_folder = "nvidia/nccl/lib",
                                    .from_pip = "nvidia-nccl-cu13",
                                    .from_conda = "nccl"};

}  // namespace nvidia
}  // namespace ortrain::cuda
