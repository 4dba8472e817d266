"""Four fine-tuning jobs on real weights and data, in ortrain and in PyTorch: their quality and their time.

ortrain's time is its whole command's. PyTorch's runs from loading the model to saving it, without Python's
start and imports. Stock onnxruntime must score each of ortrain's results as `ortrain eval` does, on inputs
that Python prepared, and PEFT must do so with the adapter.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import job_files
import onnxruntime
import peft
import torch
import transformers
from job_recipes import IGNORED, RECIPES, Batch, Recipe
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
ORTRAIN = Path(os.environ.get("ORTRAIN", ROOT / "build/bin/ortrain")).resolve()


class Result(NamedTuple):
    quality: str
    seconds: float
    cpu_seconds: float
    waiting: float  # the share of the loop's time
    check: str = ""


class Stopwatch:
    """Counts the CPU time of child processes too, once they have ended."""

    def __init__(self) -> None:
        self.start = time.perf_counter(), sum(os.times()[:4])

    def read(self) -> tuple[float, float]:
        return time.perf_counter() - self.start[0], sum(os.times()[:4]) - self.start[1]


def score(recipe: Recipe, forward: Callable[[Batch], Tensor]) -> tuple[float, float]:
    """The loss and the accuracy on the test data."""
    loss = right = count = 0.0
    for batch in recipe.batches(recipe.examples("test"), training=False):
        labels = batch.pop("labels")
        with torch.no_grad():
            output = forward(batch)
        scored = int((labels != IGNORED).sum())
        loss += float(recipe.loss(output, labels)) * scored
        right += 0 if labels.is_floating_point() else int((output.argmax(-1) == labels).sum())
        count += scored
    return loss / count, right / count


def in_onnxruntime(path: str, threads: int) -> Callable[[Batch], Tensor]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda batch: torch.from_numpy(session.run(None, {k: v.numpy() for k, v in batch.items()})[0])


def agreement(peer: str, loss: float, wanted: float) -> str:
    if not math.isclose(loss, wanted, rel_tol=1e-4):
        sys.exit(f"{peer} gives the trained model a loss of {loss}, and ortrain eval {wanted}")
    return f"{peer} {abs(loss / wanted - 1):.0e}"


def ortrain(words: str) -> Any:
    print(f"ortrain {words}", file=sys.stderr)
    done = subprocess.run([ORTRAIN, *words.split(), "--json"], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def run_ortrain(recipe: Recipe, seed: int, threads: int, flags: str) -> Result:
    stopwatch = Stopwatch()
    report = ortrain(
        f"run model.onnx --data train{recipe.ending} {recipe.flags} --epochs {recipe.epochs} "
        f"--batch-size {recipe.batch_size} --lr {recipe.rate} --warmup {recipe.warmup} --schedule cosine "
        f"{f'--clip-norm {recipe.clip_norm} ' if recipe.clip_norm else ''}"
        f"--seed {seed} --threads {threads} {flags} -o tuned.onnx"
    )
    times = stopwatch.read()

    scores = ortrain(f"eval tuned.onnx --data test{recipe.ending} --threads {threads}")
    loss, accuracy = score(recipe, in_onnxruntime("tuned.onnx", threads))
    checks = [agreement("onnxruntime", loss, scores["loss"])]
    if "--save-adapter" in recipe.flags:
        adapted = peft.PeftModel.from_pretrained(job_files.distilgpt2(), "adapter")
        checks.append(agreement("PEFT", score(recipe, partial(recipe.forward, adapted))[0], scores["loss"]))
    waiting = report["data_seconds"] / report["seconds"]
    return Result(recipe.quality(loss, accuracy), *times, waiting, ", ".join(checks))


def timed(batches: Iterable[Batch], waits: list[float]) -> Iterator[Batch]:
    start = time.perf_counter()
    for batch in batches:
        waits.append(time.perf_counter() - start)
        yield batch
        start = time.perf_counter()


def run_pytorch(recipe: Recipe, seed: int, threads: int) -> Result:
    stopwatch = Stopwatch()
    torch.manual_seed(seed)
    model, examples = recipe.model(), recipe.examples("train")
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), lr=recipe.rate, fused=True)
    steps = recipe.epochs * math.ceil(len(examples) / recipe.batch_size)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, recipe.warmup, steps)

    torch.manual_seed(seed)
    loop = Stopwatch()
    waits: list[float] = []
    for _ in range(recipe.epochs):
        for batch in timed(recipe.batches(examples, training=True), waits):
            labels = batch.pop("labels")
            optimizer.zero_grad()
            recipe.loss(recipe.forward(model, batch), labels).backward()
            if recipe.clip_norm:
                torch.nn.utils.clip_grad_norm_(trained.values(), recipe.clip_norm)
            optimizer.step()
            schedule.step()
    waiting = sum(waits) / loop.read()[0]
    torch.save(trained, "tuned.pt")
    times = stopwatch.read()
    return Result(recipe.quality(*score(recipe, partial(recipe.forward, model.eval()))), *times, waiting)


SIDES = ["ortrain", "pytorch"]


def prepare(recipe: Recipe, folder: Path) -> None:
    if (folder / ".complete").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    recipe.make_files(folder)
    (folder / ".complete").touch()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-jobs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES), help="none only prepares")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=ROOT / "build/jobs", help="keeps the jobs' files")
    parser.add_argument(
        "--flags", default="", help="more for `ortrain run`, such as --flags='--precision bf16'"
    )
    options = parser.parse_args()
    runners = {"ortrain": partial(run_ortrain, flags=options.flags), "pytorch": partial(run_pytorch)}
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    print("| job | side | seed | quality | seconds | CPU seconds | waits for data | loss against eval's |")
    print("|---" * 8 + "|")
    for name in options.only:
        prepare(RECIPES[name], options.folder / name)
        for seed in options.seeds:
            for side in options.sides:
                with chdir(options.folder / name):
                    r = runners[side](RECIPES[name], seed, options.threads)
                figures = f"{r.quality} | {r.seconds:.1f} | {r.cpu_seconds:.1f} | {r.waiting:.1%} | {r.check}"
                print(f"| {name} | {side} | {seed} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
