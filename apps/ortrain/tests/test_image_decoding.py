"""Alpha, 16 bits, files that cannot be read, and the memory that decoding takes."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_checks import refusal, save_probe
from image_checks import over, save_classes, save_mirror, seen
from PIL import Image
from small_models import integers

RELEASED = Path(__file__).resolve().parents[3] / "testdata/version1/images"

STROKE = np.zeros((8, 10), "u1")
STROKE[2:4, 1:9], STROKE[4, 1:9] = 255, 100


def inked(*colour):
    return np.dstack([np.full_like(STROKE, level) for level in colour] + [STROKE])


@pytest.mark.parametrize(
    ("image", "background"),
    [
        (inked(0, 0, 0), 255),
        (inked(255, 255, 255), 0),
        (inked(200, 30, 30), 255),
        (inked(0), 255),
        (inked(250), 0),
        (np.concatenate([inked(0)[:, :5], inked(255)[:, 5:]], axis=1), 128),
    ],
)
def test_ink_is_blended_over_a_background_that_shows_it(ortrain, tmp_path, image, background):
    save_mirror(tmp_path)
    np.testing.assert_allclose(seen(ortrain, tmp_path, image), over(image, background), atol=1e-6)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_a_palette_has_alpha_too(ortrain, tmp_path, ink, background):
    save_mirror(tmp_path)
    image = Image.fromarray(STROKE)
    image.putpalette([ink] * 768)
    got = seen(ortrain, tmp_path, image, transparency=bytes(range(256)))
    np.testing.assert_allclose(got, over(inked(ink), background), atol=1e-6)


def test_a_colour_key_is_transparent(ortrain, tmp_path):
    save_mirror(tmp_path)
    got = seen(ortrain, tmp_path, np.uint8(STROKE > 0), transparency=0)
    np.testing.assert_allclose(got[..., 0], np.where(STROKE > 0, 1 / 255, 1), atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_even_alpha_hides_nothing(ortrain, tmp_path, alpha):
    save_mirror(tmp_path)
    colours = integers(256, 8, 10, 3).astype("u1")
    got = seen(ortrain, tmp_path, np.dstack([colours, np.full_like(STROKE, alpha)]))
    np.testing.assert_allclose(got, colours / 255, atol=1e-6)


@pytest.mark.parametrize("levels", [200, 4096, 65536])
def test_sixteen_bits_survive_resizing(ortrain, tmp_path, levels):
    save_mirror(tmp_path, (6, 7))
    image = integers(levels, 13, 17).astype("u2")
    wanted = Image.fromarray(np.float32(image)).resize((7, 6), Image.BILINEAR)
    np.testing.assert_allclose(seen(ortrain, tmp_path, image) * 65535, wanted, atol=1.1)


def test_a_model_of_version_1_reads_images_as_it_did(ortrain, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    shutil.copy(RELEASED / "trained.onnx", tmp_path)
    ortrain("predict", "trained.onnx", "--data", RELEASED / "data", "-o", "now.npz")
    np.testing.assert_allclose(
        np.load(tmp_path / "now.npz")["y"], np.load(RELEASED / "predicted.npz")["y"], 1e-5
    )


@pytest.fixture
def photos(tmp_path):
    save_probe(tmp_path, (3, 8, 10), 2)
    save_classes(tmp_path / "photos", integers(256, 6, 8, 10, 3).astype("u1"), [0, 1] * 3)
    return tmp_path / "photos"


@pytest.mark.parametrize("form", ["PPM", "GIF", "JPEG2000"])
@pytest.mark.parametrize("named", [True, False])
def test_an_image_in_another_format_is_refused_by_name(ortrain, photos, form, named):
    path = photos / ("1/odd." + form.lower().replace("jpeg2000", "jp2") if named else "1/odd")
    Image.new("RGB", (10, 8)).save(path, form)
    for command in ("run", "eval", "predict"):
        assert f"1/{path.name} (it is " in ortrain(command, "model.onnx", "--data", "photos", status=2).stderr


def test_both_remedies_for_an_unreadable_image_work(ortrain, photos):
    def examples(*flags):
        return json.loads(ortrain("eval", "model.onnx", "--data", "photos", "--json", *flags).stdout)[
            "examples"
        ]

    Image.new("RGB", (10, 8)).save(photos / "1/odd.tga")
    message = refusal(ortrain, "--data", "photos")
    assert "save them again as JPEG or PNG, or add --skip-bad-images" in message
    assert examples("--skip-bad-images") == 6
    Image.open(photos / "1/odd.tga").save(photos / "1/odd.png")
    (photos / "1/odd.tga").unlink()
    assert examples() == 7


@pytest.mark.parametrize("validation", [["--val-split", 0.3], ["--val-data", "photos"]])
@pytest.mark.unsanitized
def test_large_images_stay_in_the_plan_on_many_threads(ortrain, tmp_path, validation):
    save_probe(tmp_path, (3, 16, 16), 2)
    pixels = np.tile(integers(256, 100, 3000, 4).astype("u1"), (20, 1, 1))
    Image.fromarray(pixels).save(tmp_path / "0.png", compress_level=0)
    Image.fromarray(pixels[:1500, :, :3]).save(tmp_path / "1.png", compress_level=0)
    Image.fromarray(pixels[:1000, :, :3]).save(tmp_path / "2.jpg", progressive=True)
    for number in range(18):
        name = ["0.png", "1.png", "2.jpg"][number % 3]
        (tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        os.link(tmp_path / name, tmp_path / f"photos/{number % 2}/{number}-{name}")
    flags = ["--data", "photos", "--batch-size", 2, "--steps", 3, "--threads", 16, "--lr", 0.01, "--json"]
    report = json.loads(ortrain("run", "model.onnx", *flags, *validation).stdout)
    assert report["measured_bytes"] <= report["planned_bytes"]
