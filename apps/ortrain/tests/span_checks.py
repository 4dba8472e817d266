"""A one-layer BERT in a folder and in numpy, for the tasks that answer at tokens."""

import csv
import io
import json

import numpy as np
from small_models import normal, save_model
from task_checks import save_files, softmax
from tokenizers import BertWordPieceTokenizer

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "ant", "bee", "cat", "dog", "eel", "fox"]
PIECES += ["the", "an", "cafe", "who", "?", ",", ".", "#", "##s", "##hill"]
BODY = {"table": normal(len(PIECES), 4), "positions": normal(40, 4), "types": normal(2, 4)}
INPUTS = "int64[n, t] input_ids, int64[n, t] attention_mask, int64[n, t] token_type_ids"
NODES = """
    zero = Constant<value_ints = [0]>()  length = Shape<start = 1>(input_ids)
    places = Slice(positions, zero, length)  tokens = Gather(table, input_ids)
    kinds = Gather(types, token_type_ids)  typed = Add(tokens, kinds)  x = Add(typed, places)
    one = Constant<value_ints = [1]>()  keys = Unsqueeze(attention_mask, one)  real = Cast<to = 9>(keys)
    open = Constant<value_float = 0.0>()  shut = Constant<value_float = -1e9>()
    bias = Where(real, open, shut)
    q = Tanh(x)  k = Transpose<perm = [0, 2, 1]>(q)  raw = MatMul(q, k)  masked = Add(raw, bias)
    p = Softmax(masked)  seen = MatMul(p, q)  h = Add(x, seen)  logits = MatMul(h, head)"""


def save_bert(folder, weights, outputs, nodes="", **config):
    """With a vocab.txt for its tokenizer. Returns that tokenizer as the package has it."""
    save_files(folder, {"config.json": config})
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    save_model(folder / "model.onnx", f"({INPUTS}) => ({outputs})", f"{NODES} {nodes}", **weights)
    return BertWordPieceTokenizer(str(folder / "vocab.txt"))


def logits_of(encoding, table, positions, types, head):
    """For one example, so with no padding."""
    x = np.float64(table[encoding.ids]) + types[encoding.type_ids] + positions[: len(encoding.ids)]
    q = np.tanh(x)
    return (x + softmax(q @ q.T) @ q) @ head


def save_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def table_of(ortrain, *arguments):
    return list(csv.DictReader(io.StringIO(ortrain("predict", *arguments).stdout)))
