"""Folders of pictures, against Pillow and onnxruntime."""

import csv
import io
import shutil
import struct
import zlib

import numpy as np
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from PIL import Image, ImageOps
from small_models import (
    assert_close,
    cross_entropy,
    integers,
    losses_in,
    run_in_onnxruntime,
    save_model,
)

CLASSES = ["daisy", "rose", "tulip"]
DATA = ["--data", "flowers"]
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def noise(height=13, width=17, channels=3, seed=0):
    return Image.fromarray(integers(256, height, width, channels, seed=seed).astype("u1"))


def encoded(picture, form="PNG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def save_folder(folder, files):
    """Deals the files to the classes. Returns their labels."""
    for number, file in enumerate(files):
        path = folder / CLASSES[number % 3] / f"{number}.{'png' if b'PNG' in file[:4] else 'JPG'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file)
    return np.arange(len(files)) % 3


def pixels_of(files, height=8, width=10, mode="RGB"):
    """[examples, height, width, channels], from 0 to 1."""
    pictures = [ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode) for file in files]
    arrays = [np.atleast_3d(picture.resize((width, height), Image.BILINEAR)) for picture in pictures]
    return np.float32(arrays) / 255


def planes_of(files, *arguments, **options):
    return pixels_of(files, *arguments, **options).transpose(0, 3, 1, 2).copy()


def turned(form, code):
    exif = Image.Exif()
    exif[0x0112] = code
    return encoded(noise(seed=code), form, exif=exif)


