#include "data/encoders/mask_legend.h"

#include <fmt/ranges.h>

#include <charconv>
#include <numeric>
#include <ranges>
#include <set>

#include "base/files.h"
#include "data/numbers.h"
#include "data/settings.h"
#include "data/words.h"
#include "formats/hash.h"

namespace ortrain {
namespace {

using Values = std::vector<MaskValue>;

constexpr MaskValue white = 255;
constexpr MaskValue usually_ignored = 255;

/// More values than classes that any data set has, and fewer than a photograph's.
constexpr size_t most_values = 4096;

template <class Sample>
MaskValue value_of(const Sample* pixel, int64_t colours) {
    if (colours == 1 || (pixel[0] == pixel[1] && pixel[1] == pixel[2])) return pixel[0];
    constexpr int shift = 8 * (sizeof(Sample) - 1);
    return colour_bit | pixel[0] >> shift << 16 | pixel[1] >> shift << 8 | pixel[2] >> shift;
}

/// What is transparent is background. In a cut-out, which is all black or all white, alpha is the mask.
template <class Sample>
Raster<MaskValue> values_of(const Raster<Sample>& image) {
    const bool has_alpha = image.channels % 2 == 0;
    const int64_t colours = image.channels - (has_alpha ? 1 : 0);
    const auto alpha = [&](size_t at) { return image.samples[at * image.channels + colours]; };
    Raster<MaskValue> mask(image.size, 1);
    size_t blacks = 0;
    size_t whites = 0;
    size_t clear = 0;
    for (size_t at = 0; at < mask.samples.size(); ++at) {
        if (has_alpha && alpha(at) == 0) {
            ++clear;
            continue;
        }
        const MaskValue value = mask.samples[at] = value_of(&image.samples[at * image.channels], colours);
        blacks += value == 0 ? 1 : 0;
        whites += value == image.white ? 1 : 0;
    }
    if (clear > 0 && clear + std::max(blacks, whites) == mask.samples.size()) {
        for (size_t at = 0; at < mask.samples.size(); ++at)
            mask.samples[at] = alpha(at) * white / image.white;
    }
    return mask;
}

MaskValue colour_in(const Values& palette, MaskValue index) {
    return index < palette.size() ? palette[index] : 0;
}

bool is_colour(MaskValue value) { return value >= colour_bit; }

Values class_numbers(int64_t count) {
    Values numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

Names spellings(const Values& values) {
    Names names;
    for (const MaskValue value : values) names.push_back(spelled(value));
    return names;
}

/// What one file holds.
struct Census {
    struct Entry {
        MaskValue value;
        MaskValue colour;  ///< the same, without a palette
        int64_t pixels;
    };

    std::vector<Entry> entries;
    bool has_palette = false;
    bool is_lossy = false;

    static Census of(const Mask& mask) {
        std::map<MaskValue, int64_t> counts;
        const Values& values = mask.values.samples;
        for (auto run = values.begin(); run != values.end() && counts.size() <= most_values;) {
            const auto end = std::find_if(run, values.end(), [&](MaskValue value) { return value != *run; });
            counts[*run] += end - run;
            run = end;
        }
        Census census{{}, !mask.palette.empty(), mask.is_lossy};
        for (const auto& [value, pixels] : counts)
            census.entries.push_back(
                {value, census.has_palette ? colour_in(mask.palette, value) : value, pixels});
        return census;
    }

    bool has(MaskValue value) const { return std::ranges::count(entries, value, &Entry::value) > 0; }
};

}  // namespace

/// What all the masks hold.
class MaskLegend::Survey {
public:
    Survey(const ImageFileSet& masks, const MaskOptions& options, const Values& known, Reading& reading)
        : masks_(masks), options_(options), files_(masks.files.size()) {
        constexpr int64_t room = 64 << 20;
        int64_t largest = 1;
        for (const ImageFacts& mask : masks.facts)
            largest =
                std::max<int64_t>(largest, mask.decoding_bytes + 4 * mask.size.height * mask.size.width);
        const int threads = static_cast<int>(std::clamp<int64_t>(
            room / largest, 1, reading.options.threads > 0 ? reading.options.threads : 4));
        in_parallel(std::ssize(files_), threads, [&](int64_t file) {
            files_[file] = Census::of(Mask::open(masks.path(file)));
            if (files_[file].entries.size() <= most_values) return;
            throw bad_input("{} has thousands of colours, as a photograph has; a mask has one for each class",
                            name(file));
        });
        reading.contents.loading_bytes += threads * largest;
        reading.contents.lazy_bytes += 2 * largest;

        reads_palettes_ = colours_matter(known);
        for (Census& file : files_) {
            reading.contents.loading_bytes +=
                sizeof(Census) + file.entries.capacity() * sizeof(Census::Entry);
            for (Census::Entry& entry : file.entries) {
                if (reads_palettes_) entry.value = entry.colour;
                pixels_[entry.value] += entry.pixels;
            }
        }
    }

