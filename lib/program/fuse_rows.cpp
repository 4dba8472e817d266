#include "program/fuse_rows.h"

#include <algorithm>

#include "program/fuse.h"
#include "program/map_shape.h"
#include "program/merge.h"
#include "program/uses.h"

namespace ortrain {
namespace {

/// A block holds a row of this length in its registers, and so can keep totals of its columns there too.
constexpr int64_t short_row = 4096;

/// A block takes a whole row, so long rows must be many to fill a GPU.
constexpr int64_t fewest_long_rows = 64;

constexpr size_t most_inputs = 16;
constexpr size_t most_instructions = 160;
constexpr int64_t most_column_totals = 4;

/// How far it looks for Maps that join.
constexpr size_t most_passed_kernels = 48;

struct Rows {
    int64_t count;
    int64_t length;
};

bool is_plain_map(const Kernel& kernel) {
    return is_map(kernel) && !std::get<kernel::Map>(kernel.kind).has_row_totals();
}

/// With the fewest axes, in the order of its largest operand.
Kernel in_walking_order(const Kernel& map) {
    const std::vector<View> operands = operands_of(map);
    const std::vector<View> walked = walking(operands, std::ranges::max(operands, {}, distinct_elements));
    return with_operands(map, walked, walked[0].shape);
}

/// Those of a Map that reduces along its last axis, or along all the others.
std::optional<Rows> rows_of(const Kernel& kernel) {
    const auto is_total = [](const View& output) { return distinct_elements(output) < output.size(); };
    if (!is_plain_map(kernel) || std::ranges::none_of(kernel.outputs, is_total)) return std::nullopt;
    const Extents shape = in_walking_order(kernel).outputs[0].shape;
    if (shape.size() < 2) return std::nullopt;
    const Rows rows{element_count(shape) / shape.back(), shape.back()};
    return rows.length <= short_row || rows.count >= fewest_long_rows ? std::optional(rows) : std::nullopt;
}

/// Turns its results along rows into instructions. False if one is along anything but rows or columns.
bool name_row_totals(Kernel& kernel, const Rows& rows) {
    auto& map = std::get<kernel::Map>(kernel.kind);
    for (size_t i = 0; i < map.results.size(); ++i) {
        const auto [value, combine] = map.results[i];
        if (combine == Combine::Replace) continue;
        const bool is_of_rows = kernel.outputs[i].strides.back() == 0;
        if (distinct_elements(kernel.outputs[i]) != (is_of_rows ? rows.count : rows.length)) return false;
        if (!is_of_rows) continue;
        map.results[i] = {static_cast<int>(map.expression.size())};
        map.expression.push_back(Instruction::total(map.expression[value].dtype, combine, value));
    }
    return true;
}

/// A Map of the rows' elements, or of one number for each row, with the rows along its last axis.
std::optional<Kernel> over_rows(const Kernel& kernel, const Rows& rows) {
    const int64_t size = is_plain_map(kernel) ? kernel.outputs[0].size() : 0;
    if (size != rows.count && size != rows.count * rows.length) return std::nullopt;
    const Kernel walked = in_walking_order(kernel);
    std::vector<View> operands = operands_of(walked);
    Extents shape = operands[0].shape;
    if (size == rows.count) {
        const auto is_total = [&](const View& output) { return distinct_elements(output) < size; };
        if (std::ranges::any_of(walked.outputs, is_total)) return std::nullopt;
        shape.push_back(rows.length);
        for (View& view : operands) {
            view.shape = shape;
            view.strides.push_back(0);
        }
    } else {
        const auto split = common_split(shape, {rows.count, rows.length});
        if (!split || split->back() != rows.length) return std::nullopt;
        shape = *split;
    }
    Kernel result = with_operands(walked, operands, shape);
    return name_row_totals(result, rows) ? std::optional(std::move(result)) : std::nullopt;
}

bool fits_a_block(const Kernel& kernel, const Rows& rows) {
    const auto& map = std::get<kernel::Map>(kernel.kind);
    const int64_t column_totals = std::ssize(map.results) - std::ranges::count(map.results, Combine::Replace,
                                                                               &kernel::Map::Result::combine);
    return kernel.inputs.size() <= most_inputs && map.expression.size() <= most_instructions &&
           column_totals <= (rows.length <= short_row ? most_column_totals : 0);
}

/// A Map of rows that takes in later ones.
class Group {
public:
    Group(const Kernel& first, Kernel over_its_rows, Rows rows)
        : map_(std::move(over_its_rows)), rows_(rows) {
        touched_.add(first);
    }

    const Kernel& map() const { return map_; }
    const Touched& touched() const { return touched_; }
    bool is_worth_it() const { return members_ > 1 && std::get<kernel::Map>(map_.kind).has_row_totals(); }

    bool take(const Kernel& kernel) {
        const auto is_shared = [&](const View& input) {
            return touched_.written.contains(input.buffer) ||
                   (touched_.read.contains(input.buffer) &&
                    distinct_elements(input) == map_.outputs[0].size());
        };
        const auto next =
            std::ranges::any_of(kernel.inputs, is_shared) ? over_rows(kernel, rows_) : std::nullopt;
        const auto shape = next ? common_split(map_.outputs[0].shape, next->outputs[0].shape) : std::nullopt;
        if (!shape) return false;
        auto merged = merge_aligned_maps(with_operands(map_, operands_of(map_), *shape),
                                         with_operands(*next, operands_of(*next), *shape));
        if (!merged || !fits_a_block(*merged, rows_)) return false;
        map_ = std::move(*merged);
        touched_.add(kernel);
        ++members_;
        return true;
    }

private:
    Kernel map_;
    Rows rows_;
    Touched touched_;
    int members_ = 1;
};

/// Each of the next kernels joins the group of the first, moves ahead of it, or waits for it. Puts them in
/// their new order at the end of their stretch, and returns how many places before that are left over.
size_t regroup(std::span<Kernel> kernels) {
    const auto rows = rows_of(kernels.front());
    const auto first = rows ? over_rows(kernels.front(), *rows) : std::nullopt;
    if (!first || !fits_a_block(*first, *rows)) return 0;

    Group group(kernels.front(), *first, *rows);
    std::vector<Kernel> order;
    std::vector<Kernel> waiting;
    Touched after;
    size_t seen = 1;
    for (; seen < std::min(kernels.size(), most_passed_kernels); ++seen) {
        const Kernel& kernel = kernels[seen];
        const bool waits = after.must_precede(kernel);
        if (!waits && group.take(kernel)) continue;
        if (is_gemm(kernel) || std::holds_alternative<kernel::Collective>(kernel.kind)) break;
        if (waits || group.touched().must_precede(kernel)) {
            waiting.push_back(kernel);
            after.add(kernel);
        } else {
            order.push_back(kernel);
        }
    }
    if (!group.is_worth_it()) return 0;
    order.push_back(group.map());
    order.insert(order.end(), waiting.begin(), waiting.end());
    std::ranges::move_backward(order, kernels.first(seen).end());
    return seen - order.size();
}

}  // namespace

void fuse_rows(Program& program) {
    std::vector<Kernel> done;
    for (std::span<Kernel> rest = program.kernels; !rest.empty();) {
        const size_t joined = regroup(rest);
        if (joined == 0) done.push_back(std::move(rest.front()));
        rest = rest.subspan(std::max<size_t>(joined, 1));
    }
    program.kernels = std::move(done);
    drop_unused(program);
}

}  // namespace ortrain
