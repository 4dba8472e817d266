#pragma once

#include "graph/graph.h"
#include "ops/collective_kind.h"

namespace ortrain::op {

/// Floats of one type, then a token -> the results, then the next token. Passing the token on keeps all ranks
/// in one order. An AllReduce takes any number of tensors, and the others take one vector.
struct Collective {
    static constexpr std::string_view name = "Collective";
    static constexpr GradientRule gradient = GradientRule::Missing;
    CollectiveKind kind = CollectiveKind::AllReduce;
    int ranks = 1;

    std::vector<Type> infer(Inputs inputs) const {
        std::vector<Type> types;
        for (const Value input : inputs) types.push_back(input.type());
        if (kind == CollectiveKind::ReduceScatter) types[0].shape = {inputs[0].dim(0).constant() / ranks};
        if (kind == CollectiveKind::AllGather) types[0].shape = {inputs[0].dim(0).constant() * ranks};
        return types;
    }
    bool operator==(const Collective&) const = default;
};

}  // namespace ortrain::op
