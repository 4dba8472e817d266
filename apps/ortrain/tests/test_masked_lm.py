"""--task masked-lm. The gradient of a table of logits shows which tokens were hidden, and how."""

import csv

import numpy as np
import pytest
from small_models import losses_in, normal, save_model, weights_of
from task_checks import WORDS, assert_says, json_of, save_files, save_tokenizer, softmax
from tokenizers import Tokenizer, processors

TOKENS = [*WORDS, "[MASK]", "[CLS]", "[SEP]"]
SIZE, ANT, MASK = len(TOKENS), 2, len(WORDS)
JOB = ["bert", "--data", "texts.txt"]


def save_bert(folder, table):
    save_tokenizer(folder, TOKENS)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(TOKENS[MASK:])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", MASK + 2), ("[CLS]", MASK + 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    save_files(folder, {"config.json": {"architectures": ["BertForMaskedLM"], "vocab_size": SIZE}})
    signature = f"(int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, {SIZE}] logits)"
    nodes = """two = Constant<value_ints = [2]>()  mask = Unsqueeze(attention_mask, two)
        real = Cast<to = 1>(mask)  rows = Gather(table, input_ids)
        scaled = Mul(rows, scale)  logits = Mul(scaled, real)"""
    save_model(folder / "model.onnx", signature, nodes, table=table, scale=np.ones(SIZE, "f4"))


@pytest.fixture(autouse=True)
def files(tmp_path):
    save_bert(tmp_path / "bert", normal(SIZE, SIZE))
    (tmp_path / "texts.txt").write_text("".join("ant " * (50 + n) + "\n\n" for n in range(100)))


def test_the_chosen_tokens_are_masked_replaced_or_kept_as_in_bert(ortrain, tmp_path):
    save_bert(tmp_path / "bert", np.zeros((SIZE, SIZE), "f4"))
    step = ["--optimizer", "sgd", "--lr", 1, "--batch-size", 100, "--train", "table", "--mask-share", 0.5]
    assert "masked-lm" in ortrain("run", *JOB, *step, "-o", "tuned").stderr
    # The share of the scored places that had each input and label. Every label is "ant".
    moved = weights_of(tmp_path / "tuned/model.onnx")["table"]
    shares = moved[:, ANT] - moved[:, 0]
    np.testing.assert_allclose(np.delete(moved - moved[:, :1], ANT, 1), 0, atol=1e-6)
    wanted = np.full(SIZE, 0.1 / SIZE) + 0.8 * np.eye(SIZE)[MASK] + 0.1 * np.eye(SIZE)[ANT]
    np.testing.assert_allclose(shares, wanted, atol=0.02)
    assert shares.min() > 0


def test_each_epoch_draws_afresh_even_with_frozen_layers_and_evaluation_never(ortrain, tmp_path):
    job = [*JOB, "--lr", 0, "--epochs", 3, "--batch-size", 100, "--train", "scale", "--metrics", "log.jsonl"]
    ortrain("run", *job, "-o", "tuned")
    assert np.abs(np.diff(losses_in(tmp_path / "log.jsonl"))).min() > 1e-4
    first, second = (json_of(ortrain, "eval", "tuned", *JOB[1:], "--batch-size", n) for n in (7, 100))
    assert first["loss"] == pytest.approx(second["loss"], rel=1e-6)
    assert first["perplexity"] == pytest.approx(np.exp(first["loss"]))


def test_a_long_text_is_cut_into_several_examples(ortrain, tmp_path):
    (tmp_path / "texts.txt").write_text("ant " * 100)
    assert json_of(ortrain, "eval", *JOB, "--max-length", 12)["examples"] == 10


def test_predict_fills_each_blank(ortrain, tmp_path):
    table = normal(SIZE, SIZE)
    table[MASK, 4] = 5
    save_bert(tmp_path / "bert", table)
    (tmp_path / "texts.txt").write_text("ant [MASK]\nbee\n[MASK] owl [MASK]\n")
    rows = list(csv.DictReader(ortrain("predict", *JOB).stdout.splitlines()))
    assert [(row["example"], row["token"]) for row in rows] == [("line 1", "cat"), *[("line 3", "cat")] * 2]
    assert float(rows[0]["probability"]) == pytest.approx(softmax(table[MASK])[4], rel=1e-5)


def test_what_does_not_fit_says_why(ortrain):
    assert_says(ortrain("predict", *JOB, status=2).stderr, "no text has a blank")
    assert_says(ortrain("run", *JOB, "--mask-token", "<m>", status=2).stderr, "'<m>'")
    assert_says(ortrain("run", *JOB, "--mask-share", 0, status=2).stderr, "--mask-share")