    bool reads_palettes() const { return reads_palettes_; }

    /// The value of each class.
    Values guess(Reading& reading) const {
        const Values all = values_but(options_.ignored);
        const Values usual = values_but(options_.ignored.value_or(usually_ignored));
        const int64_t classes = options_.classes;
        if (!options_.ignored &&
            ((pixels_.contains(white) && usual.size() <= pixels_.count(0)) || has_soft_edges())) {
            if (classes == 2) return {0, white};
            throw bad_input(
                "its masks are black and white, which is two classes, but the model has {}; add --new-head 2",
                classes);
        }
        if (usual.empty() || usual.back() < classes) return class_numbers(classes);
        const Values& values = std::ssize(all) == classes ? all : usual;
        if (std::ssize(values) != classes) throw miscounted(usual);
        if (options_.classes_have_names && classes > 2 && is_colour(values.back())) {
            throw bad_input(
                "its masks have the colours {}, and nothing says which is which class; give them in the "
                "classes' order with --mask-values",
                listed(spellings(values)));
        }
        reading.note("the classes are these values of the masks: {}; --mask-values gives another order",
                     listed(spellings(values)));
        return values;
    }

    void check(const MaskLegend& legend) const {
        for (size_t file = 0; file < files_.size(); ++file) {
            const Census& census = files_[file];
            if (census.is_lossy && !legend.is_black_and_white()) throw lossy(file);
            for (const Census::Entry& entry : census.entries) {
                if (legend.class_of(entry.value)) continue;
                throw bad_input(
                    "{} has the value {}, which is none of the classes' ({}); correct it, or give "
                    "--mask-values or --ignore-index",
                    name(file), spelled(entry.value), listed(spellings(legend.values())));
            }
        }
        if (options_.classes == 2 && !options_.ignored) check_one_foreground(legend);
    }

private:
    std::string name(size_t file) const { return masks_.path(static_cast<int64_t>(file)).string(); }

    Values values_but(std::optional<int64_t> ignored) const {
        Values values;
        for (const auto& [value, pixels] : pixels_) {
            if (ignored != value) values.push_back(value);
        }
        return values;
    }

    /// An index is the class, unless an editor or an optimiser has given each file a palette of its own, or
    /// only some of them one.
    bool colours_matter(const Values& known) const {
        std::map<MaskValue, MaskValue> index_of;
        bool indices_differ = false;
        bool has_others = false;
        bool others_have_colours = false;
        for (const Census& file : files_) {
            std::set<MaskValue> colours;
            for (const auto& [value, colour, pixels] : file.entries) {
                if (!colours.insert(colour).second) return false;
                has_others |= !file.has_palette;
                others_have_colours |= !file.has_palette && is_colour(value);
                if (file.has_palette)
                    indices_differ |= index_of.try_emplace(colour, value).first->second != value;
            }
        }
        const auto is_known = [&](MaskValue value) { return std::ranges::count(known, value) > 0; };
        const bool only_colours_are_known = std::ranges::all_of(index_of | std::views::keys, is_known) &&
                                            !std::ranges::all_of(index_of | std::views::values, is_known);
        const bool are_grey = index_of.empty() || !is_colour(index_of.rbegin()->first);
        return indices_differ || others_have_colours || (has_others && are_grey) ||
               std::ranges::any_of(known, is_colour) || only_colours_are_known;
    }

