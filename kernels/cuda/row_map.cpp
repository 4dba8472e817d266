#include <algorithm>
#include <bit>

#include "kernels/cuda/code_writer.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/map_code.h"
#include "kernels/cuda/map_tiling.h"

// A Map with totals of its rows. Some threads share a row, and pass over it once for each generation of
// totals and once more for the results.
namespace ortrain::cuda {
namespace {

constexpr int64_t warp = 32;

/// How a row is dealt out: each of `lanes` threads takes `trips` items of `width` neighbours.
struct RowTiling {
    int64_t width = 1;
    int64_t lanes = 1;
    int64_t trips = 1;
    bool is_held = true;  ///< in registers. Otherwise each pass reads it again, from the cache
    int64_t places = 1;   ///< the rows that a block takes at once
    int64_t blocks = 1;
};

bool has_aligned_rows(View view, int64_t width) {
    view.shape.back() = width;
    return is_packed(view, view.rank() - 1, width);
}

/// Rows need to start at whole items, but not to end so.
int64_t width_of(const std::vector<View>& views) {
    const View largest = std::ranges::max(views, {}, bytes_of);
    int64_t width = widest_item(views);
    while (width > largest.shape.back() || !has_aligned_rows(largest, width)) width /= 2;
    return width;
}

/// A warp or less needs no shared memory. Among more, the fewest idle lanes win.
int64_t lanes_for(int64_t items, int64_t most_trips) {
    if (items <= warp) return static_cast<int64_t>(std::bit_ceil<uint64_t>(items));
    int64_t best = align_up(divide_up(items, most_trips), warp);
    for (int64_t trips = most_trips - 1; trips > 0; --trips) {
        const int64_t lanes = align_up(divide_up(items, trips), warp);
        if (align_up(items, lanes) < align_up(items, best)) best = lanes;
    }
    return best;
}

RowTiling tile_rows(const std::vector<View>& views, bool has_column_totals) {
    constexpr int64_t block = 384;  // which leaves each thread 168 registers
    constexpr int64_t blocks_that_fill_a_gpu = 264;
    const int64_t length = views[0].shape.back();
    const int64_t rows = views[0].size() / length;
    RowTiling tiling{width_of(views)};
    const int64_t items = divide_up(length, tiling.width);
    const int64_t most_trips = (has_column_totals ? 16 : 32) / std::max<int64_t>(tiling.width, 4);
    tiling.is_held = has_column_totals || items <= most_trips * block;
    // The more threads a long row has, the fewer rows have to fit in the cache together.
    tiling.lanes = tiling.is_held ? std::min(lanes_for(items, most_trips), block) : 1024;
    tiling.trips = divide_up(items, tiling.lanes);
    const int64_t in_a_warp = divide_up(warp, tiling.lanes);
    tiling.places = std::clamp<int64_t>(block / tiling.lanes, 1, align_up(rows, in_a_warp));
    tiling.blocks = divide_up(rows, tiling.places);
    if (has_column_totals) tiling.blocks = std::min(tiling.blocks, blocks_that_fill_a_gpu);
    return tiling;
}

/// Writes the kernel. Nothing of a row is stored before the last pass, in which a thread loads an item of
/// every input before it stores that of any output. So outputs may lie over inputs.
class RowMapWriter : CodeWriter {
public:
    /// The view of a column's total is [blocks, length], with room for each block's own.
    RowMapWriter(const kernel::Map& map, std::vector<View> views, const Extents& shape,
                 const RowTiling& tiling)
        : map_(map),
          views_(std::move(views)),
          inputs_(views_.size() - map.results.size()),
          rows_(shape.begin(), shape.end() - 1),
          length_(shape.back()),
          tiling_(tiling) {
        classify();
    }

    Launch launch() {
        line("using Index = {};", index_type(views_, element_count(rows_) * length_));
        line("const int lane = threadIdx.x % {};", tiling_.lanes);
        for_each_column_total([&](size_t i, std::string_view combine) {
            line("Pack<{}, {}> columns{}[{}];", type_name(output(i).dtype), tiling_.width, i, tiling_.trips);
            line("#pragma unroll");
            line("for (auto& each : columns{}) each = filled<{}>({}::identity<{}>());", i, tiling_.width,
                 combine, type_name(output(i).dtype));
        });
        open("for (Index first = Index(blockIdx.x) * {0}; first < {1}; first += {2})", tiling_.places,
             element_count(rows_), tiling_.places * tiling_.blocks);
        write_row();
        close();
        for_each_column_total([&](size_t i, std::string_view combine) { write_column_total(i, combine); });
        return map_launch(map_, views_, {tiling_.blocks, tiling_.places * tiling_.lanes}, code());
    }

private:
    const View& output(size_t i) const { return views_[inputs_ + i]; }
    static bool varies(const View& view) { return view.strides.back() != 0; }
    bool has_tail() const { return length_ % tiling_.width != 0; }

