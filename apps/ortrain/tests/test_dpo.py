"""--task dpo, against its formula in numpy."""

import csv
import re

import numpy as np
import pytest
from chat_checks import EOS, arrays_of, chat, save_chat_model
from data_checks import ONE_STEP
from small_models import events_in, losses_in, save_model, weights_of
from task_checks import assert_near, assert_says, json_of, log_softmax, sigmoid, value_and_gradients
from test_texts import WORDS, save_csv, save_records

ROWS = [
    ("Locked", "out", "on fire"),
    ("The printer is", "on fire", "charged twice"),
    ("Mot de", "passe", "out"),
]
CHATS = [{"prompt": chat(q), "chosen": chat(q, a)[1:], "rejected": chat(q, b)[1:]} for q, a, b in ROWS]
AS_CHAT = "<|user|>{}<|end|>\n<|assistant|>«{}<|end|>»"
AS_TEXT = "{}« {}" + EOS + "»"
DATA = ["--data", "pairs.jsonl"]
SGD = ["--batch-size", 3, "--optimizer", "sgd", "--lr", 0.5, "--metrics", "log.jsonl"]


class Pairs:
    def __init__(self, folder, marked=AS_CHAT):
        self.sides = [
            arrays_of(folder, *(marked.format(row[0], row[side]) for row in ROWS)) for side in (1, 2)
        ]
        self.before = weights_of(folder / "model.onnx")

    def likelihoods(self, **changed):
        weights = {name: value.astype("f8") for name, value in {**self.before, **changed}.items()}
        columns = []
        for side in self.sides:
            hidden = np.tanh(weights["table"][side["input_ids"]].cumsum(1))[:, :-1]
            scores = log_softmax(hidden @ weights["q_proj"] @ weights["unembed"])
            labels = side["labels"][:, 1:]
            own = np.take_along_axis(scores, labels.clip(0)[..., None], -1)[..., 0]
            columns.append((own * (labels >= 0)).sum(1))
        return np.stack(columns, 1)

    def margins(self, **changed):
        return (self.likelihoods(**changed) - self.likelihoods()) @ [1, -1]

    def loss(self, beta=0.1, **changed):
        return -np.log(sigmoid(beta * self.margins(**changed))).mean()


@pytest.fixture
def pairs(tmp_path):
    save_chat_model(tmp_path)
    save_records(tmp_path / "pairs.jsonl", CHATS)
    return Pairs(tmp_path)


@pytest.mark.parametrize(
    ("records", "marked"),
    [
        (CHATS, AS_CHAT),
        ([{"chosen": chat(q, a), "rejected": chat(q, b)} for q, a, b in ROWS], AS_CHAT),
        ([{"prompt": q, "chosen": chat(q, a), "rejected": chat(q, b)} for q, a, b in ROWS], AS_CHAT),
        ([{"prompt": q, "chosen": " " + a, "rejected": " " + b} for q, a, b in ROWS], AS_TEXT),
        ([{"chosen": f"{q} {a}", "rejected": f"{q} {b}"} for q, a, b in ROWS], AS_TEXT),
    ],
    ids=["chats", "implicit chats", "the prompt twice", "texts", "implicit texts"],
)
def test_each_layout_is_chosen_and_gives_the_likelihoods(ortrain, tmp_path, pairs, records, marked):
    save_records(tmp_path / "pairs.jsonl", records)
    rows = list(csv.DictReader(ortrain("predict", ".", *DATA).stdout.splitlines()))
    got = [[float(row["chosen"]), float(row["rejected"])] for row in rows]
    assert_near(got, Pairs(tmp_path, marked).likelihoods())


@pytest.mark.parametrize("parts", [1, 3])
def test_two_steps_follow_the_gradient(ortrain, tmp_path, pairs, parts):
    flags = ["--train", "q_proj", "--beta", 0.3, "--accumulate", parts, "--steps", 2]
    assert "task: dpo" in ortrain("run", ".", *DATA, *SGD, *flags, "-o", "out.onnx").stderr
    weights, losses = {"q_proj": pairs.before["q_proj"]}, []
    for _ in range(2):
        loss, gradients = value_and_gradients(lambda q_proj: pairs.loss(0.3, q_proj=q_proj), weights)
        weights = {"q_proj": weights["q_proj"] - 0.5 * gradients["q_proj"]}
        losses.append(loss)
    assert_near(losses_in(tmp_path / "log.jsonl"), losses)
    assert_near(weights_of(tmp_path / "out.onnx")["q_proj"], weights["q_proj"])


