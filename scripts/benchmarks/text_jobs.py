"""The jobs of scripts/bench-texts: a model and its records, an expert's recipe for the peer, and the scores.

A job prepares its examples by itself, so scoring with them also checks ortrain's readers.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import text_data
import torch
import transformers as hf
import trl
from text_data import Record
from text_folders import Forward, Inputs, in_onnxruntime
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

IGNORED = -100
LORA = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}


def outputs(forward: Forward, examples: list[Record]) -> Iterator[tuple[Record, Inputs]]:
    """Each example with what the model gives for its own tokens."""
    ordered = sorted(examples, key=lambda example: len(example["input_ids"]))
    for start in range(0, len(ordered), 8):
        batch = ordered[start : start + 8]
        inputs: Inputs = {
            name: pad_sequence([torch.tensor(example[name]) for example in batch], batch_first=True)
            for name in ("input_ids", "attention_mask", "decoder_input_ids")
            if name in batch[0]
        }
        with torch.no_grad():
            results = forward(inputs)
        for row, example in enumerate(batch):
            length = len(example.get("decoder_input_ids") or example["input_ids"])
            yield (
                example,
                {
                    name: value[row] if name == "logits" and value.dim() == 2 else value[row, :length]
                    for name, value in results.items()
                },
            )


def surprises(logits: Tensor, labels: list[int]) -> Tensor:
    wanted = torch.tensor(labels)
    return functional.cross_entropy(logits[wanted != IGNORED], wanted[wanted != IGNORED], reduction="none")


def f1_score(chosen: set[Any], actual: set[Any]) -> float:
    return 2 * len(chosen & actual) / (len(chosen) + len(actual))


class Job(ABC):
    pretrained: str
    kind: Any  # transformers' class
    records: Callable[[], list[Record]]
    sizes: tuple[int, int]  # of the training and the test data
    ending = ".jsonl"
    flags = ""  # of `ortrain run`, none of them for tuning
    eval_flags = ""
    rate: float
    batch_size = 16

    def settings(self) -> Record:
        return {}

    @cached_property
    def tokenizer(self) -> Any:
        return hf.AutoTokenizer.from_pretrained(self.pretrained)

    def model(self) -> Any:
        """With no dropout, since an export has none and it would slow the peer."""
        config = hf.AutoConfig.from_pretrained(self.pretrained, **self.settings())
        config.update({name: 0.0 for name, value in config.to_dict().items() if "dropout" in name and value})
        config.use_cache = False
        torch.manual_seed(0)
        return self.kind.from_pretrained(self.pretrained, config=config, dtype=torch.float32)

    def write(self, records: list[Record], path: Path) -> None:
        data = datasets.Dataset.from_list(records)
        data.to_parquet(path) if self.ending == ".parquet" else data.to_json(path)

    def test_file(self, records: list[Record]) -> str:
        return f"test{self.ending}"

    @abstractmethod
    def encode(self, record: Record) -> Record: ...

    def collator(self) -> Any:
        return hf.DataCollatorWithPadding(self.tokenizer)

    def arguments(self, seed: int) -> Record:
        return {
            "output_dir": "peer",
            "num_train_epochs": 1,
            "per_device_train_batch_size": self.batch_size,
            "learning_rate": self.rate,
            "warmup_steps": 0.1,
            "seed": seed,
            "use_cpu": True,
            "bf16": False,
            "gradient_checkpointing": False,
            "save_strategy": "no",
            "logging_strategy": "no",
            "disable_tqdm": True,
            "report_to": "none",
        }

    def trainer(self, records: list[Record], seed: int) -> Any:
        arguments = hf.TrainingArguments(**self.arguments(seed), train_sampling_strategy="group_by_length")
        examples = [self.encode(record) for record in records]
        model = self.model()
        return hf.Trainer(
            model, arguments, self.collator(), examples, optimizers=(self.optimizer(model), None)
        )

    def optimizer(self, model: Any) -> Any:
        """None for the Trainer's own."""
        return None

    def test_examples(self, records: list[Record]) -> list[Record]:
        return [self.encode(record) for record in records]

    def score(self, forward: Forward, records: list[Record]) -> tuple[float, str]:
        """The loss, and the field's usual score."""
        scored = outputs(forward, self.test_examples(records))
        loss = float(
            torch.cat([surprises(each["logits"], example["labels"]) for example, each in scored]).mean()
        )
        return loss, f"perplexity {math.exp(loss):.2f}"


