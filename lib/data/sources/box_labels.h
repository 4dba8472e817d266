#pragma once

#include "data/boxes.h"
#include "data/encoders/scenes.h"

/// Images with the boxes of their objects, as YOLO and COCO lay them out.
namespace ortrain {

struct BoxLabels {
    ImageFileSet images;
    std::vector<std::vector<Box>> boxes;  ///< of each image, where labels are wanted
    Names classes;                        ///< where the files name them

    /// Where the highest class was seen, for messages.
    int64_t highest_class = -1;
    std::string place_of_highest;
};

/// From a data.yaml, a COCO file, or a folder that holds one of those or images/ and labels/. Where no labels
/// are wanted, any folder of images will do, and so will one image.
BoxLabels open_box_labels(const std::filesystem::path& path, Reading& reading);

}  // namespace ortrain
