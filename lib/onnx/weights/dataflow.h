#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/onnx_graph.h"

namespace ortrain {

/// Who makes and who reads each value of a graph and its subgraphs, in which no two values share a name.
///
/// A Dataflow points into its graph.
class Dataflow {
public:
    struct Reader {
        const OnnxNode* node;
        size_t slot;
    };

    struct Stored {
        std::string_view name;
        Tensor value;
        bool in_node = false;  ///< a Constant node's value, not an initializer
    };

    explicit Dataflow(const OnnxGraph& graph);

    /// In an order of execution: a subgraph's nodes come just before the node that holds it.
    const std::vector<const OnnxNode*>& nodes() const { return nodes_; }

    /// The float initializers and Constant nodes, in the order of first use.
    const std::vector<Stored>& stored() const { return stored_; }

    const OnnxNode* producer(std::string_view value) const { return facts(value).producer; }
    const std::vector<Reader>& readers(std::string_view value) const { return facts(value).readers; }

    /// Whether it depends on the data that the model is fed, and not merely on its shape.
    bool varies(std::string_view value) const { return facts(value).varies; }

    /// Whether it is an input of the model that has only been rearranged, shifted and scaled.
    bool is_raw_input(std::string_view value) const { return facts(value).is_raw_input; }

private:
    struct Facts {
        const OnnxNode* producer = nullptr;
        std::vector<Reader> readers;
        bool varies = false;
        bool is_raw_input = false;
        size_t first_use = SIZE_MAX;
    };

    void add(const OnnxGraph& graph);
    void add(const OnnxNode& node);
    const Facts& facts(std::string_view value) const;

    std::vector<const OnnxNode*> nodes_;
    std::vector<Stored> stored_;
    std::unordered_map<std::string_view, Facts> facts_;
    size_t uses_ = 0;
};

bool is_one_of(const OnnxNode& node, std::initializer_list<std::string_view> op_types);

/// Whether the node's outputs hold elements of this input, moved, repeated or rounded but not combined.
bool rearranges(const OnnxNode& node, size_t slot);

/// The node's first output, or no name.
std::string_view result_of(const OnnxNode& node);

}  // namespace ortrain
