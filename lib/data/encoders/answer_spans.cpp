#include "data/encoders/answer_spans.h"

#include <fmt/ranges.h>

#include "data/encoders/windows.h"
#include "data/questions.h"
#include "data/sources/squad_records.h"
#include "data/words.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

using text::Span;

constexpr int32_t no_label = -100;

/// The columns that the flags, or else the training, put in the place of the usual ones.
std::map<size_t, std::string_view> renamed_columns(const Records& records, Reading& reading) {
    std::map<size_t, std::string_view> renamed;
    const auto rename = [&](std::string_view flag, const Names& given, Names& trained,
                            std::initializer_list<std::string_view> roles) {
        if (given.size() > roles.size() || (flag == "--text-column" && given.size() == 1))
            throw bad_input("{} names the {}, in that order; give it for each", flag,
                            fmt::join(roles, " and the "));
        if (!given.empty()) trained = given;
        for (size_t i = 0; i < std::min(trained.size(), roles.size()); ++i) {
            const auto column = given.empty() ? records.find(trained[i]) : records.require(given[i], flag);
            if (column) renamed[*column] = std::data(roles)[i];
        }
    };
    rename("--text-column", reading.options.text_columns, reading.settled.text->columns,
           {"question", "context"});
    if (reading.wants_labels())
        rename("--label-column", reading.options.label_columns, reading.settled.label_columns,
               {"answers.text", "answers.answer_start"});
    return renamed;
}

/// Where the character of that number starts, if the text has so many.
std::optional<size_t> byte_of_character(std::string_view text, int64_t number) {
    size_t at = 0;
    for (; number > 0 && at < text.size(); --number) text::next_character(text, at);
    return number == 0 ? std::optional(at) : std::nullopt;
}

/// In bytes, without the spaces round it. An answer that comes once needs no start.
Span locate(const SquadRecord::Answer& answer, std::string_view context) {
    const std::string_view core = trimmed(answer.text);
    if (core.empty()) throw bad_input("an answer is empty; leave it out");
    const size_t first = context.find(core);
    if (first == std::string_view::npos)
        throw bad_input("the answer {} is not in the context; spell it as the context does",
                        shown(answer.text));
    if (answer.start.empty()) {
        if (context.rfind(core) == first) return {first, first + core.size()};
        throw bad_input("the answer {} comes more than once in the context; give its answer_start",
                        shown(core));
    }
    const std::optional<int64_t> start = read_whole_number(answer.start);
    if (!start) throw bad_input("answer_start is {}; give a whole number", shown(answer.start));
    const size_t at = byte_of_character(context, *start).value_or(context.size());
    for (const size_t begin : {at + (core.data() - answer.text.data()), at}) {
        if (begin < context.size() && context.substr(begin).starts_with(core))
            return {begin, begin + core.size()};
    }
    const std::string_view there = context.substr(at);
    throw bad_input(
        "the answer {} is not at its answer_start, {}, where the context has {}; it first comes at {}. Count "
        "characters from 0, not bytes",
        shown(answer.text), *start,
        shown(there.substr(0, byte_of_character(there, text::count_characters(core)).value_or(there.size()))),
        text::count_characters(context.substr(0, first)));
}

/// The tokens that share a byte with that part of their text.
Span tokens_over(std::span<const Span> spans, Span part) {
    const auto first = std::ranges::upper_bound(spans, part.begin, {}, &Span::end);
    const auto end = std::ranges::lower_bound(spans, part.end, {}, &Span::begin);
    if (first >= end)
        throw bad_input("the tokenizer drops all of the answer; choose another, or drop the record");
    return {static_cast<size_t>(first - spans.begin()), static_cast<size_t>(end - spans.begin())};
}

class SpanEncoder {
public:
    SpanEncoder(std::optional<int64_t> overlap, Reading& reading)
        : reading_(reading), windows_(reading), room_(windows_.room(true)), overlap_(overlap) {
        // A question may take half of the room.
        if (const int64_t most = room_ - room_ / 2 - 1; overlap > most) {
            throw bad_input(
                "--window-overlap is {}, but windows of {} tokens allow {}; lower it, or raise --max-length",
                *overlap, windows_.max_length(), most);
        }
    }

    void add(const SquadRecord& record);
    void finish();

private:
    std::vector<Tokenizer::Token> tokens_of(std::string_view text) const {
        return windows_.tokenizer().tokens(text, std::array{Span{0, text.size()}});
    }

    void take_context(std::string_view text);
    std::optional<Span> take_answers(const SquadRecord& record);
    std::vector<Span> windows_for(size_t question_length) const;
    int64_t add_window(const Tokenizer::Ids& question, Span window);

    Reading& reading_;
    Windows windows_;
    size_t room_;
    std::optional<int64_t> overlap_;

    Questions originals_;
    Tokenizer::Ids context_ids_;  ///< of the last context
    std::array<std::vector<int32_t>, 2> positions_;
    int64_t cut_questions_ = 0;
    int64_t unanswerable_ = 0;
    Names too_long_;  ///< the questions whose answers no window holds
};

