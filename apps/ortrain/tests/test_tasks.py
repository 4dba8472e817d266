"""--task, a model's folder in and out, and the scores of a regression."""

import json

import numpy as np
import pytest
from small_models import (
    CLASSES,
    TABLE,
    UNEMBED,
    B,
    W,
    X,
    cross_entropy,
    events_in,
    integers,
    normal,
    run_in_onnxruntime,
    save_language_model,
    save_linear,
    weights_of,
)
from task_checks import (
    assert_descends,
    assert_near,
    assert_says,
    json_of,
    on_ranks,
    save_encoder,
    save_files,
    save_table,
    save_teacher,
    sentences,
    softmax,
)

JOB = ["model.onnx", "--data", "data.npz"]
AMOUNTS, ONE_HOT = 100 + 10 * normal(10, 3, seed=1), np.eye(3, dtype="f4")[CLASSES]
SHARES = integers(5, 10, 3).astype("f4") / 4


def squared_error(logits, labels):
    return np.mean((logits - labels) ** 2)


def soft_cross_entropy(logits, labels):
    return -(labels * np.log(softmax(logits))).sum(1).mean()


def binary_cross_entropy(logits, labels):
    return np.mean(np.logaddexp(0, logits) - labels * logits)


def errors_of(outputs, labels):
    return {"rmse": np.sqrt(squared_error(outputs, labels)), "mae": np.abs(outputs - labels).mean()}


@pytest.mark.parametrize(
    ("task", "is_named", "labels", "loss"),
    [
        ("classify", False, CLASSES, cross_entropy),
        ("regress", False, AMOUNTS, squared_error),
        ("classify", True, CLASSES, cross_entropy),
        ("classify", True, ONE_HOT, soft_cross_entropy),
        ("classify", True, SHARES.round(), binary_cross_entropy),
        ("classify", True, SHARES, binary_cross_entropy),
        ("regress", True, ONE_HOT, squared_error),
    ],
)
def test_a_task_narrows_the_choice_of_loss_and_is_remembered(task, is_named, labels, loss, ortrain, tmp_path):
    def formula(w, b):
        return loss(X @ w + b, labels)

    save_linear(tmp_path, labels=labels)
    notes = assert_descends(ortrain, tmp_path, [*JOB, *["--task", task] * is_named], formula, w=W, b=B)
    assert is_named or task in notes
    again = json_of(ortrain, "eval", "out.onnx", "--data", "data.npz")
    assert_near(again["loss"], formula(**weights_of(tmp_path / "out.onnx")))


def test_naming_a_task_replaces_the_remembered_one(ortrain, tmp_path):
    save_linear(tmp_path, labels=ONE_HOT)
    ortrain("run", *JOB, "--task", "regress", "-o", "out.onnx")
    logits = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    scores = json_of(ortrain, "eval", "out.onnx", "--data", "data.npz", "--task", "classify")
    assert_near(scores["loss"], cross_entropy(logits, CLASSES))


def test_amounts_are_no_classes(ortrain, tmp_path):
    save_linear(tmp_path, labels=AMOUNTS)
    assert_says(ortrain("run", *JOB, "--task", "classify", status=2).stderr, "data.npz", "labels")


@pytest.mark.parametrize("model", [["lm"], ["lm/model.onnx", "--task", "causal-lm"]])
def test_a_language_model_is_named_by_its_folder_or_the_flag(model, ortrain, tmp_path):
    save_files(tmp_path / "lm", {"config.json": {"architectures": ["LlamaForCausalLM"]}})
    save_language_model(tmp_path / "lm/model.onnx")
    ids = integers(7, 4, 6)
    np.savez(tmp_path / "data.npz", input_ids=ids)

    def loss(table, unembed):
        return cross_entropy(table[ids[:, :-1]] @ unembed, ids[:, 1:])

    assert_descends(ortrain, tmp_path, [*model, "--data", "data.npz"], loss, table=TABLE, unembed=UNEMBED)
    scores = json_of(ortrain, "eval", "out.onnx", "--data", "data.npz")
    assert_near(scores["perplexity"], np.exp(loss(**weights_of(tmp_path / "out.onnx"))))


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--task translate", ["translate", "classify", "regress", "causal-lm", "embed"]),
        ("--task classify --loss mse", ["--loss mse", "--task classify"]),
        ("--task regress --loss cross-entropy", ["--loss cross-entropy", "--task regress"]),
        ("--task causal-lm --loss l1", ["--loss l1", "--task causal-lm"]),
        ("--task embed --loss mse", ["--task embed", "--loss"]),
        ("--task embed --label-smoothing 0.1", ["--label-smoothing"]),
        ("--pooling cls", ["--pooling", "--task embed"]),
        ("--task regress --max-score 5", ["--max-score", "--task embed"]),
        ("--task embed --pooling median", ["median", "mean", "last"]),
        ("--temperature 2", ["--temperature", "--teacher"]),
        ("--task classify --teacher-weight 1", ["--teacher-weight", "--teacher"]),
    ],
)
def test_flags_that_do_not_go_with_the_task_are_refused(flags, parts, ortrain, tmp_path):
    save_linear(tmp_path)
    assert_says(ortrain("run", "model.onnx", *flags.split(), status=2).stderr, *parts)


