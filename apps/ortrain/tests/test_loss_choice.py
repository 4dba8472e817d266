"""The graph and the labels choose the loss together, and padding and fp16 do not distort it."""

import json

import numpy as np
import onnx
import pytest
from exported import check_step, cross_entropy, log_softmax, model_of, noise
from operator_checks import session_for
from small_models import assert_close, losses_in

X = noise(6, 3) * 4
CLASSES = np.array([0, 1, 1, 0, 1, 0])
STORED = {"w": noise(3, 2), "v": noise(3, 2, seed=1), "u": noise(3, 1), "unity": 1.0, "half": 0.5}
STORED |= {"tiny": 1e-7, "first": [0], "second": [1], "end": [2]}
SOFTMAXES = "a = MatMul(x, w)  p = Softmax(a)  b = MatMul(x, v)  q = Softmax(b)"
SIGMOID = "z = MatMul(x, u)  p = Sigmoid(z)"
DISTRIBUTIONS = {
    "a complement": (f"{SIGMOID}  q = Sub(unity, p)  y = Concat<axis = 1>(q, p)", "u"),
    "a share of the sum": ("z = MatMul(x, w)  p = Sigmoid(z)  s = ReduceSum(p, second)  y = Div(p, s)", "w"),
    "an exponential": ("z = MatMul(x, w)  l = LogSoftmax(z)  y = Exp(l)", "w"),
    "a clip": ("z = MatMul(x, w)  p = Softmax(z)  y = Clip(p, tiny, unity)", "w"),
    "an average": (f"{SOFTMAXES}  s = Add(p, q)  y = Mul(s, half)", "wv"),
    "a mean of a stack": (
        f"""{SOFTMAXES}  c = Unsqueeze(p, first)  d = Unsqueeze(q, first)  s = Concat<axis = 0>(c, d)
        y = ReduceMean<keepdims = 0>(s, first)""",
        "wv",
    ),
}
PROBABILITIES = {
    "a complement": (f"{SIGMOID}  y = Sub(unity, p)", "u"),
    "one class of a softmax": ("z = MatMul(x, w)  p = Softmax(z)  y = Slice(p, second, end, second)", "w"),
    "a mean": ("z = MatMul(x, w)  p = Sigmoid(z)  y = ReduceMean(p, second)", "w"),
}


def model_with(nodes):
    return model_of(f"(float[n, 3] x) => (y) {{ {nodes} }}", **STORED)


def log_loss(p, labels):
    labels = labels.reshape(p.shape)
    return -np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p))


@pytest.mark.parametrize("case", DISTRIBUTIONS)
def test_a_distribution_gets_the_log_loss(case, ortrain, tmp_path):
    nodes, weights = DISTRIBUTIONS[case]

    def loss(p, _):
        return cross_entropy(np.log(p), CLASSES)

    check_step(
        ortrain, tmp_path, model_with(nodes), {"x": X, "labels": CLASSES}, weights, "--seed", 0, loss=loss
    )


@pytest.mark.parametrize("case", PROBABILITIES)
def test_a_probability_gets_the_log_loss(case, ortrain, tmp_path):
    nodes, weights = PROBABILITIES[case]

    def loss(p, _):
        return log_loss(p, CLASSES)

    check_step(
        ortrain, tmp_path, model_with(nodes), {"x": X, "labels": CLASSES}, weights, "--seed", 0, loss=loss
    )


def loss_of(ortrain, folder, model, data, *flags):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", **data)
    return json.loads(ortrain("eval", "model.onnx", "--data", "data.npz", "--json", *flags).stdout)["loss"]


def test_a_saturated_complement_keeps_its_loss(ortrain, tmp_path):
    z = (1000 * X @ STORED["u"])[:, 0].astype("f8")
    model = model_with(DISTRIBUTIONS["a complement"][0])
    found = loss_of(ortrain, tmp_path, model, {"x": 1000 * X, "labels": CLASSES})
    assert_close(found, np.mean(np.logaddexp(0, z) - z * CLASSES))


def test_a_softmax_tells_the_class_axis(ortrain, tmp_path):
    text = "(float[n, 2, 2, 3] x) => (y) { z = MatMul(x, w)  y = Softmax(z) }"
    x, labels = noise(3, 2, 2, 3), np.arange(12).reshape(3, 2, 2) % 2
    found = loss_of(ortrain, tmp_path, model_of(text, w=STORED["w"]), {"x": x, "labels": labels})
    assert_close(found, cross_entropy(log_softmax(x @ STORED["w"]), labels))


def mse(z, labels):
    return np.mean(np.square(z - labels.reshape(z.shape)))


def bce(z, labels):
    return log_loss(1 / (1 + np.exp(-z)), labels)


def soft(z, labels):
    return -np.mean(np.sum(labels * log_softmax(z), 1))


