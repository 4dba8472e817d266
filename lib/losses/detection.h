#pragma once

#include "losses/assignment.h"
#include "losses/loss.h"

namespace ortrain {

/// What an anchor-free detector says at each anchor.
struct DenseDetections {
    Anchors anchors;
    Value class_logits;     ///< [batch, anchors, classes]
    Value distance_logits;  ///< [batch, anchors, 4, bins]: to the left, top, right and bottom, in strides
};

/// Each is divided by the total quality of the assigned anchors.
struct DetectionTerms {
    LossTerms classes;    ///< binary cross-entropy
    LossTerms overlaps;   ///< one less the complete IoU
    LossTerms distances;  ///< the distribution focal loss (Li et al., 2020)
};

DetectionTerms detection_terms(const DenseDetections& detections, const Objects& objects);

}  // namespace ortrain
