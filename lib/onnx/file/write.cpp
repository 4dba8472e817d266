#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <onnx/onnx_pb.h>

#include "base/files.h"
#include "base/path_lock.h"
#include "onnx/file/external_data.h"
#include "onnx/file/stored.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// Runtimes cannot infer shapes from external data, so small tensors stay in the model.
constexpr size_t least_side_bytes = 1024;

/// Protobuf's limit, less room for the tags and lengths that go round the payloads.
constexpr size_t most_model_bytes = INT_MAX - (16 << 20);

/// A tensor that goes in the external data.
struct Placed {
    onnx::TensorProto* tensor;
    Tensor payload;
    Amendment amendment;
    int64_t offset;
};

std::vector<Placed> place_in_external_data(StoredModel& model) {
    const std::vector<HeldTensor> tensors = tensors_of(model.proto());
    size_t total = model.proto().ByteSizeLong();
    for (const HeldTensor& held : tensors) {
        if (const Tensor* payload = model.payload(*held.tensor)) total += payload->bytes().size();
    }
    const bool too_large = total > most_model_bytes;

    std::vector<Placed> placed;
    int64_t end = 0;
    for (const auto& [tensor, by] : tensors) {
        const Tensor* payload = model.payload(*tensor);
        if (!payload || payload->bytes().size() < least_side_bytes || by == HeldTensor::By::SparseTensor)
            continue;
        if (!too_large && (model.external_files.empty() || by != HeldTensor::By::Initializer)) continue;
        // Large tensors start on a page, so that they can be mapped one by one.
        const int64_t offset = align_up(end, payload->bytes().size() >= (1 << 20) ? 4096 : 64);
        placed.push_back({tensor, *payload, model.amendment(*tensor), offset});
        end = offset + std::ssize(payload->bytes());
    }
    return placed;
}

void write_payload(const Tensor& payload, const Amendment& amendment, AtomicFile& file) {
    std::vector<std::byte> copy;
    payload.read_through([&](std::span<const std::byte> piece, int64_t offset) {
        if (!amendment) return file.write(piece);
        copy.assign(piece.begin(), piece.end());
        amendment(copy, offset);
        file.write(copy);
    });
}

void write_external_data(const std::vector<Placed>& placed, const fs::path& path) {
    AtomicFile file(path);
    for (const Placed& each : placed) {
        file.seek(each.offset);
        write_payload(each.payload, each.amendment, file);
    }
    file.commit();
}

void refer_to_external_data(const std::vector<Placed>& placed, const fs::path& path) {
    for (const Placed& each : placed) {
        const auto add = [&](const char* key, const std::string& value) {
            onnx::StringStringEntryProto& entry = *each.tensor->add_external_data();
            entry.set_key(key);
            entry.set_value(value);
        };
        each.tensor->set_data_location(onnx::TensorProto::EXTERNAL);
        each.tensor->clear_external_data();
        add("location", path.filename().string());
        add("offset", std::to_string(each.offset));
        add("length", std::to_string(each.payload.bytes().size()));
    }
}

/// What precedes a message or a string on the wire: a tag and a length, both as varints.
std::string field_header(int field, size_t length) {
    constexpr int length_delimited = 2;
    std::string header;
    for (size_t number : {static_cast<size_t>(field << 3 | length_delimited), length}) {
        for (; number >= 0x80; number >>= 7) header += static_cast<char>(number | 0x80);
        header += static_cast<char>(number);
    }
    return header;
}

/// A block at a time, since nodes may hold weights too.
void write_message(const google::protobuf::MessageLite& message, AtomicFile& file) {
    struct Sink : google::protobuf::io::CopyingOutputStream {
        explicit Sink(AtomicFile& target) : file(target) {}

        // An exception must not unwind through protobuf.
        bool Write(const void* bytes, int size) override {
            try {
                file.write({static_cast<const char*>(bytes), static_cast<size_t>(size)});
            } catch (const Error&) {
                failure = std::current_exception();
            }
            return !failure;
        }

        AtomicFile& file;
        std::exception_ptr failure;
    } sink(file);
    google::protobuf::io::CopyingOutputStreamAdaptor stream(&sink, 1 << 18);
    const bool written = message.SerializeToZeroCopyStream(&stream) && stream.Flush();
    if (sink.failure) std::rethrow_exception(sink.failure);
    ensure(written, "protobuf could not serialise a graph");
}

