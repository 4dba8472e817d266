"""--task tag, against the `tokenizers` package's words and formulas in numpy."""

import json
import random
import re

import numpy as np
import pytest
from small_models import normal, run_in_onnxruntime, save_model, weights_of
from span_checks import BODY, logits_of, save_bert, save_records, table_of
from task_checks import (
    assert_descends,
    assert_near,
    assert_says,
    json_of,
    log_softmax,
    on_ranks,
    save_files,
    softmax,
)
from tokenizers import Tokenizer, models, pre_tokenizers

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
WEIGHTS = BODY | {"head": normal(4, len(TAGS))}
CONFIG = {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(TAGS))}
JOB = ["ner", "--data", "train.conll"]


def sentences(count):
    rng = random.Random(0)
    words = ["Ant", "anthills", "bees", "cat", "Café", "dog", "eel.", "zebra", "#", ","]
    lengths = [rng.randint(1, 9) for _ in range(count)]
    return [(rng.choices(words, k=n), rng.choices(TAGS, k=n)) for n in lengths]


DATA = sentences(40)


def conll(line="{1} NN {2}", data=DATA, before=""):
    blocks = [
        "".join(line.format(i + 1, *pair) + "\n" for i, pair in enumerate(zip(*each, strict=True)))
        for each in data
    ]
    return "\n".join(before + block for block in blocks)


@pytest.fixture(autouse=True)
def tokenizer(tmp_path):
    (tmp_path / "train.conll").write_text("-DOCSTART- -X- O\n\n" + conll())
    return save_bert(tmp_path / "ner", WEIGHTS, "float[n, t, 5] logits", **CONFIG)


def word_logits(tokenizer, words, weights=WEIGHTS, length=99):
    """A sentence that is too long goes on in another window."""
    count = len(words)
    while len(encoding := tokenizer.encode(words[:count], is_pretokenized=True)) > length:
        count -= 1
    rows = logits_of(encoding, **weights)[[encoding.word_to_tokens(word)[0] for word in range(count)]]
    return (
        rows
        if count == len(words)
        else np.vstack([rows, word_logits(tokenizer, words[count:], weights, length)])
    )


def loss_of(tokenizer, data=DATA, length=99, order=TAGS):
    def loss(**weights):
        logits = np.vstack([word_logits(tokenizer, words, weights, length) for words, _ in data])
        return -log_softmax(logits)[
            range(len(logits)), [order.index(t) for _, tags in data for t in tags]
        ].mean()

    return loss


def entities(sentences):
    """An entity is any tag but O, with all the I tags of its type that follow."""
    text = "|".join("".join(f"{tag:5}" for tag in tags) for tags in sentences)
    return {(found.span(), found[1]) for found in re.finditer(r"[BI]-(\w{3})(?:I-\1)*", text)}


def entity_scores(tokenizer, length):
    chosen = entities(
        [TAGS[i] for i in word_logits(tokenizer, words, length=length).argmax(1)] for words, _ in DATA
    )
    actual = entities(tags for _, tags in DATA)
    precision, recall = len(chosen & actual) / len(chosen), len(chosen & actual) / len(actual)
    return {"precision": precision, "recall": recall, "entity_f1": 2 / (1 / precision + 1 / recall)}


def test_a_folder_and_a_conll_file_need_no_flags(ortrain, tmp_path, tokenizer):
    (tmp_path / "train.conll").write_text(conll(data=DATA[:5]))
    loss = loss_of(tokenizer, DATA[:5])
    assert "task: tag" in assert_descends(ortrain, tmp_path, JOB, loss, **WEIGHTS)
    again = json_of(ortrain, "eval", "out.onnx", "--data", "train.conll")
    assert_near(again["loss"], loss(**weights_of(tmp_path / "out.onnx")))


@pytest.mark.parametrize(("length", "ranks"), [(40, 1), (6, 1), (6, 2)])
def test_entities_are_scored_whole_across_windows(ortrain, tmp_path, tokenizer, length, ranks):
    flags = [*JOB, "--max-length", length, "--batch-size", 6]
    if ranks == 1:
        scores = json_of(ortrain, "eval", *flags)
    else:
        flags += ["--val-data", "train.conll", "--lr", 0, "--steps", 1, "--keep-best", "entity-f1"]
        scores = json_of(on_ranks(ranks, tmp_path), "run", *flags)["eval"]
    wanted = entity_scores(tokenizer, length) | {"loss": loss_of(tokenizer, length=length)(**WEIGHTS)}
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)


