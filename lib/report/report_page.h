#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "metrics/evaluation.h"
#include "report/gallery.h"

namespace ortrain {

/// What a run did. Any part may be empty, and steps and evaluations are in order.
struct RunRecord {
    struct Step {
        int64_t step = 0;
        double loss = 0;
        double learning_rate = 0;
    };

    struct Evaluation {
        int64_t step = 0;
        double epoch = 0;
        double loss = 0;
        std::vector<Score> scores;
    };

    std::string title;
    std::vector<std::pair<std::string, std::string>> settings;
    std::vector<Step> steps;
    std::vector<Evaluation> evaluations;
    std::optional<int64_t> kept_step;      ///< of the model that was written
    std::vector<std::string> class_names;  ///< without them, classes go by their numbers
    std::vector<int64_t> confusion;        ///< the kept model's: square and row-major, true class by row
    std::vector<Gallery> galleries;
};

/// One HTML page, with no script and nothing to fetch. Its size is bounded however long the run was.
std::string report_page(const RunRecord& run);

}  // namespace ortrain
