#include "onnx/file/external_data.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <map>

#include "base/descriptor.h"
#include "base/files.h"
#include "onnx/file/stored.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;
using Stream = google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

enum class Message : uint8_t { Model, Function, Graph, Node, Attribute, Tensor, Entry };

/// The fields that lead from a model to the external_data entries of its tensors.
struct Field {
    Message parent;
    int number;
    Message child;
};
constexpr auto fields = std::to_array<Field>({
    {Message::Model, onnx::ModelProto::kGraphFieldNumber, Message::Graph},
    {Message::Model, onnx::ModelProto::kFunctionsFieldNumber, Message::Function},
    {Message::Function, onnx::FunctionProto::kNodeFieldNumber, Message::Node},
    {Message::Graph, onnx::GraphProto::kNodeFieldNumber, Message::Node},
    {Message::Graph, onnx::GraphProto::kInitializerFieldNumber, Message::Tensor},
    {Message::Node, onnx::NodeProto::kAttributeFieldNumber, Message::Attribute},
    {Message::Attribute, onnx::AttributeProto::kTFieldNumber, Message::Tensor},
    {Message::Attribute, onnx::AttributeProto::kTensorsFieldNumber, Message::Tensor},
    {Message::Attribute, onnx::AttributeProto::kGFieldNumber, Message::Graph},
    {Message::Attribute, onnx::AttributeProto::kGraphsFieldNumber, Message::Graph},
    {Message::Tensor, onnx::TensorProto::kExternalDataFieldNumber, Message::Entry},
});

/// Seeks past all other fields. Returns false at damage.
bool find_locations(Stream& stream, Message message, Paths& locations) {
    if (message == Message::Entry) {
        onnx::StringStringEntryProto entry;
        if (!entry.MergeFromCodedStream(&stream)) return false;
        if (entry.key() == "location") locations.insert(fs::path(entry.value()).lexically_normal());
        return true;
    }
    while (const uint32_t tag = stream.ReadTag()) {
        const auto field = std::ranges::find_if(fields, [&](const Field& each) {
            return each.parent == message &&
                   Wire::MakeTag(each.number, Wire::WIRETYPE_LENGTH_DELIMITED) == tag;
        });
        if (field == fields.end()) {
            if (!Wire::SkipField(&stream, tag)) return false;
            continue;
        }
        int length = 0;
        if (!stream.ReadVarintSizeAsInt(&length)) return false;
        const auto [limit, depth_left] = stream.IncrementRecursionDepthAndPushLimit(length);
        if (depth_left < 0 || !find_locations(stream, field->child, locations) ||
            !stream.DecrementRecursionDepthAndPopLimit(limit))
            return false;
    }
    return true;
}

/// Relative to the model's folder.
Paths locations_in(const fs::path& model) {
    std::error_code missing;
    if (!fs::is_regular_file(model, missing)) return {};
    const Descriptor file(open(model.c_str(), O_RDONLY | O_CLOEXEC));
    google::protobuf::io::FileInputStream bytes(file.number());
    Stream stream(&bytes);
    Paths locations;
    constexpr uint32_t first_tag =
        Wire::MakeTag(onnx::ModelProto::kIrVersionFieldNumber, Wire::WIRETYPE_VARINT);
    if (stream.ReadTag() == first_tag && Wire::SkipField(&stream, first_tag))
        find_locations(stream, Message::Model, locations);
    return locations;
}

/// The model's name and a dot. ONNX's checker takes any two dots in a row for a way out of the folder.
std::string stem_of(const fs::path& model) {
    std::string stem = model.filename().string() + ".";
    stem.erase(std::ranges::unique(stem, [](char a, char b) { return a == '.' && b == '.'; }).begin(),
               stem.end());
    return stem;
}

bool is_named_after(const fs::path& model, const std::string& location) {
    const std::string stem = stem_of(model);
    if (!location.starts_with(stem)) return false;
    const size_t digits_end =
        std::min(location.find_first_not_of("0123456789", stem.size()), location.size());
    return location.substr(digits_end) == (digits_end == stem.size() ? "data" : ".data");
}

/// A second link where the first is about to go, since onnx.load refuses a file that has two.
void duplicate(const fs::path& from, const fs::path& to, bool is_move) {
    std::error_code no_links;
    if (is_move) fs::create_hard_link(from, to, no_links);
    if (!is_move || no_links) fs::copy_file(from, to);
}

/// Writes the model again under another name, with some of its locations changed.
void write_relocated(const fs::path& from, const fs::path& to,
                     const std::map<fs::path, fs::path>& locations) {
    const MappedFile source(from);
    onnx::ModelProto model;
    if (!model.ParseFromString(source.text()))
        throw bad_input("{} is damaged; remove it, or give -o another name", from.string());
    for (const HeldTensor& held : tensors_of(model)) {
        for (auto& entry : *held.tensor->mutable_external_data()) {
            const auto moved = locations.find(fs::path(entry.value()).lexically_normal());
            if (entry.key() == "location" && moved != locations.end())
                entry.set_value(moved->second.string());
        }
    }
    AtomicFile file(to);
    file.write(model.SerializeAsString());
    file.commit();
}

}  // namespace

bool is_taken(const fs::path& name) {
    std::error_code missing;
    return exists(fs::symlink_status(name, missing));
}

fs::path external_data_name(const fs::path& model, const std::function<bool(const fs::path&)>& is_taken) {
    const std::string stem = stem_of(model);
    fs::path name = model.parent_path() / (stem + "data");
    for (int number = 1; is_taken(name); ++number)
        name.replace_filename(fmt::format("{}{}.data", stem, number));
    return name;
}

Paths own_external_data(const fs::path& model) {
    Paths files;
    for (const fs::path& location : locations_in(model)) {
        const fs::path file = model.parent_path() / location;
        std::error_code missing;
        if (is_named_after(model, location) && fs::is_regular_file(file, missing)) files.insert(file);
    }
    return files;
}

Paths unshared_external_data(const fs::path& model) {
    Paths files = own_external_data(model);
    if (files.empty()) return files;
    std::error_code failure;
    const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
    const fs::path itself = folder / model.filename();
    const fs::directory_iterator entries(folder, failure);
    if (failure) return {};
    for (const fs::directory_entry& entry : entries) {
        const fs::path& other = entry.path();
        // A symbolic link to the model follows it to its next version.
        if (other == itself || (fs::is_symlink(other, failure) && fs::canonical(other, failure) == itself))
            continue;
        for (const fs::path& location : locations_in(other)) files.erase(model.parent_path() / location);
    }
    return files;
}

void rename_model(const fs::path& from, const fs::path& to) {
    const Paths own = own_external_data(from);
    if (own.empty()) return fs::rename(from, to);

    const Paths unshared = unshared_external_data(from);
    std::map<fs::path, fs::path> locations;
    std::error_code ignored;
    try {
        for (const fs::path& file : own) {
            const fs::path name = external_data_name(to, is_taken);
            locations[file.filename()] = name.filename();
            duplicate(file, name, unshared.contains(file));
        }
        write_relocated(from, to, locations);
    } catch (...) {
        for (const auto& [old, name] : locations) fs::remove(to.parent_path() / name, ignored);
        throw;
    }
    fs::remove(from);
    for (const fs::path& file : unshared) fs::remove(file, ignored);
}

}  // namespace ortrain
