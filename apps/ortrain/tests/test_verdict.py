"""A run says whether it did any good, and keeps its work when it is told to stop."""

import json
import shlex
import signal
import subprocess

import numpy as np
import pytest
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_same_weights,
    cross_entropy,
    events_in,
    save_linear,
    save_model,
    save_network,
    wait_for_steps,
)

JOB = ["run", "model.onnx", "--data", "data.npz"]


def test_the_score_is_shown_before_and_after(ortrain, tmp_path):
    save_linear(tmp_path)
    job = [*JOB, "--val-data", "data.npz", "--epochs", 20]
    report = json.loads(ortrain(*job, "--json").stdout)
    np.testing.assert_allclose(report["eval_before"]["loss"], cross_entropy(X @ W + B, CLASSES), rtol=1e-5)
    assert report["eval"]["loss"] < report["eval_before"]["loss"]
    done = ortrain(*job)
    assert "before training: loss" in done.stdout
    assert "worse" not in done.stderr


def test_a_model_that_got_worse_is_called_so(ortrain, tmp_path):
    right = (X @ W + B).argmax(1)
    save_linear(tmp_path, labels=(right + 1) % 3)
    np.savez(tmp_path / "held.npz", x=X, labels=right)
    assert "worse than before" in ortrain(*JOB, "--val-data", "held.npz", "--epochs", 20, "--lr", 0.1).stderr


def test_eval_every(ortrain, tmp_path):
    save_linear(tmp_path)
    ortrain(*JOB, "--val-data", "data.npz", "--steps", 10, "--eval-every", 4, "--metrics", "m.jsonl")
    assert [event["step"] for event in events_in(tmp_path / "m.jsonl", "eval")] == [4, 8, 10]
    assert "add --val-split" in ortrain(*JOB, "--eval-every", 4, status=2).stderr
    ortrain(*JOB, "--eval-every", 4, "--val-split", 0.2)


def test_a_run_whose_steps_all_overflow_fails(ortrain, tmp_path):
    save_network(tmp_path)
    job = [*JOB, "--precision", "fp16", "--loss-weight", 3000, "--lr", 0.01]
    assert "no weight could change" in ortrain(*job, status=1).stderr
    assert not (tmp_path / "model.trained.onnx").exists()
    ortrain(*job, "--steps", 30)
    ortrain(*job, "--precision", "bf16")


def test_a_run_without_labels_or_gradients_fails(ortrain, tmp_path):
    save_linear(tmp_path, labels=np.full(10, -100))
    assert "labels that are not ignored" in ortrain(*JOB, status=1).stderr
    signature = "(float[n, 4] x) => (float[n, 3] y)"
    save_model(tmp_path / "model.onnx", signature, "z = Gemm(x, w, b)  y = Relu(z)", w=W, b=B - 100)
    np.savez(tmp_path / "data.npz", x=X, labels=CLASSES)
    assert "the gradients were zero" in ortrain(*JOB, "--optimizer", "sgd", status=1).stderr


def test_updates_that_a_float16_file_cannot_hold_fail(ortrain, tmp_path):
    signature = "(float16[n, 4] x) => (float16[n, 3] y)"
    save_model(tmp_path / "model.onnx", signature, "y = MatMul(x, w)", w=W.astype("f2"))
    np.savez(tmp_path / "data.npz", x=X, labels=CLASSES)
    assert "raise --lr" in ortrain(*JOB, "--steps", 20, "--lr", 1e-9, status=1).stderr
    ortrain(*JOB, "--steps", 20, "--lr", 1e-3)


def start(binary, folder, words, hangup=signal.SIG_DFL):
    process = subprocess.Popen(
        [binary, *map(str, words)],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup),
    )
    wait_for_steps(folder / "m.jsonl", 3, process)
    return process


ENDLESS = [*JOB, "--steps", 10**9, "--lr", 0.01, "--threads", 1, "--metrics", "m.jsonl"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_without_a_checkpoint_and_says_how_to_go_on(number, binary, ortrain, tmp_path):
    save_network(tmp_path, dropout=0.1)
    (tmp_path / "my model.checkpoint").write_text("someone else's")
    job = [*ENDLESS, "-o", "my model.onnx"]
    process = start(binary, tmp_path, job)
    process.send_signal(number)
    advice = process.communicate(timeout=60)[1].split("repeat the command with ")[1]
    assert process.returncode == 128 + number
    steps = events_in(tmp_path / "m.jsonl")[-1]["step"]
    done = ortrain(*job, *shlex.split(advice), "--steps", steps + 5, "--json")
    assert json.loads(done.stdout)["resumed_steps"] == steps
    ortrain(*ENDLESS, "--steps", steps + 5, "-o", "whole.onnx")
    assert_same_weights(tmp_path / "my model.onnx", tmp_path / "whole.onnx")
    assert (tmp_path / "my model.checkpoint").read_text() == "someone else's"


def test_a_hangup_that_was_ignored_stays_ignored(binary, tmp_path):
    save_network(tmp_path)
    process = start(binary, tmp_path, ENDLESS, signal.SIG_IGN)
    process.send_signal(signal.SIGHUP)
    wait_for_steps(tmp_path / "m.jsonl", (tmp_path / "m.jsonl").read_text().count("\n") + 50, process)
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM


def test_a_resume_takes_no_other_model_for_its_best(ortrain, tmp_path):
    save_network(tmp_path)
    job = [*JOB, "--val-split", 0.3, "--keep-best", "loss", "--lr", 0.05, "--checkpoint", "saved", "--resume"]
    assert json.loads(ortrain(*job, "--epochs", 8, "-o", "out.onnx", "--json").stdout)["best_step"] < 16
    (tmp_path / "out.onnx").rename(tmp_path / "best.onnx")
    ortrain(*JOB, "-o", "out.onnx")
    assert (
        "out.onnx, which now holds another" in ortrain(*job, "--epochs", 9, "-o", "out.onnx", status=2).stderr
    )
    ortrain(*job, "--epochs", 9, "-o", "best.onnx")


@pytest.mark.parametrize("batch", [3, 4, 16])
def test_a_fixed_batch_leaves_no_example_unscored(batch, ortrain, tmp_path):
    save_linear(tmp_path)
    save_model(
        tmp_path / "fixed.onnx",
        f"(float[{batch}, 4] x) => (float[{batch}, 3] y)",
        "y = Gemm(x, w, b)",
        w=W,
        b=B,
    )
    free, fixed = (
        json.loads(ortrain("eval", name, *JOB[2:], "--json").stdout) for name in ("model.onnx", "fixed.onnx")
    )
    assert fixed["loss"] == pytest.approx(cross_entropy(X @ W + B, CLASSES), rel=1e-5)
    assert fixed["accuracy"] == np.mean((X @ W + B).argmax(1) == CLASSES)
    assert fixed == pytest.approx(free, rel=1e-5)


def test_a_second_run_moves_the_first_model_aside(ortrain, tmp_path):
    save_linear(tmp_path)
    ortrain(*JOB)
    first = (tmp_path / "model.trained.onnx").read_bytes()
    ortrain(*JOB, "--val-data", "data.npz", "--keep-best", "loss", "--epochs", 5)
    assert sorted(path.name for path in tmp_path.glob("*.trained.*")) == [
        "model.trained.1.onnx",
        "model.trained.onnx",
    ]
    assert (tmp_path / "model.trained.1.onnx").read_bytes() == first
