#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include <array>
#include <set>

#include "base/damage.h"

// The format: the header's length in 8 bytes, a header of JSON that places each tensor, and their elements.
namespace ortrain {
namespace {

using nlohmann::json;

constexpr int64_t length_bytes = 8;
constexpr int64_t longest_header = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

/// In the order of DType.
constexpr std::array<std::string_view, 13> dtype_names{"F32", "F64", "F16", "BF16", "I8",  "I16", "I32",
                                                       "I64", "U8",  "U16", "U32",  "U64", "BOOL"};

/// The format's other types.
constexpr std::array<std::string_view, 9> exotic_names{
    "C64", "F4", "F6_E2M3", "F6_E3M2", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"};

struct Placed {
    TensorEntry entry;
    int64_t begin;
    int64_t end;
};

int64_t bytes_of(const TensorEntry& entry) {
    return checked_multiply(element_count(entry.shape), size_of(entry.dtype));
}

uint64_t header_length(std::span<const std::byte> bytes) { return load_integer(DType::U64, bytes.data()); }

json parse_header(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) throw damaged("its header is not JSON");
    json header = json::parse(text, nullptr, false);
    if (!header.is_object()) throw damaged("its header is not JSON");

    // An object keeps one of two equal keys, so it takes another pass to see them.
    std::set<std::string> names;
    std::ignore = json::parse(text, [&](int depth, json::parse_event_t event, const json& key) {
        if (depth == 1 && event == json::parse_event_t::key && !names.insert(key.get<std::string>()).second)
            throw damaged("it has two tensors named {}", key.dump());
        return depth == 0;
    });
    return header;
}

Safetensors::Metadata metadata_of(const json& object) {
    if (object.is_null()) return {};
    if (!object.is_object() || !std::ranges::all_of(object, &json::is_string))
        throw damaged("its metadata is not all text");
    return object.get<Safetensors::Metadata>();
}

DType type_of(const json& description) {
    const auto field = description.find("dtype");
    if (field == description.end() || !field->is_string()) throw damaged("it has no dtype");
    const auto name = field->get<std::string>();
    if (const auto* known = std::ranges::find(dtype_names, name); known != dtype_names.end())
        return static_cast<DType>(known - dtype_names.begin());
    if (std::ranges::count(exotic_names, name) > 0)
        throw unsupported("ortrain has no type {}; save it as F32, F16 or BF16", name);
    throw damaged("{:?} is no dtype", name);
}

Extents sizes_of(const json& description, std::string_view key) {
    const auto is_size = [](const json& n) { return n.is_number_unsigned() && n.get<int64_t>() >= 0; };
    const auto field = description.find(key);
    if (field == description.end() || !field->is_array() || !std::ranges::all_of(*field, is_size))
        throw damaged("it has no list of sizes for its {}", key);
    return field->get<Extents>();
}

Placed place(const std::string& name, const json& description) try {
    TensorEntry entry{name, type_of(description), sizes_of(description, "shape")};
    const Extents offsets = sizes_of(description, "data_offsets");
    if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes_of(entry)) {
        throw damaged("its offsets {} do not hold {} {}", format_extents(offsets), entry.dtype,
                      format_extents(entry.shape));
    }
    return {std::move(entry), offsets[0], offsets[1]};
} catch (const Error& error) {
    throw error.within(fmt::format("tensor {:?}", name));
}

/// Every byte must belong to exactly one tensor.
void check_tiling(std::vector<Placed>& tensors, int64_t data_bytes) {
    std::ranges::sort(tensors, {}, [](const Placed& tensor) { return std::pair(tensor.begin, tensor.end); });
    int64_t covered = 0;
    for (const Placed& tensor : tensors) {
        if (tensor.begin < covered) throw damaged("tensor {:?} overlaps another", tensor.entry.name);
        if (tensor.begin > covered) throw damaged("there is a hole before tensor {:?}", tensor.entry.name);
        covered = tensor.end;
    }
    if (covered > data_bytes) throw damaged("it is cut short by {}", format_bytes(covered - data_bytes));
    if (covered < data_bytes) throw damaged("{} follow its tensors", format_bytes(data_bytes - covered));
}

Tensor load(const MappedFile& file, int64_t offset, const TensorEntry& entry) {
    Tensor mapped(entry.dtype, entry.shape, file.share(offset));
    const bool is_bool = entry.dtype == DType::Bool;
    if (offset % size_of(entry.dtype) == 0 && !is_bool) return mapped;

    Tensor copy(entry.dtype, entry.shape);
    mapped.read_through([&](std::span<const std::byte> piece, int64_t at) {
        std::ranges::copy(piece, copy.bytes().begin() + at);
    });
    if (is_bool) {
        for (std::byte& element : copy.bytes()) element = std::min(element, std::byte{1});
    }
    return copy;
}

Safetensors read(const MappedFile& file) {
    const std::span<const std::byte> bytes = file.bytes();
    if (!is_safetensors(bytes)) throw bad_input("it is not a .safetensors file; check the path");
    const int64_t start = length_bytes + header_length(bytes);
    if (start > std::ssize(bytes)) throw damaged("it is cut short in its header");
    const json header = parse_header(as_text(bytes.subspan(length_bytes, header_length(bytes))));

    Safetensors result;
    std::vector<Placed> tensors;
    for (const auto& [name, description] : header.get_ref<const json::object_t&>()) {
        if (name == metadata_key) {
            result.metadata = metadata_of(description);
        } else {
            tensors.push_back(place(name, description));
        }
    }
    check_tiling(tensors, std::ssize(bytes) - start);
    for (const Placed& tensor : tensors)
        result.arrays[tensor.entry.name] = load(file, start + tensor.begin, tensor.entry);
    return result;
}

std::string header_of(const std::vector<TensorEntry>& entries, const Safetensors::Metadata& metadata) {
    json header = json::object();
    if (!metadata.empty()) header[metadata_key] = metadata;
    int64_t end = 0;
    for (const TensorEntry& entry : entries) {
        if (entry.name == metadata_key || header.contains(entry.name))
            throw bad_input("the name {:?} is taken; rename the tensor", entry.name);
        const int64_t begin = std::exchange(end, checked_add(end, bytes_of(entry)));
        header[entry.name] = {{"dtype", dtype_names[static_cast<int>(entry.dtype)]},
                              {"shape", entry.shape},
                              {"data_offsets", {begin, end}}};
    }
    std::string text;
    try {
        text = header.dump();
    } catch (const json::type_error&) {
        throw bad_input("a tensor's name or the metadata is not UTF-8; rename it");
    }
    text.resize(align_up(std::ssize(text), sizeof(int64_t)), ' ');
    if (text.size() > longest_header) throw bad_input("its header passes 100 MB; write fewer tensors");
    return text;
}

}  // namespace

