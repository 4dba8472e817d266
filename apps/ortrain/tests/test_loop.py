"""Accumulation, validation scores, the best model, predictions and the report."""

import csv
import io
import json

import numpy as np
import pytest
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_close,
    assert_same_weights,
    cross_entropy,
    events_in,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_language_model,
    save_linear,
    save_model,
    save_network,
    weights_of,
)

JOB = ["run", "model.onnx", "--data", "data.npz"]


@pytest.mark.parametrize(
    "flags", ["", "--class-weights 1,2,0,4,5", "--optimizer lamb --clip-norm 0.1", "--max-memory 1GiB"]
)
def test_accumulation_changes_nothing(flags, ortrain, tmp_path):
    """With dropout, ignored labels, uneven parts and a last batch of fewer examples than parts."""
    save_network(tmp_path, dropout=0.3, ignored=20)
    job = [*JOB, "--batch-size", 16, "--epochs", 2, "--eps", 1e-3, *flags.split()]
    ortrain(*job, "-o", "whole.onnx", "--metrics", "whole.jsonl")
    ortrain(*job, "-o", "parts.onnx", "--metrics", "parts.jsonl", "--accumulate", 3)
    assert_close(losses_in(tmp_path / "parts.jsonl"), losses_in(tmp_path / "whole.jsonl"))
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-6)


OWN_LOSSES = {
    "mean": "l = SoftmaxCrossEntropyLoss<ignore_index = -100>(z, labels)",
    "sum": 'l = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = "sum">(z, labels)',
    "square": "s = Mul(z, z)  l = ReduceMean<keepdims = 0>(s)",
    "largest": "l = ReduceMax<keepdims = 0>(z)",
}


@pytest.mark.parametrize("kind", OWN_LOSSES)
@pytest.mark.parametrize("parts", [3, 10])
def test_the_models_own_loss_adds_up_over_parts_or_is_refused(kind, parts, ortrain, tmp_path):
    signature = "(float[n, 4] x, int64[n] labels) => (float l)"
    save_model(tmp_path / "model.onnx", signature, f"z = Gemm(x, w, b)  {OWN_LOSSES[kind]}", w=W, b=B)
    np.savez(tmp_path / "data.npz", x=X, labels=np.where(np.arange(10) < 6, -100, CLASSES))
    job = [*JOB, "--loss-output", "l", "--optimizer", "sgd", "--lr", 0.1, "--steps", 3]
    ortrain(*job, "--metrics", "whole.jsonl")
    said = ortrain(
        *job, "--metrics", "parts.jsonl", "--accumulate", parts, status=2 * (kind == "largest")
    ).stderr
    if kind == "largest":
        assert "--accumulate" in said
    else:
        assert_close(losses_in(tmp_path / "parts.jsonl"), losses_in(tmp_path / "whole.jsonl"))