LAYOUTS = {
    "two.txt": conll("{1}\t{2}").replace("\n", "\r\n"),
    "aligned.tsv": conll("{1:12} {2} ").replace("\n\n", "\n \n\n"),
    "numbered.iob2": conll("{0}\t{1}\t{2}", before="# text = a b\n"),
    "ud.conllu": conll("{0}\t{1}\t_\t{2}" + "\t_" * 6, before="#sent_id = 1\n1-2\tboth" + "\t_" * 8 + "\n"),
    "lists.jsonl": "\n".join(json.dumps({"id": 1, "tokens": w, "ner_tags": t}) for w, t in [*DATA, ([], [])]),
    "spaced.csv": "words,tags\n" + "".join(f'"{" ".join(w)}",{" ".join(t)}\n' for w, t in DATA),
    "headed.tsv": "Word\tTag\n" + conll("{1}\t{2}"),
    "gaps.csv": "tokens,tags\n" + conll('"{1}",{2}').replace("\n\n", "\n,\n"),
    "ids.csv": "sentence_id,words,labels\n"
    + "".join(f'{n},"{w}",{t}\n' for n, each in enumerate(DATA) for w, t in zip(*each, strict=True)),
    "first.csv": "Sentence #,Word,Tag\n"
    + "".join(f"Sentence: {n}" + conll(',"{1}",{2}', [each]) for n, each in enumerate(DATA)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(ortrain, tmp_path, tokenizer, name):
    (tmp_path / name).write_bytes(LAYOUTS[name].encode())
    scores = json_of(ortrain, "eval", "ner", "--data", name)
    assert scores["examples"] == len(DATA)
    assert_near(scores["loss"], loss_of(tokenizer)(**WEIGHTS))


def test_another_column_and_a_new_head_reach_the_config(ortrain, tmp_path):
    data = [(words, ["NOUN" if word.isalpha() else "PUNCT" for word in words]) for words, _ in DATA]
    (tmp_path / "train.conll").write_text(conll("{1} {2} O", data))
    ortrain("run", *JOB, "--label-column", 2, "--new-head", 2, "--lr", 0.1, "--epochs", 20, "-o", "tuned")
    config = json.loads((tmp_path / "tuned/config.json").read_text())
    assert config == CONFIG | {"id2label": {"0": "NOUN", "1": "PUNCT"}, "label2id": {"NOUN": 0, "PUNCT": 1}}
    scores = json_of(ortrain, "eval", "tuned", "--data", "train.conll")
    assert scores["accuracy"] > 0.95
    assert "entity_f1" not in scores


def test_an_encoder_with_no_head_gets_one_for_each_token(ortrain, tmp_path):
    save_bert(tmp_path / "body", WEIGHTS | {"head": np.eye(4, dtype="f4")}, "float[n, t, 4] logits")
    data = [(words, ["NOUN" if word.isalpha() else "PUNCT" for word in words]) for words, _ in DATA]
    (tmp_path / "train.conll").write_text(conll(data=data))
    flags = ["--pool", "none", "--new-head", 2, "--lr", 0.1, "--epochs", 20]
    ortrain("run", "body", "--data", "train.conll", *flags, "-o", "tuned")
    assert json_of(ortrain, "eval", "tuned", "--data", "train.conll")["accuracy"] > 0.95


@pytest.mark.parametrize(("count", "steps"), [(40, 5), (479, 60), (480, 30), (960, 30)])
def test_little_data_gets_smaller_batches(ortrain, tmp_path, count, steps):
    (tmp_path / "train.conll").write_text(conll(data=sentences(count)))
    assert json_of(ortrain, "run", *JOB, "-o", "tuned")["steps"] == steps


def test_numbers_for_tags_need_their_names(ortrain, tmp_path, tokenizer):
    order = [TAGS[i] for i in (0, 3, 4, 1, 2)]
    save_records(tmp_path / "n.jsonl", [{"tokens": w, "tags": list(map(order.index, t))} for w, t in DATA])
    job = ["ner", "--data", "n.jsonl"]
    assert_says(ortrain("run", *job, status=2).stderr, "--classes " + ",".join(TAGS))
    ortrain("run", *job, "--classes", ",".join(order), "--lr", 0, "-o", "tuned")
    assert list(json.loads((tmp_path / "tuned/config.json").read_text())["id2label"].values()) == order
    scores = json_of(ortrain, "eval", "tuned", "--data", "train.conll")
    assert_near(scores["loss"], loss_of(tokenizer, order=order)(**WEIGHTS))


def test_predictions_are_words_with_their_tags(ortrain, tmp_path, tokenizer):
    rows = table_of(ortrain, *JOB, "--max-length", 6)
    wanted = softmax(np.vstack([word_logits(tokenizer, words, length=6) for words, _ in DATA]))
    assert [row["word"] for row in rows] == [word for words, _ in DATA for word in words]
    assert [row["tag"] for row in rows] == [TAGS[i] for i in wanted.argmax(1)]
    assert_near([float(row["probability"]) for row in rows], wanted.max(1))
    assert rows[0]["example"] == "line 3"

    (tmp_path / "plain.txt").write_text("The bees, cat.\ndog \u200b eel\n")
    rows = table_of(ortrain, "ner", "--data", "plain.txt")
    assert [row["word"] for row in rows] == ["The", "bees", ",", "cat", ".", "dog", "\u200b", "eel"]
    tags = [TAGS[i] for i in word_logits(tokenizer, ["dog", "eel"]).argmax(1)]
    assert [row["tag"] for row in rows[5:]] == [tags[0], "", tags[1]]


def test_byte_level_words_start_with_their_space(ortrain, tmp_path):
    pieces = ["<pad>", "a", "b", "Ġ", "Ġa", "Ġb"]
    reference = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("Ġ", "a"), ("Ġ", "b")]))
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    reference.save(str(tmp_path / "ner/tokenizer.json"))
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    data = [(["ab", "b", "aab"], TAGS[:3])]
    (tmp_path / "train.conll").write_text(conll(data=data))
    assert_near(json_of(ortrain, "eval", *JOB)["loss"], loss_of(reference, data)(**WEIGHTS))


