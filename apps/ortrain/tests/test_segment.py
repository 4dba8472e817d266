"""--task segment, against its formulas in numpy."""

import numpy as np
import pytest
from data_checks import preprocessing_of, refusal
from image_checks import galleries_in, save_images
from PIL import Image
from small_models import cross_entropy, integers, losses_in, normal, run_in_onnxruntime, save_model
from task_checks import assert_descends, assert_near, assert_says, json_of, softmax

PIXELS = integers(256, 4, 8, 12, 3).astype("u1")
MASKS = np.uint8([0, 0, 1, 2, 255])[integers(5, 4, 8, 12)]
W, B = normal(3, 3, 1, 1), normal(3)
COLOURS = np.uint8([[0, 0, 255], [0, 255, 0], [255, 0, 0]])
BLOCKS = integers(3, 4, 2, 3).repeat(16, 1).repeat(16, 2).astype("u1")
TWO = np.uint8(BLOCKS > 0)


def save_halving(folder):
    nodes = "z = Conv(x, w, b)  y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(z)"
    save_model(folder / "model.onnx", "(float[n, 3, 8, 12] x) => (float[n, 3, 4, 6] y)", nodes, w=W, b=B)
    save_images(folder / "data/images", PIXELS)
    save_images(folder / "data/masks", MASKS)


def enlarged(x, size):
    """Bilinearly, along the two axes before the last."""
    for axis, extent in zip((-3, -2), size, strict=True):
        own = x.shape[axis]
        centres = (np.arange(extent) + 0.5) * own / extent - 0.5
        weights = np.stack([np.interp(centres, np.arange(own), row) for row in np.eye(own)])
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ weights, -1, axis)
    return x


def logits_of(w=W, b=B):
    return enlarged((PIXELS / 255 @ w[:, :, 0, 0].T + b).reshape(4, 4, 2, 6, 2, 3).mean((2, 4)), (8, 12))


def loss_of(w, b, dice=0):
    logits = logits_of(w, b)
    predicted, actual = softmax(logits) * (MASKS != 255)[..., None], MASKS[..., None] == np.arange(3)
    overlap = (2 * (predicted * actual).sum((1, 2)) + 1) / ((predicted + actual).sum((1, 2)) + 1)
    return cross_entropy(logits, np.where(MASKS == 255, -100, np.int64(MASKS))) + dice * (1 - overlap).mean()


@pytest.mark.parametrize("flags", [[], ["--dice-weight", 0.7], ["--dice-weight", 0.7, "--accumulate", 2]])
def test_a_step_descends_the_loss(ortrain, tmp_path, flags):
    save_halving(tmp_path)
    arguments = ["model.onnx", "--data", "data", *flags]
    notes = assert_descends(
        ortrain, tmp_path, arguments, lambda w, b: loss_of(w, b, 0.7 * bool(flags)), w=W, b=B
    )
    assert "task: segment" in notes


@pytest.mark.parametrize("data", ["data", "data.npz"])
def test_miou_is_over_all_pixels(ortrain, tmp_path, data):
    save_halving(tmp_path)
    np.savez(tmp_path / "data.npz", x=PIXELS, labels=MASKS)
    chosen, actual = logits_of().argmax(-1)[MASKS != 255], MASKS[MASKS != 255]
    wanted = np.mean(
        [((chosen == c) & (actual == c)).sum() / ((chosen == c) | (actual == c)).sum() for c in range(3)]
    )
    scores = json_of(ortrain, "eval", "model.onnx", "--task", "segment", "--data", data, "--batch-size", 3)
    assert_near([scores["miou"], scores["loss"]], [wanted, loss_of(W, B)])


@pytest.mark.parametrize("data", ["data", "data.npz"])
def test_an_ignored_class_has_no_iou(ortrain, tmp_path, data):
    """Even where the model predicts it."""
    masks, chosen = MASKS % 255, logits_of().argmax(-1)
    ignored = np.bincount(chosen.ravel()).argsort()[-2]
    save_halving(tmp_path)
    save_images(tmp_path / "data/masks", masks)
    np.savez(tmp_path / "data.npz", x=PIXELS, labels=masks)
    chosen, actual = chosen[masks != ignored], masks[masks != ignored]
    ious = [
        ((chosen == c) & (actual == c)).sum() / ((chosen == c) | (actual == c)).sum() for c in set(actual)
    ]
    assert ignored in chosen
    flags = ["--task", "segment", "--data", data, "--ignore-index", ignored]
    assert_near(json_of(ortrain, "eval", "model.onnx", *flags)["miou"], np.mean(ious))


def test_a_teacher_is_met_at_the_size_of_the_logits(ortrain, tmp_path):
    save_halving(tmp_path)
    flags = ["--task", "segment", "--teacher", "model.onnx", "--teacher-weight", 0.25]
    assert_near(
        json_of(ortrain, "eval", "model.onnx", "--data", "data", *flags)["loss"], 0.75 * loss_of(W, B)
    )
    assert json_of(ortrain, "eval", "model.onnx", "--data", "data/images", *flags)["loss"] == pytest.approx(
        0, abs=1e-6
    )


