#include "ort/adapter.h"

#include <adapter_generated.h>

#include "base/files.h"
#include "onnx/onnx_graph.h"

namespace ortrain {

void write_ort_adapter(const std::filesystem::path& path, const std::map<std::string, Tensor>& inputs) {
    constexpr int version = 1;
    constexpr size_t alignment = 8;  // the runtime uses the numbers where they lie
    flatbuffers::FlatBufferBuilder builder;
    std::vector<flatbuffers::Offset<stored_adapter::Input>> stored;
    for (const auto& [name, value] : inputs) {
        const std::span<const std::byte> bytes = value.bytes();
        if (builder.GetSize() + bytes.size() > FLATBUFFERS_MAX_BUFFER_SIZE - (1 << 20))
            throw over_limit("{} would pass its format's limit of 2 GB; lower --lora-rank", path.string());
        builder.ForceVectorAlignment(bytes.size(), 1, alignment);
        const auto numbers =
            builder.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
        const auto shape = builder.CreateVector(value.shape().data(), value.shape().size());
        stored.push_back(stored_adapter::CreateInput(builder, builder.CreateString(name), shape,
                                                     to_onnx_type(value.dtype()), numbers));
    }
    FinishAdapterBuffer(builder, CreateAdapter(builder, version, builder.CreateVector(stored)));

    AtomicFile file(path);
    file.write(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
    file.commit();
}

}  // namespace ortrain
