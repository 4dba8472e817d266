#include "kernels/emulation/blocks.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <deque>

#include "kernels/emulation/gpu.h"

Index3 emulated_thread, emulated_block, emulated_block_size, emulated_grid_size;

namespace ortrain::emulation {
namespace {

namespace context = boost::context;

constexpr unsigned warp = 32;

enum class State : uint8_t { Ready, AtWarp, AtBarrier, Done };

/// What a lane shows the others in its warp.
using Offer = std::array<float, 12>;

struct Thread {
    State state = State::Done;
    context::fiber other_side;  ///< the thread's while the scheduler runs, and the other way round

    /// In turn, so that a lane that runs ahead leaves the last one to those behind.
    std::array<Offer, 2> offers{};
    int meetings = 0;
};

Entry* kernel = nullptr;
const uint64_t* kernel_arguments = nullptr;

Thread* threads = nullptr;

void pause(State state) {
    Thread& thread = threads[emulated_thread.x];
    thread.state = state;
    thread.other_side = std::move(thread.other_side).resume();
}

context::fiber serve(context::fiber&& scheduler) {
    threads[emulated_thread.x].other_side = std::move(scheduler);
    while (true) {
        kernel(kernel_arguments);
        pause(State::Done);
    }
}

void resume(unsigned index) {
    emulated_thread = {index, 0, 0};
    context::fiber& fiber = threads[index].other_side;
    if (!fiber)
        fiber = context::fiber(std::allocator_arg, context::protected_fixedsize_stack(256 << 10), serve);
    fiber = std::move(fiber).resume();
}

unsigned count_in(State state, unsigned first, unsigned count) {
    return std::ranges::count(&threads[first], &threads[first] + count, state, &Thread::state);
}

/// Until all its lanes are done, or at the block's barrier.
void run_warp(unsigned first, unsigned lanes, bool backwards) {
    while (true) {
        for (unsigned i = 0; i < lanes; ++i) resume(first + (backwards ? lanes - 1 - i : i));
        const unsigned meeting = count_in(State::AtWarp, first, lanes);
        if (meeting == 0) return;
        require(meeting == warp, "only some lanes of a warp came to a shuffle");
    }
}

void run_block(unsigned size, bool backwards) {
    const unsigned warps = (size + warp - 1) / warp;
    for (unsigned i = 0; i < size; ++i) threads[i].meetings = 0;
    while (true) {
        for (unsigned i = 0; i < warps; ++i) {
            const unsigned first = warp * (backwards ? warps - 1 - i : i);
            run_warp(first, std::min(warp, size - first), backwards);
        }
        const unsigned done = count_in(State::Done, 0, size);
        if (done == size) return;
        require(done == 0, "only some threads of a block came to a barrier");
    }
}

/// Returns a function that gives each lane's offer.
auto meet_warp(const Offer& mine) {
    const unsigned index = emulated_thread.x;
    const int turn = threads[index].meetings++ % 2;
    threads[index].offers[turn] = mine;
    pause(State::AtWarp);
    return [=](unsigned lane) -> const Offer& { return threads[index / warp * warp + lane].offers[turn]; };
}

}  // namespace

void run_grid(Entry* entry, const uint64_t* arguments, Index3 grid, unsigned size, bool backwards) {
    // They live for good, and stay with the host's thread: a fiber that moved would keep addresses of the old
    // one's thread-local storage.
    thread_local auto* const own = new std::array<Thread, 1024>;
    threads = own->data();
    kernel = entry;
    kernel_arguments = arguments;
    emulated_grid_size = grid;
    emulated_block_size = {size, 1, 1};
    const uint64_t blocks = uint64_t{grid.x} * grid.y;
    for (uint64_t i = 0; i < blocks; ++i) {
        const uint64_t block = backwards ? blocks - 1 - i : i;
        emulated_block = {static_cast<unsigned>(block % grid.x), static_cast<unsigned>(block / grid.x), 0};
        run_block(size, backwards);
    }
}

}  // namespace ortrain::emulation

using namespace ortrain::emulation;

void emulated_barrier() { pause(State::AtBarrier); }

unsigned long long emulated_shuffle(unsigned mask, unsigned long long mine, int lane) {
    if (mask != ~0U) {
        report("a shuffle", {"only those of a whole warp are modelled"});
        std::abort();
    }
    Offer offer{};
    std::memcpy(offer.data(), &mine, sizeof(mine));
    std::memcpy(&mine, meet_warp(offer)(lane % warp).data(), sizeof(mine));
    return mine;
}

// From "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX ISA.
void emulated_mma(float* c, const float* a, const float* b) {
    Offer offer{};
    std::copy_n(b, 4, std::copy_n(a, 8, offer.begin()));
    const auto offer_of = meet_warp(offer);
    const unsigned lane = emulated_thread.x % warp;
    for (unsigned i = 0; i < 4; ++i) {
        const unsigned row = lane / 4 + (i < 2 ? 0 : 8);
        const unsigned column = lane % 4 * 2 + i % 2;
        double sum = c[i];
        for (unsigned k = 0; k < 16; ++k) {
            sum += double{offer_of(row % 8 * 4 + k % 8 / 2)[k / 8 * 4 + row / 8 * 2 + k % 2]} *
                   offer_of(column * 4 + k % 8 / 2)[8 + k / 8 * 2 + k % 2];
        }
        c[i] = static_cast<float>(sum);
    }
}
