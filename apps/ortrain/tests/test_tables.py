"""CSV, TSV, JSON Lines and files of arrays, against NumPy and onnxruntime."""

# ruff: noqa: RUF001 (spreadsheets write look-alike signs)

import csv
import gzip
import io
import json

import numpy as np
import pytest
import safetensors.numpy
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from small_models import CLASSES, X, cross_entropy, run_in_onnxruntime, save_linear

HEADER = ["area", "floor level", "town", "price"]
ROWS = [
    [1250.5, 3, "Zürich", 4.25],
    [80.25, -1, 'Upper "Mill", East', 1.5],
    [2300.75, 2, "Bern", 6.0],
    [95.5, 0, "Zürich", 2.75],
    [410.0, 12, "two\nlines", 3.5],
]
HOUSES = ["--data", "houses.csv", "--label-column", "price"]


def standardised(values):
    values = np.float64(values)
    return (values - values.mean(0)) / values.std(0)


def one_hot(words):
    return np.array(words)[:, None] == np.unique(words)


NUMBERS = np.array([row[:2] for row in ROWS])
FEATURES = np.float32(np.hstack([standardised(NUMBERS), one_hot([row[2] for row in ROWS])]))
PRICES = np.float32([row[3:] for row in ROWS])


def table(rows=ROWS, header=HEADER, number=str, **dialect):
    file = io.StringIO()
    writer = csv.writer(file, **{"lineterminator": "\n", **dialect})
    writer.writerows([header] if header else [])
    writer.writerows([cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows)
    return file.getvalue()


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = table()
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons and decimal commas": table(delimiter=";", number=german),
    "quoted decimal commas": table(number=german),
    "a line that names the separator": "sep=;\n" + table(delimiter=";"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "thousands and currency": table(number=lambda n: f"{'−' * (n < 0)}${abs(n):,.2f}"),
    "exponents": table(number="{:+.6E}".format),
    "blank rows": "\n" + table([[], *ROWS[:2], [""] * 4, *ROWS[2:], [], []]),
    "a title": "Houses sold in 2024\n\n" + CLEAN,
    "a title as wide as the table": "Sales,,,\nExported:,1 May,,\n,,,\n" + CLEAN,
    "letter case and spaces": table(header=[" AREA", "Floor_Level", "Town ", "Price"]),
    "empty columns": table([[*row, "", ""] for row in ROWS], [*HEADER, "", ""]),
    "a column that nobody filled in": table([[*row, ""] for row in ROWS], [*HEADER, "notes"]),
    "two spellings of a category": CLEAN.replace("Zürich", "ZU\u0308RICH", 1),
    "an index": table([[n, *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "joined files": table(ROWS[:2]) + table(ROWS[2:]),
    "joined files with marks": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:], quoting=csv.QUOTE_ALL),
    "joined files in two cases": table(ROWS[:2]) + table(ROWS[2:], map(str.title, HEADER)),
    "joined json lines with marks": "".join(f"\ufeff{json.dumps(record)}\r\n" for record in RECORDS),
    "one word in every row": table([[*row, "CHF"] for row in ROWS], [*HEADER, "currency"]),
    "json lines": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "a json array": json.dumps(RECORDS, indent=2, ensure_ascii=False),
}


def save_table(folder, contents, name="houses.csv"):
    (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_reads_as_the_clean_one(ortrain, tmp_path, form):
    save_probe(tmp_path, (6,), 1)
    name = "houses.csv.gz" if form == "gzip" else "houses.csv"
    save_table(tmp_path, FORMS[form], name)
    flags = ["--data", name, "--label-column", "price"]
    assert_reads_as(ortrain, tmp_path, flags, x=FEATURES, labels=PRICES)


@pytest.mark.parametrize(
    ("flags", "x"),
    [
        (["--ignore-column", "town", "--no-standardize"], NUMBERS),
        (["--feature-column", "floor level", "--feature-column", "AREA"], standardised(NUMBERS[:, ::-1])),
        (
            ["--feature-column", "floor-level", "--category-column", "floor level"],
            one_hot(["-1", "0", "12", "2", "3"])[[4, 0, 3, 1, 2]],
        ),
    ],
)
def test_flags_choose_the_features(ortrain, tmp_path, flags, x):
    save_probe(tmp_path, x.shape[1:], 1)
    save_table(tmp_path, CLEAN)
    assert_reads_as(ortrain, tmp_path, [*HOUSES, *flags], x=np.float32(x), labels=PRICES)


def test_a_table_with_no_header(ortrain, tmp_path):
    save_probe(tmp_path, (6,), 1)
    save_table(tmp_path, table(header=None))
    assert_reads_as(
        ortrain, tmp_path, ["--data", "houses.csv", "--label-column", 4], x=FEATURES, labels=PRICES
    )


def test_words_with_no_header_go_by_their_numbers(ortrain, tmp_path):
    save_probe(tmp_path, (3,), 2)
    save_table(tmp_path, "no,x\nyes,y\nno,z\n")
    flags = ["--data", "houses.csv", "--label-column", 1]
    assert_reads_as(ortrain, tmp_path, flags, x=np.eye(3), labels=[0, 1, 0])


def test_stray_quotes_in_a_tsv_swallow_no_rows(ortrain, tmp_path):
    save_probe(tmp_path, (3,), 1)
    save_table(tmp_path, 'said\tprice\n"one\t1\nthen\t2\ntwo"\t3\n')
    assert_reads_as(ortrain, tmp_path, HOUSES, x=np.eye(3), labels=[[1], [2], [3]])


def test_a_row_of_totals_is_refused(ortrain, tmp_path):
    save_probe(tmp_path, (1,), 1)
    save_table(tmp_path, "id,a,price\n1,5,1\n2,6,2\nTotal,11,3\n")
    assert "line 4: it says 'Total'" in refusal(ortrain, *HOUSES)
    save_table(tmp_path, "id,a,price\nEsso,5,1\nShell,6,2\nTotal,4,3\n")
    ortrain("run", "model.onnx", *HOUSES)


def test_json_arrays_are_features_and_labels(ortrain, tmp_path):
    save_probe(tmp_path, (3,), 2)
    records = [json.dumps({"y": row[:2], "x": row[1:]}) for row in X.tolist()]
    save_table(tmp_path, "\n".join(records), "pairs.jsonl")
    flags = ["--data", "pairs.jsonl", "--no-standardize"]
    assert_reads_as(ortrain, tmp_path, flags, both=["--loss", "mse"], x=X[:, 1:], labels=X[:, :2])


@pytest.mark.parametrize(
    ("cells", "outputs", "labels", "classes"),
    [
        (["owl", "cat", " owl ", "Émeu"], 3, [1, 0, 1, 2], ["cat", "owl", "Émeu"]),
        (["owl", "Cat", "cat", "OWL"], 2, [1, 0, 0, 1], ["cat", "owl"]),
        (["a", "A", "b", "a"], 3, [1, 0, 2, 1], ["A", "a", "b"]),
        (["2", "0.0", "2.0", "0"], 3, [2, 0, 2, 0], ["0", "1", "2"]),
        (["10", "9", "-1", "9"], 3, [2, 1, 0, 1], ["-1", "9", "10"]),
        (["yes", "no", "no", "yes"], 1, [[1.0], [0], [0], [1]], ["no", "yes"]),
        (["None", "mild", "severe", "None"], 3, [0, 1, 2, 0], ["None", "mild", "severe"]),
    ],
)
def test_labels_become_classes(ortrain, tmp_path, cells, outputs, labels, classes):
    save_probe(tmp_path, (1,), outputs)
    save_table(tmp_path, table(zip(cells, range(4), strict=True), ["Label", "size"]))
    loss = ["--loss", "bce-logits"] if outputs == 1 else []
    x = np.float32(standardised(range(4)))[:, None]
    assert_reads_as(ortrain, tmp_path, ["--data", "houses.csv"], both=loss, x=x, labels=np.array(labels))
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == classes


def test_other_data_is_read_as_the_training_data_was(ortrain, tmp_path):
    save_probe(tmp_path, (6,), 1)
    save_table(tmp_path, CLEAN)
    # Other statistics, fewer categories, another order of columns, and one more.
    others = table([["x", *row[::-1]] for row in ROWS[2:4]], ["remark", *HEADER[::-1]]).upper()
    save_table(tmp_path, others, "others.csv")
    done = ortrain("run", "model.onnx", *HOUSES, "--val-data", "others.csv", "--json", "-o", "out.onnx")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=FEATURES[2:4])["y"]
    wanted = pytest.approx(np.mean((y - PRICES[2:4]) ** 2), rel=1e-5)
    assert scores(ortrain, "others.csv")["loss"] == wanted
    assert json.loads(done.stdout)["eval"]["loss"] == wanted

    save_table(tmp_path, others.replace("BERN", "Basel"), "others.csv")
    message = ortrain("eval", "out.onnx", "--data", "others.csv", status=2).stderr
    assert "line 2: 'town' is 'Basel', but in training" in message


@pytest.mark.parametrize(("mark", "x"), [("point", [[1.25], [2.5]]), ("comma", [[1250], [2500]])])
def test_an_ambiguous_number_needs_the_flag(ortrain, tmp_path, mark, x):
    save_probe(tmp_path, (1,), 1)
    save_table(tmp_path, "area;price\n1.250;1\n2.500;2\n")
    assert "line 2: 'area' is '1.250', which is ambiguous; add --decimal" in refusal(ortrain, *HOUSES)
    flags = [*HOUSES, "--decimal", mark, "--no-standardize"]
    assert_reads_as(ortrain, tmp_path, flags, x=np.float32(x), labels=np.float32([[1], [2]]))


FAULTS = {
    "a,price\n1,2\n\n3\n4,5\n": "line 4: it has 1 field",
    "a,price\n1,2\n3,4,5\n6,7\n": "line 3: it has 3 fields",
    'a,price\n"1\n",2\n3,x\n4,5\n': "line 4: 'price' is 'x', which is not a number",
    "a,price\n1,2\n,3\n": "line 3: 'a' has no value",
    "a,price\n1,2\nNA,3\n": "line 3: 'a' is 'NA', which is a missing value",
    "a,price\nNA,2\nNA,3\n": "'a' has a missing value in every row",
    "a,b,price\n1,NA,2\n3,,4\n": "every row; fill in numbers, or add --ignore-column 'b'",
    "a,price\n1,NA\n2,NA\n": "'price' has a missing value in every row",
    "a,price\n1,2\ninf,3\n": "line 3: 'a' is 'inf'",
    "a,price\n1,1e39\n2,3\n": "line 2: the label 1e+39 is too large",
    'a,price\n1,2\n"3,4\n5,6\n': "line 3: a quote is never closed",
    "a;price\n1.5;2\n1,5;3\n": "decimal point on line 2 ('1.5') and a decimal comma on line 3",
    "a,price,price\n1,2,3\n": "columns 2 and 3 are both named 'price'",
    "a,cost\n1,2\n": "no column is named 'price', only 'a', 'cost'",
    "a,b,price\n1,2,3\n": "the table gives 2 features",
    "a,day,price\n1,Monday,3\n2,Friday,4\n": "--ignore-column 'day'",
    "a,price\n1,low\n2,high\n3,fair\n": "--loss cross-entropy --new-head 3",
    "a,price\n,1\n,2\n": "'a (empty)'",
    "a,price\n1,2\n3\0,4\n": "line 3: it holds a zero byte",
    "a,price\n": "no rows of data",
    "\n \n": "it is empty",
    "é,price\n1,2\n".encode() + b"\xff,3\n": "line 3: the text is not UTF-8",
    b"\x7fELF\2\1\1\0\0": "no format that ortrain reads",
    '{"a": 1, "price": 2}\n{"a": 1, "price": }\n': "line 2: the record is not JSON",
    '{"a": 1, "price": 2}\n\n{"price": 3}\n': "line 3: 'a' has no value",
    '{"a": Infinity, "price": 2}\n': "such as Infinity",
    '{"a": 1, "price": 2}\n{"a": 1, "price": NaN}\n': "line 2: 'price' has no value",
    "a,price\n1,['low']\n2,['high']\n": "a list that was saved as text",
    '{"a": {"0": 1, "1": 2}, "price": {"0": 3, "1": 4}}': "it is all one record",
    "a\tprice\n950\t1\n1.250\t2\n": "--decimal",
    "<!DOCTYPE html>\n<html>": "it is a web page",
}


@pytest.mark.parametrize("contents", FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_line(ortrain, tmp_path, contents):
    save_probe(tmp_path, (1,), 1)
    save_table(tmp_path, contents)
    message = refusal(ortrain, *HOUSES)
    assert "houses.csv" in message
    assert FAULTS[contents] in message


def test_too_many_classes_suggest_a_new_head(ortrain, tmp_path):
    save_probe(tmp_path, (1,), 2)
    save_table(tmp_path, "a,class\n1,x\n2,y\n3,z\n")
    assert "--new-head 3" in refusal(ortrain, "--data", "houses.csv")
    ortrain("run", "model.onnx", "--data", "houses.csv", "--new-head", 3, "-o", "out.onnx")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=np.float32(standardised([[1], [2], [3]])))["y"]
    assert scores(ortrain, "houses.csv")["loss"] == pytest.approx(cross_entropy(y, np.arange(3)), rel=1e-5)


@pytest.mark.parametrize("data", ["arrays", "arrays/x_train.npy", "data.safetensors"])
def test_files_of_arrays(ortrain, tmp_path, data):
    save_linear(tmp_path)
    (tmp_path / "arrays/raw").mkdir(parents=True)
    for name, array in {"x_train": X, "y_train": CLASSES, "x_test": X[:3], "y_test": CLASSES[:3]}.items():
        np.save(tmp_path / "arrays" / name, array)
    safetensors.numpy.save_file({"x": X, "labels": CLASSES}, tmp_path / "data.safetensors")
    assert_reads_as(ortrain, tmp_path, ["--data", data], x=X, labels=CLASSES)
    assert scores(ortrain, data)["examples"] == (3 if data == "arrays" else 10)
