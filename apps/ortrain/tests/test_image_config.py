"""The files beside a model, against the steps that transformers and timm document, done with Pillow."""

import json

import numpy as np
import pytest
from data_checks import assert_reads_as, refusal, save_probe, scores
from image_checks import DEVIATION, MEAN, save_classes, save_mirror, seen
from PIL import Image
from small_models import cross_entropy, integers, run_in_onnxruntime

PHOTO = integers(256, 30, 47, 3).astype("u1")
IMAGENET = {"image_mean": MEAN.tolist(), "image_std": DEVIATION.tolist()}
HALVES = {"do_normalize": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
PREPROCESSOR = "preprocessor_config.json"


def framed(height, width, resample, top=0, left=0, size=None):
    resized = np.float32(Image.fromarray(PHOTO).resize((width, height), resample))
    return (resized if size is None else resized[top : top + size, left : left + size]) / 255


def imagenet(pixels):
    return (pixels - MEAN) / DEVIATION


CASES = {
    "a number": ({"size": 12, **HALVES}, 2 * framed(12, 12, Image.BILINEAR) - 1),
    "height and width": (
        {"size": {"height": 9, "width": 14}, "resample": 3, "crop_size": None, **IMAGENET},
        imagenet(framed(9, 14, Image.BICUBIC)),
    ),
    "shortest edge": (
        {"size": {"shortest_edge": 16}, "crop_size": {"height": 14, "width": 14}, "resample": 3, **IMAGENET},
        imagenet(framed(16, 25, Image.BICUBIC, 1, 5, 14)),
    ),
    "numbers for CLIP": (
        {"size": 16, "crop_size": 16, "do_center_crop": True, "resample": 3, **HALVES},
        2 * framed(16, 25, Image.BICUBIC, 0, 4, 16) - 1,
    ),
    "numbers for DeiT": (
        {"feature_extractor_type": "DeiTFeatureExtractor", "size": 16, "crop_size": 14, **IMAGENET},
        imagenet(framed(16, 16, Image.BICUBIC, 1, 1, 14)),
    ),
    "a fraction": (
        {"size": 14, "crop_pct": 0.875, "resample": 3, **IMAGENET},
        imagenet(framed(16, 25, Image.BICUBIC, 1, 5, 14)),
    ),
    "no crop": (
        {"size": 16, "crop_size": 14, "do_center_crop": False, "do_normalize": False, **IMAGENET},
        framed(16, 16, Image.BILINEAR),
    ),
    "no resizing": (
        {"do_resize": False, "size": 16, "crop_size": 14, "do_rescale": False},
        PHOTO[8:22, 16:30],
    ),
    "a factor": (
        {"size": 8, "rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1},
        2 * framed(8, 8, Image.BILINEAR) - 1,
    ),
    "blue first": (
        {"size": 8, "do_rescale": True, "do_flip_channel_order": True},
        framed(8, 8, Image.BILINEAR)[..., ::-1],
    ),
    "within a processor": ({"image_processor": {"size": 8, **HALVES}}, 2 * framed(8, 8, Image.BILINEAR) - 1),
    "of sound": ({"feature_size": 80, "do_normalize": True, "sampling_rate": 16000}, PHOTO / 255),
    **{f"filter {n}": ({"size": 11, "resample": n}, framed(11, 11, n)) for n in range(6)},
    "nearest, between two pixels": ({"size": 18, "resample": 0}, framed(18, 18, Image.NEAREST)),
}


@pytest.mark.parametrize("case", CASES)
def test_transformers_config(ortrain, tmp_path, case):
    config, wanted = CASES[case]
    save_mirror(tmp_path)
    (tmp_path / PREPROCESSOR).write_text(json.dumps(config))
    np.testing.assert_allclose(seen(ortrain, tmp_path, PHOTO), wanted, atol=1e-5)


def test_timms_config_above_a_folder_called_onnx(ortrain, tmp_path):
    (tmp_path / "onnx").mkdir()
    save_mirror(tmp_path / "onnx")
    config = {"input_size": [3, 14, 14], "interpolation": "bicubic", "crop_pct": 0.875, "crop_mode": "center"}
    moments = {"mean": MEAN.tolist(), "std": DEVIATION.tolist()}
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": config | moments}))
    wanted = imagenet(framed(16, 25, Image.BICUBIC, 1, round(11 / 2), 14))
    np.testing.assert_allclose(seen(ortrain, tmp_path, PHOTO, model="onnx/model.onnx"), wanted, atol=1e-5)


def test_flags_outrank_the_config_and_keep_its_crop(ortrain, tmp_path):
    save_mirror(tmp_path)
    (tmp_path / PREPROCESSOR).write_text(json.dumps({"size": 224, "crop_pct": 0.875, **IMAGENET}))
    got = seen(ortrain, tmp_path, PHOTO, "--image-size", 14, "--normalize", "none")
    np.testing.assert_allclose(got, framed(16, 25, Image.BICUBIC, 1, 5, 14), atol=1e-6)


def test_the_trained_model_needs_no_config(ortrain, tmp_path):
    config, pixels = CASES["shortest edge"]
    save_probe(tmp_path, (14, 14, 3), 2, declared=("h", "w", 3))
    save_classes(tmp_path / "photos", [PHOTO] * 3, [0, 1, 1])
    (tmp_path / PREPROCESSOR).write_text(json.dumps(config))
    x, labels = np.stack([pixels] * 3), np.array([0, 1, 1])
    assert_reads_as(ortrain, tmp_path, ["--data", "photos"], x=x, labels=labels)
    (tmp_path / PREPROCESSOR).write_text(json.dumps(HALVES))
    wanted = cross_entropy(run_in_onnxruntime(tmp_path / "out.onnx", x=x)["y"], labels)
    assert scores(ortrain, "photos")["loss"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("config", "named", "mended"),
    [
        ({"size": "large"}, "'size' is", {"size": 8}),
        ({"size": 8, "resample": 9}, "from 0 to 5", {"size": 8, "resample": 5}),
        ({"image_mean": 0, "image_std": [0]}, "make it positive", {"image_mean": 0, "image_std": [1]}),
        (IMAGENET, "add --normalize MEAN:DEVIATION", IMAGENET),
    ],
)
def test_a_config_that_makes_no_sense_is_named(ortrain, tmp_path, config, named, mended):
    save_probe(tmp_path, (1, 8, 8), 2)
    save_classes(tmp_path / "photos", [PHOTO] * 2, [0, 1])
    (tmp_path / PREPROCESSOR).write_text(json.dumps(config))
    message = refusal(ortrain, "--data", "photos")
    assert PREPROCESSOR in message
    assert named in message
    (tmp_path / PREPROCESSOR).write_text(json.dumps(mended))
    ortrain(
        "run", "model.onnx", "--data", "photos", *(["--normalize", "0.5:0.5"] if mended is config else [])
    )
