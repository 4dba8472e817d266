#include "data/encoders/tagged_words.h"

#include <fmt/ranges.h>

#include "base/quoting.h"
#include "data/encoders/classes.h"
#include "data/encoders/text_columns.h"
#include "data/encoders/windows.h"
#include "data/sources/word_rows.h"
#include "data/words.h"
#include "text/pattern.h"

namespace ortrain {
namespace {

using Words = std::vector<std::string_view>;

constexpr int32_t no_label = -100;

/// As the flag says, as in training, or by a usual name.
std::optional<size_t> find_column(const Records& records, std::string_view flag, const Names& given,
                                  const Names& trained, std::span<const std::string_view> usual) {
    if (given.size() > 1) throw bad_input("tagging reads one {}, not {}; give it once", flag, listed(given));
    if (!given.empty()) return records.require(given.front(), flag);
    const std::optional<size_t> as_trained = trained.empty() ? std::nullopt : records.find(trained.front());
    return as_trained ? as_trained : records.find_any(usual);
}

Error missing_columns(const Records& records) {
    return bad_input(
        "tagging takes a list of words as 'tokens', and their 'ner_tags' or 'tags', but the columns are {}; "
        "name them with --text-column and --label-column, or give a .conll file",
        listed(records.names()));
}

/// The items of a list, or the parts of a text between its spaces.
Words items_of(const Records& records, const Records::Row& row, size_t column) {
    const Cell& cell = row.cells[column];
    const auto fault = [&](std::string_view what) {
        return bad_input("line {}: {} {}", row.line, shown(records.names()[column]), what);
    };
    if (cell.kind == Cell::Kind::Empty) throw fault("has no value; fill it in, or drop the row");
    if (cell.text.ends_with(']') && (cell.text.starts_with("['") || cell.text.starts_with("[\"")))
        throw fault("is a list that was saved as text; save the data as JSON Lines");
    Words items;
    for (const Cell& item : cell.items()) {
        if (item.has_items() || item.kind == Cell::Kind::Empty)
            throw fault(
                fmt::format("has no plain value at its item {}; give one for each word", items.size() + 1));
        items.push_back(item.text);
    }
    static const text::Pattern unbroken = text::regex(R"([^ \t\r\n]+)");
    text::partition(cell.text, unbroken, [&](std::string_view part, bool is_item) {
        if (is_item) items.push_back(part);
    });
    return items;
}

/// Running text has its punctuation apart, as tagged data does.
Words words_in(std::string_view sentence) {
    static const text::Pattern word = text::regex(
        fmt::format(R"([\p{{sc:Han}}]|(?:(?!\p{{sc:Han}})[{}])+|\P{{White_Space}})", text::word_characters));
    Words words;
    text::partition(sentence, word, [&](std::string_view part, bool is_word) {
        if (is_word) words.push_back(part);
    });
    return words;
}

/// Numbers mean nothing without their order, and a model's is often not that of the data set that it learnt
/// from.
void refuse_bare_numbers(std::span<const std::string> tags, const Reading& reading) {
    const ClassNames& published = reading.needs.class_names;
    const auto is_number = [](const std::string& tag) { return read_whole_number(tag).has_value(); };
    if (published.names.empty() || !reading.options.classes.empty() ||
        !std::ranges::all_of(tags, is_number) || std::ranges::any_of(published.names, is_number))
        return;
    Names items;
    std::ranges::transform(published.names, std::back_inserter(items), list_item);
    throw bad_input(
        "the tags are numbers, and {} may count them otherwise; give their names in the data's order with "
        "--classes, which if it is the model's is --classes {}",
        published.source, shell_word(fmt::to_string(fmt::join(items, ","))));
}

class TagEncoder {
public:
    TagEncoder(const Records& records, Reading& reading);
    void run();

private:
    Words words_at(const Records::Row& row) const;
    void number_tags();
    void add_sentence(const Records::Row& row);
    void add_window(std::span<const std::string_view> words, std::span<const std::string_view> tags);
    const Tokenizer::Ids& ids_of(std::string_view word);
    Tensor word_starts() const;

    const Records& records() const { return sentences_ ? *sentences_ : source_; }

    const Records& source_;
    std::unique_ptr<Records> sentences_;  ///< where the source has a row for each word
    Reading& reading_;
    Windows windows_;
    size_t room_;
    size_t word_column_ = 0;
    bool is_running_text_ = false;
    std::optional<size_t> tag_column_;

