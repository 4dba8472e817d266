"""The commands of the binary, on files. Each gives the same bits as the binary does."""

import csv
import io
import json
import os
from collections.abc import Callable
from typing import Any, Unpack

from . import _native, keywords
from ._console import Display, hear
from ._options import options_for, takes_options_of
from ._wording import with_short_paths
from .keywords import Path

Json = dict[str, Any]


@takes_options_of("build_grad")
def build_grad(model: Path, output: Path, **options: Unpack[keywords.BuildGrad]) -> None:
    """Writes the model's loss and gradients as a standard ONNX graph."""
    _native.build_grad(os.fsencode(model), options_for("build_grad", options), hear, os.fsencode(output))


@takes_options_of("inspect")
def inspect(model: Path, **options: Unpack[keywords.Inspect]) -> Json:
    """What would be trained, and any obstacle."""
    return _parsed(_native.inspect(os.fsencode(model), options_for("inspect", options), hear))


@takes_options_of("plan")
def plan(model: Path, **options: Unpack[keywords.Run]) -> Json:
    """The memory that run() would take with the same keywords."""
    return _parsed(_native.plan(os.fsencode(model), options_for("plan", options), hear))


@takes_options_of("run")
def run(
    model: Path,
    *,
    progress: bool = True,
    on_event: Callable[[Json], object] | None = None,
    **options: Unpack[keywords.Run],
) -> Json:
    """Trains the model, writes the result, and returns a summary.

    `progress` shows what ortrain chooses, and how far it is. `on_event` hears each step and validation.
    Ctrl-C, or an exception in `on_event`, is raised once the run has ended its step and saved a checkpoint.
    """
    display = Display()

    def tell(line: bytes) -> None:
        event = _parsed(line)
        if progress:
            display.show(event)
        if on_event:
            on_event(event)

    try:
        listener = display.hear if progress else hear
        result = _parsed(_native.run(os.fsencode(model), options_for("run", options), listener, tell))
    finally:
        display.end_line()
    if progress and result["output"]:
        display.say(with_short_paths(f"wrote {result['output']}"))
    return result


@takes_options_of("evaluate")
def evaluate(model: Path, **options: Unpack[keywords.Evaluate]) -> Json:
    """The loss and the scores on `data`."""
    return _parsed(_native.evaluate(os.fsencode(model), options_for("evaluate", options), hear))


@takes_options_of("predict")
def predict(model: Path, **options: Unpack[keywords.Predict]) -> list[dict[str, str]]:
    """The answers for `data`, as the rows of a CSV file. There are none where `output` gets them."""
    table = _native.predict(os.fsencode(model), options_for("predict", options), hear)
    return list(csv.DictReader(io.StringIO(table.decode(errors="surrogateescape"), newline="")))


@takes_options_of("generate")
def generate(
    model: Path, *, on_text: Callable[[str], object] | None = None, **options: Unpack[keywords.Generate]
) -> str:
    """A language model's answer to `prompt`. `on_text` hears each piece of it as it comes."""

    def tell(piece: bytes) -> None:
        if on_text:
            on_text(piece.decode(errors="replace"))

    return _native.generate(os.fsencode(model), options_for("generate", options), hear, tell).decode(
        errors="replace"
    )


def _parsed(document: bytes) -> Json:
    return dict(json.loads(document))
