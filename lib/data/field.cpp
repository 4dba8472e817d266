#include "data/field.h"

#include <algorithm>
#include <cmath>

#include "formats/elements.h"

namespace ortrain {
namespace {

Extents example_shape(const Tensor& stored) { return {stored.shape().begin() + 1, stored.shape().end()}; }

int64_t example_size(const Tensor& stored) { return stored.size() / stored.shape().front(); }

bool matches(const Extents& shape, const Extents& wanted) {
    return std::ranges::equal(
        shape, wanted, [](int64_t has, int64_t wants) { return wants == FieldSpec::any || has == wants; });
}

Extents squeezed(Extents shape) {
    std::erase(shape, 1);
    return shape;
}

/// `shape` as `wanted`, where they differ at most by axes of extent 1.
std::optional<Extents> with_unit_axes(const Extents& shape, Extents wanted) {
    if (matches(shape, wanted)) return shape;
    for (const Extents& extents : {shape, squeezed(shape)}) {
        if (!matches(extents, squeezed(wanted))) continue;
        auto next = extents.begin();
        for (int64_t& extent : wanted) {
            if (extent != 1) extent = *next++;
        }
        return wanted;
    }
    return std::nullopt;
}

/// A colour image's [height, width, channels] as [channels, height, width], where the model asks for that.
std::optional<Extents> with_channels_first(const Extents& shape, const Extents& wanted) {
    constexpr int64_t most_channels = 4;
    if (shape.size() != 3 || shape[2] > most_channels) return std::nullopt;
    const Extents planar{shape[2], shape[0], shape[1]};
    return matches(planar, wanted) && wanted[0] != FieldSpec::any ? std::optional(planar) : std::nullopt;
}

// Anything can be flattened. Only a plane can be unflattened: nothing tells how colours were interleaved.
bool reshapes_safely(const Extents& shape, const Extents& wanted) {
    if (std::ranges::count(wanted, FieldSpec::any) > 0 || element_count(shape) != element_count(wanted)) {
        return false;
    }
    return squeezed(wanted).size() == 1 || (squeezed(shape).size() == 1 && squeezed(wanted).size() == 2);
}

std::string_view shape_remedy(const Extents& shape, const FieldSpec& wanted) {
    const bool one_hot = is_integer(wanted.dtype) && shape.size() == 1 && squeezed(wanted.shape).empty();
    if (one_hot) return "save one class number for each example (for one-hot rows, their argmax)";
    return "save it in that shape, with the examples on axis 0";
}

/// "row 17 holds 2.5"
std::string describe_element(const Tensor& stored, int64_t index) {
    const int64_t row = index / example_size(stored);
    const double value = stored.number(index);
    // Widened to double, 0.1 would print as 0.10000000149011612.
    if (stored.dtype() == DType::F32) return fmt::format("row {} holds {}", row, static_cast<float>(value));
    return fmt::format("row {} holds {}", row, value);
}

void check_values(const std::string& place, const Tensor& stored, const FieldSpec& wanted) {
    const ValueRange has = value_range(stored.dtype());
    const ValueRange wants = value_range(wanted.dtype);
    if (!is_float(stored.dtype()) && has.least >= wants.least && has.limit <= wants.limit) return;

    const std::optional<int64_t> bad = first_outside(stored, wants);
    if (!bad) return;
    if (!std::isfinite(stored.number(*bad))) {
        throw bad_input("{}: {}; drop that example or fill in a number", place,
                        describe_element(stored, *bad));
    }
    const bool fraction = wants.whole && stored.number(*bad) != std::trunc(stored.number(*bad));
    throw bad_input("{}: {}, but '{}' is {}, which {}; {}", place, describe_element(stored, *bad),
                    wanted.name, wanted.dtype, fraction ? "takes whole numbers" : "has no room for it",
                    fraction ? "check that this is the right array, and the right loss" : "rescale the data");
}

}  // namespace

Field::Field(const std::string& source, std::string array, Tensor stored, FieldSpec wanted, Role role)
    : place_(fmt::format("{}: array '{}'", source, array)),
      array_(std::move(array)),
      stored_(std::move(stored)),
      spec_(std::move(wanted)) {
    ensure(stored_.rank() > 0 && stored_.size() > 0, "a field needs examples");
    if (array_ != name()) notes_.push_back(fmt::format("{} is taken for '{}'", place_, name()));
    fit_shape();
    fit_type(role);
}

Field::Field(const std::string& source, std::string array, std::shared_ptr<const LazyArray> lazy,
             FieldSpec wanted)
    : place_(source), array_(std::move(array)), lazy_(std::move(lazy)), spec_(std::move(wanted)) {
    if (!matches(lazy_->shape(), spec_.shape)) {
        throw bad_input("{} gives examples of shape {}, but '{}' takes {}; check the model and the loss",
                        place_, format_extents(lazy_->shape()), name(), format_wanted(spec_.shape));
    }
    spec_.shape = lazy_->shape();
    ragged_axes_ = lazy_->ragged_axes();
}

void Field::fit_shape() {
    const Extents has = example_shape(stored_);
    if (const auto padded = with_unit_axes(has, spec_.shape)) {
        spec_.shape = *padded;
    } else if (const auto planar = with_channels_first(has, spec_.shape)) {
        spec_.shape = *planar;
        channels_ = planar->front();
        notes_.push_back(fmt::format("{} has its channels last, so each {} is transposed to {}", place_,
                                     format_extents(has), format_extents(shape())));
    } else if (reshapes_safely(has, spec_.shape)) {
        notes_.push_back(fmt::format("{} is reshaped from {} to {}", place_, format_extents(has),
                                     format_extents(shape())));
    } else {
        throw bad_input("{} has examples of shape {}, but '{}' takes {}; {}", place_, format_extents(has),
                        name(), format_wanted(spec_.shape), shape_remedy(has, spec_));
    }
}

void Field::fit_type(Role role) {
    check_values(place_, stored_, spec_);
    // Labels are pixels only where they are images. Zeros and ones are a mask in either role.
    const bool image = role == Role::Input || squeezed(example_shape(stored_)).size() >= 2;
    pixels_ = stored_.dtype() == DType::U8 && is_float(dtype()) && image &&
              first_outside(stored_, value_range(DType::Bool));
    if (pixels_) {
        notes_.push_back(
            fmt::format("{} is uint8, so it is scaled from 0..255 to 0..1 (floats never are)", place_));
    }
}

void Field::check_range(int64_t count, std::string_view what, std::optional<int64_t> ignored) const {
    if (lazy_) return lazy_->check_range(count, what);
    const ValueRange range{0, static_cast<double>(count), true, ignored};
    if (const std::optional<int64_t> bad = first_outside(stored_, range)) {
        throw bad_input("{}: {}, but the model has {} {}; use 0 to {}{}", place_,
                        describe_element(stored_, *bad), count, what, count - 1,
                        ignored ? fmt::format(", or {} to ignore one", *ignored) : "");
    }
}

Extents Field::padded_shape(const Lengths& lengths) const {
    Extents padded = shape();
    if (lengths.empty()) return padded;
    for (const auto [axis, length] : ragged_axes_) padded[axis] = lengths.at(length);
    return padded;
}

Extents Field::batch_shape(int64_t examples, const Lengths& lengths) const {
    Extents batch = padded_shape(lengths);
    ensure(example_axis() >= 0 && example_axis() <= std::ssize(batch), "a batch has its axis of examples");
    batch.insert(batch.begin() + example_axis(), examples);
    return batch;
}

void Field::gather(const Selection& selection, std::span<std::byte> batch) const {
    const int64_t examples = std::ssize(selection.rows);
    const Extents whole = batch_shape(examples, selection.lengths);
    ensure(std::ssize(batch) == element_count(whole) * size_of(dtype()), "the rows must fill the batch");

    // An example lies in one piece for each index of the axes before that of the examples.
    const auto axis = whole.begin() + example_axis();
    const int64_t pieces = element_count(Extents(whole.begin(), axis));
    const int64_t bytes = element_count(Extents(axis + 1, whole.end())) * size_of(dtype());
    std::vector<std::byte> example(pieces == 1 ? 0 : pieces * bytes);
    for (int64_t at = 0; at < examples; ++at) {
        write(selection.rows[at], selection, pieces == 1 ? batch.data() + at * bytes : example.data());
        for (int64_t piece = 0; pieces > 1 && piece < pieces; ++piece)
            std::copy_n(example.data() + piece * bytes, bytes,
                        batch.data() + (piece * examples + at) * bytes);
    }
}

void Field::write(int64_t row, const Selection& selection, std::byte* to) const {
    ensure(row >= 0 && row < (lazy_ ? lazy_->examples() : stored_.shape().front()),
           "a row is in the data set");
    lazy_ ? lazy_->write(row, selection, dtype(), to) : write_stored(row, to);
}

void Field::write_stored(int64_t row, std::byte* to) const {
    const auto convert = pixels_ ? convert_pixels : convert_elements;
    const int64_t size = example_size(stored_);
    const int64_t width = size_of(stored_.dtype());
    const int64_t plane = size / channels_;
    const std::byte* example = stored_.bytes().data() + row * size * width;
    for (int64_t channel = 0; channel < channels_; ++channel, to += plane * size_of(dtype()))
        convert({stored_.dtype(), example + channel * width, plane, channels_}, dtype(), to);
    stored_.evict();
}

}  // namespace ortrain
