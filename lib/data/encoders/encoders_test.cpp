#include "data/encoders/number_fields.h"
#include "data/encoders/text_encoder.h"
#include "data/test_reading.h"

namespace ortrain {
namespace {

using namespace testing;
using Labels = DataNeeds::Labels;
using enum DType;

constexpr int64_t any = FieldSpec::any;

/// Lays every column of text out under its own name, and numbers as they are.
struct PairReader : Reader {
    PairReader() {
        take_text();
        needs.labels = Labels::None;
        needs.encode = [](const Records& records, Reading& reading) {
            TextEncoder text(reading);
            for (size_t column = 0; column < records.names().size(); ++column) {
                const std::string& name = records.names()[column];
                records.kind_of(column) == Cell::Kind::Text ? text.encode(records, column, name + ".")
                                                            : encode_numbers(records, column, name, reading);
            }
        };
    }
};

Tensor ids_of(const Dataset& data, const std::string& prefix, const Lengths& lengths = {}) {
    return whole_field(data, {prefix + "input_ids", I64, {any}}, lengths);
}

TEST_CASE("each column of texts has a ragged length of its own") {
    const Dataset data = PairReader().read("pairs.csv", "q;same;p;score\na;a;b c a;0,5\nb c;b;c;1.250,5\n");
    CHECK(std::ranges::equal(data.lengths(), std::vector<std::vector<int32_t>>{{1, 2}, {3, 1}}));
    CHECK(ids_of(data, "q.") == Tensor::of<int64_t>({2, 2}, {3, 1, 4, 5}));
    CHECK(ids_of(data, "q.", {3, 4}) == Tensor::of<int64_t>({2, 3}, {3, 1, 1, 4, 5, 1}));
    CHECK(ids_of(data, "p.", {3, 4}) == Tensor::of<int64_t>({2, 4}, {4, 5, 3, 1, 5, 1, 1, 1}));
    CHECK(ids_of(data, "same.", {3, 4}) == Tensor::of<int64_t>({2, 1}, {3, 4}));
    CHECK(bind_labels(data, {"p.attention_mask", I64, {any}}, {}).ragged_axes() ==
          std::vector<RaggedAxis>{{0, 1}});
    CHECK(whole_field(data, {"score"}) == Tensor::of<float>({2}, {0.5, 1250.5}));
    CHECK(data.example_name(1) == "line 3");
}

TEST_CASE("a ragged field may hold its examples on axis 1") {
    const Dataset data = PairReader().read("pairs.csv", "q,p\na,b\nb c,c\n");
    CHECK(whole_field(data, {"q.input_ids", I64, {any}, 1}, {3}) ==
          Tensor::of<int64_t>({3, 2}, {3, 4, 1, 5, 1, 1}));
}

TEST_CASE("every column counts in the fingerprint") {
    const PairReader reader;
    CHECK(reader.read("a.csv", "q,p\na,b\n").fingerprint() !=
          reader.read("a.csv", "q,p\nc,b\n").fingerprint());
}

TEST_CASE("the settings of sentence-transformers are saved, for data with other columns") {
    PairReader reader;
    reader.folder.write("sentence_bert_config.json", R"({"max_seq_length": 2, "do_lower_case": true})");
    const Dataset training = reader.read("pairs.jsonl", R"({"q": "A B C", "p": "a"})");
    CHECK(ids_of(training, "q.") == Tensor::of<int64_t>({1, 2}, {3, 4}));

    reader.needs.files = {};
    reader.options.preprocessing = training.preprocessing();
    CHECK(ids_of(reader.read("new.txt", "C b A\n", DataUse::HeldOut), "text.") ==
          Tensor::of<int64_t>({1, 2}, {5, 4}));
}

TEST_CASE("without a mask, all columns are padded alike") {
    PairReader reader;
    reader.needs.inputs.pop_back();
    const Dataset data = reader.read("pairs.csv", "q,p\na,b c a\nb,c\n");
    CHECK(data.lengths().empty());
    CHECK(ids_of(data, "q.") == Tensor::of<int64_t>({2, 3}, {3, 1, 1, 4, 1, 1}));
}

TEST_CASE("a task's columns name their bad lines") {
    const PairReader reader;
    check_error([&] { reader.read("a.csv", "q,p\na,b\nc,\n"); }, {"a.csv", "line 3", "'p' has no value"});
    check_error([&] { reader.read("a.csv", "q,score\na,1\nb,2\nc,high\n"); }, {"line 4", "'high'"});
    check_error([&] { reader.read("a.csv", "q;score\na;1.250\n"); }, {"line 2", "--decimal"});
}

TEST_CASE("an extra field is no feature, and is not scaled") {
    Reader reader;
    reader.needs.extra = {{"weight"}, {"box", I64, {2}}, {"absent"}};
    const Dataset data =
        reader.read("a.jsonl", R"({"size": 1, "weight": 10, "box": [1, 16777217], "label": "a"}
                                                   {"size": 3, "weight": 0.5, "box": [3, 4], "label": "b"})");
    CHECK(data.names() == Names{"box", "labels", "weight", "x"});
    CHECK(whole_field(data, reader.needs.inputs[0]) == Tensor::of<float>({2, 1}, {-1, 1}));
    CHECK(whole_field(data, {"weight"}) == Tensor::of<float>({2}, {10, 0.5}));
    CHECK(whole_field(data, {"box", I64, {2}}) == Tensor::of<int64_t>({2, 2}, {1, 16777217, 3, 4}));
}

TEST_CASE("an extra field takes the decimal mark of the other columns") {
    Reader reader;
    reader.needs.extra = {{"weight"}};
    const Dataset data = reader.read("a.csv", "size,weight,label\n\"0,5\",1.250,a\n2,3,b\n");
    CHECK(whole_field(data, {"weight"}) == Tensor::of<float>({2}, {1250, 3}));
}

TEST_CASE("an extra field is no text, and follows the rows that are kept") {
    Reader reader;
    reader.take_text();
    reader.needs.extra = {{"weight"}};
    CHECK(reader.read("a.csv", "weight,tweet,label\n1,a,x\n2,b,y\n").examples() == 2);

    reader.needs.labels = Labels::NextTokens;
    reader.options.max_length = 3;
    const Dataset data =
        reader.read("a.json", R"([{"prompt": "a", "response": " b", "label": false, "weight": 1},)"
                              R"({"prompt": "a a a", "response": " b", "label": true, "weight": 2},)"
                              R"({"prompt": "a", "response": " c", "label": true, "weight": 3}])");
    CHECK(whole_field(data, {"weight"}) == Tensor::of<float>({1}, {3}));
}

TEST_CASE("an extra array does not stand in for the input") {
    Reader reader;
    reader.needs.extra = {{"weight"}};
    write_npz(reader.folder / "a.npz", {{"rows", Tensor(F32, {2, 3})}, {"weight", Tensor(F32, {2})}});
    const Dataset data = read_dataset(reader.folder / "a.npz", DataUse::Training, {}, reader.needs);
    CHECK(bind_inputs(data, reader.needs.inputs).front().array() == "rows");
}

TEST_CASE("optional labels are read where there are some") {
    Reader reader;
    reader.needs.labels_are_optional = true;
    CHECK(reader.read("a.csv", "size,label\n1,a\n2,b\n").names() == Names{"labels", "x"});
    CHECK(reader.read("a.csv", "size,age\n1,3\n2,4\n").names() == Names{"x"});

    reader.take_text();
    CHECK(has_labels(reader.read("a.txt", "text\tlabel\na\tx\nb\ty\n")));
    CHECK(!has_labels(reader.read("a.csv", "text\na\nb\n")));
    CHECK(reader.read("a.txt", "\"a, b\nb c\n").examples() == 2);

    reader.options.label_columns = {"stars"};
    check_error([&] { reader.read("a.csv", "text\na\nb\n"); }, {"'stars'"});
}

TEST_CASE("optional labels of images are the folders, if there are several") {
    using namespace std::string_view_literals;
    constexpr std::string_view grey_pixel =
        "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x01\x00\x00\x00"sv
        "\x01\x08\x00\x00\x00\x00\x3a\x7e\x9b\x55\x00\x00\x00\x0a\x49\x44\x41\x54\x78\x9c\x63\x68\x00"sv
        "\x00\x00\x82\x00\x81\x77\xcd\x72\xb6\x00\x00\x00\x00\x49\x45\x4e\x44\xae\x42\x60\x82"sv;
    Reader reader;
    reader.needs = {.inputs = {{"x", F32, {1, 1, 1}}}, .labels_are_optional = true};
    const auto with_image = [&](const std::filesystem::path& file) {
        create_directories(reader.folder.path() / file.parent_path());
        reader.folder.write(file.string(), grey_pixel);
        return read_dataset(reader.folder.path(), DataUse::Training, {}, reader.needs);
    };
    CHECK(!has_labels(with_image("loose.png")));
    CHECK(with_image("cats/1.png").examples() == 2);
    CHECK(with_image("dogs/1.png").class_names() == Names{"cats", "dogs"});
}

}  // namespace
}  // namespace ortrain
