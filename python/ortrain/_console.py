"""What the library says as it works: notes, warnings and a run's progress."""

import logging
import sys
import time
import warnings
from typing import Any

from ._wording import reworded
from .errors import OrtrainWarning

WARNING = 1
LINES_PER_RUN = 10
BAR_WIDTH = 20


def hear(level: int, sentence: bytes) -> None:
    text = reworded(sentence)
    if level == WARNING:
        warnings.warn(text, OrtrainWarning, stacklevel=3)
    else:
        logging.getLogger("ortrain").info("%s", text)


class Display:
    """A run's notes and progress. A terminal and a notebook get one line that is redrawn, and a log a few."""

    def __init__(self) -> None:
        in_notebook = "ipykernel" in sys.modules  # which paints stderr red
        self.stream = sys.stdout if in_notebook else sys.stderr
        self.redraws = in_notebook or self.stream.isatty()
        self.drawn = 0  # the width of the line that is open
        self.since = time.monotonic()
        self.steps: list[dict[str, Any]] = []  # since the last line

    def hear(self, level: int, sentence: bytes) -> None:
        if level == WARNING:
            self.end_line()
            warnings.warn(reworded(sentence), OrtrainWarning, stacklevel=3)
        else:
            self.say(reworded(sentence))

    def show(self, event: dict[str, Any]) -> None:
        if event["event"] == "step":
            self.show_step(event)
            return
        scores = (f"{name} {value:.4g}" for name, value in event.items() if isinstance(value, float))
        when = f"step {event['step']}" if event["step"] else "before training"
        self.say(f"{when}: validation {', '.join(scores)}")

    def show_step(self, event: dict[str, Any]) -> None:
        step, steps = event["step"], event["steps"]
        self.steps.append(event)
        waited = time.monotonic() - self.since
        is_due = waited >= 0.2 if self.redraws else waited >= 60 or step % -(-steps // LINES_PER_RUN) == 0
        if not is_due and step not in (1, steps):
            return
        loss = sum(each["loss"] or 0 for each in self.steps) / len(self.steps)
        left = sum(each["step_ms"] for each in self.steps) / len(self.steps) * (steps - step) / 1e3
        figures = f"step {step}/{steps}  loss {loss:.4g}  {int(left // 60)}:{int(left % 60):02} left"
        self.steps, self.since = [], time.monotonic()
        if self.redraws:
            self.draw(f"[{'=' * (BAR_WIDTH * step // steps):<{BAR_WIDTH}}] {figures}")
        else:
            self.say(figures)

    def draw(self, line: str, end: str = "") -> None:
        start = "\r" if self.drawn else ""
        print(start + line.ljust(self.drawn), end=end, file=self.stream, flush=True)
        self.drawn = 0 if end else len(line)

    def say(self, line: str) -> None:
        self.draw(line, end="\n")

    def end_line(self) -> None:
        if self.drawn:
            print(file=self.stream, flush=True)
            self.drawn = 0