    /// Black and white, with the many greys between that a JPEG or resizing leaves at the edges.
    bool has_soft_edges() const {
        constexpr size_t fewest_greys = 16;
        constexpr MaskValue margin = 32;
        int64_t near_black = 0;
        int64_t near_white = 0;
        int64_t between = 0;
        for (const auto& [value, pixels] : pixels_)
            (value < margin ? near_black : value > white - margin ? near_white : between) += pixels;
        const MaskValue highest = pixels_.rbegin()->first;
        const Values usual = values_but(usually_ignored);
        return pixels_.size() >= fewest_greys && highest <= white && usual.back() > white - margin &&
               usual.back() >= options_.classes && 4 * between < near_black + near_white;
    }

    Error lossy(size_t file) const {
        return bad_input(
            "{} is compressed as JPEG is, which changes the numbers of its classes; make the masks again as "
            "PNG",
            name(file));
    }

    Error miscounted(const Values& values) const {
        if (const auto file = std::ranges::find(files_, true, &Census::is_lossy); file != files_.end())
            return lossy(file - files_.begin());
        const auto pixels_of = [&](MaskValue value) { return pixels_.at(value); };
        const MaskValue odd =
            is_colour(values.back()) ? std::ranges::min(values, {}, pixels_of) : values.back();
        const auto holder = std::ranges::find_if(files_, [&](const Census& file) { return file.has(odd); });
        const bool are_numbers = values.back() < 2 * values.size();
        const size_t count = are_numbers ? values.back() + 1 : std::max<size_t>(pixels_.size(), 2);
        return bad_input(
            "{} has the value {}, and the masks have {} in all ({}), but the model has {} classes; add "
            "--new-head {}, "
            "or give each class's value with --mask-values{}",
            name(holder - files_.begin()), spelled(odd), pixels_.size(), listed(spellings(values_but({}))),
            options_.classes, count,
            !are_numbers && std::ssize(values) > options_.classes
                ? ". If their edges were smoothed, resize them by the nearest neighbour"
                : "");
    }

    /// Where 255 is the foreground in some files and 1 in others, either reading would lose half of them.
    void check_one_foreground(const MaskLegend& legend) const {
        const auto tops_at = [&](MaskValue top) {
            return std::ranges::find_if(files_, [&](const Census& file) {
                return !file.is_lossy &&
                       std::ranges::max(file.entries, {}, &Census::Entry::value).value == top;
            });
        };
        const bool ignores_some =
            std::ranges::any_of(files_, [](const Census& file) { return file.has(1) && file.has(white); });
        const auto odd = legend.is_black_and_white()                   ? tops_at(1)
                         : legend.has_class_numbers() && !ignores_some ? tops_at(white)
                                                                       : files_.end();
        if (odd == files_.end()) return;
        throw bad_input(
            "{} has {} for the second class, and other masks {}; save them all alike{}",
            name(odd - files_.begin()), legend.is_black_and_white() ? 1 : white, legend.values().back(),
            legend.is_black_and_white() ? "" : ", or add --ignore-index 255 if that is what it means");
    }

