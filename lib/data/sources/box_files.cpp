#include "data/sources/box_files.h"

#include <yaml.h>
#include <nlohmann/json.hpp>

#include <ranges>
#include <set>

#include "base/damage.h"
#include "data/numbers.h"
#include "data/words.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

std::vector<double> numbers_in(std::string_view line) {
    constexpr std::string_view gaps = " \t";
    std::vector<double> numbers;
    for (size_t at = 0; (at = line.find_first_not_of(gaps, at)) != std::string_view::npos;) {
        const std::string_view word = line.substr(at, line.find_first_of(gaps, at) - at);
        const auto [point, comma] = read_number(word);
        // No number here reaches a thousand, so a comma is a decimal one.
        const std::optional<double> number = word.find(',') == std::string_view::npos ? point : comma;
        if (!number)
            throw bad_input("{} is not a number; write a class's number and four more, with spaces between",
                            shown(word));
        numbers.push_back(*number);
        at += word.size();
    }
    return numbers;
}

Box yolo_box(std::span<const double> numbers) {
    const bool is_outline = numbers.size() >= 7 && numbers.size() % 2 == 1;
    if (numbers.size() != label_columns && !is_outline)
        throw bad_input("it has {}; write the class, the centre's x and y, the width and the height",
                        counted(std::ssize(numbers), "number"));
    if (numbers[0] < 0 || numbers[0] > 1e9 || numbers[0] != std::trunc(numbers[0]))
        throw bad_input("{} is no class; number them from 0", numbers[0]);
    if (const double largest = std::ranges::max(numbers.subspan(1)); largest > 2)
        throw bad_input(
            "its box lies outside the image, and {} looks like pixels; divide by the image's width and "
            "height",
            largest);
    Box box{static_cast<int64_t>(numbers[0]), numbers[1], numbers[2], numbers[1], numbers[2]};
    if (!is_outline)
        return within_image({box.label, box.left - numbers[3] / 2, box.top - numbers[4] / 2,
                             box.left + numbers[3] / 2, box.top + numbers[4] / 2});
    for (size_t at = 1; at < numbers.size(); at += 2) {
        box = {box.label, std::min(box.left, numbers[at]), std::min(box.top, numbers[at + 1]),
               std::max(box.right, numbers[at]), std::max(box.bottom, numbers[at + 1])};
    }
    return within_image(box);
}

class Yaml {
public:
    using Entries = std::vector<std::pair<std::string, const yaml_node_t*>>;

    explicit Yaml(std::string_view text) {
        // libyaml takes time that grows with the square of the nesting.
        constexpr int64_t most_brackets = 1000;
        constexpr size_t most_bytes = 1 << 20;
        if (text.size() > most_bytes ||
            std::ranges::count(text, '[') + std::ranges::count(text, '{') > most_brackets)
            throw bad_input("it has over 1 MiB or {} brackets, which is no data.yaml; name that file",
                            most_brackets);
        yaml_parser_t parser;
        if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
        yaml_parser_set_input_string(
            &parser, reinterpret_cast<const unsigned char*>(text.empty() ? "" : text.data()), text.size());
        const bool is_loaded = yaml_parser_load(&parser, &document_) != 0;
        const std::string problem = parser.problem != nullptr ? parser.problem : "";
        const size_t line = parser.problem_mark.line + 1;
        yaml_parser_delete(&parser);
        if (!is_loaded)
            throw bad_input("line {}: it is not YAML ({}); correct it{}", line, problem,
                            text.find("\n\t") == std::string_view::npos ? "" : ", and indent with spaces");
    }
    Yaml(const Yaml&) = delete;
    Yaml& operator=(const Yaml&) = delete;
    ~Yaml() { yaml_document_delete(&document_); }

    const yaml_node_t* root() { return yaml_document_get_root_node(&document_); }

    /// Empty for anything but a scalar.
    static std::string text_of(const yaml_node_t* node) {
        if (node->type != YAML_SCALAR_NODE) return "";
        return {reinterpret_cast<const char*>(node->data.scalar.value), node->data.scalar.length};
    }

