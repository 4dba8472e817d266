#include "report/report_page.h"

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <set>

namespace ortrain {
namespace {

bool has(std::string_view page, std::string_view part) { return page.find(part) != std::string_view::npos; }

/// The height of each point of the first curve.
std::vector<double> heights_in(const std::string& page) {
    const size_t start = page.find("<path d=\"M");
    REQUIRE(start != std::string::npos);
    const std::string path = page.substr(start + 9, page.find("\"/>", start) - start - 9);
    std::vector<double> heights;
    for (size_t at = path.find(' '); at != std::string::npos; at = path.find(' ', at + 1))
        heights.push_back(std::strtod(&path[at], nullptr));
    return heights;
}

TEST_CASE("a report shows the kept model's scores, and only what was measured") {
    const ScoreKind accuracy{"accuracy", "accuracy", ScoreKind::Goal::Higher, ScoreKind::Scale::Percent};
    const std::string page =
        report_page({.steps = {{1, 2.0, 0.1}, {2, 1.0, 0.1}, {3, 0.5, 0.1}},
                     .evaluations = {{2, 1, 1.25, {{&accuracy, 0.75}}}, {3, 2, 1.5, {{&accuracy, 0.5}}}},
                     .kept_step = 2});
    CHECK(has(page, "Loss<b>1.250</b>"));
    CHECK(has(page, "Accuracy<b>75.00%</b>"));
    CHECK(has(page, R"(<tr class="kept"><td>1</td><td>2</td>)"));
    for (const char* absent : {"Perplexity", "Macro-F1", "Confusion", "Settings"}) CHECK(!has(page, absent));

    const std::vector<double> heights = heights_in(page);
    REQUIRE(heights.size() == 3);
    CHECK(heights[1] > heights[0]);
    CHECK(std::abs((heights[1] - heights[0]) - 2 * (heights[2] - heights[1])) < 0.3);
    CHECK(!has(report_page({}), "<svg"));
}

TEST_CASE("users' text stays text in a report") {
    const std::string text = "</title><script>\"'&{}\n";
    for (const int classes : {2, 30}) {
        const std::string page = report_page({.title = text,
                                              .settings = {{text, text}},
                                              .class_names = std::vector(classes, text),
                                              .confusion = std::vector<int64_t>(classes * classes, 1)});
        CHECK(!has(page, "<script"));
        CHECK(has(page, R"(title="&#60;/title&#62;&#60;script&#62;&#34;&#39;&#38;{}&#xFFFD;")"));
    }
}

TEST_CASE("a report averages a long run") {
    RunRecord run{.kept_step = 700};
    for (int64_t step = 1; step <= 1'200'000; ++step) {
        run.steps.push_back({step, step % 2 == 0 ? 1.0 : 3.0, 0.1});
        if (step % 100 == 0) run.evaluations.push_back({step, 1, 2.0});
    }
    const std::string page = report_page(run);
    CHECK(page.size() < 60'000);
    CHECK(has(page, "means of 2,000"));
    CHECK(has(page, R"(<tr class="kept"><td>1</td><td>700</td>)"));
    const std::vector<double> heights = heights_in(page);
    CHECK(heights.size() == 600);
    CHECK(std::set(heights.begin(), heights.end()).size() == 1);
}

TEST_CASE("a report draws any losses at finite places") {
    using Losses = std::vector<double>;
    for (const Losses& losses : {Losses{0},
                                 {-3},
                                 {NAN},
                                 {1, INFINITY, 2},
                                 {1e-320, 1e38},
                                 {-1e38, 1e38},
                                 {1, 1 + 1e-15},
                                 {1e-320}}) {
        RunRecord run;
        for (const double loss : losses) run.steps.push_back({std::ssize(run.steps) + 1, loss, 0});
        const std::string page = report_page(run);
        CAPTURE(losses);
        CHECK(!has(page, "nan"));
        CHECK(!has(page, "inf"));
    }
    CHECK(has(report_page({.steps = {{1, 1, 0}, {2, NAN, 0}}}), "not finite at step 2"));
}

TEST_CASE("a report has every count of a small confusion matrix") {
    const std::string page = report_page({.class_names = {"cat", "dog"}, .confusion = {30, 10, 0, 1200}});
    CHECK(has(page, R"(title="25.0% of the row">10<)"));
    CHECK(has(page, ">1,200<"));
    CHECK(has(page, "cat</bdi></th><td>40</td><td>100.0%</td><td>75.0%</td><td>0.857</td>"));
}

TEST_CASE("a report names the worst of a large confusion matrix") {
    RunRecord run{.confusion = std::vector<int64_t>(1000 * 1000, 1)};
    for (int i = 0; i < 1000; ++i) run.confusion[i * 1001] = 500;
    run.confusion[731 * 1000 + 42] = 987;
    const std::string page = report_page(run);
    CHECK(page.size() < 1'000'000);
    CHECK(has(page, R"(731</bdi></th><th><bdi class="name" title="42">42</bdi></th><td>987<)"));
    CHECK(has(page, R"(<td>F1</td></tr></thead><tr><th><bdi class="name" title="731">)"));
}

}  // namespace
}  // namespace ortrain
