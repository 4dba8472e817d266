#include "metrics/error_rates.h"

#include <numeric>
#include <ranges>

#include "data/dataset.h"
#include "data/encoders/alphabet.h"
#include "metrics/metric.h"
#include "text/unicode.h"

namespace ortrain {
namespace {

/// Levenshtein's.
template <class Sequence>
double edit_distance(const Sequence& a, const Sequence& b) {
    std::vector<int> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const auto& item : a) {
        int diagonal = row[0]++;
        for (size_t at = 0; at < b.size(); ++at) {
            const int replaced = diagonal + (item == b[at] ? 0 : 1);
            diagonal = row[at + 1];
            row[at + 1] = std::min({replaced, diagonal + 1, row[at] + 1});
        }
    }
    return row.back();
}

struct Spelling {
    explicit Spelling(std::string_view text) {
        for (const auto range : std::views::split(text, ' ')) {
            if (range.empty()) continue;
            if (!words.empty()) characters += ' ';
            const std::string_view word = words.emplace_back(range.begin(), range.end());
            for (size_t at = 0; at < word.size();) characters += text::next_character(word, at);
        }
    }

    std::vector<std::string_view> words;
    std::u32string characters;
};

class ErrorRates final : public Metric {
public:
    static constexpr std::array scores{
        ScoreKind{"wer", "WER", ScoreKind::Goal::Lower, ScoreKind::Scale::Percent},
        ScoreKind{"cer", "CER", ScoreKind::Goal::Lower, ScoreKind::Scale::Percent}};

    /// A task offers "best_path", with the likeliest class of each frame.
    static Values observe(const Head& head) {
        return head.offers.contains("best_path") ? Values{head.offers.at("best_path"), head.labels}
                                                 : Values();
    }

    void begin(const Dataset& data) override { alphabet_ = data.originals<Alphabet>(); }

    void update(const Observation& batch) override {
        for (int64_t example = 0; alphabet_ && example < batch.tensors.front().shape().front(); ++example) {
            const auto row_of = [&](const Tensor& all) {
                return all.elements<const int64_t>().subspan(example * all.shape().back(),
                                                             all.shape().back());
            };
            const std::span path = row_of(batch.tensors[0]);
            counts_.add(alphabet_->decode(row_of(batch.tensors[1])),
                        alphabet_->decode_path({path.begin(), path.end()}), batch.times);
        }
    }

    void merge(World& world) override { world.sum(counts_.sums); }
    void report(Evaluation& evaluation) const override { counts_.report(evaluation); }

private:
    const Alphabet* alphabet_ = nullptr;
    ErrorCounts counts_;
};

}  // namespace

void ErrorCounts::add(std::string_view right, std::string_view given, double times) {
    const Spelling wanted(right);
    const Spelling got(given);
    sums[0] += times * edit_distance(wanted.words, got.words);
    sums[1] += times * static_cast<double>(wanted.words.size());
    sums[2] += times * edit_distance(wanted.characters, got.characters);
    sums[3] += times * static_cast<double>(wanted.characters.size());
}

void ErrorCounts::report(Evaluation& evaluation) const {
    if (sums[1] < 0.5) return;
    evaluation.scores.push_back({&ErrorRates::scores.front(), std::max(sums[0], 0.0) / sums[1]});
    evaluation.scores.push_back({&ErrorRates::scores.back(), std::max(sums[2], 0.0) / sums[3]});
}

extern const MetricKind error_rates_metric = MetricKind::of<ErrorRates>();

}  // namespace ortrain
