#include "data/encoders/feature_cells.h"

#include <cmath>

#include "formats/elements.h"

namespace ortrain {
namespace {

using enum Feature::Encoding;

constexpr float no_category = -1;

class FeatureArray : public LazyArray {
public:
    FeatureArray(const Features& features, std::vector<float> cells, Extents shape)
        : cells_(std::move(cells)), shape_(std::move(shape)) {
        for (const Feature& feature : features)
            categories_.push_back(feature.encoding == OneHot ? feature.width() : 0);
        categories_.resize(features.size() + std::ranges::count_if(features, &Feature::flagged));
    }

    int64_t examples() const override { return std::ssize(cells_) / std::ssize(categories_); }
    Extents shape() const override { return shape_; }

    void write(int64_t row, const Selection&, DType dtype, std::byte* to) const override {
        std::vector<float> values(element_count(shape_));
        const float* cell = &cells_[row * categories_.size()];
        auto next = values.begin();
        for (const int64_t count : categories_) {
            if (count == 0) *next = *cell;
            if (count > 0 && *cell != no_category) next[static_cast<int64_t>(*cell)] = 1;
            next += std::max<int64_t>(count, 1);
            ++cell;
        }
        convert_elements(
            {DType::F32, reinterpret_cast<const std::byte*>(values.data()), std::ssize(values), 1}, dtype,
            to);
    }

private:
    std::vector<float> cells_;
    std::vector<int64_t> categories_;  ///< by cell of a row; 0 for one that is written as it is
    Extents shape_;
};

}  // namespace

CellEncoder::CellEncoder(const Feature& feature, const Records& records, const ColumnStatistics& statistics,
                         const DataOptions& options)
    : feature_(feature),
      records_(records),
      statistics_(statistics),
      column_(records.require(feature.column, "--feature-column")),
      categories_(feature.categories) {
    if (feature.encoding == Date) dates_.emplace(records, column_, options.date_order, feature.date_order);
}

std::optional<double> CellEncoder::read(const Records::Row& row) {
    const std::optional<double> value = feature_.encoding == Number ? statistics_.number_if_any(row, column_)
                                        : dates_                    ? dates_->days(row)
                                                                    : category_of(row);
    if (!value && gaps_++ == 0) first_gap_ = row.line;
    return value;
}

/// "None" is a category where training had it, and a missing value where not.
std::optional<double> CellEncoder::category_of(const Records::Row& row) {
    const std::string_view word = trimmed(row.text(column_));
    const int64_t spelling = spellings_.add(word);
    if (spelling < std::ssize(meanings_)) return meanings_[spelling];
    const std::optional<int64_t> category = categories_.find_alike(word);
    if (category || is_missing(word)) return meanings_.emplace_back(category);
    throw bad_input("line {}: {} is {}, but in training it was one of {}; change it, or drop the row",
                    row.line, shown(feature_.column), shown(word), listed(feature_.categories));
}

float CellEncoder::encode(std::optional<double> value, int64_t line, DType dtype) const {
    if (feature_.encoding == OneHot) return static_cast<float>(value.value_or(no_category));
    if (feature_.encoding == Binary) return static_cast<float>(value.value_or(0.5));
    if (!value) value = feature_.fill;
    if (!value)
        throw bad_input("line {}: {} has no value; fill it in, or drop the row", line,
                        shown(feature_.column));
    const double scaled = (*value - feature_.mean) / feature_.deviation;
    if (std::abs(scaled) < std::min(value_range(dtype).limit, value_range(DType::F32).limit))
        return static_cast<float>(scaled);
    throw bad_input("line {}: {} is '{}', which is too large for the model's input; rescale the column", line,
                    shown(feature_.column), *value);
}

std::string CellEncoder::gaps() const {
    if (gaps_ == 0) return {};
    return fmt::format("{} ({}, the first on line {})", shown(feature_.column), gaps_, first_gap_);
}

void report_gaps(std::span<const CellEncoder> encoders, std::string_view how, Reading& reading) {
    Names columns;
    std::ranges::transform(encoders, std::back_inserter(columns), &CellEncoder::gaps);
    std::erase(columns, "");
    if (!columns.empty()) reading.warn("missing values are filled in, {}: {}", how, fmt::join(columns, ", "));
}

void add_flags(const Features& features, std::span<const std::optional<double>> values,
               std::vector<float>& cells) {
    for (size_t at = 0; at < features.size(); ++at) {
        if (features[at].flagged) cells.push_back(values[at] ? 0 : 1);
    }
}

std::shared_ptr<const LazyArray> feature_array(const Features& features, std::vector<float> cells,
                                               Extents shape) {
    return std::make_shared<FeatureArray>(features, std::move(cells), std::move(shape));
}

}  // namespace ortrain