    /// A list's keys are its positions, and a scalar is a list of one.
    Entries entries_of(const yaml_node_t* node) {
        Entries entries;
        if (node == nullptr) return entries;
        if (node->type == YAML_MAPPING_NODE) {
            for (const auto& [key, value] :
                 std::span(node->data.mapping.pairs.start, node->data.mapping.pairs.top))
                entries.emplace_back(text_of(at(key)), at(value));
        } else if (node->type == YAML_SEQUENCE_NODE) {
            for (const int item : std::span(node->data.sequence.items.start, node->data.sequence.items.top))
                entries.emplace_back(std::to_string(entries.size()), at(item));
        } else if (const std::string text = text_of(node); !text.empty() && text != "null" && text != "~") {
            entries.emplace_back("0", node);
        }
        return entries;
    }

private:
    const yaml_node_t* at(int index) { return yaml_document_get_node(&document_, index); }

    yaml_document_t document_{};
};

Names class_names(const Yaml::Entries& entries) {
    Names names(entries.size());
    for (const auto& [key, node] : entries) {
        const int64_t number = read_whole_number(key).value_or(-1);
        if (number < 0 || number >= std::ssize(names) || !names[number].empty() ||
            Yaml::text_of(node).empty())
            throw bad_input("line {}: 'names' needs one name for each number from 0 to {}",
                            node->start_mark.line + 1, names.size() - 1);
        names[number] = Yaml::text_of(node);
    }
    return names;
}

/// Some tools write numbers as text.
double number_in(const Json& value) {
    const std::optional<double> number =
        value.is_string() ? read_number(value.get<std::string>()).point : std::nullopt;
    if (number || value.is_number()) return number ? *number : value.get<double>();
    throw bad_input("{} is not a number; correct it", shown(value.dump()));
}

/// The same for 7 and "7".
Json id_in(const Json& value) {
    const std::optional<int64_t> number =
        value.is_string() ? read_whole_number(value.get<std::string>()) : std::nullopt;
    return number ? Json(*number) : value;
}

/// Visits each entry of one of the file's lists, with what messages call it.
void for_each_entry(const Json& json, const char* list, std::string_view noun,
                    const std::function<void(const Json&, const std::string&)>& visit) {
    for (const auto& [position, entry] : json.at(list).items()) {
        const std::string name = entry.contains("id")
                                     ? fmt::format("the {} with the id {}", noun, entry.at("id").dump())
                                     : fmt::format("{} {}", noun, position);
        try {
            visit(entry, name);
        } catch (const Json::exception& failure) {
            throw bad_input("{}: {}; correct it", name, json_reason(failure));
        } catch (const Error& error) {
            throw error.within(name);
        }
    }
}

class CocoReader {
public:
    CocoFile read(const Json& json) && {
        const auto each = [&](const char* list, std::string_view noun, auto add) {
            for_each_entry(json, list, noun, std::bind_front(add, this));
        };
        each("categories", "category", &CocoReader::add_category);
        each("images", "image", &CocoReader::add_image);
        if (json.contains("annotations")) each("annotations", "annotation", &CocoReader::add_annotation);
        number_classes();
        return std::move(coco_);
    }

private:
    struct Category {
        std::string name;
        int64_t place = 0;  ///< in the file, which is a box's label until the classes are numbered
        bool is_used = false;
    };

    void add_category(const Json& entry, const std::string& /*name*/) {
        const Category category{entry.at("name").get<std::string>(), std::ssize(categories_)};
        if (!categories_.emplace(id_in(entry.at("id")), category).second)
            throw bad_input("it comes twice; give each its own id");
        groups_.insert(entry.value("supercategory", Json()));
    }

    void add_image(const Json& entry, const std::string& /*name*/) {
        if (!images_.emplace(id_in(entry.at("id")), coco_.images.size()).second)
            throw bad_input("it comes twice; give each its own id");
        const auto side = [&](const char* key) {
            const Json value = entry.value(key, Json());
            return std::llround(value.is_null() ? 0 : std::clamp(number_in(value), 0.0, 1e9));
        };
        coco_.images.push_back({entry.at("file_name").get<std::string>(), {side("height"), side("width")}});
    }

