#pragma once

#include "onnx/edits/patch.h"
#include "onnx/file/decode.h"

namespace ortrain {

/// Heads and adapters are designed on the QDQ form, in which a layer on integers is a float one like any
/// other. Only the layers that an edit then touches take that form in the user's file.
class IntegerLayers {
public:
    explicit IntegerLayers(const Decoded& model);

    /// With all of them in the QDQ form.
    const Decoded& view() const { return view_; }

    /// What has to be applied to the model before a patch of the view.
    Patch needed_by(const Patch& edit) const;

private:
    struct Rewrite {
        std::vector<OnnxNode> nodes;
        std::vector<std::string> unused;
    };

    std::map<std::string, Rewrite> rewrites_;  ///< by the result of the node that each replaces
    Decoded view_;
};

}  // namespace ortrain
