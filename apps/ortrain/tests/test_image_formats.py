"""WebP, TIFF, BMP and damaged JPEG files, against Pillow."""

import io
import struct

import numpy as np
import pytest
from image_checks import over, save_mirror, seen
from PIL import Image, ImageOps
from small_models import integers

PHOTO = Image.fromarray(integers(256, 7, 10, 3).astype("u1"))


def file_of(image, form, **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def tiff_of(samples, blocks, **tags):
    """Uncompressed, with tags of one number each. Pillow writes neither tiles nor 16 bits of colour."""
    tags = {int(name[1:]): value for name, value in tags.items()} | {277: samples}
    offsets, counts = (324, 325) if 322 in tags else (273, 279)
    start = 8 + 8 * len(blocks)
    lists = [start + i * len(blocks[0]) for i in range(len(blocks))], [len(block) for block in blocks]
    entries = {tag: (1, value) for tag, value in tags.items()}
    for tag, numbers, place in zip((offsets, counts), lists, (8, 8 + 4 * len(blocks)), strict=True):
        entries[tag] = (len(blocks), place if len(blocks) > 1 else numbers[0])
    body = struct.pack(f"<{2 * len(blocks)}I", *lists[0], *lists[1]) + b"".join(blocks)
    directory = b"".join(struct.pack("<HHII", tag, 4, *entries[tag]) for tag in sorted(entries))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(body))
        + body
        + struct.pack("<H", len(entries))
        + directory
        + bytes(4)
    )


def assert_reads_as_pillow(ortrain, folder, file, levels=0):
    save_mirror(folder)
    wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    np.testing.assert_allclose(seen(ortrain, folder, file) * 255, wanted, atol=levels + 1e-3)


@pytest.mark.parametrize(
    ("form", "mode", "options"),
    [
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        *(("BMP", mode, {}) for mode in ["1", "L", "P", "RGB", "RGBA"]),
        *(("TIFF", mode, {}) for mode in ["1", "L", "P", "RGB", "RGBA", "CMYK"]),
        *(
            ("TIFF", "RGB", {"compression": kind, "strip_size": 60})
            for kind in ["tiff_lzw", "tiff_adobe_deflate"]
        ),
    ],
)
def test_a_file_has_pillows_pixels(ortrain, tmp_path, form, mode, options):
    assert_reads_as_pillow(ortrain, tmp_path, file_of(PHOTO.convert(mode), form, **options))


