#include "data/encoders/labelled_texts.h"

#include "data/encoders/table_labels.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/text_encoder.h"

namespace ortrain {

void encode_labelled_texts(const Records& records, Reading& reading) {
    if (!reading.options.prompt_column.empty() || !reading.options.response_column.empty())
        throw bad_input(
            "prompts and responses are for a language model; add --loss causal-lm, or use --text-column");
    const Records::Columns label_columns = choose_label_columns(records, reading);
    const Records::Columns columns = choose_text_columns(records, label_columns, reading);
    for (const size_t column : columns) {
        if (std::ranges::count(label_columns, column) > 0)
            throw bad_input(
                "{} is both the text and the label; choose another with --text-column or --label-column",
                shown(records.names()[column]));
    }
    const ColumnStatistics statistics(records, label_marks(label_columns, reading),
                                      reading.options.decimal_mark);
    TableLabels labels(records, label_columns, statistics, reading);
    TextEncoder(reading).encode(Collector::Form::Framed, [&](Collector& collector) {
        records.scan([&](const Records::Row& row) {
            std::vector<Passage> passages;
            for (const size_t column : columns) passages.push_back({text_at(records, row, column)});
            collector.add(row, std::move(passages));
            labels.add(row);
        });
        labels.finish();
    });
    reading.settled.text->columns = records.names(columns);
}

}  // namespace ortrain
