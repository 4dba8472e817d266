#include "generate/forward_runner.h"

#include "ops/sources.h"
#include "program/lower.h"

namespace ortrain {

void ForwardRunner::switch_to(const std::shared_ptr<const Forward>& forward) {
    executor_.reset();
    current_ = forward;
    const Plan& plan = forward->executable.plan();
    Names state;
    for (const Value value : forward->computation.state) state.push_back(label_of(value));
    const bool moves = !arena_ || std::ssize(arena_->memory()) < plan.arena_bytes || state != state_;
    // Each pass needs a little more than the last.
    if (moves) arena_.emplace(*forward->executable.provider(), plan.arena_bytes / 4 * 5 + 4, plan.alignment);
    executor_.emplace(forward->executable, *arena_);
    if (moves) executor_->initialize_state(forward->computation.state);
    state_ = std::move(state);
}

std::vector<Tensor> ForwardRunner::run(const std::shared_ptr<const Forward>& forward, const Feeds& feeds,
                                       size_t outputs) {
    if (forward != current_) switch_to(forward);
    for (const Value input : forward->computation.inputs)
        executor_->write(label_of(input), feeds.at(label_of(input)));
    if (executor_->has_input(random_key_port)) executor_->write(random_key_port, Tensor(DType::I64, {2}));
    executor_->run();
    std::vector<Tensor> results;
    for (const Computation::Output& output : std::span(forward->computation.outputs).first(outputs))
        results.push_back(executor_->read_output(output.name));
    return results;
}

}  // namespace ortrain
