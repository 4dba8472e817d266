"""--task forecast, against windows that NumPy cuts."""

import csv
import re

import numpy as np
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from small_models import normal, run_in_onnxruntime, save_model
from task_checks import assert_near, assert_says, json_of, save_table

ROWS = np.round(np.float64(normal(20, 2)) * [3, 50] + [10, 400] + np.arange(20)[:, None], 2)
DATES = np.array([f"2024-03-{day + 1:02}" for day in range(20)])
FORECAST = ["--task", "forecast", "--data", "data.csv"]
LOAD = [*FORECAST, "--label-column", "load"]
MSE = ["--loss", "mse"]


def windows(rows, past=4, future=3):
    both = np.lib.stride_tricks.sliding_window_view(np.float32(rows), past + future, 0).swapaxes(1, 2)
    return both[:, :past], both[:, past:]


def standardised(rows, known=None):
    return (rows - rows[:known].mean(0)) / rows[:known].std(0)


def save_series(folder, dates=DATES, rows=ROWS, **more):
    order = np.random.default_rng(0).permutation(len(rows))
    columns = {"day": dates, "heat": rows[:, 0], "load": rows[:, 1], **more}
    save_table(folder / "data.csv", **{name: np.array(column)[order] for name, column in columns.items()})


@pytest.fixture(autouse=True)
def files(tmp_path):
    save_series(tmp_path)
    save_probe(tmp_path, (4, 2), 3)


PAST, FUTURE = windows(standardised(ROWS))


@pytest.mark.parametrize(
    ("x", "declared", "flags"),
    [
        (PAST, None, []),
        (PAST.swapaxes(1, 2), None, []),
        (PAST[:, :, 1], None, []),
        (PAST[:, :, 1:], None, []),
        (PAST.reshape(-1, 8), None, ["--window", 4]),
        (PAST, ("t", 2), ["--window", 4]),
    ],
)
def test_windows_lie_as_the_input_wants(ortrain, tmp_path, x, declared, flags):
    save_probe(tmp_path, x.shape[1:], 3, declared)
    assert_reads_as(ortrain, tmp_path, [*LOAD, *flags], both=MSE, x=x, labels=FUTURE[:, :, 1])


def test_validation_is_the_future_which_training_never_sees(ortrain, tmp_path):
    # Of 14 windows, the last 4 forecast the rows from 14 on. The first 8 end before that.
    past, future = windows(standardised(ROWS, known=14))
    flags = [*LOAD, "--val-split", 0.3]
    assert "2024-03-15" in assert_reads_as(
        ortrain, tmp_path, flags, both=MSE, x=past[:8], labels=future[:8, :, 1]
    )
    errors = run_in_onnxruntime(tmp_path / "out.onnx", x=past[10:])["y"] - future[10:, :, 1]
    got = json_of(ortrain, "run", "out.onnx", *flags, "--lr", 0)["eval"]
    assert_near(got["loss"], np.mean(errors**2))
    assert_near(got["mae"], abs(errors).mean() * ROWS[:14, 1].std())


@pytest.mark.parametrize("order", ["0, 1, 2", "0, 2, 1"])
def test_predict_continues_each_series_in_its_own_units(ortrain, tmp_path, order):
    nodes = f"z = MatMul(w, x)  y = Transpose<perm = [{order}]>(z)"
    save_model(tmp_path / "model.onnx", "(float[n, 4, 2] x) => (float[n, a, b] y)", nodes, w=normal(3, 4))
    save_series(tmp_path, [*DATES[:12], *DATES[:8]], shop=["north"] * 12 + ["=south"] * 8)
    assert_says(refusal(ortrain, *FORECAST), "both have the date", "--series-column")
    ortrain("run", "model.onnx", *FORECAST, "--series-column", "shop", "--lr", 0, "-o", "out.onnx")
    assert scores(ortrain, "data.csv")["examples"] == 6 + 2

    rows = list(csv.DictReader(ortrain("predict", "out.onnx", "--data", "data.csv").stdout.splitlines()))
    for shop, end, date in [("north", 12, DATES[11]), ("'=south", 20, DATES[7])]:
        own = [row for row in rows if row["shop"] == shop]
        assert [(row["after"], row["step"]) for row in own] == [(date, step) for step in "123"]
        wanted = normal(3, 4) @ standardised(ROWS)[end - 4 : end] * ROWS.std(0) + ROWS.mean(0)
        assert_near(np.float64([[row["heat"], row["load"]] for row in own]), wanted)


def test_a_gap_gets_the_last_value_and_is_never_a_label(ortrain, tmp_path):
    cells, filled = ROWS.astype(str), ROWS.copy()
    cells[5, 0], cells[8, 1] = "NA", ""
    filled[5, 0], filled[8, 1] = ROWS[4, 0], ROWS[7, 1]
    save_series(tmp_path, rows=cells)
    save_probe(tmp_path, (4, 4), 3)
    past, future = windows(np.hstack([filled, np.isin(cells, ["NA", ""])]))
    kept = [0, 1, *range(5, 14)]
    flags = [*LOAD, "--no-standardize"]
    notes = assert_reads_as(ortrain, tmp_path, flags, both=MSE, x=past[kept], labels=future[kept, :, 1])
    assert_says(notes, "'heat' (1, the first on line", "left out: 3")


