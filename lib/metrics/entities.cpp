#include "metrics/entities.h"

#include "data/dataset.h"
#include "metrics/metric.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// One of IOB, IOE, IOBES or BILOU.
struct ChunkTag {
    bool is_outside = true;
    bool may_continue = false;  ///< the entity of the word before
    bool may_go_on = false;     ///< into the next word
    std::string type;

    static std::optional<ChunkTag> parse(std::string_view name) {
        if (name == "O") return ChunkTag();
        const auto starts_with = [&](std::string_view letters) {
            return letters.find(name[0]) != std::string_view::npos;
        };
        if (name.empty() || !starts_with("BIELSU") || (name.size() > 1 && name[1] != '-' && name[1] != '_'))
            return std::nullopt;
        return ChunkTag{false, starts_with("IEL"), starts_with("BI"),
                        std::string(name.substr(std::min<size_t>(name.size(), 2)))};
    }
};

struct Entity {
    size_t begin;
    size_t end;
    std::string_view type;

    auto operator<=>(const Entity&) const = default;
};

/// Collects the entities of a run of words, as conlleval and seqeval do: a tag that continues nothing starts
/// one.
class Chunker {
public:
    void add(const ChunkTag& tag) {
        if (is_open_ && tag.may_continue && tag.type == entities_.back().type) {
            ++entities_.back().end;
        } else if (!tag.is_outside) {
            entities_.push_back({words_, words_ + 1, tag.type});
        }
        is_open_ = tag.may_go_on;
        ++words_;
    }

    void end_sentence() { is_open_ = false; }
    const std::vector<Entity>& entities() const { return entities_; }

private:
    std::vector<Entity> entities_;
    size_t words_ = 0;
    bool is_open_ = false;
};

/// An entity is found if its first word, its last word and its type are all right.
class EntityF1 final : public KeptRows {
public:
    static constexpr auto percent = ScoreKind::Scale::Percent;
    static constexpr std::array scores{ScoreKind{"entity-f1", "entity F1", ScoreKind::Goal::Higher, percent},
                                       ScoreKind{"precision", "precision", ScoreKind::Goal::Higher, percent},
                                       ScoreKind{"recall", "recall", ScoreKind::Goal::Higher, percent}};

    /// A task offers "chosen_tags" and "actual_tags", [N, words]. The latter are negative where there is no
    /// word.
    static Values observe(const Head& head) {
        if (!head.offers.contains("chosen_tags")) return {};
        return {cast(concat({head.offers.at("chosen_tags"), head.offers.at("actual_tags")}, 1), DType::F32)};
    }

    void begin(const Dataset& data) override {
        if (!are_entity_tags(data.class_names())) return;
        data_ = &data;
        for (const std::string& name : data.class_names()) tags_.push_back(*ChunkTag::parse(name));
    }

    void report(Evaluation& evaluation) const override {
        if (!data_) return;
        const auto [chosen, actual] = chunks();
        std::vector<Entity> found;
        std::ranges::set_intersection(chosen.entities(), actual.entities(), std::back_inserter(found));
        const auto add = [&](const ScoreKind& kind, double total) {
            evaluation.scores.push_back({&kind, found.empty() ? 0 : std::ssize(found) / total});
        };
        add(scores[0], (std::ssize(chosen.entities()) + std::ssize(actual.entities())) / 2.0);
        add(scores[1], std::ssize(chosen.entities()));
        add(scores[2], std::ssize(actual.entities()));
    }

private:
    /// The chosen ones and the actual ones. An entity runs on from one window of a sentence into the next.
    std::array<Chunker, 2> chunks() const {
        const Tensor all = matrix();
        const std::vector<int64_t> rows = examples();
        const int64_t words = all.shape()[1] / 2;
        std::array<Chunker, 2> sides;
        for (size_t i = 0; i < rows.size(); ++i) {
            const std::span row = all.elements<const float>().subspan(i * 2 * words, 2 * words);
            for (size_t side = 0; side < sides.size(); ++side) {
                if (i == 0 || data_->record_of(rows[i]) != data_->record_of(rows[i - 1]))
                    sides[side].end_sentence();
                for (int64_t word = 0; word < words; ++word) {
                    if (row[words + word] >= 0)
                        sides[side].add(tags_.at(static_cast<size_t>(row[side * words + word])));
                }
            }
        }
        return sides;
    }

    const Dataset* data_ = nullptr;
    std::vector<ChunkTag> tags_;
};

}  // namespace

bool are_entity_tags(std::span<const std::string> names) {
    return !names.empty() && std::ranges::all_of(names, [](const std::string& name) {
        return ChunkTag::parse(name).has_value();
    });
}

extern const MetricKind entity_f1_metric = MetricKind::of<EntityF1>();

}  // namespace ortrain
