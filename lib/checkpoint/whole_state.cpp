#include "checkpoint/whole_state.h"

#include "formats/elements.h"
#include "model/model_hash.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

/// The part of a whole tensor that is this rank's.
std::span<std::byte> own_bytes(const Tensor& whole, const DataParallel& parallel) {
    const auto [first, count] = parallel.share_of(whole.size());
    return whole.bytes().subspan(first * size_of(whole.dtype()), count * size_of(whole.dtype()));
}

std::optional<Tensor> used_rows_of(const StepRecipe& recipe, const std::string& weight) {
    for (const StepRecipe::Trained& each : recipe.trained) {
        if (each.used && label_of(each.parameter) == weight)
            return made_by<op::Constant>(each.used->rows())->value;
    }
    return std::nullopt;
}

/// The whole table would take the memory that leaving its rows out has saved.
void spread_rows(const Tensor& own, const StateEntry& entry, const std::function<void(const Tensor&)>& take) {
    const std::span rows = entry.rows->elements<const int64_t>();
    const int64_t width = std::ssize(own.bytes()) / std::ssize(rows);
    const int64_t bytes = width * entry.shape.front();
    for (int64_t start = 0; start < bytes; start += hashed_piece_bytes) {
        const int64_t end = std::min(start + hashed_piece_bytes, bytes);
        const Tensor piece(DType::U8, {end - start});
        for (auto row = std::ranges::lower_bound(rows, start / width);
             row != rows.end() && *row * width < end; ++row) {
            const int64_t first = std::max(*row * width, start);
            const int64_t count = std::min((*row + 1) * width, end) - first;
            std::copy_n(&own.bytes()[(row - rows.begin()) * width + first - *row * width], count,
                        &piece.bytes()[first - start]);
        }
        take(piece);
    }
}

Tensor picked_rows(const Tensor& whole, const Tensor& rows) {
    constexpr int64_t rows_between_evictions = 16;
    Extents shape = whole.shape();
    const int64_t width = std::ssize(whole.bytes()) / std::exchange(shape.front(), rows.size());
    Tensor picked(whole.dtype(), shape);
    for (int64_t i = 0; i < rows.size(); ++i) {
        std::copy_n(&whole.bytes()[rows.integer(i) * width], width, &picked.bytes()[i * width]);
        if ((rows.size() - 1 - i) % rows_between_evictions == 0) whole.evict();
    }
    return picked;
}

}  // namespace

std::vector<StateEntry> state_entries(const ProgramCache& programs) {
    std::map<std::string, Extents> shapes;
    for (const Value value : programs.state()) {
        if (made_by<op::Parameter>(value)) shapes[label_of(value)] = to_extents(value.shape());
    }
    std::vector<StateEntry> entries;
    for (const Value value : programs.state()) {
        const std::string& label = label_of(value);
        if (made_by<op::Parameter>(value)) {
            entries.push_back({"weights/" + label, label, value.dtype(), shapes.at(label)});
            continue;
        }
        const std::string weight = label.substr(0, label.rfind('.'));
        if (label == accumulator_name(weight)) continue;
        const bool is_share = programs.recipe().parallel.is_sharded(element_count(shapes.at(weight)));
        const std::optional<Tensor> rows = used_rows_of(programs.recipe(), weight);
        entries.push_back({fmt::format("{}/{}", label.substr(weight.size() + 1), weight), label,
                           value.dtype(), is_share || rows ? shapes.at(weight) : to_extents(value.shape()),
                           is_share, rows});
    }
    std::ranges::sort(entries, {}, &StateEntry::key);
    return entries;
}

void read_whole(const TrainState& state, const StateEntry& entry,
                const std::function<void(const Tensor&)>& take) {
    const Tensor own = state.state(entry.label);
    if (entry.rows) return spread_rows(own, entry, take);
    if (!entry.is_share) return take(own);
    const Tensor whole(entry.dtype, entry.shape);
    const std::span<std::byte> place = own_bytes(whole, state.programs().recipe().parallel);
    std::ranges::copy(own.bytes().first(place.size()), place.begin());
    state.world()->merge(whole.bytes());
    take(whole);
}

void write_whole(TrainState& state, const StateEntry& entry, const Tensor& whole) {
    if (!entry.fits(whole)) {
        throw bad_input("'{}' is {}{}, but the model needs {}{}; use a file that was made for this model",
                        entry.key, whole.dtype(), format_extents(whole.shape()), entry.dtype,
                        format_extents(entry.shape));
    }
    if (entry.rows) return state.set_state(entry.label, picked_rows(whole, *entry.rows));
    if (!entry.is_share) return state.set_state(entry.label, whole);
    const DataParallel& parallel = state.programs().recipe().parallel;
    const Tensor share(whole.dtype(), {parallel.share_size(whole.size())});
    std::ranges::copy(own_bytes(whole, parallel), share.bytes().begin());
    whole.evict();
    state.set_state(entry.label, share);
}

std::map<std::string, Tensor> finite_weights(const TrainState& state, int64_t step) {
    std::map<std::string, Tensor> weights = state.changed_weights();
    for (const auto& [name, tensor] : weights) {
        if (!first_outside(tensor, value_range(tensor.dtype()))) continue;
        throw over_limit("'{}' is not finite after step {}, so no model is written; try a lower --lr", name,
                         step);
    }
    return weights;
}

}  // namespace ortrain