bool is_safetensors(std::span<const std::byte> bytes) {
    return bytes.size() > length_bytes && header_length(bytes) <= longest_header &&
           bytes[length_bytes] == std::byte{'{'};
}

Safetensors open_safetensors(const std::filesystem::path& path) {
    const MappedFile file(path);
    try {
        return read(file);
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

Arrays read_safetensors(const std::filesystem::path& path) { return open_safetensors(path).arrays; }

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path,
                                     const std::vector<TensorEntry>& entries,
                                     const Safetensors::Metadata& metadata)
    : file_(path) {
    std::string header;
    try {
        header = header_of(entries, metadata);
    } catch (const Error& error) {
        throw error.within(fmt::format("cannot write {}", path.string()));
    }
    const uint64_t length = header.size();
    file_.write(std::as_bytes(std::span(&length, 1)));
    file_.write(header);
    for (const TensorEntry& entry : entries) unwritten_ += bytes_of(entry);
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
    ensure(std::ssize(bytes) <= unwritten_, "more bytes were written than the entries hold");
    file_.write(bytes);
    unwritten_ -= std::ssize(bytes);
}

void SafetensorsWriter::commit() {
    ensure(unwritten_ == 0, "fewer bytes were written than the entries hold");
    file_.commit();
}

void write_safetensors(const std::filesystem::path& path, const Arrays& arrays,
                       const Safetensors::Metadata& metadata) {
    std::vector<TensorEntry> entries;
    for (const auto& [name, tensor] : arrays) entries.push_back({name, tensor.dtype(), tensor.shape()});
    std::ranges::stable_sort(entries, std::greater(),
                             [](const TensorEntry& entry) { return size_of(entry.dtype); });

    SafetensorsWriter writer(path, entries, metadata);
    for (const TensorEntry& entry : entries)
        arrays.at(entry.name).read_through([&](auto piece, int64_t) { writer.write(piece); });
    writer.commit();
}

}  // namespace ortrain
