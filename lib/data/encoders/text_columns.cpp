#include "data/encoders/text_columns.h"

#include <numeric>

#include "data/encoders/number_fields.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// Nothing shows whether a lone column of texts has a header, unless that looks like a name.
void refuse_text_as_header(const Records& records, size_t column) {
    const std::string& name = records.names()[column];
    if (records.names().size() > 1 || name.find_first_of(" .,!?") == std::string::npos) return;
    throw bad_input(
        "its first row, {}, may be a text or a header; add --text-column 1 if it is a text, and else give "
        "that name to --text-column",
        shown(name));
}

std::optional<size_t> lone_free_column(const Records& records, const Records::Columns& labels,
                                       const Reading& reading) {
    Records::Columns free(records.names().size());
    std::iota(free.begin(), free.end(), 0);
    for (const Records::Columns& taken : {labels, extra_columns(records, reading)}) {
        for (const size_t column : taken) std::erase(free, column);
    }
    if (free.size() != 1) return std::nullopt;
    refuse_text_as_header(records, free.front());
    return free.front();
}

void refuse_layout(const Records& records) {
    records.scan([&](const Records::Row& first) {
        throw bad_input(
            "line {}: the record has {}, but a language model takes {}; rename the columns, or choose with "
            "--text-column, or with --prompt-column and --response-column",
            first.line, listed(records.names()), language_layouts);
    });
}

}  // namespace

std::array<std::optional<size_t>, 2> find_pair_columns(const Records& records, const Reading& reading) {
    const auto find = [&](const std::string& given, const std::string TextState::* member,
                          std::span<const std::string_view> usual) {
        if (!given.empty()) return records.find(given);
        const std::optional<TextState>& trained = reading.settled.text;
        const auto again =
            trained && !(*trained.*member).empty() ? records.find(*trained.*member) : std::nullopt;
        return again ? again : records.find_any(usual);
    };
    return {find(reading.options.prompt_column, &TextState::prompt_column, prompt_column_names),
            find(reading.options.response_column, &TextState::response_column, response_column_names)};
}

Records::Columns choose_text_columns(const Records& records, const Records::Columns& labels,
                                     Reading& reading) {
    const bool language = reading.needs.labels == DataNeeds::Labels::NextTokens;
    const TextState trained = reading.settled.text.value_or(TextState{});
    std::vector<std::string> names = reading.options.text_columns;
    if (names.empty() && !trained.columns.empty() && (!language || records.find(trained.columns.front())))
        names = trained.columns;
    if (names.size() > (language ? 1 : 2))
        throw bad_input("--text-column is given {} times; name one, or two for a pair to classify",
                        names.size());
    if (!names.empty()) return records.require_all(names, "--text-column");

    std::optional<size_t> column = records.find_any(text_column_names);
    if (!column && !reading.wants_labels()) column = records.find_any(prompt_column_names);
    if (!column) column = lone_free_column(records, labels, reading);
    if (!column && language) refuse_layout(records);
    if (!column)
        throw bad_input("no column is named text; choose among {} with --text-column",
                        listed(records.names()));
    reading.note("{} is taken for the text; --text-column chooses another", shown(records.names()[*column]));
    return {*column};
}

}  // namespace ortrain
