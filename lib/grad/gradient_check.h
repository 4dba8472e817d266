#pragma once

#include "data/options.h"
#include "runtime/providers.h"
#include "tasks/task.h"

namespace ortrain {

/// Two examples show a gradient that leaks from one to another, and cost little.
constexpr int64_t gradient_check_batch_size = 2;

struct GradientCheckOptions {
    std::filesystem::path data;  ///< its first batch is used; empty for synthetic data
    DataOptions format;
    Sizes sizes;
    uint64_t seed = 0;
    double tolerance = 1e-5;
};

/// The slope of the loss along one direction in one tensor, found in two ways.
struct SlopeCheck {
    std::string name;  ///< of a parameter or an input
    double from_gradient = 0;
    double from_differences = 0;
    double error = 0;  ///< relative
    bool passed = false;
};

/// Compares the gradient of each trained parameter and each `wrt` input with central differences, all in
/// float64. `on_check` hears of each as it is done, since each costs two forward passes or more.
std::vector<SlopeCheck> check_gradients(const TaskPtr& given, const GradientCheckOptions& options,
                                        const std::function<void(const SlopeCheck&)>& on_check,
                                        const Log& log);

}  // namespace ortrain
