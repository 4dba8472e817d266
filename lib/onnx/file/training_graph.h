#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnx/file/stored.h"
#include "onnx/weights.h"

/// The file that build-grad writes: an exported graph, and the recipe that it was made by.
/// docs/models.md describes the format.
namespace ortrain {

/// The initializers named in `overridable` are inputs too.
StoredModel encode(const OnnxGraph& graph, const std::vector<std::string>& overridable);

/// Records `source` and `settings` in a training graph.
///
/// `parameters` says which of the graph's initializers stands for a payload, by the address of its bytes.
void add_recipe(StoredModel& training_graph, StoredModel source, const std::string& settings,
                const std::map<const std::byte*, Weight::Tie>& parameters);

struct StoredRecipe {
    StoredModel source;
    std::string settings;
    std::map<std::string, Tensor> parameters;  ///< the training graph's overridable initializers
};

/// The metadata entry with digest_of_graph(). ortrain 0.1 wrote none.
constexpr std::string_view graph_digest_key = "ortrain.recipe.graph";

/// Whether it is a training graph in which not even a parameter has changed, so that build-grad can make it
/// again.
bool is_as_built(const StoredModel& training_graph);

Error edited_graph();

/// Nothing where the model has no recipe. A damaged or newer one is an Error, as is a graph that does not fit
/// its digest.
std::optional<StoredRecipe> read_recipe(const StoredModel& training_graph);

}  // namespace ortrain
