"""--task qa, against the `tokenizers` package's windows, and SQuAD's loss and scores as formulas."""

import json
import random
import re
import string
from collections import Counter

import numpy as np
import pytest
from small_models import normal, run_in_onnxruntime, weights_of
from span_checks import BODY, logits_of, save_bert, save_records, table_of
from task_checks import assert_descends, assert_near, assert_says, json_of, log_softmax, on_ranks

WEIGHTS = BODY | {"head": normal(4, 2)}
JOB = ["reader", "--data", "squad.jsonl"]
WINDOWS = ["--max-length", 20, "--window-overlap", 6]


def questions(count):
    rng = random.Random(0)
    words = ["Ant", "anthills", "bees", "cat,", "Café", "dog", "eel.", "The", "an", "面"]
    for number in range(count):
        context = rng.choices(words, k=rng.randint(3, 18))
        firsts = [rng.randrange(len(context)) for _ in range(3)]
        answers = {
            "text": [" ".join(context[first : first + 2]) for first in firsts],
            "answer_start": [sum(len(word) + 1 for word in context[:first]) for first in firsts],
        }
        asked = rng.choice(["Who?", "Who bees?", "fox"])
        yield {"id": f"q{number}", "question": asked, "context": " ".join(context), "answers": answers}


DATA = list(questions(30))
SOME_UNANSWERED = [
    each | {"answers": {"text": [], "answer_start": []}} if i % 3 == 0 else each
    for i, each in enumerate(DATA)
]


def save_reader(folder, table=BODY["table"]):
    nodes = """a, b = Split<axis = 2, num_outputs = 2>(logits)  two = Constant<value_ints = [2]>()
               start_logits = Squeeze(a, two)  end_logits = Squeeze(b, two)"""
    outputs = "float[n, t] start_logits, float[n, t] end_logits"
    return save_bert(folder, WEIGHTS | {"table": table}, outputs, nodes)


@pytest.fixture(autouse=True)
def tokenizer(tmp_path):
    save_records(tmp_path / "squad.jsonl", DATA)
    return save_reader(tmp_path / "reader")


def windows_of(tokenizer, record):
    asked = tokenizer.encode(record["question"], add_special_tokens=False)
    context = tokenizer.encode("", record["context"], add_special_tokens=False)  # for its token types
    context.truncate(20 - 3 - len(asked), stride=6)
    first = tokenizer.post_process(asked, context)
    return [first, *first.overflowing]


def loss_of(tokenizer, data):
    examples = []
    for record in data:
        texts, starts = record["answers"].values()
        for window in windows_of(tokenizer, record):
            inside = [i for i, text in enumerate(window.sequence_ids) if text == 1]
            first = [i for i in inside if texts and window.offsets[i][0] == starts[0]]
            last = [i for i in inside if texts and window.offsets[i][1] == starts[0] + len(texts[0])]
            examples.append((window, first + last if first and last else [0, 0]))

    def loss(**weights):
        return -np.mean([log_softmax(logits_of(w, **weights), 0)[places, [0, 1]] for w, places in examples])

    return loss


def answer_to(tokenizer, record, longest=30, may_abstain=False, weights=WEIGHTS):
    """Its start, its end and its probability."""
    spans, nones = [], []
    for window in windows_of(tokenizer, record):
        logits = logits_of(window, **weights)
        logs = log_softmax(logits, 0)
        inside = [i for i, text in enumerate(window.sequence_ids) if text == 1]
        nones.append((logits[0].sum(), 0, 0, np.exp(logs[0].sum())))
        spans += [
            (
                logits[i, 0] + logits[j, 1],
                window.offsets[i][0],
                window.offsets[j][1],
                np.exp(logs[i, 0] + logs[j, 1]),
            )
            for i in inside
            for j in inside
            if 0 <= j - i < longest
        ]
    return max(spans + [min(nones)] * may_abstain)[1:]


def squad_scores(tokenizer, data, **options):
    def words(text):
        bare = "".join(letter for letter in text.lower() if letter not in string.punctuation)
        return [word for word in bare.split() if word not in ("a", "an", "the")]

    def f1(ours, theirs):
        return ours == theirs or 2 * (Counter(ours) & Counter(theirs)).total() / (len(ours) + len(theirs))

    rows = []
    for record in data:
        start, end, _ = answer_to(tokenizer, record, **options)
        ours = words(record["context"][start:end])
        right = [words(text) for text in record["answers"]["text"] if words(text)] or [[]]
        rows.append((ours in right, max(f1(ours, each) for each in right)))
    return dict(zip(["exact_match", "f1"], np.mean(rows, 0), strict=True))


