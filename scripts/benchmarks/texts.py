"""Each text task on a pretrained model and real text, for one epoch: ortrain with no tuning flags, beside
transformers' Trainer or TRL with an expert's.

ortrain's time is its whole command's. The peer's runs from loading the model to saving it, without Python's
start and imports. The same code scores both outside that time, ortrain's result in stock onnxruntime, which
must give the loss that `ortrain eval` does.
"""

import argparse
import json
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import datasets
import torch
import transformers
from jobs import ROOT, Stopwatch, agreement, ortrain
from text_data import Record
from text_folders import in_onnxruntime, in_pytorch, publish
from text_jobs import JOBS, Job


def prepare(job: Job) -> tuple[list[Record], list[Record]]:
    """Writes the job's files once, and gives its training and test records."""
    kept = Path("records.json")
    if not kept.exists():
        records = job.records()
        parts = {"train": records[: job.sizes[0]], "test": records[-job.sizes[1] :]}
        for name, part in parts.items():
            job.write(part, Path(name + job.ending))
        publish(job.model(), job.tokenizer, Path("model"))
        kept.write_text(json.dumps(parts))
    parts = json.loads(kept.read_text())
    return parts["train"], parts["test"]


def untuned(job: Job, training: list[Record], test: list[Record], seed: int) -> str:
    loss, quality = job.score(in_onnxruntime(Path("model")), test)
    return f"{quality} | {loss:.4f} | |"


def with_ortrain(job: Job, training: list[Record], test: list[Record], seed: int) -> str:
    stopwatch = Stopwatch()
    ortrain(f"run model --data train{job.ending} {job.flags} --seed {seed} -o tuned")
    seconds, _ = stopwatch.read()
    loss, quality = job.score(in_onnxruntime(Path("tuned")), test)
    own = ortrain(f"eval tuned --data {job.test_file(test)} {job.eval_flags}")
    return f"{quality} | {loss:.4f} | {seconds:.1f} | {agreement('onnxruntime', loss, own['loss'])}"


def with_peer(job: Job, training: list[Record], test: list[Record], seed: int) -> str:
    stopwatch = Stopwatch()
    trainer = job.trainer(training, seed)
    with redirect_stdout(sys.stderr):
        trainer.train()
    trainer.save_model()
    seconds, _ = stopwatch.read()
    loss, quality = job.score(in_pytorch(trainer.model.eval()), test)
    return f"{quality} | {loss:.4f} | {seconds:.1f} |"


SIDES = {"untuned": untuned, "ortrain": with_ortrain, "peer": with_peer}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-texts", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES), help="none only prepares")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/texts", help="keeps the jobs' files")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()

    print("| job | side | seed | quality | loss | seconds | loss against eval's |\n" + "|---" * 7 + "|")
    for name in options.only:
        (options.folder / name).mkdir(parents=True, exist_ok=True)
        with chdir(options.folder / name):
            training, test = prepare(JOBS[name])
            for seed in options.seeds:
                for side in options.sides:
                    print(
                        f"| {name} | {side} | {seed} | {SIDES[side](JOBS[name], training, test, seed)} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
