"""--precision, models stored in halves, and cross-entropy's options."""

import json
import shutil

import numpy as np
import onnx
import pytest
from conftest import ROOT
from safetensors.numpy import load_file
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_close,
    cross_entropy,
    events_in,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_linear,
    save_model,
    slopes,
    weights_of,
)

ONE_STEP = [
    "--data",
    "data.npz",
    "--optimizer",
    "sgd",
    "--lr",
    1,
    "--steps",
    1,
    "--metrics",
    "log",
    "-o",
    "out.onnx",
]
HALVES = {"bf16": onnx.TensorProto.BFLOAT16, "fp16": onnx.TensorProto.FLOAT16}
CLASS_COUNT = 1000
TABLE, PROJECTION = normal(50, 8), normal(8, CLASS_COUNT) / 4


def save_tagger(folder, logits="logits = MatMul(h, projection)", output="float", ignored=0.0):
    """Many classes for each token, of which some share is ignored."""
    signature = f"(int64[n, t] ids) => ({output}[n, t, {CLASS_COUNT}] logits)"
    save_model(
        folder / "model.onnx",
        signature,
        f"h = Gather(table, ids)  {logits}",
        table=TABLE,
        projection=PROJECTION,
    )
    ids, labels = integers(50, 4, 64), integers(CLASS_COUNT, 4, 64)
    labels[np.random.default_rng(0).random(labels.shape) < ignored] = -100
    np.savez(folder / "data.npz", ids=ids, labels=labels)
    return ids, labels


def tagger_gradient(ids, labels):
    """Of the projection."""
    h = TABLE[ids].astype("f8")
    chances = np.exp(h @ PROJECTION)
    errors = chances / chances.sum(-1, keepdims=True) - np.eye(CLASS_COUNT)[labels.clip(0)]
    return h[labels >= 0].T @ errors[labels >= 0] / max((labels >= 0).sum(), 1)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def large_buffers(ortrain, *flags):
    plan = json.loads(ortrain("plan", "model.onnx", "--data", "data.npz", "--json", *flags).stdout)
    return [
        buffer["size"]
        for buffer in plan["buffers"]
        if buffer["kind"] != "workspace" and buffer["size"] > 100_000
    ]


