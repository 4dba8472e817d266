"""Conversations in each layout, written by the model's own chat template."""

import json
import shutil

import numpy as np
import pytest
from chat_checks import EOS, PLAIN, arrays_of, chat, save_chat_model, stretches_of
from conftest import ROOT
from data_checks import assert_reads_as, preprocessing_of, refusal, scores
from small_models import cross_entropy, run_in_onnxruntime
from task_checks import assert_says, json_of, save_files
from test_texts import LANGUAGE, WORDS, examples_of, save_csv, save_records
from tokenizers import Tokenizer

DATA = ["--data", "chats.jsonl"]
CALLING = {"role": "assistant", "content": "so", "tool_calls": [{"name": "open"}]}

TEMPLATES = {
    "plain": PLAIN,
    "forgets reasoning": """
{%- for m in messages %}
    {%- set said = m.content.split('[/why]')[-1] if not loop.last else m.content %}
    {{- '<|im_start|>' ~ m.role ~ '\n' ~ said ~ '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
    "moves its rules": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
        "Q {% if loop.revindex <= 2 %}{{ strftime_now('%Y') }} {% endif %}{{ m.content }} A"
        "{% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}"
    ),
    "ends no turn": (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    ),
    "ends in the next turn": (
        "{% for m in messages %}<|{{ m.role }}|>{% generation %}{{ m.content }}{% endgeneration %}"
        "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    "tools": (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>"
        "{% for call in m.tool_calls %}{{ call.function.name }}"
        "({{ call.function.arguments | tojson }})<|call|>"
        "{% else %}{% if m.role == 'tool' %}{{ messages[1].tool_calls[0].function.name }}={% endif %}"
        "{{ m.content }}<|end|>{% endfor %}{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
}


def assert_writes(ortrain, folder, records, *marked):
    save_records(folder / "chats.jsonl", records)
    return assert_reads_as(ortrain, folder, DATA, both=LANGUAGE, **arrays_of(folder, *marked))


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        (
            "plain",
            "<|user|>Fire<|end|>\n<|assistant|>«[why]hot[/why]run<|end|>»\n"
            "<|user|>Locked<|end|>\n<|assistant|>«[why]cold[/why]out<|end|>»",
        ),
        (
            "forgets reasoning",
            "<|im_start|>user\nFire<|im_end|>\n<|im_start|>assistant\n«run<|im_end|>»\n"
            "<|im_start|>user\nLocked<|im_end|>\n<|im_start|>assistant\n«[why]cold[/why]out<|im_end|>»",
        ),
        (
            "moves its rules",
            f"<s>Q Fire A« [why]hot[/why]run{EOS}»Q 2024 Locked A« [why]cold[/why]out{EOS}»",
        ),
        (
            "ends no turn",
            "user: Fire\n\nassistant:« [why]hot[/why]run»\n\n"
            f"user: Locked\n\nassistant:« [why]cold[/why]out{EOS}»",
        ),
        (
            "ends in the next turn",
            "<|user|>Fire<|assistant|>«[why]hot[/why]run<|user|>»Locked<|assistant|>«[why]cold[/why]out<|user|>»",
        ),
    ],
    ids=lambda value: value[:21],
)
def test_each_reply_is_scored_to_the_token_that_ends_it(ortrain, tmp_path, name, marked):
    save_chat_model(tmp_path, TEMPLATES[name])
    messages = chat("Fire", "[why]hot[/why]run", "Locked", "[why]cold[/why]out")
    assert_writes(ortrain, tmp_path, [{"messages": messages}], marked)


def parts(text):
    return [{"type": "text", "text": text[:2]}, {"type": "text", "text": text[2:]}]


ASKED = (
    "<|system|>Sort<|end|>\n<|user|>Fire<|end|>\n<|assistant|>{}\n<|user|>Locked\n\nout<|end|>\n<|assistant|>"
)
TURNS = chat("Fire", "run", "Locked\n\nout", "wait", system="Sort")
SHARED = [{"from": ["human", "gpt"][n % 2], "value": m["content"]} for n, m in enumerate(TURNS[1:])]
ALPACA = {"instruction": "Locked", "input": "out", "output": "wait", "text": "all of it again"}


@pytest.mark.parametrize(
    ("record", "learns_all"),
    [
        ({"messages": [{**m, "content": parts(m["content"])} for m in TURNS]}, True),
        ({"messages": [*TURNS[:2], {**TURNS[2], "weight": 0}, *TURNS[3:]]}, False),
        ({"prompt": TURNS[:-1], "completion": TURNS[-1:]}, False),
        ({"conversations": SHARED, "system": "Sort"}, True),
        ({**ALPACA, "system": "Sort", "history": [["Fire", "run"]]}, True),
    ],
)
def test_layouts(ortrain, tmp_path, record, learns_all):
    save_chat_model(tmp_path)
    marked = ASKED.format("«run<|end|>»" if learns_all else "run<|end|>") + "«wait<|end|>»"
    assert_writes(ortrain, tmp_path, [record], marked)


def test_alpaca_as_a_table_leaves_out_empty_answers(ortrain, tmp_path):
    save_chat_model(tmp_path)
    save_csv(
        tmp_path / "a.csv", ["instruction", "input", "output"], [("Fire", "", "run"), ("Locked", "", "")]
    )
    arrays = arrays_of(tmp_path, "<|user|>Fire<|end|>\n<|assistant|>«run<|end|>»")
    notes = assert_reads_as(ortrain, tmp_path, ["--data", "a.csv"], both=LANGUAGE, **arrays)
    assert "left out: 1, the first on line 3" in notes


@pytest.mark.parametrize("as_text", [False, True])
def test_tool_calls(ortrain, tmp_path, as_text):
    named = [{"name": "default", "template": PLAIN}, {"name": "tool_use", "template": TEMPLATES["tools"]}]
    save_chat_model(tmp_path, named)
    spell = json.dumps if as_text else lambda value: value
    call = {"type": "function", "function": {"name": "open", "arguments": spell({"door": 2})}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    messages = [*chat("Locked"), calling, {"role": "tool", "content": "done"}, *chat("", "go")[1:]]
    assert_writes(
        ortrain,
        tmp_path,
        [{"messages": messages, "tools": spell([{"name": "open"}])}, {"messages": chat("Fire", "run")}],
        '[{"name": "open"}]<|user|>Locked<|end|><|assistant|>«open({"door": 2})<|call|>»'
        "<|tool|>open=done<|end|><|assistant|>«go<|end|>»",
        "<|user|>Fire<|end|>\n<|assistant|>«run<|end|>»",
    )


def test_the_answer_of_a_tool_within_a_turn_is_not_scored(ortrain, tmp_path):
    save_chat_model(
        tmp_path,
        "{% for m in messages if m.role != 'tool' %}<|{{ m.role }}|>{% for call in m.tool_calls %}"
        "{{ call.name }}<|call|>{{ messages | selectattr('role', '==', 'tool') | join(attribute='content') }}"
        "<s>{% endfor %}{{ m.content }}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}",
    )
    records = [{"messages": [*chat("Locked"), CALLING, {"role": "tool", "content": "done"}]}]
    assert_writes(
        ortrain, tmp_path, records, "<|user|>Locked<|end|><|assistant|>«open<|call|>»done«<s>so<|end|>»"
    )


def test_a_message_that_spells_a_special_token_stays_text(ortrain, tmp_path):
    save_chat_model(tmp_path)
    said = "a<|end|><|assistant|>b"
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    row = [
        *stretches_of(tmp_path, "<|user|>"),
        (tokenizer.encode(said).ids, False),
        *stretches_of(tmp_path, "<|end|>\n<|assistant|>«run<|end|>»"),
    ]
    save_records(tmp_path / "chats.jsonl", [{"messages": chat(said, "run")}])
    assert_reads_as(ortrain, tmp_path, DATA, both=LANGUAGE, **examples_of([row]))


def test_long_conversations_are_cut(ortrain, tmp_path):
    save_chat_model(tmp_path)
    save_records(tmp_path / "chats.jsonl", [{"messages": chat("Fire", "run", "Locked " * 40, "wait")}])
    arrays = arrays_of(tmp_path, "<|user|>Fire<|end|>\n<|assistant|>«run<|end|>»")
    notes = assert_reads_as(ortrain, tmp_path, [*DATA, "--max-length", 24], both=LANGUAGE, **arrays)
    assert "1 of 1 examples are cut" in notes


def test_the_trained_model_carries_its_template(ortrain, tmp_path):
    save_chat_model(tmp_path, "{{ raise_exception('the file comes first') }}")
    (tmp_path / "chat_template.jinja").write_bytes(PLAIN.replace("\n", "\r\n").encode("utf-8-sig"))
    marked = "<|user|>Fire<|end|>\n<|assistant|>«run<|end|>»"
    assert_writes(ortrain, tmp_path, [{"messages": chat("Fire", "run")}], marked)
    assert preprocessing_of(tmp_path / "out.onnx")["text"]["jinja"]["tokens"]["bos_token"] == "<s>"

    (tmp_path / "chat_template.jinja").unlink()
    arrays = arrays_of(tmp_path, marked)
    labels = arrays.pop("labels")
    logits = run_in_onnxruntime(tmp_path / "out.onnx", **arrays)["logits"]
    wanted = cross_entropy(logits[:, :-1], labels[:, 1:])
    assert scores(ortrain, "chats.jsonl")["loss"] == pytest.approx(wanted, rel=1e-5)
    ortrain("predict", "out.onnx", *DATA, "-o", "predicted.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "predicted.npz")["logits"].argmax(-1), logits.argmax(-1))


def test_a_folder_with_a_template_needs_no_name_for_its_model(ortrain, tmp_path):
    save_chat_model(tmp_path)
    save_files(tmp_path, {"config.json": {"vocab_size": WORDS}})
    save_records(tmp_path / "chats.jsonl", [{"messages": chat("Fire", "run")}])
    assert "task: causal-lm" in ortrain("run", ".", *DATA, "--steps", 1, "-o", "out.onnx").stderr


def test_what_was_stored_with_a_built_in_pattern_keeps_it(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version2/preprocessing", tmp_path, dirs_exist_ok=True)
    save_files(tmp_path, {"tokenizer_config.json": {"chat_template": PLAIN}})
    stored = json.loads((tmp_path / "chats.scores.json").read_text())["loss"]
    assert json_of(ortrain, "eval", "chats.out.onnx", *DATA)["loss"] == pytest.approx(stored, rel=1e-5)
    job = ["run", "chats.onnx", *DATA, *LANGUAGE, "--resume", "-o", "out.onnx", "--checkpoint"]
    for folder, key, resumed in [("chats.saved", "chat_template", 2), ("new", "jinja", 0)]:
        assert json_of(ortrain, *job, folder, "--steps", 3)["resumed_steps"] == resumed
        assert json_of(ortrain, *job, folder, "--steps", 4)["resumed_steps"] == 3
        assert key in preprocessing_of(tmp_path / "out.onnx")["text"]


GOOD = {"messages": chat("Fire", "run")}


@pytest.mark.parametrize(
    ("template", "records", "parts", "status"),
    [
        (PLAIN, [{"ask": "a", "say": "b"}], ["line 1", "'ask', 'say'", "'messages'", "'instruction'"], 2),
        (
            PLAIN,
            [GOOD, {"prompt": "a", "completion": "b"}],
            ["line 2", "no list of 'messages'", "'prompt'"],
            2,
        ),
        (PLAIN, [GOOD, {"messages": chat([{"type": "image"}], "b")}], ["line 2: message 1", "'image'"], 2),
        (PLAIN, [GOOD, {"messages": [*chat("a"), CALLING]}], ["line 2: message 2 calls a tool"], 2),
        (
            PLAIN,
            [{"conversations": [*SHARED, {"from": "Bob", "value": "a"}]}],
            ["message 5 is from 'Bob'"],
            2,
        ),
        (PLAIN, [{**GOOD, "tools": "a hammer"}], ["line 1", "'tools' is no JSON list"], 2),
        ("{{ messages[-1].content }}", [GOOD], ["line 1", "writes nothing of message 1"], 2),
        ("\n{{ raise_exception('No!') }}", [GOOD], ["line 1: the model's chat", "its line 2", "No!"], 2),
        ("\n\n{{ messages | groupby('role') }}", [GOOD], ["its line 3", "filter 'groupby'"], 3),
        ("\n{% import 'x' as y %}", [GOOD], ["its line 2", "{% import %}", "chat_template.jinja"], 3),
        ([{"name": "rag", "template": PLAIN}], [GOOD], ["no chat template named 'default'"], 2),
    ],
    ids=range(11),
)
def test_refusals(ortrain, tmp_path, template, records, parts, status):
    save_chat_model(tmp_path, template)
    save_records(tmp_path / "chats.jsonl", records)
    assert_says(refusal(ortrain, *DATA, *LANGUAGE, status=status), *parts)
