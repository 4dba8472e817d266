#include "data/encoders/array_labels.h"

#include <cmath>
#include <set>

#include "data/bind.h"
#include "data/encoders/classes.h"
#include "formats/elements.h"

namespace ortrain {
namespace {

/// Rising, and three at most.
std::set<double> first_values(const Tensor& labels) {
    std::set<double> values;
    for (int64_t at = 0; at < labels.size() && values.size() < 3; ++at) values.insert(labels.number(at));
    return values;
}

/// The position of the first label that BCE cannot take. Field scales a mask of uint8, and names a NaN.
std::optional<int64_t> first_non_probability(const Tensor& labels) {
    const auto extents_over_1 =
        std::ranges::count_if(labels.shape(), [](int64_t extent) { return extent > 1; });
    const bool is_mask = labels.dtype() == DType::U8 && extents_over_1 - (labels.shape().front() > 1) >= 2;
    if (is_mask || first_outside(labels, value_range(DType::F64))) return std::nullopt;
    return first_outside(labels, {.least = 0, .limit = 1, .extra = 1});
}

Error no_probability(const std::string& array, const Tensor& labels, int64_t at) {
    return bad_input(
        "array '{}': row {} holds {}, but bce-logits takes labels from 0 to 1, or two classes; save them so, "
        "or choose another --loss",
        array, at / (labels.size() / labels.shape().front()), labels.number(at));
}

Tensor as_two_classes(const std::string& array, const Tensor& labels, const std::set<double>& values,
                      Reading& reading) {
    std::vector<std::string> names;
    for (const double value : values) names.push_back(fmt::format("{}", value));
    const std::vector<int64_t> numbers =
        number_classes(names, [&](size_t) { return fmt::format("array '{}'", array); }, reading);
    Tensor classes(DType::Bool, labels.shape());
    for (int64_t at = 0; at < labels.size(); ++at)
        classes.set_integer(at, labels.number(at) == *values.begin() ? numbers.front() : numbers.back());
    return classes;
}

void settle_binary(const std::string& array, Tensor& labels, Reading& reading) {
    const std::optional<int64_t> bad = first_non_probability(labels);
    if (!bad && !has_numbers_for_classes(reading)) return;
    const std::set<double> values = first_values(labels);
    const auto is_whole = [](double value) { return value == std::trunc(value); };
    if (values.size() <= 2 && std::ranges::all_of(values, is_whole)) {
        labels = as_two_classes(array, labels, values, reading);
    } else if (bad) {
        throw no_probability(array, labels, *bad);
    }
}

}  // namespace

void settle_binary_arrays(Reading& reading) {
    const DataNeeds& needs = reading.needs;
    for (auto& [name, array] : reading.contents.arrays) {
        if (array.rank() == 0 || array.size() == 0 ||
            std::ranges::count(needs.inputs, name, &FieldSpec::name) > 0)
            continue;
        if (std::ranges::count(needs.binary_arrays, name) > 0) {
            if (const auto bad = first_non_probability(array)) throw no_probability(name, array, *bad);
        } else if (needs.labels == DataNeeds::Labels::Binary &&
                   may_be_labels(name, reading.contents.arrays)) {
            settle_binary(name, array, reading);
        }
    }
}

}  // namespace ortrain
