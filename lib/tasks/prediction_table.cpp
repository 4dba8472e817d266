#include "tasks/prediction_table.h"

#include "base/csv.h"
#include "base/wording.h"
#include "data/preprocessing.h"

namespace ortrain {
namespace {

/// One head's cells of each row.
class Cells {
public:
    Cells(const Head& head, Tensor numbers, const Preprocessing& settled, std::string prefix)
        : numbers_(std::move(numbers)), prefix_(std::move(prefix)) {
        width_ = numbers_.size() / numbers_.shape().front();
        chooses_ = head.takes(LabelKind::Classes) || (head.takes(LabelKind::Binary) && width_ == 1);
        if (numbers_.rank() > 2 && (width_ > 1 || chooses_)) {
            throw bad_input("'{}' is {}, which is more than a row for each example; add -o FILE.npz",
                            head.target, format_extents(numbers_.shape()));
        }
        if (std::ssize(settled.classes) == std::max<int64_t>(width_, 2)) classes_ = settled.classes;
        if (head.takes(LabelKind::Binary)) columns_ = classes_;
        if (std::ssize(settled.label_columns) == width_ &&
            (columns_.empty() || !settled.label_columns.front().ends_with(".0")))
            columns_ = settled.label_columns;
    }

    void add_header(Names& row) const {
        if (chooses_) return void(row.insert(row.end(), {prefix_ + "class", prefix_ + "probability"}));
        for (int64_t i = 0; i < width_; ++i) {
            row.push_back(spreadsheet_text(prefix_ + (!columns_.empty() ? columns_[i]
                                                      : width_ == 1     ? "value"
                                                                        : fmt::format("value_{}", i))));
        }
    }

    void add(int64_t example, Names& row) const {
        std::vector<double> numbers;
        for (int64_t i = 0; i < width_; ++i) numbers.push_back(numbers_.number(example * width_ + i));
        if (!chooses_) {
            for (const double number : numbers) row.push_back(fmt::format("{}", static_cast<float>(number)));
            return;
        }
        if (width_ == 1) numbers.insert(numbers.begin(), 1 - numbers.front());
        const int64_t best = std::ranges::max_element(numbers) - numbers.begin();
        row.push_back(best < std::ssize(classes_) ? spreadsheet_text(classes_[best]) : std::to_string(best));
        row.push_back(fmt::format("{:.6g}", numbers[best]));
    }

private:
    Tensor numbers_;
    Names classes_;
    Names columns_;
    std::string prefix_;
    int64_t width_ = 1;
    bool chooses_ = false;
};

}  // namespace

std::string spreadsheet_text(const std::string& text) {
    const bool is_number = text.size() > 1 && text.find_first_not_of("0123456789.", 1) == std::string::npos;
    const bool could_run =
        !text.empty() && std::string_view("=+-@\t\r").find(text.front()) != std::string_view::npos;
    return could_run && (!is_number || text.front() == '=') ? "'" + text : text;
}

std::string prediction_table(const Predictions& predictions) {
    const Dataset& data = predictions.data;
    const Preprocessing settled = Preprocessing::parse(predictions.preprocessing);
    const std::span heads = predictions.answers;
    std::vector<Cells> columns;
    Names row{"example"};
    for (const Head& head : heads) {
        columns.emplace_back(head, predictions.arrays.at(head.target), settled,
                             heads.size() > 1 ? head.target + "_" : "");
        columns.back().add_header(row);
    }
    std::string text = format_csv_row(row);
    for (int64_t example = 0; example < data.examples(); ++example) {
        row = {spreadsheet_text(data.example_name(example))};
        for (const Cells& cells : columns) cells.add(example, row);
        text += format_csv_row(row);
    }
    return text;
}

}  // namespace ortrain
