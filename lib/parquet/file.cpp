#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>

#include "base/error.h"
#include "base/plugin.h"
#include "data/sources/parquet_file.h"
#include "parquet/cells.h"

namespace ortrain {
namespace {

constexpr int64_t batch_bytes = 1 << 20;
constexpr int64_t read_ahead_bytes = 1 << 16;  ///< for each column

void check(const arrow::Status& status) {
    if (status.ok()) return;
    const std::string reason = status.message().substr(0, std::min<size_t>(status.message().find('\n'), 200));
    if (status.IsOutOfMemory()) throw std::bad_alloc();
    if (status.IsNotImplemented())
        throw unsupported("Arrow cannot read it ({}); save it again, with pyarrow's defaults", reason);
    throw bad_input("it is no Parquet file, or is damaged or cut short ({}); copy or download it again",
                    reason);
}

template <class T>
T checked(arrow::Result<T> result) {
    check(result.status());
    return std::move(result).ValueUnsafe();
}

bool has_bytes(const arrow::DataType& type) {
    return arrow::is_binary(type.id()) ||
           std::ranges::any_of(type.fields(), [](const auto& field) { return has_bytes(*field->type()); });
}

/// pandas saves each level of an index that has no name under one of its own.
std::string name_of(const arrow::Field& field) {
    return field.name().starts_with("__index_level_") ? "index" : field.name();
}

void add_columns(const arrow::Field& field, const std::string& prefix,
                 std::vector<ParquetFile::Column>& columns) {
    const arrow::DataType& type = *field.type();
    const std::string name = prefix + name_of(field);
    if (!arrow::util::ValidateUTF8(name)) check(arrow::Status::Invalid("a name is not UTF-8"));
    if (type.id() != arrow::Type::STRUCT)
        return columns.push_back({name, arrow::is_nested(type.storage_id()), has_bytes(type)});
    for (const auto& member : type.fields()) add_columns(*member, name + ".", columns);
}

/// One for each of those columns.
void add_arrays(const std::shared_ptr<arrow::Array>& array, arrow::ArrayVector& arrays) {
    if (array->type_id() != arrow::Type::STRUCT) return arrays.push_back(array);
    for (const auto& member : checked(static_cast<const arrow::StructArray&>(*array).Flatten()))
        add_arrays(member, arrays);
}

class ArrowFile final : public ParquetFile {
public:
    explicit ArrowFile(const std::filesystem::path& path) {
        // Arrow's own allocator would keep what a pass has freed.
        arrow::MemoryPool* const pool = arrow::system_memory_pool();
        parquet::ReaderProperties pages(pool);
        pages.enable_buffered_stream();
        pages.set_buffer_size(read_ahead_bytes);
        pages.set_page_checksum_verification(true);
        parquet::arrow::FileReaderBuilder builder;
        check(builder.Open(checked(arrow::io::ReadableFile::Open(path, pool)), pages));
        metadata_ = builder.raw_reader()->metadata();

        parquet::ArrowReaderProperties batches(/*use_threads=*/false);
        batches.set_pre_buffer(false);
        // Spark's timestamps, which as nanoseconds would wrap around outside the years 1678 to 2261.
        batches.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
        batches.set_batch_size(std::clamp<int64_t>(batch_bytes / row_bytes(), 1, 256));
        reader_ = checked(builder.memory_pool(pool)->properties(batches)->Build());

        std::shared_ptr<arrow::Schema> schema;
        check(reader_->GetSchema(&schema));
        for (const auto& field : schema->fields()) add_columns(*field, "", columns_);
    }

    std::vector<Column> columns() const override { return columns_; }

    std::string metadata(const std::string& key) const override {
        const auto& entries = metadata_->key_value_metadata();
        return entries ? entries->Get(key).ValueOr("") : "";
    }

    /// Writers end a page after 1 MiB, but look only every 1,024 values. A column holds its page packed and
    /// unpacked, and its dictionary.
    int64_t peak_bytes() const override {
        return 4 * batch_bytes + 4 * 1024 * row_bytes() +
               metadata_->num_columns() * (read_ahead_bytes + std::min(3 * batch_bytes, 3 * column_bytes()));
    }

    /// Each group of rows has its own dictionaries, which Arrow cannot join within a list or a struct.
    void read_rows(const std::function<void(std::span<Cell>)>& visit) const override {
        int64_t rows = 0;
        for (int group = 0; group < metadata_->num_row_groups(); ++group) {
            const auto batches = checked(reader_->GetRecordBatchReader({group}));
            while (const std::shared_ptr<arrow::RecordBatch> batch = checked(batches->Next())) {
                check(batch->Validate());
                arrow::ArrayVector arrays;
                for (const auto& array : batch->columns()) add_arrays(array, arrays);
                read_batch(arrays, batch->num_rows(), rows, visit);
                rows += batch->num_rows();
            }
        }
    }

private:
    void read_batch(const arrow::ArrayVector& arrays, int64_t rows, int64_t rows_before,
                    const std::function<void(std::span<Cell>)>& visit) const {
        CellMaker maker;
        std::vector<Cell> cells(arrays.size());
        for (int64_t row = 0; row < rows; ++row) {
            maker.clear();
            for (size_t column = 0; column < cells.size(); ++column) {
                try {
                    cells[column] = maker.cell_at(*arrays[column], row);
                } catch (const Error& error) {
                    throw error.within(
                        fmt::format("line {}, column {:?}", rows_before + row + 1, columns_[column].name));
                }
            }
            visit(cells);
        }
    }

    /// Unpacked, as the file claims.
    int64_t total_bytes() const {
        constexpr int64_t most = int64_t{1} << 40;
        int64_t bytes = 0;
        for (int group = 0; group < metadata_->num_row_groups(); ++group)
            bytes = std::min(
                most, bytes + std::clamp<int64_t>(metadata_->RowGroup(group)->total_byte_size(), 0, most));
        return bytes;
    }

    int64_t row_bytes() const { return 1 + total_bytes() / std::max<int64_t>(metadata_->num_rows(), 1024); }
    int64_t column_bytes() const { return total_bytes() / std::max(metadata_->num_columns(), 1); }

    std::shared_ptr<parquet::FileMetaData> metadata_;
    std::unique_ptr<parquet::arrow::FileReader> reader_;
    std::vector<Column> columns_;
};

std::unique_ptr<ParquetFile> open_file(const std::filesystem::path& path) {
    arrow::util::InitializeUTF8();
    try {
        return std::make_unique<ArrowFile>(path);
    } catch (const parquet::ParquetException& failure) {
        check(arrow::Status::Invalid(failure.what()));
        throw;
    }
}

}  // namespace
}  // namespace ortrain

ORTRAIN_PLUGIN_ENTRY(ortrain::open_file);
