"""Without --lr, a run chooses its own rates, says which, and backs off where they fail."""

import json
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from conftest import ROOT
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_same_weights,
    events_in,
    normal,
    save_linear,
    save_model,
    save_network,
    weights_of,
)

JOB = ["run", "model.onnx", "--data", "data.npz", "--json"]
SAVING = ["--checkpoint", "saved", "--resume"]


def flags_of(done):
    words = json.loads(done.stdout)["recipe"].split()
    return dict(zip(words[::2], words[1::2], strict=True))


def save_perceptron(folder, first, second, outputs=3, **head):
    """Its classes are those of a random linear map."""
    nodes = "a = MatMul(x, w1)  h = Relu(a)  b = MatMul(h, w2)  g = Relu(b)  y = Gemm(g, w3, b3)"
    last = {"w3": normal(64, outputs) / 8, "b3": normal(outputs) / 8} | head
    signature = f"(float[n, 64] x) => (float[n, {outputs}] y)"
    save_model(folder / "model.onnx", signature, nodes, w1=first, w2=second, **last)
    x = normal(640, 64)
    np.savez(folder / "data.npz", x=x, labels=(x @ normal(64, 3, seed=5)).argmax(1))


def fresh(seed):
    return normal(64, 64, seed=seed) / 8


def trained(seed):
    """As large as a fresh one, but with a few directions that stand out."""
    return (fresh(seed) + normal(64, 4, seed=seed) @ normal(4, 64, seed=seed) / 16) / 2**0.5


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--new-head 3",
        "--new-head 3 --freeze *",
        "--lora w*",
        "--optimizer sgd --momentum 0.9",
        "--optimizer lamb --accumulate 2",
        "--precision fp16",
        "--schedule cosine --warmup 3 --clip-norm 0.5",
    ],
)
def test_the_printed_flags_repeat_the_run(flags, ortrain, tmp_path):
    save_perceptron(tmp_path, trained(1), trained(2))
    done = ortrain(*JOB, *flags.split(), "-o", "chosen.onnx")
    recipe = json.loads(done.stdout)["recipe"]
    assert recipe in done.stderr
    assert "recipe" not in ortrain(*JOB, *flags.split(), *recipe.split(), "-o", "given.onnx").stderr
    assert_same_weights(tmp_path / "chosen.onnx", tmp_path / "given.onnx")


def test_flags_that_are_given_stay(ortrain, tmp_path):
    save_perceptron(tmp_path, fresh(1), fresh(2))
    given = {"--warmup": "0", "--schedule": "constant", "--clip-norm": "3", "--head-lr": "0.5"}
    words = [word for pair in given.items() for word in pair]
    assert given.items() <= flags_of(ortrain(*JOB, "--new-head", 3, *words)).items()
    assert flags_of(ortrain(*JOB, "--lr", 0.01)) == {
        "--lr": "0.01",
        "--warmup": "0",
        "--schedule": "constant",
    }
    assert "add --new-head" in ortrain(*JOB, "--head-lr", 0.1, status=2).stderr


def test_trained_weights_get_a_far_lower_rate_than_fresh_ones_and_than_their_head(ortrain, tmp_path):
    save_perceptron(tmp_path, fresh(1), fresh(2))
    from_scratch = ortrain(*JOB, "--new-head", 3)
    save_perceptron(tmp_path, trained(1), trained(2))
    tuning = ortrain(*JOB, "--new-head", 3)
    assert "fresh weights" in from_scratch.stderr
    assert "pretrained weights" in tuning.stderr
    rate = float(flags_of(tuning)["--lr"])
    assert 4 * rate < float(flags_of(from_scratch)["--lr"])
    assert 4 * rate < float(flags_of(tuning)["--head-lr"])


@pytest.mark.parametrize(
    "head", [{"b3": np.zeros(3, "f4")}, {"w3": normal(64, 3).clip(-1, 1) / 8, "b3": np.full(3, 0.1, "f4")}]
)
def test_a_head_that_was_exported_untrained_has_its_own_rate(head, ortrain, tmp_path):
    save_perceptron(tmp_path, trained(1), trained(2), **head)
    flags = flags_of(ortrain(*JOB, "-o", "once.onnx"))
    assert 4 * float(flags["--lr"]) < float(flags["--head-lr"])
    assert "--head-lr" not in flags_of(ortrain("run", "once.onnx", *JOB[2:]))


