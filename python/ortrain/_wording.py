"""The library's sentences, for someone who called it from Python."""

import contextlib
import os
import re
import shlex

HOW_TO_RESUME = re.compile(r"repeat the command( with (?:--checkpoint (.+) )?--resume)?$")


def _as_keywords(advice: re.Match[str]) -> str:
    folder = f"checkpoint={shlex.split(advice[2])[0]!r}, " if advice[2] else ""
    return f"repeat the call with {folder}resume=True" if advice[1] else "repeat the call"


def with_short_paths(text: str) -> str:
    """The library makes a model's path absolute, since the working folder may change."""
    with contextlib.suppress(FileNotFoundError):  # it was removed
        return re.sub(rf"(?<![^\s'\"(]){re.escape(os.getcwd())}/", "", text)
    return text


def reworded(sentence: bytes) -> str:
    return with_short_paths(HOW_TO_RESUME.sub(_as_keywords, sentence.decode(errors="backslashreplace")))
