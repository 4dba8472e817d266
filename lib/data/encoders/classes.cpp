#include "data/encoders/classes.h"

#include <ranges>
#include <set>

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Labels = DataNeeds::Labels;

bool is_number(const std::string& name) { return read_number(name).is_number(); }

/// The same for labels that mean the same: "Cat" and "cat", or "3" and "3.0".
std::string spelling_key(std::string_view label) {
    const std::optional<int64_t> whole = read_whole_number(label);
    return whole ? std::to_string(*whole) : folded(label);
}

/// How many classes the model and its loss can tell apart. One number tells two, as 0 and 1.
std::optional<int64_t> class_count(const DataNeeds& needs) {
    if (needs.labels == Labels::Classes || (needs.loss_is_open && needs.classes > 1)) return needs.classes;
    return 2;
}

/// 'Cat' and 'cat' are one class, but 'A' and 'a' may be two. The model's count decides.
Names settle_words(std::span<const std::string> labels, std::optional<int64_t> count, Reading& reading) {
    Names names(labels.begin(), labels.end());
    std::ranges::sort(names);
    Names merged = merged_spellings(names);
    Names others;
    std::ranges::set_difference(names, merged, std::back_inserter(others));
    if (others.empty()) return names;
    if (count == std::ssize(names)) {
        reading.warn(
            "labels that only spell another differently are classes of their own: {}; --new-head {} would "
            "join them",
            listed(others), merged.size());
        return names;
    }
    reading.note("labels that only spell another differently are joined to it: {}", listed(others));
    return merged;
}

/// Class numbers are their own names, as long as the model has them. Any other labels are sorted.
Names settle(std::span<const std::string> labels, std::optional<int64_t> count, Reading& reading) {
    const auto is_whole = [](const std::string& label) { return read_whole_number(label).has_value(); };
    if (!std::ranges::all_of(labels, is_whole)) return settle_words(labels, count, reading);
    std::set<int64_t> numbers;
    for (const std::string& label : labels) numbers.insert(*read_whole_number(label));
    if (const int64_t highest = *numbers.rbegin(); count && *numbers.begin() >= 0 && highest < *count) {
        if (highest + 1 < *count && reading.use == DataUse::Training)
            reading.warn(
                "the labels stop at {}, but the model has {} classes; --new-head {} would fit it to them",
                highest, *count, highest + 1);
        for (int64_t number = 0; number < *count; ++number) numbers.insert(number);
    }
    Names names;
    for (const int64_t number : numbers) names.push_back(std::to_string(number));
    return names;
}

std::string count_remedy(const Names& names, const Reading& reading) {
    const DataNeeds& needs = reading.needs;
    const int64_t count = std::ssize(names);
    if (count == 1 || (reading.use == DataUse::HeldOut && count < class_count(needs)))
        return "name all of the model's classes with --classes, or add examples of the others";
    const bool numbers = needs.labels != Labels::Classes;
    return fmt::format("train with {}--new-head {}{}", numbers ? "--loss cross-entropy " : "", count,
                       std::ranges::all_of(names, is_number)
                           ? ", or with --loss mse --new-head 1 if these are amounts"
                           : "");
}

void check_count(const Names& names, std::string_view holder, const Reading& reading) {
    const DataNeeds& needs = reading.needs;
    if (needs.labels != Labels::Classes && !needs.loss_is_open && needs.classes > 1 && names.size() > 1) {
        throw bad_input(
            "its labels are classes, but the loss takes {} numbers for each example; add --loss "
            "cross-entropy{}",
            *needs.classes,
            needs.classes == std::ssize(names) ? "" : fmt::format(" --new-head {}", names.size()));
    }
    const std::optional<int64_t> count = class_count(needs);
    if (!count || std::ssize(names) == count) return;
    const bool has_many = needs.labels == Labels::Classes || count != 2;
    throw bad_input("{} has {} class{} ({}), but {}; {}", holder, names.size(), names.size() == 1 ? "" : "es",
                    listed(names),
                    has_many ? fmt::format("the model has {}", *count) : "the loss tells only two apart",
                    count_remedy(names, reading));
}