def test_a_fixed_batch_predicts_every_example(ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[4, 4] x) => (float[4, 3] y)", "y = Gemm(x, w, b)", w=W, b=B)
    np.savez(tmp_path / "new.npz", x=X)
    ortrain("predict", "model.onnx", "--data", "new.npz", "--loss", "mse", "-o", "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["y"], X @ W + B)


def test_clipping_counts_a_row_that_is_looked_up_twice_once(ortrain, tmp_path):
    table, labels = normal(100, 2), normal(3, 2, seed=1)
    save_model(
        tmp_path / "model.onnx", "(int64[n] ids) => (float[n, 2] y)", "y = Gather(table, ids)", table=table
    )
    ids = np.array([7, 7, 9])
    np.savez(tmp_path / "data.npz", ids=ids, labels=labels)
    ortrain(*JOB, "--loss", "mse", "--optimizer", "sgd", "--lr", 1, "--clip-norm", 0.1, "-o", "out.onnx")
    gradient = np.zeros_like(table)
    np.add.at(gradient, ids, table[ids] - labels)
    assert_close(
        table - weights_of(tmp_path / "out.onnx")["table"], 0.1 * gradient / np.linalg.norm(gradient)
    )


def test_macro_f1_is_the_mean_over_the_classes(ortrain, tmp_path):
    save_linear(tmp_path)
    guesses = (X @ W + B).argmax(1)
    each = [
        2 * np.sum((guesses == c) & (c == CLASSES)) / (np.sum(guesses == c) + np.sum(c == CLASSES))
        for c in range(3)
    ]
    scores = json.loads(
        ortrain("eval", "model.onnx", "--data", "data.npz", "--batch-size", 4, "--json").stdout
    )
    assert scores["macro_f1"] == pytest.approx(np.mean(each))
    assert scores["perplexity"] is None


def test_a_trained_language_model_knows_its_loss_and_gives_its_perplexity(ortrain, tmp_path):
    save_language_model(tmp_path / "model.onnx")
    ids = integers(7, 6, 5)
    np.savez(tmp_path / "data.npz", input_ids=ids)
    ortrain(*JOB, "--loss", "causal-lm", "-o", "out.onnx")
    scores = json.loads(ortrain("eval", "out.onnx", "--data", "data.npz", "--json").stdout)
    logits = run_in_onnxruntime(tmp_path / "out.onnx", input_ids=ids)["logits"]
    assert_close(scores["perplexity"], np.exp(cross_entropy(logits[:, :-1], ids[:, 1:])))


def test_early_stopping_keeps_the_best_model(ortrain, tmp_path):
    """The labels are noise, so validation soon gets worse."""
    save_network(tmp_path)
    job = [*JOB, "--val-split", 0.4, "--batch-size", 10, "--lr", 0.003]
    done = ortrain(
        *job, "--epochs", 200, "--early-stop", 3, "-o", "best.onnx", "--metrics", "m.jsonl", "--json"
    )
    report, scores = json.loads(done.stdout), events_in(tmp_path / "m.jsonl", "eval")
    best = min(scores, key=lambda event: event["loss"])
    assert report["stopped_early"]
    assert (report["best_step"], report["eval"]["loss"]) == (best["step"], best["loss"])
    assert scores[-4] == best
    ortrain(*job, "--steps", best["step"], "-o", "same.onnx")
    assert_same_weights(tmp_path / "best.onnx", tmp_path / "same.onnx")


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--early-stop 2", "--val-split"),
        ("--resume", "--checkpoint"),
        ("--no-decay bias", "matches no parameter"),
        ("--warmup 120%", "100%"),
        ("--report data.npz", "--report"),
        ("--report ./model.trained.onnx", "--report would overwrite"),
        ("--checkpoint c -o c/checkpoint.safetensors", "-o would overwrite"),
        ("--report missing/report.html", "missing/report.html"),
        ("-o ./model.onnx", "-o would overwrite model.onnx"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_training(flags, remedy, ortrain, tmp_path):
    save_linear(tmp_path)
    done = ortrain(*JOB, *flags.split(), status=2)
    assert remedy in done.stderr
    assert "step 1" not in done.stderr


@pytest.mark.parametrize("flags", ["", "--accumulate 2", "--clip-norm 1"])
def test_a_loss_that_turns_nan_is_traced_to_its_node(flags, ortrain, tmp_path):
    """The first update makes w negative, and the mask is infinite all along."""
    nodes = """
        m = Where(keep, zero, never)  z = Mul(x, w)  [root] r = Sqrt(z)
        s = Add(r, m)  p = Softmax(s)  y = Add(p, r)"""
    weights = {"w": np.full(2, 0.25, "f4"), "zero": np.zeros((), "f4"), "never": np.array(-np.inf, "f4")}
    save_model(
        tmp_path / "model.onnx", "(float[n, 2] x, bool[n, 2] keep) => (float[n, 2] y)", nodes, **weights
    )
    np.savez(
        tmp_path / "data.npz",
        x=np.ones((4, 2), "f4"),
        keep=np.tile([True, False], (4, 1)),
        labels=np.zeros((4, 2), "f4"),
    )
    done = ortrain(*JOB, "--loss", "mse", "--lr", 1, "--steps", 5, *flags.split(), status=1)
    assert "NaN at step 2" in done.stderr
    assert "node 'root' was the first to give NaN" in done.stderr


def test_predictions_need_no_labels(ortrain, tmp_path):
    save_linear(tmp_path)
    np.savez(tmp_path / "new.npz", x=X)
    wanted = np.exp(X @ W + B) / np.exp(X @ W + B).sum(1, keepdims=True)
    job = ["predict", "model.onnx", "--data", "new.npz", "--batch-size", 4]
    rows = list(csv.DictReader(io.StringIO(ortrain(*job).stdout)))
    assert [int(row["class"]) for row in rows] == list(wanted.argmax(1))
    assert_close([float(row["probability"]) for row in rows], wanted.max(1))
    ortrain(*job, "-o", "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["y"], wanted)
    rows = list(csv.reader(io.StringIO(ortrain(*job, "--loss", "mse").stdout)))
    assert_close(np.array(rows)[1:, 1:].astype("f4"), X @ W + B)


def test_class_names_stay_text_in_predictions_and_the_report(ortrain, tmp_path):
    save_linear(tmp_path)
    names = ["=1+1", "<script>x</script>", "@sum"]
    with (tmp_path / "data.csv").open("w") as file:
        csv.writer(file).writerows(
            [[*"abcd", "label"], *([*x, names[c]] for x, c in zip(X, CLASSES, strict=True))]
        )
    ortrain(
        "run",
        "model.onnx",
        "--data",
        "data.csv",
        "--val-data",
        "data.csv",
        "--report",
        "run.html",
        "-o",
        "out.onnx",
    )
    page = (tmp_path / "run.html").read_text()
    assert "&#60;script&#62;" in page
    assert "<script" not in page
    rows = csv.DictReader(io.StringIO(ortrain("predict", "out.onnx", "--data", "data.csv").stdout))
    classes = {row["class"] for row in rows}
    assert len(classes) > 1
    assert classes <= {"'=1+1", names[1], "'@sum"}
