"""WebP, TIFF and BMP, against Pillow."""

import io
import struct

import numpy as np
import pytest
from image_checks import save_mirror, seen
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
        *(("BMP", mode, {}) for mode in ["L", "P", "RGB", "RGBA"]),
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


def test_a_bmp_as_editors_write_it(ortrain, tmp_path):
    """With a long header and bit fields, from the top down."""
    pixels = np.asarray(PHOTO.convert("RGBA"))[..., [2, 1, 0, 3]].tobytes()
    header = struct.pack("<IiiHHII16x3I", 124, 10, -7, 1, 32, 3, len(pixels), 0xFF0000, 0xFF00, 0xFF)
    file = b"BM" + struct.pack("<III", 138 + len(pixels), 0, 138) + header.ljust(124, b"\0") + pixels
    assert_reads_as_pillow(ortrain, tmp_path, file)


def test_a_tiff_keeps_sixteen_bits_across_its_tiles(ortrain, tmp_path):
    save_mirror(tmp_path)
    pixels = integers(65536, 32, 32, 3).astype("<u2")
    tiles = [pixels[y : y + 16, x : x + 16].tobytes() for y in (0, 16) for x in (0, 16)]
    file = tiff_of(3, tiles, t256=20, t257=18, t258=16, t262=2, t322=16, t323=16)
    np.testing.assert_allclose(seen(ortrain, tmp_path, file) * 65535, pixels[:18, :20], atol=0.01)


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
    "1-bit pixels": file_of(PHOTO.convert("1"), "BMP"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(ortrain, tmp_path, cause):
    save_mirror(tmp_path)
    (tmp_path / "odd").write_bytes(REFUSED[cause])
    message = ortrain("predict", "model.onnx", "--data", "odd", "--loss", "mse", status=2).stderr
    assert "cannot be read: odd (" in message
    assert cause in message
