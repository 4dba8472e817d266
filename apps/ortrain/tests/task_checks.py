"""Holds a task to its loss as a formula in numpy, and has a small text encoder for those that need one."""

import json
import shutil
import subprocess

import numpy as np
import pyarrow.parquet
import pytest
from conftest import BINARY
from data_checks import ONE_STEP
from small_models import integers, losses_in, normal, save_model, slopes, weights_of
from tokenizers import Tokenizer, models, pre_tokenizers


def log_softmax(logits, axis=-1):
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


def softmax(logits, axis=-1):
    return np.exp(log_softmax(logits, axis))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def value_and_gradients(loss, weights):
    """`loss` takes the weights by name, and gets them in float64."""
    point = {name: value.astype("f8") for name, value in weights.items()}

    def along(name):
        return lambda value: loss(**{**point, name: value})

    return loss(**point), {name: slopes(along(name), value) for name, value in point.items()}


def assert_near(got, wanted, name=""):
    """To float32's rounding of the largest element."""
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(), err_msg=name)


def assert_descends(ortrain, folder, arguments, loss, **weights):
    """A step of SGD on all the data has that loss and its gradient. Leaves out.onnx; returns the notes."""
    notes = ortrain("run", *ONE_STEP, *arguments, "-o", "out.onnx").stderr
    value, gradients = value_and_gradients(loss, weights)
    assert_near(losses_in(folder / "log.jsonl"), [value])
    trained = weights_of(folder / "out.onnx")
    for name, gradient in gradients.items():
        assert_near(trained[name], weights[name] - gradient, name)
    return notes


def assert_differentiates(outputs, loss, **weights):
    """The outputs of a training graph are that loss and its gradients, and no more."""
    value, gradients = value_and_gradients(loss, weights)
    wanted = {"loss": value, **{f"{name}_grad": gradient for name, gradient in gradients.items()}}
    np.testing.assert_equal(sorted(outputs), sorted(wanted))
    for name in wanted:
        assert_near(outputs[name], wanted[name], name)


def assert_says(message, *parts):
    assert all(part in message for part in parts), f"{message!r} lacks some of {parts}"


def json_of(ortrain, *arguments):
    return json.loads(ortrain(*arguments, "--json").stdout)


def checked_gradients(ortrain, *arguments):
    """The names that check-grad checks and passes."""
    return {check["name"] for check in json_of(ortrain, "check-grad", *arguments)["checks"]}


def on_ranks(ranks, folder):
    """What the fixture `ortrain` is, for that many processes."""
    if not shutil.which("mpiexec"):
        pytest.skip("there is no mpiexec")

    def run(*arguments, status=0):
        words = ["mpiexec", "-launcher", "fork", "-hosts", "localhost", "-n", ranks, BINARY, *arguments]
        done = subprocess.run(
            map(str, words), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def save_files(folder, files):
    """Each as JSON, by its path in the folder."""
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(contents))


def save_table(path, **columns):
    """As JSON Lines, Parquet or CSV, by its name."""
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
        return
    rows = list(zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True))
    if path.suffix == ".jsonl":
        lines = [json.dumps(dict(zip(columns, row, strict=True))) for row in rows]
    else:
        lines = [",".join(map(str, row)) for row in [columns, *rows]]
    path.write_text("\n".join(lines) + "\n")


