#include "train/input_scaling.h"

#include "train/class_order.h"
#include "train/column_scaling.h"
#include "train/pixel_scaling.h"
#include "train/task_data.h"

namespace ortrain {
namespace {

/// One way of reading the data. What the readers say is held back until it is known to be the right one.
class Attempt {
public:
    Attempt(const Task& task, const Sizes& sizes, const ExampleSource& source, const DataOptions& format,
            const Log& log) {
        const Log held{[&](const std::string& text) { said_.emplace_back(&Log::note, text); },
                       [&](const std::string& text) { said_.emplace_back(&Log::warn, text); }};
        try {
            const Dataset data =
                read_for(task, sizes, source.path, source.use, format, held, source.with_labels);
            examples_ = Examples::fit(task, data, sizes, held, source.with_labels);
        } catch (const Error&) {
            tell(log);
            throw;
        }
        features_ = Preprocessing::parse(examples_.data->preprocessing()).features;
    }

    const Examples& examples() const { return examples_; }

    /// Empty unless the data is a table.
    const std::vector<Preprocessing::Feature>& features() const { return features_; }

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
    std::vector<Preprocessing::Feature> features_;
};

/// A table is read a second time only where its numbers overturn what the graph suggests.
Examples read_with_columns_scaled(const Task& task, const Sizes& sizes, const ExampleSource& source,
                                  DataOptions format, const Log& log) {
    const auto read = [&](bool raw) {
        format.raw_features = raw;
        return Attempt(task, sizes, source, format, log);
    };
    const bool is_open = source.use == DataUse::Training && !format.raw_features && !format.as_version_1 &&
                         Preprocessing::parse(format.preprocessing).features.empty();
    if (!is_open) return read(format.raw_features).accept(log);

    if (const Stem stem = Stem::of(task, true); !stem.ends.empty()) {
        Attempt raw = read(true);
        if (raw.features().empty()) return raw.accept(log);
        if (scales_its_columns(stem, task, raw.examples(), format.threads)) {
            log.note("the model scales its columns itself, so this is as with --no-standardize");
            return raw.accept(log);
        }
    }
    if (Attempt usual = read(false);
        usual.features().empty() ||
        !fits_raw_columns(task, usual.examples(), usual.features(), format.threads))
        return usual.accept(log);
    log.note("the model already fits the raw numbers, so this is as with --no-standardize");
    return read(true).accept(log);
}

}  // namespace

Examples read_examples(const Task& task, const Sizes& sizes, const ExampleSource& source, DataOptions& format,
                       const Log& log) {
    const Preprocessing record = Preprocessing::parse(format.preprocessing);
    Examples examples = read_with_columns_scaled(task, sizes, source, format, log);
    if (!examples.data->preprocessing().empty()) format.preprocessing = examples.data->preprocessing();
    if (format.as_version_1) return examples;
    scale_pixels(task, source.is_first && !record.image, examples, format, log);
    if (source.is_first && source.with_labels && record.classes.empty() && format.classes.empty())
        check_class_order(task, examples, format.threads);
    return examples;
}

}  // namespace ortrain