def handmade_png(width, height, depth, colour_type, rows, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def interlaced_png(picture):
    """Pillow reads Adam7, but does not write it."""
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = [row.tobytes() for y, down, x, across in passes for row in np.array(picture)[y::down, x::across]]
    return handmade_png(*picture.size, 8, 2, rows, interlaced=True)


PLAIN = [encoded(noise(seed=seed)) for seed in range(6)]
KINDS = {
    "grey": [encoded(noise().convert(mode)) for mode in ("L", "1", "LA")],
    "palette": [
        encoded(noise().quantize(200)),
        encoded(noise().quantize(4), bits=2),
        encoded(noise().quantize(16), bits=4),
    ],
    "opaque alpha and interlacing": [
        encoded(noise().convert("RGBA")),
        interlaced_png(noise(seed=1)),
        PLAIN[2],
    ],
    "sizes": [encoded(noise(*size)) for size in [(1, 1), (8, 10), (3, 200), (150, 97), (8, 5), (5, 10)]],
    "jpeg": [
        encoded(noise(), "JPEG"),
        encoded(noise(), "JPEG", progressive=True, subsampling=0),
        encoded(noise().convert("L"), "JPEG"),
        encoded(noise().convert("CMYK"), "JPEG"),
        encoded(noise(seed=1), "JPEG") + b"what a camera appends",
    ],
    "turned jpeg": [turned("JPEG", code) for code in range(1, 9)],
    "turned png": [turned("PNG", code) for code in range(1, 9)],
}


@pytest.fixture
def labels(tmp_path):
    save_probe(tmp_path, (3, 8, 10), 3)
    return save_folder(tmp_path / "flowers", PLAIN)


@pytest.mark.parametrize("kind", KINDS)
def test_images_are_pillows(ortrain, tmp_path, kind):
    save_probe(tmp_path, (3, 8, 10), 3)
    labels = save_folder(tmp_path / "flowers", KINDS[kind])
    assert_reads_as(ortrain, tmp_path, DATA, x=planes_of(KINDS[kind]), labels=labels)


def test_sixteen_bits_are_kept(ortrain, tmp_path):
    levels = [integers(65536, 8, 10, channels).astype(">u2") for channels in (1, 3, 4)]
    levels[2][..., 3] = 65535
    files = [
        handmade_png(10, 8, 16, kind, [row.tobytes() for row in rows])
        for kind, rows in zip((0, 2, 6), levels, strict=True)
    ]
    save_probe(tmp_path, (8, 10, 3), 3)
    x = np.float32([np.broadcast_to(each[..., :3], (8, 10, 3)) for each in levels]) / 65535
    assert_reads_as(ortrain, tmp_path, DATA, x=x, labels=save_folder(tmp_path / "flowers", files))


@pytest.mark.parametrize(("size", "shift"), [((400, 304), 0), ((403, 301), 0.5)])
def test_a_large_jpeg_is_reduced_with_little_change(ortrain, tmp_path, size, shift):
    """Sides that 8 does not divide are rounded up, which shifts the result by under half a pixel."""
    file = encoded(noise().resize(size, Image.BICUBIC), "JPEG")
    (tmp_path / "large.jpg").write_bytes(file)
    signature = "(float[n, 8, 10, 3] x) => (float[n, 8, 10, 3] y)"
    save_model(tmp_path / "model.onnx", signature, "y = Identity(x)")
    ortrain("predict", "model.onnx", "--data", "large.jpg", "--loss", "mse", "-o", "seen.npz")
    wanted = pixels_of([file])
    steepest = max(abs(np.diff(wanted, axis=axis)).max() for axis in (1, 2))
    assert abs(np.load(tmp_path / "seen.npz")["y"] - wanted).max() < 3 / 255 + shift * steepest


@pytest.mark.parametrize(
    ("shape", "x"),
    [
        ((8, 10, 3), pixels_of(PLAIN)),
        ((1, 8, 10), planes_of(PLAIN, mode="L")),
        ((8, 10, 1), pixels_of(PLAIN, mode="L")),
        ((8, 10), pixels_of(PLAIN, mode="L")[..., 0]),
        ((81,), pixels_of(PLAIN, 9, 9, "L").reshape(6, 81)),
    ],
)
def test_the_layout_is_the_models(ortrain, tmp_path, labels, shape, x):
    save_probe(tmp_path, shape, 3)
    assert_reads_as(ortrain, tmp_path, DATA, x=x, labels=labels)


def test_a_model_that_takes_bytes_gets_them(ortrain, tmp_path, labels):
    save_probe(tmp_path, (8, 10, 3), 3, dtype="uint8")
    assert_reads_as(ortrain, tmp_path, DATA, x=np.uint8(np.rint(pixels_of(PLAIN) * 255)), labels=labels)
    assert "without --normalize" in refusal(ortrain, *DATA, "--normalize", "imagenet")


@pytest.mark.parametrize(("flags", "size"), [([], (13, 17)), (["--image-size", "6x20"], (6, 20))])
def test_an_open_size_is_the_images_or_the_flags(ortrain, tmp_path, labels, flags, size):
    save_probe(tmp_path, (3, *size), 3, declared=(3, "h", "w"))
    assert_reads_as(ortrain, tmp_path, [*DATA, *flags], x=planes_of(PLAIN, *size), labels=labels)


@pytest.mark.parametrize(
    ("flag", "mean", "deviation"),
    [("imagenet", MEAN, DEVIATION), ("0.5:0.25", 0.5, 0.25), ("0,0.5,1:2", np.float32([0, 0.5, 1]), 2)],
)
def test_normalization(ortrain, tmp_path, labels, flag, mean, deviation):
    x = ((pixels_of(PLAIN) - mean) / deviation).transpose(0, 3, 1, 2)
    assert_reads_as(ortrain, tmp_path, [*DATA, "--normalize", flag], x=x, labels=labels)


def test_the_model_carries_its_classes_and_preprocessing(ortrain, tmp_path):
    save_probe(tmp_path, (3, 6, 6), 1000, declared=(3, "h", "w"))
    labels = save_folder(tmp_path / "flowers", PLAIN)
    flags = ["--new-head", 3, "--image-size", 6, "--normalize", "imagenet", "--augment", "crop,flip"]
    ortrain("run", "model.onnx", *DATA, *flags, "--val-split", 0.3, "--epochs", 2, "-o", "out.onnx")
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == CLASSES

    for path in (tmp_path / "flowers/daisy").iterdir():  # the other classes must keep their numbers
        path.unlink()
    x = ((pixels_of(PLAIN, 6, 6) - MEAN) / DEVIATION).transpose(0, 3, 1, 2)[labels > 0]
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=x)["y"]
    got = scores(ortrain, "flowers")
    assert got["loss"] == pytest.approx(cross_entropy(y, labels[labels > 0]), rel=1e-5)
    assert got["accuracy"] == np.mean(y.argmax(1) == labels[labels > 0])

    (tmp_path / "flowers/rose").rename(tmp_path / "flowers/lily")
    assert "'lily' is not among" in ortrain("eval", "out.onnx", *DATA, status=2).stderr