    Dictionary tags_;
    std::vector<int64_t> class_of_tag_;
    Dictionary known_words_;
    std::vector<Tokenizer::Ids> ids_of_word_;
    std::vector<std::vector<int32_t>> starts_;
    WordsByExample originals_;
};

TagEncoder::TagEncoder(const Records& records, Reading& reading)
    : source_(records), reading_(reading), windows_(reading), room_(windows_.room(false)) {
    Preprocessing& settled = reading.settled;
    tag_column_ = find_column(records, "--label-column",
                              reading.wants_labels() ? reading.options.label_columns : Names(),
                              settled.label_columns, tag_column_names);
    if (!tag_column_) reading.lack_labels();
    if (!reading.wants_labels()) tag_column_.reset();

    std::optional<size_t> words = find_column(records, "--text-column", reading.options.text_columns,
                                              settled.text->columns, word_column_names);
    if (!words) words = records.find_any(text_column_names);
    if (!words || (reading.wants_labels() && (!tag_column_ || tag_column_ == words)))
        throw missing_columns(records);
    word_column_ = *words;
    is_running_text_ = !tag_column_ && records.find_any(text_column_names) == words &&
                       !records.find_any(tag_column_names) &&
                       settled.text->columns != records.names({word_column_});
    if (!is_running_text_) sentences_ = join_word_rows(records, word_column_, tag_column_.has_value());
    if (sentences_) reading.note("each row is one word, and the rows are joined into sentences");
    if (!tag_column_) return;
    settled.text->columns = {records.names()[word_column_]};
    settled.label_columns = {records.names()[*tag_column_]};
    reading.note("the words are in {}, and their tags in {}; --label-column chooses others",
                 shown(settled.text->columns.front()), shown(settled.label_columns.front()));
}

Words TagEncoder::words_at(const Records::Row& row) const {
    const Cell& cell = row.cells[word_column_];
    return is_running_text_ && !cell.text.empty() ? words_in(cell.text)
                                                  : items_of(records(), row, word_column_);
}

void TagEncoder::number_tags() {
    Names places;
    records().scan([&](const Records::Row& row) {
        const Words words = words_at(row);
        const Words tags = items_of(records(), row, *tag_column_);
        if (words.size() != tags.size()) {
            throw bad_input("line {}: it has {} but {}; give each word one tag, and O where it has no other",
                            row.line, counted(std::ssize(words), "word"), counted(std::ssize(tags), "tag"));
        }
        for (size_t i = 0; i < tags.size(); ++i) {
            if (trimmed(tags[i]).empty())
                throw bad_input("line {}: word {} has an empty tag; give it one, such as O", row.line, i + 1);
            if (tags_.add(trimmed(tags[i])) == std::ssize(places))
                places.push_back(fmt::format("line {}, word {} ({})", row.line, i + 1, shown(words[i])));
        }
    });
    if (places.empty()) throw bad_input("it has no words; add some");
    refuse_bare_numbers(tags_.words(), reading_);
    class_of_tag_ = number_classes(tags_.words(), [&](size_t tag) { return places[tag]; }, reading_);
}

/// The result lasts until the next call.
const Tokenizer::Ids& TagEncoder::ids_of(std::string_view word) {
    const int64_t number = known_words_.add(word);
    if (number == std::ssize(ids_of_word_)) {
        Tokenizer::Ids& ids = ids_of_word_.emplace_back(
            word.empty() ? Tokenizer::Ids() : windows_.tokenizer().encode_word(word));
        ids.resize(std::min(ids.size(), room_));
    }
    return ids_of_word_[number];
}

void TagEncoder::add_sentence(const Records::Row& row) {
    const Words words = words_at(row);
    const Words tags = tag_column_ ? items_of(records(), row, *tag_column_) : Words(words.size());
    if (words.empty()) return reading_.left_out.add(row.number);
    try {
        windows_.begin_record(row.line);
        for (size_t begin = 0, end = 0; begin < words.size(); begin = end) {
            for (size_t used = 0; end < words.size() && (used += ids_of(words[end]).size()) <= room_;) ++end;
            add_window(std::span(words).subspan(begin, end - begin),
                       std::span(tags).subspan(begin, end - begin));
        }
    } catch (const Error& error) {
        throw error.within(fmt::format("line {}", row.line));
    }
}

void TagEncoder::add_window(std::span<const std::string_view> words, std::span<const std::string_view> tags) {
    const Tokenizer& tokenizer = windows_.tokenizer();
    const size_t opening = tokenizer.opening().size();
    Tokenizer::Ids ids;
    std::vector<int32_t>& starts = starts_.emplace_back();
    for (const std::string_view word : words) {
        const Tokenizer::Ids& own = ids_of(word);
        starts.push_back(own.empty() ? -1 : static_cast<int32_t>(opening + ids.size()));
        ids.insert(ids.end(), own.begin(), own.end());
    }
    const Tokenizer::Encoding window = tokenizer.frame(std::move(ids), std::nullopt, windows_.max_length());
    std::vector<int32_t> labels(window.ids.size(), no_label);
    for (size_t i = 0; tag_column_ && i < words.size(); ++i) {
        if (starts[i] >= 0) labels[starts[i]] = class_of_tag_[*tags_.find(trimmed(tags[i]))];
    }
    windows_.add(window, labels);
    if (!tag_column_) originals_.emplace_back(words.begin(), words.end());
}

Tensor TagEncoder::word_starts() const {
    size_t most = 0;
    for (const std::vector<int32_t>& starts : starts_) most = std::max(most, starts.size());
    Tensor all(DType::I32, {std::ssize(starts_), static_cast<int64_t>(most)});
    const std::span elements = all.elements<int32_t>();
    std::ranges::fill(elements, -1);
    for (size_t row = 0; row < starts_.size(); ++row)
        std::ranges::copy(starts_[row], elements.begin() + row * most);
    return all;
}

void TagEncoder::run() {
    if (tag_column_) number_tags();
    records().scan([&](const Records::Row& row) { add_sentence(row); });
    if (const int64_t empty = reading_.left_out.size(); empty > 0)
        reading_.note("sentences with no words are left out: {}", empty);
    windows_.finish("sentence", tag_column_ ? "labels" : "", no_label);
    Contents& contents = reading_.contents;
    contents.arrays[word_starts_field] = word_starts();
    for (const Names& words : originals_) contents.lazy_bytes += words.size() * sizeof(std::string);
    contents.originals = std::move(originals_);
}

}  // namespace

void encode_tagged_words(const Records& records, Reading& reading) { TagEncoder(records, reading).run(); }

}  // namespace ortrain
