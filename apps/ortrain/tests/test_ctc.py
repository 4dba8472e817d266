"""--task ctc, against the sum over every alignment."""

import csv
import functools
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from small_models import integers, normal, run_in_onnxruntime, save_model
from sound_checks import noise, padded, save_sound
from task_checks import (
    assert_descends,
    assert_differentiates,
    assert_near,
    assert_says,
    checked_gradients,
    json_of,
    log_softmax,
    save_files,
    save_table,
)

SYMBOLS = "_ab "
TEXTS = ["aab", "b", "", "a b", "ba"]
PIXELS = integers(256, 5, 3, 5).astype("u1")  # with a frame for each column
W = normal(3, 4, seed=11) * 2
JOB = ["model.onnx", "--data", "data", "--alphabet", "alphabet.txt", "--normalize", "none"]


def spelled(path, symbols=SYMBOLS):
    return "".join(symbols[each] for each, _ in itertools.groupby(path)).replace("_", "")


@functools.cache
def alignments(text, frames, symbols):
    paths = itertools.product(range(len(symbols)), repeat=frames)
    return np.array([path for path in paths if spelled(path, symbols) == text])


def ctc_loss(all_logits, texts=TEXTS, symbols=SYMBOLS):
    def one(logits, text):
        scores = log_softmax(logits)[range(len(logits)), alignments(text, len(logits), symbols)]
        return -np.log(np.exp(scores.sum(1)).sum()) / max(len(text), 1)

    return np.mean([one(logits, text) for logits, text in zip(all_logits, texts, strict=True)])


def image_logits(w):
    return PIXELS.transpose(0, 2, 1) / 255 @ w - w.sum(0) / 2


def save_reader(folder, ending="y = Identity(z)", shape="n, 5, 4"):
    nodes = f"""columns = Transpose<perm = [0, 2, 1]>(x)  half = Constant<value_float = 0.5>()
        centred = Sub(columns, half)  z = MatMul(centred, w)  {ending}"""
    save_model(folder / "model.onnx", f"(float[n, 3, 5] x) => (float[{shape}] y)", nodes, w=W)


def save_texts(folder, texts=TEXTS, kind="png"):
    save_table(folder / "data/metadata.csv", file_name=[f"{i}.{kind}" for i in range(len(texts))], text=texts)


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "data").mkdir()
    for i, image in enumerate(PIXELS):
        Image.fromarray(image).save(tmp_path / f"data/{i}.png")
    (tmp_path / "alphabet.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n \r\n")
    save_texts(tmp_path)
    save_reader(tmp_path)


@pytest.mark.parametrize(
    ("ending", "shape", "flags"),
    [
        ("y = Identity(z)", "n, 5, 4", ["--accumulate", 2]),
        ("y = Softmax(z)", "n, 5, 4", []),
        ("y = Transpose<perm = [1, 0, 2]>(z)", "5, n, 4", []),
        ("y = Transpose<perm = [0, 2, 1]>(z)", "n, 4, 5", ["--class-axis", 1]),
    ],
)
def test_a_step_descends_the_sum_over_alignments(ortrain, tmp_path, ending, shape, flags):
    save_reader(tmp_path, ending, shape)
    assert "ctc" in assert_descends(
        ortrain, tmp_path, [*JOB, *flags], lambda w: ctc_loss(image_logits(w)), w=W
    )


def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))


def test_the_trained_model_writes_and_scores_its_best_paths(ortrain, tmp_path):
    ortrain("run", *JOB, "--lr", 0, "-o", "out.onnx")
    (tmp_path / "alphabet.txt").unlink()
    written = [" ".join(spelled(path).split()) for path in image_logits(W).argmax(-1)]
    scores = json_of(ortrain, "eval", "out.onnx", "--data", "data", "--batch-size", 2)
    for score, units in {"cer": list, "wer": str.split}.items():
        edits = sum(map(distance, map(units, TEXTS), map(units, written)))
        assert_near(scores[score], edits / sum(len(units(text)) for text in TEXTS))
    (tmp_path / "data/metadata.csv").unlink()
    rows = csv.DictReader(ortrain("predict", "out.onnx", "--data", "data").stdout.splitlines())
    assert [row["text"] for row in rows] == written
    assert len(set(written)) > 2


def test_arrays_and_the_training_graph_take_padded_labels(ortrain, tmp_path):
    x = np.float32(PIXELS / 255)
    labels = np.array([[SYMBOLS.index(each) for each in text] + [-100] * (3 - len(text)) for text in TEXTS])
    np.savez(tmp_path / "data.npz", x=x, labels=labels)
    scores = json_of(ortrain, "eval", "model.onnx", "--task", "ctc", "--data", "data.npz")
    assert_near(scores["loss"], ctc_loss(image_logits(W)))
    assert checked_gradients(ortrain, "model.onnx", "--task", "ctc") == {"w"}
    ortrain("build-grad", "model.onnx", "--task", "ctc", "-o", "graph.onnx")
    outputs = run_in_onnxruntime(tmp_path / "graph.onnx", x=x, labels=labels)
    assert_differentiates(outputs, lambda w: ctc_loss(image_logits(w)), w=W)


