#include "kernels/cases/outcome.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/cases/trial.h"
#include "kernels/reference/reference.h"

namespace ortrain::cases {
namespace {

/// Of each output, in row-major order.
std::vector<std::vector<double>> results_of(Provider& provider, const Case& test) {
    const Trial trial(test);
    std::vector<std::vector<double>> results;
    for (const Bytes& bytes : trial.run(provider, *provider.prepare(test.kernel))) {
        const Memory& layout = trial.output(results.size());
        std::vector<double>& numbers = results.emplace_back();
        for (const int64_t element : layout.elements)
            numbers.push_back(load_number(layout.dtype, &bytes[element]));
    }
    return results;
}

Case forward_pass_of(Case test) {
    auto& attention = std::get<kernel::FlashAttention>(test.kernel.kind);
    if (attention.pass == kernel::Attention::Pass::Forward) return test;
    attention.pass = kernel::Attention::Pass::Forward;
    test.kernel.outputs = {test.kernel.inputs[attention.y()], test.kernel.inputs[attention.log_sum_exp()]};
    test.kernel.inputs.resize(attention.dy());
    return test;
}

/// Which probabilities the provider's dropout keeps. With no query and no bias they are all alike, and values
/// that are columns of the identity show some of them at a time.
std::vector<double> kept_by(Provider& provider, Case forward) {
    const FlashOptions options = std::get<kernel::FlashAttention>(forward.kernel.kind).options;
    const Extents& y = forward.kernel.outputs[0].shape;
    const int64_t keys = forward.kernel.inputs[2].shape[2];
    const int64_t width = y[3];
    forward.values[0] = {0};
    if (options.has_bias) forward.values[kernel::FlashAttention::bias] = {0};
    std::vector<double> kept(element_count(y) / width * keys);
    for (int64_t first = 0; first < keys; first += width) {
        const int64_t count = std::min(width, keys - first);
        forward.values[2].assign(keys * width, 0);
        for (int64_t i = 0; i < count; ++i) forward.values[2][(first + i) * width + i] = 1;
        const std::vector<double> shown = results_of(provider, forward)[0];
        for (int64_t i = 0; i < std::ssize(shown); ++i) {
            if (i % width < count) kept[i / width * keys + first + i % width] = shown[i] != 0;
        }
    }
    const double seen = options.is_causal ? std::ssize(kept) * (keys + 1.0) / (2 * keys) : std::ssize(kept);
    const double dropped = 1 - std::ranges::count(kept, 1) / seen;
    if (std::abs(dropped - options.dropout) > 5 * std::sqrt(options.dropout * (1 - options.dropout) / seen))
        throw over_limit("its dropout takes a share of {:.3f}, not {}", dropped, options.dropout);
    return kept;
}

/// Gives a gradient what the forward pass saves. Returns the case for the reference, with the provider's
/// dropout.
Case complete_attention(Case& test, Provider& provider, Provider& reference) {
    const auto attention = std::get<kernel::FlashAttention>(test.kernel.kind);
    Case asked = test;
    if (attention.options.dropout > 0) {
        Extents scores = test.kernel.inputs[0].shape;
        scores[3] = test.kernel.inputs[1].shape[2];
        asked.kernel.inputs[attention.seed()] = dense(scores, DType::Bool);
        asked.values[attention.seed()] = kept_by(provider, forward_pass_of(test));
    }
    if (attention.pass == kernel::Attention::Pass::Gradient) {
        const auto saved = results_of(reference, forward_pass_of(asked));
        test.values[attention.y()] = saved[0];
        test.values[attention.log_sum_exp()] = saved[1];
    }
    return asked;
}

/// The stand-in's own engines would round more than the case allows for.
Case in_float32(Case test) {
    for (View& input : test.kernel.inputs) input.dtype = DType::F32;
    return test;
}

std::string fault_of(Case test, Provider& provider, PreparedKernel& prepared, Provider& stand_in,
                     std::vector<DeviceLaunch>& launches) try {
    const std::unique_ptr<Provider> reference = make_reference_provider();
    const bool is_flash = std::holds_alternative<kernel::FlashAttention>(test.kernel.kind);
    const Case asked = is_flash        ? complete_attention(test, provider, *reference)
                       : test.is_large ? in_float32(test)
                                       : test;
    Trial trial(test);
    trial.expect(test.is_large ? stand_in : *reference, asked);
    std::string fault = trial.fault_of(provider, prepared);
    launches = trial.launches();
    const auto slow = std::ranges::find(launches, true, &DeviceLaunch::is_unexpected);
    return fault.empty() && slow != launches.end() ? slow->fallback : fault;
} catch (const Error& error) {
    return error.what();
}

}  // namespace

std::vector<Outcome> outcomes_of(Provider& provider, const Cases& cases, Provider& stand_in) {
    // All at first, as for a Program, so that a provider can compile them together.
    std::vector<std::unique_ptr<PreparedKernel>> prepared;
    for (const Case& test : cases) prepared.push_back(provider.prepare(test.kernel));
    std::vector<Outcome> outcomes;
    for (size_t i = 0; i < cases.size(); ++i) {
        Outcome& outcome =
            outcomes.emplace_back(fmt::format("{} {}", cases[i].kernel.name(), cases[i].kernel.origin));
        outcome.fault = fault_of(cases[i], provider, *prepared[i], stand_in, outcome.launches);
    }
    return outcomes;
}

}  // namespace ortrain::cases
