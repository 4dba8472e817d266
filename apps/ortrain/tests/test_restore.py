"""--task restore, against its formulas in numpy."""

import numpy as np
import pytest
from data_checks import refusal
from image_checks import galleries_in, save_images
from PIL import Image
from small_models import integers, losses_in, normal, save_model
from task_checks import assert_descends, assert_near, assert_says, json_of

INPUTS, TARGETS = integers(256, 2, 3, 8, 12, 3).astype("u1")
W = normal(3, 3, 1, 1)
SIZES = [(8, 12), (21, 40), (5, 30)]
PHOTOS = [integers(256, *size, 3).astype("u1") for size in SIZES]


def save_pairs(folder, inputs, targets):
    save_images(folder / "data/inputs", inputs)
    save_images(folder / "data/targets", targets)


def doubled(image):
    return image.repeat(2, 0).repeat(2, 1)


def save_doubler(folder, batch="n"):
    save_model(
        folder / "model.onnx",
        f"(float[{batch}, 3, 8, 12] x) => (float[{batch}, 3, 16, 24] y)",
        'z = Conv(x, w)  scales = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()  y = Resize(z, "", scales)',
        w=np.eye(3, dtype="f4")[..., None, None],
    )


@pytest.mark.parametrize(
    ("ending", "flags", "loss"),
    [
        ("Identity", [], lambda y, t: abs(y - t / 255).mean()),
        ("Identity", ["--loss", "mse"], lambda y, t: np.square(y - t / 255).mean()),
        ("Tanh", [], lambda y, t: abs(np.tanh(y) - (t / 127.5 - 1)).mean()),
    ],
)
def test_a_step_descends_the_loss(ortrain, tmp_path, ending, flags, loss):
    signature = "(float[n, 3, h, w] x) => (float[n, 3, h, w] y)"
    save_model(tmp_path / "model.onnx", signature, f"z = Conv(x, w)  y = {ending}(z)", w=W)
    save_pairs(tmp_path, INPUTS, TARGETS)
    arguments = ["model.onnx", "--task", "restore", "--data", "data", *flags]
    assert_descends(
        ortrain, tmp_path, arguments, lambda w: loss(INPUTS / 255 @ w[:, :, 0, 0].T, TARGETS), w=W
    )


@pytest.mark.parametrize(("batch", "flags"), [("n", []), (4, []), ("n", ["--normalize", "imagenet"])])
def test_psnr_and_predictions_are_of_whole_images(ortrain, tmp_path, batch, flags):
    save_doubler(tmp_path, batch)
    targets = [
        doubled(photo) ^ integers(2 ** (3 + i), *doubled(photo).shape).astype("u1")
        for i, photo in enumerate(PHOTOS)
    ]
    save_pairs(tmp_path, PHOTOS, targets)
    errors = [
        np.square(doubled(photo) / 255 - target / 255).mean()
        for photo, target in zip(PHOTOS, targets, strict=True)
    ]
    assert_near(
        json_of(ortrain, "eval", "model.onnx", "--data", "data", *flags)["psnr"],
        -10 * np.log10(errors).mean(),
    )
    ortrain("predict", "model.onnx", "--data", "data", *flags, "-o", "large")
    for i, photo in enumerate(PHOTOS):
        np.testing.assert_equal(np.asarray(Image.open(tmp_path / f"large/{i}.png")), doubled(photo))


def test_targets_follow_a_graph_that_scales_its_own_pixels(ortrain, tmp_path):
    nodes = "white = Constant<value_float = 255.0>()  u = Div(x, white)  z = Conv(u, w)  y = Mul(z, white)"
    signature = "(float[n, 3, 8, 12] x) => (float[n, 3, 8, 12] y)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=np.eye(3, dtype="f4")[..., None, None])
    save_pairs(tmp_path, INPUTS, TARGETS)
    assert_near(
        json_of(ortrain, "eval", "model.onnx", "--data", "data")["loss"], abs(1.0 * INPUTS - TARGETS).mean()
    )


def test_augmentation_moves_a_target_with_its_input(ortrain, tmp_path):
    def losses(change):
        save_pairs(tmp_path, PHOTOS, [change(doubled(photo)) for photo in PHOTOS])
        flags = [
            "--augment",
            "crop,flip",
            "--epochs",
            4,
            "--lr",
            0,
            "--metrics",
            "log.jsonl",
            "-o",
            "out.onnx",
        ]
        ortrain("run", "model.onnx", "--data", "data", "--batch-size", 32, *flags)
        return losses_in(tmp_path / "log.jsonl")

    save_doubler(tmp_path)
    assert losses(lambda target: target) == [0] * 4
    assert len(set(losses(lambda target: target // 2))) == 4


def test_stretching_is_remembered(ortrain, tmp_path):
    save_doubler(tmp_path)
    save_pairs(tmp_path, PHOTOS, PHOTOS)
    assert_says(refusal(ortrain, "--data", "data"), "targets/0.png is 8x12", "makes 16x24", "--stretch")
    ortrain("run", "model.onnx", "--data", "data", "--stretch", "--lr", 0, "-o", "out.onnx")
    ortrain("predict", "out.onnx", "--data", "data/inputs/1.png", "-o", "large")
    small = np.asarray(Image.fromarray(PHOTOS[1]).resize((12, 8), Image.BILINEAR))
    wanted = Image.fromarray(doubled(small)).resize((80, 42), Image.BILINEAR)
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / "large/1.png")), np.asarray(wanted))


def test_sixteen_bits_come_out_again(ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[n, 1, 8, 8] x) => (float[n, 1, 8, 8] y)", "y = Identity(x)")
    scan = integers(65536, 11, 9).astype("u2")
    save_images(tmp_path / "scans", [scan], "{}.tif")
    ortrain("predict", "model.onnx", "--task", "restore", "--data", "scans", "-o", "out")
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / "out/0.png")), scan)


def test_the_report_shows_input_target_and_answer(ortrain, tmp_path):
    save_doubler(tmp_path)
    targets = [doubled(INPUTS[0]), doubled(TARGETS[1]), doubled(INPUTS[2])]
    save_pairs(tmp_path, INPUTS, targets)
    ortrain("run", "model.onnx", "--data", "data", "--val-data", "data", "--lr", 0, "--report", "run.html")
    [(_, name, pictures)] = galleries_in(tmp_path / "run.html")["Worst mistakes"]
    assert name == "1.png"
    np.testing.assert_equal(pictures, [INPUTS[1], targets[1], doubled(INPUTS[1])])
