#include "memory/recompute.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "memory/dependencies.h"
#include "memory/schedule.h"
#include "program/cost.h"
#include "program/fuse.h"
#include "program/merge.h"
#include "program/uses.h"

namespace ortrain {
namespace {

/// Smaller buffers are not worth a kernel.
constexpr int64_t least_bytes = 32 << 10;

constexpr size_t most_kernels = 8;

/// A buffer that lives less long will be fused away or chunked if it is large.
constexpr int fleeting_steps = 5;

/// How to have a buffer at its late readers without keeping it through the peak.
struct Recipe {
    BufferId buffer = -1;
    int before = 0;           ///< the first late reader
    std::set<int> kernels;    ///< to run again just before that
    std::set<BufferId> kept;  ///< what they read that none of them makes
    int64_t saved = 0;        ///< at the peak
    double seconds = 0;

    double merit() const { return saved / seconds; }
};

/// Finds recipes at the peak of one Program, and applies those that do not disturb each other.
class Round {
public:
    explicit Round(Program& program)
        : program_(program),
          uses_(program),
          counts_(buffers_before_gemms(program)),
          steps_(program.kernels.size()) {
        const std::vector<int> order = schedule(program);
        for (int step = 0; step < std::ssize(order); ++step) steps_[order[step]] = step;
        measure();
    }

    int64_t peak_bytes() const { return peak_bytes_; }

    /// Of at most so many kernels, with or without GEMMs among them.
    std::optional<Recipe> recipe_for(BufferId buffer, size_t kernels, bool gemms) const {
        if (!waits_through_peak(buffer)) return std::nullopt;
        Recipe recipe{buffer, *std::ranges::find_if(uses_.readers[buffer],
                                                    [&](int reader) { return is_late(reader); })};
        recipe.saved = bytes_of(buffer);
        const bool found = add_maker(recipe, buffer, kernels, gemms);
        return found && 2 * recipe.saved >= bytes_of(buffer) ? std::optional(recipe) : std::nullopt;
    }

    /// False if an earlier recipe of this round changes what this one counts on, or the other way round.
    bool accept(const Recipe& recipe) {
        if (relied_on_.contains(recipe.buffer) ||
            std::ranges::any_of(recipe.kept, [&](BufferId kept) { return freed_.contains(kept); }))
            return false;
        relied_on_.insert(recipe.kept.begin(), recipe.kept.end());
        freed_.insert(recipe.buffer);
        accepted_.emplace(recipe.before, recipe);
        return true;
    }

    void apply() {
        std::vector<Kernel> kernels;
        std::map<BufferId, BufferId> remade;
        for (int place = 0; place < std::ssize(program_.kernels); ++place) {
            for (auto [entry, end] = accepted_.equal_range(place); entry != end; ++entry) {
                remade[entry->second.buffer] = run_again(entry->second, kernels);
            }
            kernels.push_back(is_late(place) ? reading(program_.kernels[place], remade)
                                             : program_.kernels[place]);
        }
        program_.kernels = std::move(kernels);
        drop_unused(program_);
    }

private:
    int64_t bytes_of(BufferId buffer) const { return program_.buffers[buffer].bytes; }
    bool is_late(int place) const { return steps_[place] > peak_step_; }

    /// Finds each buffer's last step, and the peak.
    void measure() {
        const std::vector<Pinning> pins = pinnings(program_);

        const int steps = static_cast<int>(steps_.size());
        std::vector<int64_t> changes(steps + 2);
        for (size_t buffer = 0; buffer < pins.size(); ++buffer) {
            int first = pins[buffer].from_start ? 0 : steps;
            int last = pins[buffer].to_end ? steps : -1;
            for (const int writer : uses_.writers[buffer]) first = std::min(first, steps_[writer]);
            for (const int reader : uses_.readers[buffer]) last = std::max(last, steps_[reader]);
            last_steps_.push_back(last);
            if (last - first < fleeting_steps || !counts_[buffer]) continue;
            changes[first] += program_.buffers[buffer].bytes;
            changes[last + 1] -= program_.buffers[buffer].bytes;
        }
        std::partial_sum(changes.begin(), changes.end(), changes.begin());
        peak_step_ = static_cast<int>(std::ranges::max_element(changes) - changes.begin());
        peak_bytes_ = changes[peak_step_];
    }

    bool waits_through_peak(BufferId buffer) const {
        const auto at_peak = [&](int reader) { return steps_[reader] == peak_step_; };
        return counts_[buffer] && uses_.is_private(buffer) && bytes_of(buffer) >= least_bytes &&
               steps_[uses_.writers[buffer].front()] < peak_step_ && last_steps_[buffer] > peak_step_ &&
               std::ranges::none_of(uses_.readers[buffer], at_peak);
    }

    bool can_repeat(BufferId buffer, const Recipe& recipe, bool gemms) const {
        if (!uses_.is_private(buffer)) return false;
        const int place = uses_.writers[buffer].front();
        const Kernel& kernel = program_.kernels[place];
        const bool is_cheap = is_map(kernel) || std::holds_alternative<kernel::Random>(kernel.kind);
        const auto changes = [&](const View& input) {
            return uses_.changes_between(input.buffer, place, recipe.before);
        };
        return kernel.outputs.size() == 1 && (is_cheap || gemms) &&
               std::ranges::none_of(kernel.inputs, changes);
    }