/// For labels that the model's classes do not cover.
std::string unknown_remedy(std::span<const std::string> labels, const ClassNames& known,
                           const Reading& reading) {
    if (!reading.options.classes.empty()) return "add it there, or drop those examples";
    const int64_t count = std::ssize(merged_spellings(labels));
    std::string remedy = "relabel or drop those examples";
    if (count <= std::ssize(known.names)) remedy += ", or give your own names in that order with --classes";
    if (reading.use == DataUse::Training && count > 1)
        remedy += fmt::format(". To learn other classes, add --new-head {}", count);
    return remedy;
}

/// Labels are class numbers where all are such, and no class has a number for its name.
std::optional<std::vector<int64_t>> as_class_numbers(std::span<const std::string> labels,
                                                     const Names& names) {
    if (std::ranges::any_of(names, is_number)) return std::nullopt;
    std::vector<int64_t> numbers;
    for (const std::string& label : labels) {
        numbers.push_back(read_whole_number(label).value_or(-1));
        if (numbers.back() < 0 || numbers.back() >= std::ssize(names)) return std::nullopt;
    }
    return numbers;
}

/// Training on the numbers 0 to 4 gives a model of a thousand classes five new ones, not its first five.
bool numbers_other_classes(std::span<const std::string> labels, const Names& names, const Reading& reading) {
    const std::optional<std::vector<int64_t>> numbers = as_class_numbers(labels, names);
    return reading.use == DataUse::Training && numbers &&
           2 * (std::ranges::max(*numbers) + 1) < std::ssize(names);
}

}  // namespace

ClassNames known_classes(const Reading& reading) {
    if (!reading.options.classes.empty()) return {reading.options.classes, "--classes"};
    if (!reading.settled.classes.empty()) return {reading.settled.classes, "the training data"};
    return reading.needs.class_names;
}

void set_class_count(int64_t count, Reading& reading) {
    reading.needs.classes = count;
    if (std::ssize(reading.needs.class_names.names) != count) reading.needs.class_names = {};
}

bool has_numbers_for_classes(const Reading& reading) {
    const Names names = known_classes(reading).names;
    return names.size() == 2 && names != class_numerals(2) && std::ranges::all_of(names, is_number);
}

std::vector<int64_t> number_classes(std::span<const std::string> labels,
                                    const std::function<std::string(size_t)>& place_of, Reading& reading) {
    ClassNames known = known_classes(reading);
    const bool fresh = reading.settled.classes.empty() && reading.options.classes.empty();
    const bool published =
        fresh && !known.names.empty() && !numbers_other_classes(labels, known.names, reading);
    if (fresh && !published) known = {settle(labels, class_count(reading.needs), reading), "it"};
    check_count(known.names, known.source, reading);
    if (fresh && known.names != class_numerals(std::ssize(known.names))) {
        reading.note("the classes are numbered from 0 in {}: {}; --classes gives another order",
                     published ? "the order of " + known.source : "this order", listed(known.names));
    }

    Names names = known.names;
    std::optional<std::vector<int64_t>> numbers = as_class_numbers(labels, names);
    if (!numbers) numbers.emplace();
    const ClassIndex classes(names);
    for (const std::string& label : labels.subspan(numbers->size())) {
        const std::optional<int64_t> number = classes.find(label);
        if (!number) {
            throw bad_input("{}: {} is not among the classes of {} ({}); {}", place_of(numbers->size()),
                            shown(label), known.source, listed(known.names),
                            unknown_remedy(labels, known, reading));
        }
        // Predictions are to be in the user's spelling, not the model's.
        if (published && !is_number(label)) names[*number] = label;
        numbers->push_back(*number);
    }
    reading.settled.classes = std::move(names);
    return *numbers;
}

Names class_numerals(int64_t count) {
    Names numerals;
    for (int64_t number = 0; number < count; ++number) numerals.push_back(std::to_string(number));
    return numerals;
}

ClassIndex::ClassIndex(std::span<const std::string> names) {
    for (int64_t number = 0; number < std::ssize(names); ++number) {
        names_.emplace(names[number], number);
        spellings_.emplace(spelling_key(names[number]), number);
        for (const auto synonym : std::views::split(names[number], std::string_view(", ")))
            synonyms_.emplace(spelling_key({synonym.begin(), synonym.end()}), number);
    }
}

std::optional<int64_t> ClassIndex::find(const std::string& label) const {
    if (names_.count(label) == 1) return names_.find(label)->second;
    const std::string key = spelling_key(label);
    for (const Index* index : {&spellings_, &synonyms_}) {
        if (index->count(key) == 1) return index->find(key)->second;
    }
    return std::nullopt;
}

}  // namespace ortrain