def test_a_tasks_flags_come_from_a_file_too(ortrain, tmp_path):
    save_linear(tmp_path)
    save_teacher(tmp_path / "teacher.onnx")
    (tmp_path / "job.toml").write_text('task = "classify"\nteacher = "teacher.onnx"\ntemperature = 3\n')
    flags = ["--task", "classify", "--teacher", "teacher.onnx", "--temperature", 3]
    from_file = json_of(ortrain, "run", *JOB, "--config", "job.toml")["loss"]
    assert from_file == json_of(ortrain, "run", *JOB, *flags)["loss"] != json_of(ortrain, "run", *JOB)["loss"]


@pytest.mark.parametrize(("ranks", "loss"), [(1, "mse"), (1, "huber"), (3, "l1")])
def test_a_regression_is_scored_in_its_labels_units_over_all_batches(ranks, loss, ortrain, tmp_path):
    save_linear(tmp_path, labels=AMOUNTS)
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    job = [*JOB, "--task", "regress", "--loss", loss, "--val-data", "data.npz", "--batch-size", 4]
    scores = json_of(run, "run", *job)["eval_before"]
    for name, wanted in errors_of(X @ W + B, AMOUNTS).items():
        assert_near(scores[name], wanted, name)


@pytest.mark.parametrize("score", ["rmse", "mae"])
def test_the_model_with_the_least_error_is_kept(score, ortrain, tmp_path):
    """The weights pass those of the validation data on their way."""
    save_linear(tmp_path, labels=X @ W + B + 4)
    held_out = X @ W + B + 4 * (np.arange(10) < 4)[:, None].astype("f4") + 0.5
    np.savez(tmp_path / "val.npz", x=X, labels=held_out)
    flags = ["--optimizer", "sgd", "--lr", 0.1, "--epochs", 30, "--metrics", "log", "-o", "out.onnx"]
    result = json_of(ortrain, "run", *JOB, *flags, "--val-data", "val.npz", "--keep-best", score)
    best = min(events_in(tmp_path / "log", "eval"), key=lambda event: event[score])
    assert result["best_step"] == best["step"] < 30
    outputs = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    assert_near(errors_of(outputs, held_out)[score], best[score])


@pytest.mark.parametrize("score", ["rmse", "mrr"])
def test_a_classifier_has_no_other_tasks_scores(score, ortrain, tmp_path):
    save_linear(tmp_path)
    assert score not in json_of(ortrain, "eval", *JOB)
    assert score in ortrain("run", *JOB, "--val-split", 0.3, "--keep-best", score, status=2).stderr


