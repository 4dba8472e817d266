#include "train/predictions.h"

#include <cmath>

#include "base/csv.h"
#include "data/elements.h"
#include "data/preprocessing.h"
#include "train/runner.h"

namespace ortrain {
namespace {

/// A spreadsheet would run text that begins like a formula.
std::string as_text(const std::string& text) {
    const bool is_number = text.size() > 1 && text.find_first_not_of("0123456789.", 1) == std::string::npos;
    const bool could_run =
        !text.empty() && std::string_view("=+-@\t\r").find(text.front()) != std::string_view::npos;
    return could_run && (!is_number || text.front() == '=') ? "'" + text : text;
}

/// One head's cells of each row.
class Cells {
public:
    Cells(const Head& head, Tensor numbers, const Preprocessing& settled, std::string prefix)
        : numbers_(std::move(numbers)), prefix_(std::move(prefix)) {
        width_ = numbers_.size() / numbers_.shape().front();
        chooses_ = head.kind == LossKind::CrossEntropy || (head.kind == LossKind::BceLogits && width_ == 1);
        if (numbers_.rank() > 2 && (width_ > 1 || chooses_)) {
            throw bad_input("'{}' is {}, which is more than a row for each example; add -o FILE.npz",
                            head.target, format_extents(numbers_.shape()));
        }
        if (std::ssize(settled.classes) == std::max<int64_t>(width_, 2)) classes_ = settled.classes;
        if (head.kind == LossKind::BceLogits) columns_ = classes_;
        if (std::ssize(settled.label_columns) == width_) columns_ = settled.label_columns;
    }

    void add_header(Names& row) const {
        if (chooses_) return void(row.insert(row.end(), {prefix_ + "class", prefix_ + "probability"}));
        for (int64_t i = 0; i < width_; ++i) {
            row.push_back(as_text(prefix_ + (!columns_.empty() ? columns_[i]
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
        row.push_back(best < std::ssize(classes_) ? as_text(classes_[best]) : std::to_string(best));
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

void copy_rows(const Tensor& batch, const Rows& rows, const std::string& target, int64_t examples,
               Arrays& all) {
    Extents shape = batch.shape();
    if (shape.empty() || shape.front() != std::ssize(rows))
        throw bad_input("'{}' is {} for a batch of {}; choose a --target with the examples on axis 0", target,
                        format_extents(shape), rows.size());
    shape.front() = examples;
    if (!all.contains(target)) all[target] = Tensor(batch.dtype(), shape);
    const Tensor& whole = all.at(target);
    if (whole.shape() != shape)
        throw bad_input("'{}' has another shape for each length of text; choose a --target that is pooled",
                        target);
    const size_t bytes = batch.bytes().size() / rows.size();
    for (size_t i = 0; i < rows.size(); ++i)
        std::ranges::copy(batch.bytes().subspan(i * bytes, bytes), whole.bytes().begin() + rows[i] * bytes);
}

/// The greatest of some NaNs would be a class like any other.
void refuse_nan(const std::string& target, const Tensor& predictions, const Dataset& data) {
    if (!first_outside(predictions, value_range(predictions.dtype()))) return;
    for (int64_t at = 0; at < predictions.size(); ++at) {
        if (!std::isnan(predictions.number(at))) continue;
        throw over_limit(
            "{}: {}: the model's '{}' is NaN; check that the example is in the range that the model takes, "
            "or drop it",
            data.source(), data.example_name(at / (predictions.size() / data.examples())), target);
    }
}

}  // namespace

Arrays predict(const Job& job) {
    const int64_t examples = job.inference()->examples.data->examples();
    Arrays all;
    Runner(job).infer([&](const Part& part, const Step& step, const Executor& executor) {
        for (size_t i = 0; i < step.heads.size(); ++i) {
            copy_rows(executor.read_output(head_port(i, "prediction")), part.rows, step.heads[i].target,
                      examples, all);
        }
    });
    for (const auto& [target, predictions] : all)
        refuse_nan(target, predictions, *job.inference()->examples.data);
    return all;
}

std::string predictions_csv(const Job& job, const Arrays& predictions) {
    const Dataset& data = *job.inference()->examples.data;
    const Preprocessing settled = Preprocessing::parse(job.options().format.preprocessing);
    const std::vector<Head>& heads = job.main_step().heads;
    std::vector<Cells> columns;
    Names row{"example"};
    for (const Head& head : heads) {
        columns.emplace_back(head, predictions.at(head.target), settled,
                             heads.size() > 1 ? head.target + "_" : "");
        columns.back().add_header(row);
    }
    std::string text = format_csv_row(row);
    for (int64_t example = 0; example < data.examples(); ++example) {
        row = {as_text(data.example_name(example))};
        for (const Cells& cells : columns) cells.add(example, row);
        text += format_csv_row(row);
    }
    return text;
}

}  // namespace ortrain
