#include "commands/transcribe.h"

#include "base/csv.h"
#include "data/spoken.h"
#include "data/words.h"
#include "generate/generator.h"
#include "inputs/reading.h"
#include "metrics/error_rates.h"
#include "tasks/seq2seq.h"
#include "tasks/speech.h"

namespace ortrain {
namespace {

/// The encoder's inputs for one example, with no more padding than the model asks for.
Feeds source_of(const Examples& examples, int64_t row) {
    Lengths lengths;
    for (const std::vector<int32_t>& all : examples.data->lengths()) lengths.push_back(all[row]);
    Feeds feeds;
    for (const Field& field : std::span(examples.fields).first(examples.inputs.size())) {
        if (field.name().starts_with(decoder_prefix)) continue;
        const Tensor& tensor = feeds[field.name()] = Tensor(field.dtype(), field.batch_shape(1, lengths));
        field.gather({{&row, 1}, lengths}, tensor.bytes());
    }
    return feeds;
}

/// With the likeliest token each time.
Names transcribe(const Examples& examples, const std::string& preprocessing,
                 const ProviderOptions& provider) {
    const TextState text = *Preprocessing::parse(preprocessing).text;
    Generator generator(*examples.task, text, Tokenizer::parse(text.tokenizer),
                        {.max_new_tokens = text.max_length - 1, .temperature = 0}, 0, provider);
    const Tokenizer::Ids& opening = examples.data->originals<Transcripts>()->opening;
    Names texts;
    for (int64_t row = 0; row < examples.data->examples(); ++row)
        texts.emplace_back(trimmed(generator.transcribe(source_of(examples, row), opening)));
    return texts;
}

}  // namespace

std::string transcripts_of(const TaskPtr& task, const PlanOptions& options, const Log& log) {
    ExampleReader reader(task, options.sizes, options.format, false);
    const Examples examples = reader.read(options.data, DataUse::HeldOut, log);
    const Dataset& data = *examples.data;
    if (!data.originals<Transcripts>())
        throw bad_input("{} holds arrays, but transcripts are written for files; name those", data.source());
    const Names texts = transcribe(examples, reader.preprocessing(), options.provider);
    std::string table = format_csv_row({"example", "text"});
    for (int64_t row = 0; row < data.examples(); ++row)
        table += format_csv_row({spreadsheet_text(data.example_name(row)), spreadsheet_text(texts[row])});
    return table;
}

Evaluation with_error_rates(Evaluation evaluation, const TrainingPlan& plan) {
    const Examples& examples = plan.inference()->examples;
    const auto* right = examples.data->originals<Transcripts>();
    if (!right) return evaluation;
    const Names texts = transcribe(examples, plan.options().format.preprocessing, plan.options().provider);
    ErrorCounts counts;
    for (size_t row = 0; row < texts.size(); ++row)
        counts.add(as_spoken(right->texts[row]), as_spoken(texts[row]));
    counts.report(evaluation);
    return evaluation;
}

}  // namespace ortrain
