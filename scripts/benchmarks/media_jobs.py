"""The jobs of scripts/bench-media: their files, their usual trainers, and one way to score either side."""

import csv
import re
import shutil
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import segmentation_models_pytorch as smp
import soundfile
import soxr
import torch
import transformers as hf
from exporting import export
from job_files import resnet18
from media_data import SIDE, write_prompts, write_scenes
from PIL import Image
from text_folders import Call, session_of
from torch import Tensor
from torch.nn.functional import cross_entropy
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

THREADS = torch.get_num_threads()  # Ultralytics takes one fewer, unless it is told


class Job(ABC):
    command: str  # ortrain's, with nothing but the facts of the job

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def train_peer(self, seed: int) -> None: ...

    @abstractmethod
    def score(self, side: str) -> str:
        """Of what that side wrote: ortrain's in stock onnxruntime, and the peer's in PyTorch."""


class Detect(Job):
    """YOLO11n from fresh weights, exported with its batch norms, which Ultralytics' exporter folds away."""

    epochs = 12
    command = f"run model.onnx --data data.yaml --epochs {epochs} -o tuned.onnx"

    def prepare(self) -> None:
        write_scenes(range(5), (800, 300))
        torch.manual_seed(0)
        start = YOLO("yolo11n.yaml")
        start.model = DetectionModel("yolo11n.yaml", nc=5, verbose=False)
        start.model.args = {"task": "detect"}
        start.save("model.pt")
        model = YOLO("model.pt").model.train()
        head = model.model[-1]
        head.training, head.export, head.format = False, True, "onnx"
        export(model, {"images": torch.zeros(1, 3, SIDE, SIDE)}, Path("model.onnx"))

    def train_peer(self, seed: int) -> None:
        places = {"project": Path.cwd(), "name": "peer", "exist_ok": True}
        model = YOLO("model.pt")
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(THREADS))
        model.train(
            data="data.yaml", epochs=self.epochs, imgsz=SIDE, seed=seed, val=False, plots=False, **places
        )

    def score(self, side: str) -> str:
        model = YOLO("tuned.onnx" if side == "ortrain" else "peer/weights/last.pt", task="detect")
        places = {"project": Path.cwd(), "name": "scores", "exist_ok": True}
        boxes = model.val(data="data.yaml", imgsz=SIDE, rect=False, plots=False, **places).box
        return f"mAP50 {100 * boxes.map50:.1f}, mAP50-95 {100 * boxes.map:.1f}"


class FineTuneDetector(Detect):
    """The peer's result of `detect`, as Ultralytics exports it, on five other classes."""

    epochs = 8
    command = f"run model.onnx --data data.yaml --new-head 5 --epochs {epochs} -o tuned.onnx"

    def prepare(self) -> None:
        if not (pretrained := Path("../detect/peer/weights/last.pt")).exists():
            sys.exit("this job starts from the peer's result of the job 'detect'; run that first")
        write_scenes(range(5, 10), (400, 300))
        YOLO(shutil.copy(pretrained, "model.pt")).export(format="onnx", imgsz=SIDE, simplify=False)


class Segment(Job):
    """segmentation_models_pytorch's U-Net on a pretrained ResNet-18, in a plain loop."""

    epochs, classes = 4, 6
    command = f"run model.onnx --data train --normalize imagenet --epochs {epochs} -o tuned.onnx"

    def model(self) -> Any:
        torch.manual_seed(0)
        model = smp.Unet("resnet18", encoder_weights=None, classes=self.classes)
        model.encoder.load_state_dict(resnet18().state_dict())
        return model

    def examples(self, part: str) -> tuple[Tensor, Tensor]:
        names = sorted(path.name for path in Path(part, "images").iterdir())
        images, masks = (
            torch.from_numpy(np.array([Image.open(f"{part}/{kind}/{name}") for name in names]))
            for kind in ("images", "masks")
        )
        images = (images / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
        return images.permute(0, 3, 1, 2), masks.long()

    def prepare(self) -> None:
        write_scenes(range(5, 10), (480, 200), with_masks=True)
        export(
            self.model().train(),
            {"x": self.examples("train")[0][:2].contiguous()},
            Path("model.onnx"),
            {0: "batch"},
        )

    def train_peer(self, seed: int) -> None:
        model = self.model().to(memory_format=torch.channels_last).train()
        torch.manual_seed(seed)
        batches = torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(*self.examples("train")), 16, shuffle=True
        )
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, self.epochs * len(batches))
        for _ in range(self.epochs):
            for images, masks in batches:
                cross_entropy(model(images), masks).backward()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        torch.save(model.state_dict(), "peer.pt")

    def forward(self, side: str) -> Callable[[Tensor], Tensor]:
        if side == "ortrain":
            session = session_of(Path("tuned.onnx"))
            return lambda images: session({"x": images.contiguous()})["output"]
        model = self.model().eval()
        model.load_state_dict(torch.load("peer.pt"))
        return lambda images: model(images).detach()

    def score(self, side: str) -> str:
        images, masks = self.examples("val")
        chosen = torch.cat([logits.argmax(1) for logits in map(self.forward(side), images.split(20))])
        overlaps = [
            ((chosen == c) & (masks == c)).sum() / ((chosen == c) | (masks == c)).sum()
            for c in range(self.classes)
        ]
        return f"mIoU {100 * torch.stack(overlaps).mean():.1f}"