class SeveralLabels(Job):
    pretrained, kind = "sentence-transformers/all-MiniLM-L6-v2", hf.AutoModelForSequenceClassification
    records = staticmethod(
        lambda: [{key: each[key] for key in ("text", "labels")} for each in text_data.stories()]
    )
    sizes, rate = (2000, 600), 2e-4

    def settings(self) -> Record:
        return {"id2label": dict(enumerate(text_data.TOPICS)), "problem_type": "multi_label_classification"}

    def optimizer(self, model: Any) -> Any:
        """At the body's rate, one epoch teaches the fresh head only how rare the labels are."""
        groups = [{"params": model.bert.parameters()}, {"params": model.classifier.parameters(), "lr": 5e-3}]
        return torch.optim.AdamW(groups, self.rate, weight_decay=0, fused=True)

    def encode(self, record: Record) -> Record:
        return {
            **self.tokenizer(record["text"], return_token_type_ids=False),
            "labels": [float(topic in record["labels"]) for topic in text_data.TOPICS],
        }

    def score(self, forward: Forward, records: list[Record]) -> tuple[float, str]:
        scored = list(outputs(forward, self.test_examples(records)))
        logits = torch.stack([each["logits"] for _, each in scored])
        labels = torch.tensor([example["labels"] for example, _ in scored])
        chosen, actual = ({*map(tuple, each.nonzero().tolist())} for each in (logits > 0, labels))
        loss = functional.binary_cross_entropy_with_logits(logits, labels)
        return float(loss), f"micro-F1 {f1_score(chosen, actual):.1%}"


class Tags(Job):
    pretrained, kind = "dslim/bert-base-NER", hf.AutoModelForTokenClassification
    records = staticmethod(text_data.tagged_sentences)
    sizes, ending, rate = (480, 400), ".conll", 5e-5

    @cached_property
    def names(self) -> list[str]:
        return list(hf.AutoConfig.from_pretrained(self.pretrained).id2label.values())

    def write(self, records: list[Record], path: Path) -> None:
        lines = (zip(record["tokens"], record["tags"], strict=True) for record in records)
        path.write_text("\n".join("".join(f"{word} {tag}\n" for word, tag in each) for each in lines))

    def encode(self, record: Record) -> Record:
        encoding = self.tokenizer(record["tokens"], is_split_into_words=True, return_token_type_ids=False)
        labels = [IGNORED] * len(encoding.input_ids)
        for word, tag in enumerate(record["tags"]):
            if tokens := encoding.word_to_tokens(word):
                labels[tokens.start] = self.names.index(tag)
        return {**encoding, "labels": labels}

    def collator(self) -> Any:
        return hf.DataCollatorForTokenClassification(self.tokenizer)

    def entities(self, numbers: list[int]) -> set[tuple[int, int, str]]:
        spans: list[tuple[int, int, str]] = []
        for place, tag in enumerate(self.names[number] for number in numbers):
            if tag.startswith("I") and spans and spans[-1][1:] == (place, tag[2:]):
                spans.append((spans.pop()[0], place + 1, tag[2:]))
            elif tag != "O":
                spans.append((place, place + 1, tag[2:]))
        return set(spans)

    def score(self, forward: Forward, records: list[Record]) -> tuple[float, str]:
        losses, chosen, actual = [], [], []
        for example, each in outputs(forward, self.test_examples(records)):
            labels = torch.tensor(example["labels"])
            losses.append(surprises(each["logits"], example["labels"]))
            chosen += [*each["logits"][labels != IGNORED].argmax(1).tolist(), self.names.index("O")]
            actual += [*labels[labels != IGNORED].tolist(), self.names.index("O")]
        return float(
            torch.cat(losses).mean()
        ), f"entity F1 {f1_score(self.entities(chosen), self.entities(actual)):.1%}"


class Answers(Job):
    pretrained, kind = "distilbert/distilbert-base-cased-distilled-squad", hf.AutoModelForQuestionAnswering
    records = staticmethod(text_data.questions)
    sizes, ending, rate = (480, 400), ".parquet", 5e-5

    def encode(self, record: Record) -> Record:
        encoding = self.tokenizer(record["question"], record["context"], return_token_type_ids=False)
        (text,), (start,) = record["answers"]["text"], record["answers"]["answer_start"]
        first, last = (encoding.char_to_token(0, place, 1) for place in (start, start + len(text) - 1))
        return {**encoding, "start_positions": first, "end_positions": last}

    def score(self, forward: Forward, records: list[Record]) -> tuple[float, str]:
        losses, right = [], []
        for example, each in outputs(forward, self.test_examples(records)):
            losses += [
                surprises(each[f"{end}_logits"][None], [example[f"{end}_positions"]])
                for end in ("start", "end")
            ]
            sums = each["start_logits"][:, None] + each["end_logits"]
            opening = example["input_ids"].index(self.tokenizer.sep_token_id) + 1
            allowed = torch.ones_like(sums, dtype=torch.bool).triu()
            allowed[:opening] = allowed[:, -1] = False
            best = divmod(int(sums.masked_fill(~allowed, -math.inf).argmax()), len(sums))
            right.append(best == (example["start_positions"], example["end_positions"]))
        return float(torch.cat(losses).mean()), f"exact span {np.mean(right):.1%}"


