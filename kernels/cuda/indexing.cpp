#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/map_code.h"

// The kernels along the middle axis of [outer, n, inner], and random numbers.
namespace ortrain::cuda {
namespace {

constexpr int inner_axis = 2;

/// As in device/indexing.cuh, and the fewest updates for which that is worth a launch.
constexpr int64_t run_length = 64;
constexpr int64_t worth_runs = 1024;

std::string lines(std::string_view pointer, const View& view, std::string_view qualifier = "") {
    return fmt::format("Lines<{}{}>{{{}, {}, {}}}", qualifier, type_name(view.dtype), pointer,
                       fmt::join(view.shape, ", "), fmt::join(view.strides, ", "));
}

std::string input_lines(std::string_view pointer, const View& view) { return lines(pointer, view, "const "); }

int64_t line_count(const View& view) { return view.shape[0] * view.shape[inner_axis]; }

/// With the two last arguments of a kernel that checks indices.
std::vector<Argument> reporting(const Recipe& recipe, std::vector<Argument> arguments) {
    Device& device = recipe.device();
    arguments.push_back({"BadIndex* report", [&device](const Addresses&) {
                             return reinterpret_cast<uint64_t>(device.bad_index());
                         }});
    arguments.push_back(number("origin", static_cast<int64_t>(device.origin_tag(recipe.origin()))));
    return arguments;
}

void add(Recipe& recipe, Launch launch) { recipe.add(step_of(recipe.device(), std::move(launch))); }

/// The keys of device/lookup.cuh.
View sorted_keys(Recipe& recipe, const View& indices, int64_t extent) {
    const auto count = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(indices.size(), 2)));
    View keys = recipe.temporary(DType::U64, {count});
    const int64_t threads = std::min<int64_t>(count / 2, 1024);
    const Grid grid{count / 2 / threads, threads};
    add(recipe, {"sort_blocks",
                 reporting(recipe, {reading("indices", indices), number("stride", indices.strides[0]),
                                    number("count", indices.size()), number("extent", extent),
                                    writing("keys", keys)}),
                 grid});
    for (int64_t run = 4 * threads; run <= count; run *= 2) {
        for (int64_t distance = run / 2; distance > threads; distance /= 2)
            add(recipe, {"merge_across_blocks",
                         {writing("keys", keys), number("distance", distance), number("run", run)},
                         grid});
        add(recipe, {"merge_blocks", {writing("keys", keys), number("run", run)}, grid});
    }
    return keys;
}

}  // namespace

void plan(Recipe& recipe, const kernel::Gather& /*gather*/) {
    const View& table = recipe.inputs()[0];
    const View& indices = recipe.inputs()[1];
    const View& y = recipe.outputs()[0];
    const int64_t width = common_width({table, y}, inner_axis);
    add(recipe,
        {"gather", reporting(recipe, {reading("table", table), reading("indices", indices), writing("y", y)}),
         grid_for(y.size() / width), "indexing.cuh",
         fmt::format("gather_lines<{}>({}, indices, {}, {}, report, origin);", width,
                     input_lines("table", table), indices.strides[0], lines("y", y))});
}

void plan(Recipe& recipe, const kernel::Scatter& scatter) {
    const View& updates = recipe.inputs()[2];
    const View& y = recipe.outputs()[0];
    add_copy(recipe, recipe.inputs()[0], y);
    const View keys = sorted_keys(recipe, recipe.inputs()[1], y.shape[1]);
    const int64_t width = common_width({updates, y}, inner_axis);
    const std::string arguments = fmt::format("<{}, {}>({}, keys, {}", combine_name(scatter.combine), width,
                                              input_lines("updates", updates), keys.size());
    const int64_t run_count = updates.shape[1] < worth_runs ? 0 : updates.shape[1] / run_length;
    const Extents room{y.shape[0], std::max<int64_t>(run_count, 1), y.shape[inner_axis]};
    const View runs = sliced(recipe.temporary(wide(y.dtype), room), 1, 0, run_count);
    if (run_count > 0) {
        add(recipe, {"scatter_runs",
                     {reading("updates", updates), reading("keys", keys), writing("runs", runs)},
                     grid_for(runs.size() / width),
                     "indexing.cuh",
                     fmt::format("static_assert(run_length == {});\ncombine_runs{}, {});", run_length,
                                 arguments, lines("runs", runs))});
    }
    add(recipe,
        {"scatter",
         {reading("updates", updates), reading("keys", keys), reading("runs", runs), writing("y", y)},
         grid_for(updates.size() / width),
         "indexing.cuh",
         fmt::format("scatter_lines{}, {}, {});", arguments, input_lines("runs", runs), lines("y", y))});
    recipe.allow_in_place(0, 0);
}

void plan(Recipe& recipe, const kernel::Cumulate& cumulate) {
    const View& x = recipe.inputs()[0];
    const View& y = recipe.outputs()[0];
    add(recipe, {"cumulate",
                 {reading("x", x), writing("y", y)},
                 grid_for(line_count(x)),
                 "indexing.cuh",
                 fmt::format("cumulate_lines<{}>({}, {});", combine_name(cumulate.combine),
                             input_lines("x", x), lines("y", y))});
    recipe.allow_in_place(0, 0);
}

void plan(Recipe& recipe, const kernel::TopK& top) {
    const View& x = recipe.inputs()[0];
    const View& places = recipe.outputs()[0];
    add(recipe,
        {"top_k",
         {reading("x", x), writing("places", places)},
         grid_for(32 * line_count(x)),
         "indexing.cuh",
         fmt::format("rank_lines<{}>({}, {});", top.largest, input_lines("x", x), lines("places", places))});
}

void plan(Recipe& recipe, const kernel::Random& random) {
    const View& key = recipe.inputs()[0];
    const View& numbers = recipe.outputs()[0];
    add(recipe,
        {"draw_uniform",
         {reading("seed", key), reading("step", sliced(key, 0, 1, 1)), number("stream", random.stream),
          number("first", random.first), number("count", numbers.size()), writing("numbers", numbers)},
         grid_for(divide_up(numbers.size(), 4))});
}

}  // namespace ortrain::cuda
