#include <algorithm>

#include "kernels/cuda/code_writer.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/map_code.h"
#include "kernels/cuda/map_tiling.h"

// A Map becomes a kernel of its own, with its shape and strides as literals.
namespace ortrain::cuda {
namespace {

/// Writes the kernel. A thread loads an item of every input before it stores that of any output, so outputs
/// may lie over inputs.
class MapWriter : CodeWriter {
public:
    /// The totals of split `s` go `s * split_stride` elements further on.
    MapWriter(const kernel::Map& map, const MapTiling& tiling, int64_t split_stride)
        : map_(map),
          tiling_(tiling),
          inputs_(tiling.views.size() - map.results.size()),
          split_stride_(split_stride) {}

    Launch launch() {
        write_place();
        for_each_total([&](size_t i, std::string_view combine) {
            line("auto total{} = filled<{}>({}::identity<{}>());", i, tiling_.width, combine,
                 type_name(wide(output(i).dtype)));
        });
        open("if (kept < {})", tiling_.kept_items);
        write_items();
        close();
        for_each_total([&](size_t i, std::string_view combine) { write_total(i, combine); });

        const Grid grid{divide_up(tiling_.kept_items, tiling_.places), tiling_.places * tiling_.lanes,
                        tiling_.splits};
        Launch launch = map_launch(map_, tiling_.views, grid, code());
        for (size_t i = 0; i < map_.results.size(); ++i) {
            if (is_total(i)) launch.about.bytes += (tiling_.splits - 1) * bytes_of(output(i));
        }
        return launch;
    }

private:
    const View& input(size_t i) const { return tiling_.views[i]; }
    const View& output(size_t i) const { return tiling_.views[inputs_ + i]; }
    bool is_total(size_t i) const { return map_.results[i].combine != Combine::Replace; }

    void for_each_total(const auto& visit) const {
        for (size_t i = 0; i < map_.results.size(); ++i) {
            if (is_total(i)) visit(i, combine_name(map_.results[i].combine));
        }
    }

    int64_t lane_spacing() const { return tiling_.reduces_rows() ? 1 : tiling_.places; }

    void write_place() {
        line("using Index = {};", index_type(tiling_.views, tiling_.splits * split_stride_));
        line("const Index kept = Index(blockIdx.x) * {0} + Index(threadIdx.x / {1} % {0});", tiling_.places,
             tiling_.reduces_rows() ? tiling_.lanes : 1);
        if (tiling_.reduced_items > 1)
            line("const Index lane = threadIdx.x / {} % {};", lane_spacing(), tiling_.lanes);
    }

    /// Of the item that the variable `kept` or `reduced` counts.
    std::string offset_along(const View& view, bool reduced) const {
        Extents shape;
        Extents strides;
        for (int axis = 0; axis < view.rank(); ++axis) {
            if (tiling_.is_reduced[axis] != reduced) continue;
            const int64_t width = axis == tiling_.last_axis() ? tiling_.width : 1;
            shape.push_back(view.shape[axis] / width);
            strides.push_back(view.strides[axis] * width);
        }
        return offset_code(reduced ? "reduced" : "kept", shape, strides);
    }

    bool changes_in_loop(const View& view) const { return offset_along(view, true) != "0"; }

    std::string address(std::string pointer, const View& view) const {
        for (const bool reduced : {false, true}) {
            if (const std::string offset = offset_along(view, reduced); offset != "0")
                pointer += " + " + offset;
        }
        return pointer;
    }

    /// The last argument of a load or store that cannot take a whole item in one access.
    std::string stride_argument(const View& view) const {
        return is_packed(view, tiling_.last_axis(), tiling_.width) ? ""
                                                                   : fmt::format(", {}", view.strides.back());
    }

    bool is_scalar(const View& view) const { return tiling_.width == 1 || view.strides.back() == 0; }

    void write_loads(bool in_loop) {
        for (size_t i = 0; i < inputs_; ++i) {
            if (changes_in_loop(input(i)) != in_loop) continue;
            const std::string from = address(fmt::format("in{}", i), input(i));
            if (is_scalar(input(i))) {
                line("const auto x{} = *({});", i, from);
            } else {
                line("const auto x{} = load<{}>({}{});", i, tiling_.width, from, stride_argument(input(i)));
            }
        }
    }

    void write_items() {
        write_loads(false);
        if (tiling_.reduced_items == 1) return write_item();
        line("#pragma unroll {}", map_.expression.size() > 16 ? 1 : 4);
        open("for (Index reduced = Index(blockIdx.y) * {} + lane; reduced < {}; reduced += {})",
             tiling_.lanes, tiling_.reduced_items, tiling_.lanes * tiling_.splits);
        write_loads(true);
        write_item();
        close();
    }

    void write_item() {
        std::vector<std::string> elements;
        for (size_t i = 0; i < inputs_; ++i) {
            const std::string element = fmt::format("x{}{}", i, is_scalar(input(i)) ? "" : ".at[v]");
            elements.push_back(is_fp16_or_bf16(input(i).dtype) ? fmt::format("widen({})", element) : element);
        }
        for (size_t i = 0; i < map_.results.size(); ++i) {
            if (!is_total(i)) line("Pack<{}, {}> y{};", type_name(output(i).dtype), tiling_.width, i);
        }
        line("#pragma unroll");
        open("for (int v = 0; v < {}; ++v)", tiling_.width);
        for (const std::string& statement : expression_code(map_.expression, elements)) line("{}", statement);
        for (size_t i = 0; i < map_.results.size(); ++i) {
            const auto [value, combine] = map_.results[i];
            if (is_total(i)) {
                line("total{0}.at[v] = {1}::join(total{0}.at[v], t{2});", i, combine_name(combine), value);
            } else if (is_fp16_or_bf16(output(i).dtype)) {
                line("y{}.at[v] = cast<{}>(t{});", i, type_name(output(i).dtype), value);
            } else {
                line("y{}.at[v] = t{};", i, value);
            }
        }
        close();
        for (size_t i = 0; i < map_.results.size(); ++i) {
            if (!is_total(i))
                line("store({}, y{}{});", address(fmt::format("out{}", i), output(i)), i,
                     stride_argument(output(i)));
        }
    }

