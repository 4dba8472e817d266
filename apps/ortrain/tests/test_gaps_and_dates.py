"""Tables with missing cells and with dates, against NumPy and Python's datetime."""

from datetime import UTC, datetime

import numpy as np
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from small_models import run_in_onnxruntime
from task_checks import assert_near, assert_says

DATA = ["--data", "data.csv"]
GAPS = "age,town,rooms,label\n20,Bern,1,0.5\n,Chur,2,1.5\n50,,6,2.5\nNA,Sion,3,0.25\n"
LABELS = np.float32([[0.5], [1.5], [2.5], [0.25]])
FILLED = np.column_stack([[-1, 0, 1, 0], np.eye(4)[:, [0, 1, 3]], np.array([-2, -1, 3, 0]) / 3.5**0.5])
FLAGS = np.array([[0, 0], [1, 0], [0, 1], [1, 0]])


@pytest.mark.parametrize("x", [FILLED, np.hstack([FILLED, FLAGS])], ids=["no room", "flagged"])
def test_gaps_are_filled_reported_and_recorded(ortrain, tmp_path, x):
    save_probe(tmp_path, x.shape[1:], 1)
    (tmp_path / "data.csv").write_text(GAPS)
    notes = assert_reads_as(ortrain, tmp_path, DATA, x=np.float32(x), labels=LABELS)
    assert_says(notes, "'age' (2, the first on line 3)", "'town' (1, the first on line 4)")
    age = preprocessing_of(tmp_path / "out.onnx")["features"][0]
    assert (age["fill"], age.get("flagged", False)) == (35, x is not FILLED)

    (tmp_path / "other.csv").write_text("age,town,rooms,label\n65,?,,1\n")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=np.float32([[2, 0, 0, 0, 0, 0, 1]])[:, : x.shape[1]])["y"]
    assert_near(scores(ortrain, "other.csv")["loss"], (y.item() - 1) ** 2)


def test_raw_numbers_are_filled_with_their_mean(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 1)
    (tmp_path / "data.csv").write_text(GAPS)
    flags = [*DATA, "--ignore-column", "town", "--no-standardize"]
    assert_reads_as(
        ortrain, tmp_path, flags, x=np.float32([[20, 1], [35, 2], [50, 6], [35, 3]]), labels=LABELS
    )


@pytest.mark.parametrize("gap", ["<NA>", "\\N", ".", "--", "\u2014", "NaT"])
def test_each_programs_word_for_a_gap(ortrain, tmp_path, gap):
    save_probe(tmp_path, FILLED.shape[1:], 1)
    (tmp_path / "data.csv").write_text(GAPS.replace("NA", gap))
    assert_reads_as(ortrain, tmp_path, DATA, x=np.float32(FILLED), labels=LABELS)


def test_pythons_nan_in_json_is_a_gap(ortrain, tmp_path):
    save_probe(tmp_path, (3,), 1)
    rows = [(20, "NaN"), ("NaN", "NaN"), (50, "Naan"), ("NaN", "Naan")]
    lines = [f'{{"a": {a}, "b": "{b}", "y": {y}}}\n' for (a, b), [y] in zip(rows, LABELS, strict=True)]
    (tmp_path / "data.jsonl").write_text("".join(lines))
    x = np.float32([[-1, 1, 0], [0, 1, 0], [1, 0, 1], [0, 0, 1]])
    assert_reads_as(ortrain, tmp_path, ["--data", "data.jsonl"], x=x, labels=LABELS)


def test_labels_and_lists_are_never_filled(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 1)
    (tmp_path / "data.csv").write_text("a,b,label\n1,2,0.5\n3,4,\n")
    assert "line 3: 'label' has no value" in refusal(ortrain, *DATA)
    (tmp_path / "data.jsonl").write_text('{"x": [1, 2], "y": 0.5}\n{"x": [3], "y": 2}\n')
    assert "line 2: 'x.1' has no value" in refusal(ortrain, "--data", "data.jsonl")


MOMENTS = [(2023, 12, 31, 23, 30), (2024, 2, 29, 0, 5), (2024, 3, 1, 12, 0), (2024, 1, 2, 7, 45)]
FORMS = [
    "%Y-%m-%d",
    "%Y/%m/%d %H:%M",
    "%Y-%m-%dT%H:%M:%S.250+02:00",
    "%d.%m.%Y",
    "%m/%d/%Y %I:%M %p",
    "%d-%b-%y",
    "%A, %B %d, %Y",
    "%Y年%m月%d日 %H:%M",
    "%Y년 %m월 %d일",
    "%b %Y",
    "%Y-%m",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_date_counts_in_days(ortrain, tmp_path, form):
    cells = [datetime(*moment, tzinfo=UTC).strftime(form) for moment in MOMENTS]
    dates = [datetime.strptime(cell, form.replace("250+02:00", "%f%z")) for cell in cells]
    days = np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() / 86400 for date in dates])
    save_probe(tmp_path, (1,), 1)
    lines = [f'"{cell}",{label}\n' for cell, [label] in zip(cells, LABELS, strict=True)]
    (tmp_path / "data.csv").write_text("sold,label\n" + "".join(lines))
    assert_reads_as(
        ortrain, tmp_path, DATA, x=np.float32((days - days.mean()) / days.std())[:, None], labels=LABELS
    )
    assert preprocessing_of(tmp_path / "out.onnx")["features"][0]["mean"] == pytest.approx(
        days.mean(), abs=1e-8
    )


def test_the_order_of_day_and_month_is_never_guessed(ortrain, tmp_path):
    save_probe(tmp_path, (1,), 1)
    (tmp_path / "data.csv").write_text("sold,label\n02/02/2024,0.5\n01/03/2024,1.5\n")
    assert_says(
        refusal(ortrain, *DATA), "line 3: 'sold' is '01/03/2024'", "--date-order dmy or --date-order mdy"
    )
    assert_reads_as(
        ortrain, tmp_path, [*DATA, "--date-order", "mdy"], x=np.float32([[1], [-1]]), labels=LABELS[:2]
    )
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=np.float32([[1], [-1]]))["y"]
    assert_near(scores(ortrain, "data.csv")["loss"], np.mean((y - LABELS[:2]) ** 2))

    (tmp_path / "data.csv").write_text("sold,label\n13/02/2024,0.5\n02/13/2024,1.5\n")
    assert_says(refusal(ortrain, *DATA), "line 3", "write all dates alike")
    save_probe(tmp_path, (2,), 1)
    assert "one-hot" in assert_reads_as(ortrain, tmp_path, DATA, x=np.eye(2)[::-1], labels=LABELS[:2])
