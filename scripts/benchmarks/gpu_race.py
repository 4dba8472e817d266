"""AdamW steps in bf16 on batches that fill a GPU: ortrain against torch.compile with CUDA graphs.

What is in doubt goes to PyTorch. Its batch stays on the device and it waits only after its last step, where
ortrain gathers and uploads each batch and waits for each loss. Weights and data are random, with no dropout.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
import transformers
from exporting import export
from torch import Tensor, nn
from workloads import Batch, Logits, WithLoss

ORTRAIN = os.environ.get("ORTRAIN", str(Path(__file__).resolve().parents[2] / "build/bin/ortrain"))
RATE = 1e-5
WARM_UP_STEPS = 5  # both sides compile, and then record their graphs
CARD_GIB = 75  # what the batches are sized for


class Scale(NamedTuple):
    """The real race, or a rehearsal that a CPU can run."""

    device: str
    steps: int
    words: int | None = None  # these replace the models' own
    layers: int | None = None
    side: int = 224

    def examples(self, usual: int) -> int:
        if self.device == "cpu":
            return 4
        gib = torch.cuda.get_device_properties(0).total_memory / 2**30
        return max(usual >> max(math.ceil(math.log2(CARD_GIB / gib)), 0), 1)


RACE = Scale("cuda", steps=40)
REHEARSAL = Scale("cpu", steps=2, words=99, layers=1, side=32)


class Contest(NamedTuple):
    make_model: Callable[[Scale], nn.Module]
    make_batch: Callable[[Scale, int], Batch]  # the model's inputs in order, then the labels
    examples: int


class Result(NamedTuple):
    ms: float
    gib: float
    first_loss: float

    def __str__(self) -> str:
        return f"{self.ms:.2f} ms a step, {self.gib:.1f} GiB, first loss {self.first_loss:.4f}"


# ---- The contests ----


def sizes(scale: Scale) -> dict[str, int]:
    if not scale.words or not scale.layers:
        return {}
    return {"vocab_size": scale.words, "num_hidden_layers": scale.layers, "hidden_size": 48}


def causal_attention(_layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
    """When compiled, transformers may pass its causal mask as a tensor, which rules out FlashAttention."""
    return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2), None


def gpt2(scale: Scale) -> nn.Module:
    transformers.AttentionInterface.register("causal", causal_attention)
    config = transformers.GPT2Config(use_cache=False, attn_implementation="causal", **sizes(scale))
    return Logits(transformers.GPT2LMHeadModel(config)).eval()


def bert(scale: Scale) -> nn.Module:
    return Logits(transformers.BertForSequenceClassification(transformers.BertConfig(**sizes(scale)))).eval()


def resnet(name: str) -> Callable[[Scale], nn.Module]:
    def make(scale: Scale) -> nn.Module:
        model = torchvision.models.get_model(name)
        if scale.layers:
            model.layer1 = model.layer1[: scale.layers]
            model.layer2 = model.layer3 = model.layer4 = nn.Identity()
            model.fc = nn.LazyLinear(1000)
            model(torch.zeros(2, 3, scale.side, scale.side))
        return model.train()

    return make


def running_text(scale: Scale, examples: int) -> Batch:
    tokens = torch.randint(scale.words or 50257, (examples, 1 + (16 if scale.words else 1024)))
    return {"input_ids": tokens[:, :-1].clone(), "labels": tokens[:, 1:].clone()}


def padded_sentences(scale: Scale, examples: int) -> Batch:
    length = 16 if scale.words else 256
    return {
        "input_ids": torch.randint(scale.words or 30522, (examples, length)),
        "attention_mask": (torch.arange(length) < torch.randint(length // 2, length, (examples, 1))).long(),
        "labels": torch.randint(2, (examples,)),
    }


def images(scale: Scale, examples: int) -> Batch:
    pixels = torch.randint(256, (examples, 3, scale.side, scale.side), dtype=torch.uint8)
    return {"x": pixels, "labels": torch.randint(1000, (examples,))}


CONTESTS = {
    "gpt2": Contest(gpt2, running_text, 32),
    "resnet50": Contest(resnet("resnet50"), images, 256),
    "bert": Contest(bert, padded_sentences, 128),
    "resnet18": Contest(resnet("resnet18"), images, 512),
}


def make(contest: Contest, scale: Scale, examples: int) -> tuple[nn.Module, Batch]:
    torch.manual_seed(0)
    return contest.make_model(scale), contest.make_batch(scale, examples)


def as_the_model_takes(value: Tensor) -> Tensor:
    is_image = value.dtype == torch.uint8
    return (value / 255).contiguous(memory_format=torch.channels_last) if is_image else value


def exported(name: str, scale: Scale, folder: Path) -> Path:
    """Written unless an earlier process has done so."""
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    model, batch = make(CONTESTS[name], scale, 2)
    inputs = {key: as_the_model_takes(value) for key, value in batch.items() if key != "labels"}
    export(model, inputs, path.with_suffix(".partial"), {0: "batch"})
    return path.with_suffix(".partial").rename(path)


# ---- The two sides ----


def time_ortrain(name: str, batch: Batch, scale: Scale, folder: Path) -> Result:
    data, metrics = folder / f"{name}.npz", folder / f"{name}.jsonl"
    np.savez(data, **{key: value.numpy() for key, value in batch.items()})
    metrics.unlink(missing_ok=True)
    flags = f"--provider cuda --precision bf16 --batch-size {len(batch['labels'])} --lr {RATE} --json"
    flags += f" --steps {WARM_UP_STEPS + scale.steps}" + (" --normalize none" if "x" in batch else "")
    files = [
        exported(name, scale, folder),
        "--data",
        data,
        "--metrics",
        metrics,
        "-o",
        folder / "trained.onnx",
    ]
    done = subprocess.run([ORTRAIN, "run", *map(str, files), *flags.split()], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    for line in done.stderr.splitlines():
        if line.startswith("warning"):
            print(line)
    steps = [event for event in map(json.loads, metrics.read_text().splitlines()) if event["event"] == "step"]
    gib = json.loads(done.stdout)["planned_bytes"] / 2**30
    return Result(mean(step["step_ms"] for step in steps[WARM_UP_STEPS:]), gib, steps[0]["loss"])


def pytorch_step(model: nn.Module, batch: Batch, device: str) -> Callable[[], Tensor]:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    model = model.to(device, memory_format=torch.channels_last)
    inputs = [as_the_model_takes(value.to(device)) for value in batch.values()]
    for value in inputs:
        torch._dynamo.mark_static_address(value)  # or each step would copy it for the graph
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    loss_of = torch.compile(WithLoss(model), mode="reduce-overhead", fullgraph=True)

    def step() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            loss = loss_of(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def time_pytorch(model: nn.Module, batch: Batch, scale: Scale) -> Result:
    step = pytorch_step(model, batch, scale.device)
    first_loss, *_ = [step().item() for _ in range(WARM_UP_STEPS)]
    start = time.perf_counter()
    for _ in range(scale.steps - 1):
        step()
    step().item()
    ms = 1e3 * (time.perf_counter() - start) / scale.steps
    return Result(ms, torch.cuda.max_memory_reserved() / 2**30, first_loss)


def race(name: str, scale: Scale, folder: Path) -> None:
    model, batch = make(CONTESTS[name], scale, scale.examples(CONTESTS[name].examples))
    shape = " x ".join(map(str, next(iter(batch.values())).shape))
    ours = time_ortrain(name, batch, scale, folder)
    print(f"ortrain, on {shape}: {ours}")
    theirs = time_pytorch(model, batch, scale)
    print(f"PyTorch {torch.__version__}: {theirs}")
    if not math.isclose(ours.first_loss, theirs.first_loss, rel_tol=1e-2):
        sys.exit("result: the first losses differ")
    if scale == REHEARSAL:
        print("result: a rehearsal, whose first losses agree")
    elif torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] > 0:
        sys.exit("result: PyTorch used no CUDA graph, so its time would flatter ortrain")
    else:
        print(f"result: {theirs.ms / ours.ms:.2f} times PyTorch's speed, {ours.ms:.1f} ms to {theirs.ms:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "run"], help="exporting first shortens a run")
    parser.add_argument("only", nargs="?", choices=CONTESTS)
    parser.add_argument("--folder", type=Path, required=True, help="for the exported models")
    parser.add_argument("--rehearse", action="store_true", help="tiny models, with PyTorch on the CPU")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    scale = REHEARSAL if options.rehearse else RACE
    if options.action == "run" and scale == RACE and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} sees no GPU; set PYTHON to a Python whose PyTorch is for CUDA")
    for name in [options.only] if options.only else CONTESTS:
        (exported if options.action == "export" else race)(name, scale, options.folder)


if __name__ == "__main__":
    main()
