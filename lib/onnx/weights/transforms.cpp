#include "onnx/weights/transforms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/weights/values.h"

// Every test gives up on a learnt tensor within its first few elements or lines.
namespace ortrain {
namespace {

using Line = std::vector<double>;

/// The one-dimensional cuts of a tensor along an axis.
class Lines {
public:
    Lines(const Tensor& tensor, int64_t length, int64_t step)
        : tensor_(tensor), length_(length), step_(step) {}
    Lines(const Tensor& tensor, int axis)
        : Lines(tensor, tensor.shape()[axis], element_count(std::span(tensor.shape()).subspan(axis + 1))) {}

    int64_t length() const { return length_; }
    int64_t count() const { return tensor_.size() / length_; }

    /// The first `most` elements of one.
    Line at(int64_t index, int64_t most = INT64_MAX) const {
        const int64_t first = index / step_ * step_ * length_ + index % step_;
        Line line(std::min(length_, most));
        for (int64_t i = 0; i < std::ssize(line); ++i) line[i] = tensor_.number(first + i * step_);
        return line;
    }

private:
    const Tensor& tensor_;
    int64_t length_;
    int64_t step_;
};

double amplitude_of(const Line& line) {
    return std::abs(std::ranges::max(line, {}, [](double x) { return std::abs(x); }));
}

/// The relative error that storage, and angles computed in float32, leave in an element.
double rounding_of(const Tensor& tensor) { return tensor.dtype() == DType::BF16 ? 2e-2 : 3e-3; }

/// A sinusoid obeys x[i - 1] + x[i + 1] = c x[i], where c is twice the cosine of its frequency. This is that
/// c, if most of the line agrees on it. The rest may be a seam between real and imaginary parts.
std::optional<double> recurrence_of(const Line& line, int64_t step, double rounding) {
    const double tolerance = rounding * amplitude_of(line);
    const int64_t places = std::ssize(line) - 2 * step;
    const auto sides = [&](int64_t i) { return line[i] + line[i + 2 * step]; };
    for (int64_t tried = 0; tried < places && places >= 3; ++tried) {
        if (std::abs(line[tried + step]) < amplitude_of(line) / 2) continue;
        const double c = sides(tried) / line[tried + step];
        int64_t agree = 0;
        for (int64_t i = 0; i < places; ++i) {
            const bool is_blank = line[i] == 0 && line[i + step] == 0 && line[i + 2 * step] == 0;
            agree += !is_blank && std::abs(sides(i) - c * line[i + step]) <= tolerance ? 1 : 0;
        }
        if (std::abs(c) <= 2 + rounding && 10 * agree >= 7 * places) return c;
    }
    return std::nullopt;
}

/// Asks a sample of the lines for their frequency, as recurrence_of() gives it. Nearly all that are not blank
/// must have one, and not all the same.
bool are_waves(const Lines& lines, int64_t longest, double least_spread, const auto& frequency_of) {
    constexpr int64_t most_sampled = 17;
    const int64_t sampled = std::min(lines.count(), most_sampled);
    Line found;
    int64_t misses = 0;
    for (int64_t i = 0; i < sampled && 4 * misses <= sampled; ++i) {
        const Line line = lines.at(i * lines.count() / sampled, longest);
        if (amplitude_of(line) == 0) continue;
        const std::optional<double> frequency = frequency_of(line);
        if (frequency) found.push_back(*frequency);
        misses += frequency ? 0 : 1;
    }
    return std::ssize(found) >= std::max<int64_t>(3 * misses, 4) &&
           std::ranges::max(found) - std::ranges::min(found) > least_spread;
}

/// Across evenly spaced frequencies each tap is a plain sinusoid, whatever window scales it. So is each
/// column of a position table. Real and imaginary parts may alternate.
bool is_sinusoid_basis(const Tensor& tensor, int axis) {
    constexpr int64_t longest = 24;
    return tensor.shape()[axis] >= 5 && are_waves(Lines(tensor, axis), longest, 0.5, [&](const Line& line) {
               const std::optional<double> c = recurrence_of(line, 1, rounding_of(tensor));
               return c ? c : recurrence_of(line, 2, rounding_of(tensor));
           });
}

/// A sinusoid of any frequency under a smooth window, as in a constant-Q transform: taking its frequency out
/// three times leaves nothing, where the noise of a learnt filter would grow.
std::optional<double> wavelet_frequency(Line line) {
    const auto energy = [](const Line& x) { return std::inner_product(x.begin(), x.end(), x.begin(), 0.0); };
    const double before = energy(line);
    const double c = 2 * std::inner_product(line.begin() + 1, line.end(), line.begin(), 0.0) / before;
    for (int round = 0; round < 3; ++round) {
        for (size_t i = 0; i + 2 < line.size(); ++i) line[i] += line[i + 2] - c * line[i + 1];
        line.resize(line.size() - 2);
    }
    return energy(line) < 1e-5 * before ? std::optional(c) : std::nullopt;
}

bool is_wavelet_bank(const Tensor& tensor, int axis) {
    constexpr int64_t fewest_taps = 64;
    return axis >= 2 && tensor.shape()[axis] >= fewest_taps &&
           are_waves(Lines(tensor, axis), INT64_MAX, 1e-3, wavelet_frequency);
}

/// Where its peak is, if a line is nowhere negative, rises to one peak and falls again.
std::optional<int64_t> peak_of(const Line& line) {
    const auto peak = std::ranges::max_element(line);
    const bool is_bump =
        std::is_sorted(line.begin(), peak) && std::is_sorted(peak, line.end(), std::greater());
    return is_bump && std::min(line.front(), line.back()) >= -1e-6 * *peak
               ? std::optional(peak - line.begin())
               : std::nullopt;
}

/// Bumps that move along the axis from one filter to the next, as mel filters do.
bool is_filter_bank(const Tensor& tensor, int axis) {
    const Lines filters(tensor, axis);
    if (filters.count() < 3 || filters.length() < 5) return false;
    // Reading a few elements spares a learnt matrix the reading of a whole column.
    if (!peak_of(filters.at(0, 16))) return false;
    std::vector<int64_t> peaks;
    bool has_slopes = false;
    for (int64_t i = 0; i < filters.count(); ++i) {
        const Line filter = filters.at(i);
        const std::optional<int64_t> peak = peak_of(filter);
        if (!peak ||
            (filter.front() != 0 && filter.back() != 0 && filter[*peak] < 1e3 * std::ranges::min(filter)))
            return false;
        if (filter[*peak] == 0) {
            if (peaks.empty() && i > 8) return false;  // a matrix of zeros
            continue;
        }
        peaks.push_back(*peak);
        has_slopes |= std::ranges::any_of(filter, [&](double x) { return x > 0 && x < filter[*peak]; });
    }
    return has_slopes && std::ranges::is_sorted(peaks) && peaks.front() < peaks.back();
}

/// Whether the line is its own mirror image, times `sign`.
bool is_mirrored(std::span<const double> line, double sign, double tolerance) {
    return std::equal(line.begin(), line.end(), line.rbegin(),
                      [&](double a, double b) { return std::abs(a - sign * b) <= tolerance; });
}

/// Hann's, Hamming's and their like, symmetric or periodic.
bool is_window(const Tensor& tensor) {
    constexpr int64_t shortest = 8;
    if (tensor.size() < shortest || std::ranges::count(tensor.shape(), tensor.size()) == 0) return false;
    const Line line = tensor.numbers();
    const double tolerance = rounding_of(tensor) * amplitude_of(line);
    return peak_of(line) && line.front() < amplitude_of(line) / 2 &&
           (is_mirrored(line, 1, tolerance) || is_mirrored(std::span(line).subspan(1), 1, tolerance));
}

/// Blurs, derivatives and resampling filters are exactly symmetric or antisymmetric. So are the kernels that
/// start as one tap or as one number, which are learnt, unless that number makes a moving average.
bool is_symmetric_kernel(const Tensor& tensor) {
    const Lines filters(tensor, element_count(std::span(tensor.shape()).subspan(2)), 1);
    if (filters.length() < 3) return false;
    if (is_uniform(tensor)) {
        const double gain = tensor.number() * static_cast<double>(filters.length());
        return tensor.shape()[1] == 1 && std::abs(gain - 1) <= rounding_of(tensor);
    }
    for (int64_t i = 0; i < filters.count(); ++i) {
        const Line taps = filters.at(i);
        const double tolerance = 1e-5 * amplitude_of(taps);
        if (std::ranges::count(taps, 0.0) == filters.length() - 1) return false;
        if (!is_mirrored(taps, 1, tolerance) && !is_mirrored(taps, -1, tolerance)) return false;
    }
    return true;
}

/// A triangle whose lines each repeat one number: a running sum or mean.
bool is_running_sum(const Tensor& tensor, int axis) {
    const Lines lines(tensor, axis);
    const int64_t size = lines.length();
    if (size < 3 || lines.count() != size || (tensor.number(1) != 0 && tensor.number(size) != 0))
        return false;
    for (int64_t i = 0; i < size; ++i) {
        const Line line = lines.at(i);
        for (int64_t j = 0; j < size; ++j) {
            if (line[0] <= 0 || line[j] != (j <= i ? line[0] : 0)) return false;
        }
    }
    return true;
}

std::optional<std::string_view> identify(const Tensor& tensor, bool is_kernel) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
        if (is_sinusoid_basis(tensor, axis)) return "sines and cosines: a Fourier basis or a position table";
        if (is_filter_bank(tensor, axis)) return "a filter bank, such as mel filters";
        if (is_running_sum(tensor, axis)) return "a running sum or mean";
        if (is_kernel && is_wavelet_bank(tensor, axis)) return "a bank of windowed sinusoids";
    }
    if (is_kernel && is_symmetric_kernel(tensor)) return "a symmetric filter, such as a blur";
    if (is_window(tensor)) return "a window function";
    return std::nullopt;
}

}  // namespace

std::optional<std::string_view> fixed_transform(const Tensor& tensor, bool is_kernel) {
    if (tensor.size() == 0) return std::nullopt;
    const std::optional<std::string_view> found = identify(tensor, is_kernel && tensor.rank() > 2);
    tensor.evict();
    return found;
}

}  // namespace ortrain
