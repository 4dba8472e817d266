"""Training steps on your own arrays."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, keywords
from ._console import hear
from ._options import options_for, takes_options_of
from .errors import BadInput
from .keywords import Path

Batch = Mapping[str, object]
Floats = NDArray[np.float32]
Role = Literal["trained", "frozen", "statistic"]
ROLES: tuple[Role, ...] = ("trained", "frozen", "statistic")


def _by_name(batch: Batch) -> dict[str, object]:
    if not hasattr(batch, "keys"):
        raise BadInput(
            f"the batch is a {type(batch).__name__}; give a dict, by the model's inputs and 'labels'"
        )
    return {name: _in_native_order(array) for name, array in dict(batch).items()}


def _in_native_order(array: object) -> object:
    """DLPack cannot describe swapped bytes or a field of packed records, so NumPy copies those."""
    if not isinstance(array, np.ndarray):
        return array
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


class Weight(NamedTuple):
    shape: tuple[int, ...]
    role: Role


class Trainer:
    """A model's weights and its optimizer.

    A batch has an array for each of the model's inputs, and "labels", in exactly their types. An array is
    NumPy's, or any in the CPU's memory that has __dlpack__. Each new shape of batch compiles a step.
    """

    @takes_options_of("Trainer")
    def __init__(self, model: Path, **options: Unpack[keywords.Trainer]) -> None:
        """Takes the model's weights to a provider."""
        self._trainer = _native.Trainer(os.fsencode(model), options_for("Trainer", options), hear)
        self.weights = {
            name: Weight(tuple(shape), ROLES[role]) for name, shape, role in self._trainer.weights()
        }

    def train(self, batch: Batch) -> float:
        """A whole step. Returns the loss from before the update."""
        return self._trainer.train(_by_name(batch))

    def accumulate(self, batch: Batch, scale: float = 1) -> float:
        """Adds the gradients of `scale` times the loss to those that wait. Returns the loss unscaled."""
        return self._trainer.accumulate(_by_name(batch), scale)

    def step(self) -> None:
        """Updates the weights by the gradients that are waiting, and forgets them."""
        self._trainer.step()

    def zero_gradients(self) -> None:
        self._trainer.zero_gradients()

    def evaluate(self, batch: Batch) -> dict[str, float]:
        """The loss and the task's scores, in inference mode."""
        return {
            name.replace("-", "_"): value for name, value in self._trainer.scores(_by_name(batch)).items()
        }

    def predict(self, batch: Batch) -> dict[str, Floats]:
        """By output, for a batch that needs no labels. A classifier gives probabilities."""
        answers = self._trainer.predict(_by_name(batch))
        return {name: np.frombuffer(elements, np.float32).reshape(shape) for name, shape, elements in answers}

    @property
    def lr(self) -> float:
        return self._trainer.learning_rate()

    @lr.setter
    def lr(self, rate: float) -> None:
        self._trainer.set_learning_rate(rate)

    @property
    def steps(self) -> int:
        """The updates so far."""
        return self._trainer.steps()

    def get_weight(self, name: str) -> Floats:
        """A copy."""
        values = np.empty(self._shape_of(name), np.float32)
        self._trainer.read_parameters(values, name)
        return values

    def set_weight(self, name: str, values: ArrayLike) -> None:
        self._trainer.write_parameters(self._shaped_like(name, values), name)

    def get_gradient(self, name: str) -> Floats:
        """A copy of what accumulate() has added up."""
        values = np.empty(self._shape_of(name), np.float32)
        self._trainer.read_gradients(values, name)
        return values

    def set_gradient(self, name: str, values: ArrayLike) -> None:
        self._trainer.write_gradients(self._shaped_like(name, values), name)

    def save_checkpoint(self, path: Path) -> None:
        """The weights, the optimizer's state and the count of steps."""
        self._trainer.save_checkpoint(os.fsencode(path))

    def load_checkpoint(self, path: Path) -> None:
        self._trainer.load_checkpoint(os.fsencode(path))

    def export(self, path: Path) -> None:
        """Writes the model's own graph with the weights as they stand."""
        self._trainer.export_model(os.fsencode(path))

    def _shape_of(self, name: str) -> tuple[int, ...]:
        if name not in self.weights:
            raise BadInput(f"there is no weight {name!r}; Trainer.weights lists them")
        return self.weights[name].shape

    def _shaped_like(self, name: str, values: ArrayLike) -> Floats:
        array = np.asarray(values, np.float32, order="C")
        if array.shape != self._shape_of(name):
            raise BadInput(
                f"{name!r} is {self._shape_of(name)}, but the array is {array.shape}; give it that shape"
            )
        return array