def assert_scores(scores, wanted):
    assert 0 < wanted["exact_match"] < wanted["f1"] < 1
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted)


def test_each_window_learns_its_answer_or_that_it_has_none(ortrain, tmp_path, tokenizer):
    save_records(tmp_path / "squad.jsonl", DATA[:4])
    loss = loss_of(tokenizer, DATA[:4])
    assert_says(assert_descends(ortrain, tmp_path, JOB + WINDOWS, loss, **WEIGHTS), "task: qa", "windows")
    again = json_of(ortrain, "eval", "out.onnx", "--data", "squad.jsonl")
    assert_near(again["loss"], loss(**weights_of(tmp_path / "out.onnx")))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_question_is_scored_by_its_best_window(ortrain, tmp_path, tokenizer, ranks):
    flags = [*JOB, *WINDOWS, "--max-answer-length", 3, "--batch-size", 6]
    if ranks == 1:
        scores = json_of(ortrain, "eval", *flags)
    else:
        flags += ["--val-data", "squad.jsonl", "--lr", 0, "--steps", 1, "--keep-best", "f1"]
        scores = json_of(on_ranks(ranks, tmp_path), "run", *flags)["eval"]
    assert_scores(scores, squad_scores(tokenizer, DATA, longest=3))


def assert_predicts(rows, tokenizer, **options):
    for row, record in zip(rows, DATA, strict=True):
        start, end, probability = answer_to(tokenizer, record, **options)
        assert float(row.pop("probability")) == pytest.approx(probability, rel=1e-4)
        places = {"start": str(start), "end": str(end)} if end else {"start": "", "end": ""}
        assert row == {"example": record["id"], "answer": record["context"][start:end], **places}


def test_predictions_are_spans_of_characters(ortrain, tmp_path, tokenizer):
    save_records(
        tmp_path / "squad.jsonl", [{k: v for k, v in each.items() if k != "answers"} for each in DATA]
    )
    assert_predicts(table_of(ortrain, *JOB, *WINDOWS), tokenizer)


def test_a_model_that_saw_questions_without_answers_may_give_none(ortrain, tmp_path, tokenizer):
    save_records(tmp_path / "squad.jsonl", SOME_UNANSWERED)
    assert_near(
        json_of(ortrain, "eval", *JOB, *WINDOWS)["loss"], loss_of(tokenizer, SOME_UNANSWERED)(**WEIGHTS)
    )
    # Untrained, it would never choose the first token.
    table = WEIGHTS["table"].copy()
    table[tokenizer.token_to_id("[CLS]")] = 1.5 * WEIGHTS["head"].sum(1)
    save_reader(tmp_path / "reader", table)
    assert all(row["answer"] for row in table_of(ortrain, *JOB, *WINDOWS))
    ortrain("run", *JOB, *WINDOWS, "--lr", 0, "-o", "tuned")
    options = {"may_abstain": True, "weights": WEIGHTS | {"table": table}}
    rows = table_of(ortrain, "tuned", *JOB[1:])
    assert 0 < sum(not row["answer"] for row in rows) < len(rows)
    assert_predicts(rows, tokenizer, **options)
    assert_scores(
        json_of(ortrain, "eval", "tuned", *JOB[1:]), squad_scores(tokenizer, SOME_UNANSWERED, **options)
    )


def paragraph(record):
    answers = [
        {"answer_start": at, "text": text} for text, at in zip(*record["answers"].values(), strict=True)
    ]
    return {"context": record["context"], "qas": [{"question": record["question"], "answers": answers}]}


