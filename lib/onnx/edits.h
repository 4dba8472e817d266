#pragma once

#include "onnx/import.h"

/// What can be added to a model before it is trained.
namespace ortrain {

struct HeadOptions {
    /// With `None` the head replaces the last linear layer. Otherwise it is added after the target.
    enum class Pooling : uint8_t { None, Mean, FirstToken, EachToken };

    std::string target;
    int64_t outputs = 0;
    Pooling pooling = Pooling::None;

    /// For an import, where the file does not declare the target's type.
    decltype(ImportOptions::evaluate) evaluate;
};

struct NewHead {
    std::string output;  ///< the model's first
    std::string module;  ///< what the framework calls the layer, or empty
    std::string weight;
    std::string bias;     ///< empty where the old layer had none
    bool by_rows = true;  ///< whether the weight has a row for each output, as PyTorch's have

    /// The weights and biases of its further layers, where it has one for each scale, as a detector does.
    std::vector<std::string> others;

    std::vector<std::string> tensors() const {
        std::vector<std::string> names = others;
        names.insert(names.end(), {weight, bias});
        std::erase(names, "");
        return names;
    }

    bool has(const std::string& name) const { return std::ranges::count(tensors(), name) > 0; }
};

struct LoraOptions {
    std::vector<std::string> patterns;  ///< globs
    int64_t rank = 0;
    double alpha = 0;
};

/// The layers that share a weight W compute x W + (x A) B * scale.
struct Adapter {
    /// A stored tensor that holds W.
    struct Holder {
        std::string name;
        bool by_rows = false;  ///< as its transpose, with a row for each output
    };

    std::string module;  ///< what the framework calls the layer, or empty
    std::string a;       ///< the weight of shape [inputs, rank]
    std::string b;       ///< the weight of shape [rank, outputs]
    double scale = 1;
    std::vector<Holder> holders;
    bool is_merged = false;  ///< into the holders, on saving; otherwise the branch is saved as nodes
    Extents kernel;          ///< the shape of W in a convolution, whose inputs are all its axes but the first
};

}  // namespace ortrain
