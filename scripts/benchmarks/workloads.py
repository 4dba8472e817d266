"""The jobs that training steps are timed on. Weights and data are random, and there is no dropout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Workload:
    make_model: Callable[[], nn.Module]
    make_batch: Callable[[], Batch]  # the model's inputs in order, then the labels
    steps: int
    has_batch_norm: bool = False
    lora_rank: int = 0  # on every projection; otherwise all weights are trained

    def flags(self) -> list[str]:
        return ["--lora", "*_proj*", "--lora-rank", str(self.lora_rank)] if self.lora_rank else []

    def make(self) -> tuple[nn.Module, Batch]:
        torch.manual_seed(0)
        return self.make_model().train(self.has_batch_norm), self.make_batch()


class Logits(nn.Module):
    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return self.transformer(input_ids=input_ids, attention_mask=attention_mask).logits


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *batch: Tensor) -> Tensor:
        logits, labels = self.model(*batch[:-1]), batch[-1]
        if logits.dim() == 3:
            logits, labels = logits.flatten(0, 1), labels.flatten()
        return nn.functional.cross_entropy(logits, labels)


class Adapted(nn.Module):
    """A frozen linear layer with LoRA."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(x))


def add_lora(model: nn.Module, rank: int) -> None:
    model.requires_grad_(False)
    for name, layer in list(model.named_modules()):
        if name.endswith("_proj"):
            model.set_submodule(name, Adapted(layer, rank))


class UNet(nn.Module):
    """Four levels below half of the image's size, joined by bilinear enlargements."""

    def __init__(self, classes: int = 21) -> None:
        super().__init__()
        widths = [3, 16, 32, 64, 128]
        self.encoder = nn.ModuleList(self.level(*pair) for pair in pairwise(widths))
        self.decoder = nn.ModuleList(self.level(3 * width, width) for width in widths[-2:0:-1])
        self.classifier = nn.Conv2d(widths[1], classes, 1)
        self.shrink, self.enlarge = nn.MaxPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")

    @staticmethod
    def level(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        levels = [x := level(self.shrink(x)) for level in self.encoder]
        for level, beside in zip(self.decoder, reversed(levels[:-1]), strict=True):
            x = level(torch.cat([self.enlarge(x), beside], dim=1))
        return self.enlarge(self.classifier(x))


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(32, 128, num_layers=2, batch_first=True)
        self.classifier = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        outputs, _ = self.layers(x)
        return self.classifier(outputs[:, -1])


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10))


def minilm() -> nn.Module:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    return Logits(transformers.BertForSequenceClassification(transformers.BertConfig(**sizes)))


def gpt2() -> nn.Module:
    return Logits(transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)))


def llama(layers: int = 30, width: int = 576, heads: int = 9, words: int = 49152) -> nn.Module:
    """By default, in the shape of SmolLM2-135M."""
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return Logits(transformers.LlamaForCausalLM(config))


def vectors() -> Batch:
    return {"x": torch.randn(64, 784), "labels": torch.randint(10, (64,))}


def images() -> Batch:
    return {"x": torch.randn(16, 3, 224, 224), "labels": torch.randint(1000, (16,))}


def images_with_masks() -> Batch:
    return {"x": torch.randn(8, 3, 224, 224), "labels": torch.randint(21, (8, 224, 224))}


def series() -> Batch:
    return {"x": torch.randn(32, 200, 32), "labels": torch.randint(10, (32,))}


def padded_sentences() -> Batch:
    mask = torch.arange(128) < torch.randint(64, 129, (16, 1))
    return {
        "input_ids": torch.randint(30522, (16, 128)),
        "attention_mask": mask.long(),
        "labels": torch.randint(2, (16,)),
    }


def running_text(words: int = 50257) -> Batch:
    tokens = torch.randint(words, (4, 257))
    return {
        "input_ids": tokens[:, :-1].clone(),
        "attention_mask": torch.ones(4, 256, dtype=torch.long),
        "labels": tokens[:, 1:].clone(),
    }


WORKLOADS = {
    "mlp": Workload(perceptron, vectors, steps=600),
    "resnet18": Workload(torchvision.models.resnet18, images, steps=8, has_batch_norm=True),
    "mobilenet-v2": Workload(
        lambda: torchvision.models.mobilenet_v2(dropout=0), images, steps=8, has_batch_norm=True
    ),
    "minilm": Workload(minilm, padded_sentences, steps=8),
    "gpt2": Workload(gpt2, running_text, steps=5),
    "smollm2-lora": Workload(llama, partial(running_text, 49152), steps=5, lora_rank=16),
    "unet": Workload(UNet, images_with_masks, steps=8, has_batch_norm=True),
    "lstm": Workload(Lstm, series, steps=30),
}
