#include "report/gallery.h"

#include <absl/strings/escaping.h>

#include "formats/image_writers.h"
#include "report/chart.h"
#include "report/html.h"

namespace ortrain::html {

const std::string_view gallery_style = R"(
.remark { flex-basis: 100%; margin: 0; color: #666 } .item { margin: 0; max-width: 100% }
.item figcaption { width: 0; min-width: 100%; overflow-wrap: anywhere } .item small { display: block; color: #666 }
.views { display: flex; gap: 4px } .view { width: 186px; min-width: 0; color: #666; overflow-wrap: anywhere }
.views:has(rect) .view { width: 280px } .view svg { display: block } .coarse { image-rendering: pixelated }
.views figure { flex: none; width: 390px } .views:has(figure) { flex-direction: column }
.view rect { fill: none; stroke: var(--c); stroke-width: 4 }
.view text { font-size: 26px; fill: #fff; stroke: #000; stroke-width: 5; stroke-linejoin: round; paint-order: stroke })";

namespace {

std::string style_of(const Colour& colour) {
    return fmt::format(R"(style="--c: #{:02x}{:02x}{:02x}")", colour[0], colour[1], colour[2]);
}

/// Few pixels are each worth seeing, and many would make the page large.
std::string image_element(const Raster8& image) {
    constexpr int64_t few = 128 * 128;
    const bool is_coarse = image.size.height * image.size.width <= few;
    return fmt::format(R"(<image width="100%" height="100%"{} href="data:image/{};base64,{}"/>)",
                       is_coarse ? R"( class="coarse")" : "", is_coarse ? "png" : "jpeg",
                       absl::Base64Escape(is_coarse ? encode_png(image) : encode_jpeg(image)));
}

std::string picture_view(const Picture& picture) {
    constexpr double width = 600;
    constexpr double line = 26;
    const double height = width * picture.image.size.height / picture.image.size.width;
    std::string shapes = image_element(picture.image);
    for (const auto& [own, label] : picture.outlines) {
        const Box box = own.placed_in({.right = width, .bottom = height});
        shapes += fmt::format(
            R"(<rect x="{:.0f}" y="{:.0f}" width="{:.0f}" height="{:.0f}" {}/><text x="{:.0f}" y="{:.0f}">{}</text>)",
            box.left, box.top, box.width(), box.height(), style_of(colour_of_class(box.label)), box.left + 4,
            std::max(box.top - 6, line), escaped(label));
    }
    return fmt::format(
        R"(<div class="view"><svg viewBox="0 0 {} {:.0f}" role="img" aria-label="{}">{}</svg>{}</div>)",
        width, height, escaped(picture.caption), shapes, escaped(picture.caption));
}

std::string plot_view(const ForecastPlot& plot) {
    const auto points = [](const std::vector<double>& values, size_t before) {
        std::vector<Point> numbered;
        for (const double value : values) numbered.push_back({static_cast<double>(++before), value});
        return numbered;
    };
    return figure({plot.title,
                   {{"seen", "training", points(plot.past, 0)},
                    {"actual", "second", points(plot.actual, plot.past.size())},
                    {"forecast", "validation", points(plot.forecast, plot.past.size())}}});
}

std::string item_view(const std::string& name, const Illustration& item) {
    std::string views;
    for (const Picture& picture : item.pictures) views += picture_view(picture);
    for (const ForecastPlot& plot : item.plots) views += plot_view(plot);
    std::string legend;
    for (const auto& [label, colour] : item.legend)
        legend += fmt::format(R"(<span class="key" {}>{}</span> )", style_of(colour), escaped(label));
    return fmt::format(
        R"(<figure class="item"><div class="views">{}</div><figcaption>{}<small>{}</small>{}</figcaption></figure>)",
        views, escaped(item.verdict), escaped(name), legend);
}

}  // namespace

std::string gallery_view(const Gallery& gallery) {
    if (gallery.items.empty()) return "";
    std::string markup = fmt::format(R"(<p class="remark">{}</p>)", escaped(gallery.remark));
    for (const auto& [name, item] : gallery.items) markup += '\n' + item_view(name, item);
    return markup;
}

}  // namespace ortrain::html
