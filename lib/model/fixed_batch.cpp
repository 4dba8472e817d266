#include "model/fixed_batch.h"

#include <cmath>
#include <random>

#include "model/indices.h"
#include "model/shapes.h"
#include "runtime/evaluate.h"
#include "transform/example_axes.h"

namespace ortrain {
namespace {

constexpr int64_t rows_checked = 2;

/// A target's elements, for all rows.
using Rows = std::vector<double>;

/// Rows that differ in every input, masks included, so that none can stand in for another unnoticed.
Feeds random_rows(std::span<const FieldSpec> examples, const IndexRanges& ranges) {
    std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): plan and run must agree
    const InputShapes shapes = batched(examples, rows_checked);
    Feeds feeds;
    for (const FieldSpec& example : examples) {
        Tensor& tensor = feeds[example.name] = Tensor(example.dtype, to_extents(shapes.at(example.name)));
        const int64_t count = ranges.contains(example.name) ? ranges.at(example.name).count : 2;
        for (int64_t i = 0; i < tensor.size(); ++i) {
            if (is_float(example.dtype)) {
                tensor.set_number(i, static_cast<double>(random() >> 11) * 0x1p-53);
            } else {
                tensor.set_integer(i, static_cast<int64_t>(random() % count));
            }
        }
    }
    return feeds;
}

Feeds one_row(const Feeds& feeds, int64_t row) {
    Feeds single;
    for (const auto& [name, all] : feeds) {
        Extents shape = all.shape();
        shape.front() = 1;
        const std::span bytes = (single[name] = Tensor(all.dtype(), shape)).bytes();
        std::ranges::copy(all.bytes().subspan(row * bytes.size(), bytes.size()), bytes.begin());
    }
    return single;
}

/// Errors must be small beside what tells the rows apart, which may be little, or else as small as rounding.
bool agree(const Rows& together, const Rows& alone, DType dtype) {
    const size_t width = alone.size() / rows_checked;
    double largest = 0;
    double apart = 0;
    for (size_t i = 0; i < width; ++i) {
        if (!std::isfinite(alone[i]) || !std::isfinite(alone[width + i])) continue;
        largest = std::max(largest, std::abs(alone[i]));
        apart = std::max(apart, std::abs(alone[i] - alone[width + i]));
    }
    const double allowed = 1e-3 * apart + (size_of(dtype) == 2 ? 1e-2 : 1e-5) * largest;
    return std::ranges::equal(together, alone,
                              [&](double a, double b) { return a == b || std::abs(a - b) <= allowed; });
}

}  // namespace

std::optional<std::string> why_not_freed(const Module& module, std::span<const FieldSpec> examples) {
    Graph graph;
    const Values single = module.call(graph, {batched(examples, 1), true}).results();
    Values freed;
    try {
        freed = module.call(graph, {batched(examples, rows_checked), true, Batching::Freed}).results();
    } catch (const Error& error) {
        const std::string_view message = error.what();
        return std::string(message.substr(0, message.find_first_of(";\n")));
    }
    for (size_t i = 0; i < single.size(); ++i) {
        Shape wanted = single[i].shape();
        if (!wanted.empty() && wanted.front() == 1) wanted.front() = rows_checked;
        if (wanted == single[i].shape() || wanted != freed[i].shape())
            return fmt::format("'{}' has no examples on axis 0", module.outputs[i]);
    }

    const ExampleAxes axes(freed, rows_checked);
    for (size_t i = 0; i < freed.size(); ++i) {
        if (const Node* meeting = axes.meeting_behind(freed[i]))
            return fmt::format("examples would meet in node '{}'", meeting->origin->name);
        if (axes.axis_of(freed[i]) != ExampleAxis{})
            return fmt::format("'{}' has no examples on axis 0", module.outputs[i]);
    }

    // The rows are provably apart. What remains is whether widening the exporter's sizes kept their meaning.
    const ProviderOptions provider{.threads = 1};
    const Feeds feeds = random_rows(examples, index_ranges(single));
    std::vector<Rows> alone(single.size());
    for (int64_t row = 0; row < rows_checked; ++row) {
        const std::vector<Tensor> results = evaluate(single, one_row(feeds, row), provider);
        for (size_t i = 0; i < single.size(); ++i)
            std::ranges::copy(results[i].numbers(), std::back_inserter(alone[i]));
    }
    const std::vector<Tensor> together = evaluate(freed, feeds, provider);
    for (size_t i = 0; i < single.size(); ++i) {
        if (!agree(together[i].numbers(), alone[i], single[i].dtype()))
            return fmt::format("'{}' changes with the size of the batch", module.outputs[i]);
    }
    return std::nullopt;
}

}  // namespace ortrain