PUBLISHED = {
    "config.json": {"hidden_size": 4, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}},
    "tokenizer_config.json": {"model_max_length": 8},
    "special_tokens_map.json": {"pad_token": "[PAD]"},
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "LICENSE": "as is",
}
UNTRAINED = ["model.safetensors", "pytorch_model.bin", "onnx/model_quantized.onnx"]
TEXT_JOB = ["bert", "--data", "texts.jsonl"]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_published(folder, file="model.onnx", **columns):
    save_encoder(folder / "bert", file)
    save_files(folder / "bert", PUBLISHED | dict.fromkeys([*UNTRAINED, "README.md", "notes/todo.json"], ""))
    save_table(folder / "texts.jsonl", text=sentences(6, 1), **(columns or {"answer": sentences(6, 2)}))


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model.onnx"])
def test_a_folder_is_written_in_its_layout_without_the_weights_that_were_not_trained(file, ortrain, tmp_path):
    save_published(tmp_path, file)
    before = files_in(tmp_path / "bert")
    ortrain("run", *TEXT_JOB, "-o", "tuned/")
    after = files_in(tmp_path / "tuned")
    assert after.pop(file) != before[file]
    assert after == {name: before[name] for name in [*PUBLISHED, "tokenizer.json"]}
    assert files_in(tmp_path / "bert") == before
    ortrain("run", "tuned", "--data", "texts.jsonl", "-o", "again")
    assert files_in(tmp_path / "again").keys() == {file, *after}


def test_the_default_output_lies_beside_the_folder_and_spares_an_earlier_one(ortrain, tmp_path):
    save_published(tmp_path)
    assert "bert.trained" in json_of(ortrain, "run", "bert/", "--data", "texts.jsonl")["output"]
    first = (tmp_path / "bert.trained/model.onnx").read_bytes()
    ortrain("run", *TEXT_JOB, "--epochs", 2)
    assert (tmp_path / "bert.trained/model.onnx").read_bytes() != first
    assert first in files_in(tmp_path).values()


@pytest.mark.parametrize(
    ("labels", "outputs", "names", "problem"),
    [
        (["oak", "ash", "elm"] * 2, 3, ["ash", "elm", "oak"], "single_label_classification"),
        ([0.5, 1.5, 7] * 2, 1, ["LABEL_0"], "regression"),
    ],
)
def test_the_configuration_follows_a_new_head(labels, outputs, names, problem, ortrain, tmp_path):
    save_published(tmp_path, label=labels)
    ortrain("run", *TEXT_JOB, "--new-head", outputs, "--pool", "mean", "-o", "tuned")
    config = json.loads((tmp_path / "tuned/config.json").read_text())
    assert config["id2label"] == {str(n): name for n, name in enumerate(names)}
    assert (config["problem_type"], config["hidden_size"]) == (problem, 4)
    assert json_of(ortrain, "eval", "tuned", "--data", "texts.jsonl")["examples"] == 6


def test_the_configuration_follows_new_classes(ortrain, tmp_path):
    save_files(tmp_path / "linear", {"config.json": {"id2label": {n: f"LABEL_{n}" for n in range(3)}}})
    save_linear(tmp_path / "linear")
    ortrain("run", "linear", "--data", "linear/data.npz", "--classes", "oak,ash,elm")
    config = json.loads((tmp_path / "linear.trained/config.json").read_text())
    assert config["id2label"] == {"0": "oak", "1": "ash", "2": "elm"}


@pytest.mark.parametrize("stale", UNTRAINED)
def test_an_output_that_holds_other_weights_is_refused(stale, ortrain, tmp_path):
    save_published(tmp_path)
    save_files(tmp_path / "tuned", {stale: ""})
    assert stale in ortrain("run", *TEXT_JOB, "-o", "tuned", status=2).stderr
    assert files_in(tmp_path / "tuned").keys() == {stale}
    (tmp_path / "tuned" / stale).unlink()
    ortrain("run", *TEXT_JOB, "-o", "tuned")


@pytest.mark.parametrize("output", ["bert", "bert/model.onnx", "texts.jsonl"])
def test_no_input_is_overwritten(output, ortrain, tmp_path):
    save_encoder(tmp_path / "bert")
    save_table(tmp_path / "texts.jsonl", text=sentences(6, 1), answer=sentences(6, 2))
    before = files_in(tmp_path)
    assert output in ortrain("run", *TEXT_JOB, "-o", output, status=2).stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("files", "status", "part"),
    [
        (["encoder_model.onnx"], 2, "decoder_model.onnx"),
        (["onnx/model_fp16.onnx"], 2, "bert/onnx/model_fp16.onnx"),
        (["model.safetensors"], 2, "ONNX"),
    ],
)
def test_a_folder_without_its_one_model_says_what_to_do(files, status, part, ortrain, tmp_path):
    save_files(tmp_path / "bert", dict.fromkeys(files, ""))
    assert_says(ortrain("inspect", "bert", status=status).stderr, "bert", part)
