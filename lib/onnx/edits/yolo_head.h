#pragma once

#include "onnx/onnx_graph.h"

namespace ortrain {

/// The end of an anchor-free YOLO, such as YOLOv8 or YOLO11. At each of several scales, one convolution gives
/// the logits of the classes, and another those of the distances to a box's four sides. The graph decodes
/// them to [batch, 4 + classes, anchors].
struct YoloHead {
    /// The results of one scale's two convolutions.
    struct Level {
        std::string distances;
        std::string classes;
    };

    std::vector<Level> levels;  ///< the finest first
    int64_t classes = 0;
    int64_t bins = 0;  ///< of each distance

    /// Nothing where the value comes from no such head.
    static std::optional<YoloHead> behind(const OnnxGraph& graph, const std::string& value);
};

}  // namespace ortrain
