#include "commands/generate.h"

#include "base/csv.h"
#include "commands/open_task.h"
#include "data/encoders/chat.h"
#include "data/encoders/token_arrays.h"
#include "data/encoders/tokenizer_files.h"
#include "engine/options.h"
#include "inputs/reading.h"
#include "model/provenance.h"
#include "tasks/seq2seq.h"

namespace ortrain {
namespace {

void refuse_other_tasks(const Task& task) {
    if (transcribes(task.model))
        throw bad_input("{} takes no prompt; use `ortrain predict --data FILE`", task.path.string());
    constexpr std::array<std::string_view, 4> writers{"", "causal-lm", "dpo", "seq2seq"};
    if (std::ranges::count(writers, task.name()) > 0) return;
    throw bad_input("{} is a model for {}, and writes no text; use `ortrain predict`", task.path.string(),
                    task.name());
}

/// As training would have it.
ChatPrompt prompt_for(const Task& task, const GenerateOptions& options, const Reading& reading,
                      const Tokenizer& tokenizer) {
    const TextState& text = *reading.settled.text;
    const bool learnt_plain_pairs = !text.prompt_column.empty() && !text.chat && text.chat_pattern.empty();
    if (!options.is_raw && !learnt_plain_pairs && !has_encoder(task.model)) {
        if (auto chat = chat_prompt(reading.needs.files, text, tokenizer, options.prompt, options.system))
            return *chat;
    }
    if (!options.system.empty())
        throw bad_input("--system needs a chat template, and none is applied here; put its text in --prompt");
    const Tokenizer::Ids ids = tokenizer.encode(options.prompt);
    if (has_encoder(task.model)) return {tokenizer.frame(ids, std::nullopt, INT32_MAX).ids};
    ChatPrompt prompt{tokenizer.opening()};
    if (std::ranges::mismatch(ids, prompt.ids).in2 == prompt.ids.end()) prompt.ids.clear();
    prompt.ids.insert(prompt.ids.end(), ids.begin(), ids.end());
    return prompt;
}

}  // namespace

void declare(OptionSet& options, GenerateOptions& generate) {
    // clang-format off
    options.add("Prompt", {
        single("--prompt", "TEXT", "What the user says, or for a model with no chat template the text to go on from",
               generate.prompt, any_text),
        single("--system", "TEXT", "A system message. Default: the template's own", generate.system, any_text),
        toggle("--raw", "Go on from the prompt as it is, without the chat template", generate.is_raw),
        single("--tokenizer", "FILE", "A tokenizer.json. Default: the one that it was trained with, or that lies beside it",
               generate.tokenizer, any_text),
    });
    // clang-format on
    declare(options, generate.sampling);
    declare(options, generate.provider);
}

bool generate_with_model(const ModelSource& source, const GenerateOptions& options,
                         const Generator::Listener& listener, const Log& log) {
    if (options.prompt.empty()) throw bad_input("there is nothing to answer; add --prompt TEXT");
    const TaskPtr task = open_task(source, {}, {.warn = log.warn});
    refuse_other_tasks(*task);

    DataOptions format;
    format.tokenizer = options.tokenizer;
    Reading reading{DataUse::HeldOut,
                    format,
                    {.labels = DataNeeds::Labels::NextTokens, .files = ModelFiles(task->path)},
                    Preprocessing::parse(stored_preprocessing(*task))};
    const Tokenizer tokenizer = open_tokenizer(reading);
    const ChatPrompt prompt = prompt_for(*task, options, reading, tokenizer);
    Generator generator(*task, *reading.settled.text, tokenizer, options.sampling, std::ssize(prompt.ids),
                        options.provider);
    if (prompt.end_id) generator.stop_at(*prompt.end_id);
    return generator.write(prompt.ids, listener);
}

std::string answers_of(const TaskPtr& task, const PlanOptions& options, const Log& log) {
    ExampleReader reader(task, options.sizes, options.format, false);
    const Dataset data = *reader.read(options.data, DataUse::HeldOut, log).data;
    const auto* sources = data.originals<Tokens>();
    if (!sources)
        throw bad_input("{} holds arrays, but answers are written for texts; give a table", data.source());

    const TextState text = *Preprocessing::parse(reader.preprocessing()).text;
    Generator generator(*task, text, Tokenizer::parse(text.tokenizer),
                        {.max_new_tokens = text.max_length, .temperature = 0}, 0, options.provider);
    std::string table = format_csv_row({"example", "text"});
    for (int64_t row = 0; row < data.examples(); ++row) {
        std::string answer;
        generator.write(sources->ids(row), [&](std::string_view piece) { answer += piece; });
        table += format_csv_row({data.example_name(row), spreadsheet_text(answer)});
    }
    return table;
}

}  // namespace ortrain
