#pragma once

#include <map>

#include "base/wording.h"
#include "data/boxes.h"

/// The text of the files that describe boxes. An Error names the line or the entry, but not the file.
namespace ortrain {

/// Those of one image's .txt file, each with its line. An outline stands for the box round it.
std::vector<std::pair<Box, int64_t>> parse_yolo_labels(std::string_view text);

/// A data.yaml.
struct YoloConfig {
    std::string root;
    std::map<std::string, Names> parts;  ///< "train", "val" and "test": folders, or files that list images
    Names classes;

    static YoloConfig parse(std::string_view text);
};

/// COCO's JSON, without its crowds.
struct CocoFile {
    struct Entry {
        std::string file;
        ImageSize size;                                  ///< zero where it does not say
        std::vector<std::pair<Box, std::string>> boxes;  ///< in pixels, each with what messages call it
    };

    std::vector<Entry> images;
    Names classes;  ///< in the order of their ids

    static CocoFile parse(std::string_view text);
};

/// The box, clipped. Tools round, so it may stick out a little; by more is an Error.
Box within_image(const Box& box);

}  // namespace ortrain
