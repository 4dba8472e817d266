#include "data/encoders/date_column.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr size_t orders = date_order_names.size();

/// What a column's cells allow.
struct Evidence {
    std::array<bool, orders> fits{true, true, true};
    bool needs_order = false;

    /// For each pair of orders, by the one that it lacks: the first cell on which the two disagree.
    std::array<std::string, orders> conflicts;

    void add(const DateMeanings& meanings, const std::function<std::string()>& place) {
        for (size_t order = 0; order < orders; ++order) {
            fits[order] = fits[order] && meanings[order];
            if (meanings[(order + 1) % orders] == meanings[(order + 2) % orders]) continue;
            needs_order = true;
            if (conflicts[order].empty()) conflicts[order] = place();
        }
    }

    void refuse_ambiguity() const {
        std::vector<std::string> flags;
        for (size_t order = 0; order < orders; ++order) {
            if (fits[order]) flags.push_back(fmt::format("--date-order {}", date_order_names[order]));
        }
        for (size_t order = 0; order < orders; ++order) {
            if (!fits[(order + 1) % orders] || !fits[(order + 2) % orders] || conflicts[order].empty())
                continue;
            throw bad_input("{}, and no row tells which number is the day; add {}", conflicts[order],
                            fmt::join(flags, " or "));
        }
    }
};

}  // namespace

bool are_dates(std::span<const std::string> words) {
    return 2 * std::ranges::count_if(words, is_date) >
           std::ssize(words) - std::ranges::count_if(words, is_missing);
}

DateColumn::DateColumn(const Records& records, size_t column, std::optional<DateOrder> given,
                       std::optional<DateOrder> trained)
    : column_(column) {
    Evidence evidence;
    for (size_t order = 0; given && order < orders; ++order) evidence.fits[order] = DateOrder(order) == given;
    records.scan([&](const Records::Row& row) {
        const std::string_view cell = row.text(column);
        if (is_missing(cell)) return;
        const auto place = [&] {
            return fmt::format("line {}: {} is {}", row.line, shown(records.names()[column]), shown(cell));
        };
        const DateMeanings meanings = read_date(cell);
        if (meanings == DateMeanings{})
            throw bad_input("{}, which is no date; write it like 2024-03-31", place());
        evidence.add(meanings, place);
        if (std::ranges::count(evidence.fits, true) > 0) return;
        throw bad_input("{}, which does not fit {}; write all dates alike, such as 2024-03-31", place(),
                        given ? "--date-order" : "the order of day and month above it");
    });
    if (trained && evidence.fits[static_cast<size_t>(*trained)]) {
        order_ = trained;
    } else if (evidence.needs_order) {
        evidence.refuse_ambiguity();
        order_ = DateOrder(std::ranges::find(evidence.fits, true) - evidence.fits.begin());
    }
}

}  // namespace ortrain
