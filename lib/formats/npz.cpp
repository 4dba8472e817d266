#include "formats/npz.h"

#include <zip.h>

#include <array>
#include <cstdio>
#include <deque>
#include <exception>

#include "base/damage.h"
#include "base/files.h"
#include "formats/npy.h"

namespace ortrain {
namespace {

template <auto release>
struct Releaser {
    void operator()(auto* handle) const { release(handle); }
};

using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;
using Entry = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;

constexpr std::string_view npy_suffix = ".npy";

/// An archive that libzip reads through a stream of our own, whose position tells where an entry's bytes lie.
struct Source {
    explicit Source(const std::filesystem::path& path);

    MappedFile file;
    std::FILE* stream = nullptr;  ///< which the archive closes
    Archive archive;
};

Source::Source(const std::filesystem::path& path) : file(path), stream(std::fopen(path.c_str(), "rbe")) {
    if (!stream) throw bad_input("cannot open {}; check the path", path.string());
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_filep_create(stream, 0, ZIP_LENGTH_TO_END, &error);
    if (source) archive.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (archive) return;

    source ? zip_source_free(source) : void(std::fclose(stream));
    throw bad_input("{}: it is not a whole .npz file ({}); copy it again, or write it with numpy.savez",
                    path.string(), reason);
}

Tensor read_entry(const Source& source, const zip_stat_t& status) {
    zip_t* archive = source.archive.get();
    if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
        throw bad_input("it is neither stored nor deflated; write the file with numpy.savez_compressed");
    }
    const Entry entry(zip_fopen_index(archive, status.index, 0));
    if (!entry) throw damaged("{}", zip_strerror(archive));

    const auto read_some = [&](std::span<std::byte> buffer) {
        const int64_t count = zip_fread(entry.get(), buffer.data(), buffer.size());
        if (count < 0) throw damaged("{}", zip_file_strerror(entry.get()));
        return count;
    };
    const bool stored = status.comp_method == ZIP_CM_STORE;
    Stream stream(
        read_some,
        std::min<uint64_t>(status.size, source.file.bytes().size() * (stored ? 1 : best_deflate_ratio)),
        stored ? mapper_of(source.file, [&] { return ftello(source.stream); }) : nullptr);
    return read_npy(stream);
}

/// Entries may share their bytes, so the file's size does not bound their sum.
void check_total(const Source& source, const std::vector<zip_stat_t>& entries) {
    const auto file_bytes = static_cast<double>(source.file.bytes().size());
    double packed = 0;
    double unpacked = 0;
    for (const zip_stat_t& status : entries) {
        const auto size = static_cast<double>(status.comp_size);
        packed += size;
        if (status.comp_method != ZIP_CM_STORE)
            unpacked += std::min(static_cast<double>(status.size), size * best_deflate_ratio);
    }
    if (packed > file_bytes) throw damaged("its arrays overlap or pass its end");
    check_unpacked_size(static_cast<int64_t>(unpacked));
}

Arrays read_entries(const Source& source) {
    zip_t* archive = source.archive.get();
    std::vector<zip_stat_t> entries(zip_get_num_entries(archive, 0));
    for (size_t index = 0; index < entries.size(); ++index) {
        if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &entries[index]) != 0)
            throw damaged("{}", zip_strerror(archive));
    }
    const auto is_array = [](const zip_stat_t& status) {
        return std::string_view(status.name).ends_with(npy_suffix);
    };
    if (!entries.empty() && std::ranges::none_of(entries, is_array))
        throw bad_input(
            "it is a zip archive with no .npy arrays; unpack it, or save the arrays with numpy.savez");
    check_total(source, entries);
    Arrays arrays;
    for (const zip_stat_t& status : entries) {
        std::string name = status.name;
        if (name.ends_with(npy_suffix)) name.resize(name.size() - npy_suffix.size());
        try {
            if (arrays.contains(name)) throw bad_input("two arrays have this name; save only one of them");
            arrays[name] = read_entry(source, status);
        } catch (const Error& error) {
            throw error.within(fmt::format("array '{}'", name));
        }
    }
    return arrays;
}

