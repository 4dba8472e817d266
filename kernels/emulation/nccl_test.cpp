#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <future>
#include <thread>

#include "kernels/cuda/libraries/nccl.h"
#include "kernels/cuda/status.h"

namespace ortrain::cuda {
namespace {

/// A communicator of one rank, whose first collective loses the network.
struct CutOff {
    CutOff() {
        setenv("EMULATED_GPU_NCCL_CUT", "1", 1);
        setenv("EMULATED_GPU_NCCL_ERROR_RANK", "0", 1);
        ncclUniqueId id{};
        REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
        REQUIRE(ncclCommInitRank(&communicator, 1, id, 0) == ncclSuccess);
        CHECKED(cudaMalloc, memory.slot(), sizeof(float));
    }

    ~CutOff() {
        unsetenv("EMULATED_GPU_NCCL_CUT");
        unsetenv("EMULATED_GPU_NCCL_ERROR_RANK");
    }

    ncclResult_t async_error() const {
        ncclResult_t error = ncclSuccess;
        REQUIRE(ncclCommGetAsyncError(communicator, &error) == ncclSuccess);
        return error;
    }

    ncclComm_t communicator = nullptr;
    Stream stream = make_stream();
    Owned<void*, cudaFree> memory;
};

TEST_CASE_METHOD(CutOff,
                 "a collective without a network shows only as an asynchronous error, and ends by an abort") {
    const Event passed = make_event();
    CHECK(ncclAllReduce(memory, memory, 1, ncclFloat32, ncclSum, communicator, stream) == ncclSuccess);
    CHECKED(cudaEventRecord, passed, stream);
    CHECK(async_error() == ncclSuccess);

    auto waiting = std::async(std::launch::async, [&] { return cudaStreamSynchronize(stream); });
    while (async_error() == ncclSuccess) std::this_thread::yield();
    CHECK(async_error() == ncclRemoteError);
    CHECK(waiting.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
    CHECK(cudaEventQuery(passed) == cudaErrorNotReady);

    CHECK(ncclCommAbort(communicator) == ncclSuccess);
    CHECK(waiting.get() == cudaSuccess);
    CHECK(cudaEventQuery(passed) == cudaSuccess);
    ncclResult_t error = ncclSuccess;
    CHECK(ncclCommGetAsyncError(communicator, &error) == ncclInvalidUsage);
}

}  // namespace
}  // namespace ortrain::cuda
