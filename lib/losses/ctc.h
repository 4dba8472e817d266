#pragma once

#include "losses/loss.h"

namespace ortrain {

struct CtcInputs {
    Value logits;    ///< [examples, frames, classes]
    Value labels;    ///< [examples, symbols], followed by negative numbers or blanks
    Value is_heard;  ///< [examples, frames]: false where a frame is padding
    int64_t blank = 0;
};

/// Connectionist temporal classification (Graves et al., 2006). As in PyTorch, each example's negative
/// log-likelihood is divided by the length of its labels.
LossTerms ctc_terms(const CtcInputs& inputs);

/// The fewest frames that can spell the labels: one for each, and a blank between two that are alike.
int64_t frames_needed(std::span<const int64_t> labels, int64_t blank);

}  // namespace ortrain
