#include <ranges>

#include "base/csv.h"
#include "data/class_list.h"
#include "data/encoders/boxed_images.h"
#include "data/encoders/classes.h"
#include "losses/detection.h"
#include "onnx/edits/patch.h"
#include "onnx/edits/yolo_head.h"
#include "ops/ops.h"
#include "tasks/illustration.h"
#include "tasks/image_task.h"
#include "tasks/registry.h"
#include "tasks/supervised.h"

/// --task detect: a class and a box for each object. The loss reads the logits behind a YOLO's output, and
/// the answers come from that output itself.
namespace ortrain {
namespace {

constexpr double usual_probability = 0.25;

struct DetectOptions {
    double least_probability = usual_probability;

    void declare(OptionSet& set) {
        set.add("Detection", {single("--min-probability", "P",
                                     "The least probability of a box that predict gives. Default: 0.25",
                                     least_probability, fraction)});
    }
};

/// From [batch, channels, height, width] at each level to [batch, anchors, channels].
Value by_anchor(std::span<const Value> levels) {
    Values parts;
    for (const Value level : levels) parts.push_back(flatten(move_axis(at_least_float32(level), 1, 3), 1, 3));
    return concat(parts, 1);
}

/// One at the centre of each cell of each level.
Anchors anchors_of(std::span<const Value> levels, const ImageBatch& images) {
    Graph& graph = levels.front().graph();
    const DType dtype = at_least_float32(levels.front().dtype());
    Values xs;
    Values ys;
    Values strides;
    for (const Value level : levels) {
        const Shape grid{1, level.dim(2), level.dim(3)};
        const Value stride = dim_value(graph, images.width, dtype) / dim_value(graph, level.dim(3), dtype);
        const auto over_grid = [&](Value x) { return flatten(expand(x, grid), 1, 3); };
        const auto centres = [&](int axis) {
            return over_grid((cast(positions(graph, grid, axis), dtype) + 0.5) * stride);
        };
        xs.push_back(centres(2));
        ys.push_back(centres(1));
        strides.push_back(over_grid(stride));
    }
    return {concat(xs, 1), concat(ys, 1), concat(strides, 1)};
}

Objects objects_in(Value labels, const ImageBatch& images) {
    const auto column = [&](int64_t at) { return squeeze(slice(labels, 2, at, 1), {2}); };
    const auto side = [&](int64_t centre, double half, const Dim& extent) {
        return (column(centre) + half * column(centre + 2)) *
               dim_value(labels.graph(), extent, labels.dtype());
    };
    return {floor(column(0)),
            {side(1, -0.5, images.width), side(2, -0.5, images.height), side(1, 0.5, images.width),
             side(2, 0.5, images.height)}};
}

/// The likeliest pairs of an anchor and a class, as data/boxes.h lays them out. Scores count every class of
/// an anchor, and answers only its best.
Value candidates_in(Value output, const ImageBatch& images, bool are_scored) {
    Graph& graph = output.graph();
    Value probabilities = slice(output, 1, 4, output.dim(1) - 4);
    if (!are_scored) probabilities = where(probabilities >= reduce_max(probabilities, {1}), probabilities, 0);
    const Value pairs = unsqueeze(flatten(probabilities, 1, 3), {1});
    const Value best = top_k_indices(pairs, 2, min(Dim(3000), pairs.dim(2)), true);
    const Value count = dim_value(graph, output.dim(2));
    const Value classes = best / count;
    Values columns{cast(classes, DType::F32)};
    for (int64_t at = 0; at < 4; ++at) {
        columns.push_back(gather_elements(slice(output, 1, at, 1), best - classes * count, 2) /
                          dim_value(graph, at % 2 == 0 ? images.width : images.height, DType::F32));
    }
    columns.push_back(gather_elements(pairs, best, 2));
    return swap_axes(concat(columns, 1), 1, 2);
}

/// What the model found in one example, and what there was to find.
struct Findings {
    std::vector<Box> detections;
    std::vector<Box> objects;
    int64_t hits = 0;

    static Findings of(const Answered& example) {
        const Tensor labels = example.labels().cast(DType::F32);
        Findings found{detections_among(example.answer.elements<const float>(), usual_probability),
                       boxes_in_labels(labels.elements<const float>())};
        found.hits = std::ranges::count(hits_among(found.detections, found.objects, 0.5), true);
        return found;
    }

