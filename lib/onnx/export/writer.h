#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "onnx/onnx_graph.h"

namespace ortrain::exporting {

using Name = std::string;
using Names = std::vector<Name>;
using Attributes = decltype(OnnxNode::attributes);

/// Adds nodes to an ONNX graph and to those nested in it, under names that never clash.
class Writer {
public:
    /// Where nodes go, and what their names start with.
    struct Place {
        OnnxGraph* graph = nullptr;
        std::string prefix;
    };

    Writer(OnnxGraph& outermost, int opset) : outermost_(outermost), opset_(opset), needed_opset_(opset) {}

    int opset() const { return opset_; }

    /// What was written is valid only if the opset is at least this.
    int needed_opset() const { return needed_opset_; }
    void need_opset(int opset) { needed_opset_ = std::max(needed_opset_, opset); }

    /// Keeps a name for the interface. False if it is kept already.
    bool reserve(const Name& name) { return taken_.insert(name).second; }
    Name fresh_name(const std::string& stem);

    const Place& place() const { return place_; }
    void move_to(Place place) { place_ = std::move(place); }

    Name add(std::string_view op_type, Names inputs, Attributes attributes = {});
    Names add(std::string_view op_type, Names inputs, Attributes attributes, size_t outputs);

    /// Constants and shared nodes go to the outermost graph, where every other can read them, and are written
    /// once each. The inputs of a shared node have to imply its attributes.
    Name add_shared(std::string_view op_type, Names inputs, Attributes attributes = {});
    Name constant(const Tensor& value, const std::string& stem = "/constant");
    Name integers(const std::vector<int64_t>& values);

private:
    Names append(const Place& place, std::string_view op_type, Names inputs, Attributes attributes,
                 size_t outputs);

    OnnxGraph& outermost_;
    int opset_;
    int needed_opset_;
    Place place_{&outermost_};
    std::unordered_set<Name> taken_;
    std::unordered_map<std::string, int> uses_of_stem_;
    std::map<std::pair<std::string, Names>, Name> shared_;
    std::unordered_map<std::string, Name> small_constants_;
};

}  // namespace ortrain::exporting