@pytest.mark.parametrize("flags", [[], ["--lora", "q_proj"]], ids=["all", "lora"])
def test_the_reference_is_the_model_as_it_was_also_after_a_resume(ortrain, tmp_path, pairs, flags):
    job = ["run", ".", *DATA, *SGD, *flags, "--val-data", "pairs.jsonl", "--checkpoint", "saved", "--resume"]
    ortrain(*job, "--steps", 2, "-o", "out.onnx")
    trained = weights_of(tmp_path / "out.onnx")
    assert pairs.loss(**trained) < 0.69
    validation = events_in(tmp_path / "log.jsonl", "eval")[-1]
    assert validation["reward_accuracy"] == pytest.approx((pairs.margins(**trained) > 0).mean())

    assert json_of(ortrain, *job, "--steps", 3, "-o", "more.onnx")["resumed_steps"] == 2
    assert losses_in(tmp_path / "log.jsonl")[-1] == pytest.approx(pairs.loss(**trained), rel=1e-4)

    against = json_of(ortrain, "eval", "out.onnx", *DATA, "--reference", "model.onnx")
    assert against["loss"] == pytest.approx(pairs.loss(**trained), rel=1e-4)
    alone = json_of(ortrain, "eval", "out.onnx", *DATA)
    assert "reward_accuracy" not in alone
    assert alone["preference_accuracy"] == pytest.approx((pairs.likelihoods(**trained) @ [1, -1] > 0).mean())


@pytest.mark.parametrize("batch", ["n", 1])
def test_dropout_is_off_and_the_batch_may_be_fixed(ortrain, tmp_path, pairs, batch):
    save_model(
        tmp_path / "model.onnx",
        f"(int64[{batch}, t] input_ids) => (float[{batch}, t, {WORDS}] logits)",
        "e = Gather(table, input_ids)  past = CumSum(e, one)  h = Tanh(past)  kept = Dropout(h, half, on)  "
        "q = MatMul(kept, q_proj)  logits = MatMul(q, unembed)",
        **pairs.before,
        half=np.array(0.5, "f4"),
        on=np.array(True),
    )
    ortrain("run", ".", *DATA, *SGD, "--train", "q_proj", "--steps", 1, "-o", "out.onnx")
    before = pairs.before["q_proj"]
    _, gradients = value_and_gradients(pairs.loss, {"q_proj": before})
    assert_near(weights_of(tmp_path / "out.onnx")["q_proj"], before - 0.5 * gradients["q_proj"])


def test_only_trained_weights_have_a_second_copy(ortrain, pairs):
    def state(*flags):
        plan = json_of(ortrain, "plan", ".", *DATA, *flags)
        return {buffer["name"] for buffer in plan["buffers"] if buffer["name"].startswith("reference/")}

    assert state("--lora", "q_proj") == set()
    assert state("--train", "q_proj") == {"reference/q_proj"}


def test_tuning_on_chats_and_on_pairs_may_follow_each_other(ortrain, tmp_path, pairs):
    save_records(tmp_path / "chats.jsonl", [{"messages": chat(q, a)} for q, a, _ in ROWS])
    model = "."
    for step, (data, task) in enumerate([("chats", "causal-lm"), ("pairs", "dpo"), ("chats", "causal-lm")]):
        notes = ortrain("run", model, "--data", f"{data}.jsonl", "--steps", 1, "-o", f"{step}.onnx").stderr
        assert f"task: {task}" in notes
        model = f"{step}.onnx"


def test_the_recipe_is_gentler_than_for_chats(ortrain, tmp_path, pairs):
    save_records(tmp_path / "chats.jsonl", [{"messages": chat(q, a)} for q, a, _ in ROWS])

    def rate(data):
        notes = ortrain("run", ".", "--data", data, "--steps", 2, "-o", "out.onnx").stderr
        return float(re.search(r"--lr (\S+)", notes)[1])

    assert rate("pairs.jsonl") < rate("chats.jsonl") / 10


def test_a_pair_is_left_out_whole(ortrain, tmp_path, pairs):
    rows = [("Locked " * 40, " a", " b"), *((q, " " + a, " " + b) for q, a, b in ROWS)]
    save_csv(tmp_path / "pairs.csv", ["prompt", "chosen", "rejected"], rows)
    done = ortrain("predict", ".", "--data", "pairs.csv", "--max-length", 30)
    assert "left out: 1, the first on line 2" in done.stderr
    assert [row.split(",")[0] for row in done.stdout.splitlines()[1:]] == ["line 3", "line 4", "line 5"]


@pytest.mark.parametrize(
    ("record", "flags", "parts"),
    [
        ({"prompt": "a", "good": "b", "bad": "c"}, ["--task", "dpo"], ["line 1", "'good'", "'chosen'"]),
        ({"chosen": "a", "rejected": "b"}, [], ["line 1", "hold no prompt"]),
        ({"chosen": chat("a", "b"), "rejected": chat("a")}, [], ["line 1", "'rejected'"]),
        (CHATS[0], ["--task", "dpo", "--loss", "mse"], ["has its own loss"]),
        (CHATS[0], ["--task", "dpo", "--teacher", "."], ["--teacher does not go with --task dpo"]),
        (CHATS[0], ["--task", "causal-lm"], ["line 1", "with --task dpo"]),
    ],
    ids=range(6),
)
def test_refusals(ortrain, tmp_path, pairs, record, flags, parts):
    save_records(tmp_path / "pairs.jsonl", [record])
    assert_says(ortrain("run", ".", *DATA, *ONE_STEP, *flags, "-o", "out.onnx", status=2).stderr, *parts)
