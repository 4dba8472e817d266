#include "inputs/reading.h"

#include "data/preprocessing.h"
#include "inputs/evidence/class_order.h"
#include "inputs/evidence/column_scaling.h"
#include "inputs/evidence/pixel_scaling.h"
#include "model/class_metadata.h"
#include "model/provenance.h"

namespace ortrain {
namespace {

/// Finding a limit takes many imports, so each is found once.
std::function<int64_t(int64_t)> token_limits(TaskPtr task, Sizes sizes) {
    return [task = std::move(task), sizes = std::move(sizes),
            known = std::make_shared<std::map<int64_t, int64_t>>()](int64_t enough) {
        if (!known->contains(enough)) known->emplace(enough, token_limit(*task, sizes, enough));
        return known->at(enough);
    };
}

DataNeeds needs_of(const TaskPtr& task, const Sizes& sizes, const DataOptions& format, bool with_labels) {
    DataNeeds needs{.inputs = open_examples(*task, sizes), .token_limit = token_limits(task, sizes)};
    needs.example_axes = task->module().example_axes;
    needs.set_inputs = task->settings.set;
    task->add_needs(needs);
    if (!with_labels) {
        needs.labels = DataNeeds::Labels::None;
        needs.binary_arrays.clear();
    }
    if (format.as_version_1) return needs;
    needs.files = ModelFiles(task->path);
    // Another head, or one that was trained since, no longer has the published classes.
    if (!task->settings.new_head && !is_trained(task->model) && (needs.classes || !needs.encode))
        needs.class_names =
            published_classes(task->model, needs.files, needs.classes == 1 ? 2 : needs.classes);
    return needs;
}

}  // namespace

/// One way of reading the data. What the readers say is held back until it is known to be the right one.
class ExampleReader::Attempt {
public:
    Attempt(const ExampleReader& reader, const std::filesystem::path& path, DataUse use, bool raw_features,
            const Log& log) {
        const Log held{[&](const std::string& text) { said_.emplace_back(&Log::note, text); },
                       [&](const std::string& text) { said_.emplace_back(&Log::warn, text); }};
        DataOptions format = reader.format_;
        format.raw_features = raw_features;
        try {
            const Dataset data = read_dataset(path, use, format, reader.needs_);
            std::ranges::for_each(data.notes(), held.note);
            std::ranges::for_each(data.warnings(), held.warn);
            examples_ = Examples::bind(reader.task_, data, reader.sizes_, held, reader.with_labels_);
        } catch (const Error&) {
            tell(log);
            throw;
        }
        features_ = Preprocessing::parse(examples_.data->preprocessing()).features;
    }

    const Examples& examples() const { return examples_; }

    /// Empty unless the data is a table.
    const std::vector<Feature>& features() const { return features_; }

    Examples accept(const Log& log) {
        tell(log);
        return std::move(examples_);
    }

private:
    void tell(const Log& log) const {
        for (const auto& [sink, text] : said_) (log.*sink)(text);
    }

    std::vector<std::pair<Log::Sink Log::*, std::string>> said_;
    Examples examples_;
    std::vector<Feature> features_;
};

ExampleReader::ExampleReader(TaskPtr task, Sizes sizes, DataOptions format, bool with_labels)
    : task_(std::move(task)),
      sizes_(std::move(sizes)),
      format_(std::move(format)),
      with_labels_(with_labels),
      needs_(needs_of(task_, sizes_, format_, with_labels)) {
    format_.preprocessing = stored_preprocessing(*task_);
}

/// A table is read a second time only where its numbers overturn what the graph suggests.
Examples ExampleReader::read_with_columns_scaled(const std::filesystem::path& path, DataUse use,
                                                 const Log& log) const {
    const auto read = [&](bool raw) { return Attempt(*this, path, use, raw, log); };
    const bool is_open = use == DataUse::Training && !format_.raw_features && !format_.as_version_1 &&
                         Preprocessing::parse(format_.preprocessing).features.empty();
    if (!is_open) return read(format_.raw_features).accept(log);

    if (const Stem stem = Stem::of(*task_, true); !stem.ends.empty()) {
        Attempt raw = read(true);
        if (raw.features().empty()) return raw.accept(log);
        if (scales_its_columns(stem, *raw.examples().task, raw.examples(), format_.threads)) {
            log.note("the model scales its columns itself, so this is as with --no-standardize");
            return raw.accept(log);
        }
    }
    if (Attempt usual = read(false);
        usual.features().empty() ||
        !fits_raw_columns(*usual.examples().task, usual.examples(), usual.features(), format_.threads))
        return usual.accept(log);
    log.note("the model already fits the raw numbers, so this is as with --no-standardize");
    return read(true).accept(log);
}

Examples ExampleReader::read(const std::filesystem::path& path, DataUse use, const Log& log) {
    const bool is_first = std::exchange(is_first_, false);
    // A language model's data has neither a scale nor classes to settle.
    const bool is_open = is_first && needs_.labels != DataNeeds::Labels::NextTokens;
    if (const TaskPtr authority = is_open ? task_->data_authority() : nullptr) {
        ExampleReader other(authority, {}, format_, false);
        other.read(path, use, {.note = log.note});
        if (!other.preprocessing().empty()) format_.preprocessing = other.preprocessing();
    }
    const Preprocessing record = Preprocessing::parse(format_.preprocessing);
    Examples examples = read_with_columns_scaled(path, use, log);
    task_ = examples.task;
    if (!examples.data->preprocessing().empty()) format_.preprocessing = examples.data->preprocessing();
    if (format_.as_version_1) return examples;
    scale_pixels(*task_, is_first && !record.image && !task_->data_authority(), examples, format_, log);
    if (needs_.labels_are_pixels && format_.preprocessing != examples.data->preprocessing() &&
        !examples.data->lazy_arrays().empty())
        examples = read_with_columns_scaled(path, use, {});
    if (is_first && with_labels_ && record.classes.empty() && format_.classes.empty())
        check_class_order(*task_, examples, format_.threads);
    return examples;
}

}  // namespace ortrain
