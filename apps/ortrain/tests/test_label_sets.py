"""Lists of classes as labels, against binary cross-entropy in numpy."""

import json

import numpy as np
import pytest
from small_models import B, W, X, save_linear
from task_checks import assert_descends, assert_says, json_of, save_files, sigmoid

NAMES = ["sea", "birds", "snow"]
SETS = [[1, 0], [2], [], [0], [0, 1, 2]]
HOT = np.array([[n in each for n in range(3)] for each in SETS])
JOB = ["model.onnx", "--data", "rows.jsonl", "--no-standardize"]


def save_rows(path, sets):
    path.write_text(
        "".join(json.dumps({"x": x.tolist(), "labels": s}) + "\n" for x, s in zip(X, sets, strict=False))
    )


def loss(w, b, hot=HOT):
    p = sigmoid(X[: len(hot)] @ w + b)
    return -np.log(np.where(hot, p, 1 - p)).mean()


@pytest.fixture(autouse=True)
def model(tmp_path):
    save_linear(tmp_path)
    save_files(tmp_path, {"config.json": {"id2label": dict(enumerate(NAMES))}})


@pytest.mark.parametrize("spell", [NAMES.__getitem__, int])
@pytest.mark.parametrize("flags", [[], ["--task", "classify"], ["--loss", "bce-logits"]])
def test_lists_name_any_number_of_classes(spell, flags, ortrain, tmp_path):
    save_rows(tmp_path / "rows.jsonl", [list(map(spell, each)) for each in SETS])
    assert_descends(ortrain, tmp_path, [*JOB, *flags], loss, w=W, b=B)


def test_the_trained_model_reads_shorter_lists_and_scores_micro_f1(ortrain, tmp_path):
    save_rows(tmp_path / "rows.jsonl", [[NAMES[n] for n in each] for each in SETS])
    ortrain("run", *JOB, "--lr", 0, "-o", "out.onnx")
    assert ortrain("predict", "out.onnx", *JOB[1:]).stdout.startswith("example,sea,birds,snow")
    save_rows(tmp_path / "new.jsonl", [["snow"], ["sea"], ["sea"], ["birds"]])
    hot, guessed = np.eye(3, dtype=bool)[[2, 0, 0, 1]], X[:4] @ W + B > 0
    scores = json_of(ortrain, "eval", "out.onnx", "--data", "new.jsonl")
    assert scores["loss"] == pytest.approx(loss(W, B, hot), rel=1e-5)
    assert scores["micro_f1"] == pytest.approx(2 * (hot & guessed).sum() / (hot.sum() + guessed.sum()))


def test_an_unknown_class_or_a_short_row_of_marks_names_its_line(ortrain, tmp_path):
    save_rows(tmp_path / "rows.jsonl", [["sea"], ["birds", "sand"]])
    assert_says(ortrain("run", *JOB, status=2).stderr, "line 2", "'sand'")
    save_rows(tmp_path / "rows.jsonl", [[1, 0, 1], [0, 1]])
    assert_says(ortrain("run", *JOB, status=2).stderr, "line 2")