class Transcribe(Job):
    """whisper-tiny on Italian telephone prompts, in transformers' Trainer."""

    name = "openai/whisper-tiny"
    command = "run model --data train --language it -o tuned"

    def processor(self) -> Any:
        return hf.WhisperProcessor.from_pretrained(self.name, language="it", task="transcribe")

    def examples(self, part: str) -> list[dict[str, Any]]:
        processor, examples = self.processor(), []
        for row in csv.DictReader(Path(part, "metadata.csv").read_text().splitlines()):
            samples, rate = soundfile.read(Path(part, row["file_name"]), dtype="float32")
            heard = processor(soxr.resample(samples, rate, 16000), sampling_rate=16000, return_tensors="pt")
            labels = torch.tensor(processor.tokenizer(row["text"]).input_ids[1:])
            examples.append(
                {"input_features": heard.input_features[0], "labels": labels, "text": row["text"]}
            )
        return examples

    def halves(self, model: Any) -> tuple[Call, Call]:
        def encode(given: dict[str, Tensor]) -> dict[str, Tensor]:
            return {"last_hidden_state": model.model.encoder(given["input_features"]).last_hidden_state}

        def decode(given: dict[str, Tensor]) -> dict[str, Tensor]:
            mask = torch.ones_like(given["input_ids"])
            states = model.model.decoder(**given, attention_mask=mask, use_cache=False).last_hidden_state
            return {"logits": model.proj_out(states)}

        return Call(model, ["input_features"], encode), Call(
            model, ["input_ids", "encoder_hidden_states"], decode
        )

    def prepare(self) -> None:
        write_prompts((120, 48))
        model = hf.WhisperForConditionalGeneration.from_pretrained(
            self.name, attn_implementation="eager"
        ).eval()
        model.config.save_pretrained("model")
        model.generation_config.save_pretrained("model")
        self.processor().tokenizer.save_pretrained("model")
        self.processor().feature_extractor.save_pretrained("model")
        given = [(torch.randn(2, 80, 3000),), (torch.ones(2, 5).long(), torch.randn(2, 1500, 384))]
        names = [("encoder", "last_hidden_state"), ("decoder", "logits")]
        for half, inputs, (file, output) in zip(self.halves(model), given, names, strict=True):
            axes = {
                name: {0: "batch", 1: "tokens"} if name == "input_ids" else {0: "batch"}
                for name in half.names
            }
            settings = {"input_names": half.names, "output_names": [output], "dynamic_axes": axes}
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    half.eval(),
                    inputs,
                    f"model/{file}_model.onnx",
                    opset_version=17,
                    dynamo=False,
                    **settings,
                )

    def train_peer(self, seed: int) -> None:
        def collate(some: list[dict[str, Any]]) -> dict[str, Tensor]:
            labels = torch.nn.utils.rnn.pad_sequence([each["labels"] for each in some], True, -100)
            return {
                "input_features": torch.stack([each["input_features"] for each in some]),
                "labels": labels,
            }

        # The rate is the one that Whisper's authors suggest for this size.
        arguments = hf.TrainingArguments(
            "peer", num_train_epochs=1, learning_rate=3.75e-5, warmup_steps=2, seed=seed, use_cpu=True,
            save_strategy="no", report_to=[], disable_tqdm=True,
        )  # fmt: skip
        model = hf.WhisperForConditionalGeneration.from_pretrained(self.name)
        trainer = hf.Trainer(model, arguments, collate, self.examples("train"))
        with redirect_stdout(sys.stderr):
            trainer.train()
        trainer.save_model()

    def score(self, side: str) -> str:
        if side == "ortrain":
            encode, decode = (session_of(Path(f"tuned/{half}_model.onnx")) for half in ("encoder", "decoder"))
        else:
            model = hf.WhisperForConditionalGeneration.from_pretrained("peer").eval().requires_grad_(False)
            encode, decode = (half.function for half in self.halves(model))
        tokenizer, said, heard, losses = self.processor().tokenizer, [], [], []
        for example in self.examples("test"):
            states = encode({"input_features": example["input_features"][None]})["last_hidden_state"]

            def logits_after(ids: list[int], states: Tensor = states) -> Tensor:
                return decode({"input_ids": torch.tensor([ids]), "encoder_hidden_states": states})["logits"][
                    0
                ]

            ids, labels = list(tokenizer.prefix_tokens), example["labels"]
            losses.append(
                cross_entropy(logits_after([ids[0], *labels[:-1].tolist()]), labels, reduction="none")
            )
            while ids[-1] != tokenizer.eos_token_id and len(ids) < 2 * len(labels):
                ids.append(int(logits_after(ids)[-1].argmax()))
            said.append(words_of(example["text"]))
            heard.append(words_of(tokenizer.decode(ids, skip_special_tokens=True)))
        return f"WER {100 * jiwer.wer(said, heard):.1f}, loss {torch.cat(losses).mean():.3f}"


def words_of(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


JOBS: dict[str, Job] = {
    "detect": Detect(),
    "detect-tuned": FineTuneDetector(),
    "segment": Segment(),
    "whisper": Transcribe(),
}