    /// Which instructions change along a row, and how many passes each has to wait for.
    void classify() {
        std::vector<std::string> elements;
        for (size_t i = 0; i < inputs_; ++i) {
            const std::string pack = tiling_.is_held ? "[trip].at[v]" : ".at[v]";
            elements.push_back(fmt::format("widen(x{}{})", i, varies(views_[i]) ? pack : ""));
        }
        statements_ = expression_code(map_.expression, elements);
        for (const Instruction& step : map_.expression) {
            const bool is_total = step.kind == Instruction::Kind::Total;
            bool changes = step.kind == Instruction::Kind::Load && varies(views_[step.operands[0]]);
            int passes = 0;
            for (const int source : step.sources()) {
                changes = changes || varies_[source];
                passes = std::max(passes, passes_[source]);
            }
            varies_.push_back(changes && !is_total);
            passes_.push_back(passes + int{is_total});
        }
    }

    void for_each_column_total(const auto& visit) const {
        for (size_t i = 0; i < map_.results.size(); ++i) {
            if (map_.results[i].combine != Combine::Replace) visit(i, combine_name(map_.results[i].combine));
        }
    }

    std::string row_address(std::string_view pointer, size_t i, const View& view) const {
        return fmt::format("{}{} + {}", pointer, i, offset_code("row", rows_, view.strides));
    }

    /// The arguments of a load or a store after its address.
    std::string access(const View& view) const {
        const bool is_whole = has_aligned_rows(view, tiling_.width);
        return fmt::format("{}, {}, {}",
                           has_tail() ? fmt::format("{} - column", length_) : fmt::to_string(tiling_.width),
                           view.strides.back(), is_whole);
    }

    std::string load_code(size_t i) const {
        return fmt::format("load_some<{}>({} + column * {}, {})", tiling_.width,
                           row_address("in", i, views_[i]), views_[i].strides.back(), access(views_[i]));
    }

    void for_each_item(const auto& write) {
        line("#pragma unroll {}", tiling_.is_held ? tiling_.trips : 2);
        open("for (int trip = 0; trip < {}; ++trip)", tiling_.trips);
        line("const Index column = (Index(trip) * {} + lane) * {};", tiling_.lanes, tiling_.width);
        write();
        close();
    }

    /// A place beyond the last row takes that row again, so as to meet the others at their barriers.
    void write_row() {
        line("const Index place = first + Index(threadIdx.x / {});", tiling_.lanes);
        line("const bool is_live = place < {};", element_count(rows_));
        line("const Index row = is_live ? place : {};", element_count(rows_) - 1);
        for (size_t i = 0; i < inputs_; ++i) {
            if (!varies(views_[i])) {
                line("const auto x{} = *({});", i, row_address("in", i, views_[i]));
            } else if (tiling_.is_held) {
                line("Pack<{}, {}> x{}[{}] = {{}};", type_name(views_[i].dtype), tiling_.width, i,
                     tiling_.trips);
                for_each_item([&] { line("if (column < {}) x{}[trip] = {};", length_, i, load_code(i)); });
            }
        }
        for (int pass = 0; pass < std::ranges::max(passes_); ++pass) {
            write_constants(pass);
            write_totals(pass + 1);
        }
        write_constants(std::ranges::max(passes_));
        write_results();
    }

    /// What is the same all along the row, and known after so many passes.
    void write_constants(int passes) {
        for (size_t i = 0; i < statements_.size(); ++i) {
            if (!varies_[i] && passes_[i] == passes) line("{}", statements_[i]);
        }
    }

    /// A pass in which `use` has the values for each element, between `begin` and `end` for each item.
    void write_pass(const std::vector<int>& values, const auto& begin, const auto& use, const auto& end) {
        std::vector<bool> needed(statements_.size());
        for (const int value : values) needed[value] = varies_[value];
        for (size_t i = needed.size(); i-- > 0;) {
            for (const int source : needed[i] ? map_.expression[i].sources() : std::span<const int>())
                needed[source] = varies_[source];
        }
        for_each_item([&] {
            line("if (column >= {}) continue;", length_);
            for (size_t i = 0; i < needed.size() && !tiling_.is_held; ++i) {
                const Instruction& step = map_.expression[i];
                if (needed[i] && step.kind == Instruction::Kind::Load)
                    line("const auto x{} = {};", step.operands[0], load_code(step.operands[0]));
            }
            begin();
            line("#pragma unroll");
            open("for (int v = 0; v < {}; ++v)", tiling_.width);
            if (has_tail()) line("if (column + v >= {}) continue;", length_);
            for (size_t i = 0; i < needed.size(); ++i) {
                if (needed[i]) line("{}", statements_[i]);
            }
            use();
            close();
            end();
        });
    }

