#include "transform/tokens/token_order.h"

#include <algorithm>
#include <cstring>

namespace ortrain {
namespace {

struct Reach {
    float first;
    float last;
    float is_plain;
};

class Orderer {
public:
    explicit Orderer(const TokenSurvey<Tensor>& survey)
        : survey_(survey), examples_(survey.is_read.shape()[0]), length_(survey.is_read.shape()[1]) {}

    TokenOrder run() const {
        TokenOrder order{.places = std::vector<int64_t>(examples_ * length_)};
        for (int64_t example = 0; example < examples_; ++example) order.spans.push_back(span_of(example));
        if (survey_.traits) share_prefixes(order.spans);
        const int64_t* previous = nullptr;
        for (const auto [example, begin, own, end] : order.spans) {
            int64_t* places = &order.places[example * length_];
            for (int64_t position = begin; position < own; ++position) places[position] = previous[position];
            for (int64_t position = own; position < end; ++position) {
                places[position] = std::ssize(order.sources);
                order.sources.push_back(example * length_ + position);
            }
            previous = places;
        }
        return order;
    }

private:
    /// Over all attentions.
    Reach reach_of(int64_t example, int64_t position) const {
        const auto own = static_cast<float>(position);
        Reach all{own, own, 1};
        for (const Tensor& reaches : survey_.reaches) {
            const float* each = &reaches.elements<const float>()[3 * (example * length_ + position)];
            all = {std::min(all.first, each[0]), std::max(all.last, each[1]), all.is_plain * each[2]};
        }
        return all;
    }

    /// The least stretch that holds every token that is read, and all that its tokens see.
    Span span_of(int64_t example) const {
        const std::span is_read = survey_.is_read.elements<const bool>().subspan(example * length_, length_);
        int64_t begin = std::ranges::find(is_read, true) - is_read.begin();
        int64_t end = is_read.rend() - std::find(is_read.rbegin(), is_read.rend(), true);
        if (end == 0) return {example};
        for (int64_t low = begin, high = begin; low > begin || high < end;) {
            const Reach reach = reach_of(example, high < end ? high++ : --low);
            begin = std::min(begin, static_cast<int64_t>(reach.first));
            end = std::max(end, static_cast<int64_t>(reach.last) + 1);
        }
        return {example, begin, begin, end};
    }

    /// As memcmp does.
    int compare(int64_t a, int64_t b, int64_t position) const {
        for (const std::vector<Tensor>* tensors : {&*survey_.traits, &survey_.reaches}) {
            for (const Tensor& tensor : *tensors) {
                const size_t bytes = tensor.bytes().size() / (examples_ * length_);
                const auto of = [&](int64_t example) {
                    return &tensor.bytes()[(example * length_ + position) * bytes];
                };
                if (const int order = std::memcmp(of(a), of(b), bytes); order != 0) return order;
            }
        }
        return 0;
    }

    /// Where two spans that begin together first differ, or one ends.
    int64_t fork_of(const Span& a, const Span& b) const {
        int64_t position = a.begin;
        while (position < std::min(a.end, b.end) && compare(a.example, b.example, position) == 0) ++position;
        return position;
    }

    /// In lexicographic order, an example has the most in common with the one before it.
    void share_prefixes(std::vector<Span>& spans) const {
        std::ranges::stable_sort(spans, [&](const Span& a, const Span& b) {
            if (a.begin != b.begin) return a.begin < b.begin;
            const int64_t fork = fork_of(a, b);
            return fork < std::min(a.end, b.end) ? compare(a.example, b.example, fork) < 0 : a.end < b.end;
        });
        for (size_t i = 1; i < spans.size(); ++i) {
            Span& span = spans[i];
            const int64_t fork = span.begin == spans[i - 1].begin ? fork_of(spans[i - 1], span) : span.begin;
            for (int64_t position = span.begin, seen = 0; position < fork; ++position) {
                const Reach reach = reach_of(span.example, position);
                if (reach.is_plain == 0) break;
                seen = std::max(seen, static_cast<int64_t>(reach.last));
                if (seen == position) span.own = position + 1;
            }
        }
    }

    const TokenSurvey<Tensor>& survey_;
    int64_t examples_;
    int64_t length_;
};

}  // namespace

TokenOrder order_tokens(const TokenSurvey<Tensor>& survey) { return Orderer(survey).run(); }

}  // namespace ortrain
