#pragma once

#include "data/encoders/scenes.h"

/// What the pixels of masks mean.
namespace ortrain {

/// A number or a grey level, or else a colour with `colour_bit` set.
using MaskValue = uint32_t;
constexpr MaskValue colour_bit = 1 << 24;

/// From "17" or "#ff8000", and back.
MaskValue parse_mask_value(const std::string& text);
std::string spelled(MaskValue value);

struct Mask {
    Raster<MaskValue> values;
    std::vector<MaskValue> palette;  ///< what the values look like, where they are indices
    bool is_lossy = false;

    static Mask decode(std::span<const std::byte> file);
    static Mask open(const std::filesystem::path& path);
};

/// What the user and the model say about masks.
struct MaskOptions {
    std::vector<MaskValue> values;   ///< of each class, or none
    std::optional<int64_t> ignored;  ///< in place of 255
    int64_t classes = 0;
    bool classes_have_names = false;  ///< and so an order, which no guess may stand in for
};

class MaskLegend {
public:
    static constexpr uint16_t no_class = 0xFFFF;

    /// By the options, else the record, else by what the masks hold. It decodes them all. A value that is no
    /// class is an Error that names a file.
    static MaskLegend settle(const ImageFileSet& masks, const MaskOptions& options, Reading& reading);

    /// By the options or the record alone, and else with class numbers.
    static MaskLegend known(const MaskOptions& options, const Reading& reading);

    /// Of each class.
    const std::vector<MaskValue>& values() const { return values_; }
    bool has_class_numbers() const;

    Raster16 classes_of(const Mask& mask) const;

private:
    class Survey;

    MaskLegend(std::vector<MaskValue> values, std::optional<int64_t> ignored);

    /// Grey then goes to the nearer of the two.
    bool is_black_and_white() const { return values_ == std::vector<MaskValue>{0, 255}; }
    std::optional<uint16_t> class_of(MaskValue value) const;

    std::vector<MaskValue> values_;
    std::map<MaskValue, uint16_t> classes_;
    bool reads_palettes_ = false;  ///< or their indices
};

}  // namespace ortrain
