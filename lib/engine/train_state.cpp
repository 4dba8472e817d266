#include "engine/train_state.h"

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

TrainState::TrainState(const ProgramCache& programs, uint64_t seed, World* world)
    : programs_(programs), world_(world) {
    // What compiling read or used goes before the arena comes.
    for (const Model& model : programs.task().models()) {
        for (const auto& [name, tensor] : model.graph().initializers) tensor.evict();
    }
    trim_heap();
    arena_ = arena_for(programs.largest());
    if (world) collectives_ = programs.provider()->collectives(*world);
    executor(programs.largest()).initialize_state(programs.state(), programs.mapped_state());

    for (const StepRecipe::Trained& each : programs.recipe().trained)
        changed_.insert(label_of(each.parameter));
    for (const Value statistic : programs.recipe().statistics) changed_.insert(label_of(statistic));
    random_key_.set_integer(0, static_cast<int64_t>(seed));
}

Executor& TrainState::executor(const Step& step) {
    if (step.executable->plan().arena_bytes > std::ssize(arena_->memory())) grow(step);
    std::unique_ptr<Executor>& executor = executors_[&step];
    if (!executor) executor = std::make_unique<Executor>(*step.executable, *arena_, collectives_.get());
    return *executor;
}

void TrainState::forget(const Step& step) {
    executor(programs_.largest());  // one has to remain, to reach the state by
    executors_.erase(&step);
}

void TrainState::grow(const Step& step) {
    std::unique_ptr<Arena> arena = arena_for(step);
    auto executor = std::make_unique<Executor>(*step.executable, *arena, collectives_.get());
    for (const Value value : programs_.state()) executor->write(label_of(value), state(label_of(value)));
    executors_.clear();
    executors_[&step] = std::move(executor);
    arena_ = std::move(arena);
}

void TrainState::write_controls(const Step& step, const Controls& controls, Executor& executor) {
    const auto write = [&](std::string_view port, double number) {
        number_.set_number(0, number);
        if (executor.has_input(port)) executor.write(port, number_);
    };
    write(step_port, static_cast<double>(progress_.updates + 1));
    const Rates& rates = controls.rates;
    write(learning_rate_port, rates.learning_rate);
    write(head_learning_rate_port, rates.head_learning_rate.value_or(rates.learning_rate));
    write(clip_norm_port, rates.clip_norm.value_or(programs_.recipe().optimizer.clip_norm.value_or(0)));
    write(loss_scale_port, progress_.scale.value);
    write(share_port, controls.share);
    for (size_t head = 0; head < controls.totals.size() && head < step.heads.size(); ++head)
        write(head_port(head, "total"), controls.totals[head]);
    random_key_.set_integer(1, controls.step);
    if (executor.has_input(random_key_port)) executor.write(random_key_port, random_key_);
}

Outcome TrainState::run(const Step& step, const Controls& controls) {
    Executor& running = executor(step);
    write_controls(step, controls, running);
    controls.profile ? controls.profile->run(running) : running.run();

    const bool has_loss = differentiates(step.work);
    const bool updates = step.work == Work::Train || step.work == Work::Update;
    const bool scales = updates && programs_.recipe().loss_scale;
    const bool clips = updates && programs_.recipe().optimizer.clip_norm;
    if (has_loss) {
        const DType dtype = step.computation.outputs.front().value.dtype();
        if (loss_.rank() > 0 || loss_.dtype() != dtype) loss_ = Tensor(dtype, {});
        running.start_reading(loss_port, loss_);
    }
    if (scales) running.start_reading(applied_port, applied_);
    if (clips) running.start_reading(gradient_size_port, gradient_size_);
    programs_.provider()->wait();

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

Tensor TrainState::state(std::string_view label) const { return any_executor().share_state(label); }

void TrainState::set_state(const std::string& label, const Tensor& tensor) {
    const auto value = std::ranges::find(programs_.state(), label, label_of);
    ensure(value != programs_.state().end(), "there is no such state");
    any_executor().write(label, tensor.cast(value->dtype()));
    if (made_by<op::Parameter>(*value)) changed_.insert(label);
}

std::map<std::string, Tensor> TrainState::changed_weights() const {
    std::map<std::string, Tensor> weights;
    for (const std::string& name : changed_) weights[name] = state(name);
    return weights;
}

}  // namespace ortrain
