#include "formats/image_webp.h"

#include <webp/demux.h>

#include <memory>

namespace ortrain::decoders {

Webp::Webp(Bytes file) : file_(file) {
    const VP8StatusCode status = WebPGetFeatures(unsigned_data(file), file.size(), &features_);
    if (status == VP8_STATUS_NOT_ENOUGH_DATA) throw cut_short();
    if (status != VP8_STATUS_OK) throw bad_input("its header is damaged");
    if (features_.has_animation != 0) throw bad_input("it is an animation");
    check_size(size());
}

Orientation Webp::orientation() const {
    const WebPData data{unsigned_data(file_), file_.size()};
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
    WebPChunkIterator found{};
    if (!chunks || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &found) == 0) return {};
    const Bytes exif(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    // Some writers keep the prefix that it has in a JPEG.
    return Orientation::of(exif.starts_with(Bytes("Exif\0\0", 6)) ? exif.substr(6) : exif);
}

void Webp::verify() const {
    if (number_at(file_, 4, 4, std::endian::little) + 8 > file_.size()) throw cut_short();
}

Image Webp::decode(const ImageDecoding& how) const {
    const bool has_alpha = features_.has_alpha != 0 && how.blends_alpha;
    Raster8 image(size(), has_alpha ? 4 : 3);
    const auto decode_into = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
    if (decode_into(unsigned_data(file_), file_.size(), image.row(0), image.samples.size(),
                    static_cast<int>(image.size.width * image.channels)) == nullptr)
        throw bad_input("it is damaged");
    return image;
}

}  // namespace ortrain::decoders
