#include "data/encoders/restorations.h"
#include "formats/image_writers.h"
#include "ops/ops.h"
#include "tasks/illustration.h"
#include "tasks/image_task.h"
#include "tasks/registry.h"
#include "transform/probabilities.h"

/// --task restore: an image from an image, as in denoising, deblurring and super-resolution.
namespace ortrain {
namespace {

struct RestoreOptions {
    bool stretches = false;

    void declare(OptionSet& set) {
        set.add(
            "Restoration",
            {toggle("--stretch", "Resize each image to the model's size, in place of cutting it into tiles",
                    stretches)});
    }
};

/// Where the model's last function says what its pixels run between.
std::optional<Normalization> range_of(Value output) {
    if (is_probability(output)) return Normalization{};
    while (made_by<op::Transpose>(output) || made_by<op::Reshape>(output) ||
           is_pointwise(output, ScalarOp::Cast))
        output = output.node().input();
    return is_pointwise(output, ScalarOp::Tanh) ? std::optional(Normalization{{0.5}, {0.5}}) : std::nullopt;
}

/// Puts each image together from its tiles, and writes it after the last.
template <class Sample>
AnswerSink image_writer(const Dataset& data, const Restorations& all, const std::filesystem::path& folder) {
    return [&data, &all, folder, image = Raster<Sample>({}, 1)](int64_t row, const Tensor& answer) mutable {
        const auto& [file, top, left, kept] = all.tiles[row];
        const ImageSize size = all.sizes[file];
        const Raster<Sample> tile = image_from<Sample>(answer, all.layout, all.normalization);
        if (all.is_stretched) {
            image = resized(tile, {kept, size, {.size = size}});
        } else {
            if (image.size != size) image = Raster<Sample>(size, tile.channels);
            paste(tile, kept, image, top + kept.top, left + kept.left);
        }
        if (row + 1 == data.examples() || all.tiles[row + 1].file != file)
            write_png(folder, data, row, encode_png(image));
    };
}

double error_in(const Answered& example) {
    const Restorations& all = *example.data.originals<Restorations>();
    const Tensor answer = example.answer.cast(DType::F32);
    const Tensor target = example.labels().cast(DType::F32);
    return all.mean_squared_error(answer.elements<const float>(), target.elements<const float>(),
                                  all.tiles[example.row].kept);
}

Illustration draw(const Answered& example) {
    const Restorations& all = *example.data.originals<Restorations>();
    const auto image_of = [&](const Tensor& values) {
        return image_from<uint8_t>(values, all.layout, all.normalization);
    };
    return {fmt::format("PSNR {:.1f}", decibels_of(error_in(example))),
            {{example.image(), "input"},
             {image_of(example.labels()), "target"},
             {image_of(example.answer), "answer"}}};
}

bool has_image_files(const Dataset& data, std::span<const Field> fields) {
    return data.originals<Restorations>() != nullptr && are_labelled_images(data, fields);
}

constexpr Illustrator restoration_illustrator{has_image_files, error_in, draw};

class Restore final : public Task {
public:
    explicit Restore(ModelSetup setup) : Task(std::move(setup)) {
        check_one_input_and_output(*this, "restore");
        if (settings.losses.empty()) settings.losses = {find_loss("l1")};
        if (!settings.has_loss(LabelKind::Numbers))
            throw bad_input("--loss {} is not for --task restore; use l1, mse or huber",
                            settings.loss_of(0)->name);
        if (!settings.classes.weights.empty() || settings.classes.smoothing || settings.classes.ignored)
            throw bad_input(
                "restore has no classes; leave out --class-weights, --label-smoothing and --ignore-index");
        settings.task = "restore";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.labels = DataNeeds::Labels::Numbers;
        needs.labels_are_pixels = true;
        needs.read = [task = *this](const std::filesystem::path& path, Reading& reading) {
            read_restorations(path, options_in<RestoreOptions>(task.settings).stretches,
                              std::bind_front(&Restore::output_of, &task), reading);
        };
    }

    Objective objective(Batch& batch) const override {
        Head head{.target = targets.front(), .output = batch.call(module()).front()};
        check_is_float(head.output);
        head.use(*settings.loss_of(0));
        if (!batch.options().has_loss) return {{}, {head}};
        if (!settings.loss_weights.empty()) head.weight = settings.loss_weights.front();
        head.labels = batch.field(std::string(labels_name), head.labels_type());
        head.terms = head.loss->terms({at_least_float32(head.prediction), head.labels});
        head.description = fmt::format("{} of '{}' against the target image", head.loss->name, head.target);
        head.offers["restored"] = head.prediction;
        return {{head}, {head}};
    }

    std::string_view name() const override { return "restore"; }
    bool has_dense_labels() const override { return true; }
    bool takes_unit_pixels() const override { return true; }

    Settings record() const override {
        return {.task = settings.task,
                .losses = settings.losses,
                .targets = settings.new_head ? Names() : settings.targets};
    }

    AnswerSink file_writer(const Dataset& data, const std::filesystem::path& folder) const override {
        const auto* all = data.originals<Restorations>();
        if (!all) return nullptr;
        return (all->has_16_bits ? image_writer<uint16_t> : image_writer<uint8_t>)(data, *all, folder);
    }

    const Illustrator* illustrator() const override { return &restoration_illustrator; }

private:
    void check_is_float(Value output) const {
        if (is_float(output.dtype()) && output.rank() >= 3) return;
        throw bad_input("restore needs an image of floats, but '{}' is {}; name such a value with --target",
                        targets.front(), output.type());
    }

    RestoredOutput output_of(const Extents& example) const {
        Graph graph;
        const Value output = output_for(graph, *this, example);
        check_is_float(output);
        const Extents shape = to_extents(output.shape());
        return {{targets.front(), at_least_float32(output.dtype()), {shape.begin() + 1, shape.end()}},
                range_of(output)};
    }
};

bool claims_data(const ModelSetup& setup, const ColumnNames& folders) {
    return setup.settings.task.empty() && maps_images(setup) && restoration_folders.are_among(folders());
}

}  // namespace

extern const TaskKind restore_task{
    "restore", nullptr,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<Restore>(std::move(setup)); },
    declare_new<RestoreOptions>, claims_data};

}  // namespace ortrain