@pytest.mark.parametrize("precision", HALVES)
def test_digits_train_as_well_in_halves(precision, ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/digits", tmp_path, dirs_exist_ok=True)
    job = ["run", "model.onnx", "--data", "train.npz", "--val-data", "test.npz", "--epochs", 5, "--json"]
    job += ["--lr", 0.001]
    wide, narrow = (json.loads(ortrain(*job, "--precision", p).stdout)["eval"] for p in ("fp32", precision))
    assert narrow["loss"] != wide["loss"]
    assert narrow["loss"] == pytest.approx(wide["loss"], rel=0.05)
    assert {value.dtype for value in weights_of(tmp_path / "model.trained.onnx").values()} == {np.dtype("f4")}


@pytest.mark.parametrize("precision", HALVES)
def test_half_logits_and_their_gradient_share_the_only_buffer_of_their_size(precision, ortrain, tmp_path):
    ids, labels = save_tagger(tmp_path, ignored=0.5)
    assert large_buffers(ortrain, "--precision", precision) == [2 * labels.size * CLASS_COUNT]
    ortrain("run", "model.onnx", *ONE_STEP, "--precision", precision)
    assert losses_in(tmp_path / "log")[0] == pytest.approx(
        cross_entropy(TABLE[ids] @ PROJECTION, labels), rel=1e-3
    )
    change = PROJECTION - weights_of(tmp_path / "out.onnx")["projection"]
    assert relative_error(change, tagger_gradient(ids, labels)) < 2**-7


@pytest.mark.parametrize(("ending", "output"), [("Cast<to=1>", "float"), ("Identity", "float16")])
def test_a_cast_before_the_loss_is_folded_into_it(ending, output, ortrain, tmp_path):
    nodes = f"a = Cast<to=10>(h)  b = Cast<to=10>(projection)  z = MatMul(a, b)  logits = {ending}(z)"
    ids, labels = save_tagger(tmp_path, nodes, output)
    assert large_buffers(ortrain) == [2 * labels.size * CLASS_COUNT]
    ortrain("run", "model.onnx", *ONE_STEP)
    change = PROJECTION - weights_of(tmp_path / "out.onnx")["projection"]
    assert relative_error(change, tagger_gradient(ids, labels)) < 2**-9


def test_float_logits_may_have_a_half_loss(ortrain, tmp_path):
    nodes = "z = Gemm(x, w, b)  wide = SoftmaxCrossEntropyLoss(z, labels)  loss = Cast<to=10>(wide)"
    save_linear(tmp_path)
    save_model(tmp_path / "model.onnx", "(float[n, 4] x, int64[n] labels) => (float16 loss)", nodes, w=W, b=B)
    ortrain("run", "model.onnx", "--loss-output", "loss", *ONE_STEP, "--steps", 2)
    assert [event["skipped"] for event in events_in(tmp_path / "log")] == [True, False]
    wanted = slopes(lambda w: cross_entropy(X @ w + B, CLASSES), W)
    assert_close(W - weights_of(tmp_path / "out.onnx")["w"], wanted)


@pytest.mark.parametrize("ignored", [0.05, 0.9, 1.0])
def test_ignored_rows_count_for_nothing(ignored, ortrain, tmp_path):
    ids, labels = save_tagger(tmp_path, ignored=ignored)
    # With no label at all the run fails, and only its checkpoint shows the step.
    ortrain("run", "model.onnx", *ONE_STEP, "--checkpoint", "saved", status=int(ignored == 1))
    assert_close(
        losses_in(tmp_path / "log"), cross_entropy(TABLE[ids] @ PROJECTION, labels) if ignored < 1 else 0
    )
    trained = load_file(tmp_path / "saved/checkpoint.safetensors")["weights/projection"]
    assert_close(PROJECTION - trained, tagger_gradient(ids, labels))


def test_a_step_that_overflows_is_skipped_and_counted(ortrain, tmp_path):
    save_linear(tmp_path, labels=100 + X[:, :3])
    job = ["run", "model.onnx", "--data", "data.npz", "--loss", "mse", "--lr", 0.001, "--json"]
    report = json.loads(
        ortrain(*job, "--steps", 8, "--precision", "fp16", "--metrics", "log", "-o", "half.onnx").stdout
    )
    # Each output's gradient is about 2 * 100 / 30, and float16 ends at 65504.
    steps = events_in(tmp_path / "log")
    assert [(step["loss_scale"], step["skipped"]) for step in steps[:5]] == [
        (65536, True),
        (32768, True),
        (16384, True),
        (8192, False),
        (8192, False),
    ]
    assert report["skipped_steps"] == 3
    ortrain(*job, "--steps", 5, "-o", "wide.onnx")
    assert_close(weights_of(tmp_path / "half.onnx")["w"], weights_of(tmp_path / "wide.onnx")["w"])


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_updates_too_small_for_a_stored_half_add_up(name, ortrain, tmp_path):
    stored = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
    save_model(
        tmp_path / "model.onnx",
        f"({name}[n, 2] x) => ({name}[n, 1] y)",
        "y = MatMul(x, w)",
        w=np.ones((2, 1), stored),
    )
    np.savez(tmp_path / "data.npz", x=np.full((4, 2), 0.5, "f4"), labels=np.zeros((4, 1), "f4"))
    ortrain(
        "run",
        "model.onnx",
        "--data",
        "data.npz",
        "--loss",
        "l1",
        "--optimizer",
        "sgd",
        "--lr",
        2**-12,
        "--steps",
        1024,
    )
    trained = weights_of(tmp_path / "model.trained.onnx")["w"]
    assert trained.dtype == stored
    np.testing.assert_allclose(trained.astype("f4"), 1 - 1024 * 2**-12 * 0.5, atol=2**-10)


@pytest.mark.parametrize("precision", HALVES)
def test_a_training_graph_has_the_casts_of_its_precision(precision, ortrain, tmp_path):
    save_linear(tmp_path)
    ortrain("build-grad", "model.onnx", "--precision", precision)
    nodes = onnx.load(tmp_path / "model.train.onnx").graph.node
    assert HALVES[precision] in {node.attribute[0].i for node in nodes if node.op_type == "Cast"}
    results = run_in_onnxruntime(tmp_path / "model.train.onnx", x=X, labels=CLASSES)
    assert results["w_grad"].dtype == np.float32
    assert relative_error(results["w_grad"], slopes(lambda w: cross_entropy(X @ w + B, CLASSES), W)) < 2**-6
    plans = [
        ortrain("plan", "--json", *flags).stdout for flags in ([], ["model.onnx", "--precision", precision])
    ]
    assert plans[0] == plans[1]


def test_class_weights_smoothing_and_an_ignored_index_follow_pytorch(ortrain, tmp_path):
    weights, smoothing, labels = np.array([0.5, 2, 1]), 0.2, np.where(np.arange(10) % 4 == 0, 255, CLASSES)

    def loss(w):
        logits = (X @ w + B)[labels != 255]
        surprise = np.log(np.exp(logits).sum(-1, keepdims=True)) - logits
        own = np.eye(3)[labels[labels != 255]]
        return (((1 - smoothing) * own + smoothing / 3) * weights * surprise).sum() / (own * weights).sum()

    save_linear(tmp_path, labels=labels)
    flags = ["--class-weights", "0.5,2,1", "--label-smoothing", smoothing, "--ignore-index", 255]
    ortrain("build-grad", "model.onnx", *flags)
    assert_close(
        run_in_onnxruntime(tmp_path / "model.train.onnx", x=X, labels=labels)["w_grad"], slopes(loss, W)
    )
    ortrain("run", *ONE_STEP)
    assert_close(W - weights_of(tmp_path / "out.onnx")["w"], slopes(loss, W))
    scored = ortrain("eval", "model.onnx", *flags, "--data", "data.npz", "--batch-size", 3, "--json")
    assert_close(json.loads(scored.stdout)["loss"], loss(W))


@pytest.mark.parametrize(
    ("nodes", "precision"),
    [
        ("g = MatMul(x, w)  h = MatMul(x, v)  p = Mul(g, h)  y = ReduceMax<keepdims=0>(p, one)", "bf16"),
        (
            "g = MatMul(x, w)  h = MatMul(x, v)  s = Add(g, h)  n = Tanh(s)    p = Cast<to=10>(n)"
            "  q = Mul(p, p)  m = ReduceMax<keepdims=0>(q, one)  y = Cast<to=1>(m)",
            "fp32",
        ),
        *(
            (
                "g = MatMul(x, w)  s = Add(g, mask)  p = Softmax(s)  h = MatMul(p, v)"
                "  y = ReduceSum<keepdims=0>(h, one)",
                half,
            )
            for half in HALVES
        ),
    ],
    ids=["maximum", "maximum-of-halves", "mask-bf16", "mask-fp16"],
)
def test_halves_lose_neither_a_maximum_nor_a_row_that_a_mask_hides(nodes, precision, ortrain, tmp_path):
    mask = np.zeros((3, 4), "f4")
    mask[0] = np.finfo("f4").min
    weights = {"w": normal(4, 4) / 2, "v": normal(4, 4, seed=1) / 2, "mask": mask, "one": np.array([1])}
    save_model(tmp_path / "model.onnx", "(float[n, 3, 4] x) => (float[n, 4] y)", nodes, **weights)
    feeds = {"x": normal(8, 3, 4), "labels": integers(4, 8)}
    np.savez(tmp_path / "data.npz", **feeds)
    ortrain("build-grad", "model.onnx")
    wanted = run_in_onnxruntime(tmp_path / "model.train.onnx", **feeds)["w_grad"]
    ortrain("run", "model.onnx", *ONE_STEP, "--precision", precision)
    assert relative_error(weights["w"] - weights_of(tmp_path / "out.onnx")["w"], wanted) < 2**-5
