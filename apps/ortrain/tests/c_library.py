"""libortrain's C API through ctypes. A status other than OK becomes a Refusal."""

import ctypes
import functools
import json
import os
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
from conftest import BINARY

PATH = BINARY.parents[1] / "lib/libortrain.so"
SHAPE = [("name", c_char_p), ("shape", ctypes.POINTER(c_int64)), ("rank", c_size_t)]
Listener = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
Progress = ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p)


class Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Array(ctypes.Structure):
    _fields_ = (*SHAPE, ("type", c_int32), ("data", c_void_p), ("bytes", c_size_t))


class Parameter(ctypes.Structure):
    _fields_ = (*SHAPE, ("offset", c_size_t), ("size", c_size_t))


class Weight(ctypes.Structure):
    _fields_ = (*SHAPE, ("size", c_size_t), ("role", c_int32))


class Refusal(Exception):
    """Reads as "2: the message"."""


@functools.cache
def library():
    loaded = ctypes.CDLL(PATH)
    loaded.ortrain_last_error.restype = loaded.ortrain_version.restype = c_char_p
    return loaded


def call(function, *arguments):
    if status := getattr(library(), f"ortrain_{function}")(*arguments):
        raise Refusal(f"{status}: {library().ortrain_last_error().decode()}")


def result_of(kind, function, *arguments):
    result = kind()
    call(function, *arguments, byref(result))
    return result


def options_of(options):
    pairs = [Option(name.replace("_", "-").encode(), str(value).encode()) for name, value in options.items()]
    return (Option * len(pairs))(*pairs), c_size_t(len(pairs))


def batch_of(arrays):
    def view(name, array):
        assert array.flags.c_contiguous
        shape, kind = (c_int64 * array.ndim)(*array.shape), onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return Array(name.encode(), shape, array.ndim, kind, array.ctypes.data, array.nbytes)

    return (Array * len(arrays))(*(view(*item) for item in arrays.items())), c_size_t(len(arrays))


class Model:
    def __init__(self, source):
        self.handle = c_void_p()
        if isinstance(source, bytes):
            call("model_from_bytes", source, c_size_t(len(source)), byref(self.handle))
        else:
            call("load_model", os.fsencode(source), byref(self.handle))

    def __del__(self):
        library().ortrain_free_model(self.handle)

    def build_grad(self, path, **options):
        call("build_grad", self.handle, os.fsencode(path), *options_of(options))

    def plan(self, **options):
        return self._command("plan", options)

    def inspect(self, **options):
        return json.loads(self._command("inspect", options))

    def run(self, progress=None, **options):
        """`progress` hears each event as a dictionary."""
        callback = Progress(lambda event, _: progress(json.loads(event))) if progress else None
        return json.loads(self._command("run", options, callback, None))

    def evaluate(self, **options):
        return json.loads(self._command("evaluate_model", options))

    def predict(self, **options):
        return self._command("predict_with_model", options)

    def _command(self, function, options, *more):
        return result_of(c_char_p, function, self.handle, *options_of(options), *more).value.decode()


class Trainer:
    def __init__(self, source, **options):
        self.handle = c_void_p()
        model = Model(source)
        call("make_trainer", model.handle, *options_of(options), byref(self.handle))

    def __del__(self):
        library().ortrain_free_trainer(self.handle)

    def __call__(self, function, *arguments):
        """For the functions that give no result."""
        converted = (c_double(a) if isinstance(a, float) else os.fsencode(a) for a in arguments)
        call(function, self.handle, *converted)

    def get(self, what, kind):
        return result_of(kind, f"get_{what}", self.handle).value

    def train(self, **arrays):
        return result_of(c_double, "train", self.handle, *batch_of(arrays)).value

    def accumulate(self, scale=1, **arrays):
        return result_of(c_double, "accumulate", self.handle, *batch_of(arrays), c_double(scale)).value

    def evaluate(self, **arrays):
        loss = c_double()
        accuracy = result_of(c_double, "evaluate", self.handle, *batch_of(arrays), byref(loss))
        return loss.value, accuracy.value

    def score(self, name, **arrays):
        return result_of(c_double, "score", self.handle, *batch_of(arrays), name.encode()).value

    def predict(self, **arrays):
        def copy(answer):
            elements = ctypes.cast(answer.data, ctypes.POINTER(c_float))
            return np.ctypeslib.as_array(elements, answer.shape[: answer.rank]).copy()

        answers = ctypes.POINTER(Array)()
        count = result_of(c_size_t, "predict", self.handle, *batch_of(arrays), byref(answers)).value
        return {answer.name.decode(): copy(answer) for answer in answers[:count]}

    def weights(self):
        count = self.get("weight_count", c_size_t)
        found = (result_of(Weight, "get_weight", self.handle, c_size_t(i)) for i in range(count))
        return [(w.name.decode(), tuple(w.shape[: w.rank]), w.size, w.role) for w in found]

    def parameters(self):
        count = self.get("parameter_count", c_size_t)
        found = (result_of(Parameter, "get_parameter", self.handle, c_size_t(i)) for i in range(count))
        return [(p.name.decode(), tuple(p.shape[: p.rank]), p.offset, p.size) for p in found]

    def read(self, what="parameters", name=None, shape=None):
        array = np.full(shape or self.get("flat_size", c_size_t), np.nan, "f4")
        self._copy(f"read_{what}", array, name)
        return array

    def write(self, array, what="parameters", name=None):
        self._copy(f"write_{what}", np.ascontiguousarray(array, "f4"), name)

    def _copy(self, function, array, name):
        call(function, self.handle, c_void_p(array.ctypes.data), c_size_t(array.size), name and name.encode())
