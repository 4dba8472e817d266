"""A model gets its pixels and columns in the units that its graph and its weights show."""

import json

import numpy as np
import onnx
import pytest
from data_checks import assert_reads_as, preprocessing_of, save_probe, scores
from image_checks import DEVIATION, MEAN, save_classes
from PIL import Image
from small_models import cross_entropy, integers, normal, run_in_onnxruntime, save_model

F = np.float32
PIXELS, LABELS = integers(256, 6, 4, 4, 3).astype("u1"), np.arange(6) % 2


def save_stem(folder, shape, stem, **constants):
    """model.onnx: the nodes that make `s` of `x`, and then a linear layer."""
    size = int(np.prod(shape))
    signature = f"(float[n, {', '.join(map(str, shape))}] x) => (float[n, 2] y)"
    nodes = f"{stem}  flat = Flatten(s)  y = MatMul(flat, w)"
    save_model(folder / "model.onnx", signature, nodes, w=normal(size, 2) / size, **constants)
    model = onnx.load(folder / "model.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, folder / "model.onnx")


def assert_scores_as(ortrain, folder, data, x, labels):
    """Training feeds `x`, and so does the trained model afterwards."""
    assert_reads_as(ortrain, folder, ["--data", data], both=["--train", "w"], x=x, labels=labels)
    y = run_in_onnxruntime(folder / "out.onnx", x=x)["y"]
    wanted = np.mean(np.logaddexp(*y.T) - y[np.arange(len(y)), labels])
    assert scores(ortrain, data)["loss"] == pytest.approx(wanted, rel=1e-3, abs=1e-5)


PIXEL_STEMS = {
    "times": ("s = Mul(k, x)", {"k": F(1 / 255)}, 255),
    "over": ("t = Transpose<perm=[0,3,1,2]>(x)  c = Cast<to=1>(t)  s = Div(c, k)", {"k": F(255)}, 255),
    "symmetric": ("d = Div(x, k)  s = Sub(d, one)", {"k": F(127.5), "one": F(1)}, 255),
    "caffe": (
        "r = Gather<axis=3>(x, bgr)  s = Sub(r, m)",
        {"bgr": np.array([2, 1, 0]), "m": 255 * MEAN},
        255,
    ),
    "imagenet": ("c = Sub(x, m)  s = Div(c, d)", {"m": MEAN, "d": DEVIATION}, 1),
    "to bytes": ("s = Mul(x, k)", {"k": F(255)}, 1),
    "initial": ("g = Mul(x, one)  s = Add(g, zero)", {"one": np.ones(3, F), "zero": np.zeros(3, F)}, 1),
}


@pytest.mark.parametrize("data", ["photos", "bytes.npz"])
@pytest.mark.parametrize("kind", PIXEL_STEMS)
def test_a_graph_that_scales_its_pixels(ortrain, tmp_path, kind, data):
    stem, constants, white = PIXEL_STEMS[kind]
    save_stem(tmp_path, (4, 4, 3), stem, **constants)
    save_classes(tmp_path / "photos", PIXELS, LABELS)
    np.savez(tmp_path / "bytes.npz", x=PIXELS, labels=LABELS)
    assert_scores_as(ortrain, tmp_path, data, F(PIXELS) / F(255 / white), LABELS)


@pytest.mark.parametrize(
    ("flag", "x"),
    [
        ("imagenet", (F(PIXELS) / 255 - MEAN) / DEVIATION),
        ("raw", F(PIXELS)),
        ("caffe", F(PIXELS)[..., ::-1] - F([103.939, 116.779, 123.68])),
    ],
)
def test_an_array_of_bytes_is_normalized_as_files_are(ortrain, tmp_path, flag, x):
    save_probe(tmp_path, (3, 4, 4), 2)
    np.savez(tmp_path / "bytes.npz", x=PIXELS, labels=LABELS)
    flags = ["--data", "bytes.npz", "--normalize", flag]
    assert_reads_as(ortrain, tmp_path, flags, x=x.transpose(0, 3, 1, 2), labels=LABELS)


def smooth_photos(count, seed):
    """Blurred noise, with the mean and the contrast of photographs."""
    coarse = 0.45 + 0.3 * (normal(count, 3, 3, 1, seed=seed) + 0.3 * normal(count, 3, 3, 3, seed=seed))
    images = [Image.fromarray(np.uint8(255 * each.clip(0, 1))) for each in coarse]
    return np.array([image.resize((16, 16), Image.BICUBIC) for image in images])


CONVENTIONS = {
    "imagenet": lambda pixels: (pixels / 255 - MEAN) / DEVIATION,
    "0.5:0.5": lambda pixels: pixels / 127.5 - 1,
    "none": lambda pixels: pixels / 255,
    "raw": lambda pixels: pixels * 1.0,
    "caffe": lambda pixels: pixels[..., ::-1] - [103.939, 116.779, 123.68],
}


def leaning(rows, columns):
    """A matrix whose rows lean together, as trained ones do."""
    return (normal(rows, 2) @ normal(2, columns, seed=1) + 0.2 * normal(rows, columns, seed=2)) / columns**0.5


def save_convnet(folder, convention, folded):
    """Its batch norm has the statistics of photographs under that convention."""
    kernel = leaning(32, 12).reshape(32, 3, 2, 2)
    patches = CONVENTIONS[convention](smooth_photos(200, seed=1)).reshape(-1, 8, 2, 8, 2, 3)
    responses = np.einsum("nhawbc,kcab->nhwk", patches, kernel).reshape(-1, 32)
    mean, variance, shift = F(responses.mean(0)), F(responses.var(0)), 0.3 * normal(32)
    if folded:
        stem = "s = Conv<strides=[2,2]>(x, kernel, bias)"
        weights = {"kernel": kernel / np.sqrt(variance)[:, None, None, None]}
        weights["bias"] = shift - mean / np.sqrt(variance)
    else:
        stem = "c = Conv<strides=[2,2]>(x, kernel)  s = BatchNormalization(c, scale, shift, mean, variance)"
        weights = {
            "kernel": kernel,
            "scale": np.ones(32, F),
            "shift": shift,
            "mean": mean,
            "variance": variance,
        }
    nodes = f"{stem}  r = Relu(s)  p = GlobalAveragePool(r)  f = Flatten(p)  y = MatMul(f, w)"
    signature = "(float[n, 3, 16, 16] x) => (float[n, 10] y)"
    save_model(folder / "model.onnx", signature, nodes, w=leaning(32, 10), **weights)


def chosen(ortrain, command, *flags):
    notes = ortrain(command, "model.onnx", "--data", "photos", *flags).stderr
    return notes.split("chose --normalize ")[1].split(", ")[0]


@pytest.mark.parametrize(
    ("convention", "folded"),
    [
        (each, folded)
        for each in CONVENTIONS
        for folded in (False, True)
        if (each, folded) != ("0.5:0.5", True)
    ],
)
def test_the_first_layer_shows_the_pixels_that_it_had(ortrain, tmp_path, convention, folded):
    photos, labels = smooth_photos(20, seed=2), np.arange(20) % 10
    save_classes(tmp_path / "photos", photos, labels)
    save_convnet(tmp_path, convention, folded)
    assert chosen(ortrain, "plan", "--new-head", 10) == convention
    assert chosen(ortrain, "predict") == convention
    x = F(CONVENTIONS[convention](photos)).transpose(0, 3, 1, 2).copy()
    wanted = cross_entropy(run_in_onnxruntime(tmp_path / "model.onnx", x=x)["y"], labels)
    for flags in ([], ["--normalize", convention]):
        report = json.loads(ortrain("eval", "model.onnx", "--data", "photos", "--json", *flags).stdout)
        assert report["loss"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("convention", ["0.5:0.5", "none", "raw"])
def test_the_loss_shows_the_pixels_that_a_model_had(ortrain, tmp_path, convention):
    """The model gives each image the nearest of eight greys."""
    greys, labels = np.linspace(20, 230, 8), np.arange(64) % 8
    save_classes(tmp_path / "photos", np.uint8(greys[labels, None, None] + integers(5, 64, 4, 4)), labels)
    centres = F(CONVENTIONS[convention](greys + 2))
    sharpness = 4 / (centres[1] - centres[0]) ** 2
    weights = {"w": np.tile(2 * sharpness * centres / 16, (16, 1)), "b": -sharpness * centres**2}
    signature = "(float[n, 4, 4] x) => (float[n, 8] y)"
    save_model(tmp_path / "model.onnx", signature, "f = Flatten(x)  y = Gemm(f, w, b)", **weights)
    assert chosen(ortrain, "eval") == convention


def test_faint_logits_show_a_model_that_had_bytes(ortrain, tmp_path):
    """Under a new head the labels cannot tell, but the old head can."""
    save_classes(tmp_path / "photos", PIXELS, LABELS)
    nodes = "f = Flatten(x)  h = MatMul(f, v)  r = Relu(h)  y = MatMul(r, w)"
    for scale, convention in [(1 / 20, "raw"), (255 / 20, "none")]:
        weights = {"v": F(scale * leaning(64, 32)), "w": leaning(32, 10)}
        save_model(tmp_path / "model.onnx", "(float[n, 8, 8] x) => (float[n, 10] y)", nodes, **weights)
        assert chosen(ortrain, "plan", "--new-head", 2) == convention


def test_a_fresh_model_has_pixels_from_0_to_1(ortrain, tmp_path):
    save_classes(tmp_path / "photos", smooth_photos(64, seed=2), np.arange(64) % 8)
    save_probe(tmp_path, (3, 16, 16), 8)
    assert chosen(ortrain, "plan") == "none"


OFFSET, SPREAD = F([50, 60000, 3]), F([15, 15000, 0.5])
ROWS = F((OFFSET + SPREAD * normal(200, 3)).round(2))
STANDARDISED = F((ROWS - ROWS.mean(0, "f8")) / ROWS.std(0, "f8"))
ABOVE = np.int64(STANDARDISED[:, 0] > STANDARDISED[:, 1])
NORM = {"scale": np.ones(3, F), "shift": np.zeros(3, F)}
BATCH_NORM = "s = BatchNormalization(x, scale, shift, mean, variance)"

COLUMN_STEMS = {
    "scaler": ("s = ai.onnx.ml.Scaler<offset=[50.0, 6e4, 3.0], scale=[0.07, 7e-5, 2.0]>(x)", {}, ROWS),
    "arithmetic": ("c = Sub(x, m)  s = Div(c, d)", {"m": OFFSET, "d": SPREAD}, ROWS),
    "by the largest": ("s = Mul(x, k)", {"k": 1 / ROWS.max(0)}, ROWS),
    "batch norm": (BATCH_NORM, {**NORM, "mean": OFFSET, "variance": SPREAD**2}, ROWS),
    "fresh batch norm": (BATCH_NORM, {**NORM, "mean": 0 * OFFSET, "variance": np.ones(3, F)}, STANDARDISED),
    "batch norm of other units": (
        BATCH_NORM,
        {**NORM, "mean": 0 * OFFSET, "variance": F([1, 2, 1])},
        STANDARDISED,
    ),
    "fresh gates": ("s = Mul(x, k)", {"k": F([0.3, -1, 0.8])}, STANDARDISED),
    "none": ("s = Identity(x)", {}, STANDARDISED),
}


def save_table(folder, labels):
    lines = [",".join(map(str, [*row, label])) for row, label in zip(ROWS, labels, strict=True)]
    (folder / "table.csv").write_text("\n".join(["age,income,rooms,label", *lines]))


@pytest.mark.parametrize("kind", COLUMN_STEMS)
def test_a_graph_that_scales_its_columns(ortrain, tmp_path, kind):
    stem, constants, x = COLUMN_STEMS[kind]
    save_stem(tmp_path, (3,), stem, **constants)
    save_table(tmp_path, ABOVE)
    assert_scores_as(ortrain, tmp_path, "table.csv", x, ABOVE)


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("loss", ["mse", "l1", "bce-logits", "cross-entropy"])
def test_a_model_keeps_the_numbers_that_it_fits(ortrain, tmp_path, loss, is_raw):
    w, b = F([[2], [-2], [0]]), F([0])
    truth = (STANDARDISED @ w)[:, 0] + normal(200)
    save_table(tmp_path, truth if loss in ("mse", "l1") else np.int64(truth > 0))
    if is_raw:
        w = w / SPREAD[:, None]
        b = -OFFSET @ w
    if loss == "cross-entropy":
        w, b = np.hstack([0 * w, w]), np.hstack([0 * b, b])
    save_model(
        tmp_path / "model.onnx", f"(float[n, 3] x) => (float[n, {len(b)}] y)", "y = Gemm(x, w, b)", w=w, b=b
    )
    ortrain("run", "model.onnx", "--data", "table.csv", "--loss", loss, "--lr", 0, "-o", "out.onnx")
    means = [feature["mean"] for feature in preprocessing_of(tmp_path / "out.onnx")["features"]]
    assert means == pytest.approx([0, 0, 0] if is_raw else ROWS.mean(0, "f8"))