    const ImageFileSet& masks_;
    const MaskOptions& options_;
    std::vector<Census> files_;
    std::map<MaskValue, int64_t> pixels_;
    bool reads_palettes_ = false;
};

MaskValue parse_mask_value(const std::string& text) {
    const std::string_view word = trimmed(text);
    const bool is_hexadecimal = word.size() == 7 && word.starts_with('#');
    const std::string_view digits = word.substr(is_hexadecimal ? 1 : 0);
    MaskValue number = 0;
    const auto [end, failure] =
        std::from_chars(digits.begin(), digits.end(), number, is_hexadecimal ? 16 : 10);
    if (failure != std::errc() || end != digits.end() || (!is_hexadecimal && number > Raster16::white))
        throw bad_input("{} is neither a number nor a colour such as #ff8000", shown(text));
    const std::array<uint8_t, 3> colour{static_cast<uint8_t>(number >> 16), static_cast<uint8_t>(number >> 8),
                                        static_cast<uint8_t>(number)};
    return is_hexadecimal ? value_of(colour.data(), 3) : number;
}

std::string spelled(MaskValue value) {
    return is_colour(value) ? fmt::format("#{:06x}", value - colour_bit) : std::to_string(value);
}

Mask Mask::decode(std::span<const std::byte> file) {
    const StoredImage stored = decode_as_stored(file);
    Mask mask{
        std::visit([](const auto& image) { return values_of(image); }, stored.pixels), {}, stored.is_lossy};
    for (const auto& colour : stored.palette) mask.palette.push_back(value_of(colour.data(), 3));
    return mask;
}

Mask Mask::open(const std::filesystem::path& path) {
    const MappedFile file(path);
    try {
        return decode(file.bytes());
    } catch (const Error& error) {
        throw undecodable(path, error);
    }
}

MaskLegend::MaskLegend(Values values, std::optional<int64_t> ignored) : values_(std::move(values)) {
    for (size_t number = 0; number < values_.size(); ++number) classes_.emplace(values_[number], number);
    if (ignored) {
        classes_[static_cast<MaskValue>(*ignored)] = no_class;
    } else {
        classes_.try_emplace(usually_ignored, no_class);
    }
}

MaskLegend MaskLegend::known(const MaskOptions& options, const Reading& reading) {
    Values values = options.values;
    if (values.empty())
        std::ranges::transform(reading.settled.mask_values, back_inserter(values), parse_mask_value);
    if (values.empty()) values = class_numbers(options.classes);
    if (std::ssize(values) == options.classes) return {std::move(values), options.ignored};
    if (options.values.empty()) throw damaged_record("its masks have other classes than the model");
    throw bad_input(
        "--mask-values has {} values, but the model has {} classes; give one for each, or add --new-head {}",
        values.size(), options.classes, values.size());
}

MaskLegend MaskLegend::settle(const ImageFileSet& masks, const MaskOptions& options, Reading& reading) {
    const bool is_known = !options.values.empty() || !reading.settled.mask_values.empty();
    MaskLegend legend = known(options, reading);
    const Survey survey(masks, options, is_known ? legend.values() : Values(), reading);
    if (!is_known) legend = {survey.guess(reading), options.ignored};
    legend.reads_palettes_ = survey.reads_palettes();
    survey.check(legend);
    reading.settled.mask_values = spellings(legend.values());
    reading.contents.lazy_hash = hash_of(legend.values(), reading.contents.lazy_hash);
    return legend;
}

bool MaskLegend::has_class_numbers() const { return values_ == class_numbers(std::ssize(values_)); }

std::optional<uint16_t> MaskLegend::class_of(MaskValue value) const {
    if (const auto found = classes_.find(value); found != classes_.end()) return found->second;
    if (value < white && is_black_and_white()) return value > white / 2 ? 1 : 0;
    return std::nullopt;
}

Raster16 MaskLegend::classes_of(const Mask& mask) const {
    Raster16 classes(mask.values.size, 1);
    std::optional<MaskValue> last;
    uint16_t number = no_class;
    std::ranges::transform(mask.values.samples, classes.samples.begin(), [&](MaskValue value) {
        if (std::exchange(last, value) != value)
            number =
                class_of(reads_palettes_ && !mask.palette.empty() ? colour_in(mask.palette, value) : value)
                    .value_or(no_class);
        return number;
    });
    return classes;
}

}  // namespace ortrain
