"""Trains from `build-grad --format ort-artifacts` with onnxruntime-training, and compares with `ortrain run`.

Each row gives the largest difference between the two programs' losses, relative to the first loss.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from exporting import export
from onnxruntime.training import api, artifacts
from torch import nn
from workloads import Batch, Logits, perceptron, vectors

ORTRAIN = os.environ.get("ORTRAIN", str(Path(__file__).resolve().parents[2] / "build/bin/ortrain"))
STEPS = 10
RATES = {"adamw": 1e-3, "sgd": 1e-2}
TOLERANCE = 1e-4


class Case(NamedTuple):
    make_model: Callable[[], nn.Module]
    make_batch: Callable[[], Batch]


def bert() -> nn.Module:
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=1000, **sizes)
    return Logits(transformers.BertForSequenceClassification(config)).eval()


def sentences() -> Batch:
    mask = torch.arange(32) < torch.randint(16, 33, (8, 1))
    tokens = torch.randint(1000, (8, 32))
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": torch.randint(2, (8,))}


def convnet() -> nn.Module:
    """With batch statistics, and an activation that onnxruntime has no gradient for."""
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ELU()),
        *(nn.Conv2d(8, 16, 3, stride=2), nn.GroupNorm(4, 16), nn.Hardswish()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)),
    ).train()


def images() -> Batch:
    return {"x": torch.randn(8, 3, 16, 16), "labels": torch.randint(5, (8,))}


CASES = {"mlp": Case(perceptron, vectors), "bert": Case(bert, sentences), "convnet": Case(convnet, images)}


def write_case(case: Case, folder: Path) -> None:
    torch.manual_seed(0)
    model, batch = case.make_model(), case.make_batch()
    np.savez(folder / "batch.npz", **{name: value.numpy() for name, value in batch.items()})
    (folder / "parameters").write_text("\n".join(name for name, _ in model.named_parameters()))
    del batch["labels"]
    export(model, batch, folder / "model.onnx", {0: "batch"})


def verdict_of_its_builder(folder: Path) -> str:
    model = onnx.load(folder / "model.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    try:
        artifacts.generate_artifacts(
            model,
            requires_grad=sorted(stored.intersection((folder / "parameters").read_text().split())),
            loss=artifacts.LossType.CrossEntropyLoss,
            artifact_directory=folder,
        )
    except RuntimeError as error:
        missing = re.search(r"gradient builder has not been registered: (\w+)", str(error))
        return f"no gradient for {missing[1]}" if missing else "fails"
    return "accepts it"


def ortrain(folder: Path, words: str) -> str:
    done = subprocess.run([ORTRAIN, *words.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def score(folder: Path, model: str) -> float:
    return float(json.loads(ortrain(folder, f"eval {model} --data batch.npz --json"))["loss"])


def run_ortrain(folder: Path, optimizer: str, steps: int, flags: str = "") -> list[float]:
    """The loss of each step, then that of the trained model."""
    flags += f" --optimizer {optimizer} --lr {RATES[optimizer]} --steps {steps} --batch-size 64"
    ortrain(folder, f"run model.onnx --data batch.npz --metrics log -o ours.onnx {flags}")
    losses = [json.loads(line)["loss"] for line in (folder / "log").read_text().splitlines()]
    return [*losses, score(folder, "ours.onnx")]


def run_onnxruntime(folder: Path, optimizer: str) -> list[float]:
    """The same. It leaves the checkpoint `halfway`, and the model for inference `theirs.onnx`."""
    ortrain(folder, f"build-grad model.onnx --format ort-artifacts --optimizer {optimizer} -o out")
    out = folder / "out"
    state = api.CheckpointState.load_checkpoint(out / "checkpoint")
    module = api.Module(out / "training_model.onnx", state, out / "eval_model.onnx")
    updater = api.Optimizer(out / "optimizer_model.onnx", module)
    updater.set_learning_rate(RATES[optimizer])
    batch = list(np.load(folder / "batch.npz").values())
    losses = []
    for step in range(STEPS):
        if step == STEPS // 2:
            api.CheckpointState.save_checkpoint(state, folder / "halfway", True)
        module.lazy_reset_grad()
        losses.append(float(module(*batch)))
        updater.step()
    module.eval()
    losses.append(float(module(*batch)))
    module.export_model_for_inferencing(folder / "theirs.onnx", ["output"])
    return losses


def difference(ours: list[float], theirs: list[float], first_loss: float) -> float:
    return max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / first_loss


def compare(name: str, folder: Path) -> bool:
    write_case(CASES[name], folder)
    verdict = verdict_of_its_builder(folder)
    agrees = True
    for optimizer in RATES:
        ours, theirs = run_ortrain(folder, optimizer, STEPS), run_onnxruntime(folder, optimizer)
        resumed = run_ortrain(folder, optimizer, STEPS - STEPS // 2, "--init-from halfway")
        differences = [
            difference(ours, theirs, ours[0]),
            difference(ours[-1:], [score(folder, "theirs.onnx")], ours[0]),
            difference(resumed, theirs[STEPS // 2 :], ours[0]),
        ]
        cells = [
            name,
            verdict,
            optimizer,
            f"{ours[0]:.4f} to {ours[-2]:.4f}",
            *map("{:.0e}".format, differences),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        agrees &= all(found <= TOLERANCE for found in differences)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-onnxruntime", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().only
    onnxruntime.set_default_logger_severity(3)
    print("| Model | Its own builder | Optimizer | Loss | Training | Its export | `--init-from` |")
    print("|---" * 7 + "|")
    failed = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            if not compare(name, Path(folder)):
                failed.append(name)
    if failed:
        sys.exit(f"the losses differ by more than {TOLERANCE} on {', '.join(failed)}")


if __name__ == "__main__":
    main()