class MaskedTokens(Job):
    pretrained, kind = "distilbert/distilbert-base-uncased", hf.AutoModelForMaskedLM
    records = staticmethod(text_data.stories)
    sizes, ending, rate = (480, 200), ".txt", 5e-5

    def write(self, records: list[Record], path: Path) -> None:
        path.write_text("".join(record["text"] + "\n" for record in records))

    def encode(self, record: Record) -> Record:
        return dict(self.tokenizer(record["text"], return_token_type_ids=False))

    def collator(self) -> Any:
        return hf.DataCollatorForLanguageModeling(self.tokenizer)

    def test_examples(self, records: list[Record]) -> list[Record]:
        torch.manual_seed(0)
        batches = (self.collator()([self.encode(record)]) for record in records)
        return [{name: value[0].tolist() for name, value in batch.items()} for batch in batches]

    def test_file(self, records: list[Record]) -> str:
        """Arrays, so that ortrain scores the same masks."""
        examples = self.test_examples(records)
        arrays: dict[str, Any] = {
            name: pad_sequence([torch.tensor(each[name]) for each in examples], True, filler).numpy()
            for name, filler in {"input_ids": 0, "attention_mask": 0, "labels": IGNORED}.items()
        }
        np.savez("test.npz", **arrays)
        return "test.npz"


class Headlines(Job):
    pretrained, kind = "google-t5/t5-small", hf.AutoModelForSeq2SeqLM
    records = staticmethod(
        lambda: [
            {"source": f"summarize: {each['text']}", "target": each["title"]} for each in text_data.stories()
        ]
    )
    sizes, rate = (640, 200), 1e-3

    def encode(self, record: Record) -> Record:
        return dict(self.tokenizer(record["source"], text_target=record["target"]))

    def collator(self) -> Any:
        return hf.DataCollatorForSeq2Seq(self.tokenizer)

    def test_examples(self, records: list[Record]) -> list[Record]:
        start = self.tokenizer.pad_token_id
        return [
            each | {"decoder_input_ids": [start, *each["labels"][:-1]]} for each in map(self.encode, records)
        ]


class Chat(Job):
    pretrained, kind = "HuggingFaceTB/SmolLM2-135M-Instruct", hf.AutoModelForCausalLM
    records = staticmethod(text_data.chats)
    sizes, ending, flags, rate, batch_size = (256, 96), ".parquet", "--lora all", 1e-3, 8

    def encode(self, record: Record) -> Record:
        """Each position's label is the next token, within the last reply and the token that ends it."""
        write = self.tokenizer.apply_chat_template
        opening = len(write(record["messages"][:-1], add_generation_prompt=True).input_ids)
        ids = write(record["messages"]).input_ids
        ids = ids[: ids.index(self.tokenizer.eos_token_id, opening) + 1]
        labels = [IGNORED] * (opening - 1) + ids[opening:] + [IGNORED]
        return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}

    def trainer(self, records: list[Record], seed: int) -> Any:
        pairs = [{"prompt": each["messages"][:-1], "completion": each["messages"][-1:]} for each in records]
        return trl.SFTTrainer(
            self.model(),
            trl.SFTConfig(**self.arguments(seed), train_sampling_strategy="group_by_length"),
            train_dataset=datasets.Dataset.from_list(pairs),
            processing_class=self.tokenizer,
            peft_config=peft.LoraConfig(**LORA),
        )


class Preferences(Chat):
    records = staticmethod(text_data.preferences)
    sizes, ending, eval_flags, rate = (128, 64), ".jsonl", "--reference model", 1e-4

    def trainer(self, records: list[Record], seed: int) -> Any:
        return trl.DPOTrainer(
            self.model(),
            args=trl.DPOConfig(**self.arguments(seed)),
            train_dataset=datasets.Dataset.from_list(records),
            processing_class=self.tokenizer,
            peft_config=peft.LoraConfig(**LORA),
        )

    def margins(self, forward: Forward, records: list[Record]) -> Tensor:
        """By how much the chosen answer's log-likelihood is the higher."""
        examples = [
            self.encode({"messages": record["prompt"] + record[side]}) | {"row": row, "sign": sign}
            for row, record in enumerate(records)
            for side, sign in {"chosen": -1, "rejected": 1}.items()
        ]
        margins = torch.zeros(len(records))
        for example, each in outputs(forward, examples):
            margins[example["row"]] += example["sign"] * surprises(each["logits"], example["labels"]).sum()
        return margins

    def score(self, forward: Forward, records: list[Record]) -> tuple[float, str]:
        kept = Path("reference.json")
        if not kept.exists():
            kept.write_text(json.dumps(self.margins(in_onnxruntime(Path("model")), records).tolist()))
        gains = self.margins(forward, records) - torch.tensor(json.loads(kept.read_text()))
        loss = float(-functional.logsigmoid(0.1 * gains).mean())
        return loss, f"reward accuracy {(gains > 0).float().mean():.1%}"


JOBS: dict[str, Job] = {
    "labels": SeveralLabels(),
    "tag": Tags(),
    "qa": Answers(),
    "masked-lm": MaskedTokens(),
    "seq2seq": Headlines(),
    "chat": Chat(),
    "dpo": Preferences(),
}
