#pragma once

#include "data/table.h"

namespace ortrain {

/// Preference data marks each completion as good or bad in a column `label`. A language model is to learn
/// only the good ones.
class Approval {
public:
    /// A `label` of 0 and 1, or yes and no, may as well be a class. That is an Error unless a flag says
    /// which.
    Approval(const Table& table, Reading& reading);

    bool approves(const Table::Row& row) const;

private:
    void count_rejected(Reading& reading) const;

    const Table& table_;
    std::optional<size_t> column_;
};

}  // namespace ortrain