def test_predictions_name_the_images_and_their_classes(ortrain, tmp_path, labels):
    ortrain("run", "model.onnx", *DATA, "--normalize", "0.5:0.25", "-o", "out.onnx")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=(planes_of(PLAIN[1::3]) - 0.5) / 0.25)["y"]
    for data, count in [("flowers/rose", 2), ("flowers/rose/1.png", 1)]:
        rows = list(csv.DictReader(io.StringIO(ortrain("predict", "out.onnx", "--data", data).stdout)))
        assert [row["example"] for row in rows] == ["1.png", "4.png"][:count]
        assert [row["class"] for row in rows] == [CLASSES[best] for best in y.argmax(1)[:count]]
        assert_close(
            [float(row["probability"]) for row in rows], (np.exp(y).max(1) / np.exp(y).sum(1))[:count]
        )


def test_another_new_head_keeps_the_normalization_but_not_the_classes(ortrain, tmp_path, labels):
    ortrain("run", "model.onnx", *DATA, "--normalize", "0.5:0.25", "-o", "first.onnx")
    (tmp_path / "first.onnx").replace(tmp_path / "model.onnx")
    ortrain("check-grad", "model.onnx", *DATA)
    shutil.rmtree(tmp_path / "flowers/daisy")
    x = (planes_of(PLAIN)[labels > 0] - 0.5) / 0.25
    assert_reads_as(ortrain, tmp_path, DATA, both=["--new-head", 2], x=x, labels=labels[labels > 0] - 1)
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == CLASSES[1:]


def views_of_a_ramp(ortrain, folder, *flags):
    """The level of one pixel near the left edge, at each step, in a picture that brightens to the right."""
    ramp = encoded(Image.fromarray(np.tile(np.arange(200, dtype="u1"), (200, 1))))
    (folder / "ramp/0").mkdir(parents=True, exist_ok=True)
    (folder / "ramp/0/ramp.png").write_bytes(ramp)
    picks = np.zeros((100, 2), "f4")
    picks[1, 1] = 1
    signature = "(float[n, 1, 10, 10] x) => (float[n, 2] y)"
    save_model(folder / "model.onnx", signature, "flat = Flatten(x)  y = MatMul(flat, w)", w=picks)
    ortrain("run", "model.onnx", "--data", "ramp", "--lr", 0, "--steps", 60, "--metrics", "log.jsonl", *flags)
    return np.rint(255 * np.log(np.expm1(losses_in(folder / "log.jsonl"))))


def test_flips_mirror_about_half_of_the_images(ortrain, tmp_path):
    (plain,) = set(views_of_a_ramp(ortrain, tmp_path))
    views = views_of_a_ramp(ortrain, tmp_path, "--augment", "flip")
    assert plain in (29, 30)
    assert set(views) == {plain, plain + 140}
    assert 18 <= sum(views == plain) <= 42


def test_crops_keep_most_of_a_picture_and_follow_the_seed(ortrain, tmp_path):
    views = views_of_a_ramp(ortrain, tmp_path, "--augment", "crop")
    narrowest = 200 * np.sqrt(0.5 * 3 / 4)
    assert len(set(views)) > 20
    assert all((views >= 0.15 * narrowest - 1) & (views <= 200 - 0.85 * narrowest + 1))
    assert all(views == views_of_a_ramp(ortrain, tmp_path, "--augment", "crop", "--threads", 1))
    assert any(views != views_of_a_ramp(ortrain, tmp_path, "--augment", "crop", "--seed", 1))


