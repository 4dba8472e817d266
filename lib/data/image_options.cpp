#include "data/image_options.h"

#include <nlohmann/json.hpp>

#include "data/preprocessing.h"

namespace ortrain {

ImageTransform ImageTransform::from_json(const nlohmann::json& json) {
    ImageTransform image;
    json.at("height").get_to(image.size.height);
    json.at("width").get_to(image.size.width);
    json.at("channels").get_to(image.channels);
    json.at("mean").get_to(image.normalization.mean);
    json.at("deviation").get_to(image.normalization.deviation);
    if (std::ranges::count(image.normalization.deviation, 0) > 0) throw damaged_record("a deviation is 0");
    return image;
}

nlohmann::json ImageTransform::to_json() const {
    return {{"height", size.height},
            {"width", size.width},
            {"channels", channels},
            {"mean", normalization.mean},
            {"deviation", normalization.deviation}};
}

}  // namespace ortrain
