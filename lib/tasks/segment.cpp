#include <ranges>

#include "data/encoders/masked_images.h"
#include "ops/ops.h"
#include "tasks/image_task.h"
#include "tasks/masks.h"
#include "tasks/next_tokens.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"
#include "transform/probabilities.h"

/// --task segment: a class for each pixel.
namespace ortrain {
namespace {

constexpr int class_axis = 1;
constexpr int64_t usually_ignored = 255;

std::vector<MaskValue> parse_mask_values(const std::string& text) {
    std::vector<MaskValue> values;
    for (const auto part : std::views::split(text, ',')) {
        const MaskValue value = parse_mask_value({part.begin(), part.end()});
        if (std::ranges::count(values, value) > 0)
            throw bad_input("{} comes twice; give each class its own value", spelled(value));
        values.push_back(value);
    }
    return values;
}

struct SegmentOptions {
    std::vector<MaskValue> mask_values;
    double dice_weight = 0;

    void declare(OptionSet& set) {
        // clang-format off
        set.add("Segmentation", {
            single("--mask-values", "A,B,...", "What masks hold for each class: numbers, or colours such as #ff8000. Default: by the masks",
                   mask_values, parse_mask_values),
            single("--dice-weight", "W", "Add that much of the Dice loss. Default: 0", dice_weight, non_negative_number, Match::ResumeWarns),
        });
        // clang-format on
    }
};

/// As PyTorch's interpolate does it, without aligned corners.
Value resized_linearly(Value x, int axis, const Dim& extent) {
    if (x.dim(axis) == extent) return x;
    Graph& graph = x.graph();
    const Value scale = dim_value(graph, x.dim(axis), x.dtype()) / dim_value(graph, extent, x.dtype());
    const Value centres = relu((cast(iota(graph, extent), x.dtype()) + 0.5) * scale - 0.5);
    const Value low = cast(floor(centres), DType::I64);
    const Value high = min(low + 1, dim_value(graph, x.dim(axis) - 1));
    const Value share = unsqueeze(centres - floor(centres), axis_range(1, x.rank() - axis));
    return (1 - share) * gather(x, low, axis) + share * gather(x, high, axis);
}

/// [batch, classes, height, width]. A lone logit is that of the second class, against a zero for the first.
Value logits_of(const std::string& target, Value output, const ImageBatch& images, const Settings& settings) {
    if (!is_float(output.dtype()) || (output.rank() != 3 && output.rank() != 4)) {
        throw bad_input(
            "segment needs a score for each pixel and class, but '{}' is {}; name such a value with --target",
            target, output.type());
    }
    if (output.rank() == 3)
        return pad_axis(unsqueeze(sigmoid_logits(output), {class_axis}), class_axis, 1, 0);
    const bool follows_input =
        images.has_channels_last && !settings.class_axis && !is_distribution(output, 1);
    const int axis = follows_input ? 3 : class_axis_of({.target = target, .output = output}, settings);
    const Value logits =
        output.dim(axis) == 1 ? pad_axis(sigmoid_logits(output), axis, 1, 0) : softmax_logits(output, axis);
    return move_axis(logits, axis, class_axis);
}

/// One less the soft Dice coefficient of each image and class (Milletari et al., 2016). It is smoothed by one
/// pixel, so that it is zero for a class that is rightly absent.
LossTerms dice_terms(Value logits, Value labels) {
    const Axes pixels{2, 3};
    const Value classes = unsqueeze(labels, {class_axis});
    const Value actual =
        cast(equal(classes, positions(logits.graph(), logits.shape(), class_axis)), logits.dtype());
    const Value predicted = where(classes >= 0, softmax(logits, class_axis), 0);
    return each_element(1 - (2 * reduce_sum(predicted * actual, pixels) + 1) /
                                (reduce_sum(predicted + actual, pixels) + 1));
}

class Segment final : public Task {
public:
    explicit Segment(ModelSetup setup)
        : Task(std::move(setup)),
          options_(options_in<SegmentOptions>(settings)),
          given_ignored_(settings.classes.ignored),
          ignored_class_(given_ignored_.value_or(ignored_label)) {
        check_one_input_and_output(*this, "segment");
        if (const Loss* loss = settings.loss_of(0);
            loss && loss != &cross_entropy_loss && loss != &bce_logits_loss)
            throw bad_input("--loss {} is not for --task segment; leave it out, or use --task restore",
                            loss->name);
        settings.task = "segment";
    }

    void add_needs(DataNeeds& needs) const override {
        needs.read = [task = *this](const std::filesystem::path& path, Reading& reading) {
            read_masked_images(path, {task.options_.mask_values, task.given_ignored_},
                               std::bind_front(&Segment::classes_for, &task), reading);
        };
    }

