"""Writes a model of transformers as a folder with ONNX files, laid out as Optimum does, and runs those."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

Inputs = dict[str, Tensor]
Forward = Callable[[Inputs], Inputs]


class Call(torch.nn.Module):
    """A function of named inputs, as a module that holds the model's weights."""

    def __init__(self, model: torch.nn.Module, names: list[str], function: Forward) -> None:
        super().__init__()
        self.model, self.names, self.function = model, names, function

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.names, values, strict=True))).values())


def export(model: torch.nn.Module, function: Forward, inputs: Inputs, path: Path) -> None:
    is_decoder = "encoder_hidden_states" in inputs
    axes = {
        name: {0: "batch", 1: "target" if is_decoder and name == "input_ids" else "tokens"} for name in inputs
    }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Call(model, list(inputs), function).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(function(inputs)),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,
        )


def in_pytorch(model: Any) -> Forward:
    return lambda inputs: {name: value for name, value in model(**inputs).items() if name.endswith("logits")}


def export_halves(model: Any, inputs: Inputs, folder: Path) -> None:
    def encode(given: Inputs) -> Inputs:
        return {"last_hidden_state": model.encoder(**given).last_hidden_state}

    def decode(given: Inputs) -> Inputs:
        states, mask = given["encoder_hidden_states"], given["encoder_attention_mask"]
        result = model(attention_mask=mask, decoder_input_ids=given["input_ids"], encoder_outputs=(states,))
        return {"logits": result.logits}

    export(model, encode, inputs, folder / "encoder_model.onnx")
    given = {
        "encoder_attention_mask": inputs["attention_mask"],
        "input_ids": inputs["input_ids"][:, :3],
        "encoder_hidden_states": encode(inputs)["last_hidden_state"].detach(),
    }
    export(model, decode, given, folder / "decoder_model.onnx")


def publish(model: Any, tokenizer: Any, folder: Path) -> None:
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    ids = torch.arange(5, 19).view(2, 7)
    inputs = {"input_ids": ids, "attention_mask": (ids < 17).long()}
    if model.config.is_encoder_decoder:
        export_halves(model, inputs, folder)
    else:
        export(model, in_pytorch(model), inputs, folder / "model.onnx")


def session_of(path: Path) -> Forward:
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Inputs) -> Inputs:
        results = session.run(None, {each.name: inputs[each.name].numpy() for each in session.get_inputs()})
        return dict(zip(names, map(torch.from_numpy, results), strict=True))

    return run


def in_onnxruntime(folder: Path) -> Forward:
    if (folder / "model.onnx").exists():
        return session_of(folder / "model.onnx")
    encoder, decoder = session_of(folder / "encoder_model.onnx"), session_of(folder / "decoder_model.onnx")
    return lambda inputs: decoder(
        {
            "encoder_attention_mask": inputs["attention_mask"],
            "input_ids": inputs["decoder_input_ids"],
            "encoder_hidden_states": encoder(inputs)["last_hidden_state"],
        }
    )
