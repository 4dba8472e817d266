#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ortrain::html {

struct Point {
    double step;
    double value;  ///< one that is not finite leaves a gap
};

struct Curve {
    std::string name;
    std::string css_class;  ///< which gives it the colour --c
    std::vector<Point> points;
};

struct Chart {
    std::string title;
    std::vector<Curve> curves;
    std::optional<int64_t> marked_step;
    bool is_wide = false;
    bool may_be_logarithmic = false;  ///< it is, where the values span more than two powers of ten
};

/// The most points that a curve is drawn with. More are averaged in equal runs.
constexpr int64_t most_chart_points = 600;

/// A <figure> with inline SVG, or nothing where no curve has a point.
std::string figure(const Chart& chart);

extern const std::string_view chart_style;

}  // namespace ortrain::html
