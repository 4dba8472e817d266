"""Detection, segmentation and speech: ortrain with no tuning flags, beside each model's usual trainer.

ortrain's time is its whole command's. The peer's runs from loading the model to saving it, without Python's
start and imports. The same code scores both, outside that time.
"""

import argparse
from contextlib import chdir
from pathlib import Path

import torch
import transformers
from jobs import ROOT, Stopwatch, ortrain
from media_jobs import JOBS, THREADS, Job

SIDES = ["ortrain", "peer"]


def race(job: Job, side: str, seed: int) -> str:
    torch.set_num_threads(THREADS)
    stopwatch = Stopwatch()
    if side == "ortrain":
        ortrain(f"{job.command} --seed {seed}")
    else:
        job.train_peer(seed)
    seconds, _ = stopwatch.read()
    return f"{job.score(side)} | {seconds:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-media", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES, help="none only prepares")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/media", help="keeps the jobs' files")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    print("| job | side | seed | quality | seconds |\n" + "|---" * 5 + "|")
    for name in options.only:
        (options.folder / name).mkdir(parents=True, exist_ok=True)
        with chdir(options.folder / name):
            if not Path("prepared").exists():
                JOBS[name].prepare()
                Path("prepared").touch()
            for seed in options.seeds:
                for side in options.sides:
                    print(f"| {name} | {side} | {seed} | {race(JOBS[name], side, seed)} |", flush=True)


if __name__ == "__main__":
    main()
