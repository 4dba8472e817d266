"""Parquet as pyarrow and Hugging Face's datasets write it reads as the same records in JSON do."""

import datetime
import decimal
import json
import random
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_checks import ONE_STEP, assert_reads_as, preprocessing_of, refusal, save_probe, scores
from small_models import losses_in
from test_texts import LANGUAGE, save_decoder, save_records

SIZES, CLASSES = [1, 2, 4, 100], [2, 0, 1, 0]
RAW = ["--no-standardize"]


def save(path, columns, names=None, **options):
    table = pa.table(columns)
    if names:
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_every_kind_of_column_is_read(ortrain, tmp_path, compression):
    numbers = {kind: np.array(SIZES, kind) for kind in ("i1", "u2", "i8", "f2", "f4", "f8")}
    colours = pa.array(["red", "blue", "green", "red"]).dictionary_encode()
    columns = numbers | {
        "price": [decimal.Decimal(size) / 4 for size in SIZES],
        "box": [{"sides": {"width": size}} for size in SIZES],
        "pair": pa.array([[size, -size] for size in SIZES], pa.list_(pa.float32(), 2)),
        "wait": pa.array([size * 10**9 for size in SIZES], pa.duration("ns")),
        "delay": pa.array([size * 10**6 for size in SIZES], pa.duration("us")),
        "colour": colours,
        "paint": pa.StructArray.from_arrays([colours], ["colour"]),
        "label": pa.array([b"z", b"x", b"y", b"x"], pa.large_binary()),
        "__index_level_0__": [7, 3, 5, 1],
        "__index_level_1__": [2, 4, 8, 6],
    }
    save(tmp_path / "table.parquet", columns, compression=compression, row_group_size=3)
    sizes = np.array(SIZES, "f4")
    hot = np.eye(3)[[2, 0, 1, 2]]
    x = np.column_stack([*[sizes] * 6, sizes / 4, sizes, sizes, -sizes, sizes, sizes, hot, hot]).astype("f4")
    save_probe(tmp_path, [18], 3)
    assert_reads_as(ortrain, tmp_path, ["--data", "table.parquet", *RAW], x=x, labels=np.array(CLASSES))


def test_sparks_timestamps_may_lie_in_any_year(ortrain, tmp_path):
    dates = [datetime.datetime(year, 1, 1) for year in (1600, 2000, 2020, 9999)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    save(tmp_path / "table.parquet", {"day": dates, "label": CLASSES}, **options)
    save_probe(tmp_path, [1], 3)
    ortrain("run", "model.onnx", *ONE_STEP, "--data", "table.parquet", "-o", "out.onnx")
    days = [(date - datetime.datetime(1970, 1, 1)).days for date in dates]
    assert preprocessing_of(tmp_path / "out.onnx")["features"][0]["mean"] == pytest.approx(np.mean(days))


def test_conversations_read_as_in_json(ortrain, tmp_path):
    save_decoder(tmp_path, "<|im_start|>", "<|im_end|>")
    question, answer = {"role": "user", "content": "画面?"}, {"role": "assistant", "content": "Locked out"}
    chats = [[question, answer], [question, answer | {"weight": 0}, question, answer]]
    save(tmp_path / "chats.parquet", {"messages": chats})
    save_records(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    losses = []
    for name in ("chats.jsonl", "chats.parquet"):
        ortrain("run", "model.onnx", *ONE_STEP, *LANGUAGE, "--data", name, "-o", "out.onnx")
        losses.append(losses_in(tmp_path / "log.jsonl"))
    assert np.array_equal(*losses)


def test_a_folder_gives_the_shards_of_each_split(ortrain, tmp_path):
    for name, rows in {"train-00000-of-00002": [0, 1], "train-00001-of-00002": [2, 3], "test-0": [1]}.items():
        save(tmp_path / f"set/data/{name}.parquet", {"x": np.take(SIZES, rows), "y": np.take(CLASSES, rows)})
    save_probe(tmp_path, [1], 3)
    x = np.array(SIZES, "f4")[:, None]
    assert_reads_as(ortrain, tmp_path, ["--data", "set", *RAW], x=x, labels=np.array(CLASSES))
    assert scores(ortrain, "set")["examples"] == 1

    save(tmp_path / "set/data/train-00002-of-00002.parquet", {"other": [1], "y": [0]})
    assert "train-00002-of-00002.parquet: its columns are not" in refusal(ortrain, "--data", "set")
    save(tmp_path / "set/data/train_sft-00000.parquet", {"x": [1], "y": [0]})
    assert "several data sets" in refusal(ortrain, "--data", "set")


@pytest.mark.parametrize(
    ("own", "order"), [(None, ["red", "green", "blue"]), (["blue", "red", "green"], ["blue", "red", "green"])]
)
def test_labels_go_by_the_names_in_the_file(ortrain, tmp_path, own, order):
    names = ["red", "green", "blue"]
    save(tmp_path / "table.parquet", {"x": SIZES, "label": CLASSES}, names)
    save_probe(tmp_path, [1], 3)
    if own:
        (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(own))}))
    labels = np.array([order.index(names[number]) for number in CLASSES])
    x = np.array(SIZES, "f4")[:, None]
    assert_reads_as(ortrain, tmp_path, ["--data", "table.parquet", *RAW], x=x, labels=labels)
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == order


def test_other_names_than_the_models_need_classes(ortrain, tmp_path):
    save(tmp_path / "table.parquet", {"x": SIZES, "label": [0, 1, 1, 0]}, ["pos", "neg"])
    save_probe(tmp_path, [1], 2)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}))
    assert "--classes" in refusal(ortrain, "--data", "table.parquet")
    flags = ["--data", "table.parquet", "--classes", "neg,pos", *RAW]
    assert_reads_as(ortrain, tmp_path, flags, x=np.array(SIZES, "f4")[:, None], labels=np.array([1, 0, 0, 1]))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": SIZES, "label": [0, 1, -1, 2]}, "line 3: 'label' has no value"),
        ({"x": pa.array([b"a", b"\xff", b"a", b"a"]).view(pa.string()), "label": CLASSES}, "line 2, column"),
        ({"x": pa.array([], pa.int8()), "label": pa.array([], pa.int8())}, "no rows"),
    ],
)
def test_a_bad_row_is_named(ortrain, tmp_path, columns, message):
    save(tmp_path / "table.parquet", columns, ["red", "green", "blue"])
    save_probe(tmp_path, [1], 3)
    assert message in refusal(ortrain, "--data", "table.parquet")


def test_damage_is_an_error(ortrain, binary, tmp_path):
    save(tmp_path / "table.parquet", {"x": [[size] for size in SIZES], "label": list("abca")})
    save_probe(tmp_path, [1], 3)
    whole = (tmp_path / "table.parquet").read_bytes()
    for contents, cause in [
        (whole[:-9], "cut short"),
        (b"version https://git-lfs.github.com/", "git lfs pull"),
    ]:
        (tmp_path / "table.parquet").write_bytes(contents)
        assert cause in refusal(ortrain, "--data", "table.parquet")

    generator = random.Random(0)
    for _ in range(15):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] ^= 1 << generator.randrange(8)
        (tmp_path / "table.parquet").write_bytes(damaged)
        done = subprocess.run([binary, "plan", "model.onnx", "--data", "table.parquet"], cwd=tmp_path)
        assert done.returncode in (0, 2, 3)
