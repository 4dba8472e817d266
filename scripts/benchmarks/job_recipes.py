"""The jobs of scripts/bench-jobs: ortrain's flags, and the same recipe in PyTorch.

A recipe reads the job's files from the current folder by itself, so it also checks ortrain's readers.
"""

import csv
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import job_files
import numpy as np
import peft
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from transformers.trainer_pt_utils import get_length_grouped_indices

Batch = dict[str, Tensor]  # the model's inputs, and "labels"
IGNORED = -100


class Recipe(ABC):
    make_files: Callable[[Path], None]
    ending: str  # of the files train and test
    flags: str  # ortrain's, besides those below
    epochs: int
    batch_size: int
    rate: float
    warmup: int  # steps, before a cosine decay
    clip_norm: float | None = None

    @abstractmethod
    def model(self) -> nn.Module: ...

    @abstractmethod
    def examples(self, part: str) -> Any: ...

    @abstractmethod
    def batches(self, examples: Any, training: bool) -> Iterable[Batch]: ...

    def forward(self, model: nn.Module, inputs: Batch) -> Tensor:
        return model(*inputs.values())

    def loss(self, output: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output, labels)

    def quality(self, loss: float, accuracy: float) -> str:
        return f"accuracy {accuracy:.1%}"


def read_csv(part: str) -> list[dict[str, str]]:
    with open(f"{part}.csv", newline="") as file:
        return list(csv.DictReader(file))


def open_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file("tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def padded(rows: Iterable[Sequence[int]], filler: int = 0) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=filler)


def by_length(examples: list[tuple[list[int], Any]], batch_size: int) -> Iterator[tuple[Batch, Any]]:
    """Padded ids with their labels. Examples of like length go together, so that little is padding."""
    order = get_length_grouped_indices([len(ids) for ids, _ in examples], batch_size, mega_batch_mult=50)
    groups = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    for turn in torch.randperm(len(groups)):
        ids, labels = zip(*(examples[row] for row in groups[turn]), strict=True)
        yield {"input_ids": padded(ids), "attention_mask": padded([1] * len(row) for row in ids)}, labels


class Images(Recipe):
    make_files = staticmethod(job_files.make_images)
    ending = ""
    flags = "--new-head 10 --normalize imagenet --augment flip"
    epochs, batch_size, rate, warmup = 2, 32, 1e-3, 10

    def model(self) -> nn.Module:
        model = job_files.resnet18()
        model.fc = nn.Linear(512, 10)
        return model.to(memory_format=torch.channels_last)

    def examples(self, part: str) -> Any:
        steps = [
            transforms.Resize((96, 96)),
            transforms.RandomHorizontalFlip(0.5 if part == "train" else 0),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
        return datasets.ImageFolder(part, transforms.Compose(steps))

    def batches(self, examples: Any, training: bool) -> Iterable[Batch]:
        for x, labels in DataLoader(examples, self.batch_size, shuffle=training, num_workers=int(training)):
            yield {"x": x.contiguous(memory_format=torch.channels_last), "labels": labels}


class Text(Recipe):
    make_files = staticmethod(job_files.make_text)
    ending = ".csv"
    flags = "--text-column saying --label-column topic --tokenizer tokenizer.json --pool mean --new-head 6"
    epochs, batch_size, rate, warmup, clip_norm = 2, 32, 2e-4, 10, 1.0

    def model(self) -> nn.Module:
        return nn.ModuleDict({"encoder": job_files.minilm(), "head": nn.Linear(384, 6)})

    def forward(self, model: nn.Module, inputs: Batch) -> Tensor:
        kept = inputs["attention_mask"][..., None]
        return model.head((model.encoder(**inputs).last_hidden_state * kept).sum(1) / kept.sum(1))

    def examples(self, part: str) -> Any:
        rows = read_csv(part)
        encodings = open_tokenizer().encode_batch([row["saying"] for row in rows])
        topics = [job_files.TOPICS.index(row["topic"]) for row in rows]
        return [(encoding.ids, topic) for encoding, topic in zip(encodings, topics, strict=True)]

    def batches(self, examples: Any, training: bool) -> Iterable[Batch]:
        for batch, labels in by_length(examples, self.batch_size):
            types = torch.zeros_like(batch["input_ids"])
            yield {**batch, "token_type_ids": types, "labels": torch.tensor(labels)}


class Lora(Recipe):
    make_files = staticmethod(job_files.make_lora)
    ending = ".jsonl"
    flags = (
        "--tokenizer tokenizer.json --loss causal-lm --lora *c_attn* --lora-alpha 16 --save-adapter adapter"
    )
    epochs, batch_size, rate, warmup = 1, 8, 2e-3, 5

    def model(self) -> nn.Module:
        config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
        return peft.get_peft_model(job_files.distilgpt2(), config).eval()

    def forward(self, model: nn.Module, inputs: Batch) -> Tensor:
        return model(**inputs).logits

    def examples(self, part: str) -> Any:
        tokenizer = open_tokenizer()
        examples = []
        for record in map(json.loads, Path(f"{part}.jsonl").read_text().splitlines()):
            prompt = tokenizer.encode(record["prompt"]).ids
            response = tokenizer.encode(record["response"] + "<|endoftext|>").ids
            examples.append((prompt + response, [IGNORED] * (len(prompt) - 1) + response + [IGNORED]))
        return examples

    def batches(self, examples: Any, training: bool) -> Iterable[Batch]:
        for batch, next_tokens in by_length(examples, self.batch_size):
            yield {**batch, "labels": padded(next_tokens, IGNORED)}

    def loss(self, output: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output.flatten(0, 1), labels.flatten())

    def quality(self, loss: float, accuracy: float) -> str:
        return f"perplexity {math.exp(loss):.2f}"


class Table(Recipe):
    make_files = staticmethod(job_files.make_table)
    ending = ".csv"
    flags = "--label-column price --loss mse"
    epochs, batch_size, rate, warmup = 30, 128, 1e-2, 100

    def __init__(self) -> None:
        self.encoders: dict[str, Callable[[Any], Any]] = {}

    def model(self) -> nn.Module:
        return job_files.perceptron()

    @staticmethod
    def fit_encoder(name: str, cells: Any) -> Callable[[Any], Any]:
        if name in ("cut", "color", "clarity"):
            categories = np.unique(cells)
            return lambda cells: cells[:, None] == categories
        mean, deviation = cells.astype(float).mean(), cells.astype(float).std()
        return lambda cells: (cells.astype(float) - mean) / deviation

    def examples(self, part: str) -> Any:
        if part != "train" and not self.encoders:
            self.examples("train")
        rows = read_csv(part)
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        prices = columns.pop("price").astype("f4")[:, None]
        self.encoders = self.encoders or {name: self.fit_encoder(name, columns[name]) for name in columns}
        features = np.column_stack([encode(columns[name]) for name, encode in self.encoders.items()])
        return torch.utils.data.TensorDataset(torch.from_numpy(features).float(), torch.from_numpy(prices))

    def batches(self, examples: Any, training: bool) -> Iterable[Batch]:
        for rows in torch.randperm(len(examples)).split(self.batch_size):
            yield dict(zip(("input", "labels"), examples[rows], strict=True))

    def loss(self, output: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.mse_loss(output, labels)

    def quality(self, loss: float, accuracy: float) -> str:
        return f"RMSE ${math.sqrt(loss):,.0f}"


RECIPES: dict[str, Recipe] = {"images": Images(), "text": Text(), "lora": Lora(), "table": Table()}