/// Questions about one context mostly follow each other.
void SpanEncoder::take_context(std::string_view text) {
    if (!originals_.contexts.empty() && originals_.contexts.back().text == text) return;
    Questions::Context& context = originals_.contexts.emplace_back(std::string(text));
    context_ids_.clear();
    for (const auto& [id, span] : tokens_of(text)) {
        context_ids_.push_back(id);
        context.spans.push_back(span);
    }
    if (context_ids_.empty()) throw bad_input("the context has no tokens; fill it in, or drop the record");
    reading_.contents.lazy_bytes += text.size() + context.spans.capacity() * sizeof(Span);
}

/// Returns the tokens of the first, which is the one that is learnt.
std::optional<Span> SpanEncoder::take_answers(const SquadRecord& record) {
    if (!record.answers && originals_.questions.size() == 1) reading_.lack_labels();
    if (!reading_.wants_labels()) return std::nullopt;
    if (!record.answers)
        throw bad_input(
            "it has no 'answers'; give their 'text' and 'answer_start', or an empty list if there is none");
    std::optional<Span> first;
    for (const SquadRecord::Answer& answer : *record.answers) {
        // The others only score, for which their text is enough.
        if (!first || !answer.start.empty()) {
            const Span bytes = locate(answer, record.context);
            if (!first) first = tokens_over(originals_.contexts.back().spans, bytes);
        }
        originals_.questions.back().answers.emplace_back(answer.text);
    }
    unanswerable_ += first ? 0 : 1;
    return first;
}

std::vector<Span> SpanEncoder::windows_for(size_t question_length) const {
    const size_t length = room_ - question_length;
    const size_t overlap = overlap_.value_or(std::min<size_t>(windows_.max_length() / 4, length / 2));
    std::vector<Span> windows;
    for (size_t begin = 0; windows.empty() || windows.back().end < context_ids_.size();
         begin += length - overlap)
        windows.push_back({begin, std::min(begin + length, context_ids_.size())});
    return windows;
}

/// Returns its Window::shift.
int64_t SpanEncoder::add_window(const Tokenizer::Ids& question, Span window) {
    const Tokenizer& tokenizer = windows_.tokenizer();
    const Tokenizer::Encoding encoding = tokenizer.frame(
        question, Tokenizer::Ids(context_ids_.begin() + window.begin, context_ids_.begin() + window.end),
        windows_.max_length());
    const Span place = tokenizer.places(question.size(), window.size(), windows_.max_length())[1];
    if (place.size() != window.size())
        throw bad_input("the tokenizer frames no pair of texts; use the model's own");
    std::vector<int32_t> in_context(encoding.ids.size());
    std::fill_n(in_context.begin() + place.begin, place.size(), 1);
    windows_.add(encoding, in_context);
    const int64_t shift = static_cast<int64_t>(window.begin) - static_cast<int64_t>(place.begin);
    originals_.windows.push_back({originals_.questions.size() - 1, shift});
    return shift;
}

void SpanEncoder::add(const SquadRecord& record) {
    take_context(record.context);
    originals_.questions.push_back({record.name, originals_.contexts.size() - 1});
    const std::optional<Span> answer = take_answers(record);

    Tokenizer::Ids question;
    for (const Tokenizer::Token& token : tokens_of(trimmed(record.question))) question.push_back(token.id);
    if (question.size() > room_ / 2 && question.size() + context_ids_.size() > room_) {
        question.resize(room_ / 2);
        ++cut_questions_;
    }
    const std::vector<Span> windows = windows_for(question.size());
    const auto holds_answer = [&](Span window) {
        return answer && window.begin <= answer->begin && answer->end <= window.end;
    };
    // Its windows would otherwise all teach that there is no answer.
    const bool is_too_long = answer && std::ranges::none_of(windows, holds_answer);
    if (is_too_long) too_long_.push_back(record.name);

    windows_.begin_record(record.line);
    for (const Span window : windows) {
        const int64_t shift = add_window(question, window);
        const int32_t elsewhere = is_too_long ? no_label : 0;
        positions_[0].push_back(holds_answer(window) ? answer->begin - shift : elsewhere);
        positions_[1].push_back(holds_answer(window) ? answer->end - 1 - shift : elsewhere);
    }
}

void SpanEncoder::finish() {
    windows_.finish("question", in_context_field, 0);
    if (cut_questions_ > 0)
        reading_.note("questions that are cut to {} tokens, half of a window: {}", room_ / 2, cut_questions_);
    if (unanswerable_ > 0)
        reading_.note("{} of {} have no answer", unanswerable_,
                      counted(std::ssize(originals_.questions), "question"));
    if (!too_long_.empty()) {
        reading_.warn(
            "the loss leaves out answers that lie in no one window: {}; raise --window-overlap or "
            "--max-length",
            listed(too_long_));
    }
    Contents& contents = reading_.contents;
    for (size_t i = 0; reading_.wants_labels() && i < positions_.size(); ++i)
        contents.arrays[answer_fields[i]] = Tensor::of({std::ssize(positions_[i])}, positions_[i]);
    constexpr int64_t bytes_per_question = 256;
    contents.lazy_bytes += bytes_per_question * std::ssize(originals_.questions);
    originals_.teach_to_abstain = reading_.use == DataUse::Training && unanswerable_ > 0;
    contents.originals = std::move(originals_);
}

}  // namespace

void encode_answer_spans(const Records& records, std::optional<int64_t> overlap, Reading& reading) {
    SpanEncoder encoder(overlap, reading);
    scan_squad(records, renamed_columns(records, reading),
               [&](const SquadRecord& record) { encoder.add(record); });
    encoder.finish();
}

}  // namespace ortrain
