#include "onnx/digest.h"

#include <absl/crc/crc32c.h>

#include <set>

#include "base/files.h"

namespace ortrain {
namespace {

class Digest {
public:
    uint32_t value() const { return static_cast<uint32_t>(crc_); }
    std::string text() const { return fmt::format("{:08x}", value()); }

    void add(const OnnxGraph& graph, const std::set<std::string>& parameters = {}) {
        for (const OnnxValue& input : graph.inputs) add(input.name);
        for (const OnnxValue& output : graph.outputs) add(output.name);
        for (const auto& [name, tensor] : graph.initializers) {
            add(name);
            parameters.contains(name) ? add_type(tensor) : add(tensor);
        }
        std::vector<int64_t> nodes;
        for (const OnnxNode& node : graph.nodes) nodes.push_back(Digest().add(node).value());
        std::ranges::sort(nodes);
        add(nodes);
    }

    void add(const Tensor& tensor) {
        add_type(tensor);
        tensor.read_through([&](std::span<const std::byte> piece, int64_t) { extend(piece); });
    }

private:
    Digest& add(const OnnxNode& node) {
        add(node.domain);
        add(node.op_type);
        add(int64_t{node.opset});
        add(node.inputs);
        add(node.outputs);
        for (const auto& [name, attribute] : node.attributes) {
            add(name);
            std::visit([this](const auto& held) { add(held); }, attribute);
        }
        return *this;
    }

    void add(int64_t number) { extend(std::as_bytes(std::span(&number, 1))); }
    void add(const std::shared_ptr<const OnnxGraph>& body) { add(*body); }
    void add(const Unreadable&) {}

    /// A file keeps 32 bits.
    void add(double number) {
        const auto stored = static_cast<float>(number);
        extend(std::as_bytes(std::span(&stored, 1)));
    }

    void add(const std::string& text) {
        add(std::ssize(text));
        extend(std::as_bytes(std::span(text)));
    }

    template <class T>
    void add(const std::vector<T>& list) {
        add(std::ssize(list));
        for (const T& each : list) add(each);
    }

    void add_type(const Tensor& tensor) {
        add(int64_t{to_onnx_type(tensor.dtype())});
        add(tensor.shape());
    }

    void extend(std::span<const std::byte> bytes) { crc_ = absl::ExtendCrc32c(crc_, as_text(bytes)); }

    absl::crc32c_t crc_{0};
};

}  // namespace

std::string digest_of_graph(const OnnxGraph& graph, const std::vector<std::string>& parameters) {
    Digest digest;
    digest.add(graph, {parameters.begin(), parameters.end()});
    return digest.text();
}

std::string digest_of_values(const OnnxGraph& graph, const std::vector<std::string>& parameters) {
    Digest digest;
    for (const std::string& name : parameters) digest.add(graph.initializers.at(name));
    return digest.text();
}

}  // namespace ortrain
