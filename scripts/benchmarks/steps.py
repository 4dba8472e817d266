"""The median time of an AdamW step, and the peak memory, of ortrain and its peers.

Each contestant runs in a process of its own, one after the other. A peer's memory is what its process grew by
after its imports, and ortrain's is its whole process. gpu_race.py is for GPUs.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import onnx
import torch
from exporting import export
from workloads import WORKLOADS, WithLoss, Workload, add_lora

ORTRAIN = os.environ.get("ORTRAIN", str(Path(__file__).resolve().parents[2] / "build/bin/ortrain"))
PEERS = ["eager", "compile", "onnxruntime"]
RATE = 1e-5
WARM_UP_STEPS = 2


class Result(NamedTuple):
    ms: float
    mib: float
    first_loss: float


def run_ortrain(workload: Workload, folder: Path, precision: str) -> Result:
    model, batch = workload.make()
    export(model, {name: value for name, value in batch.items() if name != "labels"}, folder / "model.onnx")
    np.savez(folder / "batch.npz", **{name: value.numpy() for name, value in batch.items()})
    job = ["model.onnx", "--data", "batch.npz", "--json", *workload.flags(), "--precision", precision]
    flags = f"--steps {workload.steps} --lr {RATE} --metrics log"
    done = subprocess.run([ORTRAIN, "run", *job, *flags.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    steps = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    peak = json.loads(done.stdout)["measured_bytes"]
    return Result(median(step["step_ms"] for step in steps[WARM_UP_STEPS:]), peak / 2**20, steps[0]["loss"])


def pytorch_step(workload: Workload, compiled: bool, precision: str) -> Callable[[], float]:
    model, batch = workload.make()
    if workload.lora_rank:
        add_lora(model, workload.lora_rank)
    if workload.has_batch_norm:
        model = model.to(memory_format=torch.channels_last)
        batch["x"] = batch["x"].contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=RATE, fused=True)
    loss_of = torch.compile(WithLoss(model)) if compiled else WithLoss(model)

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = loss_of(*batch.values())
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def build_onnxruntime_artifacts(workload: Workload, folder: Path) -> None:
    from onnxruntime.training import artifacts

    model, batch = workload.make()
    whole = WithLoss(model).train(workload.has_batch_norm)
    export(whole, batch, folder / "with_loss.onnx")
    graph = onnx.load(folder / "with_loss.onnx")
    for node in graph.graph.node:  # its gradient builder needs these optional outputs
        if node.op_type == "SoftmaxCrossEntropyLoss":
            node.output.append("log_probabilities")
        elif node.op_type == "LayerNormalization":
            node.output.extend([f"{node.output[0]}_mean", f"{node.output[0]}_inverse_deviation"])
    parameters = {name for name, _ in whole.named_parameters()}
    stored = [tensor.name for tensor in graph.graph.initializer]
    artifacts.generate_artifacts(
        graph,
        requires_grad=[name for name in stored if name in parameters],
        frozen_params=[name for name in stored if name not in parameters],
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )


def onnxruntime_step(folder: Path) -> Callable[[], float]:
    from onnxruntime.training import api

    module = api.Module(
        folder / "training_model.onnx", api.CheckpointState.load_checkpoint(folder / "checkpoint")
    )
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(RATE)
    batch = list(np.load(folder / "batch.npz").values())

    def step() -> float:
        module.lazy_reset_grad()
        loss = module(*batch)
        optimizer.step()
        return float(loss)

    return step


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(peer: str, workload: Workload, folder: Path, precision: str) -> Result:
    torch.set_flush_denormal(True)  # as ortrain does; its threads start later, and inherit it
    idle = resident_mib("VmRSS")
    step = (
        onnxruntime_step(folder)
        if peer == "onnxruntime"
        else pytorch_step(workload, peer == "compile", precision)
    )
    losses, seconds = [], []
    for _ in range(workload.steps):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    return Result(1e3 * median(seconds[WARM_UP_STEPS:]), resident_mib("VmHWM") - idle, losses[0])


def run_peer(peer: str, name: str, folder: Path, precision: str) -> Result | None:
    """Nothing, with the reason on stderr, where it cannot train the model."""
    if peer == "onnxruntime" and WORKLOADS[name].lora_rank:
        return None
    for task in ["artifacts", peer] if peer == "onnxruntime" else [peer]:
        flags = ["--task", task, "--folder", str(folder), "--only", name, "--precision", precision]
        done = subprocess.run([sys.executable, __file__, *flags], capture_output=True, text=True)
        if done.returncode != 0:
            print(f"{peer} fails on {name}: {done.stderr.strip()[-300:]}", file=sys.stderr)
            return None
    return Result(*json.loads(done.stdout.splitlines()[-1]))


def compare(name: str, peers: list[str], precision: str) -> float | None:
    """Prints a row, and returns how many times as fast as the better PyTorch ortrain is."""
    with tempfile.TemporaryDirectory() as folder:
        ours = run_ortrain(WORKLOADS[name], Path(folder), precision)
        results = {peer: run_peer(peer, name, Path(folder), precision) for peer in peers}
    for peer, result in results.items():
        if result and not np.isclose(
            result.first_loss, ours.first_loss, rtol=1e-4 if precision == "fp32" else 1e-2
        ):
            sys.exit(
                f"{peer} starts {name} at a loss of {result.first_loss}, and ortrain at {ours.first_loss}"
            )
    cells = [
        f"{r.ms:,.{2 if r.ms < 10 else 0}f} ms, {r.mib:,.0f} MiB" if r else "none"
        for r in [ours, *results.values()]
    ]
    pytorch = [result.ms for peer, result in results.items() if result and peer != "onnxruntime"]
    ratio = min(pytorch) / ours.ms if pytorch else None
    print(f"| {name} | {' | '.join(cells)} | {f'{ratio:.2f}' if ratio else ''} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--precision", choices=["fp32", "bf16"], default="fp32", help="onnxruntime has only fp32"
    )
    parser.add_argument("--task", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    precision = options.precision
    if options.task == "artifacts":
        build_onnxruntime_artifacts(WORKLOADS[options.only[0]], options.folder)
    elif options.task:
        print(json.dumps(measure(options.task, WORKLOADS[options.only[0]], options.folder, precision)))
    else:
        peers = [peer for peer in options.peers if peer != "onnxruntime" or precision == "fp32"]
        print(f"| workload | {' | '.join(['ortrain', *peers])} | speed over PyTorch |")
        print("|---" * (len(peers) + 3) + "|")
        if ratios := [ratio for name in options.only if (ratio := compare(name, peers, precision))]:
            print(f"\ngeometric mean: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
