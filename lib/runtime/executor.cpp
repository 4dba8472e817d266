#include "runtime/executor.h"

#include <algorithm>

#include "base/files.h"
#include "ops/sources.h"
#include "program/multi_tensor.h"
#include "program/overlap.h"

namespace ortrain {
namespace {

const Port* find_port(const std::vector<Port>& ports, std::string_view name) {
    const auto found = std::ranges::find(ports, name, &Port::name);
    return found == ports.end() ? nullptr : &*found;
}

}  // namespace

Arena::Arena(Provider& provider, int64_t bytes, int64_t alignment)
    : memory_(provider.allocate(std::max(bytes, alignment), alignment)), bytes_(bytes) {}

Executor::Executor(const Executable& executable, Arena& arena, Collectives* collectives)
    : executable_(executable), arena_(arena), collectives_(collectives), id_(++arena.executors_) {
    const Plan& plan = executable.plan();
    ensure(plan.arena_bytes <= arena.bytes_, "the arena is smaller than the plan");
    const auto first_element = [&](const View& view) {
        return address(view.buffer) + view.offset * size_of(view.dtype);
    };
    for (const int index : plan.order) {
        const Kernel& kernel = executable.program().kernels[index];
        Launch& launch = launches_.emplace_back();
        launch.kernel = &kernel;
        launch.prepared = executable.prepared(index);
        for (const View& input : first_set(kernel, kernel.inputs))
            launch.inputs.push_back(first_element(input));
        for (const View& output : first_set(kernel, kernel.outputs))
            launch.outputs.push_back(first_element(output));
        launch.workspace = address_of_block(plan.block_of_workspace[index]);
    }
    divide_into_stretches();
}

// NCCL wants all ranks to record a collective together or not at all, and with a short batch they may be at
// different programs. So only the kernels between collectives are replayed.
void Executor::divide_into_stretches() {
    for (auto first = launches_.begin(); first != launches_.end();) {
        const bool communicates = first->prepared == nullptr;
        const auto end = std::find_if(first, launches_.end(), [&](const Launch& each) {
            return (each.prepared == nullptr) != communicates;
        });
        const std::function<void()> stretch = [this, launches = std::span(first, end)] {
            for (const Launch& each : launches) launch(each);
        };
        stretches_.push_back(communicates ? stretch : executable_.provider()->replayable(stretch));
        first = end;
    }
}

void Executor::initialize_state(Inputs state, size_t mapped) {
    const std::vector<Port>& ports = executable_.program().state;
    ensure(state.size() == ports.size(), "this is not the program's state");
    for (size_t i = 0; i < ports.size(); ++i) {
        const auto* parameter = made_by<op::Parameter>(state[i]);
        if (i < mapped && map_again(parameter->initial.bytes(), address(ports[i].buffer))) continue;
        upload(parameter ? parameter->initial : Tensor(ports[i].dtype, ports[i].shape), ports[i].buffer,
               ports[i].dtype);
    }
}

bool Executor::has_input(std::string_view name) const {
    return find_port(executable_.program().inputs, name);
}

void Executor::write(std::string_view name, const Tensor& tensor) {
    move_in();
    const Port* input = find_port(executable_.program().inputs, name);
    write(input ? input : find_port(executable_.program().state, name), tensor);
}

void Executor::run(const std::function<void(int step)>& after) {
    move_in();
    if (!after) {
        for (const auto& stretch : stretches_) stretch();
        return;
    }
    for (int step = 0; step < std::ssize(launches_); ++step) {
        launch(launches_[step]);
        executable_.provider()->wait();
        after(step);
    }
}

void Executor::launch(const Launch& launch) {
    const Operands operands{launch.inputs, launch.outputs, launch.workspace};
    if (launch.prepared == nullptr) {
        ensure(collectives_ != nullptr, "a program for several ranks was run by one");
        return run_collective(*launch.kernel, operands, *collectives_);
    }
    launch.prepared->run(operands);
    if (collectives_ != nullptr) collectives_->progress();
}

Tensor Executor::read_output(std::string_view name) const {
    return read(find_port(executable_.program().outputs, name));
}

void Executor::start_reading(std::string_view name, Tensor& into) const {
    const Port* port = find_port(executable_.program().outputs, name);
    ensure(port && into.dtype() == port->dtype && into.shape() == port->shape,
           "a tensor does not fit its port");
    if (into.size() > 0) executable_.provider()->start_download(address(port->buffer), into.bytes());
}

Tensor Executor::read_state(std::string_view name) const {
    return read(find_port(executable_.program().state, name));
}

Tensor Executor::share_state(std::string_view name) const {
    const Port* port = find_port(executable_.program().state, name);
    return executable_.provider()->is_host() ? share(port) : read(port);
}

Tensor Executor::input_room(std::string_view name) const {
    const Port* port = find_port(executable_.program().inputs, name);
    ensure(port != nullptr, "the program has no such port");
    const bool is_at_hand = executable_.provider()->is_host() && address(port->buffer) != nullptr;
    return is_at_hand ? share(port) : Tensor(port->dtype, port->shape);
}

std::byte* Executor::input_address(std::string_view name) {
    move_in();
    const Port* port = find_port(executable_.program().inputs, name);
    ensure(port != nullptr, "the program has no such port");
    return address(port->buffer);
}

Tensor Executor::share(const Port* port) const {
    ensure(port != nullptr, "the program has no such port");
    return {port->dtype, port->shape, {arena_.memory_, address(port->buffer)}};
}

void Executor::move_in() {
    if (arena_.tenant_ == id_) return;
    arena_.tenant_ = id_;
    for (const auto& [buffer, contents] : executable_.program().constants)
        upload(contents, buffer, contents.dtype());
}

std::byte* Executor::address_of_block(int block) const {
    return block < 0 ? nullptr : arena_.memory_.get() + executable_.plan().blocks[block].offset;
}

std::byte* Executor::address(BufferId buffer) const {
    return address_of_block(executable_.plan().block_of_buffer[buffer]);
}

void Executor::upload(const Tensor& tensor, BufferId buffer, DType dtype) {
    std::byte* target = address(buffer);  // null for an input that nothing reads
    if (!target || target == tensor.bytes().data()) return;
    const auto copy = [&](std::span<const std::byte> piece, int64_t offset) {
        if (dtype == tensor.dtype()) return executable_.provider()->upload(piece, target + offset);
        const int64_t width = size_of(tensor.dtype());
        const Tensor stored(tensor.dtype(), {std::ssize(piece) / width},
                            {std::shared_ptr<void>(), const_cast<std::byte*>(piece.data())});
        executable_.provider()->upload(stored.cast(dtype).bytes(), target + offset / width * size_of(dtype));
    };
    tensor.read_through(std::cref(copy));
}

void Executor::write(const Port* port, const Tensor& tensor) {
    ensure(port != nullptr, "the program has no such port");
    ensure(tensor.dtype() == port->dtype && tensor.shape() == port->shape, "a tensor does not fit its port");
    upload(tensor, port->buffer, port->dtype);
}

Tensor Executor::read(const Port* port) const {
    ensure(port != nullptr, "the program has no such port");
    Tensor tensor(port->dtype, port->shape);
    if (tensor.size() > 0) executable_.provider()->download(address(port->buffer), tensor.bytes());
    return tensor;
}

}  // namespace ortrain