    void write_total(size_t i, std::string_view combine) {
        std::string total = fmt::format("total{}", i);
        if (tiling_.reduces_rows()) total = fmt::format("fold<{}>({})", combine, total);
        if (tiling_.lanes > 1)
            total = fmt::format("join_lanes<{}, {}, {}>({})", combine, tiling_.lanes, lane_spacing(), total);
        if (is_fp16_or_bf16(output(i).dtype))
            total = fmt::format("cast_each<{}>({})", type_name(output(i).dtype), total);
        line("const auto whole{} = {};", i, total);

        std::string to = address(fmt::format("out{}", i), output(i));
        if (tiling_.splits > 1) to += fmt::format(" + Index(blockIdx.y) * {}", split_stride_);
        line("if (kept < {}{}) store({}, whole{}{});", tiling_.kept_items,
             tiling_.lanes > 1 ? " && lane == 0" : "", to, i,
             tiling_.reduces_rows() ? "" : stride_argument(output(i)));
    }

    const kernel::Map& map_;
    const MapTiling& tiling_;
    size_t inputs_;
    int64_t split_stride_;
};

Step map_step(Device& device, const kernel::Map& map, const MapTiling& tiling, int64_t split_stride = 0) {
    return step_of(device, MapWriter(map, tiling, split_stride).launch());
}

/// Each split leaves its totals in a temporary, and a second Map joins them.
void add_split_map(Recipe& recipe, const kernel::Map& map, MapTiling tiling) {
    Extents kept = tiling.views[0].shape;
    for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = tiling.is_reduced[axis] ? 1 : kept[axis];
    Extents all_splits = kept;
    all_splits.insert(all_splits.begin(), tiling.splits);

    std::vector<Combine> combines;
    std::vector<View> partials;
    std::vector<View> totals;
    for (size_t i = 0; i < map.results.size(); ++i) {
        if (map.results[i].combine == Combine::Replace) continue;
        View& output = tiling.views[tiling.views.size() - map.results.size() + i];
        const View& partial = partials.emplace_back(recipe.temporary(wide(output.dtype), all_splits));
        combines.push_back(map.results[i].combine);
        totals.push_back({output.buffer, output.dtype, kept, output.strides, output.offset});
        output = broadcast({partial.buffer, partial.dtype, kept, row_major_strides(kept)}, output.shape);
    }
    recipe.add(map_step(recipe.device(), map, tiling, element_count(kept)));
    add_join(recipe, combines, partials, totals);
}

void add_plain_map(Recipe& recipe, const kernel::Map& map) {
    const MapTiling tiling = tile_map(map, recipe.inputs(), recipe.outputs(), true);
    if (tiling.splits > 1) return add_split_map(recipe, map, tiling);
    recipe.add(map_step(recipe.device(), map, tiling));
}

}  // namespace

void plan(Recipe& recipe, const kernel::Map& map) {
    map.has_row_totals() ? add_row_map(recipe, map) : add_plain_map(recipe, map);
    for (int output = 0; output < std::ssize(map.results); ++output) {
        if (map.results[output].combine != Combine::Replace) continue;
        for (int input = 0; input < std::ssize(recipe.inputs()); ++input) {
            if (size_of(recipe.inputs()[input].dtype) == size_of(recipe.outputs()[output].dtype))
                recipe.allow_in_place(input, output);
        }
    }
}

Step copy_step(Device& device, const View& from, const View& to) {
    kernel::Map copy{{Instruction::load(wide(from.dtype), 0)}, {{0}}};
    if (wide(from.dtype) != wide(to.dtype)) {
        copy.expression.push_back(Instruction::apply(wide(to.dtype), ScalarOp::Cast, 0));
        copy.results = {{1}};
    }
    const bool may_coincide = from.dtype == to.dtype && same_layout(from, to);
    return [=, step = map_step(device, copy, tile_map(copy, {from}, {to}, false))](const Addresses& at) {
        if (!may_coincide || at.of(from) != at.of(to)) step(at);
    };
}

void add_join(Recipe& recipe, const std::vector<Combine>& combines, const std::vector<View>& partials,
              const std::vector<View>& totals) {
    kernel::Map join;
    std::vector<View> outputs;
    for (int i = 0; i < std::ssize(partials); ++i) {
        join.expression.push_back(Instruction::load(wide(partials[i].dtype), i));
        join.results.push_back({i, combines[i]});
        outputs.push_back(broadcast(totals[i], partials[i].shape));
    }
    recipe.add(map_step(recipe.device(), join, tile_map(join, partials, outputs, false)));
}

void add_zeros(Recipe& recipe, const View& to) {
    const kernel::Map fill{{Instruction::number(wide(to.dtype), 0)}, {{0}}};
    recipe.add(map_step(recipe.device(), fill, tile_map(fill, {}, {to}, false)));
}

}  // namespace ortrain::cuda
