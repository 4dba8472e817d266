"""The commands that report on a model or on ortrain: inspect, check-grad and ops."""

import json
import re

import numpy as np
import pytest
from conftest import ROOT
from small_models import TABLE, B, W, normal, save_language_model, save_linear, save_model


def test_inspect_says_what_becomes_of_each_weight(ortrain, tmp_path):
    nodes = """e = Gather(table, ids)  shifted = Add(e, unseen)  [rounding] whole = Round(shifted)
        sum = Add(e, whole)  normal = BatchNormalization(sum, scale, shift, mean, var)
        half = Mul(normal, factor)  y = MatMul(half, head)"""
    vectors = {
        name: np.exp(normal(4, seed=i)) for i, name in enumerate(["unseen", "scale", "shift", "mean", "var"])
    }
    weights = {"table": TABLE, "head": TABLE.T, "factor": np.float32(0.5), **vectors}
    save_model(tmp_path / "model.onnx", "(int64[n] ids) => (float[n, 7] y)", nodes, **weights)

    report = json.loads(ortrain("inspect", "model.onnx", "--freeze", "shift", "--json").stdout)
    assert report["inputs"] == [{"name": "ids", "type": "int64", "shape": ["n"]}]
    assert report["outputs"] == [{"name": "y", "type": "float32", "shape": ["n", 7]}]
    assert report["obstacles"] == []
    found = {weight["name"]: weight for weight in report["weights"]}
    assert {name: weight["status"] for name, weight in found.items()} == {
        "table": "trained",
        "head": "tied",
        "unseen": "unreached",
        "scale": "trained",
        "shift": "frozen",
        "mean": "statistic",
        "var": "statistic",
        "factor": "constant",
    }
    assert found["head"]["tied_to"] == "table"
    assert "'rounding'" in found["unseen"]["reason"]

    text = ortrain("inspect", "model.onnx").stdout
    assert "3 parameters to train, with 36 values\nno obstacles" in text
    assert all(name in text for name in weights)


def test_inspect_lists_every_obstacle_that_the_loss_depends_on(ortrain, tmp_path):
    nodes = """z = MatMul(x, w)  a = Unique(z)  b = StringSplit(z)  [odd] c = Relu<slope = 2>(z)
        y = Sum(a, b, c)  aside = StringConcat(z, z)"""
    signature = "(float[n, 4] x) => (float[n, 3] y, float[n, 3] aside)"
    save_model(tmp_path / "model.onnx", signature, nodes, opset=20, w=W)
    report = json.loads(ortrain("inspect", "model.onnx", "--json").stdout)
    obstacles = [obstacle["message"] for obstacle in report["obstacles"]]
    assert len(obstacles) == 3
    assert all(part in " ".join(obstacles) for part in ("Unique", "StringSplit", "'odd'", "slope"))


def test_inspect_needs_neither_shapes_nor_anything_to_train(ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[n, w] x) => (float[n, w] y)", "y = Relu(x)")
    assert re.search("1 obstacle:\n.* no parameters", ortrain("inspect", "model.onnx").stdout)


def checks_of(result):
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def test_check_grad_passes_a_convolutional_network(ortrain):
    digits = ROOT / "testdata/digits"
    checks = checks_of(
        ortrain(
            "check-grad", digits / "model.onnx", "--data", digits / "test.npz", "--wrt", "image", "--json"
        )
    )
    assert len(checks) == 7
    for check in checks.values():
        assert check["gradient"] > 1e-3
        assert check["gradient"] == pytest.approx(check["differences"], rel=1e-5)


@pytest.mark.parametrize("flags", ["--loss causal-lm --dim t=5", "--loss none --shape input_ids=1x3"])
def test_check_grad_makes_its_own_data(flags, ortrain, tmp_path):
    save_language_model(tmp_path / "model.onnx")
    assert "2 gradients checked" in ortrain("check-grad", "model.onnx", *flags.split()).stdout


def test_check_grad_sees_through_half_precision_and_dropout(ortrain, tmp_path):
    nodes = "h = Cast<to = 10>(x)  z = Gemm(h, w, b)  kept = Dropout(z, ratio, training)  y = Tanh(kept)"
    weights = {
        "w": W.astype("f2"),
        "b": B.astype("f2"),
        "ratio": np.float32(0.25),
        "training": np.array(True),
    }
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float16[n, 3] y)", nodes, **weights)
    checks = checks_of(ortrain("check-grad", "model.onnx", "--tolerance", 1e-7, "--json"))
    assert {name: check["passed"] for name, check in checks.items()} == {"w": True, "b": True}


def test_check_grad_fails_where_the_gradient_misses_a_slope(ortrain, tmp_path):
    """Steps of 1e-12 are a ramp to finite differences, and flat to the gradient."""
    nodes = (
        "z = MatMul(x, w)  fine = Mul(z, k)  whole = Floor(fine)  ramp = Div(whole, k)  y = Sum(z, ramp, b)"
    )
    save_model(
        tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, w=W, b=B, k=np.float32(1e12)
    )
    result = ortrain("check-grad", "model.onnx", "--json", status=1)
    checks = checks_of(result)
    assert checks["b"]["passed"]
    assert checks["w"]["differences"] == pytest.approx(2 * checks["w"]["gradient"], rel=1e-3)
    assert "the gradient of 'w' is more than" in result.stderr


def test_check_grad_fails_where_the_loss_is_not_a_number(ortrain, tmp_path):
    save_linear(tmp_path, "Log")
    assert (
        "FAIL"
        in ortrain("check-grad", "model.onnx", "--data", "data.npz", "--batch-size", 10, status=1).stdout
    )


def test_ops_tells_which_operators_have_a_gradient(ortrain):
    operators = {
        op["name"]: op["differentiable"] for op in json.loads(ortrain("ops", "--json").stdout)["operators"]
    }
    assert operators["MatMul"] is True
    assert operators["ArgMax"] is False
    assert re.search(r"ArgMax +ai.onnx +forward only", ortrain("ops").stdout)


def test_a_gradient_is_checked_on_a_table(ortrain, tmp_path):
    save_linear(tmp_path)
    (tmp_path / "rows.csv").write_text("a,b,c,d,kind\n1,2,3,4,0\n4,1,0,2,2\n0,3,1,1,1\n")
    done = ortrain("check-grad", "model.onnx", "--data", "rows.csv", "--label-column", "kind")
    assert "2 gradients checked" in done.stdout
