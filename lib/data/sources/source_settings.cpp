#include "data/sources/source_settings.h"

#include <array>

#include "data/settings.h"

namespace ortrain {

Names SourceOptions::given_flags() const { return those_given({{"--encoding", !encoding.empty()}}); }

Option encoding_option(std::string& encoding) {
    return single("--encoding", "NAME", "The encoding of text that is not Unicode, such as windows-1252",
                  encoding, any_text);
}

void declare(OptionSet& set, SourceOptions& options) {
    static constexpr std::array<std::string_view, 2> marks{"point", "comma"};
    set.add("Data", {encoding_option(options.encoding)});
    set.add("Tables", {single("--decimal", "MARK", "point or comma, where the file does not tell",
                              options.decimal_mark, one_of<DecimalMark>(marks))});
}

void SourceState::load(const nlohmann::json& record) { numbered_columns = !record.value("header", true); }

void SourceState::save(nlohmann::json& record, int version) const {
    if (version >= 2 && numbered_columns) record["header"] = false;
}

}  // namespace ortrain
