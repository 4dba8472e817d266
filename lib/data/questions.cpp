#include "data/questions.h"

#include <cmath>

#include "data/words.h"

namespace ortrain {

std::vector<Questions::Answer> Questions::answers_from(const Tensor& rows,
                                                       std::span<const int64_t> examples) const {
    const auto row = [&](size_t i) { return rows.elements<const float>().subspan(i * Columns, Columns); };
    const auto text_of = [&](size_t i) {
        const Window& window = windows[examples[i]];
        const Context& context = contexts[questions[window.question].context];
        // Logits that are not numbers may choose any place.
        const auto span_at = [&](Column column) {
            const int64_t token = static_cast<int64_t>(row(i)[column]) + window.shift;
            return context.spans[std::clamp<int64_t>(token, 0, std::ssize(context.spans) - 1)];
        };
        const size_t begin = span_at(First).begin;
        return trimmed(
            std::string_view(context.text).substr(begin, std::max(span_at(Last).end, begin) - begin));
    };
    std::vector<Answer> answers;
    for (size_t i = 0; i < examples.size();) {
        const size_t question = windows[examples[i]].question;
        size_t best = i;
        size_t surest = i;  // that there is an answer
        for (; i < examples.size() && windows[examples[i]].question == question; ++i) {
            if (row(i)[Score] > row(best)[Score]) best = i;
            if (row(i)[ScoreOfNone] < row(surest)[ScoreOfNone]) surest = i;
        }
        if (row(surest)[ScoreOfNone] > row(best)[Score]) {
            answers.push_back({question, {}, std::exp(row(surest)[ScoreOfNone] - row(surest)[LogTotal])});
        } else {
            answers.push_back({question, text_of(best), std::exp(row(best)[Score] - row(best)[LogTotal])});
        }
    }
    return answers;
}

}  // namespace ortrain
