"""A batch is freed or divided only where its examples provably never meet."""

import json

import numpy as np
import pytest
from exported import model_of, noise
from onnx import save
from operator_checks import session_for
from small_models import assert_close, assert_same_weights, losses_in, weights_of

# Each is y = f(h), for h of [examples, 3, 4].
APART = {
    "heads merged with the batch": """r = Reshape(h, heads)  t = Transpose<perm = [0, 2, 1]>(r)
        s = MatMul(r, t)  p = Softmax(s)  o = MatMul(p, r)  y = Reshape(o, back)""",
    "two passes joined along the batch": """n = Neg(h)  both = Concat<axis = 0>(h, n)  t = Tanh(both)
        a, b = Split<axis = 0, num_outputs = 2>(t)  y = Sub(a, b)""",
    "a recurrence": """t = Transpose<perm = [1, 0, 2]>(h)  o = RNN<hidden_size = 4>(t, cell, cell)
        b = Transpose<perm = [2, 0, 1, 3]>(o)  y = Reshape(b, back)""",
    "the largest elements": "k = Constant<value_ints = [4]>()  y, at = TopK(h, k)",
    "each example's own row": """at = ArgMax<axis = 1>(h)  best = GatherElements<axis = 1>(h, at)
        y = Add(h, best)""",
    "rows by a flat index": """s = Shape(h)  n = Gather(s, zero)  e = Range(zero, n, one)
        first = Mul(e, three)
        m = ReduceMax<keepdims = 0>(h, last)  at = ArgMax<axis = 1, keepdims = 0>(m)  i = Add(first, at)
        rows = Flatten<axis = 2>(h)  best = Gather(rows, i)  u = Unsqueeze(best, second)  y = Add(h, u)""",
    "a scatter within each example": """at = ArgMax<axis = 1>(h)  top = ReduceMean(h, second)
        y = ScatterElements<axis = 1>(h, at, top)""",
}
MEETING = {
    "a maximum": "a = Abs(h)  p = ReduceMax(a)  y = Div(h, p)",
    "a maximum that random rows never reach": """a = Abs(h)  p = ReduceMax(a)
        ten = Constant<value_float = 10.0>()
        q = Max(p, ten)  y = Div(h, q)""",
    "a softmax": "y = Softmax<axis = 0>(h)",
    "a recurrence over the batch": "o = RNN<hidden_size = 4>(h, cell, cell)  y = Reshape(o, back)",
    "a running sum": "y = CumSum(h, zero)",
    "the first example": "first = Gather(h, zero)  y = Mul(h, first)",
    "another example's row": """at = ArgMax<axis = 0>(h)  best = GatherElements<axis = 0>(h, at)
        y = Add(h, best)""",
    "all rows": """rows = Flatten<axis = 2>(h)  t = Transpose(rows)  g = MatMul(t, rows)  u = Tanh(g)
        y = MatMul(h, u)""",
}
SIZES = {"heads": [-1, 3, 2], "back": [-1, 3, 4], "zero": 0, "one": 1, "three": 3, "second": [1], "last": [2]}
X = noise(4, 3, 4) * np.float32([1, 0.1, 0.01, 50]).reshape(4, 1, 1)
RUN = ["run", "model.onnx", "--data", "data.npz", "--optimizer", "sgd", "--lr", 1e-3, "--steps", 2]


def save_case(folder, case, batch):
    text = f"(float[{batch}, 3, 4] x) => (y) {{ h = MatMul(x, w)  {(APART | MEETING)[case]} }}"
    model = model_of(text, w=noise(4, 4), cell=noise(1, 4, 4), **SIZES)
    save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=X, labels=noise(4, 3, 4, seed=1))
    return model


@pytest.mark.parametrize("case", APART | MEETING)
def test_rows_of_a_model_for_one_example_are_predicted_as_they_are_alone(case, ortrain, tmp_path):
    session = session_for(save_case(tmp_path, case, 1))
    said = ortrain("predict", "model.onnx", "--data", "data.npz", "--loss", "mse", "-o", "out.npz").stderr
    alone = np.concatenate([session.run(None, {"x": row[None]})[0] for row in X])
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], alone, rtol=1e-3, atol=1e-5)
    assert ("freed the batch" in said) == (case in APART)