WORDS = ["[PAD]", "[UNK]", "ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "owl", "yak"]
ENCODER = {"table": normal(len(WORDS), 3), "positions": normal(8, 3), "mix": normal(3, 4)}
TOKENS = "int64[n, t] input_ids, int64[n, t] attention_mask"


def sentences(count, seed, longest=6):
    words, lengths = integers(len(WORDS) - 2, count, longest, seed=seed), integers(longest, count, seed=seed)
    return [" ".join(WORDS[2 + word] for word in row[: 1 + n]) for row, n in zip(words, lengths, strict=True)]


def ids_of(text):
    return [WORDS.index(word) if word in WORDS else 1 for word in text.split()]


def tokens_of(texts, prefix="", side="right"):
    rows = [ids_of(text) for text in texts]
    gaps = [max(map(len, rows)) - len(row) for row in rows]
    ids = np.array(
        [np.pad(r, (0, n) if side == "right" else (n, 0)) for r, n in zip(rows, gaps, strict=True)]
    )
    return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": (ids > 0).astype("i8")}


def save_tokenizer(folder, words=WORDS):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.WordPiece({word: n for n, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(folder / "tokenizer.json"))


def save_encoder(folder, file="model.onnx", dropout=0.0, more_outputs="", more_nodes=""):
    """A model's folder. Each token and its position leave their mark on the hidden states, padding too."""
    save_tokenizer(folder)
    (folder / file).parent.mkdir(exist_ok=True)
    nodes = f"""
        zero = Constant<value_ints = [0]>()  length = Shape<start = 1>(input_ids)
        places = Slice(positions, zero, length)  tokens = Gather(table, input_ids)
        placed = Add(tokens, places)  two = Constant<value_ints = [2]>()
        mask = Unsqueeze(attention_mask, two)  real = Cast<to = 9>(mask)
        seen = Where(real, placed, places)  h = Tanh(seen)
        ratio = Constant<value_float = {dropout}>()  on = Constant<value = bool {{1}}>()
        kept = Dropout(h, ratio, on)  last_hidden_state = MatMul(kept, mix)  {more_nodes}"""
    signature = f"({TOKENS}) => (float[n, t, 4] last_hidden_state {more_outputs})"
    save_model(folder / file, signature, nodes, **ENCODER)


POOLS = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "last": lambda states: states[-1],
}


def embeddings_of(texts, weights=ENCODER, pool=POOLS["mean"]):
    """Each text alone, so with no padding."""
    table, positions, mix = (weights[name].astype("f8") for name in ENCODER)
    vectors = np.array(
        [pool(np.tanh(table[ids] + positions[: len(ids)]) @ mix) for ids in map(ids_of, texts)]
    )
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def ranking_loss(anchors, *others, pool=POOLS["mean"]):
    """MultipleNegativesRankingLoss, as a function of the encoder's weights."""
    documents = [text for column in others for text in column]

    def loss(**weights):
        cosines = embeddings_of(anchors, weights, pool) @ embeddings_of(documents, weights, pool).T
        return -log_softmax(20 * cosines).diagonal().mean()

    return loss


def retrieval_scores(anchors, positives, *negatives, weights=ENCODER, pool=POOLS["mean"]):
    documents = sorted(set(positives).union(*negatives))
    queries, vectors = embeddings_of(anchors, weights, pool), embeddings_of(documents, weights, pool)
    cosines = (queries[:, None] * vectors).sum(-1)
    own = cosines[range(len(anchors)), [documents.index(text) for text in positives]]
    ranks = (cosines >= own[:, None]).sum(1)
    return {**{f"recall@{k}": np.mean(ranks <= k) for k in (1, 5, 10)}, "mrr": np.mean(1 / ranks)}


def focal_loss(logits, labels):
    """For each example."""
    surprise = -log_softmax(logits)[range(len(labels)), labels]
    return (1 - np.exp(-surprise)) ** 2 * surprise


def save_focal_loss(path, reduction=None, batch="n", labels="labels", classes=3, logits="y"):
    """`reduction` is the nodes that make the scalar `loss` of `each`."""
    nodes = f"""
        surprise = SoftmaxCrossEntropyLoss<reduction = "none">({logits}, {labels})
        log = Neg(surprise)  p = Exp(log)  one = Constant<value_float = 1.0>()  rest = Sub(one, p)
        focus = Mul(rest, rest)  each = Mul(focus, surprise)  {reduction or "loss = Identity(each)"}"""
    inputs = f"float[{batch}, {classes}] {logits}, int64[{batch}] {labels}"
    save_model(path, f"({inputs}) => (float{'' if reduction else f'[{batch}]'} loss)", nodes)


def divergence(student, teacher, temperature=1, axis=-1):
    """Hinton's, for each row of logits."""
    ours, theirs = (log_softmax(np.float64(each) / temperature, axis) for each in (student, teacher))
    return temperature**2 * (np.exp(theirs) * (theirs - ours)).sum(axis)


TEACHER_W, TEACHER_B = normal(4, 3, seed=7), normal(3, seed=7)


def save_teacher(path, ending="Identity", name="x", batch="n", w=TEACHER_W, b=TEACHER_B):
    """A linear layer whose weights have the names of save_linear's."""
    signature = f"(float[{batch}, {len(w)}] {name}) => (float[{batch}, {len(b)}] answer)"
    save_model(path, signature, f"z = Gemm({name}, w, b)  answer = {ending}(z)", w=w, b=b)