def test_hidden_and_other_files_are_skipped(ortrain, tmp_path, labels):
    for name in [".cache/a.png", "__MACOSX/rose/a.png", "rose/._1.png", "rose/.thumbnails/a.png"]:
        (tmp_path / "flowers" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "flowers" / name).write_bytes(PLAIN[0])
    for name in ["LICENSE.txt", "rose/Thumbs.db", "rose/notes.txt"]:
        (tmp_path / "flowers" / name).write_text("no picture")
    np.save(tmp_path / "flowers/mean.npy", MEAN)
    (tmp_path / "flowers/rose/red").mkdir()
    (tmp_path / "flowers/rose/1.png").rename(tmp_path / "flowers/rose/red/misnamed.jpg")
    (tmp_path / "flowers/rose/red/loop").symlink_to("..")
    notes = assert_reads_as(ortrain, tmp_path, DATA, x=planes_of(PLAIN), labels=labels)
    assert "cannot be read" not in notes


def test_unreadable_images_are_named_and_stop_the_run_unless_skipped(ortrain, tmp_path, labels):
    jpeg = encoded(noise(), "JPEG")
    broken = {"cut.png": PLAIN[0][:-20], "cut.jpg": jpeg[:-20], "page.jpg": b"<html>"}
    for name, file in broken.items():
        (tmp_path / "flowers/rose" / name).write_bytes(file)
    assert "3 of 9 images cannot be read" in refusal(ortrain, *DATA)
    notes = assert_reads_as(
        ortrain, tmp_path, [*DATA, "--skip-bad-images"], x=planes_of(PLAIN), labels=labels
    )
    assert "3 of 9 images cannot be read" in notes
    assert all(f"rose/{name}" in notes for name in broken)

    (tmp_path / "flowers/rose/flipped.png").write_bytes(PLAIN[0][:99] + b"bit" + PLAIN[0][102:])
    (tmp_path / "flowers/rose/huge.png").write_bytes(handmade_png(60000, 60000, 8, 2, []))
    message = refusal(ortrain, *DATA)
    assert "5 of 11" in message
    assert "rose/flipped.png (it fails its checksum)" in message
    assert "rose/huge.png (it is 60000 x 60000" in message


def test_a_picture_that_fails_only_as_it_is_decoded_is_named(ortrain, tmp_path, labels):
    (tmp_path / "flowers/rose/hollow.png").write_bytes(handmade_png(9, 9, 8, 2, [bytes(27)]))
    assert "rose/hollow.png" in refusal(ortrain, *DATA, "-o", "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_a_folder_that_is_divided_serves_training_and_evaluation(ortrain, tmp_path):
    save_probe(tmp_path, (3, 8, 10), 3)
    labels = save_folder(tmp_path / "flowers/train", PLAIN)
    save_folder(tmp_path / "flowers/val", PLAIN[:4])
    assert_reads_as(ortrain, tmp_path, DATA, x=planes_of(PLAIN), labels=labels)
    assert scores(ortrain, "flowers")["examples"] == 4


@pytest.mark.parametrize(
    ("shape", "classes", "flags", "message"),
    [
        ((3, 8, 10), 1000, "--data flowers", "--new-head 3"),
        ((3, 8, 10), 1000, "--data flowers --new-head 5", "--new-head 3"),
        ((3, 8, 10), 3, "--data flowers/rose", "put those of each class in a folder"),
        ((3, 8, 10), 3, "--data flowers --image-size 9", "cannot change"),
        ((3, 8, 10), 3, "--data flowers --normalize 0.5", "MEAN:DEVIATION"),
        ((3, 8, 10), 3, "--data flowers --augment blur", "crop"),
        ((1, 8, 10), 3, "--data flowers --normalize imagenet", "3 channels"),
        ((7,), 3, "--data flowers", "it holds images"),
    ],
)
def test_images_that_do_not_fit_say_what_to_do(ortrain, tmp_path, labels, shape, classes, flags, message):
    save_probe(tmp_path, shape, classes)
    assert message in refusal(ortrain, *flags.split())


def test_a_folder_above_the_classes_or_an_archive_says_what_to_name(ortrain, tmp_path, labels):
    shutil.copytree(tmp_path / "flowers", tmp_path / "download/photos")
    assert "the folders within download/photos" in refusal(ortrain, "--data", "download")
    for kind in ("zip", "gztar"):
        archive = shutil.make_archive(tmp_path / "flowers", kind, tmp_path / "flowers")
        assert "unpack it" in refusal(ortrain, "--data", archive)
