#include "train/session.h"

#include "base/machine.h"
#include "ops/sources.h"
#include "program/lower.h"

namespace ortrain {
namespace {

std::unique_ptr<Arena> arena_for(const Step& step) {
    const Executable& executable = *step.executable;
    return std::make_unique<Arena>(*executable.provider(), executable.plan().arena_bytes,
                                   executable.plan().alignment);
}

}  // namespace

Session::Session(const Steps& steps, uint64_t seed, World* world) : steps_(steps), world_(world) {
    // What compiling read or used goes before the arena comes.
    for (const auto& [name, tensor] : steps.task().model.graph().initializers) tensor.evict();
    trim_heap();
    arena_ = arena_for(steps.largest());
    if (world) collectives_ = steps.provider()->collectives(*world);
    executor(steps.largest()).initialize_state(steps.state(), steps.mapped_state());

    for (const auto& [parameter, decays, is_head] : steps.recipe().trained)
        changed_.insert(label_of(parameter));
    for (const Value statistic : steps.recipe().statistics) changed_.insert(label_of(statistic));
    random_key_.set_integer(0, static_cast<int64_t>(seed));
}

Executor& Session::executor(const Step& step) {
    if (step.executable->plan().arena_bytes > std::ssize(arena_->memory())) grow(step);
    std::unique_ptr<Executor>& executor = executors_[&step];
    if (!executor) executor = std::make_unique<Executor>(*step.executable, *arena_, collectives_.get());
    return *executor;
}

void Session::forget(const Step& step) {
    executor(steps_.largest());  // one has to remain, to reach the state by
    executors_.erase(&step);
}

void Session::grow(const Step& step) {
    std::unique_ptr<Arena> arena = arena_for(step);
    auto executor = std::make_unique<Executor>(*step.executable, *arena, collectives_.get());
    for (const Value value : steps_.state()) executor->write(label_of(value), state(label_of(value)));
    executors_.clear();
    executors_[&step] = std::move(executor);
    arena_ = std::move(arena);
}

void Session::write_controls(const Step& step, const Controls& controls, Executor& executor) {
    const auto write = [&](std::string_view port, double number) {
        number_.set_number(0, number);
        if (executor.has_input(port)) executor.write(port, number_);
    };
    write(step_port, static_cast<double>(progress_.updates + 1));
    const Rates& rates = controls.rates;
    write(learning_rate_port, rates.learning_rate);
    write(head_learning_rate_port, rates.head_learning_rate.value_or(rates.learning_rate));
    write(clip_norm_port, rates.clip_norm.value_or(steps_.recipe().optimizer.clip_norm.value_or(0)));
    write(loss_scale_port, progress_.scale.value);
    write(share_port, controls.share);
    for (size_t head = 0; head < controls.totals.size() && head < step.heads.size(); ++head)
        write(head_port(head, "total"), controls.totals[head]);
    random_key_.set_integer(1, controls.step);
    if (executor.has_input(random_key_port)) executor.write(random_key_port, random_key_);
}

Outcome Session::run(const Step& step, const Controls& controls) {
    Executor& running = executor(step);
    write_controls(step, controls, running);
    controls.profile ? controls.profile->run(running) : running.run();

    const bool has_loss = step.work == Work::Train || step.work == Work::Accumulate;
    const bool updates = step.work == Work::Train || step.work == Work::Update;
    const bool scales = updates && steps_.recipe().loss_scale;
    const bool clips = updates && steps_.recipe().optimizer.clip_norm;
    if (has_loss) {
        const DType dtype = step.computation.outputs.front().value.dtype();
        if (loss_.rank() > 0 || loss_.dtype() != dtype) loss_ = Tensor(dtype, {});
        running.start_reading(loss_port, loss_);
    }
    if (scales) running.start_reading(applied_port, applied_);
    if (clips) running.start_reading(gradient_size_port, gradient_size_);
    steps_.provider()->wait();

    Outcome outcome{has_loss ? loss_.number() : 0};
    if (clips)
        outcome.gradient = {gradient_size_.number(0), gradient_size_.number(1), gradient_size_.number(2)};
    if (scales) {
        outcome.loss_scale = progress_.scale.value;
        outcome.skipped = applied_.integer() == 0;
        progress_.scale.update(outcome.skipped);
    }
    if (updates && !outcome.skipped && std::isfinite(outcome.loss)) ++progress_.updates;
    return outcome;
}

Tensor Session::state(std::string_view label) const { return any_executor().share_state(label); }

void Session::set_state(const std::string& label, const Tensor& tensor) {
    const auto value = std::ranges::find(steps_.state(), label, label_of);
    ensure(value != steps_.state().end(), "there is no such state");
    any_executor().write(label, tensor.cast(value->dtype()));
    if (made_by<op::Parameter>(*value)) changed_.insert(label);
}

std::map<std::string, Tensor> Session::changed_weights() const {
    std::map<std::string, Tensor> weights;
    for (const std::string& name : changed_) weights[name] = state(name);
    return weights;
}

}  // namespace ortrain
