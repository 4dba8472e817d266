#include "data/encoders/label_settings.h"

#include "base/csv.h"
#include "data/settings.h"
#include "data/words.h"

namespace ortrain {
namespace {

/// A row of CSV, so that a name in double quotes may hold a comma.
Names class_list(const std::string& text) {
    CsvReader row(text, {});
    Dictionary names;
    for (const std::string_view name : row.next() ? row.fields() : std::span<const std::string_view>()) {
        if (name.empty() || names.find(name))
            throw bad_input("{} has an empty name, or one twice; name each class once", shown(text));
        names.add(name);
    }
    if (names.size() < 2)
        throw bad_input("{} is not two or more names with commas between, such as cat,dog", shown(text));
    return names.words();
}

}  // namespace

Names LabelOptions::given_flags() const { return those_given({{"--label-column", !label_columns.empty()}}); }

void declare(OptionSet& set, LabelOptions& options) {
    set.add(
        "Data",
        {single("--classes", "A,B,...",
                "The class names, in the order of the model's outputs. Default: the model's own, or sorted",
                options.classes, class_list)});
    set.add("Tables", {repeated("--label-column", "NAME",
                                "The column of labels. Default: label, labels, target, class or y",
                                options.label_columns, any_text)});
}

void LabelState::load(const nlohmann::json& record) {
    take(record, "label_columns", label_columns);
    take(record, "classes", classes);
    take(record, "label_decimal_mark", label_decimal_mark);
    take(record, "ignored_columns", ignored_columns);
    take(record, "mask_values", mask_values);
}

void LabelState::save(nlohmann::json& record, int version) const {
    put(record, "label_columns", label_columns);
    put(record, "classes", classes);
    if (version < 2) return;
    put(record, "label_decimal_mark", label_decimal_mark);
    put(record, "ignored_columns", ignored_columns);
    put(record, "mask_values", mask_values);
}

}  // namespace ortrain