def test_a_training_graph_has_the_loss(ortrain, tmp_path):
    save_halving(tmp_path)
    ortrain("build-grad", "model.onnx", "--task", "segment", "-o", "train.onnx")
    x = np.float32(PIXELS.transpose(0, 3, 1, 2) / 255)
    assert_near(
        run_in_onnxruntime(tmp_path / "train.onnx", x=x, labels=np.int64(MASKS))["loss"], loss_of(W, B)
    )


def test_predict_gives_masks_of_the_images_own_size(ortrain, tmp_path):
    save_model(
        tmp_path / "model.onnx",
        "(float[1, 3, 8, 12] x) => (float[1, 3, 8, 12] y)",
        "y = Conv(x, w, b)",
        w=W,
        b=B - W.sum((1, 2, 3)) / 2,
    )
    photo = Image.fromarray(PIXELS[0]).resize((31, 20))
    save_images(tmp_path / "photos/deep", [photo])
    flags = ["predict", "model.onnx", "--task", "segment", "--data", "photos"]
    ortrain(*flags, "-o", "masks")
    logits = (np.asarray(photo.resize((12, 8), Image.BILINEAR)) / 255 - 0.5) @ W[:, :, 0, 0].T + B
    wanted = enlarged(softmax(logits), (20, 31)).argmax(-1)
    assert len(np.unique(wanted)) > 1
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / "masks/deep/0.png")), wanted)
    assert "masks is not empty" in ortrain(*flags, "-o", "masks", status=2).stderr
    assert "give -o a folder" in ortrain(*flags, status=2).stderr


def save_seer(folder, classes, masks, name="{}.png", **options):
    """A model that is never wrong on these. For two classes, it has one sigmoid and its channels last."""
    if classes == 3:
        signature, nodes = "(float[n, 3, h, w] x) => (float[n, 3, h, w] y)", "y = Conv(x, w)"
        save_model(folder / "model.onnx", signature, nodes, w=np.float32(COLOURS / 255 * 9)[..., None, None])
    else:
        signature, nodes = (
            "(float[n, h, w, 3] x) => (float[n, h, w, 1] y)",
            "z = MatMul(x, w)  y = Sigmoid(z)",
        )
        save_model(folder / "model.onnx", signature, nodes, w=np.float32([[9], [9], [-9]]))
    save_images(folder / "data/images", COLOURS[BLOCKS])
    save_images(folder / "data/masks", masks, name, **options)


def with_palette(indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(colours).tobytes())
    return image