def test_layouts(ortrain, tmp_path, tokenizer):
    articles = [{"title": "t", "paragraphs": list(map(paragraph, part))} for part in (DATA[:9], DATA[9:])]
    (tmp_path / "nested.json").write_text(json.dumps({"version": "1.1", "data": articles}, indent=1))
    (tmp_path / "wrapped.json").write_text(json.dumps({"data": DATA}))
    lines = [
        '{question},"{context}","{answers[text][0]}",{answers[answer_start][0]}\n'.format(**each)
        for each in DATA
    ]
    (tmp_path / "own.csv").write_text("q,passage,answer,answer_start\n" + "".join(lines))
    wanted = loss_of(tokenizer, DATA)(**WEIGHTS)
    for data in (
        ["nested.json"],
        ["wrapped.json"],
        ["own.csv", "--text-column", "q", "--text-column", "passage"],
    ):
        ortrain("run", "reader", *WINDOWS, "--data", *data, "--lr", 0, "-o", "same.onnx")
        assert_near(json_of(ortrain, "eval", "same.onnx", "--data", data[0])["loss"], wanted)


def test_a_split_keeps_the_windows_of_a_question_together(ortrain, tmp_path, tokenizer):
    record = max(DATA, key=lambda each: len(each["context"]))
    save_records(tmp_path / "squad.jsonl", [record] * 5)
    scores = json_of(ortrain, "run", *JOB, *WINDOWS, "--val-split", 0.3, "--lr", 0)["eval"]
    assert scores["examples"] == 2 * len(windows_of(tokenizer, record)) > 2
    assert_near(scores["loss"], loss_of(tokenizer, [record])(**WEIGHTS))


def test_arrays_and_a_training_graph_take_positions(ortrain, tmp_path, tokenizer):
    window = tokenizer.encode("who?", "ant bee cat")
    arrays = {
        "input_ids": window.ids,
        "attention_mask": window.attention_mask,
        "token_type_ids": window.type_ids,
    }
    arrays = {name: np.array([[*row, 0]]) for name, row in arrays.items()}
    arrays |= {"start_positions": np.array([4]), "end_positions": np.array([5])}
    np.savez(tmp_path / "tokens.npz", **arrays)
    wanted = -log_softmax(logits_of(window, **WEIGHTS), 0)[[4, 5], [0, 1]].mean()
    assert_near(json_of(ortrain, "eval", "reader", "--data", "tokens.npz")["loss"], wanted)
    ortrain("build-grad", "reader", "-o", "graph.onnx")
    assert_near(run_in_onnxruntime(tmp_path / "graph.onnx", **arrays)["loss"], wanted)


def test_an_answer_that_no_window_holds_is_not_taught_as_none(ortrain, tmp_path, tokenizer):
    long = {
        "id": "long",
        "question": "who",
        "context": "ant " * 30,
        "answers": {"text": ["ant " * 20], "answer_start": [0]},
    }
    save_records(tmp_path / "squad.jsonl", [DATA[0], long])
    done = ortrain("eval", *JOB, *WINDOWS, "--json")
    assert_says(done.stderr, "'long'", "--window-overlap")
    assert_near(json.loads(done.stdout)["loss"], loss_of(tokenizer, DATA[:1])(**WEIGHTS))


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"answers": {"text": ["bee"], "answer_start": [6]}}, ["'bee' is not at", "has 'ee '", "comes at 5"]),
        ({"answers": {"text": ["bee"], "answer_start": [-1]}}, ["'bee' is not at"]),
        ({"answers": {"text": ["bee"], "answer_start": ["x"]}}, ["whole number"]),
        ({"answers": {"text": ["fox"], "answer_start": [0]}}, ["not in the context"]),
        ({"answers": {"text": ["bee"]}}, ["more than once", "answer_start"]),
        ({"answers": {"text": ["bee", "bee"], "answer_start": [5]}}, ["2 answers but 1"]),
        ({"answers": None}, ["no 'answers'"]),
        ({"question": " "}, ["its question"]),
        ({"context": "\u200b\x01"}, ["context"]),
    ],
)
def test_a_bad_record_is_named(ortrain, tmp_path, change, parts):
    save_records(tmp_path / "squad.jsonl", [DATA[0], DATA[1] | {"context": "café bee bee"} | change])
    assert_says(ortrain("run", *JOB, status=2).stderr, "squad.jsonl: line 2, question 'q1'", *parts)


def test_what_does_not_fit_is_refused(ortrain, tmp_path):
    message = ortrain("run", *JOB, "--max-length", 20, "--window-overlap", 9, status=2).stderr
    assert re.search("--window-overlap is 9, .* allow 8", message)
    save_records(tmp_path / "squad.jsonl", [{"text": "ant"}])
    assert_says(ortrain("run", *JOB, status=2).stderr, "'question', 'context' and 'answers'", "'text'")
