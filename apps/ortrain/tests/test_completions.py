"""Which tokens a language model learns, seen in a table of bigrams, and a tokenizer's files."""

import json
import string

import numpy as np
import pytest
from data_checks import preprocessing_of
from small_models import save_model, weights_of
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = ["<s>", "</s>", "<|stop|>", "<|halt|>"]
TOKENS = [*SPECIAL, *string.printable, "▁", "▁b"]
RUN = ["run", "onnx/model.onnx", "--loss", "causal-lm", "--optimizer", "sgd", "--lr", 1, "-o", "out.onnx"]


@pytest.fixture
def learnt(ortrain, tmp_path):
    """The pairs of a token and the next that one step raises, as "token>next"."""
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(TOKENS)}, [("▁", "b")]))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "onnx").mkdir()
    size = len(TOKENS)
    signature = f"(int64[n, t] input_ids) => (float[n, t, {size}] logits)"
    table = np.zeros((size, size), "f4")
    save_model(tmp_path / "onnx/model.onnx", signature, "logits = Gather(table, input_ids)", table=table)

    def run(data, *flags, status=0):
        name = "d.csv" if isinstance(data, str) else "d.jsonl"
        (tmp_path / name).write_text(data if isinstance(data, str) else "\n".join(map(json.dumps, data)))
        run.said = ortrain(*RUN, "--data", name, *flags, status=status).stderr
        raised = np.argwhere(weights_of(tmp_path / "out.onnx")["table"] > 0) if status == 0 else []
        return {f"{TOKENS[token]}>{TOKENS[following]}" for token, following in raised}

    return run


@pytest.mark.parametrize(
    ("data", "pairs"),
    [
        ([{"prompt": "a\n", "response": "bc"}], {"\n>b", "b>c", "c></s>"}),
        ([{"prompt": "a ", "response": "bc"}], {"a>▁b", "▁b>c", "c></s>"}),
        ([{"prompt": "a", "response": "c</s>"}], {"a>c", "c></s>"}),
        ([{"text": "<s>c"}], {"<s>>c", "c></s>"}),
        ("prompt,completion\na, bc\n", {"a>▁b", "▁b>c", "c></s>"}),
        ("prompt, completion\na, bc\n", {"a>b", "b>c", "c></s>"}),
        ("id,type,content\n1,text,c\n2,text,c\n", {"<s>>▁", "▁>c", "c></s>", "</s>><s>"}),
    ],
)
def test_a_response_has_the_tokens_of_the_joined_text(learnt, data, pairs):
    assert learnt(data) == pairs


def test_a_prompt_has_one_begin_token(learnt):
    assert learnt([{"prompt": "<s>a", "response": "c"}], "--max-length", 3) == {"a>c"}


def test_a_reply_of_no_weight_is_not_learnt(learnt):
    replies = [{"role": "assistant", "content": "x", "weight": 0}, {"role": "assistant", "content": "bc"}]
    assert learnt([{"messages": replies}]) == {":>▁b", "▁b>c", "c></s>"}


def completions(good, bad):
    return [
        {"prompt": "a", "completion": "c", "label": good},
        {"prompt": "x", "completion": "z", "label": bad},
    ]


GOOD, BAD = {"a>c", "c></s>"}, {"x>z", "z></s>"}


def test_a_false_completion_is_not_learnt(learnt):
    for data in [completions(True, False), "prompt,completion,Label\na,c,TRUE\nx,z,False\n"]:
        assert learnt(data) == GOOD
        assert "their 'label' is false" in learnt.said.lower()
    assert learnt(completions("fruit", "tool")) == GOOD | BAD
    learnt(completions(False, False), status=2)
    assert "'label' is false in every row" in learnt.said
    assert learnt(completions(False, False), "--ignore-column", "label") == GOOD | BAD


@pytest.mark.parametrize(("flag", "pairs"), [("--label-column", GOOD), ("--ignore-column", GOOD | BAD)])
def test_a_label_of_0_needs_a_flag_once(ortrain, learnt, flag, pairs):
    learnt(completions(1, 0), status=2)
    assert f"{flag} 'label'" in learnt.said
    assert learnt(completions(1, 0), flag, "label") == pairs
    assert (
        json.loads(ortrain("eval", "out.onnx", "--data", "d.jsonl", "--json").stdout)["examples"]
        == len(pairs) / 2
    )


@pytest.mark.parametrize(
    ("files", "flags", "end"),
    [
        ({"tokenizer_config": {"eos_token": "<|stop|>"}, "config": {"eos_token_id": 3}}, [], "<|stop|>"),
        ({"tokenizer_config": {"eos_token": {"content": "<|stop|>"}}}, [], "<|stop|>"),
        ({"generation_config": {"eos_token_id": [3, 2]}, "config": {"eos_token_id": 2}}, [], "<|halt|>"),
        ({"tokenizer_config": {"eos_token": None}, "config": {"eos_token_id": 2}}, [], "<|stop|>"),
        ({"config": {"eos_token_id": 50256}}, [], "</s>"),
        ({"config": {"eos_token_id": 2}}, ["--end-token", "<|halt|>"], "<|halt|>"),
    ],
)
def test_the_end_token_is_the_models(ortrain, tmp_path, learnt, files, flags, end):
    for name, contents in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(contents))
    assert learnt([{"prompt": "a", "response": "c"}], *flags) == {"a>c", f"c>{end}"}
    for name in files:
        (tmp_path / f"{name}.json").unlink()
    assert json.loads(ortrain("eval", "out.onnx", "--data", "d.jsonl", "--json").stdout)["accuracy"] == 1


@pytest.mark.parametrize(("limit", "length"), [(4, 4), (10**30, 512), (2048, 512)])
def test_the_tokenizers_limit_cuts_the_texts(tmp_path, learnt, limit, length):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": limit}))
    assert ("d>e" in learnt([{"prompt": "a", "response": "cde"}])) == (length > 4)
    assert preprocessing_of(tmp_path / "out.onnx")["text"]["max_length"] == length


def test_a_lone_column_loses_no_text_to_the_header(learnt):
    learnt("c d\nx\n", status=2)
    assert "--text-column 1" in learnt.said
    assert "c>▁" in learnt("c d\nx\n", "--text-column", 1)
    assert ";>z" in learnt("text\nc;z\nx;z\n")
