"""Inputs that are not a batch: states, scalars and lists of edges."""

import json

import numpy as np
import onnx
import pytest
from small_models import (
    assert_close,
    assert_same_weights,
    cross_entropy,
    integers,
    normal,
    run_in_onnxruntime,
    save_model,
)

STEP = ["--optimizer", "sgd", "--lr", 0.5, "--steps", 1, "--json"]


def step(ortrain, *flags, output="trained.onnx"):
    return json.loads(ortrain("run", "model.onnx", "--data", "data.npz", *STEP, *flags, "-o", output).stdout)[
        "loss"
    ]


def score(ortrain, *flags):
    return json.loads(ortrain("eval", "trained.onnx", "--data", "data.npz", "--json", *flags).stdout)["loss"]


def save_recurrent(path, batch="n", state="n"):
    nodes = """t = Unsqueeze(x, zero)  h0, c0 = Split<axis=0, num_outputs=2>(state)
        all, h = LSTM<hidden_size=3>(t, w, r, "", "", h0, c0)  y = Squeeze(h, zero)"""
    signature = f"(float[{batch}, 4] x, float[2, {state}, 3] state) => (float[{batch}, 3] y)"
    save_model(path, signature, nodes, w=normal(1, 12, 4), r=normal(1, 12, 3), zero=np.array([0]))


@pytest.mark.parametrize("examples", [2, 6])
@pytest.mark.parametrize("names", [("n", "n"), ("n", "other"), (1, 1)])
def test_a_state_has_its_examples_on_axis_1(examples, names, ortrain, tmp_path):
    feeds, labels = {"x": normal(examples, 4), "state": normal(2, examples, 3)}, integers(3, examples)
    np.savez(tmp_path / "data.npz", **feeds, labels=labels)
    save_recurrent(tmp_path / "open.onnx")
    save_recurrent(tmp_path / "model.onnx", *names)
    assert_close(
        step(ortrain), cross_entropy(run_in_onnxruntime(tmp_path / "open.onnx", **feeds)["y"], labels)
    )
    step(ortrain, "--accumulate", 2, output="parts.onnx")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "trained.onnx", 1e-6)


def test_the_training_graph_keeps_the_layout_of_a_state(ortrain, tmp_path):
    save_recurrent(tmp_path / "model.onnx")
    ortrain("build-grad", "model.onnx", "-o", "graph.onnx")
    feeds, labels = {"x": normal(5, 4), "state": normal(2, 5, 3)}, integers(3, 5)
    wanted = cross_entropy(run_in_onnxruntime(tmp_path / "model.onnx", **feeds)["y"], labels)
    assert_close(run_in_onnxruntime(tmp_path / "graph.onnx", **feeds, labels=labels)["loss"], wanted)


@pytest.mark.parametrize("name", ["n", "other"])
def test_a_state_can_be_set(name, ortrain, tmp_path):
    save_recurrent(tmp_path / "model.onnx", state=name)
    x, labels = normal(5, 4), integers(3, 5)
    np.savez(tmp_path / "data.npz", x=x, labels=labels)

    def loss_of(path, state):
        return cross_entropy(run_in_onnxruntime(tmp_path / path, x=x, state=state)["y"], labels)

    half = np.full((2, 5, 3), 0.5, "f4")
    assert_close(step(ortrain, "--set", "state=0.5"), loss_of("model.onnx", half))
    assert_close(score(ortrain), loss_of("trained.onnx", half))
    np.savez(tmp_path / "data.npz", x=x, labels=labels, state=normal(2, 5, 3))
    assert_close(score(ortrain), loss_of("trained.onnx", normal(2, 5, 3)))


X, LABELS = normal(5, 16), integers(3, 5)


