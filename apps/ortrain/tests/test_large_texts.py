"""A corpus is read in passes, and its tokens wait on the disk."""

import gzip
import json
import os
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_models import losses_in
from test_texts import LANGUAGE, TEXTS, save_csv, save_decoder

pytestmark = pytest.mark.unsanitized

JOB = [
    "run",
    "model.onnx",
    *LANGUAGE,
    "--steps",
    "3",
    "--lr",
    "0.1",
    "--metrics",
    "log.jsonl",
    "-o",
    "out.onnx",
]


def test_a_file_is_not_held_in_memory(ortrain, tmp_path):
    """Most of it is a column that is not read, which keeps the test quick."""
    save_decoder(tmp_path)
    records = [{"text": f"{n} {TEXTS[n % 6]}", "html": f"{n * 7919:x}" * 4000} for n in range(4500)]
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    (tmp_path / "all.jsonl").write_bytes(lines)
    (tmp_path / "all.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    save_csv(tmp_path / "all.csv", list(records[0]), [record.values() for record in records])
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "all.parquet")
    save_csv(tmp_path / "small.csv", ["text"], [[record["text"]] for record in records])

    small = json.loads(ortrain(*JOB, "--data", "small.csv", "--json").stdout)
    wanted = list(losses_in(tmp_path / "log.jsonl"))
    for name in ("all.csv", "all.jsonl", "all.jsonl.gz", "all.parquet"):
        report = json.loads(ortrain(*JOB, "--data", name, "--json").stdout)
        assert list(losses_in(tmp_path / "log.jsonl")) == wanted
        assert report["measured_bytes"] <= report["planned_bytes"]
        if name != "all.parquet":  # whose pages are as long as 1,024 of these rows
            assert report["measured_bytes"] - small["measured_bytes"] < len(lines) / 2


def test_tokens_go_to_the_folder_for_temporary_files(binary, ortrain, tmp_path):
    encode = save_decoder(tmp_path)
    line = "zq " * 100 + "\n"
    (tmp_path / "corpus.txt").write_text(line * 20000)
    done = ortrain(*JOB, "--data", "corpus.txt", "--json")
    assert f"{len(encode(line)) * 20000 + 1} tokens are packed" in done.stderr
    report = json.loads(done.stdout)
    assert report["measured_bytes"] <= report["planned_bytes"]

    nowhere = os.environ | {"TMPDIR": "missing"}
    command = [binary, *JOB, "--data", "corpus.txt"]
    done = subprocess.run(command, cwd=tmp_path, env=nowhere, capture_output=True, text=True)
    assert (done.returncode, "set TMPDIR" in done.stderr) == (1, True)