@pytest.mark.parametrize(("spread", "is_untrained"), [(0.02, True), (0.03, False)])
def test_a_head_without_a_bias_is_known_by_its_spread(spread, is_untrained, ortrain, tmp_path):
    weight = normal(64, 3)
    save_perceptron(tmp_path, trained(1), trained(2), w3=weight / weight.std() * np.float32(spread))
    model = onnx.load(tmp_path / "model.onnx")
    del model.graph.node[-1].input[2]
    onnx.save(model, tmp_path / "model.onnx")
    assert ("--head-lr" in flags_of(ortrain(*JOB))) == is_untrained


@pytest.mark.parametrize(
    ("bias", "flags", "is_trained"), [(0, [], True), (0, ["--freeze", "?3"], False), (1, [], False)]
)
def test_lora_trains_a_head_that_was_exported_untrained(bias, flags, is_trained, ortrain, tmp_path):
    save_perceptron(tmp_path, trained(1), trained(2), b3=np.full(3, bias, "f4"))
    model = onnx.load(tmp_path / "model.onnx")
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.save(model, tmp_path / "model.onnx")
    ortrain(*JOB, "--lora", "all", *flags, "--steps", 3, "--save-adapter", "adapter", "-o", "out.onnx")
    before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "out.onnx")
    assert [(before[name] != after[name]).any() for name in ("w3", "b3")] == [is_trained] * 2

    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert config.get("modules_to_save") == (["y"] if is_trained else None)
    if is_trained:
        saved = safetensors.numpy.load_file(tmp_path / "adapter/adapter_model.safetensors")
        assert np.array_equal(saved["base_model.model.y.weight"], after["w3"].T)
        assert np.array_equal(saved["base_model.model.y.bias"], after["b3"])


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lamb"])
def test_a_fresh_network_learns_as_well_as_with_the_best_of_a_sweep(optimizer, ortrain, tmp_path):
    save_perceptron(tmp_path, fresh(1), fresh(2))
    job = [*JOB, "--val-split", 0.3, "--epochs", 10, "--optimizer", optimizer]

    def accuracy(*flags):
        return json.loads(ortrain(*job, *flags).stdout)["eval"]["accuracy"]

    assert accuracy() >= max(accuracy("--lr", rate) for rate in (1e-3, 1e-2, 1e-1)) - 0.05


def test_a_head_moves_at_its_own_rate(ortrain, tmp_path):
    """Adam's first step moves each element by the rate."""
    save_perceptron(tmp_path, fresh(1), fresh(2))
    job = [*JOB, "--new-head", 3, "--steps", 1, "--weight-decay", 0]
    ortrain(*job, "--lr", 0, "-o", "start.onnx")
    ortrain(*job, "--lr", 1e-3, "--head-lr", 0.05, "-o", "end.onnx")
    start, end = weights_of(tmp_path / "start.onnx"), weights_of(tmp_path / "end.onnx")
    moved = sorted(np.abs(end[name] - start[name]).max() for name in start)
    np.testing.assert_allclose(moved, [1e-3, 1e-3, 0.05, 0.05], rtol=1e-3)


def test_the_gradient_norm_is_that_before_clipping(ortrain, tmp_path):
    save_linear(tmp_path)
    ortrain(*JOB, "--lr", 0.1, "--clip-norm", 0.01, "--metrics", "m.jsonl")
    odds = np.exp(X @ W + B)
    error = (odds / odds.sum(1, keepdims=True) - np.eye(3)[CLASSES]) / len(X)
    wanted = np.sqrt(np.square(X.T @ error).sum() + np.square(error.sum(0)).sum())
    np.testing.assert_allclose(events_in(tmp_path / "m.jsonl")[0]["grad_norm"], wanted, rtol=1e-5)


def test_a_model_that_already_fits_is_not_shaken(ortrain, tmp_path):
    weights = np.float32([[1], [10], [100]])
    save_model(tmp_path / "model.onnx", "(float[n, 3] x) => (float[n, 1] y)", "y = MatMul(x, w)", w=weights)
    x = 50 + 20 * normal(320, 3)
    np.savez(tmp_path / "data.npz", x=x, labels=x @ weights + 0.1 * normal(320, 1))
    assert json.loads(ortrain(*JOB, "--val-data", "data.npz").stdout)["eval"]["loss"] < 0.02


