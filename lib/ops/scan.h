#pragma once

#include <functional>
#include <memory>

#include "graph/copy.h"

namespace ortrain {

/// For a loop that has to be spelled out, such as one whose shapes change from step to step.
constexpr int64_t most_unrolled_steps = 1 << 16;

/// One step of a Scan, closed: it reads nothing but its arguments.
struct ScanBody {
    Graph graph;
    Values arguments;  ///< one for each of the Scan's inputs, a sequence's without its first axis
    Values results;    ///< the next states, then an element of each resulting sequence
};

}  // namespace ortrain

namespace ortrain::op {

/// states..., sequences..., captured values... -> last states..., sequences...
///
/// Runs the body once for each index along the sequences' first axis. Its gradient is in autodiff/scan.h.
struct Scan {
    static constexpr std::string_view name = "Scan";
    static constexpr GradientRule gradient = GradientRule::InAutodiff;
    std::shared_ptr<const ScanBody> body;
    int states = 0;
    int sequences = 1;
    bool reverse = false;  ///< from the last index down. Each result still lies at the index of its step

    std::vector<Type> infer(Inputs inputs) const;
    Values expand(const Node& node) const;
    size_t hash() const { return std::hash<const void*>{}(body.get()); }
    bool operator==(const Scan&) const = default;
};

/// Stands for a value that a step will be given.
struct Argument {
    static constexpr std::string_view name = "Argument";
    static constexpr GradientRule gradient = GradientRule::Zero;
    int id = 0;
    Type type;

    Type infer(Inputs) const { return type; }
    size_t hash() const { return id; }
    bool operator==(const Argument&) const = default;
};

}  // namespace ortrain::op

namespace ortrain {

/// What a scan takes and gives. Its step takes and gives the same, with one element for each sequence.
struct Scanned {
    Values states;
    Values sequences;
};

/// Calls `step` once, to learn what it builds. It may use any value of the graph: whatever does not depend on
/// its arguments is computed once, outside the loop. There is at least one sequence.
Scanned scan(const Scanned& inputs, bool reverse, const std::function<Scanned(const Scanned&)>& step);

/// How many nodes it comes to, with every step of every loop within it spelled out.
double unrolled_size(const Node& node);

/// An op::Argument that is no other.
Value argument(Graph& graph, Type type);

}  // namespace ortrain
