"""The census of a training step with AdamW, for models and batches that fill a GPU. Nothing is timed."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from exporting import export
from torch import nn
from workloads import Batch, Logits, gpt2, llama

ROOT = Path(__file__).parents[2]
MODELS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "ortrain/census")


@dataclass(frozen=True)
class Job:
    make_model: Callable[[], nn.Module]
    make_batch: Callable[[int], Batch]  # of so many examples
    batch_size: int
    trains: bool = True  # with batch statistics and dropout
    loss: str = "cross-entropy"


def images(count: int) -> Batch:
    return {"x": torch.zeros(count, 3, 224, 224), "labels": torch.zeros(count, dtype=torch.long)}


def text(length: int, count: int) -> Batch:
    return {
        "input_ids": torch.randint(30000, (count, length)),
        "attention_mask": torch.ones(count, length, dtype=torch.long),
    }


def sentences(count: int) -> Batch:
    return text(512, count) | {"labels": torch.zeros(count, dtype=torch.long)}


def bert() -> nn.Module:
    return Logits(transformers.BertForSequenceClassification(transformers.BertConfig()))


JOBS = {
    "gpt2": Job(gpt2, partial(text, 1024), 8, trains=False, loss="causal-lm"),
    "smollm2": Job(llama, partial(text, 2048), 8, trains=False, loss="causal-lm"),
    "bert-dropout": Job(bert, sentences, 32),
    "resnet50": Job(torchvision.models.resnet50, images, 256),
    "mobilenet-v2": Job(torchvision.models.mobilenet_v2, images, 256),
    "convnext-tiny": Job(partial(torchvision.models.convnext_tiny, stochastic_depth_prob=0), images, 256),
}


def files_of(name: str, job: Job) -> Path:
    """Exported once, from two examples. The data comes last, and so marks a whole folder."""
    folder = MODELS / name
    if (folder / "data.npz").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = job.make_model().train(job.trains)
    with torch.no_grad():
        # An exporter stores equal weights once, which fresh biases and norms are.
        for weights in model.parameters():
            weights += 0.01 * torch.randn_like(weights)
        inputs = {key: value for key, value in job.make_batch(2).items() if key != "labels"}
        export(model, inputs, folder / "model.onnx", {0: "batch"})
    np.savez(
        folder / "data.npz", **{key: value.numpy() for key, value in job.make_batch(job.batch_size).items()}
    )
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--card", default="H100")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--kernels", action="store_true", help="show where each model's traffic comes from")
    options = parser.parse_args()

    print(
        f"{'':<14}{'batch':>6}{'launches':>10}{'GB in Maps':>12}{'in copies':>11}"
        f"{'off tensor cores':>18}  fallbacks"
    )
    for name in options.only:
        job = JOBS[name]
        folder = files_of(name, job)
        command = [os.environ.get("ORTRAIN", ROOT / "build/bin/ortrain"), "plan", folder / "model.onnx"]
        command += ["--data", folder / "data.npz", "--loss", job.loss, "--batch-size", str(job.batch_size)]
        command += ["--optimizer", "adamw", "--lr", "1e-4", "--precision", options.precision]
        command += ["--provider", "cuda", "--census", options.card]
        done = subprocess.run([*command, "--json"], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        step = json.loads(done.stdout)
        print(
            f"{name:<14}{job.batch_size:>6}{step['launches']:>10}{step['map_bytes'] / 1e9:>12.2f}"
            f"{step['copy_bytes'] / 1e9:>11.2f}{step['flops_off_tensor_cores'] / step['flops']:>18.1%}"
            f"  {sum(fallback['kernels'] for fallback in step['fallbacks']) or 'none'}",
            flush=True,
        )
        for fallback in step["fallbacks"]:
            print(f"  {fallback['kernels']} x {fallback['reason']}")
        if options.kernels:
            subprocess.run(command, stderr=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
