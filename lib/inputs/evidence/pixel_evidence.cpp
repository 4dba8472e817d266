#include "inputs/evidence/pixel_evidence.h"

#include <cmath>
#include <numeric>

#include "data/encoders/image_synthetic.h"
#include "inputs/evidence/input_stem.h"
#include "inputs/evidence/loss_trial.h"
#include "ops/ops.h"
#include "tasks/supervised.h"

namespace ortrain {
namespace {

using Numbers = std::vector<double>;

constexpr double usual_grey = 0.45;

/// From -1 to 1.
Normalization symmetric() { return {{0.5}, {0.5}}; }

/// A photograph under it has a mean of 0 and a deviation of about 1.
Normalization standard(int64_t channels) {
    return channels == 3 ? Normalization::imagenet() : Normalization{{0.449}, {0.226}};
}

double dot(const Numbers& a, const Numbers& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}
double mean_of(const Numbers& numbers) {
    return std::reduce(numbers.begin(), numbers.end()) / numbers.size();
}
double rms_of(const Numbers& numbers) { return std::sqrt(dot(numbers, numbers) / numbers.size()); }

Numbers difference(Numbers a, const Numbers& b) {
    std::ranges::transform(a, b, a.begin(), std::minus());
    return a;
}

Numbers centred(const Numbers& numbers) {
    return difference(numbers, Numbers(numbers.size(), mean_of(numbers)));
}

double median_of(Numbers numbers) {
    const auto middle = numbers.begin() + std::ssize(numbers) / 2;
    std::ranges::nth_element(numbers, middle);
    return *middle;
}

/// So many images can be decoded in each of so many ways in a fraction of a second.
int64_t affordable_images(const ImageTask& model, int64_t ways) {
    constexpr int64_t affordable_bytes = 128 << 20;
    return std::min<int64_t>(affordable_bytes / (model.images->cost() * ways), 256);
}

/// A batch that has the synthetic photograph in every place.
class Photo {
public:
    Photo(const ImageTask& model, const Probe& probe)
        : layout_(model.images->layout()),
          pixels_(synthetic_photo(layout_.size, layout_.channels)),
          batch_(probe.filled(0)) {}

    /// It lasts until the next call.
    const Tensor& under(const Normalization& normalization) {
        const ImageEncoder encoder(layout_, normalization, batch_.dtype());
        const std::span<std::byte> bytes = batch_.bytes();
        for (size_t at = 0; at < bytes.size(); at += bytes.size() / batch_.shape().front())
            encoder.write(pixels_, false, &bytes[at]);
        return batch_;
    }

private:
    ImageLayout layout_;
    Raster8 pixels_;
    Tensor batch_;
};

/// Of each channel of a value.
struct ChannelMoments {
    Numbers mean;
    Numbers variance;

    /// Computes them for the model's value of that name.
    static Probe::Question question(const Task& task, const std::string& name) {
        return [&task, name](Graph& graph, const ObjectiveOptions& options) {
            const Value x = cast(values_named(graph, task, options, {name}).front(), DType::F32);
            Axes axes = axis_range(0, x.rank());
            std::erase(axes, 1);
            const auto [mean, variance] = moments(x, axes);
            return Values{mean, variance};
        };
    }

    static ChannelMoments of(const std::vector<Tensor>& answer) {
        return {answer[0].numbers(), answer[1].numbers()};
    }

    /// Of batches of one size together.
    static ChannelMoments pooled(const std::vector<ChannelMoments>& batches) {
        const size_t channels = batches.front().mean.size();
        ChannelMoments all{Numbers(channels), Numbers(channels)};
        for (size_t channel = 0; channel < channels; ++channel) {
            for (const ChannelMoments& batch : batches)
                all.mean[channel] += batch.mean[channel] / batches.size();
            for (const ChannelMoments& batch : batches) {
                const double apart = batch.mean[channel] - all.mean[channel];
                all.variance[channel] += (batch.variance[channel] + apart * apart) / batches.size();
            }
        }
        return all;
    }