@pytest.mark.parametrize("unit", ["D", "ms", "ns"])
def test_parquets_own_dates_order_the_rows(ortrain, tmp_path, unit):
    dates = DATES.astype(f"datetime64[{unit}]")
    save_table(tmp_path / "data.parquet", day=dates[::-1], heat=ROWS[::-1, 0], load=ROWS[::-1, 1])
    flags = [*LOAD, "--data", "data.parquet"]
    assert_reads_as(ortrain, tmp_path, flags, both=MSE, x=PAST, labels=FUTURE[:, :, 1])


MONTHS = [(2023 + month // 12, 1 + month % 12) for month in range(20)]


@pytest.mark.parametrize("form", ["{1}.{0}", "{1:02}.{0}", "{0}{1:02}", "{0}{1:02}15"])
def test_dates_that_pass_for_numbers_order_the_rows(ortrain, tmp_path, form):
    save_series(tmp_path, [form.format(*month) for month in MONTHS])
    assert "gap" not in assert_reads_as(ortrain, tmp_path, LOAD, both=MSE, x=PAST, labels=FUTURE[:, :, 1])


def test_the_time_of_day_may_have_a_column_of_its_own(ortrain, tmp_path):
    save_series(tmp_path, DATES.repeat(4)[:20], Time=["12:00 AM", "6:00", "12:00", "6:00 PM"] * 5)
    assert "gap" not in assert_reads_as(ortrain, tmp_path, LOAD, both=MSE, x=PAST, labels=FUTURE[:, :, 1])
    assert "2024-03-05 6:00 PM,1," in ortrain("predict", "out.onnx", "--data", "data.csv").stdout


def test_a_column_of_one_word_does_not_turn_the_window(ortrain, tmp_path):
    save_probe(tmp_path, (3, 2), 3)
    save_series(tmp_path, unit=["kW"] * 20)
    past, future = windows(standardised(ROWS), past=3)
    assert_reads_as(ortrain, tmp_path, LOAD, both=MSE, x=past, labels=future[:, :, 1])


def test_amounts_are_never_taken_for_dates(ortrain, tmp_path):
    rows = np.column_stack([ROWS[:, 0], 2024.1 + np.arange(20)[::-1]]).round(2)
    save_table(tmp_path / "data.csv", time=45356 + np.arange(20), heat=rows[:, 0], load=rows[:, 1])
    past, future = windows(standardised(rows))
    assert_reads_as(ortrain, tmp_path, LOAD, both=MSE, x=past, labels=future[:, :, 1])


def test_dates_that_read_two_ways_need_the_flag_once(ortrain, tmp_path):
    save_series(tmp_path, [f"{1 + at % 10:02}/{1 + at // 10:02}/2024" for at in range(20)])
    assert_says(refusal(ortrain, *LOAD), "line ", "'day' is '0", "--date-order dmy or --date-order mdy")
    flags = [*LOAD, "--date-order", "dmy"]
    assert "1 gap" in assert_reads_as(ortrain, tmp_path, flags, both=MSE, x=PAST, labels=FUTURE[:, :, 1])
    assert preprocessing_of(tmp_path / "out.onnx")["series"]["date_order"] == "dmy"
    assert "10/02/2024,1," in ortrain("predict", "out.onnx", "--data", "data.csv").stdout


def test_what_does_not_fit_says_why(ortrain, tmp_path):
    assert "--label-column" in refusal(ortrain, *FORECAST)
    assert "smaller fraction" in refusal(ortrain, *LOAD, "--val-split", 0.9)
    assert "no window of 5 rows" in refusal(ortrain, *LOAD, "--window", 5)
    save_series(tmp_path, [*DATES[:19], "2024-02-30"])
    assert_says(refusal(ortrain, *LOAD), "line ", "'2024-02-30', which is no date")
    save_series(tmp_path, DATES[:6], ROWS[:6])
    assert "take 4 and 3 rows" in refusal(ortrain, *LOAD)
    save_probe(tmp_path, (4, 2), 3, ("t", 2))
    assert "--window ROWS" in refusal(ortrain, *LOAD)


def test_the_report_draws_the_worst_forecast_after_its_past(ortrain, tmp_path):
    ortrain("run", "model.onnx", *LOAD, "--lr", 0, "-o", "out.onnx", "--report", "run.html")
    past, future = windows(ROWS)
    load = ROWS[:, 1]
    forecasts = run_in_onnxruntime(tmp_path / "out.onnx", x=PAST)["y"] * load.std() + load.mean()
    errors = abs(forecasts - future[:, :, 1]).mean(1)
    worst = errors.argmax()
    item = (tmp_path / "run.html").read_text().split("Worst mistakes")[1].split('<figure class="item">')[1]
    assert f"off by {errors[worst]:.4g} on average" in item
    values, steps = np.float64(re.findall(r"<title>(\S+) at step (\d+)", item)).T
    assert steps.tolist() == [1, 2, 3, 4, 5, 6, 7, 5, 6, 7]
    np.testing.assert_allclose(
        values, [*past[worst, :, 1], *future[worst, :, 1], *forecasts[worst]], rtol=1e-3
    )
