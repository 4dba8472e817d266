#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "kernels/mpi/find_library.h"

namespace ortrain::mpi {

/// A communicator, type, operation or request: an int in MPICH, and a pointer in Open MPI. Either is passed
/// as one word, and written to the low end of one.
using Handle = uintptr_t;

/// The values of MPI's constants in one ABI.
struct Constants {
    Handle comm_world, info_null, errors_return;
    Handle byte, int32, uint16, float32, float64;
    Handle sum, bitwise_or;
    int comm_type_shared, any_source;
    void* in_place;
    void* status_ignore;
};

/// One of MPI's functions, which returns a status.
template <class... Parameters>
struct Function {
    const char* name;
    int (*address)(Parameters...) = nullptr;
};

/// The MPI of this launch, bound at run time so that one build serves both ABIs. Threads take turns at it.
class Library : private SharedLibrary, public Constants {
    using In = const void*;
    using Out = void*;
    using Counts = const int*;

    /// Looks a function up as it initialises a member.
    struct Symbol {
        const char* name;
        void* address;

        template <class... Parameters>
        operator Function<Parameters...>() const {
            return {name, reinterpret_cast<int (*)(Parameters...)>(address)};
        }
    };

    Symbol bind(const char* name) const;

public:
    explicit Library(MpiAbi usual);

    using SharedLibrary::path;

    /// Keeps all other threads out of MPI.
    std::unique_lock<std::mutex> take_turn();

    /// From now on every call blocks, so that MPI moves no more data. All that remains is to abort.
    void halt();

    /// In its turn. A failure is an Error.
    template <class Function, class... Arguments>
    void call(const Function& function, Arguments... arguments) {
        auto turn = take_turn();
        never_.wait(turn, [this] { return !is_halted_; });
        check(function.address(arguments...), function.name);
    }

    /// For a function whose last parameter receives a new handle, such as a request.
    template <class Function, class... Arguments>
    Handle create(const Function& function, Arguments... arguments) {
        Handle made = 0;
        call(function, arguments..., &made);
        return made;
    }

    /// Moves data, and tells whether the request is complete.
    bool is_complete(Handle& request);

    const Function<int*, char***, int, int*> init_thread = bind("MPI_Init_thread");
    const Function<> finalize = bind("MPI_Finalize");
    const Function<Handle, int> abort = bind("MPI_Abort");
    const Function<int, char*, int*> error_string = bind("MPI_Error_string");

    const Function<Handle, Handle> comm_set_errhandler = bind("MPI_Comm_set_errhandler");
    const Function<Handle, int*> comm_rank = bind("MPI_Comm_rank");
    const Function<Handle, int*> comm_size = bind("MPI_Comm_size");
    const Function<Handle, Handle*> comm_dup = bind("MPI_Comm_dup");
    const Function<Handle, int, int, Handle, Handle*> comm_split_type = bind("MPI_Comm_split_type");
    const Function<Handle*> comm_free = bind("MPI_Comm_free");

    const Function<Handle*, int*, Out> test = bind("MPI_Test");
    const Function<Handle*> request_free = bind("MPI_Request_free");
    const Function<In, int, Handle, int, int, Handle, Handle*> isend = bind("MPI_Isend");
    const Function<int, int, Handle, int*, Out> iprobe = bind("MPI_Iprobe");
    const Function<Out, int, Handle, int, int, Handle, Out> recv = bind("MPI_Recv");

    const Function<In, Out, int, Handle, Handle, Handle, Handle*> iallreduce = bind("MPI_Iallreduce");
    const Function<In, Out, int, Handle, Handle, Handle, Handle*> ireduce_scatter_block =
        bind("MPI_Ireduce_scatter_block");
    const Function<In, int, Handle, Out, int, Handle, Handle, Handle*> iallgather = bind("MPI_Iallgather");
    const Function<In, int, Handle, Out, Counts, Counts, Handle, Handle, Handle*> iallgatherv =
        bind("MPI_Iallgatherv");
    const Function<In, Counts, Counts, Handle, Out, Counts, Counts, Handle, Handle, Handle*> ialltoallv =
        bind("MPI_Ialltoallv");

private:
    void check(int status, const char* name) const;

    std::mutex queue_;
    std::mutex turn_;
    bool is_halted_ = false;
    std::condition_variable never_;
};

}  // namespace ortrain::mpi