def test_arrays_and_a_training_graph_take_a_label_for_each_token(ortrain, tmp_path, tokenizer):
    encoding = tokenizer.encode("anthills cat")
    arrays = {"input_ids": encoding.ids, "attention_mask": [1] * 6, "token_type_ids": [0] * 6}
    arrays = {
        name: np.array([row]) for name, row in (arrays | {"labels": [-100, 1, -100, -100, 3, -100]}).items()
    }
    np.savez(tmp_path / "tokens.npz", **arrays)
    wanted = loss_of(tokenizer, [(["anthills", "cat"], ["B-PER", "B-LOC"])])(**WEIGHTS)
    assert_near(json_of(ortrain, "eval", "ner", "--data", "tokens.npz")["loss"], wanted)
    ortrain("build-grad", "ner", "-o", "graph.onnx")
    assert_near(run_in_onnxruntime(tmp_path / "graph.onnx", **arrays)["loss"], wanted)


@pytest.mark.parametrize(
    ("name", "text", "parts"),
    [
        ("a.conll", "ant O\n\nbee O\ncat\n", ["line 4", "'cat' has 1 field"]),
        ("a.conll", "ant O\n\nbee O\ncat B-ORG\n", ["line 3, word 2 ('cat')", "'B-ORG'", "--new-head"]),
        ("a.conll", "ant\nbee\n", ["--label-column"]),
        ("a.conll", "1 ant O O\n2 bee O O\n", ["--label-column"]),
        ("a.conll", "-DOCSTART- O\n", ["no words"]),
        ("a.jsonl", '\n{"tokens": ["ant", "bee"], "tags": ["O"]}', ["line 2", "2 words but 1 tag"]),
        ("a.jsonl", '{"tokens": ["ant", null], "tags": ["O", "O"], "id": 1}', ["line 1", "item 2"]),
        ("a.jsonl", '{"text": "ant", "label": 1}', ["'tokens'", "'ner_tags'", "'text', 'label'"]),
        ("a.csv", "words,tags\nant,O\nbee,O\n", ["one word in each row", "'sentence_id'"]),
        ("a.csv", "tokens,tags\n['ant'],['O']\n", ["line 2", "JSON Lines"]),
    ],
)
def test_bad_data_is_named(ortrain, tmp_path, name, text, parts):
    (tmp_path / name).write_text(text)
    assert_says(ortrain("run", "ner", "--data", name, status=2).stderr, name, *parts)


def test_a_file_needs_the_task_named(ortrain, tokenizer):
    job = ["eval", "ner/model.onnx", "--data", "train.conll"]
    assert_says(ortrain(*job, status=2).stderr, "--task tag")
    assert_near(json_of(ortrain, *job, "--task", "tag")["loss"], loss_of(tokenizer)(**WEIGHTS))


def test_a_model_that_does_not_tag_is_refused(ortrain, tmp_path):
    nodes = "h = Gather(table, input_ids)  last_hidden_state = Tanh(h)"
    signature = "(int64[n, t] input_ids) => (float[n, t, 4] last_hidden_state)"
    save_model(tmp_path / "ner/model.onnx", signature, nodes, table=BODY["table"])
    save_files(tmp_path / "ner", {"config.json": {}})
    assert_says(ortrain("run", *JOB, "--task", "tag", status=2).stderr, "token classification")
