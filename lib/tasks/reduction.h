#pragma once

#include "losses/head.h"
#include "transform/example_axes.h"

/// A loss that a graph reduces to one number itself.
namespace ortrain {

/// How it depends on the examples.
enum class Reduction : uint8_t {
    Mean,     ///< a sum over them, divided by a count that adds up as the sum does
    Blend,    ///< of such means with equal counts for all examples, and of terms that depend on none
    Total,    ///< a sum over them
    Unknown,  ///< which is taken for a blend
};

/// Whether the head is such a loss.
inline bool is_one_number(const Head& head) { return head.loss == nullptr && head.output.rank() == 0; }

/// Whether the node adds up a value in which the examples are still apart.
bool is_sum_of_examples(const Node& node, const ExampleAxes& axes);

/// As far as the graph proves it.
Reduction reduction_of(Value loss, const ExampleAxes& axes);

/// The same or, where examples meet on the way, by the loss's last operators. It takes two or more to tell.
Reduction reduction_of(Value loss, int64_t examples);

/// Gives the head terms that add up over batches, and over the parts of one.
void take_apart(Head& head, Reduction reduction, int64_t examples);

}  // namespace ortrain