/// An AtomicFile that libzip can write an archive to.
class Sink {
public:
    explicit Sink(const std::filesystem::path& path) : file_(path) {}

    Archive open() {
        zip_source_t* source = zip_source_function_create(callback, this, nullptr);
        ensure(source != nullptr, "libzip refused a sink");
        Archive archive(zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr));
        ensure(archive != nullptr, "libzip could not start an archive");
        zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
        return archive;
    }

    /// This is when libzip reads the entries and writes them.
    void close(Archive archive) {
        if (zip_close(archive.get()) != 0) {
            if (failure_) std::rethrow_exception(failure_);
            bug(zip_strerror(archive.get()));
        }
        std::ignore = archive.release();  // zip_close has freed it
        file_.commit();
    }

private:
    // An exception must not unwind through C.
    static zip_int64_t callback(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
        Sink& sink = *static_cast<Sink*>(self);
        try {
            return sink.perform(command, data, size);
        } catch (...) {
            sink.failure_ = std::current_exception();
            return -1;
        }
    }

    int64_t perform(zip_source_cmd_t command, void* data, uint64_t size) {
        switch (command) {
            case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
            case ZIP_SOURCE_TELL_WRITE: return position_;
            case ZIP_SOURCE_SEEK_WRITE:
                position_ = zip_source_seek_compute_offset(position_, end_, data, size, nullptr);
                file_.seek(position_);
                return 0;
            case ZIP_SOURCE_WRITE:
                file_.write({static_cast<const std::byte*>(data), size});
                position_ += size;
                end_ = std::max(end_, position_);
                return size;
            case ZIP_SOURCE_ERROR: std::fill_n(static_cast<int*>(data), 2, ZIP_ER_WRITE); return size;
            default: return 0;
        }
    }

    AtomicFile file_;
    int64_t position_ = 0;
    int64_t end_ = 0;
    std::exception_ptr failure_;
};

// Copies nothing: `header` and `tensor` must last until the archive is closed.
void add_entry(zip_t* archive, const std::string& name, std::string& header, const Tensor& tensor) {
    const std::array<zip_buffer_fragment_t, 2> parts{{
        {reinterpret_cast<uint8_t*>(header.data()), header.size()},
        {reinterpret_cast<uint8_t*>(tensor.bytes().data()), tensor.bytes().size()},
    }};
    zip_source_t* source = zip_source_buffer_fragment(archive, parts.data(), tensor.size() > 0 ? 2 : 1, 0);
    const std::string file_name = name + std::string(npy_suffix);
    const int64_t index =
        name.find('\0') == std::string::npos ? zip_file_add(archive, file_name.c_str(), source, 0) : -1;
    if (index < 0) {
        zip_source_free(source);
        throw bad_input("an .npz file cannot hold an array named {:?}; rename it", name);
    }
    zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
    // A fixed date, the first that zip has, so that the same arrays give the same bytes.
    constexpr uint16_t first_of_january_1980 = (1 << 5) | 1;
    zip_file_set_dostime(archive, index, 0, first_of_january_1980, 0);
}

}  // namespace

Arrays read_npz(const std::filesystem::path& path) {
    const Source source(path);
    try {
        return read_entries(source);
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

void write_npz(const std::filesystem::path& path, const Arrays& arrays) {
    Sink sink(path);
    std::deque<std::string> headers;
    std::deque<Tensor> tensors;
    Archive archive = sink.open();
    for (const auto& [name, tensor] : arrays) {
        tensors.push_back(tensor.dtype() == DType::BF16 ? tensor.cast(DType::F32) : tensor);
        headers.push_back(npy_header(tensors.back()));
        add_entry(archive.get(), name, headers.back(), tensors.back());
    }
    sink.close(std::move(archive));
}

}  // namespace ortrain
