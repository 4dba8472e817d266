#include "kernels/mpi/startup.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <tuple>

#include "base/error.h"

namespace ortrain::mpi {
namespace {

constexpr int thread_serialized = 2;

/// Prints a line if the process dies while this lasts. A child does that, since a library that cannot reach
/// the launcher may leave by _exit, which nothing within the process can catch.
class LastWords {
public:
    explicit LastWords(const std::string& line) {
        if (pipe2(pipe_.data(), O_CLOEXEC) != 0) return;
        child_ = fork();
        if (child_ != 0) return;
        close(pipe_[1]);
        if (char all_is_well = 0; read(pipe_[0], &all_is_well, 1) == 0)
            std::ignore = write(STDERR_FILENO, line.data(), line.size());
        _exit(0);
    }

    LastWords(const LastWords&) = delete;
    LastWords& operator=(const LastWords&) = delete;

    ~LastWords() {
        if (child_ > 0 && write(pipe_[1], "", 1) == 1) waitpid(child_, nullptr, 0);
        for (const int end : pipe_) close(end);
    }

private:
    std::array<int, 2> pipe_{-1, -1};
    pid_t child_ = -1;
};

void initialise(Library& mpi) {
    const std::string failure = fmt::format("{} could not join the ranks; {}", mpi.path, launch_remedy);
    const LastWords last_words("error: " + failure + "\n");
    int granted = 0;
    if (mpi.init_thread.address(nullptr, nullptr, thread_serialized, &granted) != 0)
        throw unsupported("{}", failure);
    if (granted < thread_serialized)
        throw unsupported("{} lets only one thread call it; use an MPI with MPI_THREAD_SERIALIZED", mpi.path);
}

}  // namespace

Ranks start_up(Library& mpi) {
    initialise(mpi);
    Ranks ranks;
    mpi.call(mpi.comm_set_errhandler, mpi.comm_world, mpi.errors_return);
    mpi.call(mpi.comm_rank, mpi.comm_world, &ranks.rank);
    mpi.call(mpi.comm_size, mpi.comm_world, &ranks.count);

    Handle machine =
        mpi.create(mpi.comm_split_type, mpi.comm_world, mpi.comm_type_shared, ranks.rank, mpi.info_null);
    mpi.call(mpi.comm_rank, machine, &ranks.local_rank);
    mpi.call(mpi.comm_size, machine, &ranks.local_count);
    mpi.call(mpi.comm_free, &machine);
    return ranks;
}

}  // namespace ortrain::mpi
