#pragma once

#include <algorithm>
#include <any>
#include <filesystem>
#include <string>

#include "data/batches.h"
#include "data/lazy_array.h"
#include "data/length_buckets.h"
#include "data/options.h"
#include "formats/npz.h"

namespace ortrain {

/// What a reader makes of a user's files.
struct Contents {
    std::string source;  ///< what messages call the data
    Arrays arrays;
    LazyArrays lazy;

    std::vector<std::string> notes;
    std::vector<std::string> warnings;
    std::string preprocessing;
    std::vector<std::string> class_names;

    std::vector<std::string> extra;  ///< the names of DataNeeds::extra, which stand in for no input

    std::vector<std::vector<int32_t>> lengths;  ///< by ragged length, and then by example

    // Each of these is empty, or has an entry for each example.
    std::vector<std::string> files;
    std::vector<int64_t> lines;
    std::vector<int64_t> records;  ///< numbered in order from 0, where one may make several examples

    /// By DataOptions::validation_split, where a random one would let training see what validation asks.
    std::optional<RowSplit> split;

    /// What a task's encoder keeps of the records, for scores and predictions in the user's terms.
    std::any originals;

    uint64_t lazy_hash = 0;  ///< of what the lazy arrays hold, and of the preprocessing
    int64_t lazy_bytes = 0;  ///< that they keep, and need to make one example
    int64_t loading_bytes = 0;

    std::string place_of(int64_t row) const;
};

/// Named arrays with the same number of examples on axis 0. Copies share them.
class Dataset {
public:
    /// No examples, or differing numbers of them, are an Error.
    explicit Dataset(Contents contents);
    Dataset(std::string source, Arrays arrays) : Dataset(Contents{std::move(source), std::move(arrays)}) {}

    const std::string& source() const { return contents_->source; }
    int64_t examples() const;

    /// Of the stored arrays and the lazy ones, sorted.
    std::vector<std::string> names() const;
    const Arrays& arrays() const { return contents_->arrays; }
    const LazyArrays& lazy_arrays() const { return contents_->lazy; }

    /// One line for each guess that was made in reading it, and for each thing that was left out.
    const std::vector<std::string>& notes() const { return contents_->notes; }
    const std::vector<std::string>& warnings() const { return contents_->warnings; }

    /// For DataOptions, so that other data is read in the same way. Empty where that is as it was.
    const std::string& preprocessing() const { return contents_->preprocessing; }

    /// By class number. Empty where the classes have no names.
    const std::vector<std::string>& class_names() const { return contents_->class_names; }

    /// Whether the loss reads the array by that name.
    bool is_extra(const std::string& name) const { return std::ranges::count(contents_->extra, name) > 0; }

    /// The ragged lengths, such as the tokens of each question and of each answer. A length is ragged only if
    /// examples differ in it and the model leaves it open.
    ExampleLengths lengths() const { return contents_->lengths; }

    /// "roses/1.jpg", "line 12" or "row 11"
    std::string example_name(int64_t row) const;

    /// The same for a message: "line 12: 1.jpg", where a table lists the file.
    std::string place_of(int64_t row) const { return contents_->place_of(row); }

    const std::optional<RowSplit>& split() const { return contents_->split; }

    int64_t record_of(int64_t row) const {
        return contents_->records.empty() ? row : contents_->records[row];
    }

    /// Null unless they are of that type.
    template <class T>
    const T* originals() const {
        return std::any_cast<T>(&contents_->originals);
    }

    /// Whether each epoch draws some of its values afresh.
    bool is_random() const {
        return std::ranges::any_of(contents_->lazy,
                                   [](const auto& each) { return each.second->is_random(); });
    }

    /// Whether gathering is slow enough to be worth a thread.
    bool is_costly() const { return !contents_->files.empty(); }

    /// What it keeps in memory, with what one thread needs to gather from it.
    int64_t resident_bytes() const;

    /// How much more it took while it was read.
    int64_t loading_bytes() const { return contents_->loading_bytes; }

    /// Of the examples and the preprocessing; of images, only their names and sizes. It reads every array.
    uint64_t fingerprint() const;

private:
    std::shared_ptr<const Contents> contents_;
};

/// Reads any of the formats in docs/data.md. Images, tables and text become arrays that are named after
/// the model's inputs, and "labels". Files of arrays keep their own names, types and shapes.
Dataset read_dataset(const std::filesystem::path& path, DataUse use, const DataOptions& options = {},
                     const DataNeeds& needs = {});

}  // namespace ortrain
