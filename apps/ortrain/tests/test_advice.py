"""Warnings of a run that is likely to disappoint, and the remedies that they name."""

import numpy as np
import pytest
from small_models import assert_same_weights, integers, normal, save_model, weights_of
from task_checks import json_of

JOB = ["run", "model.onnx", "--data", "data.npz"]
SLOW_NORM = "BatchNormalization<training_mode = 1, momentum = 0.99>(c, scale, shift, mean, var)"
STATISTICS = {
    "scale": np.ones(8, "f4"),
    "shift": np.zeros(8, "f4"),
    "mean": np.zeros(8, "f4"),
    "var": np.ones(8, "f4"),
}


def save_convolutions(folder, depth, norm="Identity(c)"):
    nodes = "  ".join(f"h{i + 1} = Conv<pads = [1, 1, 1, 1]>(h{i}, w{i})" for i in range(depth))
    nodes += (
        f"  c = Relu(h{depth})  z, m, v = {norm}"
        if "training_mode" in norm
        else f"  c = Relu(h{depth})  z = {norm}"
    )
    nodes += "  p = GlobalAveragePool(z)  y = Flatten(p)"
    weights = {f"w{i}": normal(8, 8, 3, 3, seed=i) / 8 for i in range(depth)} | (
        STATISTICS if "Batch" in norm else {}
    )
    save_model(folder / "model.onnx", "(float[n, 8, 4, 4] h0) => (float[n, 8] y)", nodes, **weights)
    np.savez(folder / "data.npz", h0=normal(32, 8, 4, 4), labels=integers(8, 32))


@pytest.mark.parametrize(
    ("depth", "norm", "flags", "advice"),
    [
        (20, "Identity(c)", [], "export the model in training mode"),
        (20, "BatchNormalization(c, scale, shift, mean, var)", [], "add --batch-norm train"),
        (20, "BatchNormalization(c, scale, shift, mean, var)", ["--batch-norm", "train"], None),
        (3, "Identity(c)", [], None),
        (3, "Identity(c)", ["--batch-norm", "train"], "finds no batch norm"),
    ],
)
def test_a_fresh_deep_network_needs_its_batch_norms(ortrain, tmp_path, depth, norm, flags, advice):
    save_convolutions(tmp_path, depth, norm)
    warnings = [line for line in ortrain(*JOB, *flags).stderr.splitlines() if line.startswith("warning")]
    assert [advice in line for line in warnings] == ([True] if advice else [])


def test_slow_statistics_are_renewed_as_the_warning_says(ortrain, tmp_path):
    save_convolutions(tmp_path, 1, SLOW_NORM)
    said = ortrain(*JOB, "--steps", 20, "--lr", 0.01, "-o", "lagging.onnx").stderr
    assert f"still {100 * 0.99**20:.0f}% the old ones" in said
    remedy = said.split("trained model with ")[1].splitlines()[0].split()
    renewed = ortrain("run", "lagging.onnx", "--data", "data.npz", *remedy, "-o", "renewed.onnx", "--json")
    assert "warning" not in renewed.stderr
    trains = json_of(
        ortrain, "run", "lagging.onnx", "--data", "data.npz", "--batch-norm", "train", "--lr", 0
    )["loss"]
    lags, scores = (
        json_of(ortrain, "eval", name, "--data", "data.npz")["loss"]
        for name in ("lagging.onnx", "renewed.onnx")
    )
    assert scores == pytest.approx(trains, rel=0.01) != lags
    assert (weights_of(tmp_path / "renewed.onnx")["w0"] == weights_of(tmp_path / "lagging.onnx")["w0"]).all()


def test_the_recipe_renews_slow_statistics_itself(ortrain, tmp_path):
    nodes = f"c = Mul(x, w)  y, m, v = {SLOW_NORM}"
    save_model(
        tmp_path / "model.onnx", "(float[n, 8] x) => (float[n, 8] y)", nodes, w=normal(8), **STATISTICS
    )
    x = 300 * normal(32, 8) + 50
    np.savez(tmp_path / "data.npz", x=x, labels=integers(8, 32))
    job = [*JOB, "--val-data", "data.npz", "--steps", 20, "--checkpoint", "saved", "--resume"]
    report = json_of(ortrain, *job, "-o", "out.onnx")
    weights = weights_of(tmp_path / "out.onnx")
    np.testing.assert_allclose(weights["mean"], (x * weights["w"]).mean(0), rtol=1e-3)
    np.testing.assert_allclose(weights["var"], (x * weights["w"]).var(0, ddof=1), rtol=1e-3)
    assert report["eval"]["loss"] == json_of(ortrain, "eval", "out.onnx", "--data", "data.npz")["loss"]
    ortrain(*job, "-o", "again.onnx")
    assert_same_weights(tmp_path / "again.onnx", tmp_path / "out.onnx")


def test_a_run_names_the_step_after_which_it_was_better(ortrain, tmp_path):
    save_model(
        tmp_path / "model.onnx", "(float[n, 2] x) => (float[n, 2] y)", "y = Mul(x, w)", w=np.zeros(2, "f4")
    )
    ones = np.ones((4, 2), "f4")
    np.savez(tmp_path / "data.npz", x=ones, labels=ones)
    np.savez(tmp_path / "val.npz", x=ones, labels=0.6 * ones)
    # Each step halves the distance to 1, so the weights pass through 0.5 and 0.75.
    job = [*JOB, "--val-data", "val.npz", "--loss", "mse", "--optimizer", "sgd", "--lr", 0.5, "--epochs", 2]
    assert "was 0.01 after step 1, and is 0.0225 now" in ortrain(*job).stderr
    assert "warning" not in ortrain(*job, "--keep-best", "loss").stderr


def test_a_residual_network_that_only_passes_its_input_on_is_fresh(ortrain, tmp_path):
    nodes = "r = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Sub(x, r)"
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 8, 4, 4] x) => (float[n, 8, 4, 4] y)",
        nodes,
        w=normal(8, 8, 3, 3) / 100,
    )
    clean = normal(64, 8, 4, 4)
    np.savez(tmp_path / "data.npz", x=clean + normal(64, 8, 4, 4, seed=1) / 10, labels=clean)
    assert "recipe for fresh weights" in ortrain(*JOB, "--loss", "mse").stderr
