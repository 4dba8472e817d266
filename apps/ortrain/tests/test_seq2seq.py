"""--task seq2seq, against its loss in numpy and the two files in onnxruntime."""

import csv

import numpy as np
import onnx
import pytest
from data_checks import ONE_STEP
from small_models import cross_entropy, losses_in, run_in_onnxruntime, weights_of
from task_checks import (
    assert_near,
    assert_says,
    ids_of,
    json_of,
    save_table,
    sentences,
    tokens_of,
    value_and_gradients,
)
from writer_checks import (
    KEYS,
    MIX,
    TABLE,
    UNEMBED,
    decoder_logits,
    greedy,
    save_encoder_and_decoder,
    save_writer,
)

SOURCES, TARGETS = sentences(7, 1), sentences(7, 2, longest=4)
WEIGHTS = {"table": TABLE, "mix": MIX, "keys": KEYS, "unembed": UNEMBED}
LABELS = np.concatenate([ids_of(target) for target in TARGETS])
JOB = ["model", "--data", "pairs.jsonl"]


@pytest.fixture(autouse=True)
def files(tmp_path):
    save_encoder_and_decoder(tmp_path / "model")
    save_table(tmp_path / "pairs.jsonl", source=SOURCES, target=TARGETS)


def loss(table, mix, keys, unembed):
    def logits(source, target):
        encoded = np.tanh(table[source] @ mix).sum(0)
        return np.sin(np.cumsum(table[[0, *target[:-1]]] @ keys, 0) + encoded) @ unembed

    return cross_entropy(
        np.concatenate(list(map(logits, map(ids_of, SOURCES), map(ids_of, TARGETS)))), LABELS
    )


def loss_of_files(folder):
    pairs = zip(map(ids_of, SOURCES), map(ids_of, TARGETS), strict=True)
    return cross_entropy(np.concatenate([decoder_logits(folder, s, [0, *t[:-1]]) for s, t in pairs]), LABELS)


@pytest.mark.parametrize("parts", [1, 2])
def test_two_files_train_as_one_model(parts, ortrain, tmp_path):
    assert "seq2seq" in ortrain("run", *JOB, *ONE_STEP, "--accumulate", parts, "-o", "tuned").stderr
    value, gradients = value_and_gradients(loss, WEIGHTS)
    assert_near(losses_in(tmp_path / "log.jsonl"), [value])
    encoder, decoder = (
        weights_of(tmp_path / f"tuned/onnx/{half}_model.onnx") for half in ("encoder", "decoder")
    )
    np.testing.assert_array_equal(encoder["table"], decoder["shared"])
    trained = {
        "table": encoder["table"],
        "mix": encoder["w"],
        "keys": decoder["w"],
        "unembed": decoder["unembed"],
    }
    for name, gradient in gradients.items():
        assert_near(trained[name], WEIGHTS[name] - gradient, name)


def test_each_file_keeps_its_graph(ortrain, tmp_path):
    ortrain("run", *JOB, "--steps", 3, "--lora", "all", "--lr", 0.1, "-o", "tuned")
    for half in ("encoder", "decoder"):
        before, after = (
            onnx.load(tmp_path / f"{f}/onnx/{half}_model.onnx").graph for f in ("model", "tuned")
        )
        assert (after.input, after.output) == (before.input, before.output)
        assert [node for node in after.node if node not in before.node] == []
        assert {each.name for each in after.initializer} == {each.name for each in before.initializer}
    decoder = weights_of(tmp_path / "tuned/onnx/decoder_model.onnx")
    assert (decoder["w"] != KEYS).all()
    assert (decoder["unembed"] == UNEMBED).all()
    scores = json_of(ortrain, "eval", "tuned", "--data", "pairs.jsonl")
    assert_near(scores["loss"], loss_of_files(tmp_path / "tuned"))
    assert_near(scores["perplexity"], np.exp(scores["loss"]))


def test_one_file_holds_both_halves_and_the_start_token(ortrain, tmp_path):
    ortrain("run", *JOB, "--lr", 0, "-o", "one.onnx")
    assert_near(json_of(ortrain, "eval", "one.onnx", "--data", "pairs.jsonl")["loss"], loss(**WEIGHTS))
    got = run_in_onnxruntime(
        tmp_path / "one.onnx", **tokens_of(SOURCES[:1]), decoder_input_ids=np.array([[0, 4]])
    )
    assert_near(got["logits"][0], decoder_logits(tmp_path / "model", ids_of(SOURCES[0]), [0, 4]))


def test_predict_and_generate_write_the_greedy_answer(ortrain, tmp_path):
    def answer(source, count):
        return greedy(lambda ids: decoder_logits(tmp_path / "model", ids_of(source), ids), [0], count, end=11)

    rows = list(csv.DictReader(ortrain("predict", *JOB, "--max-length", 8).stdout.splitlines()))
    assert [row["text"] for row in rows] == [answer(source, 8) for source in SOURCES]
    source = " ".join(SOURCES * 2)
    assert ortrain("generate", "model", "--prompt", source, "--max-new-tokens", 40).stdout.strip() == answer(
        source, 40
    )


def test_what_does_not_fit_says_why(ortrain, tmp_path):
    save_table(tmp_path / "other.csv", en=SOURCES, de=TARGETS)
    assert_says(
        ortrain("run", "model", "--data", "other.csv", status=2).stderr, "'en', 'de'", "--prompt-column"
    )
    named = ["--data", "other.csv", "--prompt-column", "en", "--response-column", "de"]
    assert_near(json_of(ortrain, "eval", "model", *named)["loss"], loss(**WEIGHTS))

    save_writer(tmp_path / "lm")
    assert_says(ortrain("run", "lm", "--task", "seq2seq", *JOB[1:], status=2).stderr, "causal-lm")
    (tmp_path / "old/onnx").mkdir(parents=True)
    (tmp_path / "old/onnx/decoder_with_past_model.onnx").touch()
    assert_says(ortrain("run", *JOB, "-o", "old", status=2).stderr, "decoder_with_past_model.onnx")
    (tmp_path / "model/config.json").unlink()
    assert_says(ortrain("run", *JOB, status=2).stderr, "--decoder-start")
    (tmp_path / "model/onnx/decoder_model.onnx").unlink()
    assert_says(ortrain("run", *JOB, status=2).stderr, "no decoder_model.onnx")