    double mistakes() const {
        return static_cast<double>(std::ssize(detections) + std::ssize(objects) - 2 * hits);
    }
};

Illustration draw(const Answered& example) {
    constexpr size_t most_drawn = 50;
    const Findings found = Findings::of(example);
    const Raster8 image = example.image();
    Picture labels(image, "labels");
    Picture answer(image, "answer");
    for (const Box& box : found.objects | std::views::take(most_drawn))
        labels.outlines.push_back({box, example.class_name(box.label)});
    for (const Box& box : found.detections | std::views::take(most_drawn))
        answer.outlines.push_back(
            {box.clipped_to(whole_image),
             fmt::format("{} {:.0f}%", example.class_name(box.label), 100 * box.probability)});
    return {fmt::format("{} of {} found, and {} wrong", found.hits, found.objects.size(),
                        std::ssize(found.detections) - found.hits),
            {labels, answer}};
}

constexpr Illustrator box_illustrator{
    are_labelled_images, [](const Answered& example) { return Findings::of(example).mistakes(); }, draw};

class Detect final : public Task {
public:
    explicit Detect(ModelSetup setup) : Task(std::move(setup)), head_(find_head()) {
        check_one_input_and_output(*this, "detect");
        refuse_loss_flags(settings, "detect");
        if (settings.names_a_loss()) throw bad_input("detect has a loss of its own; leave out --loss");
        settings.task = "detect";
        // What only decodes the logits, such as the bins of the distances, has to stay as the loss assumes
        // it.
        std::vector<OnnxValue> logits;
        for (const std::string& name : logit_names()) logits.push_back({name});
        const std::set<std::string> needed = needed_values(model.graph(), logits);
        std::erase_if(trained, [&](const std::string& weight) { return !needed.contains(weight); });
    }

    void add_needs(DataNeeds& needs) const override {
        needs.read = [classes = head_.classes, size = usual_size()](const std::filesystem::path& path,
                                                                    Reading& reading) {
            set_class_count(classes, reading);
            read_boxed_images(path, size, reading);
        };
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        if (offered.contains(std::string(labels_name)))
            inputs.push_back({std::string(labels_name), DType::F32, {FieldSpec::any, label_columns}});
        return inputs;
    }

    Settled settled(const Trial& trial) const override {
        const std::string name(labels_name);
        if (trial.labelled && trial.labelled->arrays().contains(name))
            check_array(*trial.labelled, trial.labelled->arrays().at(name));
        return {};
    }

    Objective objective(Batch& batch) const override {
        Names wanted = logit_names();
        wanted.push_back(targets.front());
        const Values outputs = batch.call(module().with_outputs(wanted));
        const ImageBatch images = ImageBatch::of(batch.forward().inputs.front().shape());
        Head answer{.target = targets.front(), .output = outputs.back()};
        answer.prediction = candidates_in(cast(answer.output, DType::F32), images, batch.options().has_loss);
        if (!batch.options().has_loss) return {{}, {answer}};

        const Value labels = labels_of(batch, answer.output.dim(0));
        answer.offers = {{"candidates", answer.prediction}, {"objects", labels}};
        const std::span levels = std::span(outputs).first(head_.levels.size());
        const Value classes = by_anchor(levels);
        const Value distances = by_anchor(std::span(outputs).subspan(levels.size(), levels.size()));
        const DetectionTerms terms =
            detection_terms({anchors_of(levels, images), classes,
                             reshape(distances, {classes.dim(0), classes.dim(1), 4, head_.bins})},
                            objects_in(cast(labels, classes.dtype()), images));
        const auto part = [&](Value logits, const LossTerms& own, double weight, std::string_view what) {
            return Head{.target = answer.target,
                        .weight = weight,
                        .output = logits,
                        .prediction = logits,
                        .terms = own,
                        .is_in_nats = true,
                        .description = fmt::format("{}, with weight {}", what, weight)};
        };
        return {
            {part(classes, terms.classes, 0.5, "binary cross-entropy of the classes at task-aligned anchors"),
             part(distances, terms.overlaps, 7.5, "CIoU of their boxes"),
             part(distances, terms.distances, 1.5, "DFL of their distances")},
            {answer}};
    }

    std::string_view name() const override { return "detect"; }
    bool has_dense_labels() const override { return true; }
    bool takes_unit_pixels() const override { return true; }
    const Illustrator* illustrator() const override { return &box_illustrator; }