@pytest.mark.parametrize("row", [[1, 0, 2], [-100, 1, 2]])
def test_labels_are_padded_only_at_their_end(ortrain, tmp_path, row):
    np.savez(tmp_path / "data.npz", x=np.float32(PIXELS[:2] / 255), labels=[[1, 0, 0], row])
    done = ortrain("eval", "model.onnx", "--task", "ctc", "--data", "data.npz", status=2)
    assert_says(done.stderr, "row 1", "the blank, which is class 0")


KERNEL = normal(4, 1, 6)


def save_listener(folder, vocabulary):
    """A wav2vec2 folder, with a frame of 6 samples for every 4."""
    nodes = """one = Constant<value_ints = [1]>()  row = Unsqueeze(input_values, one)
        z = Conv<strides = [4]>(row, w)  logits = Transpose<perm = [0, 2, 1]>(z)"""
    config = {"sampling_rate": 16000, "do_normalize": False}
    files = {"vocab.json": vocabulary, "preprocessor_config.json": config}
    save_files(folder, {**files, "config.json": {"architectures": ["Wav2Vec2ForCTC"]}})
    save_model(
        folder / "model.onnx", "(float[n, t] input_values) => (float[n, f, 4] logits)", nodes, w=KERNEL
    )


def test_each_sound_counts_its_own_frames_in_a_folders_vocabulary(ortrain, tmp_path):
    save_listener(tmp_path / "model", {"A": 0, "B": 1, "|": 2, "<pad>": 3, "<s>": 4})
    rows = [save_sound(tmp_path / f"data/{i}.wav", noise(n, i)) for i, n in enumerate([25, 7, 13, 18, 10])]
    save_texts(tmp_path, ["Aab!", "b", "", "a - b", "BA"], "wav")

    def logits(w):
        return [np.lib.stride_tricks.sliding_window_view(row, 6)[::4] @ w[:, 0].T for row in rows]

    job = ["model", "--data", "data"]
    assert_descends(ortrain, tmp_path, job, lambda w: ctc_loss(logits(w), symbols="ab _"), w=KERNEL)
    written = [" ".join(spelled(each.argmax(-1), "AB _").split()) for each in logits(KERNEL)]
    table = ortrain("predict", *job, "--batch-size", 2).stdout.splitlines()
    assert [row["text"] for row in csv.DictReader(table)] == written

    ortrain("run", *job, "--alphabet", "alphabet.txt", "-o", "tuned")
    assert json.loads((tmp_path / "tuned/vocab.json").read_text()) == {"<pad>": 0, "a": 1, "b": 2, "|": 3}
    save_texts(tmp_path, ["a", "ab"], "wav")
    assert_says(ortrain("run", *job, status=2).stderr, "line 3: 1.wav", "needs 2 frames", "only 1")
    assert_says(ortrain("run", *job, "--max-seconds", 0.001, status=2).stderr, "line 2: 0.wav", "split it")


def test_the_plan_does_not_grow_with_the_frames(ortrain, tmp_path):
    save_listener(tmp_path / "model", {"<pad>": 0, "A": 1, "B": 2, "|": 3})

    def buffers(samples):
        np.savez(tmp_path / "data.npz", input_values=padded([np.ones(samples)] * 2), labels=[[1, 2], [2, 2]])
        return len(json_of(ortrain, "plan", "model", "--data", "data.npz")["buffers"])

    assert buffers(40_000) <= buffers(400) + 4


def test_what_does_not_fit_names_its_row(ortrain, tmp_path):
    def refusal(*arguments):
        return ortrain("run", *arguments, status=2).stderr

    assert "--alphabet FILE" in refusal("model.onnx", "--task", "ctc", "--data", "data")
    save_texts(tmp_path, ["", ""])
    assert "'text' is empty in every row" in refusal(*JOB)
    save_texts(tmp_path, ["a", "aaab"])
    assert_says(refusal(*JOB), "line 3: 1.png", "needs 6 frames", "only 5")
    save_texts(tmp_path, ["a", "b", "aB"])
    assert_says(refusal(*JOB), "metadata.csv", "line 4", "'B'", "alphabet lacks")
    (tmp_path / "alphabet.txt").write_text("a\nb\nB\nc\nd\n")
    assert "--new-head 6" in refusal(*JOB)
    ortrain("run", *JOB, "--new-head", 6)
    (tmp_path / "data/metadata.csv").unlink()
    assert "metadata.csv" in refusal(*JOB)
