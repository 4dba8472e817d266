#include "data/reading.h"

#include "data/words.h"

namespace ortrain {

std::vector<FieldSpec> Reading::inputs() const {
    std::vector<FieldSpec> inputs = needs.inputs;
    std::erase_if(inputs, [](const FieldSpec& input) { return input.name == "labels"; });
    return inputs;
}

FieldSpec Reading::lone_input(std::string_view what) const {
    const std::vector<FieldSpec> all = inputs();
    if (all.size() == 1) return all.front();
    std::vector<std::string> names;
    for (const FieldSpec& input : all) names.push_back(input.name);
    throw bad_input("{} fill one input, but the model has {} ({}); save an array for each in an .npz file",
                    what, all.size(), listed(names));
}

}  // namespace ortrain