    Settled settled(const Trial& trial) const override {
        if (is_settled_) return {};
        const auto task = std::make_shared<Segment>(*this);
        task->is_settled_ = true;
        if (const auto* images = trial.labelled ? trial.labelled->originals<MaskedImages>() : nullptr) {
            const std::vector<MaskValue>& values = images->legend.values();
            task->has_files_ = true;
            task->ignored_class_ = std::ranges::find(values, ignored_class_) - values.begin();
        }
        task->settings.classes.ignored =
            task->ignored_among(trial.objective.answers.front().output.dim(class_axis));
        return {task};
    }

    Objective objective(Batch& batch) const override {
        const Value output = batch.call(module()).front();
        const ImageBatch images = ImageBatch::of(batch.forward().inputs.front().shape());
        Head head{.target = targets.front(),
                  .class_axis = class_axis,
                  .output = logits_of(targets.front(), output, images, settings)};
        if (!settings.loss_weights.empty()) head.weight = settings.loss_weights.front();
        head.use(cross_entropy_loss);
        head.prediction = resized_linearly(resized_linearly(at_least_float32(head.output), 3, images.width),
                                           2, images.height);
        if (!batch.options().has_loss) return {{}, {head}};

        head.labels = batch.field(std::string(labels_name), head.labels_type());
        head.ignored = ignored_among(head.output.dim(class_axis));
        const Value labels = where(equal(head.labels, head.ignored), ignored_label, head.labels);
        head.terms = head.loss->terms(
            {head.prediction, labels, class_axis, {settings.classes.weights, settings.classes.smoothing}});
        head.description = fmt::format("cross-entropy of '{}' ({} classes) at each pixel of the mask",
                                       head.target, head.output.dim(class_axis));
        const Value chosen = squeeze(top_k_indices(head.prediction, class_axis, 1, true), {class_axis});
        head.offers = {{"chosen_mask", where(equal(chosen, ignored_class_), ignored_label, chosen)},
                       {"actual_mask", labels}};
        if (options_.dice_weight == 0) return {{head}, {head}};
        const Head dice{
            .target = head.target,
            .weight = options_.dice_weight,
            .output = head.output,
            .prediction = head.prediction,
            .terms = dice_terms(head.prediction, labels),
            .is_in_nats = true,
            .description = fmt::format("Dice of each image and class, with weight {}", options_.dice_weight)};
        return {{head, dice}, {head}};
    }

    std::string_view name() const override { return "segment"; }
    bool has_dense_labels() const override { return true; }

    Settings record() const override {
        Settings loss{
            .task = settings.task, .class_axis = settings.class_axis, .classes = {.ignored = given_ignored_}};
        if (!settings.new_head) loss.targets = settings.targets;
        return loss;
    }

    ConfigChanges config_changes(const Head& answer, const Names& output_names) const override {
        if (output_names.empty() && !settings.new_head) return {};
        return class_changes(settings.new_head.value_or(answer.output.dim(class_axis).constant()),
                             output_names, "");
    }

    AnswerSink file_writer(const Dataset& data, const std::filesystem::path& folder) const override {
        return mask_writer(data, folder);
    }

    const Illustrator* illustrator() const override { return &mask_illustrator; }

private:
    int64_t classes_for(const Extents& example) const {
        Graph graph;
        Shape input = to_shape(example);
        input.insert(input.begin(), 1);
        return logits_of(targets.front(), output_for(graph, *this, example), ImageBatch::of(input), settings)
            .dim(class_axis)
            .constant();
    }

    /// Among the class numbers of arrays. Masks that come from files have had their ignored value replaced.
    int64_t ignored_among(const Dim& classes) const {
        if (has_files_) return ignored_label;
        return given_ignored_.value_or(
            classes.is_constant() && classes.constant() <= usually_ignored ? usually_ignored : ignored_label);
    }

    SegmentOptions options_;
    std::optional<int64_t> given_ignored_;
    int64_t ignored_class_;  ///< of the model's, if the ignored value is one. It has no IoU
    bool is_settled_ = false;
    bool has_files_ = false;
};

bool claims_data(const ModelSetup& setup, const ColumnNames& folders) {
    return setup.settings.task.empty() && maps_images(setup) && mask_folders.are_among(folders());
}

bool claims(const ModelSetup& setup) {
    return !setup.source.folder.empty() && !setup.settings.names_a_loss() &&
           is_architecture(setup, "ForSemanticSegmentation");
}

}  // namespace

extern const TaskKind segment_task{
    "segment", claims,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<Segment>(std::move(setup)); },
    declare_new<SegmentOptions>, claims_data};

}  // namespace ortrain