    /// Fréchet's, squared, over the variance of `trained`. A constant input is about 1 away.
    double distance_to(const ChannelMoments& trained) const {
        if (mean.size() != trained.mean.size()) return INFINITY;
        double sum = 0;
        for (size_t at = 0; at < mean.size(); ++at) {
            sum += std::pow(mean[at] - trained.mean[at], 2) +
                   std::pow(std::sqrt(variance[at]) - std::sqrt(trained.variance[at]), 2);
        }
        return sum / std::reduce(trained.variance.begin(), trained.variance.end());
    }
};

bool is_layer(const OnnxNode& node) {
    return node.op_type == "Conv" || node.op_type == "Gemm" || node.op_type == "MatMul";
}

/// The first, if it is so near the input that its statistics speak of that.
const OnnxNode* early_batch_norm(const OnnxGraph& graph) {
    int layers = 0;
    for (const OnnxNode& node : graph.nodes) {
        if (node.op_type == "BatchNormalization") return &node;
        if (is_layer(node) && ++layers > 2) break;
    }
    return nullptr;
}

/// The result of the first layer with its bias, if that is a convolution.
std::optional<std::string> first_convolution(const OnnxGraph& graph) {
    const auto layer = std::ranges::find_if(graph.nodes, is_layer);
    if (layer == graph.nodes.end() || layer->op_type != "Conv") return std::nullopt;
    const auto reader = std::find_if(layer, graph.nodes.end(), [&](const OnnxNode& node) {
        return std::ranges::count(node.inputs, layer->outputs.front()) > 0;
    });
    if (reader == graph.nodes.end() || reader->op_type == "BatchNormalization") return std::nullopt;
    return (layer->inputs.size() < 3 && reader->op_type == "Add" ? reader : layer)->outputs.front();
}

/// The grey to which a layer's channels respond least, by least squares, and the standard error of that.
/// Folding a batch norm into the bias puts it at the mean of the training images.
std::pair<double, double> neutral_grey(const Numbers& bias, const Numbers& gain) {
    const Numbers x = centred(gain);
    const Numbers y = centred(bias);
    const double slope = dot(x, y) / dot(x, x);
    const double residual = std::max(dot(y, y) - slope * dot(x, y), 0.0) / (std::ssize(x) - 2);
    return {-slope, std::sqrt(residual / dot(x, x))};
}

/// For a model whose pixels run to 255 and are centred. Caffe's models take three channels.
Normalization centred_bytes(int64_t channels) {
    return channels == 3 ? Normalization::caffe() : Normalization{{0.449}, {1.0 / 255}};
}

/// A classifier's logits. It gives none for any other model, nor for one that normalises its activations,
/// which hides their scale.
Values plain_logits(Graph& graph, const Task& task, const ObjectiveOptions& options) {
    const Head head = build_objective(graph, task, options).answers.front();
    const Values logits{head.prediction};
    const auto normalises = [](const Node* node) { return node->as<op::Normalize>() != nullptr; };
    const bool classifies = head.takes(LabelKind::Classes) && head.prediction.rank() == 2;
    return classifies && std::ranges::none_of(nodes_behind(logits), normalises) ? logits : Values{};
}

}  // namespace

Field ImageTask::field_with(const Normalization& normalization) const {
    const size_t input = *lone_input_of(examples);
    return {examples.data->source(), examples.fields[input].array(), images->with(normalization),
            examples.inputs[input]};
}

std::vector<Normalization> usual_normalizations(int64_t channels) {
    if (channels == 3) return {standard(3), symmetric(), {}, Normalization::raw(), Normalization::caffe()};
    // The third and fourth standardise sparse drawings, such as digits, and objects on black.
    return {{}, symmetric(), {{0.1307}, {0.3081}}, {{0.286}, {0.353}}, standard(1), Normalization::raw()};
}

std::optional<Normalization> shown_by_stem(const ImageTask& model) {
    Numbers gains;
    Numbers zeros;  // the pixels that become 0
    for (const Affine& map :
         measure(Stem::of(model.task, false), model.task, model.examples, model.threads)) {
        gains.push_back(std::abs(map.gain));
        zeros.push_back(-map.offset / map.gain);
    }
    if (gains.empty()) return std::nullopt;
    const double gain = median_of(gains);
    const double zero = median_of(zeros);
    if (gain < 1.0 / 30 || (zero > 10 && zero <= 255)) return Normalization::raw();
    // A smaller gain takes one normalization to another, as in torchvision's Inception.
    if (gain > 30 || (gain >= 1 && zero > 0.1 && zero <= 1)) return Normalization{};
    return std::nullopt;
}

std::optional<Normalization> shown_by_batch_norm(const ImageTask& model) {
    const OnnxGraph& graph = model.task.model.graph();
    const OnnxNode* norm = early_batch_norm(graph);
    if (!norm || !has_trained_statistics(*norm, graph)) return std::nullopt;
    const ChannelMoments trained =
        ChannelMoments::of({graph.initializers.at(norm->inputs[3]), graph.initializers.at(norm->inputs[4])});
    Probe probe(model.examples, model.threads, ChannelMoments::question(model.task, norm->inputs[0]));
    const std::vector<Normalization> candidates = usual_normalizations(model.channels());

    // The right one comes within 0.1, and its neighbours no nearer than 0.3.
    constexpr double close = 0.1;
    double nearest = 0.25;
    std::optional<Normalization> best;
    const auto offer = [&](const Normalization& candidate, const ChannelMoments& moments) {
        if (const double distance = moments.distance_to(trained); distance < nearest) {
            nearest = distance;
            best = candidate;
        }
    };
    Photo photo(model, probe);
    for (const Normalization& candidate : candidates)
        offer(candidate, ChannelMoments::of(probe.run(photo.under(candidate))));
    // Data of another kind would mislead: dark images under 0.5:0.5 look more like ImageNet than under its
    // own.
    if (model.channels() == 3 && nearest < close) return best;

    const int64_t ways = std::ssize(candidates);
    const std::vector<Rows> sample = probe.sample(affordable_images(model, ways), ways);
    if (sample.empty()) return best;
    for (const Normalization& candidate : candidates) {
        const Field field = model.field_with(candidate);
        std::vector<ChannelMoments> batches;
        for (const Rows& rows : sample)
            batches.push_back(ChannelMoments::of(probe.run(probe.gather(field, rows))));
        offer(candidate, ChannelMoments::pooled(batches));
    }
    return best;
}

std::optional<Normalization> shown_by_loss(const ImageTask& model, bool is_pretrained) {
    const int64_t fewest = is_pretrained ? 8 : 32;
    if (!model.examples.is_labelled || model.task.settings.new_head) return std::nullopt;
    std::vector<Normalization> candidates = usual_normalizations(model.channels());
    if (!is_pretrained)
        std::ranges::stable_partition(candidates, [](const auto& each) { return each == Normalization{}; });
    const int64_t ways = std::ssize(candidates);
    LossTrial trial(model.task, model.examples, model.threads, ways, affordable_images(model, ways));
    if (trial.examples() < fewest) return std::nullopt;
    const double baseline = trial.baseline();
    if (const double five_classes = 1.5; !is_pretrained && (!trial.classifies() || baseline <= five_classes))
        return std::nullopt;

    Numbers losses;
    for (const Normalization& candidate : candidates)
        losses.push_back(trial.loss_on(model.field_with(candidate)));
    const double least = std::ranges::min(losses);
    if (least >= (is_pretrained ? 0.75 : 0.5) * baseline) return std::nullopt;
    // Larger pixels make a model surer, which lowers a loss that is small already.
    const auto is_as_good = [&](double loss) { return loss <= 1.1 * least + 0.03 * baseline; };
    return candidates[std::ranges::find_if(losses, is_as_good) - losses.begin()];
}

std::optional<Normalization> shown_by_first_convolution(const ImageTask& model) {
    const std::optional<std::string> layer = first_convolution(model.task.model.graph());
    if (!layer) return std::nullopt;
    Probe probe(model.examples, model.threads, ChannelMoments::question(model.task, *layer));
    const Numbers bias = ChannelMoments::of(probe.run(probe.filled(0))).mean;
    if (constexpr size_t fewest_channels = 8; bias.size() < fewest_channels) return std::nullopt;
    const Numbers gain = difference(ChannelMoments::of(probe.run(probe.filled(1))).mean, bias);
    const Tensor photo = Photo(model, probe).under(standard(model.channels()));
    const double response = std::sqrt(mean_of(ChannelMoments::of(probe.run(photo)).variance));

    // Trained layers respond to standardised pixels with 0.08 to 2, and with a third of their bias or more.
    // Bytes are 58 times as large.
    const bool takes_bytes = response < 0.01 || (response < 0.1 && response < 0.15 * rms_of(bias));
    const auto [grey, error] = neutral_grey(bias, gain);
    const double white = takes_bytes ? 255 : 1;
    const auto is_neutral = [&](double mean) {
        return std::abs(grey) > 3.5 * error && std::abs(grey / mean - 1) < 0.6;
    };
    if (is_neutral(usual_grey * white)) return Normalization{.white = white};
    if (!takes_bytes && is_neutral(2 * usual_grey - 1)) return symmetric();
    return takes_bytes ? std::optional(centred_bytes(model.channels())) : std::nullopt;
}

std::optional<Normalization> shown_by_logits(const ImageTask& model) {
    // A new head knows nothing yet, but the file still has the old one.
    const Settings& settings = model.task.settings;
    if (settings.pool || !settings.loss_output.empty()) return std::nullopt;
    const TaskPtr task = settings.new_head ? std::make_shared<Supervised>(ModelSetup::of(
                                                 model.task.source, {.targets = settings.targets}, {}))
                                           : model.examples.task;
    Probe probe(model.examples, model.threads, [&](Graph& graph, const ObjectiveOptions& options) {
        return plain_logits(graph, *task, options);
    });
    if (probe.values().empty() || probe.flops() > 8 * affordable_flops) return std::nullopt;

    // A fresh head responds faintly too, and users often put one on a colour model before they export it.
    const bool is_colour = model.channels() == 3;
    if (constexpr int imagenet_classes = 1000; is_colour && probe.values().front().dim(1) != imagenet_classes)
        return std::nullopt;

    const auto logits_of = [&](const Tensor& batch) { return centred(probe.run(batch).front().numbers()); };
    const Numbers blank = logits_of(probe.filled(0));
    Photo photo(model, probe);
    const auto response_to = [&](const Normalization& normalization) {
        return rms_of(difference(logits_of(photo.under(normalization)), blank));
    };
    // A trained classifier's logits spread by 1 or more.
    const double faint = response_to(usual_normalizations(model.channels()).front());
    if (faint > 0.25) return std::nullopt;
    const Normalization bytes = is_colour ? Normalization::caffe() : Normalization::raw();
    const double strong = response_to(bytes);
    return strong > std::max(1.0, 10 * faint) ? std::optional(bytes) : std::nullopt;
}

}  // namespace ortrain