    void write_totals(int passes) {
        const auto for_each_total = [&](const auto& visit) {
            for (size_t i = 0; i < passes_.size(); ++i) {
                const Instruction& step = map_.expression[i];
                if (step.kind == Instruction::Kind::Total && passes_[i] == passes)
                    visit(i, step, combine_name(step.combine));
            }
        };
        std::vector<int> terms;
        for_each_total([&](size_t i, const Instruction& step, std::string_view combine) {
            line("auto total{} = {}::identity<{}>();", i, combine, type_name(wide(step.dtype)));
            terms.push_back(step.operands[0]);
        });
        const auto add_terms = [&] {
            for_each_total([&](size_t i, const Instruction& step, std::string_view combine) {
                line("total{0} = {1}::join(total{0}, t{2});", i, combine, step.operands[0]);
            });
        };
        write_pass(terms, [] {}, add_terms, [] {});
        for_each_total([&](size_t i, const Instruction& /*step*/, std::string_view combine) {
            line("total{0} = join_row<{1}, {2}>(total{0});", i, combine, tiling_.lanes);
        });
    }

    void write_results() {
        line("if (!is_live) continue;");
        std::vector<int> values;
        std::vector<size_t> stored;
        for (size_t i = 0; i < map_.results.size(); ++i) {
            const auto [value, combine] = map_.results[i];
            if (varies(output(i))) {
                values.push_back(value);
                if (combine == Combine::Replace) stored.push_back(i);
            } else {
                line("if (lane == 0) *({}) = cast<{}>(t{});", row_address("out", i, output(i)),
                     type_name(output(i).dtype), value);
            }
        }
        if (values.empty()) return;
        const auto declare = [&] {
            for (const size_t i : stored)
                line("Pack<{}, {}> y{}{{}};", type_name(output(i).dtype), tiling_.width, i);
        };
        const auto use = [&] {
            for (const size_t i : stored)
                line("y{}.at[v] = cast<{}>(t{});", i, type_name(output(i).dtype),
                     map_.results[i].instruction);
            for_each_column_total([&](size_t i, std::string_view combine) {
                line("columns{0}[trip].at[v] = {1}::join(columns{0}[trip].at[v], t{2});", i, combine,
                     map_.results[i].instruction);
            });
        };
        const auto store = [&] {
            for (const size_t i : stored) {
                line("store_some({} + column * {}, y{}, {});", row_address("out", i, output(i)),
                     output(i).strides.back(), i, access(output(i)));
            }
        };
        write_pass(values, declare, use, store);
    }

    void write_column_total(size_t i, std::string_view combine) {
        for_each_item([&] {
            line("const auto whole = join_places<{}, {}, {}>(columns{}[trip]);", combine, tiling_.lanes,
                 tiling_.places, i);
            line(
                "if (threadIdx.x < {} && column < {}) store_some(out{} + Index(blockIdx.x) * {} + column, "
                "whole, {});",
                tiling_.lanes, length_, i, length_, access(output(i)));
        });
    }

    const kernel::Map& map_;
    std::vector<View> views_;
    size_t inputs_;
    Extents rows_;
    int64_t length_;
    RowTiling tiling_;

    // By instruction.
    std::vector<std::string> statements_;
    std::vector<bool> varies_;
    std::vector<int> passes_;
};

}  // namespace

/// Each block leaves its totals of the columns in a temporary, and a second launch joins them.
void add_row_map(Recipe& recipe, const kernel::Map& map) {
    std::vector<View> views = recipe.inputs();
    views.insert(views.end(), recipe.outputs().begin(), recipe.outputs().end());
    const Extents shape = views[0].shape;
    const auto combines_columns = [](const auto& result) { return result.combine != Combine::Replace; };
    const RowTiling tiling = tile_rows(views, std::ranges::any_of(map.results, combines_columns));

    std::vector<Combine> combines;
    std::vector<View> partials;
    std::vector<View> totals;
    for (size_t i = 0; i < map.results.size(); ++i) {
        if (!combines_columns(map.results[i])) continue;
        View& output = views[recipe.inputs().size() + i];
        combines.push_back(map.results[i].combine);
        totals.push_back(
            {output.buffer, output.dtype, {shape.back()}, {output.strides.back()}, output.offset});
        output = partials.emplace_back(recipe.temporary(wide(output.dtype), {tiling.blocks, shape.back()}));
    }
    recipe.add(step_of(recipe.device(), RowMapWriter(map, std::move(views), shape, tiling).launch()));
    if (!partials.empty()) add_join(recipe, combines, partials, totals);
}

}  // namespace ortrain::cuda
