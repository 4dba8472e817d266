#include "report/confusion_view.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/sizes.h"
#include "base/wording.h"
#include "report/html.h"

namespace ortrain::html {

const std::string_view confusion_style = R"(
.name { display: inline-block; max-inline-size: 13em; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; vertical-align: bottom }
.matrix th, .matrix td { border: 1px solid #fff; padding: 6px; font-weight: normal; color: #222 }
.matrix td { text-align: center; min-width: 26px; background: #f7f7f7 } .matrix td.dark { color: #fff }
.matrix th { text-align: right } .matrix thead th { text-align: center; vertical-align: bottom }
.upright thead .name { writing-mode: vertical-rl; transform: rotate(180deg) }
.map { flex: 0 1 593px } .map rect { fill: var(--c) } .right { --c: #0072b2 } .wrong { --c: #d55e00 })";

namespace {

constexpr int64_t most_tabled_classes = 20;
constexpr int64_t most_map_cells = 100;  ///< along each side
constexpr int64_t listed_rows = 8;

std::string percent(int64_t part, int64_t whole) {
    return whole > 0 ? fmt::format("{:.1f}%", 100.0 * part / whole) : "–";
}

/// How strong a cell's colour is. The root keeps rare mistakes in sight.
double strength(int64_t count, int64_t row_total) {
    return 0.08 + 0.92 * std::sqrt(static_cast<double>(count) / row_total);
}

class Matrix {
public:
    Matrix(std::vector<int64_t> counts, std::span<const std::string> names)
        : counts_(std::move(counts)),
          names_(names),
          size_(std::llround(std::sqrt(counts_.size()))),
          actual_(size_),
          predicted_(size_) {
        ensure(size_ * size_ == std::ssize(counts_), "a confusion matrix must be square");
        for (int64_t cell = 0; cell < size_ * size_; ++cell) {
            actual_[cell / size_] += counts_[cell];
            predicted_[cell % size_] += counts_[cell];
        }
    }

    int64_t size() const { return size_; }
    int64_t at(int64_t row, int64_t column) const { return counts_[row * size_ + column]; }
    int64_t actual(int64_t index) const { return actual_[index]; }
    int64_t predicted(int64_t index) const { return predicted_[index]; }
    double f1(int64_t index) const { return 2.0 * at(index, index) / (actual(index) + predicted(index)); }

    /// As markup. A long one is cut short, and shows whole under the pointer.
    std::string name(int64_t index) const {
        return fmt::format(R"(<bdi class="name" title="{0}">{0}</bdi>)",
                           index < std::ssize(names_) ? escaped(names_[index]) : std::to_string(index));
    }

    /// With each run of so many classes as one.
    Matrix grouped(int64_t run) const {
        const int64_t side = divide_up(size_, run);
        std::vector<int64_t> sums(side * side);
        for (int64_t cell = 0; cell < size_ * size_; ++cell)
            sums[cell / size_ / run * side + cell % size_ / run] += counts_[cell];
        return {std::move(sums), {}};
    }

private:
    std::vector<int64_t> counts_;
    std::span<const std::string> names_;
    int64_t size_;
    std::vector<int64_t> actual_;
    std::vector<int64_t> predicted_;
};

std::string table_cell(const Matrix& matrix, int64_t row, int64_t column) {
    const int64_t count = matrix.at(row, column);
    if (count == 0) return "<td>·</td>";
    const double share = strength(count, matrix.actual(row));
    return fmt::format(
        R"(<td class="{}{}" style="background: color-mix(in srgb, var(--c) {:.0f}%, #fff);" title="{} of the row">{}</td>)",
        row == column ? "right" : "wrong", share > 0.75 ? " dark" : "", 100 * share,
        percent(count, matrix.actual(row)), with_commas(count));
}

std::string full_table(const Matrix& matrix) {
    std::string head;
    std::string rows;
    for (int64_t row = 0; row < matrix.size(); ++row) {
        head += fmt::format("<th>{}</th>", matrix.name(row));
        rows += fmt::format("<tr><th>{}</th>", matrix.name(row));
        for (int64_t column = 0; column < matrix.size(); ++column) rows += table_cell(matrix, row, column);
        rows += "</tr>\n";
    }
    return fmt::format(
        R"(<div><table class="matrix{}"><caption>True class by row, predicted by column</caption><thead><tr><th></th>{}</tr></thead>{}</table></div>)",
        matrix.size() > 3 ? " upright" : "", head, rows);
}

std::string map(const Matrix& matrix) {
    constexpr double margin = 40;
    constexpr double side = 540;
    const int64_t run = divide_up(matrix.size(), most_map_cells);
    const Matrix groups = matrix.grouped(run);
    const double cell = side / groups.size();

    std::string svg = fmt::format(R"(<path d="M{0} {0}h{1}v{1}H{0}z" fill="#f7f7f7"/>)", margin, side);
    for (int64_t row = 0; row < groups.size(); ++row) {
        for (int64_t column = 0; column < groups.size(); ++column) {
            if (groups.at(row, column) == 0) continue;
            svg += fmt::format(
                R"(<rect class="{0}" x="{1:.1f}" y="{2:.1f}" width="{3:.1f}" height="{3:.1f}" opacity="{4:.2f}"/>)",
                row == column ? "right" : "wrong", margin + column * cell, margin + row * cell, cell,
                strength(groups.at(row, column), groups.actual(row)));
        }
        if (row % (groups.size() > 50 ? 10 : 5) != 0) continue;
        svg += fmt::format(
            R"(<text x="{0}" y="{1:.1f}" dy="4" text-anchor="end">{2}</text><text x="{1:.1f}" y="{0}" text-anchor="middle">{2}</text>)",
            margin - 6, margin + (row + 0.5) * cell, row * run);
    }
    return fmt::format(
        R"(<figure class="map"><figcaption><b>True class by row, predicted by column</b> {0}</figcaption><svg viewBox="0 14 {1} {2}" role="img" aria-label="The confusion matrix" shape-rendering="crispEdges">{3}</svg></figure>)",
        run > 1 ? fmt::format("in groups of {}; blue is the right group", run) : "", margin + side + 13,
        margin + side - 14, svg);
}

/// Keeps the few that come first by `rank`, in order.
template <class Rank>
void keep_first(std::vector<int64_t>& items, Rank rank) {
    const int64_t count = std::min(std::ssize(items), listed_rows);
    std::ranges::partial_sort(items, items.begin() + count, {},
                              [&](int64_t item) { return std::pair(rank(item), item); });
    items.resize(count);
}

std::string commonest_mistakes(const Matrix& matrix) {
    const int64_t size = matrix.size();
    const auto count = [&](int64_t cell) { return matrix.at(cell / size, cell % size); };
    std::vector<int64_t> cells;
    for (int64_t cell = 0; cell < size * size; ++cell) {
        if (cell / size != cell % size && count(cell) > 0) cells.push_back(cell);
    }
    if (cells.empty()) return "";
    keep_first(cells, [&](int64_t cell) { return -count(cell); });

    std::string rows;
    for (const int64_t cell : cells) {
        rows += fmt::format("<tr><th>{}</th><th>{}</th><td>{}</td></tr>\n", matrix.name(cell / size),
                            matrix.name(cell % size), with_commas(count(cell)));
    }
    return fmt::format(
        "<table><caption>Commonest "
        "mistakes</caption><thead><tr><th>True</th><th>Predicted</th><td>Examples</td></tr></thead>{}</"
        "table>",
        rows);
}

std::string class_scores(const Matrix& matrix, bool only_weakest) {
    std::vector<int64_t> classes;
    for (int64_t index = 0; index < matrix.size(); ++index) {
        if (matrix.actual(index) + matrix.predicted(index) > 0) classes.push_back(index);
    }
    if (only_weakest)
        keep_first(classes,
                   [&](int64_t index) { return std::pair(matrix.f1(index), -matrix.actual(index)); });

    std::string rows;
    for (const int64_t index : classes) {
        const int64_t right = matrix.at(index, index);
        rows += fmt::format("<tr><th>{}</th><td>{}</td><td>{}</td><td>{}</td><td>{:.3f}</td></tr>\n",
                            matrix.name(index), with_commas(matrix.actual(index)),
                            percent(right, matrix.predicted(index)), percent(right, matrix.actual(index)),
                            matrix.f1(index));
    }
    return fmt::format(
        "<table><caption>{}</caption><thead><tr><th>Class</th><td>Examples</td><td>Precision</td><td>Recall</"
        "td><td>F1</td></tr></thead>{}</table>",
        only_weakest ? "Weakest classes" : "Each class", rows);
}

}  // namespace

std::string confusion_view(std::span<const int64_t> counts, std::span<const std::string> names) {
    const Matrix matrix({counts.begin(), counts.end()}, names);
    if (matrix.size() <= most_tabled_classes)
        return fmt::format("{}<div>{}</div>", full_table(matrix), class_scores(matrix, false));
    return fmt::format("{}<div>{}{}</div>", map(matrix), commonest_mistakes(matrix),
                       class_scores(matrix, true));
}

}  // namespace ortrain::html