    void add_annotation(const Json& entry, const std::string& name) {
        const auto image = images_.find(id_in(entry.at("image_id")));
        const auto category = categories_.find(id_in(entry.at("category_id")));
        if (image == images_.end() || category == categories_.end())
            throw bad_input("its {} is not listed; add that, or remove it",
                            image == images_.end() ? "image" : "category");
        category->second.is_used = true;
        if (const Json crowd = id_in(entry.value("iscrowd", Json())); crowd == 1 || crowd == true) return;
        const Json box = entry.value("bbox", Json());
        if (!box.is_array() || box.size() != 4)
            throw bad_input("it has no 'bbox' of four numbers; give its left, top, width and height");
        const double left = number_in(box[0]);
        const double top = number_in(box[1]);
        coco_.images[image->second].boxes.emplace_back(
            Box{category->second.place, left, top, left + number_in(box[2]), top + number_in(box[3])}, name);
    }

    /// Roboflow adds a category 0 that only groups the others.
    void number_classes() {
        std::vector<int64_t> numbers(categories_.size());
        for (const auto& [id, category] : categories_) {
            numbers[category.place] = std::ssize(coco_.classes);
            if (id != 0 || category.is_used || !groups_.contains(category.name))
                coco_.classes.push_back(category.name);
        }
        for (CocoFile::Entry& image : coco_.images) {
            for (auto& [box, name] : image.boxes) box.label = numbers[box.label];
        }
    }

    CocoFile coco_;
    std::map<Json, Category> categories_;  ///< by id
    std::map<Json, size_t> images_;
    std::set<Json> groups_;
};

}  // namespace

Box within_image(const Box& box) {
    constexpr double slack = 0.02;
    if (box.width() < 0 || box.height() < 0) throw bad_input("its box has a size below zero; correct it");
    if (std::min(box.left, box.top) >= -slack && std::max(box.right, box.bottom) <= 1 + slack)
        return box.clipped_to(whole_image);
    throw bad_input(
        "its box lies outside the image, from {:.0f}% to {:.0f}% across and {:.0f}% to {:.0f}% down; correct "
        "or clip it",
        100 * box.left, 100 * box.right, 100 * box.top, 100 * box.bottom);
}

std::vector<std::pair<Box, int64_t>> parse_yolo_labels(std::string_view text) {
    std::vector<std::pair<Box, int64_t>> boxes;
    int64_t number = 0;
    for (const auto part : std::views::split(text, text.find('\n') == std::string_view::npos ? '\r' : '\n')) {
        ++number;
        const std::string_view line = trimmed({part.begin(), part.end()});
        try {
            if (!line.empty() && !line.starts_with('#'))
                boxes.emplace_back(yolo_box(numbers_in(line)), number);
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", number));
        }
    }
    return boxes;
}

YoloConfig YoloConfig::parse(std::string_view text) {
    Yaml yaml(text);
    YoloConfig config;
    std::optional<int64_t> count;
    for (const auto& [name, node] : yaml.entries_of(yaml.root())) {
        const std::string key = folded(name);
        const Yaml::Entries entries = yaml.entries_of(node);
        if (key == "path" && !entries.empty()) config.root = Yaml::text_of(node);
        if (key == "nc") count = read_whole_number(Yaml::text_of(node));
        if (key == "names") config.classes = class_names(entries);
        if (key == "kpt_shape")
            throw bad_input("its labels have keypoints, which detect does not learn; give it boxes alone");
        if (key != "train" && key != "val" && key != "valid" && key != "test") continue;
        for (const auto& [position, entry] : entries)
            config.parts[key == "valid" ? "val" : key].push_back(Yaml::text_of(entry));
    }
    if (count && !config.classes.empty() && count != std::ssize(config.classes))
        throw bad_input("'nc' is {}, but there are {} 'names'; correct one", *count, config.classes.size());
    return config;
}

CocoFile CocoFile::parse(std::string_view text) {
    // Outlines are most of such a file, and nothing that is needed lies deep.
    const auto is_needed = [](int depth, Json::parse_event_t event, const Json& value) {
        constexpr int deepest = 32;
        if (depth > deepest) throw bad_input("it is nested too deeply for COCO's JSON; name that file");
        return event != Json::parse_event_t::key || value != "segmentation";
    };
    try {
        return CocoReader().read(Json::parse(text, is_needed));
    } catch (const Json::exception& failure) {
        throw bad_input("it is not COCO's JSON, with images, annotations and categories: {}",
                        json_reason(failure));
    }
}

}  // namespace ortrain
