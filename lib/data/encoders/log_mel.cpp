#include "data/encoders/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unsupported/Eigen/FFT>

namespace ortrain {
namespace {

// Slaney's scale is linear up to a knee, and logarithmic from there.
constexpr double knee_hertz = 1000;
constexpr double knee_mel = 15;
constexpr double mels_per_step = 27;
constexpr double step = 6.4;

/// Whatever the sample rate, as in transformers.
constexpr double top_hertz = 8000;

constexpr double least_power = 1e-10;

double hertz_of(double mel) {
    return mel < knee_mel ? mel * knee_hertz / knee_mel
                          : knee_hertz * std::pow(step, (mel - knee_mel) / mels_per_step);
}

/// Keeps the loudest 80 dB, and brings them to about -1 to 1.
void compress(std::span<float> levels) {
    const float floor = std::ranges::max(levels) - 8;
    for (float& level : levels) level = (std::max(level, floor) + 4) / 4;
}

}  // namespace

LogMel::LogMel(LogMelSettings settings, int64_t sample_rate) : settings_(settings), filters_(settings.bands) {
    const auto window = static_cast<double>(settings.window);
    for (int at = 0; at < settings.window; ++at)
        hann_.push_back(0.5 - 0.5 * std::cos(2 * std::numbers::pi * at / window));

    const double top_mel = knee_mel + mels_per_step * std::log(top_hertz / knee_hertz) / std::log(step);
    const auto corner = [&](int at) {
        return hertz_of(top_mel * at / static_cast<double>(settings.bands + 1));
    };
    for (int band = 0; band < settings.bands; ++band) {
        const double low = corner(band);
        const double peak = corner(band + 1);
        const double high = corner(band + 2);
        Filter& filter = filters_[band];
        for (int bin = 0; bin <= settings.window / 2; ++bin) {
            const double hertz = bin * static_cast<double>(sample_rate) / window;
            const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            if (height <= 0) continue;
            if (filter.weights.empty()) filter.first = bin;
            filter.weights.push_back(height * 2 / (high - low));  // so that each has an area of 1
        }
    }
}

std::vector<float> LogMel::operator()(std::span<const float> samples, int64_t length) const {
    const auto [bands, window, hop] = settings_;
    const int64_t frames = length / hop;
    const auto reflected = [&](int64_t at) {
        at = at < length ? std::abs(at) : 2 * (length - 1) - at;
        return at < std::ssize(samples) ? samples[at] : 0;
    };
    Eigen::FFT<double> fft;
    fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);
    std::vector<double> frame(window);
    std::vector<std::complex<double>> spectrum(window / 2 + 1);
    std::vector<float> levels(bands * frames, static_cast<float>(std::log10(least_power)));
    for (int64_t time = 0; time < frames; ++time) {
        const int64_t start = time * hop - window / 2;
        if (start >= std::ssize(samples)) break;
        for (int64_t at = 0; at < window; ++at) frame[at] = hann_[at] * reflected(start + at);
        fft.fwd(spectrum.data(), frame.data(), window);
        for (int64_t band = 0; band < bands; ++band) {
            const auto& [first, weights] = filters_[band];
            double power = 0;
            for (int64_t at = 0; at < std::ssize(weights); ++at)
                power += weights[at] * std::norm(spectrum[first + at]);
            levels[band * frames + time] = static_cast<float>(std::log10(std::max(power, least_power)));
        }
    }
    compress(levels);
    return levels;
}

}  // namespace ortrain
