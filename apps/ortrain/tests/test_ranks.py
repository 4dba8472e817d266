"""Real MPI ranks on this machine, against one process."""

import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import bf16_sums
import numpy as np
import pytest
import safetensors.numpy
from launchers import PIPES, is_mpich, on_request, on_this_machine
from PIL import Image
from small_models import (
    assert_close,
    assert_same_weights,
    events_in,
    integers,
    losses_in,
    normal,
    save_model,
    save_network,
    wait_for_steps,
    weights_of,
)

JOB = ["run", "model.onnx", "--data", "data.npz", "--batch-size", "16"]


@pytest.fixture
def launch(binary, tmp_path):
    """Starts ranks in the test's folder, one for each list of arguments."""
    started = []

    def start(*ranks, options=()):
        words = itertools.chain(*([":", "-n", 1, binary, *arguments] for arguments in ranks))
        command = [*on_this_machine(), *options, *map(str, list(words)[1:])]
        started.append(subprocess.Popen(command, cwd=tmp_path, **PIPES))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(process, status=0):
    out, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return out, errors


def ranks_of(metrics):
    """The processes that run with that file among their arguments."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if words[0].endswith(b"/ortrain") and bytes(metrics) in words:
            found.append(int(folder.name))
    return sorted(found)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (2, ""),
        (3, "--bucket-size 1KiB --class-weights 1,2,0,4,5 --no-decay-1d"),
        (3, "--shard-optimizer --clip-norm 0.1"),
        (2, "--shard-optimizer --optimizer lamb --accumulate 3"),
        (4, "--shard-optimizer --optimizer adam --val-split 0.3"),
    ],
)
def test_ranks_give_the_result_of_one_process(ranks, flags, launch, ortrain, tmp_path):
    """With dropout, ignored labels, uneven shares, and a last batch that leaves ranks without an example."""
    save_network(tmp_path, dropout=0.3, ignored=20)
    job = [*JOB, "--epochs", 2, "--eps", 1e-3, "--json", *flags.split()]
    alone = json.loads(ortrain(*job, "-o", "one.onnx", "--metrics", "one.jsonl").stdout)
    out, errors = finish(launch(*[[*job, "-o", "all.onnx", "--metrics", "all.jsonl"]] * ranks))
    assert json.loads(out)["ranks"] == ranks
    assert json.loads(out)["eval"] == pytest.approx(alone["eval"], rel=1e-5)
    assert errors.count("training 7 of 7") == 1
    assert_close(losses_in(tmp_path / "all.jsonl"), losses_in(tmp_path / "one.jsonl"))
    assert_same_weights(tmp_path / "all.onnx", tmp_path / "one.onnx", 1e-6)


def test_ranks_join_where_the_launcher_does_not_say_how_many_they_are(launch, tmp_path):
    if not is_mpich():
        pytest.skip("only MPICH's launcher has -pmi-port")
    save_network(tmp_path)
    out, _ = finish(launch(*[[*JOB, "--json"]] * 2, options=["-pmi-port"]))
    assert json.loads(out)["ranks"] == 2


def run_with(variables, binary, folder):
    return subprocess.run([binary, *JOB], cwd=folder, env=os.environ | variables, timeout=120, **PIPES)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"WORLD_SIZE": "2", "RANK": "0"}, "WORLD_SIZE shows a launcher whose processes ortrain cannot join"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NUM_TASKS shows a launcher"),
        ({"PALS_RANKID": "0"}, "PALS_RANKID shows a launcher"),
        ({"PMI_SIZE": "2", "ORTRAIN_MPI_LIBRARY": "absent.so"}, "cannot load MPI: absent.so"),
        ({"PMI_SIZE": "2", "ORTRAIN_MPI_LIBRARY": "libm.so.6"}, "the ABI of neither MPICH nor Open MPI"),
    ],
)
def test_a_launcher_that_cannot_be_joined_gets_a_message(variables, cause, binary, tmp_path):
    save_network(tmp_path)
    done = run_with(variables, binary, tmp_path)
    assert (done.returncode, cause in done.stderr) == (3, True), done.stderr
    assert not (tmp_path / "model.trained.onnx").exists()


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "variables",
    [{"PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}, {"PMI_SIZE": "2"}, {"PMI_SIZE": "2", "PMI_FD": "99"}],
)
def test_a_launcher_that_mpi_cannot_reach_gets_a_message(variables, binary, tmp_path):
    """Depending on the machine, the library is missing, gives up, or finds itself alone."""
    save_network(tmp_path)
    done = run_with(variables, binary, tmp_path)
    assert done.returncode != 0
    assert "start the ranks with the mpiexec of MPICH or Open MPI" in done.stderr
    assert not (tmp_path / "model.trained.onnx").exists()


def test_a_launch_of_one_process_loads_no_mpi(binary, tmp_path):
    save_network(tmp_path)
    variables = {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1", "ORTRAIN_MPI_LIBRARY": "absent.so"}
    assert "wrote" in run_with(variables, binary, tmp_path).stdout


@pytest.mark.parametrize(("flags", "status"), [(["-o", "out.onnx"], 2), ([], 0)])
def test_copies_that_no_launcher_announced_notice_each_other(flags, status, binary, ortrain, tmp_path):
    save_network(tmp_path)
    command = [binary, *JOB, *flags, "--steps", str(10**9), "--threads", "1", "--metrics", "m.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path, **PIPES) as first:
        try:
            wait_for_steps(tmp_path / "m.jsonl", 1, first)
            assert "another run is going to write" in ortrain(*JOB, *flags, status=status).stderr
            assert "another run" not in ortrain(*JOB, "-o", "other.onnx").stderr
        finally:
            first.kill()
    assert "another run" not in ortrain(*JOB, *flags).stderr


@pytest.mark.parametrize("flags", [[], ["--shard-optimizer"]])
def test_gradients_travel_as_bf16(flags, launch, tmp_path):
    """Three ranks, among which neither the examples nor the weights divide evenly."""
    bf16_sums.save_problem(tmp_path)
    finish(launch(*[[*bf16_sums.ONE_STEP, *flags]] * 3))
    bf16_sums.check_step(tmp_path, 3)


def test_an_overflow_on_one_rank_skips_the_step_on_all(launch, ortrain, tmp_path):
    save_network(tmp_path)
    job = [*JOB, "--steps", 14, "--precision", "fp16", "--loss-weight", 1000, "--shard-optimizer"]
    finish(launch(*[[*job, "--metrics", "all.jsonl"]] * 2))
    ortrain(*job, "--metrics", "one.jsonl")
    skipped = [event["skipped"] for event in events_in(tmp_path / "all.jsonl")]
    assert skipped == [event["skipped"] for event in events_in(tmp_path / "one.jsonl")]
    assert set(skipped) == {True, False}


def test_running_statistics_are_the_mean_over_the_ranks(launch, tmp_path):
    x = normal(9, 3)
    nodes = "y, mean2, var2 = BatchNormalization<training_mode = 1>(x, scale, bias, mean, var)"
    weights = {
        "scale": normal(3),
        "bias": normal(3, seed=1),
        "mean": np.zeros(3, "f4"),
        "var": np.ones(3, "f4"),
    }
    save_model(tmp_path / "model.onnx", "(float[n, 3] x) => (float[n, 3] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=x, labels=integers(3, 9))
    finish(launch(*[[*JOB, "-o", "out.onnx"]] * 2))
    assert_close(weights_of(tmp_path / "out.onnx")["mean"], 0.1 * x.mean(0))


def test_a_checkpoint_serves_any_number_of_ranks(launch, ortrain, tmp_path):
    save_network(tmp_path)
    ortrain(*JOB, "--lr", 1e-3, "--eps", 1e-3, "--steps", 9, "-o", "whole.onnx")
    job = [*JOB, "--eps", 1e-3, "--checkpoint", "saved", "--resume", "--shard-optimizer", "-o", "parts.onnx"]
    job += ["--lr", 1e-3]
    finish(launch(*[[*job, "--steps", 3]] * 3))
    ortrain(*job, "--steps", 6)
    finish(launch(*[[*job, "--steps", 9]] * 2))
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx", 1e-6)


def test_ranks_choose_the_recipe_of_one_process(launch, ortrain, tmp_path):
    save_network(tmp_path)
    alone = json.loads(ortrain(*JOB, "--json").stdout)["recipe"]
    together, _ = finish(launch(*[[*JOB, "--json", "--shard-optimizer"]] * 2))
    assert json.loads(together)["recipe"] == alone


def test_ranks_that_differ_say_how(launch, tmp_path):
    save_network(tmp_path)
    np.savez(tmp_path / "less.npz", ids=integers(301, 40, 3), labels=integers(5, 40))
    _, errors = finish(launch(JOB, [*JOB, "--lr", 0.5, "--data", "less.npz"]), 2)
    assert "--lr is none on rank 0, but 0.5 on rank 1" in errors
    assert "the data is 50 examples" in errors
    assert errors.count("the ranks differ") == 1


def test_ranks_must_start_from_the_same_weights(launch, tmp_path):
    save_network(tmp_path)
    for seed in (1, 2):
        safetensors.numpy.save_file({"b1": normal(70, seed=seed)}, tmp_path / f"{seed}.safetensors")
    _, errors = finish(launch(*([*JOB, "--init-from", f"{seed}.safetensors"] for seed in (1, 2))), 2)
    assert "--init-from is 1 tensor" in errors


def test_bad_data_on_one_rank_ends_all_with_its_cause(launch, tmp_path):
    save_network(tmp_path)
    np.savez(tmp_path / "bad.npz", ids=integers(301, 50, 3), labels=np.arange(50))
    _, errors = finish(launch(JOB, [*JOB, "--data", "bad.npz"]), 2)
    assert "rank 1: bad.npz" in errors
    assert "row 5" in errors


def test_a_picture_that_goes_bad_in_the_middle_ends_all(launch, tmp_path):
    nodes = "f = Flatten(x)  y = MatMul(f, w)"
    save_model(tmp_path / "model.onnx", "(float[n, 1, 4, 4] x) => (float[n, 2] y)", nodes, w=normal(16, 2))
    for number in range(8):
        (tmp_path / f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 30 * number).save(tmp_path / f"pictures/{number % 2}/{number}.png")
    process = launch(
        *[["run", "model.onnx", "--data", "pictures", "--steps", 10**9, "--metrics", "m.jsonl"]] * 2
    )
    wait_for_steps(tmp_path / "m.jsonl", 3, process)
    (tmp_path / "pictures/1/3.png").unlink()
    assert "3.png" in finish(process, 2)[1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_rank_that_is_killed_ends_the_job_and_leaves_a_whole_checkpoint(number, launch, ortrain, tmp_path):
    save_network(tmp_path)
    metrics = tmp_path / "m.jsonl"
    job = [*JOB, "--checkpoint", "saved", "--resume", "--save-every", 1, "--shard-optimizer"]
    process = launch(*[[*job, "--steps", 10**9, "--metrics", metrics]] * 2)
    wait_for_steps(metrics, 5, process)
    os.kill(ranks_of(metrics)[-1], number)
    out, errors = process.communicate(timeout=30)
    assert process.returncode != 0
    assert ("Killed" if number == signal.SIGKILL else "repeat the command") in out + errors
    assert not ranks_of(metrics)
    steps = metrics.read_text().count("\n") + 1
    assert json.loads(ortrain(*job, "--steps", steps, "--json").stdout)["resumed_steps"] >= 4


@pytest.mark.unsanitized
def test_the_others_name_a_rank_that_stops_answering(launch, tmp_path):
    save_network(tmp_path)
    metrics = tmp_path / "m.jsonl"
    process = launch(*[[*JOB, "--steps", 10**9, "--metrics", metrics, "--rank-timeout", 2]] * 3)
    wait_for_steps(metrics, 5, process)
    variables = {pid: Path(f"/proc/{pid}/environ").read_bytes().split(b"\0") for pid in ranks_of(metrics)}
    (stopped,) = (pid for pid in variables if {b"PMI_RANK=1", b"PMIX_RANK=1"} & set(variables[pid]))
    os.kill(stopped, signal.SIGSTOP)
    errors = finish(process, 1)[1]
    for rank in (0, 2):
        assert f"error: rank {rank}: no answer from rank 1 for 2 s" in errors


@pytest.mark.unsanitized
@pytest.mark.parametrize("seconds", [3, pytest.param(12, marks=on_request)])
def test_a_slow_rank_is_waited_for(seconds, launch, tmp_path):
    """The first rank is held up until its --metrics are read. 12 s would be enough to count as stuck."""
    save_network(tmp_path)
    os.mkfifo(tmp_path / "m.jsonl")
    process = launch(*[[*JOB, "--metrics", "m.jsonl", "--rank-timeout", 2]] * 2)
    time.sleep(seconds + 0.5)
    assert process.poll() is None, process.communicate()
    assert len(events_in(tmp_path / "m.jsonl")) == 4
    finish(process)


@on_request
def test_a_job_may_be_suspended_for_longer_than_the_timeout(launch, tmp_path):
    save_network(tmp_path)
    metrics = tmp_path / "m.jsonl"
    process = launch(*[[*JOB, "--steps", 10**9, "--metrics", metrics, "--rank-timeout", 2]] * 2)
    wait_for_steps(metrics, 5, process)
    for number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGTERM):
        for pid in ranks_of(metrics):
            os.kill(pid, number)
        time.sleep(3)
    errors = process.communicate(timeout=30)[1]
    assert "interrupted, and saved step" in errors
    assert "no answer" not in errors


def save_tower(path, layers=6):
    nodes = " ".join(f"z{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(z{i})" for i in range(layers))
    weights = {f"w{i}": normal(128, 128, seed=i) for i in range(layers)}
    save_model(path, f"(float[n, 128] x0) => (float[n, 128] x{layers})", nodes, **weights)


def test_buckets_are_made_in_place_and_overlap_the_backward_pass(ortrain, tmp_path):
    save_tower(tmp_path / "model.onnx")
    plan = json.loads(ortrain("plan", "model.onnx", "--ranks", 4, "--bucket-size", "128KiB", "--json").stdout)
    assert plan["batch_size"] == 8
    assert [(bucket["tensors"], bucket["bytes"]) for bucket in plan["buckets"]] == [(2, 128 << 10)] * 3
    assert plan["sent_bytes"] == 2 * 6 * (64 << 10) * 3 // 4
    for bucket, group in zip(plan["buckets"][:2], plan["groups"], strict=False):
        assert bucket["end"] - bucket["start"] > 4
        assert {plan["buffers"][index]["kind"] for index in group} == {"gradient"}
    for bucket in plan["buckets"]:
        live = [plan["buffers"][group[0]] for group in plan["groups"]]
        assert any(block["start"] <= bucket["start"] and bucket["end"] <= block["end"] for block in live)


@pytest.mark.parametrize(("flags", "share"), [([], 1 / 2), (["--shard-optimizer"], 3 / 4)])
def test_bf16_halves_what_gradients_send(flags, share, ortrain, tmp_path):
    """Sharded weights still come back as float32."""
    save_tower(tmp_path / "model.onnx")
    job = ["plan", "model.onnx", "--lr", 0.1, "--ranks", 4, "--reduce-dtype", "bf16", *flags]
    plan = json.loads(ortrain(*job, "--json").stdout)
    assert plan["sent_bytes"] == share * 2 * 6 * (64 << 10) * 3 // 4


def test_sharding_divides_the_optimizer_state(ortrain, tmp_path):
    save_tower(tmp_path / "model.onnx")
    plan = json.loads(ortrain("plan", "model.onnx", "--ranks", 4, "--shard-optimizer", "--json").stdout)
    state = sum(block["size"] for block in plan["buffers"] if block["kind"] == "optimizer_state")
    assert state == 2 * 6 * (64 << 10) // 4
