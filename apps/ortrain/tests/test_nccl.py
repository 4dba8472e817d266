"""NCCL's faults and bfloat16 sums, between two ranks on the emulation of docs/gpu.md."""

import os
import subprocess
import time

import bf16_sums
import pytest
from conftest import ROOT
from launchers import PIPES, on_request, on_this_machine
from small_models import events_in

pytestmark = pytest.mark.unsanitized

ONE_STEP = [*bf16_sums.ONE_STEP, "--provider", "cuda"]
MANY_STEPS = [*ONE_STEP, "--steps", 100, "--lr", 1e-6, "--metrics", "m.jsonl"]


@pytest.fixture
def start(binary, tmp_path):
    """Starts two ranks. The keywords are the EMULATED_GPU_ settings."""
    for needed in ("lib/ortrain/libortrain_nccl.so", "emulation/libortrain_emulation.so"):
        if not (binary.parents[1] / needed).exists():
            pytest.skip(f"{needed} was not built")
    bf16_sums.save_problem(tmp_path)
    started = []

    def start_ranks(*arguments, **settings):
        command = [ROOT / "scripts/with-emulated-gpu", *on_this_machine(), "-n", 2, binary, *arguments]
        environment = {f"EMULATED_GPU_{name.upper()}": str(value) for name, value in settings.items()}
        environment = os.environ | environment | {"TMPDIR": str(tmp_path)}
        started.append(subprocess.Popen(map(str, command), cwd=tmp_path, env=environment, **PIPES))
        return started[-1]

    yield start_ranks
    for process in started:
        process.kill()


def errors_of(process, status):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == status, errors
    assert "emulated GPU:" not in errors
    return errors


@pytest.mark.parametrize("flags", [[], ["--shard-optimizer"]])
def test_gradients_travel_as_bf16(flags, start, tmp_path):
    errors_of(start(*ONE_STEP, *flags), 0)
    bf16_sums.check_step(tmp_path, 2)


def test_an_asynchronous_error_on_one_rank_ends_all(start, tmp_path):
    """Each step has two collectives, so the fifth is in the third."""
    errors = errors_of(start(*MANY_STEPS, nccl_cut=5, nccl_error_rank=1), 1)
    assert time.time() - (tmp_path / "m.jsonl").stat().st_mtime < 5
    assert "error: rank 1: NCCL failed: the emulated network is down" in errors
    assert len(events_in(tmp_path / "m.jsonl")) == 2
    assert not (tmp_path / "out.onnx").exists()


@on_request
def test_a_collective_that_is_stuck_without_an_error_ends_all(start, tmp_path):
    errors = errors_of(start(*MANY_STEPS, "--rank-timeout", 1, nccl_cut=5), 1)
    assert 4 < time.time() - (tmp_path / "m.jsonl").stat().st_mtime < 10
    for rank in (0, 1):
        assert f"rank {rank}: all ranks have waited 5 s for a collective that does not end" in errors


@on_request
def test_a_gpu_may_wait_any_time_in_a_collective_for_a_slow_one(start, tmp_path):
    began = time.monotonic()
    errors_of(start(*ONE_STEP, "--rank-timeout", 1, lag=2500), 0)
    assert time.monotonic() - began > 8
    bf16_sums.check_step(tmp_path, 2)
