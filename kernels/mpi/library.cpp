#include "kernels/mpi/library.h"

#include <dlfcn.h>

#include <array>
#include <bit>

#include "base/error.h"

namespace ortrain::mpi {
namespace {

static_assert(std::endian::native == std::endian::little, "an int must be the low end of a Handle");

void* symbol_of(const SharedLibrary& library, const char* name) {
    if (void* address = dlsym(library.handle, name)) return address;
    throw unsupported("{} has no {}; use MPICH 4 or Open MPI 4, or a later one", library.path, name);
}

/// Numbers, which the MPICH ABI Compatibility Initiative keeps fixed.
Constants constants_of_mpich() {
    return {.comm_world = 0x44000000,
            .info_null = 0x1c000000,
            .errors_return = 0x54000001,
            .byte = 0x4c00010d,
            .int32 = 0x4c000405,
            .uint16 = 0x4c00023c,
            .float32 = 0x4c00040a,
            .float64 = 0x4c00080b,
            .sum = 0x58000003,
            .bitwise_or = 0x58000008,
            .comm_type_shared = 1,
            .any_source = -2,
            .in_place = std::bit_cast<void*>(intptr_t{-1}),
            .status_ignore = std::bit_cast<void*>(intptr_t{1})};
}

/// The addresses of objects that the library exports.
Constants constants_of_open_mpi(const SharedLibrary& library) {
    const auto object = [&](const char* name) { return reinterpret_cast<Handle>(symbol_of(library, name)); };
    return {.comm_world = object("ompi_mpi_comm_world"),
            .info_null = object("ompi_mpi_info_null"),
            .errors_return = object("ompi_mpi_errors_return"),
            .byte = object("ompi_mpi_byte"),
            .int32 = object("ompi_mpi_int"),
            .uint16 = object("ompi_mpi_uint16_t"),
            .float32 = object("ompi_mpi_float"),
            .float64 = object("ompi_mpi_double"),
            .sum = object("ompi_mpi_op_sum"),
            .bitwise_or = object("ompi_mpi_op_bor"),
            .comm_type_shared = 0,
            .any_source = -1,
            .in_place = std::bit_cast<void*>(intptr_t{1}),
            .status_ignore = nullptr};
}

/// By what the library exports, since its name may be anything.
Constants constants_of(const SharedLibrary& library) {
    if (dlsym(library.handle, "ompi_mpi_comm_world")) return constants_of_open_mpi(library);
    if (dlsym(library.handle, "MPIR_Dup_fn")) return constants_of_mpich();
    throw unsupported(
        "{} has the ABI of neither MPICH nor Open MPI; set ORTRAIN_MPI_LIBRARY to a libmpi.so.12 or "
        "libmpi.so.40",
        library.path);
}

}  // namespace

Library::Library(MpiAbi usual) : SharedLibrary(open_library(usual)), Constants(constants_of(*this)) {}

Library::Symbol Library::bind(const char* name) const { return {name, symbol_of(*this, name)}; }

std::unique_lock<std::mutex> Library::take_turn() {
    // Without the queue, a thread that polls would win every turn.
    const std::scoped_lock next_in_line(queue_);
    return std::unique_lock(turn_);
}

void Library::halt() {
    const auto turn = take_turn();
    is_halted_ = true;
}

bool Library::is_complete(Handle& request) {
    int done = 0;
    call(test, &request, &done, status_ignore);
    return done != 0;
}

void Library::check(int status, const char* name) const {
    if (status == 0) return;
    std::array<char, 1024> text{};
    int length = 0;
    error_string.address(status, text.data(), &length);
    throw over_limit("{} failed, perhaps because another rank has ended or the network is down: {}", name,
                     text.data());
}

}  // namespace ortrain::mpi
