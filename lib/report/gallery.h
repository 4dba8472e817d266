#pragma once

#include "tasks/illustration.h"

namespace ortrain {

/// Some examples, with what the model made of them.
struct Gallery {
    std::string title;
    std::string remark;                                       ///< on which examples these are
    std::vector<std::pair<std::string, Illustration>> items;  ///< each after its example's name
};

namespace html {

/// The images are part of the markup. Empty where there are no items.
std::string gallery_view(const Gallery& gallery);

extern const std::string_view gallery_style;

}  // namespace html
}  // namespace ortrain
