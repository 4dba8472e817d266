"""--task seq2seq on a folder laid out as Whisper's, against NumPy."""

import csv
import json

import numpy as np
import pytest
from data_checks import ONE_STEP
from small_models import cross_entropy, losses_in, normal, save_model
from sound_checks import log_mel, noise, padded, save_sound
from task_checks import assert_near, assert_says, json_of, save_files, save_table
from tokenizers import Tokenizer, models, pre_tokenizers

MARKS = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|fr|>", "<|transcribe|>", "<|notimestamps|>"]
TOKENS = [*MARKS, "ant", "bee", "cat", "Dog", "."]
TEXTS = ["ant bee .", "", "Dog cat ant"]
EARS, TABLE, UNEMBED = normal(8, 6), normal(len(TOKENS), 6), normal(6, len(TOKENS), seed=1)
SUPPRESSED, POSITIONS = [1, 2, 3, 4, 5], 12
JOB = ["model", "--data", "data"]


@pytest.fixture
def features(tmp_path):
    folder = tmp_path / "model"
    save_files(
        folder,
        {
            "config.json": {"max_target_positions": POSITIONS, "forced_decoder_ids": [[1, 2]]},
            "generation_config.json": {
                "decoder_start_token_id": 1,
                "eos_token_id": 0,
                "is_multilingual": True,
                "lang_to_id": {"<|en|>": 2, "<|fr|>": 3},
                "suppress_tokens": SUPPRESSED,
                "begin_suppress_tokens": [0],
            },
            "preprocessor_config.json": {
                "feature_extractor_type": "WhisperFeatureExtractor",
                "sampling_rate": 16000,
                "chunk_length": 1,
                "feature_size": 8,
            },
        },
    )
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(TOKENS)}, MARKS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(MARKS)
    tokenizer.save(str(folder / "tokenizer.json"))
    save_model(
        folder / "encoder_model.onnx",
        "(float[n, b, s] input_features) => (float[n, s, 6] last_hidden_state)",
        "frames = Transpose<perm = [0, 2, 1]>(input_features)  last_hidden_state = MatMul(frames, ears)",
        ears=EARS,
    )
    nodes = """one = Constant<value_ints = [1]>()  time = Constant<value_int = 1>()
        heard = ReduceMean(encoder_hidden_states, one)  tokens = Gather(table, input_ids)
        sums = CumSum(tokens, time)  mixed = Add(sums, heard)  h = Sin(mixed)  logits = MatMul(h, unembed)"""
    signature = "(int64[n, t] input_ids, float[n, s, 6] encoder_hidden_states) => (float[n, t, 11] logits)"
    save_model(folder / "decoder_model.onnx", signature, nodes, table=TABLE, unembed=UNEMBED)

    rows = [save_sound(tmp_path / f"data/{i}.wav", noise(n, i)) for i, n in enumerate([16000, 9000, 2000])]
    save_table(tmp_path / "data/metadata.csv", file_name=["0.wav", "1.wav", "2.wav"], sentence=TEXTS)
    return [log_mel(row, 8, 400, 160) for row in padded(rows)]


def logits_of(mel, tokens):
    return np.sin(np.cumsum(TABLE[tokens], 0) + np.float64(mel).mean(1) @ EARS) @ UNEMBED


def loss_of(features, language):
    rows = [[1, language, 4, 5, *map(TOKENS.index, text.split()), 0] for text in TEXTS]
    logits = [logits_of(mel, row[:-1]) for mel, row in zip(features, rows, strict=True)]
    return cross_entropy(np.concatenate(logits), np.concatenate([row[1:] for row in rows]))


def transcript_of(mel):
    tokens = [1, 2, 4, 5]
    while tokens[-1] != 0 and len(tokens) <= POSITIONS:
        logits = logits_of(mel, tokens)[-1]
        logits[SUPPRESSED + [0] * (len(tokens) == 4)] = -np.inf
        tokens.append(logits.argmax())
    return " ".join(TOKENS[token] for token in tokens if token >= len(MARKS))


def test_the_target_opens_with_the_language_and_the_job(ortrain, tmp_path, features):
    assert "the language is 'en'" in ortrain("run", *JOB, *ONE_STEP, "-o", "tuned").stderr
    assert_near(losses_in(tmp_path / "log.jsonl"), [loss_of(features, 2)])
    for output in ("french", "french.onnx"):
        ortrain("run", *JOB, "--language", "fr", "--lr", 0, "-o", output)
        assert_near(json_of(ortrain, "eval", output, "--data", "data")["loss"], loss_of(features, 3))
    assert json.loads((tmp_path / "french/generation_config.json").read_text())["language"] == "fr"


def test_predict_and_eval_let_the_model_write(ortrain, tmp_path, features):
    written = list(map(transcript_of, features))
    assert len(set(written)) > 1
    (tmp_path / "data/metadata.csv").unlink()
    assert [row["text"] for row in csv.DictReader(ortrain("predict", *JOB).stdout.splitlines())] == written

    # Letter case and punctuation are no errors, and one word more is one.
    words = written[0].replace(".", "").split()
    save_table(tmp_path / "data/metadata.csv", file_name=["0.wav"], text=[" ".join([*words, "owl!"]).upper()])
    assert_near(json_of(ortrain, "eval", *JOB)["wer"], 1 / (len(words) + 1))


@pytest.mark.usefixtures("features")
def test_what_does_not_fit_names_its_row(ortrain, tmp_path):
    assert "<|xx|>" in ortrain("run", *JOB, "--language", "xx", status=2).stderr
    assert "predict" in ortrain("generate", "model", "--prompt", "ant", status=2).stderr
    save_table(tmp_path / "data/metadata.csv", file_name=["0.wav", "1.wav"], text=["ant", "bee " * 9])
    assert_says(ortrain("run", *JOB, status=2).stderr, "line 3", "13 tokens", "only 12")
    save_sound(tmp_path / "data/1.wav", noise(24000))
    assert_says(ortrain("run", *JOB, status=2).stderr, "line 3: 1.wav lasts 1.5 s", "takes 1 s")
