#pragma once

#include "base/parallel.h"
#include "data/dataset.h"
#include "data/preprocessing.h"

namespace ortrain {

/// Rows of records, by their numbers.
class RowSet {
public:
    void add(int64_t row) {
        if (row >= std::ssize(members_)) members_.resize(row + 1);
        members_[row] = true;
    }

    bool contains(int64_t row) const { return row < std::ssize(members_) && members_[row]; }
    int64_t size() const { return std::count(members_.begin(), members_.end(), true); }

private:
    std::vector<bool> members_;
};

/// One call of read_dataset(), as sources and encoders see it. Their errors, notes and
/// warnings leave out the path, which is put before them afterwards.
struct Reading {
    DataUse use;
    const DataOptions& options;
    DataNeeds needs;
    Preprocessing settled;  ///< at first what training settled, and in the end what was used
    Contents contents;
    RowSet left_out;  ///< the rows that become no example

    /// Flags that were given, and that no source or encoder has used yet. Those left in the end get a
    /// warning.
    Names idle_flags = options.all_given_flags();

    void use_flag(std::string_view flag) { std::erase(idle_flags, flag); }

    /// All flags of one part of the options.
    template <class Options>
    void use_flags() {
        for (const std::string& flag : options.Options::given_flags()) use_flag(flag);
    }

    bool wants_labels() const { return needs.labels != DataNeeds::Labels::None; }

    /// For data that has no labels. Where they are optional, it is read on without.
    void lack_labels() {
        if (needs.labels_are_optional) needs.labels = DataNeeds::Labels::None;
    }

    /// Without the labels, which a model that computes its own loss has among them.
    std::vector<FieldSpec> inputs() const;

    /// An Error unless the model has just one. `what` the data would give it is for the message.
    FieldSpec lone_input(std::string_view what) const;

    template <class... Args>
    void note(fmt::format_string<Args...> format, Args&&... args) {
        contents.notes.push_back(fmt::format(format, std::forward<Args>(args)...));
    }

    template <class... Args>
    void warn(fmt::format_string<Args...> format, Args&&... args) {
        contents.warnings.push_back(fmt::format(format, std::forward<Args>(args)...));
    }
};

}  // namespace ortrain
