"""Each loss and its gradient against NumPy: in a run, in eval, and in the graph that build-grad writes."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file
from small_models import (
    CLASSES,
    TABLE,
    UNEMBED,
    B,
    W,
    X,
    assert_close,
    cross_entropy,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_language_model,
    save_linear,
    save_model,
    slopes,
    weights_of,
)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def mse(y, labels):
    return np.square(y - labels).mean()


def l1(y, labels):
    return np.abs(y - labels).mean()


def huber(y, labels):
    error = np.abs(y - labels)
    return np.where(error < 1, error**2 / 2, error - 0.5).mean()


def bce(z, labels):
    return -(labels * np.log(sigmoid(z)) + (1 - labels) * np.log(1 - sigmoid(z))).mean()


@pytest.fixture
def check_loss(ortrain, tmp_path):
    """Holds model.onnx on data.npz to a loss that is given as a function of one weight."""

    def check(loss, name, *flags):
        start = weights_of(tmp_path / "model.onnx")[name]
        value, gradient = loss(start.astype("f8")), slopes(loss, start)
        job = ["model.onnx", "--data", "data.npz", *flags]
        ortrain("run", *job, "--optimizer", "sgd", "--lr", 1, "--metrics", "steps.jsonl")
        assert_close(losses_in(tmp_path / "steps.jsonl"), [value])
        assert_close(start - weights_of(tmp_path / "model.trained.onnx")[name], gradient)

        # Batches of unequal size must add up to the mean over all examples.
        assert_close(json.loads(ortrain("eval", *job, "--batch-size", 3, "--json").stdout)["loss"], value)
        return value, gradient

    return check


@pytest.fixture
def check_loss_and_graph(check_loss, ortrain, tmp_path):
    def check(loss, name, *flags):
        value, gradient = check_loss(loss, name, *flags)
        ortrain("build-grad", "model.onnx", *flags)
        outputs = run_in_onnxruntime(tmp_path / "model.train.onnx", **np.load(tmp_path / "data.npz"))
        assert outputs["loss"].shape == ()
        assert_close(outputs["loss"], value)
        assert_close(outputs[f"{name}_grad"], gradient)

    return check


NUMBERS = normal(10, 3, seed=1)
SHARES = sigmoid(NUMBERS)
SOME_IGNORED = np.where(np.arange(10) % 3 == 0, -100, CLASSES)


@pytest.mark.parametrize(
    ("kind", "ending", "labels", "loss"),
    [
        ("cross-entropy", "Identity", CLASSES, cross_entropy),
        ("cross-entropy", "Identity", SOME_IGNORED, cross_entropy),
        ("mse", "Identity", NUMBERS, mse),
        ("l1", "Identity", NUMBERS, l1),
        ("huber", "Identity", NUMBERS, huber),
        ("bce-logits", "Identity", SHARES, bce),
        ("mse", "Sigmoid", NUMBERS, lambda z, labels: mse(sigmoid(z), labels)),
        (None, "Softmax", CLASSES, cross_entropy),
        (None, "LogSoftmax", CLASSES, cross_entropy),
        (None, "Sigmoid", SHARES, bce),
    ],
)
def test_losses_of_a_linear_layer(kind, ending, labels, loss, check_loss_and_graph, tmp_path):
    save_linear(tmp_path, ending, labels=labels)
    check_loss_and_graph(lambda w: loss(X @ w + B, labels), "w", *(["--loss", kind] if kind else []))


def test_one_output_is_a_regression(check_loss_and_graph, ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 1] y)", "y = MatMul(x, w)", w=W[:, :1])
    np.savez(tmp_path / "data.npz", x=X, labels=NUMBERS[:, :1])
    check_loss_and_graph(lambda w: mse(X @ w, NUMBERS[:, :1]), "w")
    assert "loss: mse of 'y'" in ortrain("build-grad", "model.onnx").stdout


@pytest.mark.parametrize(("axis", "flags"), [(1, []), (3, ["--class-axis", -1])])
def test_images_have_their_classes_on_axis_one(axis, flags, check_loss_and_graph, tmp_path):
    x = normal(5, 3, 2, 3)
    labels = integers(3, *np.delete(x.shape, axis))
    save_model(
        tmp_path / "model.onnx", "(float[n, 3, 2, 3] x) => (float[n, 3, 2, 3] y)", "y = Mul(x, w)", w=B
    )
    np.savez(tmp_path / "data.npz", x=x, labels=labels)
    check_loss_and_graph(lambda w: cross_entropy(np.moveaxis(x * w, axis, -1), labels), "w", *flags)


IDS = integers(7, 5, 6)


def next_token_loss(labels):
    return lambda unembed: cross_entropy((TABLE[IDS] @ unembed)[:, :-1], labels[:, 1:])


def test_causal_lm_predicts_the_next_token(check_loss_and_graph, tmp_path):
    save_language_model(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", input_ids=IDS)
    check_loss_and_graph(next_token_loss(IDS), "unembed", "--loss", "causal-lm")


def test_causal_lm_ignores_masked_targets(check_loss_and_graph, tmp_path):
    signature = "(int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 7] logits)"
    nodes = "h = Gather(table, input_ids)  logits = MatMul(h, unembed)"
    save_model(tmp_path / "model.onnx", signature, nodes, table=TABLE, unembed=UNEMBED)
    mask = (np.arange(6) < np.array([[6], [2], [4], [3], [5]])).astype("i8")
    np.savez(tmp_path / "data.npz", input_ids=IDS, attention_mask=mask)
    check_loss_and_graph(next_token_loss(np.where(mask, IDS, -100)), "unembed", "--loss", "causal-lm")


def test_causal_lm_takes_labels_in_place_of_the_ids(check_loss, tmp_path):
    save_language_model(tmp_path / "model.onnx")
    labels = np.where(np.arange(6) < 3, -100, integers(7, 5, 6, seed=1))
    np.savez(tmp_path / "data.npz", input_ids=IDS, labels=labels)
    check_loss(next_token_loss(labels), "unembed", "--loss", "causal-lm")


def test_several_heads_add_up_by_their_weights(check_loss_and_graph, tmp_path):
    signature = "(float[n, 4] x) => (float[n, 3] kind, float[n, 3] size)"
    save_model(tmp_path / "model.onnx", signature, "kind = MatMul(x, w)  size = Tanh(kind)", w=W)
    np.savez(tmp_path / "data.npz", x=X, kind_labels=CLASSES, size_labels=NUMBERS)
    check_loss_and_graph(
        lambda w: 0.25 * l1(np.tanh(X @ w), NUMBERS) + 2 * cross_entropy(X @ w, CLASSES),
        "w",
        *["--target", "size", "--loss", "l1", "--loss-weight", "0.25"],
        *["--target", "kind", "--loss", "cross-entropy", "--loss-weight", "2"],
    )


def test_a_target_may_be_inside_the_model(check_loss_and_graph, tmp_path):
    save_linear(tmp_path, "Floor")
    check_loss_and_graph(lambda w: cross_entropy(X @ w + B, CLASSES), "w", "--target", "z")


def test_a_model_may_compute_its_own_loss(check_loss_and_graph, tmp_path):
    signature = "(float[n, 4] x, float[n, 3] wanted) => (float[n, 3] y, float loss)"
    nodes = "y = MatMul(x, w)  e = Sub(y, wanted)  s = Softplus(e)  loss = ReduceMean<keepdims = 0>(s)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=W)
    np.savez(tmp_path / "data.npz", x=X, wanted=NUMBERS)
    check_loss_and_graph(lambda w: np.logaddexp(0, X @ w - NUMBERS).mean(), "w", "--loss-output", "loss")


def test_a_batch_of_ignored_labels_changes_nothing(ortrain, tmp_path):
    save_linear(tmp_path, labels=np.full(10, -100))
    flags = ["--optimizer", "sgd", "--metrics", "steps.jsonl", "--checkpoint", "saved"]
    ortrain("run", "model.onnx", "--data", "data.npz", *flags, status=1)
    assert losses_in(tmp_path / "steps.jsonl") == [0]
    np.testing.assert_array_equal(load_file(tmp_path / "saved/checkpoint.safetensors")["weights/w"], W)


@pytest.mark.parametrize(("ending", "labels"), [("Softmax", CLASSES), ("Sigmoid", SHARES.round())])
def test_a_saturated_output_keeps_its_loss_finite(ending, labels, ortrain, tmp_path):
    save_linear(tmp_path, ending, x=1000 * X, labels=labels)
    z = 1000 * X.astype("f8") @ W + B
    if ending == "Softmax":
        wanted = np.logaddexp.reduce(z, 1) - z[np.arange(10), labels]
    else:
        wanted = np.logaddexp(0, z) - z * labels
    assert_close(
        json.loads(ortrain("eval", "model.onnx", "--data", "data.npz", "--json").stdout)["loss"],
        wanted.mean(),
    )


def test_accuracy_counts_only_labelled_examples(ortrain, tmp_path):
    save_linear(tmp_path, labels=SOME_IGNORED)
    result = json.loads(ortrain("eval", "model.onnx", "--data", "data.npz", "--json").stdout)
    right = (X @ W + B).argmax(1) == SOME_IGNORED
    assert result["accuracy"] == pytest.approx(right[SOME_IGNORED >= 0].mean())
    assert result["examples"] == 10


def test_the_scores_behind_a_zip_map_are_the_default_target(ortrain, tmp_path):
    save_linear(tmp_path)
    nodes = "z = Gemm(x, w, b)  p = Softmax(z)  label = ArgMax<axis=1>(p)"
    nodes += "  named = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2]>(p)"
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 4] x) => (int64[n, 1] label, seq(map(int64, float)) named)",
        nodes,
        w=W,
        b=B,
    )
    model = onnx.load(tmp_path / "model.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    ortrain("run", "model.onnx", "--data", "data.npz", "--metrics", "log")
    assert_close(losses_in(tmp_path / "log"), cross_entropy(X @ W + B, CLASSES))
    assert onnx.load(tmp_path / "model.trained.onnx").graph.node == model.graph.node