/// Fields may come in any order. So protobuf serialises all but the main graph's initializers, and these
/// follow with their payloads straight from where they lie.
void write_model_file(StoredModel model, AtomicFile& file) {
    struct Piece {
        std::string head;
        Tensor payload;
        Amendment amendment;
    };
    std::vector<Piece> pieces;
    const auto in_memory = [](const onnx::TensorProto& tensor) {
        return tensor.data_location() != onnx::TensorProto::EXTERNAL;
    };

    onnx::GraphProto& graph = *model.proto().mutable_graph();
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
        Piece piece;
        if (const Tensor* payload = in_memory(tensor) ? model.payload(tensor) : nullptr) {
            piece = {field_header(onnx::TensorProto::kRawDataFieldNumber, payload->bytes().size()), *payload,
                     model.amendment(tensor)};
            tensor.clear_external_data();
        }
        piece.head.insert(0, tensor.SerializeAsString());
        piece.head.insert(0, field_header(onnx::GraphProto::kInitializerFieldNumber,
                                          piece.head.size() + piece.payload.bytes().size()));
        pieces.push_back(std::move(piece));
    }
    graph.clear_initializer();
    for (const HeldTensor& held : tensors_of(model.proto())) {
        if (in_memory(*held.tensor)) model.embed(*held.tensor);
    }

    size_t size = model.proto().ByteSizeLong();
    for (const Piece& piece : pieces) size += piece.head.size() + piece.payload.bytes().size();
    if (size > INT_MAX) throw over_limit("the graph passes ONNX's limit of 2 GB even without its weights");
    const size_t graph_size = size - model.proto().ByteSizeLong() + graph.ByteSizeLong();
    const std::unique_ptr<onnx::GraphProto> rest(model.proto().release_graph());
    file.write(model.proto().SerializeAsString() +
               field_header(onnx::ModelProto::kGraphFieldNumber, graph_size));
    write_message(*rest, file);
    for (const Piece& piece : pieces) {
        file.write(piece.head);
        write_payload(piece.payload, piece.amendment, file);
    }
}

bool same_file(const fs::path& a, const fs::path& b) {
    std::error_code missing;
    return fs::equivalent(a, b, missing);
}

/// Whether writing `path` replaces the file that was read, and not merely another link to it.
bool replaces(const fs::path& path, const fs::path& read) {
    return path.filename() == read.filename() &&
           same_file(fs::absolute(path).parent_path(), fs::absolute(read).parent_path());
}

/// Makes `path` a model that reads `external`, which exists already. If that fails, `external` goes too.
void switch_to(const StoredModel& model, const std::vector<Placed>& placed, const fs::path& external,
               AtomicFile& file) {
    try {
        refer_to_external_data(placed, external);
        write_model_file(model, file);
        file.commit();
    } catch (...) {
        std::error_code ignored;
        fs::remove(external, ignored);
        throw;
    }
}

}  // namespace

void write_model(StoredModel model, const fs::path& path) {
    const auto is_external_file = [&](const fs::path& name) {
        return std::ranges::any_of(model.external_files,
                                   [&](const fs::path& external) { return same_file(name, external); });
    };
    if (is_external_file(path)) {
        throw bad_input("cannot write {}: it holds the weights of {}; choose another name", path.string(),
                        model.path.string());
    }
    AtomicFile file(path);
    const PathLock lock(fs::path(path) += ".data");
    // The external data of the model that is replaced goes with it, unless another model reads it too.
    Paths outdated = unshared_external_data(path);
    if (!replaces(path, model.path)) std::erase_if(outdated, is_external_file);
    std::error_code failure;
    const auto remove_outdated = [&] {
        for (const fs::path& name : outdated) fs::remove(name, failure);
    };

    const std::vector<Placed> placed = place_in_external_data(model);
    if (placed.empty()) {
        write_model_file(std::move(model), file);
        file.commit();
        return remove_outdated();
    }

    // Two files cannot be replaced at once. So the weights go under an unused name first, and take the usual
    // one only when the model that read it is gone.
    const fs::path unused = external_data_name(path, is_taken);
    const fs::path usual = external_data_name(
        path, [&](const fs::path& name) { return is_taken(name) && !outdated.contains(name); });
    write_external_data(placed, unused);
    switch_to(model, placed, unused, file);
    remove_outdated();
    if (unused == usual) return;

    AtomicFile again(path);
    fs::create_hard_link(unused, usual, failure);
    if (failure) write_external_data(placed, usual);
    switch_to(model, placed, usual, again);
    fs::remove(unused, failure);
}

}  // namespace ortrain
