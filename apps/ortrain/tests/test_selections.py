"""Selection by a mask that depends on the data."""

import json

import numpy as np
import onnx
import pytest
from operator_checks import Case, Input, check, for_each
from small_models import assert_close, cross_entropy, integers, normal, save_model, slopes, weights_of

POSITIVE = "keep = Greater(x, zero)  at = NonZero(keep)  i = Transpose(at)  s = GatherND(x, i)"
ROWS = "s = Compress<axis=0>(x, keep)"
ZERO = {"x": "n=2, 3", "zero": 0.0}
KEEP = {"x": "n=4, 3", "keep": Input("n=4", [False, True, False, True])}
NONE = {"x": "n=4, 3", "keep": Input("n=4", [False] * 4)}
# fmt: off
CASES = [
    *(Case(f"{POSITIVE}  y = Reduce{how}(s)", **ZERO) for how in ("Sum", "Mean", "Min", "Prod", "L2")),
    Case(f"{POSITIVE}  l = Log(s)  y = ReduceMean(l)", x=Input("n=4", [-1.0, 2.0, -3.0, 0.5]), zero=0.0),
    Case(f"{POSITIVE}  n = Size(s)  y = Cast<to=1>(n)", **ZERO, wrt=[]),
    Case(f"{POSITIVE}  t = Mul(s, s)  y = ScatterND(x, i, t)", **ZERO),
    Case(f"{POSITIVE}  m = ReduceMean(s)  big = Greater(s, m)  t = Compress(s, big)  y = ReduceMean(t)",
         x=Input("n=6", [-1.0, 2.0, 0.1, 0.5, -2.0, 3.0]), zero=0.0),
    Case(f"{POSITIVE}  y = Gather(s, last)", **ZERO, last=[-1, 0]),
    Case(f"""{POSITIVE}  n = Shape<end=1>(i)  some = Slice(source, start, n)  y = ScatterND(x, i, some)""",
         **ZERO, source="4", start=[0]),
    Case(f"{ROWS}  h = MatMul(s, w)  p = Softmax(h)  y = ReduceMean(p, axes)", **KEEP, w="3, 2", axes=[0]),
    Case(f"{ROWS}  t = Transpose(s)  y = MatMul(t, s)", **KEEP),
    Case(f"{ROWS}  f = Reshape(s, flat)  y = ReduceMean(f)", **KEEP, flat=[-1]),
    Case(f"{ROWS}  t = Compress(labels, keep)  y = SoftmaxCrossEntropyLoss(s, t)", **KEEP,
         labels=Input("n=4", [0, 2, 1, 1])),
    Case(f"{ROWS}  t = Compress(labels, keep)  y = NegativeLogLikelihoodLoss(s, t)", **KEEP,
         labels=Input("n=4", [0, 2, 1, 1])),
    Case(f"{ROWS}  l = Log(s)  y = ReduceSum(l)", **NONE),
    Case(f"""{ROWS}  total = ReduceSum(s)  n = Size(s)  some = Max(n, one)  count = Cast<to=1>(some)
             y = Div(total, count)""", **NONE, one=1),
]
# fmt: on


@for_each(CASES)
def test_agrees_with_onnxruntime(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


# fmt: off
REFUSED = [
    (Case(f"{ROWS}  y = Neg(s)", **KEEP), "the result of node 'y' depends on what a mask selects"),
    (Case(f"{ROWS}  p = Softmax<axis=0>(s)  y = ReduceMax(p)", **KEEP), "node 'p': ortrain cannot plan"),
    (Case(f"{ROWS}  j = Concat<axis=0>(s, x)  y = ReduceMean(j)", **KEEP), "node 'j': ortrain cannot plan"),
    (Case(f"{ROWS}  d = Add(s, x)  y = ReduceMean(d)", **KEEP), "node 'd': ortrain cannot plan"),
    (Case(f"{ROWS}  t = Transpose(s)  f = Reshape(t, flat)  y = ReduceMean(f)", **KEEP, flat=[-1]),
     "node 'f': ortrain cannot plan"),
]
# fmt: on


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=[str(row[0]) for row in REFUSED])
def test_what_padding_would_change_is_refused(case, message, ortrain, tmp_path):
    onnx.save(case.model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **case.feeds)
    assert (
        message
        in ortrain("eval", "model.onnx", "--feed", "in.npz", "--save-outputs", "o.npz", status=3).stderr
    )


def test_a_models_own_loss_is_the_mean_over_the_selected_rows(ortrain, tmp_path):
    nodes = """z = MatMul(x, w)  keep = GreaterOrEqual(labels, zero)  s = Compress<axis=0>(z, keep)
        t = Compress(labels, keep)  loss = SoftmaxCrossEntropyLoss(s, t)"""
    x, w, labels = normal(8, 4), normal(4, 3), integers(3, 8)
    labels[[0, 3, 4]] = -100
    signature = "(float[n, 4] x, int64[n] labels) => (float loss)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=w, zero=np.array(0))
    np.savez(tmp_path / "data.npz", x=x, labels=labels)
    run = [
        "run",
        "model.onnx",
        "--data",
        "data.npz",
        "--loss-output",
        "loss",
        "--steps",
        1,
        "--optimizer",
        "sgd",
    ]
    done = ortrain(*run, "--lr", 1, "-o", "trained.onnx", "--json")
    assert_close(json.loads(done.stdout)["loss"], cross_entropy(x @ w, labels))
    assert_close(
        w - weights_of(tmp_path / "trained.onnx")["w"], slopes(lambda v: cross_entropy(x @ v, labels), w)
    )
    assert "would give another result" in ortrain(*run, "--accumulate", 2, status=2).stderr
