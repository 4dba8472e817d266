#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/executable.h"

namespace ortrain {

/// The one allocation of a run. Executables with the same state can take turns in it, and each then sees
/// the state that the last one left.
class Arena {
public:
    /// Uninitialised. It must be as large as the largest plan that will use it.
    Arena(Provider& provider, int64_t bytes, int64_t alignment);

    std::span<std::byte> memory() const { return {memory_.get(), static_cast<size_t>(bytes_)}; }

private:
    friend class Executor;

    std::shared_ptr<std::byte> memory_;
    int64_t bytes_ = 0;
    int executors_ = 0;
    int tenant_ = 0;  ///< the executor whose constants it holds
};

/// Runs an Executable's plan in an arena. Both must outlive it.
class Executor {
public:
    /// A Program with collectives needs those too.
    Executor(const Executable& executable, Arena& arena, Collectives* collectives = nullptr);
    Executor(const Executor&) = delete;
    Executor& operator=(const Executor&) = delete;

    /// Gives parameters their initial values, and zeroes optimizer state. Once for each arena. The first few
    /// are mapped from their files, as far as the arena's pages line up with those.
    void initialize_state(Inputs state, size_t mapped = 0);

    /// Whether the Program has an input of that name, whether or not it reads it.
    bool has_input(std::string_view name) const;

    /// Sets an input or a piece of state. The tensor has exactly its type and shape. A run may overwrite its
    /// inputs, so all are written before each one.
    void write(std::string_view name, const Tensor& tensor);

    /// A tensor to fill and write() as that input. It is the input's own memory where the provider's allows,
    /// and then holds only until the arena's next run.
    Tensor input_room(std::string_view name) const;

    /// For a copy within the provider's memory, in place of write(). Null for an input that nothing reads.
    std::byte* input_address(std::string_view name);

    /// Allocates nothing. `after` hears of each step of the plan as it ends.
    void run(const std::function<void(int step)>& after = nullptr);

    /// One step of the plan alone.
    void run_step(int step) { launch(launches_[step]); }

    const Executable& executable() const { return executable_; }

    /// A copy of an output, valid until the arena's next run, or of a piece of state.
    Tensor read_output(std::string_view name) const;
    Tensor read_state(std::string_view name) const;

    /// The state itself where the provider's memory allows, and otherwise a copy. It keeps the arena alive.
    Tensor share_state(std::string_view name) const;

    /// Without allocating: into a tensor of exactly the output's type and shape, which has it after the
    /// provider's next wait().
    void start_reading(std::string_view name, Tensor& into) const;

private:
    struct Launch {
        const Kernel* kernel = nullptr;
        PreparedKernel* prepared = nullptr;  ///< null for a collective
        std::vector<const std::byte*> inputs;
        std::vector<std::byte*> outputs;
        std::byte* workspace = nullptr;
    };

    /// Restores its constants, where another executor has used the arena since.
    void move_in();

    void divide_into_stretches();
    void launch(const Launch& launch);

    std::byte* address_of_block(int block) const;
    std::byte* address(BufferId buffer) const;
    void upload(const Tensor& tensor, BufferId buffer, DType dtype);
    void write(const Port* port, const Tensor& tensor);
    Tensor share(const Port* port) const;
    Tensor read(const Port* port) const;

    const Executable& executable_;
    Arena& arena_;
    Collectives* collectives_;
    int id_;  ///< among the arena's executors, from 1
    std::vector<Launch> launches_;
    std::vector<std::function<void()>> stretches_;  ///< of the launches
};

}  // namespace ortrain
