#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/file/decode.h"
#include "onnx/weights.h"

namespace ortrain {

/// A stored float tensor, and what was made of it.
struct Judged {
    Weight weight;
    uint32_t uses = 0;  ///< bits of Use
    size_t readers = 0;

    /// It may be several layers' equal tensors, which the exporter merged.
    bool may_be_merged = false;

    /// The other names that it goes by, through Identity nodes.
    std::vector<std::string> aliases;
};

/// Tells parameters from constants, and recovers their names. In the order of first use, without ties.
///
/// Small constants in Constant nodes are left out. What the exporter declares of a tensor in `untied` held
/// for just one of its readers, and is ignored.
std::vector<Judged> judge_tensors(const Decoded& model, const std::set<std::string>& untied,
                                  bool finds_clones);

}  // namespace ortrain
