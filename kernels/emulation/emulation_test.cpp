#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <catch2/catch_test_macros.hpp>
#include <future>

#include "kernels/cuda/status.h"
#include "runtime/providers.h"
#include "runtime/testing.h"

// That the doubles notice what they are there to notice, and what only the library can ask of the provider.
namespace ortrain::cuda {
namespace {

const int uses_the_doubles = setenv("ORTRAIN_CUDA_PATH", EMULATION_FOLDER, 1);

struct Memory {
    explicit Memory(size_t bytes) {
        CHECKED(cudaMalloc, device.slot(), bytes);
        CHECKED(cudaHostAlloc, pinned.slot(), bytes, cudaHostAllocDefault);
        std::memset(pinned, 0, bytes);
    }

    int* host() const { return static_cast<int*>(pinned.get()); }

    Owned<void*, cudaFree> device;
    Owned<void*, cudaFreeHost> pinned;
};

TEST_CASE("a copy must match its kind and its allocation, and happens only when it is waited for") {
    const Stream stream = make_stream();
    const Stream other = make_stream();
    const Memory memory(4);
    int pageable = 0;
    CHECK(cudaMemcpyAsync(memory.pinned, memory.device, 4, cudaMemcpyHostToDevice, stream) != cudaSuccess);
    CHECK(cudaMemcpyAsync(memory.pinned, memory.device, 5, cudaMemcpyDeviceToHost, stream) != cudaSuccess);
    CHECK(cudaMemcpyAsync(&pageable, memory.device, 4, cudaMemcpyDeviceToHost, stream) != cudaSuccess);

    CHECKED(cudaMemcpyAsync, memory.pinned, memory.device, 4, cudaMemcpyDeviceToHost, stream);
    CHECKED(cudaStreamSynchronize, other);
    CHECK(*memory.host() == 0);
    follow(other, stream, make_event());
    CHECKED(cudaStreamSynchronize, other);
    CHECK(*memory.host() == -1);
}

TEST_CASE("a capture allows no allocation, no wait and no fork that is not joined") {
    const Stream stream = make_stream();
    const Stream forked = make_stream();
    const Event event = make_event();
    CHECKED(cudaEventRecord, event, forked);
    CHECKED(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
    void* memory = nullptr;
    CHECK(cudaMalloc(&memory, 4) != cudaSuccess);
    CHECK(cudaStreamSynchronize(stream) != cudaSuccess);
    CHECK(cudaStreamWaitEvent(stream, event, 0) != cudaSuccess);
    follow(forked, stream, event);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream, &graph) != cudaSuccess);
}

TEST_CASE("cuBLAS checks leading dimensions, types, alignment, the workspace and whose memory it is") {
    const Stream stream = make_stream();
    const Memory memory(1024);
    Owned<cublasLtHandle_t, cublasLtDestroy> handle;
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
    Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> floats, fp16s;
    cublasLtCreate(handle.slot());
    cublasLtMatmulDescCreate(operation.slot(), CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(preference.slot());
    const uint64_t room = 256;
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room,
                                         sizeof(room));
    CHECK(cublasLtMatrixLayoutCreate(floats.slot(), CUDA_R_32F, 4, 4, 3) != CUBLAS_STATUS_SUCCESS);
    cublasLtMatrixLayoutCreate(floats.slot(), CUDA_R_32F, 4, 4, 4);
    cublasLtMatrixLayoutCreate(fp16s.slot(), CUDA_R_16F, 4, 4, 4);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const auto searches = [&](cublasLtMatrixLayout_t result) {
        return cublasLtMatmulAlgoGetHeuristic(handle, operation, floats, floats, result, result, preference,
                                              1, &best, &found) == CUBLAS_STATUS_SUCCESS;
    };
    CHECK_FALSE(searches(fp16s));
    CHECK(searches(floats));

    auto* const first = static_cast<std::byte*>(memory.device.get());
    const float one = 1;
    const auto multiplies = [&](const void* operand, size_t workspace) {
        return cublasLtMatmul(handle, operation, &one, operand, floats, operand, floats, &one, first, floats,
                              first, floats, &best.algo, first + 768, workspace,
                              stream) == CUBLAS_STATUS_SUCCESS;
    };
    CHECK(multiplies(first + 256, room));
    CHECK_FALSE(multiplies(first + 256, room - 1));
    CHECK_FALSE(multiplies(first + 260, room));
    CHECK_FALSE(multiplies(first, room));
    CHECK_FALSE(multiplies(memory.pinned, room));
}

/// One of cuDNN's descriptors, whose calls say whether they succeeded.
struct Described {
    explicit Described(cudnnBackendDescriptorType_t type) {
        cudnnBackendCreateDescriptor(type, handle.slot());
    }

    template <class T>
    bool set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             std::vector<T> values) const {
        return cudnnBackendSetAttribute(handle, name, type, std::ssize(values),
                                        static_cast<void*>(values.data())) == CUDNN_STATUS_SUCCESS;
    }

