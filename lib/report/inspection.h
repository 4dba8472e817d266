#pragma once

#include "tasks/task.h"

namespace ortrain {

/// What training would make of a model, and all that stands in its way.
struct Inspection {
    enum class Status : uint8_t { Trained, Tied, Frozen, Unreached, Statistic, Constant };

    struct Stored {
        Weight weight;
        Status status = Status::Trained;
        std::string reason;  ///< for the status; empty for a parameter that is simply trained
    };

    std::vector<OnnxValue> inputs;
    std::vector<OnnxValue> outputs;
    std::vector<Stored> weights;
    Names losses;     ///< a sentence for each head; none where an obstacle hides them
    Names obstacles;  ///< the message of each

    /// How many weights are trained, and how many values they hold.
    std::pair<int64_t, int64_t> count_trained() const;
};

/// "trained", "tied": the spelling in JSON.
std::string_view format_as(Inspection::Status status);

Inspection inspect(const Task& task);

}  // namespace ortrain