    /// An input that would have died before the peak is made again too if it is large, and otherwise kept.
    bool add_maker(Recipe& recipe, BufferId buffer, size_t limit, bool gemms) const {
        if (recipe.kernels.size() == limit || !can_repeat(buffer, recipe, gemms)) return false;
        const int place = uses_.writers[buffer].front();
        recipe.kernels.insert(place);
        recipe.seconds += cost_of(program_.kernels[place]).seconds();
        for (const View& input : program_.kernels[place].inputs) {
            const BufferId needed = input.buffer;
            const bool is_remade =
                uses_.is_private(needed) && recipe.kernels.contains(uses_.writers[needed].front());
            if (is_remade || recipe.kept.contains(needed)) continue;
            const bool would_die = last_steps_[needed] < peak_step_;
            if (would_die && 4 * bytes_of(needed) > bytes_of(recipe.buffer) &&
                add_maker(recipe, needed, limit, gemms))
                continue;
            recipe.kept.insert(needed);
            if (would_die) recipe.saved -= bytes_of(needed);
        }
        return true;
    }

    static Kernel reading(Kernel kernel, const std::map<BufferId, BufferId>& instead) {
        for (View& input : kernel.inputs) {
            if (const auto found = instead.find(input.buffer); found != instead.end())
                input.buffer = found->second;
        }
        return kernel;
    }

    /// Returns the buffer that takes the place of the recipe's.
    BufferId run_again(const Recipe& recipe, std::vector<Kernel>& kernels) {
        std::map<BufferId, BufferId> remade;
        for (const int place : recipe.kernels) {
            BufferId& output =
                kernels.emplace_back(reading(program_.kernels[place], remade)).outputs[0].buffer;
            output = remade[output] = add_buffer_like(program_, output, bytes_of(output));
        }
        return remade.at(recipe.buffer);
    }

    Program& program_;
    Uses uses_;

    /// By buffer. The weights' gradients do not, as they will be short-lived once the updates are fused.
    std::vector<bool> counts_;

    std::vector<int> steps_;       ///< by kernel, in the schedule
    std::vector<int> last_steps_;  ///< by buffer
    int peak_step_ = 0;
    int64_t peak_bytes_ = 0;

    std::multimap<int, Recipe> accepted_;  ///< by where they go
    std::set<BufferId> freed_;
    std::set<BufferId> relied_on_;
};

std::vector<Recipe> recipes_by_merit(const Round& round, const Program& program) {
    std::vector<Recipe> recipes;
    for (BufferId buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
        for (const size_t kernels : {size_t{1}, size_t{2}, size_t{4}, most_kernels}) {
            if (auto recipe = round.recipe_for(buffer, kernels, true)) recipes.push_back(std::move(*recipe));
        }
    }
    // Among equals the earliest, which spares the most steps.
    std::ranges::stable_sort(recipes, std::greater{}, &Recipe::merit);
    return recipes;
}

/// Whether the buffer waits for its late readers through nothing but Maps, as logits do. All of those will
/// take it piece by piece if it is large.
bool is_within_a_stretch(const Program& program, const Recipe& recipe) {
    const auto first = program.kernels.begin();
    return std::all_of(first + *recipe.kernels.rbegin() + 1, first + recipe.before, is_map);
}

}  // namespace

void recompute_cheaply(Program& program) {
    // GEMMs come second, as they may need what the Maps make. Only the shallowest are fast enough.
    constexpr double least_bytes_a_second = 6.5e9;
    for (const bool gemms : {false, true}) {
        Round round(program);
        for (BufferId buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
            const auto recipe = round.recipe_for(buffer, 2, gemms);
            if (!recipe) continue;
            if (!gemms || (recipe->merit() >= least_bytes_a_second && !is_within_a_stretch(program, *recipe)))
                round.accept(*recipe);
        }
        round.apply();
    }
}

int recompute_to_save(Program& program, int64_t bytes) {
    constexpr int most_vain_rounds = 8;
    const int64_t goal = Round(program).peak_bytes() - bytes;
    Program trial = program;
    int64_t lowest = goal + bytes;
    int made_twice = 0;
    int result = 0;
    // Lowering one peak bares the next, which may be as high.
    for (int vain = 0; vain < most_vain_rounds; ++vain) {
        Round round(trial);
        if (round.peak_bytes() < lowest) {
            std::tie(program, lowest, result, vain) = std::tuple(trial, round.peak_bytes(), made_twice, 0);
        }
        const std::vector<Recipe> recipes = recipes_by_merit(round, trial);
        int64_t wanted = round.peak_bytes() - goal;
        if (wanted <= 0 || recipes.empty()) break;

        std::set<BufferId> taken;
        for (const Recipe& recipe : recipes) {
            if (wanted <= 0 || 2 * recipe.merit() < recipes.front().merit()) break;
            if (taken.contains(recipe.buffer) || !round.accept(recipe)) continue;
            taken.insert(recipe.buffer);
            wanted -= recipe.saved;
        }
        made_twice += static_cast<int>(taken.size());
        round.apply();
    }
    return result;
}

}  // namespace ortrain