@pytest.fixture
def branching(tmp_path):
    """Only the branch for 16000 fits the data."""
    nodes = """is_wide = Equal(sr, wide)  y = If(is_wide) <
        then_branch = t () => (float[n, 3] a) { a = MatMul(x, w16) },
        else_branch = e () => (float[n, 3] b) { b = MatMul(x, w8) }>"""
    weights = {"wide": np.array(16000), "w16": normal(16, 3), "w8": normal(8, 3)}
    save_model(tmp_path / "model.onnx", "(float[n, t] x, int64 sr) => (float[n, 3] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=X, labels=LABELS)


@pytest.mark.usefixtures("branching")
@pytest.mark.parametrize("by_flag", [True, False])
def test_a_scalar_chooses_the_branch_and_is_remembered(by_flag, ortrain, tmp_path):
    if not by_flag:
        np.savez(tmp_path / "data.npz", x=X, labels=LABELS, sr=16000)
    flags = ["--set", "sr=16000"] if by_flag else []
    ortrain("check-grad", "model.onnx", "--data", "data.npz", *flags)
    assert_close(step(ortrain, *flags), cross_entropy(X @ normal(16, 3), LABELS))
    np.savez(tmp_path / "data.npz", x=X, labels=LABELS)
    scores = run_in_onnxruntime(tmp_path / "trained.onnx", x=X, sr=np.array(16000))["y"]
    assert_close(score(ortrain), cross_entropy(scores, LABELS))


@pytest.mark.usefixtures("branching")
def test_a_scalar_of_a_feed_chooses_the_branch(ortrain, tmp_path):
    np.savez(tmp_path / "in.npz", x=X, sr=16000)
    ortrain("eval", "model.onnx", "--feed", "in.npz", "--save-outputs", "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["y"], X @ normal(16, 3))


@pytest.mark.usefixtures("branching")
@pytest.mark.parametrize(
    ("flags", "arrays", "message"),
    [
        ([], {}, "add --set sr=VALUE"),
        (["--set", "sr"], {}, "write it as in sr=16000"),
        (["--set", "rs=1"], {}, "'rs', which is no input"),
        (["--set", "sr=0.5"], {}, "cannot hold 0.5"),
        (["--set", "sr=16000"], {"sr": 8000}, "array 'sr' holds 8000"),
        ([], {"sr": [16000] * 4 + [8000]}, "array 'sr' holds 8000"),
    ],
)
def test_a_scalar_that_is_missing_or_wrong(flags, arrays, message, ortrain, tmp_path):
    np.savez(tmp_path / "data.npz", x=X, labels=LABELS, **arrays)
    assert message in ortrain("run", "model.onnx", "--data", "data.npz", *flags, status=2).stderr


@pytest.mark.parametrize("edges", [9, 40])
def test_a_graph_is_never_shuffled_or_cut(edges, ortrain, tmp_path):
    nodes = """h = MatMul(x, w)  from = Gather(edge_index, zero)  to = Gather(edge_index, one)
        rows = Unsqueeze(to, axis)  sent = Gather(h, from)  messages = Mul(sent, strengths)
        y = ScatterND<reduction="add">(h, rows, messages)"""
    signature = "(float[n, 4] x, int64[2, e] edge_index, float[e, 1] strengths) => (float[n, 3] y)"
    numbers = {"zero": np.array(0), "one": np.array(1), "axis": np.array([1])}
    save_model(tmp_path / "model.onnx", signature, nodes, w=normal(4, 3), **numbers)
    feeds = {"x": normal(40, 4), "edge_index": integers(40, 2, edges), "strengths": normal(edges, 1)}
    labels = integers(3, 40)
    labels[::3] = -100
    np.savez(tmp_path / "data.npz", **feeds, labels=labels)

    assert_close(
        step(ortrain), cross_entropy(run_in_onnxruntime(tmp_path / "model.onnx", **feeds)["y"], labels)
    )
    scores = run_in_onnxruntime(tmp_path / "trained.onnx", **feeds)["y"]
    assert_close(score(ortrain), cross_entropy(scores, labels))
    ortrain("predict", "trained.onnx", "--data", "data.npz", "-o", "predicted.npz")
    assert_close(
        np.load(tmp_path / "predicted.npz")["y"][0], np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    )
    assert onnx.load(tmp_path / "trained.onnx").graph.input == onnx.load(tmp_path / "model.onnx").graph.input