LABELS = {
    "numbers": ("w", noise(6, 2), mse),
    "counts": ("w", np.arange(12).reshape(6, 2), mse),
    "class numbers as floats": (
        "w",
        np.float32(CLASSES),
        lambda z, _: cross_entropy(log_softmax(z), CLASSES),
    ),
    "one-hot rows": ("w", np.eye(2, dtype="f4")[CLASSES], soft),
    "soft rows": ("w", np.exp(log_softmax(noise(6, 2))), soft),
    "several labels": ("w", np.float32(np.c_[CLASSES, np.arange(6) > 2]), bce),
    "one number": ("u", noise(6), mse),
    "two classes": ("u", CLASSES, bce),
}


@pytest.mark.parametrize("case", LABELS)
def test_the_labels_choose_the_loss(case, ortrain, tmp_path):
    weight, labels, loss = LABELS[case]
    model, data = model_with(f"y = MatMul(x, {weight})"), {"x": X, "labels": labels}
    trained = check_step(
        ortrain, tmp_path, model, data, weight, "--seed", 0, loss=lambda z, _: loss(z, labels)
    )
    again = loss_of(ortrain, tmp_path, trained.model, data)
    assert_close(again, loss(session_for(trained.model).run(None, {"x": X})[0].astype("f8"), labels))


def test_validation_data_does_not_choose_again(ortrain, tmp_path):
    onnx.save(model_with("y = MatMul(x, u)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=X, labels=np.arange(6))
    np.savez(tmp_path / "held.npz", x=X, labels=CLASSES)
    said = ortrain("run", "model.onnx", "--data", "data.npz", "--val-data", "held.npz", "--lr", 1e-3)
    assert "loss: mse" in said.stderr
    assert "accuracy" not in said.stdout


def test_several_labels_for_a_softmax_are_refused(ortrain, tmp_path):
    onnx.save(model_with("z = MatMul(x, w)  y = Softmax(z)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=X, labels=LABELS["several labels"][1])
    job = ["eval", "model.onnx", "--data", "data.npz"]
    assert "--target, or choose --loss mse" in ortrain(*job, status=2).stderr
    assert "bce-logits" in ortrain(*job, "--target", "z").stderr
    ortrain(*job, "--loss", "mse")


@pytest.mark.parametrize("with_labels", [False, True])
def test_left_padding_counts_for_nothing(with_labels, ortrain, tmp_path):
    model = model_of("(int64[n, t] input_ids) => (y) { y = Gather(table, input_ids) }", table=noise(5, 5))
    ids = np.array([[4, 4, 1, 2, 3]])
    data = {"input_ids": ids, "attention_mask": [[0, 0, 1, 1, 1]]} | ({"labels": ids} if with_labels else {})
    found = loss_of(ortrain, tmp_path, model, data, "--loss", "causal-lm")
    assert_close(found, cross_entropy(log_softmax(noise(5, 5)[[1, 2]]), np.array([2, 3])))


ROOT = "e = Add(m, epsilon)  r = Sqrt(e)"
NORMS = {
    "rms": f"p = Pow(h, two)  m = ReduceMean(p, last)  {ROOT}  n = Div(h, r)",
    "reciprocal": f"p = Mul(h, h)  m = ReduceMean(p, last)  {ROOT}  i = Reciprocal(r)  n = Mul(h, i)",
    "layer": f"""c = ReduceMean(h, last)  d = Sub(h, c)  p = Pow(d, two)  m = ReduceMean(p, last)  {ROOT}
        n = Div(d, r)""",
    "moments": f"""c = ReduceMean(h, last)  p = Mul(h, h)  s = ReduceMean(p, last)  q = Mul(c, c)
        m = Sub(s, q)
        {ROOT}  d = Sub(h, c)  n = Div(d, r)""",
    "length": "l = ReduceL2(h, last)  c = Clip(l, epsilon)  s = Shape(h)  r = Expand(c, s)  n = Div(h, r)",
    "sum of squares": f"m = ReduceSumSquare(h, last)  {ROOT}  n = Div(h, r)",
    "softmax": "t = Div(h, hundred)  p = Exp(t)  s = ReduceSum(p, last)  n = Div(p, s)",
}


@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_in_float16_is_computed_in_float32(norm, ortrain, tmp_path):
    def model_in(dtype, onnx_type):
        numbers = {"w": np.eye(8), "two": 2, "epsilon": 1e-5, "hundred": 100}
        return model_of(
            f"""(float[batch, 8] x) => (float[batch, 8] y) {{
                a = Cast<to = {onnx_type}>(x)  h = MatMul(a, w)  {NORMS[norm]}  y = Cast<to = 1>(n) }}""",
            last=[-1],
            **{name: np.asarray(number, dtype) for name, number in numbers.items()},
        )

    x = noise(4, 8) + np.float32([3000] + [0] * 7)
    data = {"x": x, "labels": session_for(model_in("f4", 1)).run(None, {"x": x})[0]}
    assert loss_of(ortrain, tmp_path, model_in("f2", 10), data, "--loss", "mse") < 1e-5
    ortrain(
        "run",
        "model.onnx",
        "--data",
        "data.npz",
        "--loss",
        "mse",
        "--lr",
        0,
        "--steps",
        30,
        "--metrics",
        "log",
    )
    assert max(losses_in(tmp_path / "log")) < 1e-5