def test_the_plan_covers_the_clipping(ortrain, tmp_path):
    save_perceptron(tmp_path, fresh(1), fresh(2))

    def plan(*flags):
        return json.loads(ortrain("plan", *JOB[1:], *flags).stdout)

    assert plan() == plan("--lr", 1, "--clip-norm", 1) != plan("--lr", 1)
    report = json.loads(ortrain(*JOB).stdout)
    assert report["planned_bytes"] == plan()["total_bytes"]


def save_cliff(folder):
    """Its labels pull the weights down, and past zero there is no root."""
    signature = "(float[n, 4] x) => (float[n, 4] y)"
    save_model(folder / "model.onnx", signature, "r = Sqrt(w)  y = Mul(x, r)", w=np.ones(4, "f4"))
    np.savez(folder / "data.npz", x=np.ones((32, 4), "f4"), labels=-np.ones((32, 4), "f4"))


def test_a_run_that_diverges_backs_off(ortrain, tmp_path):
    save_cliff(tmp_path)
    job = [*JOB, "--loss", "mse", "--train", "w", "--steps", 20]
    done = ortrain(*job, "--metrics", "m.jsonl", "-o", "chosen.onnx")
    report = json.loads(done.stdout)
    assert report["restarts"] > 0
    assert f"starts again with {report['recipe']}" in done.stderr
    assert [event["step"] for event in events_in(tmp_path / "m.jsonl")] == list(range(1, 21))
    ortrain(*job, *report["recipe"].split(), "-o", "given.onnx")
    assert_same_weights(tmp_path / "chosen.onnx", tmp_path / "given.onnx")
    assert "try a lower --lr" in ortrain(*job, "--lr", 0.5, status=1).stderr


def test_a_resumed_run_keeps_its_recipe(ortrain, tmp_path):
    save_network(tmp_path)
    first = ortrain(*JOB, *SAVING, "--steps", 5)
    assert flags_of(ortrain(*JOB, *SAVING, "--steps", 5000)) == flags_of(first)


def test_a_checkpoint_of_version_1_resumes_at_its_rate(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1", tmp_path, dirs_exist_ok=True)
    job = [*JOB, "--batch-size", 7, "--epochs", 2]
    ortrain(*job, "--lr", 0.1, "-o", "whole.onnx")
    assert "warning" not in ortrain(*job, *SAVING, "-o", "parts.onnx").stderr
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-5)


def test_a_checkpoint_of_version_2_resumes_at_its_rate(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "testdata/version2/saved", tmp_path / "saved", dirs_exist_ok=True)
    with safetensors.safe_open(tmp_path / "saved/checkpoint.safetensors", "np") as file:
        manifest = json.loads(file.metadata()["ortrain.manifest"])
    done = ortrain(*JOB, "--batch-size", 7, "--epochs", 2, *SAVING)
    assert (manifest["version"], json.loads(done.stdout)["resumed_steps"]) == (2, 2)
    assert flags_of(done)["--lr"] == manifest["tuning"]["--lr"]


def save_signs(folder, nodes, outputs, **weights):
    """A tiny model whose first output, or the lack of its only one, means that column a is positive."""
    save_model(folder / "model.onnx", f"(float[n, 2] x) => (float[n, {outputs}] y)", nodes, **weights)
    rows = [f"{a:.3f},{b:.3f},{'present' if a > 0 else 'absent'}" for a, b in normal(200, 2)]
    (folder / "table.csv").write_text("\n".join(["a,b,label", *rows]))


@pytest.mark.parametrize("weights", [[[5, -5], [0, 0]], [[-9], [0]]])
def test_a_tiny_trained_model_keeps_its_classes_and_gets_a_tuning_rate(weights, ortrain, tmp_path):
    save_signs(tmp_path, "y = MatMul(x, w)", len(weights[0]), w=np.float32(weights))
    job = ["run", "model.onnx", "--data", "table.csv"]
    assert "add --classes present,absent " in ortrain(*job, status=2).stderr
    assert "pretrained weights" in ortrain(*job, "--classes", "present,absent").stderr
    ortrain(*job, "--classes", "absent,present")


def test_an_output_of_class_names_is_not_the_target(ortrain, tmp_path):
    nodes = "y = MatMul(x, w)  best = ArgMax<axis = 1>(y)  name = Gather(names, best)"
    save_signs(tmp_path, nodes, 2, w=normal(2, 2) / 10, names=np.array(["absent", "present"], object))
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.output.insert(
        0, onnx.helper.make_tensor_value_info("name", onnx.TensorProto.STRING, ["n", 1])
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert "cross-entropy of 'y'" in ortrain("run", "model.onnx", "--data", "table.csv").stderr
