#pragma once

#include "base/parallel.h"
#include "data/dataset.h"
#include "data/preprocessing.h"

namespace ortrain {

/// One call of read_dataset(), as the readers of pictures, tables and text see it. Their errors, notes and
/// warnings leave out the path, which is put before them afterwards.
struct Reading {
    DataUse use;
    const DataOptions& options;
    const DataNeeds& needs;
    Preprocessing settled;  ///< at first what training settled, and in the end what was used
    Contents contents;

    bool wants_labels() const { return needs.labels != DataNeeds::Labels::None; }

    /// Without the labels, which a model that computes its own loss has among them.
    std::vector<ColumnSpec> inputs() const;

    /// An Error unless the model has just one. `what` the data would give it is for the message.
    ColumnSpec lone_input(std::string_view what) const;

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