@pytest.mark.parametrize(("form", "mode"), [("WEBP", "RGB"), ("TIFF", "RGB"), ("TIFF", "P")])
def test_orientation_is_followed(ortrain, tmp_path, form, mode):
    save_mirror(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 6
    got = seen(ortrain, tmp_path, file_of(PHOTO.convert(mode), form, exif=exif, lossless=True))
    np.testing.assert_allclose(
        got * 255, np.rot90(np.asarray(PHOTO.convert(mode).convert("RGB")), -1), atol=1e-3
    )


def bmp_of(pixels, bits, compression, masks=(), palette=b"", size=(10, 7)):
    """With the longest header, as editors write it."""
    fields = (124, *size, 1, bits, compression, len(pixels), len(palette) // 4, *masks)
    header = struct.pack(f"<IiiHHII8xI4x{len(masks)}I", *fields).ljust(124, b"\0") + palette
    start = 14 + len(header)
    return b"BM" + struct.pack("<III", start + len(pixels), 0, start) + header + pixels


def random_bytes(count):
    return integers(256, count).astype("u1").tobytes()


BMPS = {
    "from the top down": bmp_of(random_bytes(280), 32, 3, (0xFF0000, 0xFF00, 0xFF), size=(10, -7)),
    "with blue in the second byte": bmp_of(random_bytes(280), 32, 3, (0xFF000000, 0xFF0000, 0xFF00)),
    "of 555": bmp_of(random_bytes(140), 16, 0),
    "of 565": bmp_of(random_bytes(140), 16, 3, (0xF800, 0x7E0, 0x1F)),
    "of 16 colours": bmp_of(random_bytes(56), 4, 0, palette=random_bytes(64)),
    "in runs of bytes": bmp_of(
        bytes([2, 5, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 1]), 8, 1, palette=random_bytes(40), size=(5, 2)
    ),
    "in runs of half bytes": bmp_of(
        bytes([3, 0x5A, 0, 6, 0x12, 0x34, 0x56, 0, 0, 0, 9, 0x9F, 0, 1]), 4, 2, (), random_bytes(64), (9, 2)
    ),
}


@pytest.mark.parametrize("kind", BMPS)
def test_a_bmp_as_editors_write_it(ortrain, tmp_path, kind):
    assert_reads_as_pillow(ortrain, tmp_path, BMPS[kind])


# A light grey square that is half transparent, so that its background is black.
INK = np.pad(np.tile(np.uint8([240, 250, 230, 102]), (3, 6, 1)), [(2, 2), (2, 2), (0, 0)])
MULTIPLIED = np.dstack([np.uint8(INK[..., :3] * 0.4 + 0.5), INK[..., 3]])
RGBA = {"t256": 10, "t257": 7, "t258": 8, "t262": 2}
WITH_ALPHA = {
    "BMP": bmp_of(INK.tobytes(), 32, 3, (0xFF, 0xFF00, 0xFF0000, 0xFF000000), size=(10, -7)),
    "premultiplied TIFF": tiff_of(4, [MULTIPLIED.tobytes()], **RGBA, t338=1),
    "planar TIFF": tiff_of(4, [INK[..., band].tobytes() for band in range(4)], **RGBA, t284=2, t338=2),
}


@pytest.mark.parametrize("kind", WITH_ALPHA)
def test_alpha_is_blended_as_a_pngs_is(ortrain, tmp_path, kind):
    save_mirror(tmp_path)
    np.testing.assert_allclose(seen(ortrain, tmp_path, WITH_ALPHA[kind]), over(INK, 0), atol=1e-6)


def test_a_tiff_keeps_sixteen_bits_across_its_tiles(ortrain, tmp_path):
    save_mirror(tmp_path)
    pixels = integers(65536, 32, 32, 3).astype("<u2")
    tiles = [pixels[y : y + 16, x : x + 16].tobytes() for y in (0, 16) for x in (0, 16)]
    file = tiff_of(3, tiles, t256=20, t257=18, t258=16, t262=2, t322=16, t323=16)
    np.testing.assert_allclose(seen(ortrain, tmp_path, file) * 65535, pixels[:18, :20], atol=0.01)


def test_a_tiff_keeps_sixteen_bits_in_planes_and_with_white_as_zero(ortrain, tmp_path):
    save_mirror(tmp_path)
    pixels = integers(4096, 6, 5, 3).astype("<u2")
    strips = [pixels[y : y + 3, :, band].tobytes() for band in range(3) for y in (0, 3)]
    sizes = {"t256": 5, "t257": 6, "t258": 16, "t278": 3}
    planar, inverted = tiff_of(3, strips, **sizes, t262=2, t284=2), tiff_of(1, strips[:2], **sizes, t262=0)
    np.testing.assert_allclose(seen(ortrain, tmp_path, planar) * 65535, pixels, atol=0.01)
    np.testing.assert_allclose(seen(ortrain, tmp_path, inverted)[..., 0] * 65535, ~pixels[..., 0], atol=0.01)


def test_small_tiles_of_one_bit_are_read(ortrain, tmp_path):
    file = tiff_of(1, [random_bytes(32)] * 2, t256=20, t257=9, t258=1, t262=1, t322=16, t323=16)
    assert_reads_as_pillow(ortrain, tmp_path, file)


def test_a_mask_of_gdals_is_no_second_page(ortrain, tmp_path):
    mask = Image.new("1", PHOTO.size, 1)
    mask.encoderinfo = {"tiffinfo": {254: 4}}
    assert_reads_as_pillow(ortrain, tmp_path, file_of(PHOTO, "TIFF", save_all=True, append_images=[mask]))


def test_a_jpeg_gets_past_a_warning_but_not_past_a_failure_after_it(ortrain, tmp_path):
    file = file_of(PHOTO, "JPEG").replace(b"\xff\xdb", b"junk\xff\xdb", 1)
    assert_reads_as_pillow(ortrain, tmp_path, file)
    (tmp_path / "odd.jpg").write_bytes(with_field(file, file.index(b"\xff\xc0") + 12, "B", 3))
    message = ortrain("predict", "model.onnx", "--data", "odd.jpg", "--loss", "mse", status=2).stderr
    assert "odd.jpg: Quantization table 0x03 was not defined" in message


def with_field(file, at, layout, *numbers):
    field = struct.pack(layout, *numbers)
    return file[:at] + field + file[at + len(field) :]


REFUSED = {
    "16000 x 16000, and ortrain decodes at most": with_field(file_of(PHOTO, "WEBP"), 26, "<HH", 16000, 16000),
    "20000 x 30000, and ortrain decodes at most": with_field(file_of(PHOTO, "BMP"), 18, "<ii", 20000, 30000),
    "50000 x 40000, and ortrain decodes at most": tiff_of(
        1, [bytes(8)], t256=50000, t257=40000, t258=8, t259=5, t262=1
    ),
    "it is cut short": file_of(PHOTO, "BMP")[:-9],
    "(it is cut short)": file_of(PHOTO, "WEBP")[:-9],
    "an animation": file_of(PHOTO, "WEBP", save_all=True, append_images=[ImageOps.invert(PHOTO)]),
    "several pages": file_of(PHOTO, "TIFF", save_all=True, append_images=[PHOTO]),
    "a TIFF of floats": file_of(PHOTO.convert("F"), "TIFF"),
    "a TIFF of 6 bands": tiff_of(6, [bytes(24)], t256=2, t257=2, t258=8, t262=1),
    "a camera's raw file": tiff_of(1, [bytes(4)], t254=1, t256=2, t257=2, t258=8, t262=1),
    "a BMP with 0-bit pixels in compression 5": bmp_of(file_of(PHOTO, "PNG"), 0, 5),
    "odd (it is cut short": BMPS["in runs of bytes"][:-3],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(ortrain, tmp_path, cause):
    save_mirror(tmp_path)
    (tmp_path / "odd").write_bytes(REFUSED[cause])
    message = ortrain("predict", "model.onnx", "--data", "odd", "--loss", "mse", status=2).stderr
    assert "cannot be read: odd (" in message
    assert cause in message
