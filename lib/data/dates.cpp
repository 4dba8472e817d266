#include "data/dates.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

constexpr std::array<std::string_view, 12> month_names{"january",   "february", "march",    "april",
                                                       "may",       "june",     "july",     "august",
                                                       "september", "october",  "november", "december"};
constexpr std::array<std::string_view, 7> weekday_names{"monday", "tuesday",  "wednesday", "thursday",
                                                        "friday", "saturday", "sunday"};

constexpr double minutes_a_day = 24 * 60;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) { return letter >= 'a' && letter <= 'z'; }

struct Number {
    int value = 0;
    size_t digits = 0;
};

/// Takes text in lower case from the front.
class Scanner {
public:
    explicit Scanner(std::string_view text) : rest_(text) {}

    bool is_done() const { return rest_.empty(); }

    bool skip(std::string_view token) {
        const bool is_there = rest_.starts_with(token);
        if (is_there) rest_.remove_prefix(token.size());
        return is_there;
    }

    void skip_all(std::string_view letters) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(letters), rest_.size()));
    }

    /// Of no digits where there is none.
    Number number(size_t most_digits = 8) {
        Number number;
        for (; number.digits < most_digits && !rest_.empty() && is_digit(rest_.front());
             rest_.remove_prefix(1))
            number = {10 * number.value + (rest_.front() - '0'), number.digits + 1};
        return number;
    }

    std::string_view word() {
        const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_letter));
        rest_.remove_prefix(word.size());
        return word;
    }

private:
    std::string_view rest_;
};

/// From 1, for a name that may be cut to three letters. Else 0.
int place_among(std::span<const std::string_view> names, std::string_view word) {
    const auto found =
        std::ranges::find_if(names, [&](std::string_view name) { return name.starts_with(word); });
    return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

/// In minutes ahead of UTC.
std::optional<int> read_zone(Scanner& text) {
    if (!text.skip("z") && !text.skip("utc")) text.skip("gmt");
    if (text.is_done()) return 0;
    const bool is_behind = text.skip("-");
    if (!is_behind && !text.skip("+")) return std::nullopt;
    const Number hours = text.number(2);
    text.skip(":");
    const int minutes = 60 * hours.value + text.number(2).value;
    if (hours.digits == 0 || !text.is_done()) return std::nullopt;
    return is_behind ? -minutes : minutes;
}

/// In days since midnight in UTC, for 13:05, 1:05:30.25 pm or 13:05+02:00.
std::optional<double> read_time(Scanner text) {
    if (text.is_done()) return 0;
    int hours = text.number(2).value;
    const Number minutes = text.skip(":") ? text.number(2) : Number();
    double seconds = text.skip(":") ? text.number(2).value : 0;
    if (text.skip(".") || text.skip(",")) {
        for (auto [digit, worth] = std::pair(text.number(1), 0.1); digit.digits > 0;
             digit = text.number(1), worth /= 10)
            seconds += digit.value * worth;
    }
    text.skip_all(" \u00A0\u202F");
    if (const bool is_late = text.skip("pm"); is_late || text.skip("am")) {
        if (hours > 12) return std::nullopt;
        hours = hours % 12 + (is_late ? 12 : 0);
    }
    text.skip_all(" ");
    const std::optional<int> zone = read_zone(text);
    if (!zone || minutes.digits != 2 || hours > 24 || minutes.value > 59 || seconds >= 61)
        return std::nullopt;
    return (60 * hours + minutes.value - *zone + seconds / 60) / minutes_a_day;
}

/// Years of two digits are from 1969 to 2068, as in POSIX.
std::optional<double> days_of(Number year, Number month, Number day) {
    namespace chrono = std::chrono;
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits > 2) return std::nullopt;
    if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
    const chrono::year_month_day date{chrono::year(year.value), chrono::month(month.value),
                                      chrono::day(day.value)};
    if (!date.ok()) return std::nullopt;
    return static_cast<double>(chrono::sys_days(date).time_since_epoch().count());
}

/// A day as it is written.
struct Parts {
    std::vector<Number> numbers;
    int month = 0;  ///< where it has a name, or is the first of a quarter
};

std::optional<Parts> read_parts(Scanner text) {
    constexpr std::array<std::string_view, 6> fillers{"st", "nd", "rd", "th", "t", "at"};
    Parts parts;
    for (; !text.is_done(); text.skip_all(" -/.,")) {
        if (const Number number = text.number(); number.digits > 0) {
            parts.numbers.push_back(number);
            for (const std::string_view unit : {"年", "月", "日", "년", "월", "일"}) text.skip(unit);
        } else if (const std::string_view word = text.word(); word == "q") {
            const int quarter = text.number(1).value;
            if (quarter < 1 || quarter > 4) return std::nullopt;
            parts.month = 3 * quarter - 2;
        } else if (parts.month == 0 && place_among(month_names, word) > 0) {
            parts.month = place_among(month_names, word);
        } else if (place_among(weekday_names, word) == 0 && std::ranges::count(fillers, word) == 0) {
            return std::nullopt;
        }
    }
    return parts;
}

DateMeanings meanings_of(Parts parts) {
    const auto only = [](std::optional<double> days) { return DateMeanings{days, days, days}; };
    constexpr Number first{1, 1};
    std::vector<Number>& numbers = parts.numbers;
    if (numbers.empty()) return {};
    const bool starts_with_year = numbers.front().digits == 4;
    if (parts.month > 0 || numbers.size() == 2) {
        if (starts_with_year) std::ranges::reverse(numbers);
        // Now the year is last. Without a day, as in 'Mar 24' or '03/24', it needs all its digits.
        const bool has_day = parts.month > 0 && numbers.size() == 2;
        if (numbers.size() > 2 || (!has_day && numbers.back().digits != 4)) return {};
        return only(days_of(numbers.back(), parts.month > 0 ? Number{parts.month, 2} : numbers.front(),
                            has_day ? numbers.front() : first));
    }
    if (numbers.size() != 3) return {};
    const std::optional<double> year_first = days_of(numbers[0], numbers[1], numbers[2]);
    if (starts_with_year) return only(year_first);
    return {days_of(numbers[2], numbers[1], numbers[0]), days_of(numbers[2], numbers[0], numbers[1]),
            year_first};
}

}  // namespace

DateMeanings read_date(std::string_view cell) {
    constexpr size_t longest = 64;
    cell = trimmed(cell);
    if (cell.size() > longest || read_number(cell).is_number()) return {};
    if (cell.starts_with('\'')) cell.remove_prefix(1);  // what keeps a spreadsheet from reformatting it
    std::string lowered(cell);
    for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

    const std::string_view text = lowered;
    size_t time_start = std::min(text.find(':'), text.size());
    if (time_start < text.size()) {
        while (time_start > 0 && is_digit(text[time_start - 1])) --time_start;
    }
    const std::optional<Parts> parts = read_parts(Scanner(text.substr(0, time_start)));
    const std::optional<double> time = read_time(Scanner(text.substr(time_start)));
    if (!parts || !time) return {};
    DateMeanings meanings = meanings_of(*parts);
    for (std::optional<double>& days : meanings) {
        if (days) *days += *time;
    }
    return meanings;
}

bool is_date(std::string_view cell) { return read_date(cell) != DateMeanings{}; }

}  // namespace ortrain
