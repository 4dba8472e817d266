"""Threads that outnumber their cores cost little, and change no result."""

import os
import resource
import subprocess

import numpy as np
from small_models import assert_same_weights, integers, normal, save_model


def test_threads_without_a_core_of_their_own_waste_no_time(binary, tmp_path):
    weights = {"a": normal(256, 512) / 16, "b": normal(512, 10) / 23}
    nodes = "z = MatMul(x, a)  h = Relu(z)  y = MatMul(h, b)"
    save_model(tmp_path / "model.onnx", "(float[n, 256] x) => (float[n, 10] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=normal(64, 256), labels=integers(10, 64))
    cores = os.sched_getaffinity(0)

    def cpu_seconds(threads, cores, output):
        flags = [
            "--data",
            "data.npz",
            "--lr",
            "0.001",
            "--steps",
            "500",
            "--threads",
            str(threads),
            "-o",
            output,
        ]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [binary, "run", "model.onnx", *flags],
            cwd=tmp_path,
            check=True,
            timeout=300,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    assert cpu_seconds(4, {min(cores)}, "crowded.onnx") < 2 * cpu_seconds(1, {min(cores)}, "alone.onnx")
    cpu_seconds(4, cores, "free.onnx")
    assert_same_weights(tmp_path / "crowded.onnx", tmp_path / "free.onnx")
