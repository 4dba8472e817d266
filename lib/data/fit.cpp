#include "data/fit.h"

#include <fmt/ranges.h>

#include <array>

namespace ortrain {
namespace {

using Names = std::vector<std::string>;

// numpy.savez(file, x, y) calls its second array arr_1.
constexpr std::array<std::string_view, 6> label_names{"labels", "y", "label", "target", "targets", "arr_1"};

bool names_labels(const std::string& name) {
    return std::ranges::count(label_names, name) > 0 || name.ends_with("_labels");
}

Names stand_ins_for_labels(Names free) {
    std::erase_if(free, [](const std::string& name) { return std::ranges::count(label_names, name) == 0; });
    return free;
}

/// The column for `spec`: the array of its own name, or else the only one of `stand_ins`.
Column choose(const Dataset& data, const ColumnSpec& spec, const Names& stand_ins, Column::Role role) {
    if (const auto lazy = data.lazy_arrays().find(spec.name); lazy != data.lazy_arrays().end())
        return {data.source(), spec.name, lazy->second, spec};
    const bool exact = data.arrays().contains(spec.name);
    if (!exact && (stand_ins.size() != 1 || !data.arrays().contains(stand_ins.front()))) {
        const Names names = data.names();
        const std::string_view remedy =
            role == Column::Role::Labels && names == Names{"images"}
                ? "add one, which for NAME-images-idx3-ubyte is a file NAME-labels-idx1-ubyte beside it"
                : "save one under that name";
        throw bad_input("{} has no array for '{}', only '{}'; {}", data.source(), spec.name,
                        fmt::join(names, "', '"), remedy);
    }
    const std::string& array = exact ? spec.name : stand_ins.front();
    return {data.source(), array, data.arrays().at(array), spec, role};
}

}  // namespace

std::vector<Column> fit_inputs(const Dataset& data, std::span<const ColumnSpec> inputs) {
    Names free = data.names();
    for (const ColumnSpec& input : inputs) std::erase(free, input.name);
    // A model that computes its own loss has the labels among its inputs.
    const bool lone = std::ssize(inputs) - std::ranges::count(inputs, "labels", &ColumnSpec::name) == 1;
    Names features = lone ? free : Names{};
    std::erase_if(features, names_labels);

    std::vector<Column> columns;
    for (const ColumnSpec& input : inputs) {
        columns.push_back(input.name == "labels"
                              ? choose(data, input, stand_ins_for_labels(free), Column::Role::Labels)
                              : choose(data, input, features, Column::Role::Input));
    }
    return columns;
}

bool may_be_labels(const std::string& name, const Arrays& arrays) {
    return arrays.contains("labels") ? name == "labels" : std::ranges::count(label_names, name) > 0;
}

Column fit_labels(const Dataset& data, const ColumnSpec& labels, std::span<const Column> inputs) {
    Names free = labels.name == "labels" ? data.names() : Names{};
    for (const Column& input : inputs) std::erase(free, input.array());
    return choose(data, labels, stand_ins_for_labels(free), Column::Role::Labels);
}

}  // namespace ortrain