@pytest.mark.parametrize("case", APART | MEETING)
def test_a_batch_is_divided_only_where_examples_never_meet(case, ortrain, tmp_path):
    save_case(tmp_path, case, "n")
    job = [*RUN, "--loss", "mse", "--batch-size", 4]
    ortrain(*job, "-o", "whole.onnx")
    divided = ortrain(*job, "--accumulate", 2, "-o", "parts.onnx", status=2 * (case in MEETING))
    if case in MEETING:
        assert "--accumulate" in divided.stderr
        assert "meet in node" in divided.stderr
        ortrain(*job, "--max-memory", "1GiB", "-o", "parts.onnx")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-4)


MEAN = "s = Mul(z, z)  m = ReduceMean<keepdims = 0>(s)"
SUM = "s = Mul(z, z)  m = ReduceSum<keepdims = 0>(s)"
PENALTY = "r = ReduceL1<keepdims = 0>(w)"
ADDING_UP = {
    "two means and a penalty": f"""{MEAN}  a = Abs(z)  b = ReduceMean<keepdims = 0>(a)  {PENALTY}
        l = Sum(m, b, r)""",
    "half a sum": f"{SUM}  l = Mul(m, half)",
    "two sums": f"{SUM}  a = ReduceL1<keepdims = 0>(z)  l = Add(m, a)",
    "a mean of means": "s = Mul(z, z)  m = ReduceMean(s, first)  l = ReduceMean<keepdims = 0>(m)",
}
NOT_ADDING_UP = {
    "negatives in the batch": """t = Transpose(z)  s = MatMul(z, t)  shape = Shape(x)  n = Gather(shape, zero)
        own = Range(zero, n, one)  l = SoftmaxCrossEntropyLoss(s, own)""",
    "the root of a mean": f"{MEAN}  l = Sqrt(m)",
    "a sum and a penalty": f"{SUM}  {PENALTY}  l = Add(m, r)",
}


@pytest.mark.parametrize("case", ADDING_UP | NOT_ADDING_UP)
def test_a_models_own_loss_is_divided_only_where_its_parts_add_up(case, ortrain, tmp_path):
    text = f"(float[n, 4] x) => (float l) {{ z = MatMul(x, w)  {(ADDING_UP | NOT_ADDING_UP)[case]} }}"
    model = model_of(text, w=noise(4, 4), half=0.5, zero=0, one=1, first=[0])
    save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=noise(10, 4))
    job = [*RUN, "--loss-output", "l", "--batch-size", 10]
    ortrain(*job, "--metrics", "whole.jsonl", "-o", "whole.onnx")
    assert_close(losses_in(tmp_path / "whole.jsonl")[0], session_for(model).run(None, {"x": noise(10, 4)})[0])
    job += ["--accumulate", 3, "--metrics", "parts.jsonl", "-o", "parts.onnx"]
    if case in NOT_ADDING_UP:
        assert "--accumulate" in ortrain(*job, status=2).stderr
    else:
        ortrain(*job)
        assert_close(losses_in(tmp_path / "parts.jsonl"), losses_in(tmp_path / "whole.jsonl"))
        assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-6)


def save_batch_norm(folder, x):
    shape = ", ".join(map(str, x.shape[1:]))
    text = f"""(float[n, {shape}] x) => (y) {{
        y, m, v = BatchNormalization<training_mode = 1, momentum = 0.5>(x, scale, shift, mean, variance) }}"""
    stored = {
        "scale": noise(3),
        "shift": noise(3, seed=1),
        "mean": np.zeros(3, "f4"),
        "variance": np.ones(3, "f4"),
    }
    save(model_of(text, **stored), folder / "model.onnx")
    np.savez(folder / "data.npz", x=x, labels=x)


@pytest.mark.parametrize("example", [(3,), (3, 1, 1), (3, 2, 2)])
@pytest.mark.parametrize("flags", [["--batch-size", 2], ["--batch-size", 3, "--accumulate", 2]])
def test_a_lone_example_leaves_the_running_statistics_alone(example, flags, ortrain, tmp_path):
    x = noise(3, *example)
    save_batch_norm(tmp_path, x)
    report = ortrain(
        "run", "model.onnx", "--data", "data.npz", "--lr", 1e-3, *flags, "--json", "-o", "out.onnx"
    )
    assert np.isfinite(json.loads(report.stdout)["loss"])
    trained = weights_of(tmp_path / "out.onnx")
    pairs = [np.moveaxis(np.delete(x, lone, 0), 1, 0).reshape(3, -1) for lone in range(3)]
    pair = min(pairs, key=lambda pair: np.abs(pair.mean(1) / 2 - trained["mean"]).max())
    assert_close(trained["mean"], pair.mean(1) / 2)
    assert_close(trained["variance"], (1 + pair.var(1, ddof=1)) / 2)