SAVED = {
    "grey": (3, BLOCKS),
    "grey as RGB": (3, np.stack([BLOCKS] * 3, -1)),
    "16 bits": (3, np.uint16(BLOCKS)),
    "palette": (3, [with_palette(mask, COLOURS[::-1]) for mask in BLOCKS]),
    "palette in TIFF": (3, [with_palette(mask, COLOURS[::-1]) for mask in BLOCKS], "{}.tif"),
    "palette in BMP": (3, [with_palette(mask, COLOURS[::-1]) for mask in BLOCKS], "{}.bmp"),
    "own palettes": (
        3,
        [with_palette((mask + i) % 3, np.roll(COLOURS, i, 0)) for i, mask in enumerate(BLOCKS)],
    ),
    "from 1": (3, BLOCKS + 1, "{}_mask.png"),
    "spread": (3, np.uint8([0, 128, 255])[BLOCKS], "{}.bmp"),
    "colours": (3, COLOURS[BLOCKS]),
    "twice the size": (3, BLOCKS.repeat(2, 1).repeat(2, 2)),
    "0 and 1": (2, TWO),
    "0 and 255": (2, TWO * 255),
    "one bit": (2, TWO > 0),
    "one bit in BMP": (2, TWO > 0, "{}.bmp"),
    "JPEG": (2, np.uint8(abs(TWO * 255.0 - integers(20, *TWO.shape))), "{}.jpg"),
    "red on black": (2, np.uint8([[0, 0, 0], [128, 0, 0]])[TWO]),
    "cut-out": (2, np.uint8([[255, 255, 255, 0], [0, 0, 0, 255]])[TWO]),
    "some with a palette": (
        2,
        [TWO[0] * 255, *(with_palette(mask, [0, 0, 0, 255, 255, 255]) for mask in TWO[1:])],
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_masks_read_alike_however_they_were_saved(ortrain, tmp_path, form):
    classes = SAVED[form][0]
    save_seer(tmp_path, *SAVED[form])
    scores = json_of(ortrain, "eval", "model.onnx", "--data", "data", "--normalize", "none")
    assert scores["miou"] == 1
    assert scores["loss"] == pytest.approx(np.log1p((classes - 1) * np.exp(-9)), rel=0.01)


@pytest.mark.parametrize("form", ["grey", "from 1", "colours", "0 and 255"])
def test_predictions_are_spelled_as_the_training_masks_were(ortrain, tmp_path, form):
    save_seer(tmp_path, *SAVED[form])
    ortrain("run", "model.onnx", "--data", "data", "--normalize", "none", "--lr", 0, "-o", "out.onnx")
    ortrain("predict", "out.onnx", "--data", "data/images", "-o", "masks")
    np.testing.assert_equal(
        [np.asarray(Image.open(tmp_path / f"masks/{i}.png")) for i in range(4)], list(SAVED[form][1])
    )


def test_mask_values_give_the_order_of_named_classes(ortrain, tmp_path):
    save_seer(tmp_path, 3, COLOURS[::-1][BLOCKS])
    flags = ["--data", "data", "--normalize", "none", "--classes", "sky,grass,roof"]
    assert_says(refusal(ortrain, *flags), "#0000ff", "--mask-values")
    ortrain(
        "run", "model.onnx", *flags, "--mask-values", "#ff0000,#00ff00,#0000ff", "--lr", 0, "-o", "out.onnx"
    )
    assert preprocessing_of(tmp_path / "out.onnx")["mask_values"] == ["#ff0000", "#00ff00", "#0000ff"]
    assert json_of(ortrain, "eval", "out.onnx", "--data", "data")["miou"] == 1


REFUSED = {
    "no mask for '3.png'": (3, BLOCKS[:3]),
    "masks/1.png has the value 3": (3, [BLOCKS[0], BLOCKS[1] * 0 + 3, *BLOCKS[2:]]),
    "two classes, but the model has 3; add --new-head 2": (3, TWO * 255),
    "masks/0.jpg is compressed as JPEG": (3, BLOCKS, "{}.jpg"),
    "masks/2.png has 255 for the second class": (2, [*TWO[:2], *TWO[2:] * 255]),
    "If their edges were smoothed": (
        3,
        [Image.fromarray(mask).resize((96, 64)) for mask in COLOURS[BLOCKS] // 32],
    ),
    "perhaps by its EXIF data": (3, BLOCKS.transpose(0, 2, 1)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_mask_is_named_with_the_cause(ortrain, tmp_path, cause):
    save_seer(tmp_path, *REFUSED[cause])
    assert cause in refusal(ortrain, "--data", "data")


@pytest.mark.parametrize("layout", ["{part}/{kind}", "{kind}/{part}"])
def test_training_and_validation_take_their_own_parts(ortrain, tmp_path, layout):
    save_seer(tmp_path, 3, BLOCKS)
    for part, masks in [("train", BLOCKS[:3]), ("val", BLOCKS[3:])]:
        save_images(tmp_path / "set" / layout.format(part=part, kind="images"), COLOURS[masks])
        save_images(tmp_path / "set" / layout.format(part=part, kind="masks"), masks)
    assert json_of(ortrain, "run", "model.onnx", "--data", "set", "-o", "out.onnx")["examples"] == 3
    assert json_of(ortrain, "eval", "out.onnx", "--data", "set")["examples"] == 1


def test_augmentation_moves_a_mask_with_its_image(ortrain, tmp_path):
    save_seer(tmp_path, 3, BLOCKS)
    flags = [
        "--normalize",
        "none",
        "--augment",
        "crop,flip",
        "--epochs",
        6,
        "--lr",
        0,
        "--metrics",
        "log.jsonl",
    ]
    ortrain("run", "model.onnx", "--data", "data", *flags)
    losses = losses_in(tmp_path / "log.jsonl")
    assert len(set(losses)) == 6
    assert max(losses) < 0.03  # from the blurred edges alone. A wrong pixel costs 9


def test_the_report_shows_the_worst_mask_first(ortrain, tmp_path):
    masks = BLOCKS.copy()
    masks[2, :16], masks[1, :8] = (masks[2, :16] + 1) % 3, (masks[1, :8] + 1) % 3
    save_seer(tmp_path, 3, masks)
    ortrain("run", "model.onnx", "--data", "data", "--normalize", "none", "--lr", 0, "--report", "run.html")
    galleries = galleries_in(tmp_path / "run.html")
    assert len(galleries["Answers"]) == 4
    worst = galleries["Worst mistakes"]
    assert [item[:2] for item in worst] == [
        ("50.0% of the pixels are wrong", "2.png"),
        ("25.0% of the pixels are wrong", "1.png"),
    ]
    image, mask, answer = worst[0][2]
    np.testing.assert_equal(image, COLOURS[BLOCKS[2]])
    np.testing.assert_equal((mask != answer).any(-1), masks[2] != BLOCKS[2])


@pytest.mark.parametrize(
    ("count", "flags", "steps"), [(40, [], 5), (40, ["--batch-size", 32], 2), (1600, [], 100)]
)
def test_few_images_go_in_small_batches(ortrain, tmp_path, count, flags, steps):
    save_halving(tmp_path)
    np.savez(tmp_path / "data.npz", x=normal(count, 3, 8, 12), labels=integers(3, count, 8, 12))
    job = ["run", "model.onnx", "--task", "segment", "--data", "data.npz", *flags]
    assert json_of(ortrain, *job)["steps"] == steps
