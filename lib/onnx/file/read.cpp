#include <onnx/onnx_pb.h>

#include <charconv>

#include "base/files.h"
#include "onnx/file/parse.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

/// Says what a file that is no ONNX model is instead, and what to do.
std::string_view diagnose(std::string_view file) {
    struct Signature {
        size_t offset;
        std::string_view magic;
        std::string_view diagnosis;
    };
    static constexpr auto signatures = std::to_array<Signature>({
        {0, "PK\3\4",
         "it is a zip archive, such as a PyTorch checkpoint; export the model to ONNX with "
         "torch.onnx.export"},
        {0, "\x80",
         "it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX with "
         "torch.onnx.export"},
        {5, "\0\0\0{"sv,
         "it is a safetensors file, which holds weights and no graph; export the model to ONNX"},
        {0, "\x89HDF", "it is an HDF5 file, such as a Keras model; convert it with tf2onnx"},
        {4, "TFL3", "it is a TensorFlow Lite model; convert it with tf2onnx"},
        {4, "ORTM", "it is in onnxruntime's own format; use the .onnx file that it was made from"},
        {0, "\x1f\x8b", "it is compressed with gzip; unpack it first"},
        {0, "\x08", "it is truncated or damaged; copy or export it again"},  // the tag of ir_version
    });
    if (const auto cause = failed_download(file)) return *cause;
    for (const auto& [offset, magic, diagnosis] : signatures) {
        if (file.substr(std::min(offset, file.size())).starts_with(magic)) return diagnosis;
    }
    return "it is not an ONNX model; name an .onnx file";
}

bool is_whole(const onnx::ModelProto& model) {
    // The opsets follow the graph, so a file cut just after it still parses. They came in with IR version 3.
    return model.has_graph() && (!model.opset_import().empty() || model.ir_version() < 3);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
    const fs::path relative = path.lexically_relative(folder);
    return !relative.empty() && *relative.begin() != "..";
}

/// Finds and maps the external data files of one model.
class ExternalFiles {
public:
    // Download caches link both a model and its external data into one folder of blobs, so that counts as its
    // own.
    explicit ExternalFiles(StoredModel& model)
        : model_(model),
          folders_{fs::canonical(fs::absolute(model.path).parent_path()),
                   fs::canonical(model.path).parent_path()} {}

    void adopt(onnx::TensorProto& tensor) {
        std::map<std::string, std::string> entries;
        for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
        const std::string& location = entries["location"];
        const MappedFile& file = open(location);
        const size_t size = file.bytes().size();
        if (const auto cause = failed_download(file.text()); cause && size > 0)
            throw bad_input("its external data file {}: {}", location, *cause);
        const size_t offset = number(entries["offset"]).value_or(0);
        const size_t length =
            number(entries["length"]).value_or(needed_bytes(tensor, size - std::min(offset, size)));
        if (offset > size || length > size - offset) {
            throw bad_input(
                "its external data file {} is truncated: it has {} bytes, and the tensor takes {} from "
                "offset {}; copy it again",
                location, size, length, offset);
        }
        model_.adopt(tensor, file.share(offset), length);
    }

private:
    static std::optional<size_t> number(const std::string& text) {
        if (text.empty()) return std::nullopt;
        size_t value = 0;
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
        if (failure != std::errc() || end != text.data() + text.size()) {
            throw bad_input("'{}' is no offset or length of external data; export the model again", text);
        }
        return value;
    }

    /// For an entry without a length. A type of unknown width takes the rest of the file.
    static size_t needed_bytes(const onnx::TensorProto& tensor, size_t rest) {
        const int64_t count = element_count(tensor.dims());
        if (has_nibbles(tensor)) return divide_up(count, 2);
        try {
            return checked_multiply(count, size_of(from_onnx_type(tensor.data_type())));
        } catch (const Error&) {
            return rest;
        }
    }

    const MappedFile& open(const std::string& location) {
        if (const auto known = files_.find(location); known != files_.end()) return known->second;
        model_.external_files.push_back(find(location));
        return files_.try_emplace(location, model_.external_files.back()).first->second;
    }

    fs::path find(const std::string& location) const {
        const auto outside = [&] {
            return bad_input(
                "its external data file '{}' is not inside the model's folder; "
                "store the weights beside the model",
                location);
        };
        if (location.empty() || fs::path(location).is_absolute()) throw outside();
        for (const fs::path& folder : folders_) {
            if (!is_inside((folder / location).lexically_normal(), folder)) throw outside();
            std::error_code missing;
            fs::path file = fs::canonical(folder / location, missing);
            if (missing) continue;
            if (!is_inside(file, folders_[0]) && !is_inside(file, folders_[1])) throw outside();
            return file;
        }
        throw bad_input("its external data file {} is missing; copy it along with the model",
                        (model_.path.parent_path() / location).string());
    }

    StoredModel& model_;
    std::array<fs::path, 2> folders_;
    std::map<std::string, MappedFile> files_;
};

LeftInFile parse_or_diagnose(std::span<const std::byte> bytes, StoredModel& model) {
    const bool too_large = bytes.size() > INT_MAX;
    try {
        if (too_large && as_text(bytes).starts_with('\x08'))
            throw bad_input("an ONNX file cannot pass 2 GB; export it with its weights as external data");
        std::optional<LeftInFile> left = too_large ? std::nullopt : parse_model(bytes, model.proto());
        if (left && is_whole(model.proto())) return std::move(*left);
        throw bad_input("{}", diagnose(as_text(bytes)));
    } catch (const Error& error) {
        throw error.within("cannot load " + model.path.string());
    }
}

void for_each_tensor(StoredModel& model, const std::function<void(onnx::TensorProto&)>& adopt) {
    for (const auto& [tensor, by] : tensors_of(model.proto())) {
        try {
            adopt(*tensor);
        } catch (const Error& error) {
            throw error.within(
                fmt::format("cannot load {}: tensor '{}'", model.path.string(), tensor->name()));
        }
    }
}

}  // namespace

StoredModel read_model(const fs::path& path) {
    const MappedFile file(path);
    StoredModel model;
    model.path = path;
    const LeftInFile left = parse_or_diagnose(file.bytes(), model);
    evict_pages(file.bytes());

    ExternalFiles external_files(model);
    for_each_tensor(model, [&](onnx::TensorProto& tensor) {
        if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
            external_files.adopt(tensor);
        } else if (const auto raw = left.find(&tensor); raw != left.end()) {
            model.adopt(tensor, file.share(raw->second.data() - file.bytes().data()), raw->second.size());
        } else {
            model.adopt(tensor);
        }
    });
    return model;
}

StoredModel copy_model(std::span<const std::byte> bytes) {
    StoredModel model;
    model.path = "the model in memory";
    const LeftInFile left = parse_or_diagnose(bytes, model);
    for_each_tensor(model, [&](onnx::TensorProto& tensor) {
        if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
            throw bad_input("it lies in external data; load the model by its path");
        if (const auto raw = left.find(&tensor); raw != left.end())
            tensor.set_raw_data(raw->second.data(), raw->second.size());
        model.adopt(tensor);
    });
    return model;
}

}  // namespace ortrain
