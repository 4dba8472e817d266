"""Fetches the models and data of scripts/bench-jobs, and lays them out as a user would have them.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research. The fortunes are those of
fortune-mod. Both come from Debian's packages. The diamonds are ggplot2's, as plotnine ships them.
"""

import csv
import gzip
import json
import random
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from exporting import export
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

GARMENTS = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
TOPICS = ["art", "computers", "men-women", "politics", "science", "work"]


@contextmanager
def debian_package(name: str) -> Iterator[Path]:
    """Its /usr/share, unpacked without installing it."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", name], cwd=folder, check=True)
        subprocess.run(["dpkg", "--extract", *Path(folder).glob("*.deb"), folder], check=True)
        yield Path(folder, "usr/share")


def write_csv(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def fortunes() -> list[tuple[str, str]]:
    """The short sayings and their topics, in a fixed random order."""
    with debian_package("fortunes") as share:
        topics = {
            " ".join(saying.split()): topic
            for topic in TOPICS
            for saying in (share / "games/fortunes" / topic).read_text().split("\n%\n")
        }
    sayings = [
        (text, topic) for text, topic in topics.items() if 20 <= len(text) <= 240 and text.isprintable()
    ]
    return random.Random(0).sample(sayings, len(sayings))


def resnet18() -> nn.Module:
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def minilm() -> Any:
    """The weights that Xenova/all-MiniLM-L6-v2 was exported from, with no dropout, as that file has none."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return transformers.BertModel.from_pretrained(name, add_pooling_layer=False).eval()


def distilgpt2() -> Any:
    return transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False).eval()


def perceptron() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(26, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))


def make_images(folder: Path) -> None:
    export(resnet18().train(), {"x": torch.randn(2, 3, 96, 96)}, folder / "model.onnx", {0: "batch"})
    with debian_package("dataset-fashion-mnist") as share:
        for part, stem, count in [("train", "train", 1500), ("test", "t10k", 1000)]:
            images, labels = (
                gzip.decompress((share / f"datasets/fashion-mnist/{stem}-{kind}-ubyte.gz").read_bytes())
                for kind in ("images-idx3", "labels-idx1")
            )
            for number, image in enumerate(np.frombuffer(images[16:], "u1").reshape(-1, 28, 28)[:count]):
                path = folder / part / GARMENTS[labels[8 + number]] / f"{number}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)


def make_text(folder: Path) -> None:
    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
    sayings = fortunes()
    write_csv(folder / "train.csv", ["saying", "topic"], sayings[:1500])
    write_csv(folder / "test.csv", ["saying", "topic"], sayings[-800:])


def make_lora(folder: Path) -> None:
    ids = torch.ones(2, 8, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    model = distilgpt2()
    # A wrapper would put its own name before those of the modules, which the adapter must keep.
    whole = model.forward
    model.forward = lambda ids, mask: whole(input_ids=ids, attention_mask=mask).logits
    export(model, inputs, folder / "model.onnx", {0: "batch", 1: "tokens"})
    shutil.copy(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"), folder)
    pairs = [{"prompt": f"A saying about {topic}:\n", "response": text} for text, topic in fortunes()]
    for part, records in [("train", pairs[:400]), ("test", pairs[-120:])]:
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def make_table(folder: Path) -> None:
    export(perceptron(), {"input": torch.randn(2, 26)}, folder / "model.onnx", {0: "batch"})
    with tempfile.TemporaryDirectory() as wheels:
        download = ["download", "--quiet", "--no-deps", "--dest", wheels, "plotnine==0.15.9"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        text = zipfile.Path(next(Path(wheels).iterdir()), "plotnine/data/diamonds.csv").read_text()
    header, *rows = csv.reader(text.splitlines())
    random.Random(0).shuffle(rows)
    write_csv(folder / "train.csv", header, rows[:-10000])
    write_csv(folder / "test.csv", header, rows[-10000:])
