#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ortrain {

/// A number that a metric gives.
struct ScoreKind {
    enum class Goal : uint8_t { Higher, Lower };

    /// What its values are like, which decides how they are written and which of them share a chart.
    enum class Scale : uint8_t {
        Percent,  ///< from 0 to 1, written from 0 to 100
        Unit,     ///< up to 1
        Open,
    };

    std::string_view name;   ///< as --keep-best spells it, and with underscores JSON
    std::string_view title;  ///< within a sentence
    Goal goal = Goal::Higher;
    Scale scale = Scale::Unit;

    std::string format(double value) const;
};

struct Score {
    const ScoreKind* kind = nullptr;
    double value = 0;
};

/// How a model did on some examples.
struct Evaluation {
    double loss = 0;
    std::vector<Score> scores;
    int64_t examples = 0;
    bool is_empty = true;            ///< every label was ignored
    std::vector<int64_t> confusion;  ///< square, with a row for each actual class. Empty for over 256 classes

    /// Nothing where the task does not give it.
    std::optional<double> score(std::string_view name) const;
};

}  // namespace ortrain
