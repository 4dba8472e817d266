#pragma once

#include <filesystem>
#include <memory>

#include "data/records.h"

namespace ortrain {

/// One Parquet file, as the plugin in lib/parquet reads it. A file that is damaged is an Error.
class ParquetFile {
public:
    struct Column {
        std::string name;  ///< a struct is a column for each of its fields, named like user.age
        bool has_items = false;
        bool has_bytes = false;  ///< whose cells are Empty unless they are UTF-8

        bool operator==(const Column&) const = default;
    };

    virtual ~ParquetFile() = default;

    virtual std::vector<Column> columns() const = 0;

    /// The value of one of the file's own keys, or nothing.
    virtual std::string metadata(const std::string& key) const = 0;

    /// An estimate of the memory that a pass takes.
    virtual int64_t peak_bytes() const = 0;

    /// The cells last for the visit, which may change them.
    virtual void read_rows(const std::function<void(std::span<Cell>)>& visit) const = 0;
};

/// The plugin's entry.
using OpenParquetFile = std::unique_ptr<ParquetFile>(const std::filesystem::path&);

}  // namespace ortrain
