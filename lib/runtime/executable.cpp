#include "runtime/executable.h"

#include <bit>

#include "memory/groups.h"
#include "memory/validate.h"
#include "program/multi_tensor.h"
#include "runtime/compile.h"
#include "runtime/loop.h"

namespace ortrain {
namespace {

std::unique_ptr<PreparedKernel> prepare(const Kernel& kernel, const std::shared_ptr<Provider>& provider,
                                        int64_t alignment) {
    if (std::holds_alternative<kernel::Collective>(kernel.kind)) return nullptr;
    if (std::holds_alternative<kernel::Loop>(kernel.kind)) return prepare_loop(kernel, provider, alignment);
    return provider->prepare(spanning(kernel, alignment));
}

}  // namespace

Executable::Executable(const Computation& computation, const std::shared_ptr<Provider>& provider,
                       int64_t alignment)
    : Executable(finish_program(draft_program(computation, *provider), *provider).program, provider,
                 alignment) {}

Executable::Executable(Program program, std::shared_ptr<Provider> provider, int64_t alignment,
                       int64_t paid_for)
    : program_(std::move(program)), provider_(std::move(provider)) {
    if (alignment < provider_->minimum_alignment() ||
        !std::has_single_bit(static_cast<uint64_t>(alignment))) {
        throw bad_input(
            "the {} provider cannot use an alignment of {}; give --align a power of two from {} up",
            provider_->name(), alignment, provider_->minimum_alignment());
    }
    copy_where_groups_clash(program_);
    std::vector<KernelNeeds> needs;
    for (const Kernel& kernel : program_.kernels) {
        prepared_.push_back(prepare(kernel, provider_, alignment));
        needs.push_back(prepared_.back() ? prepared_.back()->needs() : KernelNeeds{});
    }
    plan_ = plan_memory(program_, needs, alignment, paid_for);
    validate_plan(program_, needs, plan_);
}

}  // namespace ortrain
