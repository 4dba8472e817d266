"""No command destroys an earlier result, and no other program spoils a run by writing to its files."""

import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from small_models import assert_same_weights, integers, normal, save_model, wait_for_steps, weights_of

RUN = ["run", "model.onnx", "--data", "data.npz", "--lr", "0.01"]


def save_job(folder, external=True, seed=0, examples=64):
    """Large enough for its weights and arrays to be mapped, and `a` to be mapped into the arena."""
    weights = {"a": normal(512, 512, seed=seed) / 23, "b": normal(512, 4, seed=seed) / 23}
    path = folder / "model.onnx"
    save_model(path, "(float[n, 512] x) => (float[n, 4] y)", "h = MatMul(x, a)  y = MatMul(h, b)", **weights)
    if external:
        (folder / "weights.bin").write_bytes(b"")  # in place, since onnx appends
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    np.savez(folder / "data.npz", x=normal(examples, 512, seed=seed), labels=integers(4, examples, seed=seed))


def names_in(folder, pattern):
    return sorted(path.name for path in folder.glob(pattern))


def assert_holds(path, wanted):
    np.testing.assert_equal(weights_of(path), wanted)


@pytest.mark.parametrize("external", [False, True])
def test_earlier_results_move_aside_whole(external, ortrain, tmp_path):
    save_job(tmp_path, external)
    results = []
    for steps in (1, 2, 3):
        notes = ortrain(*RUN, "--steps", steps).stderr
        results.append(weights_of(tmp_path / "model.trained.onnx"))
    assert "model.trained.2.onnx" in notes
    models = ["model.trained.1.onnx", "model.trained.2.onnx", "model.trained.onnx"]
    for name, wanted in zip(models, results, strict=True):
        assert_holds(tmp_path / name, wanted)
    assert names_in(tmp_path, "*trained*") == sorted(models + [f"{name}.data" for name in models if external])


def test_concurrent_runs_each_keep_their_result(binary, ortrain, tmp_path):
    save_job(tmp_path)
    runs = [subprocess.Popen([binary, *RUN, "--steps", str(n)], cwd=tmp_path) for n in (1, 2, 3, 4)]
    assert [run.wait() for run in runs] == [0] * 4
    assert len({weights_of(path)["b"].tobytes() for path in tmp_path.glob("*.trained*.onnx")}) == 4


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
@pytest.mark.parametrize("output", [["-o", "model.trained.onnx"], []])
def test_a_kept_model_keeps_its_external_data(keep, output, ortrain, tmp_path):
    save_job(tmp_path)
    ortrain(*RUN, "--steps", 5, *output)
    wanted = weights_of(tmp_path / "model.trained.onnx")
    keep(tmp_path / "model.trained.onnx", tmp_path / "good.bak")
    for steps in (1, 2):
        ortrain(*RUN, "--steps", steps, *output)
    assert_holds(tmp_path / "good.bak", wanted)
    assert len(names_in(tmp_path, "*.data")) == len(names_in(tmp_path, "*trained*.onnx")) + 1


def test_a_model_that_is_written_many_times_leaves_no_orphans(ortrain, tmp_path):
    save_job(tmp_path)
    (tmp_path / "latest.onnx").symlink_to("out.onnx")
    for _ in range(2):
        ortrain(*RUN, "--val-data", "data.npz", "--keep-best", "loss", "--epochs", 4, "-o", "out.onnx")
    assert names_in(tmp_path, "*out*") == ["out.onnx", "out.onnx.data"]


def test_build_grad_replaces_only_what_it_can_make_again(ortrain, tmp_path):
    save_job(tmp_path, external=False)
    ortrain("build-grad", "model.onnx")
    ortrain("build-grad", "model.onnx", "--freeze", "a")
    assert names_in(tmp_path, "*train*") == ["model.train.onnx"]

    graph = onnx.load(tmp_path / "model.train.onnx")
    b = next(tensor for tensor in graph.graph.initializer if tensor.name == "b")
    b.raw_data = normal(512, 4, seed=9).tobytes()
    onnx.save(graph, tmp_path / "model.train.onnx")
    assert "model.train.1.onnx" in ortrain("build-grad", "model.onnx").stderr
    assert onnx.load(tmp_path / "model.train.1.onnx") == graph


def test_build_grad_keeps_a_checkpoint_that_onnx_runtime_saved(ortrain, tmp_path):
    save_job(tmp_path, external=False)
    ortrain("build-grad", "model.onnx", "--format", "ort-artifacts")
    (tmp_path / "model.artifacts/checkpoint").write_text("hours of training")
    ortrain("build-grad", "model.onnx", "--format", "ort-artifacts")
    assert (tmp_path / "model.1.artifacts/checkpoint").read_text() == "hours of training"


def truncate_all(folder):
    for name in ("model.onnx", "weights.bin", "data.npz"):
        (folder / name).write_bytes(b"")


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("spoil", ["rewrite", "truncate"])
def test_inputs_may_change_during_a_run(spoil, external, binary, ortrain, tmp_path):
    save_job(tmp_path, external)
    job = [*RUN, "--freeze", "a", "--steps", "1200", "--threads", "1"]
    ortrain(*job, "-o", "wanted.onnx")

    # The run cannot end before its metrics have been read, since they are more than a pipe holds.
    os.mkfifo(tmp_path / "metrics")
    command = [binary, *job, "-o", "out.onnx", "--metrics", "metrics"]
    with subprocess.Popen(command, cwd=tmp_path) as process, open(tmp_path / "metrics") as metrics:
        metrics.readline()
        save_job(tmp_path, external, seed=1) if spoil == "rewrite" else truncate_all(tmp_path)
        metrics.read()
    assert process.returncode == 0
    assert_same_weights(tmp_path / "out.onnx", tmp_path / "wanted.onnx")


@pytest.mark.parametrize("spoil", ["rewrite", "truncate"])
def test_a_changed_file_without_a_snapshot_is_named(spoil, binary, tmp_path):
    """A run on synthetic data has no result to protect, and so takes no snapshots."""
    save_job(tmp_path)
    command = [binary, "run", "model.onnx", "--freeze", "a", "--steps", "1000000000", "--metrics", "metrics"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_steps(tmp_path / "metrics", 2, process)
            with open(tmp_path / "weights.bin", "r+b") as weights:
                weights.write(bytes(4096)) if spoil == "rewrite" else weights.truncate(0)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 2
    assert "weights.bin was rewritten" in errors
