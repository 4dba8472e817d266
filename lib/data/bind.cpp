#include "data/bind.h"

#include <fmt/ranges.h>

#include <array>

namespace ortrain {
namespace {

// numpy.savez(file, x, y) calls its second array arr_1.
constexpr std::array<std::string_view, 6> label_names{"labels", "y", "label", "target", "targets", "arr_1"};

bool names_labels(const std::string& name) {
    return std::ranges::count(label_names, name) > 0 || name.ends_with("_labels");
}

Names stand_ins_for_labels(Names free) {
    std::erase_if(free, [](const std::string& name) { return std::ranges::count(label_names, name) == 0; });
    return free;
}

/// The field for `spec`: the array of its own name, or else the only one of `stand_ins`.
Field choose(const Dataset& data, const FieldSpec& spec, const Names& stand_ins, Field::Role role) {
    if (const auto lazy = data.lazy_arrays().find(spec.name); lazy != data.lazy_arrays().end())
        return {data.source(), spec.name, lazy->second, spec};
    const bool exact = data.arrays().contains(spec.name);
    if (!exact && (stand_ins.size() != 1 || !data.arrays().contains(stand_ins.front()))) {
        const Names names = data.names();
        const std::string_view remedy =
            role == Field::Role::Labels && names == Names{"images"}
                ? "add one, which for NAME-images-idx3-ubyte is a file NAME-labels-idx1-ubyte beside it"
                : "save one under that name";
        throw bad_input("{} has no array for '{}', only '{}'; {}", data.source(), spec.name,
                        fmt::join(names, "', '"), remedy);
    }
    const std::string& array = exact ? spec.name : stand_ins.front();
    return {data.source(), array, data.arrays().at(array), spec, role};
}

}  // namespace

std::vector<Field> bind_inputs(const Dataset& data, std::span<const FieldSpec> inputs) {
    Names free = data.names();
    for (const FieldSpec& input : inputs) std::erase(free, input.name);
    // A model that computes its own loss has the labels among its inputs.
    const bool lone = std::ssize(inputs) - std::ranges::count(inputs, "labels", &FieldSpec::name) == 1;
    Names features = lone ? free : Names{};
    std::erase_if(features, names_labels);
    if (features.size() > 1)
        std::erase_if(features, [&](const std::string& name) { return data.is_extra(name); });

    std::vector<Field> fields;
    for (const FieldSpec& input : inputs) {
        fields.push_back(input.name == "labels"
                             ? choose(data, input, stand_ins_for_labels(free), Field::Role::Labels)
                             : choose(data, input, features, Field::Role::Input));
    }
    return fields;
}

bool may_be_labels(const std::string& name, const Arrays& arrays) {
    return arrays.contains("labels") ? name == "labels" : std::ranges::count(label_names, name) > 0;
}

bool has_labels(const Dataset& data) { return std::ranges::any_of(data.names(), names_labels); }

Field bind_labels(const Dataset& data, const FieldSpec& labels, std::span<const Field> inputs) {
    Names free = labels.name == "labels" ? data.names() : Names{};
    for (const Field& input : inputs) std::erase(free, input.array());
    return choose(data, labels, stand_ins_for_labels(free), Field::Role::Labels);
}

}  // namespace ortrain
