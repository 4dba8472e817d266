"""Each optimizer against its definition in PyTorch's manual, written out in NumPy."""

import numpy as np
import pytest
from small_models import B, W, X, assert_close, losses_in, normal, save_linear, weights_of

LABELS = normal(10, 3, seed=1)
STEPS = 6


def sgd(lr=1e-3, momentum=0.0, nesterov=False, decay=0.0):
    def update(weights, gradient, state, step):
        gradient = gradient + decay * weights
        state["velocity"] = gradient if step == 1 else momentum * state["velocity"] + gradient
        return weights - lr * (gradient + momentum * state["velocity"] if nesterov else state["velocity"])

    return update


def adam(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, decay=0.0, decoupled_decay=0.0):
    def update(weights, gradient, state, step):
        gradient = gradient + decay * weights
        state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * gradient
        state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * gradient**2
        m, v = state["m"] / (1 - betas[0] ** step), state["v"] / (1 - betas[1] ** step)
        return weights * (1 - lr * decoupled_decay) - lr * m / (np.sqrt(v) + eps)

    return update


def lamb(lr, decay=0.01):
    """You et al., "Large Batch Optimization for Deep Learning", algorithm 2."""
    direction = adam(-1.0, eps=1e-6)

    def update(weights, gradient, state, step):
        change = direction(0 * weights, gradient, state, step) + decay * weights
        return weights - lr * np.linalg.norm(weights) / np.linalg.norm(change) * change

    return update


def by_rank(matrices, vectors):
    return lambda weights, *others: (matrices if weights.ndim > 1 else vectors)(weights, *others)


def at_rates(*rates):
    return lambda weights, gradient, state, step: weights - rates[step - 1] * gradient


def clipped(update, limit):
    update.limit = limit
    return update


def train(update):
    w, b = W.astype("f8"), B.astype("f8")
    losses, w_state, b_state = [], {}, {}
    for step in range(1, STEPS + 1):
        error = X @ w + b - LABELS
        losses.append(np.square(error).mean())
        slope = 2 * error / error.size
        norm = np.hypot(np.linalg.norm(X.T @ slope), np.linalg.norm(slope.sum(0)))
        slope *= min(1, getattr(update, "limit", np.inf) / (norm + 1e-6))
        w, b = update(w, X.T @ slope, w_state, step), update(b, slope.sum(0), b_state, step)
    return losses, w, b


CASES = {
    "--lr 0.001": adam(decoupled_decay=0.01),
    "--lr 0.1": adam(0.1, decoupled_decay=0.01),
    "--lr 0.1 --provider reference": adam(0.1, decoupled_decay=0.01),
    "--lr 0.1 --weight-decay 0.3 --betas 0.5,0.8 --eps 0.1": adam(0.1, (0.5, 0.8), 0.1, decoupled_decay=0.3),
    "--optimizer adam --lr 0.1": adam(0.1),
    "--optimizer adam --lr 0.1 --betas 0,0": adam(0.1, (0, 0)),
    "--optimizer adam --lr 0.1 --weight-decay 0.3": adam(0.1, decay=0.3),
    "--optimizer sgd --lr 0.001": sgd(),
    "--optimizer sgd --lr 0.1 --momentum 0.9": sgd(0.1, 0.9),
    "--optimizer sgd --lr 0.1 --momentum 0.9 --nesterov --weight-decay 0.3": sgd(0.1, 0.9, True, 0.3),
    "--optimizer lamb --lr 0.1": lamb(0.1),
    "--optimizer lamb --lr 0.1 --weight-decay 0.3 --no-decay b": by_rank(lamb(0.1, 0.3), lamb(0.1, 0)),
    "--lr 0.1 --weight-decay 0.3 --no-decay-1d": by_rank(adam(0.1, decoupled_decay=0.3), adam(0.1)),
    "--optimizer sgd --lr 0.1 --clip-norm 0.5": clipped(sgd(0.1), 0.5),
    "--optimizer sgd --lr 0.1 --clip-norm 500": sgd(0.1),
    "--lr 0.1 --eps 0.1 --clip-norm 0.5 --accumulate 3": clipped(
        adam(0.1, eps=0.1, decoupled_decay=0.01), 0.5
    ),
    "--optimizer sgd --lr 0.1 --warmup 2 --schedule linear": at_rates(0.05, 0.1, 0.1, 0.075, 0.05, 0.025),
    "--optimizer sgd --lr 0.3 --warmup 50% --schedule cosine": at_rates(0.1, 0.2, 0.3, 0.3, 0.225, 0.075),
}


@pytest.mark.parametrize("flags", CASES)
def test_steps_follow_the_definition(flags, ortrain, tmp_path):
    save_linear(tmp_path, labels=LABELS)
    job = f"model.onnx --data data.npz --loss mse --steps {STEPS} --metrics steps.jsonl -o out.onnx {flags}"
    ortrain("run", *job.split())
    losses, w, b = train(CASES[flags])
    trained = weights_of(tmp_path / "out.onnx")
    assert_close(losses_in(tmp_path / "steps.jsonl"), losses)
    assert_close(trained["w"] - W, w - W)
    assert_close(trained["b"] - B, b - B)
