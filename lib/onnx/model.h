#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnx/weights.h"

namespace ortrain {

/// Overrides what is guessed about shared weights.
struct TieOptions {
    std::vector<std::pair<std::string, std::string>> tie;
    std::vector<std::string> untie;  ///< globs

    /// For a checkpoint or a training graph of version 1, in which cloned layers were one.
    bool as_version_1 = false;
};

/// A file's metadata_props.
using Metadata = std::map<std::string, std::string>;

// In onnx/edits.h.
struct Adapter;
struct HeadOptions;
struct LoraOptions;
struct NewHead;

/// A user's ONNX file. Copies are cheap, and share it.
class Model {
public:
    /// A file that is missing, truncated or not valid ONNX is an Error that names it and the cause.
    static Model load(const std::filesystem::path& path);

    /// As load(), but it keeps a copy of the weights, where load() goes on reading them from their files.
    static Model load_copy(const std::filesystem::path& path);

    /// Loads a model from a file's bytes, which it copies. Such a model can have no external data.
    static Model from_bytes(std::span<const std::byte> bytes);

    /// One model of an encoder and a decoder, as Optimum exports them. It goes by the encoder's path, and the
    /// decoder's tokens are its input `decoder_input_ids`.
    static Model join(const Model& encoder, const Model& decoder);

    /// For one from bytes, only what messages call it.
    const std::filesystem::path& path() const;

    /// The model's file, and the external data files that hold its weights.
    std::vector<std::filesystem::path> files() const;

    /// For a recipe's source, those of the source.
    Metadata metadata() const;

    /// The graph to import. As loaded it is the file's own; see with_weights_found().
    const OnnxGraph& graph() const;

    /// The same model with a fresh last layer, whose result is its first output. It comes before
    /// with_weights_found().
    Model with_new_head(const HeadOptions& options) const;

    /// The same model made ready for training: weights in Constant nodes are initializers of graph(), merged
    /// parameters are apart again, and weights() is filled in.
    Model with_weights_found(const TieOptions& options = {}) const;

    /// The same model with a low-rank branch beside each chosen layer of graph(), and the branches' factors
    /// among its weights(). It comes after with_weights_found().
    Model with_adapters(const LoraOptions& options) const;

    /// The same model, for whole sequences: graph() has no inputs for a cache of keys and values, and runs as
    /// with an empty one. The trained model still has them.
    Model with_empty_cache() const;

    /// What those four guessed and did, a sentence each, for the user to see.
    const std::vector<std::string>& notes() const;

    /// Null where it has none.
    const NewHead* new_head() const;
    const std::vector<Adapter>& adapters() const;

    /// Every float initializer of graph(), in the order of first use.
    const std::vector<Weight>& weights() const;

    /// Atomically writes the user's own graph in inference mode, with these weights changed. Tied copies
    /// follow, and adapters are merged. Entries of `metadata` replace those of the same key.
    /// With a `decoder_path`, a joined model is parted again, and `path` is its encoder's.
    void save_trained(const std::filesystem::path& path, const std::map<std::string, Tensor>& changed,
                      const Metadata& metadata = {}, const std::filesystem::path& decoder_path = {}) const;

    /// Atomically writes the model as it was before training, with its adapters' branches and an input for
    /// each changed weight. Without them it answers as it did. Returns the inputs that give the trained
    /// model; or none, having written nothing, where a function or a subgraph holds an adapted layer.
    std::map<std::string, Tensor> save_adaptable(const std::filesystem::path& path,
                                                 const std::map<std::string, Tensor>& changed,
                                                 const Metadata& metadata) const;

    /// Atomically writes an exported training graph, with its recipe: this model without the weights that the
    /// graph holds anyway, and the caller's settings. Its initializers named in `overridable` are inputs too.
    void save_training_graph(const std::filesystem::path& path, const OnnxGraph& exported,
                             const std::vector<std::string>& overridable, const std::string& settings) const;

    /// Where this is such a training graph: the model that it was built from, as loaded, and the settings.
    struct Recipe;
    std::optional<Recipe> recipe() const;

private:
    struct Contents;
    explicit Model(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

    std::shared_ptr<const Contents> contents_;
};

struct Model::Recipe {
    Model source;
    std::string settings;
};

}  // namespace ortrain