    Settings record() const override {
        return {.task = settings.task, .targets = settings.new_head ? Names() : settings.targets};
    }

    std::string table_of(const Predictions& predictions) const override {
        const Dataset& data = predictions.data;
        const auto* letterboxes = data.originals<Letterboxes>();
        const std::span all = predictions.arrays.at(targets.front()).elements<const float>();
        const size_t each = all.size() / data.examples();
        const double least = options_in<DetectOptions>(settings).least_probability;
        const Names names = std::ssize(data.class_names()) == head_.classes ? data.class_names()
                                                                            : class_numerals(head_.classes);
        std::string table =
            format_csv_row({"example", "class", "probability", "left", "top", "right", "bottom"});
        for (int64_t row = 0; row < data.examples(); ++row) {
            const Box frame = letterboxes ? letterboxes->frames[row] : whole_image;
            const ImageSize size = letterboxes ? letterboxes->sizes[row] : ImageSize{1, 1};
            const Box pixels{.right = static_cast<double>(size.width),
                             .bottom = static_cast<double>(size.height)};
            for (const Box& found : detections_among(all.subspan(row * each, each), least)) {
                const Box box = found.relative_to(frame).clipped_to(whole_image).placed_in(pixels);
                if (box.area() <= 0) continue;
                Names cells{spreadsheet_text(data.example_name(row)), spreadsheet_text(names[box.label])};
                for (const double number : {box.probability, box.left, box.top, box.right, box.bottom})
                    cells.push_back(fmt::format("{:.5g}", number));
                table += format_csv_row(cells);
            }
        }
        return table;
    }

private:
    YoloHead find_head() const {
        if (std::optional<YoloHead> head = YoloHead::behind(model.graph(), targets.front()))
            return std::move(*head);
        throw unsupported(
            "{}: detect needs the head of a YOLO like YOLOv8 or YOLO11, which gives [batch, 4 + classes, "
            "anchors], but '{}' comes from no such "
            "head; export a model for detection, without NMS, or bring its loss with --loss-graph",
            path.string(), targets.front());
    }

    /// The readers of files have checked their own boxes.
    void check_array(const Dataset& data, const Tensor& labels) const {
        for (int64_t at = 0; at + label_columns <= labels.size(); at += label_columns) {
            const auto is_fraction = [&](int64_t column) {
                return labels.number(at + column) >= 0 && labels.number(at + column) <= 1;
            };
            if (labels.number(at) < 0 || (labels.number(at) < head_.classes &&
                                          std::ranges::all_of(std::array{1, 2, 3, 4}, is_fraction)))
                continue;
            throw bad_input(
                "{}: {} has a bad box; give a class below {}, then the centre's x and y, the width and the "
                "height from 0 to 1",
                data.source(), data.example_name(at / (labels.size() / data.examples())), head_.classes);
        }
    }

    /// The classes' of each level, then the distances'.
    Names logit_names() const {
        Names names;
        for (const YoloHead::Level& level : head_.levels) names.push_back(level.classes);
        for (const YoloHead::Level& level : head_.levels) names.push_back(level.distances);
        return names;
    }

    /// Ultralytics notes the one that it exported at.
    ImageSize usual_size() const {
        const Names sides = ClassList(model.metadata()["imgsz"]).names();
        const auto side = [&](size_t at) {
            return std::clamp<int64_t>(read_whole_number(sides.size() == 2 ? sides[at] : "").value_or(640), 1,
                                       1 << 14);
        };
        return {side(0), side(1)};
    }

    /// Without data, a graph leaves the number of boxes open, and a run takes a usual one.
    static Value labels_of(Batch& batch, const Dim& examples) {
        const CallOptions& call = batch.options().call;
        const std::string name(labels_name);
        const Dim boxes = call.shapes.contains(name)           ? call.shapes.at(name)[1]
                          : call.purpose == Purpose::Exporting ? Dim::symbol("boxes")
                                                               : 16;
        return batch.field(name, {DType::F32, {examples, boxes, label_columns}});
    }

    YoloHead head_;
};

bool claims(const ModelSetup& setup) {
    return !setup.settings.names_a_loss() && YoloHead::behind(setup.model.graph(), setup.targets.front());
}

}  // namespace

extern const TaskKind detect_task{
    "detect", claims, [](ModelSetup setup) -> TaskPtr { return std::make_shared<Detect>(std::move(setup)); },
    declare_new<DetectOptions>};

}  // namespace ortrain
