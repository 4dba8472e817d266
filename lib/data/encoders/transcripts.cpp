#include "data/encoders/transcripts.h"

#include "data/words.h"

namespace ortrain {
namespace {

size_t transcript_column(const Records& records, const Reading& reading) {
    constexpr std::array<std::string_view, 6> usual{"text",     "transcription", "transcript",
                                                    "sentence", "caption",       "label"};
    for (const Names* given : {&reading.options.text_columns, &reading.options.label_columns}) {
        if (given->size() > 1)
            throw bad_input("an example has one transcript, but {} are named; name one", listed(*given));
        if (!given->empty()) return records.require(given->front(), "--text-column");
    }
    const Names& trained = reading.settled.label_columns;
    if (const auto again = trained.empty() ? std::nullopt : records.find(trained.front())) return *again;
    const std::optional<size_t> column = records.find_any(usual);
    return column ? *column : records.require(usual.front(), "--text-column");
}

}  // namespace

void scan_transcripts(const Records& records, Reading& reading,
                      const std::function<void(const Records::Row&, std::string_view)>& visit) {
    const size_t column = transcript_column(records, reading);
    reading.use_flag("--text-column");
    reading.settled.label_columns = {records.names()[column]};
    bool has_text = false;
    records.scan([&](const Records::Row& row) {
        // Where a source has types, an empty text is one thing and an absent one another.
        const Cell& cell = row.cells[column];
        if (cell.has_items() || (records.traits().is_typed && cell.kind == Cell::Kind::Empty))
            records.word(row, column);
        has_text |= !trimmed(cell.text).empty();
        try {
            visit(row, trimmed(cell.text));
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", row.line));
        }
    });
    if (!has_text && reading.use == DataUse::Training)
        throw bad_input(
            "{} is empty in every row; fill in the transcripts, or name another with --text-column",
            shown(records.names()[column]));
}

}  // namespace ortrain
