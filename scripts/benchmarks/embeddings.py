"""Tunes all-MiniLM-L6-v2 to find a word's definition: ortrain with no flags, and sentence-transformers.

The words are Princeton University's WordNet, from Debian's package. ortrain's time is its whole command's,
and the peer's leaves out Python's start and imports. The same code scores both models, outside that time.
"""

import argparse
import gzip
import random
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import datasets
import numpy as np
import sentence_transformers as st
import torch
from huggingface_hub import snapshot_download
from job_files import debian_package, write_csv
from jobs import ORTRAIN, Stopwatch, ortrain
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

Pairs = list[tuple[str, str]]
Encode = Callable[[list[str]], np.ndarray]


def definitions() -> Pairs:
    """Each word's first, unless that gives the word away, in a fixed random order."""
    with debian_package("dict-wn") as share:
        text = gzip.decompress((share / "dictd/wn.dict.dz").read_bytes()).decode()
    entries = re.findall(r"^(\S.*)\n +(?:n|v|adj|adv) 1: ([^;\[:]*)[;\[]", text, re.MULTILINE)
    words = {" ".join(gloss.split()): word for word, gloss in entries if word.lower() not in gloss.lower()}
    pairs = [(word, gloss) for gloss, word in words.items() if len(gloss) > 15]
    return random.Random(0).sample(pairs, len(pairs))


def retrieval(encode: Encode, pairs: Pairs) -> str:
    words, glosses = (encode(list(texts)) for texts in zip(*pairs, strict=True))
    cosines = words @ (glosses / np.linalg.norm(glosses, axis=1, keepdims=True)).T
    ranks = (cosines >= cosines.diagonal()[:, None]).sum(1)
    return f"{np.mean(ranks == 1):.1%} | {np.mean(1 / ranks):.3f}"


def encoder_in(folder: str) -> Encode:
    def encode(texts: list[str]) -> np.ndarray:
        write_csv(Path("texts.csv"), ["text"], [[text] for text in texts])
        words = f"predict {folder} --task embed --data texts.csv -o embeddings.npz"
        subprocess.run([ORTRAIN, *words.split()], check=True, capture_output=True)
        return np.asarray(np.load("embeddings.npz")["embeddings"])

    return encode


def with_ortrain(pairs: Pairs, seed: int) -> Encode:
    write_csv(Path("pairs.csv"), ["word", "definition"], pairs)
    ortrain(f"run model --task embed --data pairs.csv --seed {seed} -o tuned{seed}")
    return encoder_in(f"tuned{seed}")


def with_sentence_transformers(pairs: Pairs, seed: int) -> Encode:
    model = st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    arguments = st.SentenceTransformerTrainingArguments(
        "peer",
        num_train_epochs=1,
        per_device_train_batch_size=32,
        learning_rate=5e-5,
        warmup_steps=0.1,
        seed=seed,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    data = datasets.Dataset.from_list([{"anchor": word, "positive": gloss} for word, gloss in pairs])
    st.SentenceTransformerTrainer(model, arguments, data, loss=MultipleNegativesRankingLoss(model)).train()
    model.save("peer")
    return lambda texts: np.asarray(model.encode(texts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-embeddings", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    seeds = parser.parse_args().seeds
    torch.set_flush_denormal(True)
    pairs = definitions()
    training, test = pairs[:6000], pairs[-2000:]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        snapshot_download(
            "Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"], local_dir="model"
        )
        print("| side | seed | recall@1 | MRR | seconds | CPU seconds |\n" + "|---" * 6 + "|")
        print(f"| untuned | | {retrieval(encoder_in('model'), test)} | | |", flush=True)
        for seed in seeds:
            for side, tune in {
                "ortrain": with_ortrain,
                "sentence-transformers": with_sentence_transformers,
            }.items():
                stopwatch = Stopwatch()
                encode = tune(training, seed)
                seconds, cpu_seconds = stopwatch.read()
                print(
                    f"| {side} | {seed} | {retrieval(encode, test)} | {seconds:.1f} | {cpu_seconds:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
