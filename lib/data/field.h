#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "data/lazy_array.h"

namespace ortrain {

/// One array of a data set, seen in the type and shape that a model wants. Examples are converted as they
/// are gathered, so the data stays as small as it was stored.
class Field {
public:
    enum class Role { Input, Labels };

    /// Checks every value of `stored`, the array that `source` calls `array`. An array that no obvious
    /// conversion fits to `wanted` is an Error, and so is one that holds NaN or infinity.
    Field(const std::string& source, std::string array, Tensor stored, FieldSpec wanted, Role role);

    /// For an array that a reader made to suit the model.
    Field(const std::string& source, std::string array, std::shared_ptr<const LazyArray> lazy,
          FieldSpec wanted);

    /// The model's name for it, and the data's.
    const std::string& name() const { return spec_.name; }
    const std::string& array() const { return array_; }

    DType dtype() const { return spec_.dtype; }

    /// Of one example, with every extent known. Of the longest, where they differ.
    const Extents& shape() const { return spec_.shape; }
    int64_t example_bytes() const { return element_count(shape()) * size_of(dtype()); }
    int example_axis() const { return spec_.example_axis; }

    /// The axes of an example whose extents each batch chooses.
    const std::vector<RaggedAxis>& ragged_axes() const { return ragged_axes_; }

    /// The shape that gather() fills.
    Extents batch_shape(int64_t examples, const Lengths& lengths = {}) const;

    /// One line for each guess that was made in binding it, to show to the user.
    const std::vector<std::string>& notes() const { return notes_; }

    /// For labels and token ids: an Error names the first row with a value outside [0, count), other than
    /// `ignored`. `what` is what the model has `count` of, such as "classes".
    void check_range(int64_t count, std::string_view what, std::optional<int64_t> ignored = {}) const;

    /// Writes the examples to `batch`, which has exactly the room of batch_shape(). Threads may call it at
    /// once. An image that can no longer be read is an Error.
    void gather(const Selection& selection, std::span<std::byte> batch) const;

private:
    friend struct ByteField;

    void fit_shape();
    void fit_type(Role role);
    Extents padded_shape(const Lengths& lengths) const;
    void write(int64_t row, const Selection& selection, std::byte* to) const;
    void write_stored(int64_t row, std::byte* to) const;

    std::string place_;  ///< the file and the array, to begin a message with
    std::string array_;
    Tensor stored_;
    std::shared_ptr<const LazyArray> lazy_;  ///< in its place, or null
    FieldSpec spec_;
    std::vector<RaggedAxis> ragged_axes_;
    int64_t channels_ = 1;  ///< how many planes each stored example interleaves
    bool pixels_ = false;   ///< whether 0..255 becomes 0..1
    std::vector<std::string> notes_;
};

}  // namespace ortrain
