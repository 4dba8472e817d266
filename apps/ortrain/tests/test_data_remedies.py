"""The advice in the readers' errors, followed to the letter."""

import json

import numpy as np
import pytest
from data_checks import save_probe
from small_models import save_model
from test_texts import HEAD, TICKETS, save_csv, save_encoder, word_piece

WORDS = "a,label\n1,x\n2,y\n3,z\n"

# The model's outputs, the table, the command that fails, the advice in its message, and what that adds.
TABLES = [
    (2, WORDS, "run", "--new-head 3", None),
    (1, WORDS, "run", "--loss cross-entropy --new-head 3", None),
    (3, WORDS, "run --loss mse", "--loss cross-entropy", "--loss cross-entropy"),
    (2, "a,label\n1,0.5\n2,1.5\n3,7\n", "run", "--loss mse --new-head 1", None),
    (4, WORDS, "eval", "--classes", "--classes w,x,y,z"),
    (2, "a,label\n1,x\n2,x\n", "run", "--classes", "--classes x,y"),
    (3, WORDS, "run --classes x,y,w", "add it there", "--classes x,y,z"),
    (1, "a,label\n1,3\n2,4\n3,5\n", "run --loss bce-logits", "--loss mse", None),
    (
        2,
        "a,p,q\n1,3,4\n2,5,6\n",
        "run --label-column p --label-column q --loss cross-entropy",
        "--loss mse",
        None,
    ),
    (1, "a,cost\n1,3\n2,4\n", "run", "--label-column", "--label-column cost"),
    (1, "a;y\n1.250;3\n2.500;4\n", "run", "--decimal comma", None),
    (1, "a,b,y\n1,NA,3\n2,NA,4\n", "run", "--ignore-column 'b'", "--ignore-column b"),
    (1, "a,b,y\n1,u,3\n2,v,4\n", "run", "--ignore-column 'b'", "--ignore-column b"),
    (1, "a,b,y\n1,5,3\n2,6,4\n", "run", "--feature-column", "--feature-column b"),
]


def follow(ortrain, command, advice, addition=None):
    """A flag that the advice gives takes the place of the command's own."""
    words, added = command.split(), (addition or advice).split()
    assert advice in ortrain(*words, status=2).stderr
    for flag in set(added) & set(words) - {"--label-column"}:
        del words[words.index(flag) : words.index(flag) + 2]
    ortrain(*words, *added)


@pytest.mark.parametrize(("outputs", "table", "command", "advice", "addition"), TABLES)
def test_advice_on_a_table_works(ortrain, tmp_path, outputs, table, command, advice, addition):
    save_probe(tmp_path, (1,), outputs)
    (tmp_path / "t.csv").write_text(table)
    follow(ortrain, f"{command} model.onnx --data t.csv", advice, addition)


@pytest.mark.parametrize(("advice", "addition"), [("--new-head 3", None), ("--classes", "--classes z,x,y")])
def test_advice_on_other_classes_than_the_models_works(ortrain, tmp_path, advice, addition):
    save_probe(tmp_path, (1,), 3)
    (tmp_path / "t.csv").write_text(WORDS)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate("uvw"))}))
    follow(ortrain, "run model.onnx --data t.csv", advice, addition)


def test_advice_on_a_trained_model_works(ortrain, tmp_path):
    save_probe(tmp_path, (1,), 1)
    (tmp_path / "t.csv").write_text("a,y\n1,3\n2,5\n")
    ortrain("run", "model.onnx", "--data", "t.csv", "-o", "one.onnx")
    follow(ortrain, "run one.onnx --data t.csv --label-column a", "--feature-column", "--feature-column y")
    np.savez(tmp_path / "d.npz", x=np.float32([[1], [-1]]))
    follow(ortrain, "predict one.onnx --data d.npz", "--no-standardize")


def test_advice_on_text_works(ortrain, tmp_path):
    word_piece().save(str(tmp_path / "words.json"))
    save_encoder(tmp_path, ["input_ids"])
    save_csv(tmp_path / "t.csv", ["text", "label"], TICKETS)
    job = f"model.onnx --data t.csv {' '.join(map(str, HEAD))}"
    follow(ortrain, f"run {job}", "--tokenizer", "--tokenizer words.json")

    # With no mask and no record, the other rows would decide the padding.
    save_model(
        tmp_path / "model.onnx",
        "(int64[n, t] input_ids) => (float[n, 3] y)",
        "e = Gather(table, input_ids)  y = ReduceMean<keepdims = 0>(e, one)",
        table=np.ones((400, 3), "f4"),
        one=np.array([1]),
    )
    follow(
        ortrain, "predict model.onnx --data t.csv --tokenizer words.json", "--max-length", "--max-length 64"
    )

    (tmp_path / "latin.txt").write_bytes("café\n".encode("cp1252"))
    follow(ortrain, "tokenize latin.txt --tokenizer words.json", "--encoding", "--encoding windows-1252")
