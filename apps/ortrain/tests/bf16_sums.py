"""A step of SGD whose gradients travel as bfloat16, worked out in NumPy.

The numbers are small integers over powers of two, so float32 is exact and every rounding is bfloat16's.
"""

import itertools

import numpy as np
from small_models import integers, save_model, weights_of

X, LABELS = integers(100, 4, 131).astype("f4"), integers(1000, 4, 64).astype("f4")
ONE_STEP = ["run", "model.onnx", "--data", "data.npz", "--loss", "mse", "--optimizer", "sgd", "--lr", 1]
ONE_STEP += ["--batch-size", 4, "--steps", 1, "--reduce-dtype", "bf16", "-o", "out.onnx"]


def to_bf16(numbers):
    """To 8 significant bits, with ties to even."""
    fraction, exponent = np.frexp(numbers)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def save_problem(folder):
    weights = {"w": np.zeros((131, 64), "f4"), "b": np.zeros(64, "f4")}
    save_model(folder / "model.onnx", "(float[n, 131] x) => (float[n, 64] y)", "y = Gemm(x, w, b)", **weights)
    np.savez(folder / "data.npz", x=X, labels=LABELS)


def divisions(ranks):
    """Every way in which the shuffled examples may have been dealt, as evenly as they can be."""
    return {
        frozenset(frozenset(share.tolist()) for share in np.array_split(order, ranks))
        for order in itertools.permutations(range(len(X)))
    }


def check_step(folder, ranks):
    """Each rank's gradient is rounded, and then their sum. The bias is small, and stays float32."""
    slopes = 2 * LABELS.astype("f8") / LABELS.size
    trained = weights_of(folder / "out.onnx")
    np.testing.assert_array_equal(trained["b"], slopes.sum(0))
    expected = [
        to_bf16(sum(to_bf16(X[list(share)].T @ slopes[list(share)]) for share in division))
        for division in divisions(ranks)
    ]
    assert sum(np.array_equal(trained["w"], each) for each in expected) == 1
