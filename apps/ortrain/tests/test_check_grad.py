"""check-grad passes right gradients that plain differences cannot follow, and fails wrong ones there."""

import json

import numpy as np
import pytest
from small_models import normal, save_model

LSTM = """all, last = LSTM<hidden_size = 4, direction = "bidirectional">(steps, w, r)
    y = ReduceSum<keepdims = 0>(last, zero)"""
GRU = "all, last = GRU<hidden_size = 4>(steps, w, r)  y = Squeeze(last, zero)"
STEPS = "z = MatMul(x, first)  h = {}  steps = Transpose<perm = [1, 0, 2]>(h)  "

# Each case reads `h`, which is made from the weight `first`.
CASES = {
    "lstm": (STEPS + LSTM, {"w": normal(2, 16, 3), "r": normal(2, 16, 4), "zero": np.array([0])}),
    "gru": (STEPS + GRU, {"w": normal(1, 12, 3), "r": normal(1, 12, 4), "zero": np.array([0])}),
    "quantizer": (
        """z = MatMul(x, first)  h = {}  q = QuantizeLinear(h, scale, point)  rows = Flatten(q)
        back = DequantizeLinear(rows, scale, point)  y = MatMul(back, w)""",
        {"scale": np.float32(0.01), "point": np.int8(3), "w": normal(15, 4)},
    ),
    "steep": (
        """z = MatMul(x, first)  h = {}  fast = Mul(h, rate)  wave = Sin(fast)
        rows = Flatten(wave)  y = MatMul(rows, w)""",
        {"rate": np.float32(3e5), "w": normal(15, 4)},
    ),
}


def check(ortrain, folder, case, h, status=0, **more):
    nodes, weights = CASES[case]
    signature = "(float[n, 5, 2] x) => (float[n, 4] y)"
    save_model(folder / "model.onnx", signature, nodes.format(h), first=normal(2, 3), **weights, **more)
    done = ortrain("check-grad", "model.onnx", "--json", status=status)
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.parametrize("case", CASES)
def test_a_right_gradient_passes(case, ortrain, tmp_path):
    checks = check(ortrain, tmp_path, case, "Identity(z)")
    assert {"first", "w"} <= checks.keys()
    assert all(each["gradient"] > 1e-3 for each in checks.values())


@pytest.mark.parametrize("case", CASES)
def test_a_gradient_that_lacks_a_hundredth_fails(case, ortrain, tmp_path):
    """Steps this fine are a ramp to finite differences, and flat to the gradient."""
    h = "Add(z, ramp)  fine = Mul(z, k)  whole = Floor(fine)  ramp = Div(whole, slower)"
    checks = check(ortrain, tmp_path, case, h, status=1, k=np.float32(1e18), slower=np.float32(1e20))
    assert checks["first"]["differences"] == pytest.approx(1.01 * checks["first"]["gradient"], rel=1e-3)
    assert checks["w"]["passed"]
