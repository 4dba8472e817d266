"""A trained model's record of its data, by which every later command reads a row as training did."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe
from small_models import run_in_onnxruntime

RAW = ["--data", "t.csv", "--no-standardize"]


def first_prediction(ortrain, folder, contents, *flags):
    (folder / "new.csv").write_text(contents)
    return float(
        ortrain("predict", "out.onnx", "--data", "new.csv", *flags).stdout.splitlines()[1].split(",")[1]
    )


def output_for(folder, *x):
    return pytest.approx(run_in_onnxruntime(folder / "out.onnx", x=np.float32([x]))["y"].item(), rel=1e-5)


def train(ortrain, folder, contents, *flags):
    save_probe(folder, (2,), 1)
    (folder / "t.csv").write_text(contents)
    ortrain("run", "model.onnx", *RAW, *flags, "--lr", 1e-6, "-o", "out.onnx")


@pytest.mark.parametrize(
    ("training", "flags", "row", "km"),
    [
        ('km,age,y\n1.200,"3,5",5\n2.400,"4,5",7\n', [], "km,age\n8.500,3\n", 8500),
        ("km;age;y\n1.200;3;5\n2.400;4;7\n", ["--decimal", "comma"], "km;age\n8.500;3\n", 8500),
        ("km;age;y\n1200;3,5;5\n2400;4,5;7\n", [], "km;age\n8,500;3\n", 8.5),
        ("km;age;y\n1.2;3;5\n2.4;4;7\n", [], "km;age\n8.500;3\n", 8.5),
        ("km;age;y\n1,2;3;5\n2,4;4;7\n", [], "km,age\n8.5,3\n", 8.5),
        ("km;age;y\n1,2;3;5\n2,4;4;7\n", [], '{"km": 8.125, "age": 3}\n', 8.125),
    ],
)
def test_the_decimal_mark_is_remembered(ortrain, tmp_path, training, flags, row, km):
    train(ortrain, tmp_path, training, *flags)
    assert first_prediction(ortrain, tmp_path, row) == output_for(tmp_path, km, 3)


@pytest.mark.parametrize("other_row", ["2.25,3", "2,3.5"])
def test_a_file_that_contradicts_the_decimal_mark_is_refused(ortrain, tmp_path, other_row):
    train(ortrain, tmp_path, "km;age;y\n1,2;3,5;5\n2,4;4;7\n")
    contents = f"km,age\n8.500,3\n{other_row}\n"
    assert first_prediction(ortrain, tmp_path, contents, "--decimal", "point") == output_for(tmp_path, 8.5, 3)
    assert "add --decimal" in ortrain("predict", "out.onnx", "--data", "new.csv", status=2).stderr


def test_the_labels_decimal_mark_is_remembered(ortrain, tmp_path):
    train(ortrain, tmp_path, "km;age;y\n1;3;1.500,5\n2;4;7\n")
    (tmp_path / "new.csv").write_text("km,age,y\n0,0,2.000\n")
    loss = json.loads(ortrain("eval", "out.onnx", "--data", "new.csv", "--json").stdout)["loss"]
    assert loss == pytest.approx(2000**2, rel=0.01)


def test_a_table_with_no_header_stays_so(ortrain, tmp_path):
    save_probe(tmp_path, (3,), 1)
    (tmp_path / "t.csv").write_text("5,6,7,8\n1,3,5,9\n")
    ortrain("run", "model.onnx", *RAW, "--label-column", 4, "-o", "out.onnx")
    assert first_prediction(ortrain, tmp_path, "0,1,2\n4,4,4\n") == output_for(tmp_path, 0, 1, 2)


@pytest.mark.parametrize("flag", ["--label-column", "--ignore-column", "--category-column"])
def test_a_feature_takes_no_other_role(ortrain, tmp_path, flag):
    train(ortrain, tmp_path, "km,age,y\n1,3,5\n2,4,7\n")
    assert "'age' cannot be" in ortrain("run", "out.onnx", "--data", "t.csv", flag, "age", status=2).stderr


def test_a_new_head_keeps_the_features_that_it_can(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 1)
    (tmp_path / "t.csv").write_text("km,age,y\n1,3,5\n3,7,7\n")
    ortrain("run", "model.onnx", "--data", "t.csv", "-o", "one.onnx")
    (tmp_path / "t.csv").write_text("age,km,y\n10,30,5\n30,70,7\n")
    for label, means in [("y", {"km": 2, "age": 5}), ("age", {"km": 50, "y": 6})]:
        ortrain(
            "run", "one.onnx", "--data", "t.csv", "--label-column", label, "--new-head", 1, "-o", "out.onnx"
        )
        assert {
            each["column"]: each["mean"] for each in preprocessing_of(tmp_path / "out.onnx")["features"]
        } == means


@pytest.mark.parametrize(
    ("contents", "flags"),
    [
        ("kind,y\nclass,1\nlabel,2\ntarget,3\n", []),
        ("kind,y\nclass,1\nlabel,2\ntarget,3\n", ["--label-column", "y"]),
        ("class,1\nlabel,2\ntarget,3\n", ["--label-column", 2]),
        ("Exported,today\nkind,target\nclass,1\nlabel,2\ntarget,3\n", []),
    ],
)
def test_a_cell_is_not_the_header(ortrain, tmp_path, contents, flags):
    save_probe(tmp_path, (3,), 1)
    (tmp_path / "t.csv").write_text(contents)
    assert_reads_as(ortrain, tmp_path, ["--data", "t.csv", *flags], x=np.eye(3), labels=np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("shift_jis", ["くもり", "晴れ"]),
        ("windows-1252", ["Zürich", "€"]),
        ("cp1251", ["дождь", "ясно"]),
        ("gbk", ["晴", "阴"]),
        ("utf-16be", ["fair", "é"]),
    ],
)
def test_another_encoding_needs_its_flag(ortrain, tmp_path, encoding, words):
    save_probe(tmp_path, (1,), 2)
    (tmp_path / "t.csv").write_bytes(f"a,label\n1,{words[0]}\n2,{words[1]}\n".encode(encoding))
    assert "--encoding" in refusal(ortrain, "--data", "t.csv")
    ortrain("run", "model.onnx", "--data", "t.csv", "--encoding", encoding, "-o", "out.onnx")
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == words


def test_a_wrong_encoding_is_named(ortrain, tmp_path):
    save_probe(tmp_path, (1,), 2)
    (tmp_path / "t.csv").write_bytes(b"a,label\n1,x\n2,\xe9\n")
    assert "line 3: the text is not ascii" in refusal(ortrain, "--data", "t.csv", "--encoding", "ascii")
    assert "--encoding runes is unknown" in refusal(ortrain, "--data", "t.csv", "--encoding", "runes")


RELEASED = {"table": "houses.csv", "score": "houses.csv", "text": "tickets.csv", "image": "shapes"}


@pytest.mark.parametrize("kind", RELEASED)
def test_a_model_of_version_1_predicts_as_it_did(ortrain, tmp_path, kind):
    shutil.copytree(ROOT / "testdata/version1/trained", tmp_path, dirs_exist_ok=True)
    model = [f"{kind}.onnx", "--data", RELEASED[kind]]
    got = [line.split(",") for line in ortrain("predict", *model).stdout.splitlines()]
    wanted = [line.split(",") for line in (tmp_path / f"{kind}.predicted.csv").read_text().splitlines()]
    assert [row[:-1] for row in got] == [row[:-1] for row in wanted]
    assert [float(row[-1]) for row in got[1:]] == pytest.approx(
        [float(row[-1]) for row in wanted[1:]], rel=1e-4
    )
    loss = json.loads((tmp_path / f"{kind}.scores.json").read_text())["loss"]
    assert json.loads(ortrain("eval", *model, "--json").stdout)["loss"] == pytest.approx(loss, rel=1e-5)


def test_a_checkpoint_of_version_1_knows_its_table(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version1/trained", tmp_path, dirs_exist_ok=True)
    flags = [
        "--data",
        "houses.csv",
        "--label-column",
        "sold",
        "--lr",
        0.1,
        "--checkpoint",
        "saved",
        "--resume",
    ]
    ortrain("run", "untrained.onnx", *flags, "--epochs", 2, "-o", "out.onnx")
