#include <numeric>
#include <unordered_map>

#include "base/parallel.h"
#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

using Embedding = std::span<const float>;

/// In lanes, so that it vectorises without reordering a sum.
float dot(Embedding a, Embedding b) {
    constexpr size_t lanes = 16;
    std::array<float, lanes> sums{};
    size_t i = 0;
    for (; i + lanes <= a.size(); i += lanes) {
        for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
    }
    return std::inner_product(a.begin() + i, a.end(), b.begin() + i,
                              std::accumulate(sums.begin(), sums.end(), 0.F));
}

/// Where each query's own document comes among all the distinct documents of the data, by their similarity.
class Retrieval final : public KeptRows {
public:
    static constexpr auto percent = ScoreKind::Scale::Percent;
    static constexpr std::array cutoffs{1, 5, 10};
    static constexpr std::array scores{ScoreKind{"recall@1", "recall@1", ScoreKind::Goal::Higher, percent},
                                       ScoreKind{"recall@5", "recall@5", ScoreKind::Goal::Higher, percent},
                                       ScoreKind{"recall@10", "recall@10", ScoreKind::Goal::Higher, percent},
                                       ScoreKind{"mrr", "MRR"}};

    /// A task offers "queries" [N, D], "documents" [N, K, D], of which the first is the query's own, and
    /// "document_ids" [N, K], which are equal for equal documents, or negative where that is not known.
    static Values observe(const Head& head) {
        if (!head.offers.contains("queries")) return {};
        const auto offer = [&](const char* name) { return cast(head.offers.at(name), DType::F32); };
        return {concat({offer("document_ids"), offer("queries"), flatten(offer("documents"), 1, 3)}, 1)};
    }

    explicit Retrieval(const Head& head)
        : per_query_(head.offers.at("documents").dim(1).constant()),
          width_(head.offers.at("documents").dim(2).constant()) {}

    void report(Evaluation& evaluation) const override {
        const std::vector<int64_t> ranks = ranks_in(matrix());
        const auto add = [&](const ScoreKind& kind, double sum) {
            evaluation.scores.push_back({&kind, sum / std::ssize(ranks)});
        };
        for (size_t i = 0; i < cutoffs.size(); ++i)
            add(scores[i], std::ranges::count_if(ranks, [&](int64_t rank) { return rank <= cutoffs[i]; }));
        add(scores.back(), std::accumulate(ranks.begin(), ranks.end(), 0.0,
                                           [](double sum, int64_t rank) { return sum + 1.0 / rank; }));
    }

private:
    /// From 1. A tie counts against the query, or a model that gives one embedding for all would be perfect.
    std::vector<int64_t> ranks_in(const Tensor& all) const {
        const int64_t queries = all.shape()[0];
        const auto row = [&](int64_t query) {
            return all.elements<const float>().subspan(query * all.shape()[1]);
        };
        const auto embedding = [&](int64_t query, int64_t place) {
            return row(query).subspan(per_query_ + place * width_, width_);
        };
        const auto id_of = [&](int64_t i) {
            const auto id = static_cast<int64_t>(row(i / per_query_)[i % per_query_]);
            return id < 0 ? -1 - i : id;
        };
        std::unordered_map<int64_t, size_t> place_of_id;
        std::vector<Embedding> documents;
        for (int64_t i = 0; i < queries * per_query_; ++i) {
            if (place_of_id.try_emplace(id_of(i), documents.size()).second)
                documents.push_back(embedding(i / per_query_, 1 + i % per_query_));
        }
        std::vector<int64_t> ranks(queries);
        in_parallel(queries, 0, [&](int64_t query) {
            const Embedding asked = embedding(query, 0);
            const float own = dot(asked, documents[place_of_id.at(id_of(query * per_query_))]);
            ranks[query] = std::ssize(documents) - std::ranges::count_if(documents, [&](Embedding other) {
                               return dot(asked, other) < own;
                           });
        });
        return ranks;
    }

    int64_t per_query_;
    int64_t width_;
};

}  // namespace

extern const MetricKind retrieval_metric = MetricKind::of<Retrieval>();

}  // namespace ortrain
