"""A run that is broken off and resumed ends with the bits of one that was not."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from conftest import ROOT
from small_models import (
    assert_same_weights,
    events_in,
    integers,
    losses_in,
    normal,
    save_network,
    wait_for_steps,
    weights_of,
)

JOB = ["run", "model.onnx", "--data", "data.npz", "--batch-size", "8"]
SAVING = ["--checkpoint", "saved", "--resume"]
FILE = "saved/checkpoint.safetensors"


def start(binary, folder, *flags):
    words = [binary, *JOB, *SAVING, "--metrics", "m.jsonl", *map(str, flags)]
    return subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "flags",
    [
        "--schedule constant --warmup 3",
        "--optimizer sgd --momentum 0.9 --accumulate 2 --lr 0.001",
        "--optimizer lamb --freeze table --lr 0.001",
        "--precision fp16 --loss-weight 30 --lr 0.001",
        "--val-split 0.3 --keep-best loss --lr 0.01",
    ],
)
def test_resuming_gives_the_same_bits(flags, ortrain, tmp_path):
    save_network(tmp_path, dropout=0.2)
    job = [*JOB, *flags.split()]
    ortrain(*job, "--steps", 30, "-o", "whole.onnx", "--metrics", "whole.jsonl")
    for steps in (5, 10, 30, 30):
        done = ortrain(
            *job, *SAVING, "--steps", steps, "-o", "parts.onnx", "--metrics", "parts.jsonl", "--json"
        )
    assert json.loads(done.stdout)["resumed_steps"] == 30
    assert losses_in(tmp_path / "parts.jsonl") == losses_in(tmp_path / "whole.jsonl")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx")


def test_a_run_survives_being_killed_again_and_again(binary, ortrain, tmp_path):
    """It saves after every step, so most kills land within a save."""
    save_network(tmp_path, dropout=0.2)
    flags = ["--steps", 400, "--warmup", "10%", "--schedule", "cosine"]
    ortrain(*JOB, *flags, "-o", "whole.onnx", "--metrics", "whole.jsonl")
    for steps in (3, 20, 45, 70):
        process = start(binary, tmp_path, *flags, "--save-every", 1)
        wait_for_steps(tmp_path / "m.jsonl", steps, process)
        process.kill()
        process.communicate()
    ortrain(*JOB, *SAVING, *flags, "--save-every", 400, "--metrics", "m.jsonl", "-o", "parts.onnx")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx")
    assert losses_in(tmp_path / "m.jsonl") == losses_in(tmp_path / "whole.jsonl")
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == [".lock", "checkpoint.safetensors"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_a_second_run_keeps_out(number, binary, ortrain, tmp_path):
    save_network(tmp_path)
    process = start(binary, tmp_path, "--steps", 10**9, "--save-every", 10**9, "--threads", 1)
    try:
        wait_for_steps(tmp_path / "m.jsonl", 3, process)
        assert "another run is using saved" in ortrain(*JOB, *SAVING, status=2).stderr
        process.send_signal(number)
        assert "repeat the command" in process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 128 + number
    with safetensors.safe_open(tmp_path / FILE, "np") as file:
        assert (
            json.loads(file.metadata()["ortrain.manifest"])["step"]
            == events_in(tmp_path / "m.jsonl")[-1]["step"]
        )
    assert not (tmp_path / "model.trained.onnx").exists()


def test_another_run_is_refused_with_the_difference(ortrain, tmp_path):
    save_network(tmp_path)
    ortrain(*JOB, *SAVING, "--lr", 0.001, "-o", "out.onnx")
    saved = (tmp_path / FILE).read_bytes()
    np.savez(tmp_path / "other.npz", ids=integers(301, 50, 3, seed=1), labels=integers(5, 50))
    for flags, difference in {
        "--seed 1": "--seed is 1 now, but 0 in it",
        "--batch-size 4": "--batch-size is 4 now, but 8",
        "--data other.npz": "the data is 50 examples",
        "--optimizer sgd": "--optimizer is sgd now, but adamw",
        "--val-data other.npz --keep-best loss": "--keep-best is loss now, but none",
        "--freeze b1": "what is trained is 6 weights",
    }.items():
        assert difference in ortrain(*JOB, *SAVING, *flags.split(), status=2).stderr
    assert "the model is" in ortrain("run", "out.onnx", *JOB[2:], *SAVING, status=2).stderr
    save_network(tmp_path, dropout=0.1)
    assert "the model is" in ortrain(*JOB, *SAVING, status=2).stderr
    save_network(tmp_path)
    assert "add --resume" in ortrain(*JOB, "--checkpoint", "saved", status=2).stderr
    assert (tmp_path / FILE).read_bytes() == saved
    assert "--lr is 0.5 now, but 0.001 before" in ortrain(*JOB, *SAVING, "--lr", 0.5).stderr


def test_damage_anywhere_is_found(ortrain, tmp_path):
    save_network(tmp_path)
    ortrain(*JOB, *SAVING)
    saved = (tmp_path / FILE).read_bytes()
    step = saved.index(b'step\\":7') + 7
    for place in (0, step, len(saved) // 2, len(saved) - 1):
        (tmp_path / FILE).write_bytes(saved[:place] + bytes([saved[place] ^ 1]) + saved[place + 1 :])
        assert FILE in ortrain(*JOB, *SAVING, status=2).stderr
    (tmp_path / FILE).write_bytes(saved[:-100])
    assert FILE in ortrain(*JOB, *SAVING, status=2).stderr


def test_init_from_takes_weights_and_moments(ortrain, tmp_path):
    """Each batch is all the data, so starting afresh from a checkpoint is as good as resuming."""
    save_network(tmp_path, examples=8)
    job = [*JOB, "--lr", 0.001]
    ortrain(*job, "--steps", 6, "-o", "whole.onnx")
    ortrain(*job, *SAVING, "--steps", 4)
    ortrain(*job, "--init-from", "saved", "--steps", 2, "-o", "parts.onnx")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-6)


def test_init_from_takes_plain_weights_even_frozen_ones(ortrain, tmp_path):
    save_network(tmp_path)
    safetensors.numpy.save_file({"b1": normal(70, seed=3)}, tmp_path / "b1.safetensors")
    ortrain(*JOB, "--init-from", "b1.safetensors", "--freeze", "b1", "-o", "out.onnx")
    np.testing.assert_array_equal(weights_of(tmp_path / "out.onnx")["b1"], normal(70, seed=3))
    safetensors.numpy.save_file({"b1": normal(71)}, tmp_path / "b1.safetensors")
    assert "[71]" in ortrain(*JOB, "--init-from", "b1.safetensors", status=2).stderr
    assert "neither a checkpoint" in ortrain(*JOB, "--init-from", "data.npz", status=2).stderr


@pytest.mark.parametrize("model", ["model.onnx", "model.train.onnx"])
def test_files_of_version_1_still_open(model, ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1", tmp_path, dirs_exist_ok=True)
    flags = ["--data", "data.npz", "--batch-size", 7, "--epochs", 2, "--lr", 0.1]
    ortrain("run", "model.onnx", *flags, "-o", "whole.onnx")
    done = ortrain("run", model, *flags, *SAVING, "-o", "parts.onnx", "--json")
    assert json.loads(done.stdout)["resumed_steps"] == 2
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-5)
