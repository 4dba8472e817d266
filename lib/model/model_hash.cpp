#include "model/model_hash.h"

#include <fmt/ranges.h>

#include "base/files.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

/// Of all that a graph computes, but not of its nodes' names or notes.
class GraphHash {
public:
    uint64_t value() const { return hash_; }

    void add(const OnnxGraph& graph) {
        for (const OnnxNode& node : graph.nodes) {
            add(fmt::format("{} {} {} {} {}", node.domain, node.op_type, node.opset,
                            fmt::join(node.inputs, ","), fmt::join(node.outputs, ",")));
            for (const auto& [name, attribute] : node.attributes) {
                add(name);
                std::visit([this](const auto& held) { add(held); }, attribute);
            }
        }
        for (const auto& [name, tensor] : graph.initializers) {
            add(name);
            add(tensor);
        }
    }

private:
    void add(const std::string& text) { hash_ = hash_of(text, hash_); }
    void add(int64_t number) { hash_ = hash_of(std::array{number}, hash_); }
    void add(double number) { hash_ = hash_of(std::array{number}, hash_); }
    void add(const std::shared_ptr<const OnnxGraph>& body) { add(*body); }
    void add(const Unreadable&) {}

    void add(const Tensor& tensor) {
        add(tensor.shape());
        hash_ = hash_in_pieces(tensor, hash_);
    }

    template <class T>
    void add(const std::vector<T>& list) {
        for (const T& each : list) add(each);
    }

    uint64_t hash_ = 0;
};

}  // namespace

std::string describe_model(const OnnxGraph& graph) {
    GraphHash hash;
    hash.add(graph);
    return fmt::format("{} nodes ({:016x})", graph.nodes.size(), hash.value());
}

uint64_t hash_in_pieces(const Tensor& tensor, uint64_t before) {
    for (std::span<const std::byte> rest = tensor.bytes(); !rest.empty();) {
        const std::span<const std::byte> next = rest.first(std::min<size_t>(hashed_piece_bytes, rest.size()));
        before = hash_bytes(next, before);
        if (tensor.is_mapped()) evict_pages(next);
        rest = rest.subspan(next.size());
    }
    return before;
}

}  // namespace ortrain
