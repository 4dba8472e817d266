"""Trains ONNX models. Each keyword is a flag of the `ortrain` command, with underscores for its dashes."""

from . import _native
from .commands import build_grad, evaluate, generate, inspect, plan, predict, run
from .errors import BadInput, Error, OrtrainWarning, OverLimit, Unsupported
from .trainer import Trainer

__version__ = _native.version
__all__ = [
    "BadInput",
    "Error",
    "OrtrainWarning",
    "OverLimit",
    "Trainer",
    "Unsupported",
    "build_grad",
    "evaluate",
    "generate",
    "inspect",
    "plan",
    "predict",
    "run",
]
