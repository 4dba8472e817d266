#include "kernels/cases/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "base/error.h"
#include "kernels/cases/rounding.h"
#include "kernels/reference/reference.h"

namespace ortrain::cases {
namespace {

using Pairs = std::vector<KernelNeeds::InPlace>;

/// All ones is NaN in every type of float.
constexpr std::byte dirt{0xff};
constexpr int64_t guard_bytes = 136;

/// A copy of some bytes in a provider's memory.
class Uploaded {
public:
    /// The byte at `aligned` is no better aligned than the provider asks.
    Uploaded(Provider& provider, const Bytes& bytes, int64_t aligned)
        : provider_(&provider), size_(bytes.size()) {
        const int64_t alignment = provider.minimum_alignment();
        const int64_t shift = (alignment - aligned) & (2 * alignment - 1);
        const std::shared_ptr<std::byte> memory = provider.allocate(shift + std::ssize(bytes), 2 * alignment);
        first_ = {memory, memory.get() + shift};
        provider.upload(bytes, first_.get());
    }

    std::byte* first() const { return first_.get(); }
    bool is_shared() const { return first_.use_count() > 1; }

    Bytes download(int64_t from = 0) const {
        Bytes bytes(size_ - from);
        provider_->download(first() + from, bytes);
        return bytes;
    }

private:
    Provider* provider_;
    size_t size_;
    std::shared_ptr<std::byte> first_;
};

/// A few units in the last place of a float32 or one of a half, or a denormal flushed to zero. A device
/// has functions of float64 of its own, which differ from the host's by a few units too.
bool is_close(DType dtype, double actual, double expected, double slack, bool is_host) {
    if (std::isnan(expected)) return std::isnan(actual);
    if (actual == expected || !std::isfinite(expected)) return actual == expected;
    const double error = std::abs(actual - expected) - slack;
    switch (dtype) {
        case DType::F32: return error <= 6e-7 * std::abs(expected) + 0x1p-126;
        case DType::F16: return error <= 0x1p-10 * std::abs(expected) + 0x1p-24;
        case DType::BF16: return error <= 0x1p-7 * std::abs(expected) + 0x1p-126;
        default: return error <= (is_host ? 0 : 0x1p-50 * std::abs(expected)) + 0x1p-1022;
    }
}

/// Empty if the elements agree, and the bytes between and around them are the same.
std::string first_difference(const Memory& layout, Bytes actual, const Bytes& expected, double tolerance,
                             bool is_host) {
    if (actual == expected) return "";
    const DType dtype = layout.dtype;
    double slack = 0;
    for (const int64_t element : tolerance > 0 ? layout.elements : Extents{}) {
        slack = std::max(slack, tolerance * std::abs(load_number(dtype, &expected[element])));
    }
    for (size_t i = 0; i < layout.elements.size(); ++i) {
        std::byte* got = &actual[layout.elements[i]];
        const std::byte* wanted = &expected[layout.elements[i]];
        if (std::memcmp(got, wanted, size_of(dtype)) == 0) continue;
        if (!is_float(dtype) ||
            !is_close(dtype, load_number(dtype, got), load_number(dtype, wanted), slack, is_host)) {
            return fmt::format("element {} is {}, not {}", i, load_number(dtype, got),
                               load_number(dtype, wanted));
        }
        std::memcpy(got, wanted, size_of(dtype));
    }
    return actual == expected ? "" : "a byte outside the view was written";
}

/// Empty if each element is a rounding of a number within `bound` of the exact one, and no other byte is
/// written.
std::string first_beyond(double bound, const Memory& layout, Bytes actual, const Memory& exact) {
    const DType dtype = layout.dtype;
    const double underflow = dtype == DType::F16 ? 0x1p-25 : 0x1p-126;
    for (size_t i = 0; i < layout.elements.size(); ++i) {
        std::byte* element = &actual[layout.elements[i]];
        const double got = load_number(dtype, element);
        const double wanted = load_number(exact.dtype, &exact.bytes[exact.elements[i]]);
        const double allowed =
            is_float(dtype) ? bound + unit_roundoff(dtype) * (std::abs(wanted) + bound) + underflow : 0;
        if (std::isnan(got) || std::abs(got - wanted) > allowed)
            return fmt::format("element {} is {}, not within {:.1e} of {}", i, got, allowed, wanted);
        std::fill_n(element, size_of(dtype), dirt);
    }
    return actual == layout.bytes ? "" : "a byte outside the view was written";
}

/// Sets of the declared pairs that the layouts allow: each begins with another pair, and adds all that fit.
std::vector<Pairs> in_place_trials(const Kernel& kernel, Pairs declared) {
    std::erase_if(declared, [&](const auto& pair) {
        return !same_layout(kernel.inputs[pair.input], kernel.outputs[pair.output]);
    });
    std::vector<Pairs> trials;
    for (const auto& first : declared) {
        Pairs& trial = trials.emplace_back(Pairs{first});
        for (const auto& pair : declared) {
            const auto clashes = [&](const auto& taken) {
                return taken.input == pair.input || taken.output == pair.output;
            };
            if (std::ranges::none_of(trial, clashes)) trial.push_back(pair);
        }
    }
    return trials;
}

}  // namespace

Memory::Memory(const View& view) : dtype(view.dtype), start(guard_bytes), elements{0} {
    for (int axis = 0; axis < view.rank(); ++axis) {
        if (view.strides[axis] == 0) continue;
        const int64_t step = view.strides[axis] * size_of(dtype);
        const int64_t extent = view.shape[axis];
        for (const int64_t outer : std::exchange(elements, {})) {
            for (int64_t i = 0; i < extent; ++i) elements.push_back(outer + i * step);
        }
    }
    const auto [lowest, highest] = std::ranges::minmax(elements);
    start -= lowest;
    for (int64_t& element : elements) element += start;
    bytes.assign(start + highest + size_of(dtype) + guard_bytes, dirt);
}

Trial::Trial(Case test) : case_(std::move(test)) {
    std::minstd_rand random;
    for (const View& view : case_.kernel.inputs) {
        const auto given = case_.values.find(static_cast<int>(memory_.size()));
        Memory& input = memory_.emplace_back(view);
        const bool is_given = given != case_.values.end();
        size_t i = 0;
        for (const int64_t element : input.elements) {
            const double value = is_given                    ? given->second[i++ % given->second.size()]
                                 : view.dtype == DType::Bool ? static_cast<double>(random() % 2)
                                                             : static_cast<double>(random() % 7) - 3;
            store_number(view.dtype, &input.bytes[element], value);
        }
    }
    for (const View& view : case_.kernel.outputs) memory_.emplace_back(view);
}

std::vector<Bytes> Trial::run(Provider& provider, PreparedKernel& prepared, const Pairs& in_place) const {
    const size_t inputs = case_.kernel.inputs.size();
    std::vector<Uploaded> buffers;
    for (size_t i = 0; i < memory_.size(); ++i) {
        const View& view = i < inputs ? case_.kernel.inputs[i] : case_.kernel.outputs[i - inputs];
        buffers.emplace_back(provider, memory_[i].bytes,
                             memory_[i].start - view.offset * size_of(view.dtype));
    }
    for (const auto [input, output] : in_place) buffers[inputs + output] = buffers[input];
    const int64_t workspace_bytes = prepared.needs().workspace_bytes;
    const Uploaded workspace(provider, Bytes(workspace_bytes + guard_bytes, dirt), 0);

    std::vector<std::byte*> starts;
    for (size_t i = 0; i < memory_.size(); ++i) starts.push_back(buffers[i].first() + memory_[i].start);
    prepared.run({std::span(starts).first(inputs), std::span(starts).subspan(inputs), workspace.first()});

    if (workspace.download(workspace_bytes) != Bytes(guard_bytes, dirt))
        throw over_limit("it wrote beyond its workspace");
    for (size_t i = 0; i < inputs; ++i) {
        if (!buffers[i].is_shared() && buffers[i].download() != memory_[i].bytes)
            throw over_limit("it wrote to input {}", i);
    }
    std::vector<Bytes> outputs;
    for (size_t i = inputs; i < memory_.size(); ++i) outputs.push_back(buffers[i].download());
    return outputs;
}

/// Bounds are on the distance from the exact result, so for them the judge writes float64.
void Trial::expect(Provider& judge, const Case& asked) {
    Case widened = asked;
    for (View& view : widened.kernel.outputs) {
        if (!case_.bounds.empty() && is_float(view.dtype)) view.dtype = DType::F64;
    }
    const Trial trial(widened);
    for (Bytes& bytes : trial.run(judge, *judge.prepare(widened.kernel)))
        expected_.emplace_back(trial.output(expected_.size())).bytes = std::move(bytes);
}

std::string Trial::difference_in(size_t i, const Bytes& actual, bool is_host) const {
    if (!case_.bounds.empty()) return first_beyond(case_.bounds[i], output(i), actual, expected_[i]);
    const double tolerance = std::max(case_.tolerance, is_host ? case_.engine_tolerance : 0);
    return first_difference(output(i), actual, expected_[i].bytes, tolerance, is_host);
}

std::string Trial::fault_of(Provider& provider, PreparedKernel& prepared) try {
    if (expected_.empty()) expect(*make_reference_provider(), case_);
    std::vector<Bytes> outputs;
    launches_ = provider.record([&] { outputs = run(provider, prepared); });
    for (size_t i = 0; i < outputs.size(); ++i) {
        const std::string difference = difference_in(i, outputs[i], provider.is_host());
        if (!difference.empty()) return fmt::format("in output {}, {}", i, difference);
    }
    if (run(provider, prepared) != outputs) return "a second run gives other bits";
    for (const Pairs& pairs : in_place_trials(case_.kernel, prepared.needs().in_place)) {
        if (run(provider, prepared, pairs) != outputs) return "a run in place gives other bits";
    }
    return "";
} catch (const Error& error) {
    return error.what();
}

}  // namespace ortrain::cases
