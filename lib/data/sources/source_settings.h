#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/wording.h"
#include "data/numbers.h"
#include "options/option.h"

namespace ortrain {

/// How a file of text is written, where it does not tell.
struct SourceOptions {
    std::string encoding;  ///< empty for Unicode
    std::optional<DecimalMark> decimal_mark;

    Names given_flags() const;
};

void declare(OptionSet& set, SourceOptions& options);
Option encoding_option(std::string& encoding);

struct SourceState {
    bool numbered_columns = false;  ///< whether the table had no header

    void load(const nlohmann::json& record);
    void save(nlohmann::json& record, int version) const;
};

}  // namespace ortrain
