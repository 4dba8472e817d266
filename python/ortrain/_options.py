"""Keywords as the library's options. Their names, kinds and help all come from its one declaration."""

import csv
import enum
import functools
import inspect
import io
import os
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from . import _native
from .errors import BadInput

Function = TypeVar("Function", bound=Callable[..., object])
Value = enum.IntEnum("Value", "SWITCH INTEGER NUMBER PATH TEXT", start=0)


class Option(NamedTuple):
    name: str
    value: int
    repeats: bool
    placeholder: str
    help: str

    @property
    def has_parts(self) -> bool:
        return "," in self.placeholder or "x" in self.placeholder

    def texts_of(self, value: object) -> list[str]:
        """What the command line would have after each use of the flag."""
        if isinstance(value, Mapping) and "=" in self.placeholder:
            return [f"{key}={self.text_of(each)}" for key, each in value.items()]
        items = items_of(value)
        # A flat list for --tie A,B is one value.
        if (
            self.repeats
            and items is not None
            and (not self.has_parts or "=" in self.placeholder or any(map(items_of, items)))
        ):
            return [self.text_of(item) for item in items]
        return [self.text_of(value)]

    def text_of(self, value: object) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).lower()
        if isinstance(value, os.PathLike | bytes):
            return os.fsdecode(value)
        if (parts := items_of(value)) is None:
            return str(value)
        if not self.has_parts:
            wanted = "a path, or take arrays to a Trainer" if self.value == Value.PATH else "one value"
            raise BadInput(f"{self.name}: it is a {type(value).__name__}; give {wanted}")
        row = io.StringIO()
        csv.writer(row, delimiter="," if "," in self.placeholder else "x", lineterminator="").writerow(parts)
        return row.getvalue()


def items_of(value: object) -> list[object] | None:
    is_one = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not is_one else None


@functools.cache
def declared(call: str) -> dict[str, Option]:
    """By keyword."""
    return {fields[0].replace("-", "_"): Option(*fields) for fields in _native.options_of(call)}


def options_for(call: str, keywords: Mapping[str, object]) -> list[tuple[bytes, bytes]]:
    pairs = []
    for keyword, value in keywords.items():
        if (option := declared(call).get(keyword)) is None:
            pairs.append((keyword.replace("_", "-"), ""))  # the library's refusal suggests another
        elif value is not None:
            pairs += [(option.name, text) for text in option.texts_of(value)]
    return [(name.encode(), os.fsencode(text)) for name, text in pairs]


def takes_options_of(call: str) -> Callable[[Function], Function]:
    """Spells out a function's **options, for help() and a notebook's completion."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        options = {key: option for key, option in declared(call).items() if key not in signature.parameters}
        keywords = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in options]
        vars(function)["__signature__"] = signature.replace(parameters=own + keywords)
        lines = (f"    {key}: {option.help}" for key, option in options.items())
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *lines])
        return function

    return describe
