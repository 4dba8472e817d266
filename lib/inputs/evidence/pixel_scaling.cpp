#include "inputs/evidence/pixel_scaling.h"

#include "data/encoders/image_config.h"
#include "data/preprocessing.h"
#include "inputs/evidence/pixel_evidence.h"
#include "inputs/evidence/probe.h"
#include "model/pretrained.h"
#include "model/provenance.h"

namespace ortrain {
namespace {

struct Choice {
    Normalization normalization;
    std::string reason;
};

/// As in denoising and super-resolution.
bool makes_images(const ImageTask& model) {
    const auto is_image = [&](const Field& field) {
        const std::optional<ImageLayout> layout = ImageLayout::of(field.shape());
        return is_float(field.dtype()) && layout && layout->channels == 3;
    };
    return std::ranges::count_if(model.examples.fields, is_image) > 1;
}

Choice from_weights(const ImageTask& model) {
    const bool is_trained = is_pretrained(model.task.model);
    if (const auto shown = shown_by_batch_norm(model)) return {*shown, "suits the model's first batch norm"};
    if (const auto shown = shown_by_loss(model, is_trained))
        return {*shown, "suits the model's loss on a sample"};
    if (!is_trained) return {{}, "leaves pixels from 0 to 1, for a fresh model"};
    if (makes_images(model)) return {{}, "leaves pixels from 0 to 1, as the labels have them"};
    if (const auto shown = shown_by_first_convolution(model))
        return {*shown, "suits the model's first layer"};
    if (const auto shown = shown_by_logits(model)) return {*shown, "suits the size of the model's logits"};
    return {usual_normalizations(model.channels()).front(), "is usual for a pretrained model like this"};
}

Choice choose(const ImageTask& model, bool are_files) {
    // ortrain records any other choice, so a model that it trained on arrays had bytes from 0 to 1.
    const bool is_own = is_trained(model.task.model);
    Choice as_trained{{}, "leaves pixels from 0 to 1, as in training"};
    if (is_own && !are_files) return as_trained;

    // Beside a graph that does the scaling, the files describe the model from before that was added.
    if (const auto shown = shown_by_stem(model))
        return {*shown, "leaves the scaling to the model's own graph"};
    const ImageConfig config = ImageConfig::read(ModelFiles(model.task.path));
    if (const auto told = config.normalization_for(model.channels()))
        return {*told,
                fmt::format("is what {} says{}", config.file.string(), told->bgr ? ", with blue first" : "")};
    if (model.task.takes_unit_pixels())
        return {{}, fmt::format("leaves pixels from 0 to 1, as is usual for {}", model.task.name())};
    return is_own ? as_trained : from_weights(model);
}

}  // namespace

void scale_pixels(const Task& task, bool is_open, Examples& examples, DataOptions& format, const Log& log) {
    const std::optional<size_t> input = lone_input_of(examples);
    if (!input) return;
    Field& field = examples.fields[*input];
    const ImageTask model{task, examples, ImageArray::behind(field, *examples.data), format.threads};
    if (!model.images) return;
    const bool are_files = examples.data->lazy_arrays().contains(field.array());

    Preprocessing record = Preprocessing::parse(format.preprocessing);
    const Normalization read = are_files ? record.image->normalization : Normalization{};
    Normalization wanted = format.normalization.value_or(record.image ? record.image->normalization : read);
    if (is_open && !format.normalization) {
        const Choice choice = choose(model, are_files);
        wanted = choice.normalization;
        if (are_files || wanted != read)
            log.note(fmt::format("chose --normalize {}, which {}", wanted, choice.reason));
    }
    if (wanted != read) {
        check_normalization(wanted, examples.inputs[*input], model.channels());
        field = model.field_with(wanted);
    }
    if (!record.image && wanted == read) return;
    if (!record.image) record.image = {model.images->layout().size, model.channels()};
    record.image->normalization = wanted;
    format.preprocessing = record.to_json();
}

}  // namespace ortrain