    bool set(cudnnBackendAttributeName_t name, const Extents& values) const {
        return set(name, CUDNN_TYPE_INT64, values);
    }
    bool set(cudnnBackendAttributeName_t name, const Described& part) const {
        return set<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part.handle.get()});
    }
    bool finalize() const { return cudnnBackendFinalize(handle) == CUDNN_STATUS_SUCCESS; }

    Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
};

/// [2, 2, side, side]
Described square_tensor(int64_t id, int64_t side) {
    Described tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT});
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Extents{id});
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, Extents{2, 2, side, side});
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES, Extents{2 * side * side, 1, 2 * side, 2});
    CHECK_FALSE(tensor.finalize());
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Extents{16});
    CHECK(tensor.finalize());
    return tensor;
}

TEST_CASE("cuDNN checks a descriptor's attributes, their types and their time, and the size of an output") {
    Owned<cudnnHandle_t, cudnnDestroy> handle;
    cudnnCreate(handle.slot());
    CHECK_FALSE(square_tensor(1, 5).set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Extents{2}));
    for (const int64_t pad : {0, 1, 2}) {
        const Described function(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
        CHECK_FALSE(function.set(CUDNN_ATTR_TENSOR_STRIDES, Extents{1}));
        CHECK_FALSE(function.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, Extents{0}));
        function.set<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                                      {CUDNN_DATA_FLOAT});
        function.set<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                                             {CUDNN_CROSS_CORRELATION});
        function.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Extents{2});
        for (const auto name : {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_ATTR_CONVOLUTION_DILATIONS})
            function.set(name, Extents{1, 1});
        for (const auto name : {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS})
            function.set(name, Extents{pad, pad});

        const Described operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
        CHECK_FALSE(operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, function));
        CHECK(function.finalize());
        operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, function);
        operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, square_tensor(1, 5));
        operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, square_tensor(2, 3));
        operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, square_tensor(3, 5));
        operation.set<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, {1});
        operation.set<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, {0});
        CHECK(operation.finalize());

        const Described graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
        graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
        graph.set<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle.get()});
        CHECK(graph.finalize() == (pad == 1));
    }
}

/// What each of two launches of 64 threads leaves in *out.
std::array<int, 2> results_of(std::string_view body) {
    const std::string source =
        fmt::format("extern \"C\" __global__ void __launch_bounds__(64) probe(int* out) {{ {} }}", body);
    nvrtcProgram program = nullptr;
    nvrtcCreateProgram(&program, source.c_str(), "", 0, nullptr, nullptr);
    nvrtcCompileProgram(program, 0, nullptr);
    size_t size = 0;
    nvrtcGetPTXSize(program, &size);
    std::string image(size, '\0');
    nvrtcGetPTX(program, image.data());
    nvrtcDestroyProgram(&program);

    Owned<cudaLibrary_t, cudaLibraryUnload> library;
    cudaKernel_t kernel = nullptr;
    CHECKED(cudaLibraryLoadData, library.slot(), image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    CHECKED(cudaLibraryGetKernel, &kernel, library, "probe");
    const Stream stream = make_stream();
    const Memory memory(8);
    void* out = memory.pinned;
    std::array<void*, 1> arguments{static_cast<void*>(&out)};
    CHECK(cudaLaunchKernel(kernel, 1, 64, arguments.data(), 0, stream) != cudaSuccess);
    out = memory.device;
    CHECK(cudaLaunchKernel(kernel, 1, 65, arguments.data(), 0, stream) != cudaSuccess);
    for (int i = 0; i < 2; ++i) {
        CHECKED(cudaLaunchKernel, kernel, 1, 64, arguments.data(), 0, stream);
        CHECKED(cudaMemcpyAsync, memory.host() + i, out, 4, cudaMemcpyDeviceToHost, stream);
    }
    CHECKED(cudaStreamSynchronize, stream);
    return {memory.host()[0], memory.host()[1]};
}

TEST_CASE("a missing barrier makes two launches differ") {
    constexpr std::string_view body =
        "__shared__ int slots[64]; slots[threadIdx.x] = 0; __syncthreads(); slots[threadIdx.x] = 7; {} if "
        "(threadIdx.x == 0) *out = slots[63];";
    CHECK(results_of(fmt::format(body, "__syncthreads();")) == std::array{7, 7});
    CHECK(results_of(fmt::format(body, "")) == std::array{0, 7});
}

TEST_CASE("threads train together on one CUDA provider, and 500 trainers leave its memory as it was") {
    const auto provider = open_provider({.name = "cuda"});
    const int64_t free = provider->free_bytes().value();
    const auto train = [](int first) {
        bool is_right = true;
        for (int i = first; i < first + 100; ++i)
            is_right = is_right && testing::halved_thrice(open_provider({.name = "cuda"}), 8 * i) == i;
        return is_right;
    };
    std::vector<std::future<bool>> threads;
    for (int i = 0; i < 5; ++i) threads.push_back(std::async(std::launch::async, train, 100 * i));
    for (std::future<bool>& thread : threads) CHECK(thread.get());
    CHECK(provider->free_bytes() == free);
}

}  // namespace
}  // namespace ortrain::cuda
