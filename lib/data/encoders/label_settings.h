#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/wording.h"
#include "data/numbers.h"
#include "options/option.h"

namespace ortrain {

struct LabelOptions {
    Names label_columns;  ///< several only where the labels are numbers
    Names classes;        ///< in the order of the model's outputs

    Names given_flags() const;
};

void declare(OptionSet& set, LabelOptions& options);

struct LabelState {
    Names label_columns;
    Names classes;
    std::optional<DecimalMark> label_decimal_mark;
    Names ignored_columns;  ///< that do not mark completions as good or bad
    Names mask_values;      ///< what a mask holds for each class

    void load(const nlohmann::json& record);
    void save(nlohmann::json& record, int version) const;
};

}  // namespace ortrain
