#include "data/dataset.h"
#include "data/questions.h"
#include "metrics/metric.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

/// In lower case, without ASCII's punctuation and English articles.
Names words_of(std::string_view answer) {
    static const text::Pattern gap =
        text::regex(R"((?<![\p{L}\p{N}])(?:an?|the)(?![\p{L}\p{N}])|\p{White_Space})");
    std::string plain = text::lowercase(answer);
    std::erase_if(plain, [](uint8_t byte) { return byte < 0x80 && text::is_punctuation(byte); });
    Names words;
    text::partition(plain, gap, [&](std::string_view part, bool is_gap) {
        if (!is_gap) words.emplace_back(part);
    });
    return words;
}

double f1_of(Names given, Names right) {
    if (given == right) return 1;
    std::ranges::sort(given);
    std::ranges::sort(right);
    Names shared;
    std::ranges::set_intersection(given, right, std::back_inserter(shared));
    return 2.0 * std::ssize(shared) / (std::ssize(given) + std::ssize(right));
}

/// SQuAD's scores, each against the right answer that suits it best (Rajpurkar et al., 2016).
class AnswerOverlap final : public KeptRows {
public:
    static constexpr auto percent = ScoreKind::Scale::Percent;
    static constexpr std::array scores{
        ScoreKind{"exact-match", "exact match", ScoreKind::Goal::Higher, percent},
        ScoreKind{"f1", "F1", ScoreKind::Goal::Higher, percent}};

    /// A task offers "best_answers", with the columns that Questions takes.
    static Values observe(const Head& head) {
        return head.offers.contains("best_answers") ? Values{head.offers.at("best_answers")} : Values();
    }

    void begin(const Dataset& data) override { questions_ = data.originals<Questions>(); }

    void report(Evaluation& evaluation) const override {
        if (!questions_) return;
        const std::vector<Questions::Answer> answers = questions_->answers_from(matrix(), examples());
        double matches = 0;
        double f1 = 0;
        for (const Questions::Answer& answer : answers) {
            const Names given = words_of(answer.text);
            const std::vector<Names> right = right_answers(answer.question);
            matches += std::ranges::count(right, given) > 0 ? 1 : 0;
            double best = 0;
            for (const Names& each : right) best = std::max(best, f1_of(given, each));
            f1 += best;
        }
        evaluation.scores.push_back({&scores.front(), matches / std::ssize(answers)});
        evaluation.scores.push_back({&scores.back(), f1 / std::ssize(answers)});
    }

private:
    /// Where there is none, the right one has no words.
    std::vector<Names> right_answers(size_t question) const {
        std::vector<Names> right;
        for (const std::string& answer : questions_->questions[question].answers)
            right.push_back(words_of(answer));
        std::erase(right, Names());
        if (right.empty()) right.emplace_back();
        return right;
    }

    const Questions* questions_ = nullptr;
};

}  // namespace

extern const MetricKind answer_overlap_metric = MetricKind::of<AnswerOverlap>();

}  // namespace ortrain
