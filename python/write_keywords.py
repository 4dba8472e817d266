"""Writes ortrain/keywords.py from the library's declaration of its options, or else the file that is named.

PYTHONPATH=build/python scripts/with-env python -P python/write_keywords.py
"""

import contextlib
import sys
from pathlib import Path

from ortrain._options import Option, Value, declared

CALLS = {
    "BuildGrad": "build_grad",
    "Inspect": "inspect",
    "Run": "run",
    "Evaluate": "evaluate",
    "Predict": "predict",
    "Generate": "generate",
    "Trainer": "Trainer",
}
HEAD = '''"""The keywords of each call, for type checkers. python/write_keywords.py writes this file."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

Path = str | os.PathLike[str]
Parts = Sequence[str | float]'''
SIMPLE: dict[int, str] = {
    Value.SWITCH: "bool",
    Value.INTEGER: "int | str",
    Value.NUMBER: "float | str",
    Value.PATH: "Path",
}


def type_of(option: Option) -> str:
    if "=" in option.placeholder:
        return f"Mapping[str, {'Sequence[int]' if option.has_parts else 'float'}] | Sequence[str]"
    one = "Parts" if option.has_parts else SIMPLE.get(option.value, "str")
    return f"{one} | Sequence[{one}]" if option.repeats else one


def print_keywords() -> None:
    print(HEAD)
    written: dict[str, dict[str, Option]] = {}
    for name, call in sorted(CALLS.items(), key=lambda each: len(declared(each[1]))):
        options = declared(call)
        bases = [other for other in written if written[other].keys() <= options.keys()][-1:]
        print(f"\n\nclass {name}({bases[0] if bases else 'TypedDict'}, total=False):")
        for keyword, option in options.items():
            if not any(keyword in written[base] for base in bases):
                print(f"    {keyword}: {type_of(option)} | None")
        written[name] = options


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "ortrain/keywords.py"
    with path.open("w") as file, contextlib.redirect_stdout(file):
        print_keywords()
