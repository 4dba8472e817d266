#pragma once

#include "inputs/evidence/probe.h"

/// What a model does to its one input before any layer mixes the elements.
namespace ortrain {

/// The nodes that only move the input's elements, and shift and scale them by constants.
struct Stem {
    Names ends;  ///< the values that it has shifted or scaled, and that other nodes read
    bool has_batch_norm = false;

    /// A batch norm belongs to it if that is wanted, and its statistics are trained.
    static Stem of(const Task& task, bool with_batch_norm);
};

/// x becomes gain * x + offset.
struct Affine {
    double gain = 1;
    double offset = 0;
};

/// What the stem does to a sample of the elements. Nothing where it changes none, or is a layer rather than
/// a change of units: one that widens the input, or has gains of both signs.
std::vector<Affine> measure(const Stem& stem, const Task& task, const Examples& examples, int threads);

/// Whether it is a batch norm whose running statistics have left their initial values.
bool has_trained_statistics(const OnnxNode& node, const OnnxGraph& graph);

}  // namespace ortrain
