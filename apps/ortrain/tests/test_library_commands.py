"""The library's commands against the binary's, and its Trainer on each task."""

from ctypes import c_size_t

import numpy as np
import pytest
from c_library import Model, Refusal, Trainer, Weight, result_of
from small_models import (
    CLASSES,
    TABLE,
    UNEMBED,
    B,
    W,
    X,
    assert_same_weights,
    cross_entropy,
    events_in,
    integers,
    normal,
    save_language_model,
    save_linear,
    save_model,
)
from task_checks import (
    ENCODER,
    TEACHER_B,
    TEACHER_W,
    assert_near,
    divergence,
    embeddings_of,
    focal_loss,
    json_of,
    ranking_loss,
    retrieval_scores,
    save_encoder,
    save_focal_loss,
    save_table,
    save_teacher,
    sentences,
    softmax,
    tokens_of,
    value_and_gradients,
)

pytestmark = pytest.mark.unsanitized

ANCHORS, POSITIVES = sentences(10, 1, longest=4), sorted(set(sentences(20, 2)))[:10]
PAIRS = tokens_of(ANCHORS, "anchor.") | tokens_of(POSITIVES, "positive.")
AMOUNTS, IDS, SCORES = normal(10, 3, seed=1), integers(7, 10, 5), integers(5, 10).astype("f4") / 4
LABELLED = {"x": X, "labels": CLASSES}

# The model, the task's options, and the data.
JOBS = {
    "classify": ("model.onnx", {}, "data.npz"),
    "regress": ("model.onnx", {"task": "regress"}, "amounts.npz"),
    "causal-lm": ("lm.onnx", {"task": "causal-lm"}, "ids.npz"),
    "embed": ("encoder", {"pooling": "max"}, "pairs.jsonl"),
    "loss-graph": ("model.onnx", {"loss-graph": "loss.onnx"}, "data.npz"),
    "teacher": ("model.onnx", {"teacher": "teacher.onnx", "temperature": 2}, "data.npz"),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_linear(tmp_path)
    save_language_model(tmp_path / "lm.onnx")
    save_encoder(tmp_path / "encoder")
    save_focal_loss(tmp_path / "loss.onnx")
    save_teacher(tmp_path / "teacher.onnx")
    np.savez("amounts.npz", x=X, labels=AMOUNTS)
    np.savez("ids.npz", input_ids=IDS)
    save_table(tmp_path / "pairs.jsonl", text=ANCHORS, answer=POSITIVES)


def flags_of(options):
    return [f"--{name}={value}" for name, value in options.items()]


def without(document, *keys):
    return {key: value for key, value in document.items() if key not in keys}


@pytest.mark.parametrize("job", JOBS)
def test_a_run_is_the_binarys_to_the_bit(job, ortrain, tmp_path):
    path, options, data = JOBS[job]
    options = {**options, "data": data, "val-split": 0.3, "batch-size": 3, "epochs": 3, "accumulate": 2}
    wanted = json_of(ortrain, "run", path, *flags_of(options), "--metrics", "log", "-o", "binary.onnx")
    heard = []
    got = Model(path).run(lambda event: heard.append(event) is None, **options, output="library.onnx")
    assert (tmp_path / "library.onnx").read_bytes() == (tmp_path / "binary.onnx").read_bytes()
    own = ["seconds", "data_seconds", "output", "planned_bytes", "measured_bytes"]
    assert without(got, *own) == without(wanted, *own)

    assert (heard[0]["event"], heard[0]["step"], heard[0]["loss"]) == (
        "eval",
        0,
        wanted["eval_before"]["loss"],
    )
    for kind in ("step", "eval"):
        events = [without(event, "step_ms", "data_ms") for event in heard[1:] if event["event"] == kind]
        assert events == [without(event, "step_ms", "data_ms") for event in events_in(tmp_path / "log", kind)]


@pytest.mark.parametrize("job", JOBS)
def test_the_other_commands_answer_as_the_binary_does(job, ortrain, tmp_path):
    path, options, data = JOBS[job]
    model, flags = Model(path), flags_of(options)
    assert model.inspect(**options) == json_of(ortrain, "inspect", path, *flags)
    assert model.evaluate(**options, data=data) == json_of(ortrain, "eval", path, *flags, "--data", data)
    assert model.predict(**options, data=data, output="library.npz") == ""
    ortrain("predict", path, *flags, "--data", data, "-o", "binary.npz")
    np.testing.assert_equal(dict(np.load("library.npz")), dict(np.load("binary.npz")))
    model.build_grad("library.onnx", **options)
    ortrain("build-grad", path, *flags, "-o", "binary.onnx")
    assert (tmp_path / "library.onnx").read_bytes() == (tmp_path / "binary.onnx").read_bytes()


def test_predict_gives_the_table_and_prints_nothing(ortrain, capfd):
    table = Model("model.onnx").predict(data="data.npz")
    Model("model.onnx").run(data="data.npz")
    assert capfd.readouterr() == ("", "")
    assert table == ortrain("predict", "model.onnx", "--data", "data.npz").stdout


def test_a_run_that_its_callback_interrupts_goes_on_to_the_bit(tmp_path):
    model, job = Model("encoder"), {"data": "pairs.jsonl", "batch-size": 4, "epochs": 3}
    model.run(**job, output="whole")
    job |= {"checkpoint": "saved", "resume": "true", "output": "parts"}
    stopped = model.run(lambda event: event["step"] < 4, **job)
    assert (stopped["interrupted"], stopped["steps"], stopped["output"]) == (True, 4, None)
    assert not (tmp_path / "parts/model.onnx").exists()
    resumed = model.run(**job)
    assert (resumed["interrupted"], resumed["resumed_steps"], resumed["steps"]) == (False, 4, 9)
    assert_same_weights(tmp_path / "parts/model.onnx", tmp_path / "whole/model.onnx")
    assert (tmp_path / "parts/tokenizer.json").exists()


def test_a_model_from_bytes_runs_too(tmp_path):
    job = {"data": "data.npz", "lr": 0.1}
    Model((tmp_path / "model.onnx").read_bytes()).run(**job, output="bytes.onnx")
    Model("model.onnx").run(**job)
    assert_same_weights(tmp_path / "bytes.onnx", tmp_path / "model.trained.onnx")


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("run", {"data": "absent.npz"}, "2: .*absent.npz"),
        ("run", {"data": "data.npz", "json": "true"}, "2: .*json"),
        ("run", {"data": "data.npz", "output": "model.onnx"}, "2: .*model.onnx"),
        ("run", {"data": "data.npz", "max-memory": "1KiB"}, "1: .*max-memory"),
        ("evaluate", {}, "2: .*data"),
        ("predict", {}, "2: .*data"),
        ("inspect", {"pooling": "cls"}, "2: .*--task embed"),
    ],
)
def test_a_refusal_has_the_binarys_status(command, options, message):
    with pytest.raises(Refusal, match=message):
        getattr(Model("model.onnx"), command)(**options)


def scored_pairs(**weights):
    return np.mean(
        ((embeddings_of(ANCHORS, weights) * embeddings_of(POSITIVES, weights)).sum(1) - SCORES) ** 2
    )


def imitation(w, b):
    return divergence(X @ w + b, X @ TEACHER_W + TEACHER_B, 2).mean()


LINEAR = {"w": W, "b": B}


@pytest.mark.parametrize(
    ("job", "batch", "loss", "weights"),
    [
        ("regress", {"x": X, "labels": AMOUNTS}, lambda w, b: np.mean((X @ w + b - AMOUNTS) ** 2), LINEAR),
        (
            "causal-lm",
            {"input_ids": IDS},
            lambda table, unembed: cross_entropy(table[IDS[:, :-1]] @ unembed, IDS[:, 1:]),
            {"table": TABLE, "unembed": UNEMBED},
        ),
        ("embed", PAIRS, ranking_loss(ANCHORS, POSITIVES), ENCODER),
        (
            "embed",
            PAIRS | tokens_of(ANCHORS[::-1], "negative."),
            ranking_loss(ANCHORS, POSITIVES, ANCHORS),
            ENCODER,
        ),
        ("embed", PAIRS | {"score": SCORES}, scored_pairs, ENCODER),
        ("loss-graph", LABELLED, lambda w, b: focal_loss(X @ w + b, CLASSES).mean(), LINEAR),
        ("teacher", {"x": X}, imitation, LINEAR),
        ("teacher", LABELLED, lambda w, b: (imitation(w, b) + cross_entropy(X @ w + b, CLASSES)) / 2, LINEAR),
    ],
)
def test_a_trainer_has_each_tasks_loss_and_gradient(job, batch, loss, weights):
    path, options, _ = JOBS[job]
    trainer = Trainer(path, **without(options, "pooling"), optimizer="sgd", lr=1)
    value, gradients = value_and_gradients(loss, weights)
    assert {name for name, *_ in trainer.weights()} == weights.keys()
    assert_near([trainer.score("loss", **batch), trainer.accumulate(**batch)], value)
    for name, gradient in gradients.items():
        assert_near(trainer.read("gradients", name, gradient.shape), gradient, name)
    trainer("zero_gradients")
    assert_near(trainer.train(**batch), value)
    for name, gradient in gradients.items():
        assert_near(trainer.read(name=name, shape=gradient.shape), weights[name] - gradient, name)


def test_a_trainer_gives_its_tasks_scores_and_no_others():
    embedder, regressor = Trainer("encoder"), Trainer("model.onnx", task="regress")
    for name, wanted in retrieval_scores(ANCHORS, POSITIVES).items():
        assert embedder.score(name, **PAIRS) == pytest.approx(wanted)
    assert_near(regressor.score("mae", x=X, labels=AMOUNTS), np.abs(X @ W + B - AMOUNTS).mean())
    assert np.isnan(
        [embedder.score("spearman", **PAIRS), regressor.score("accuracy", x=X, labels=AMOUNTS)]
    ).all()


@pytest.mark.parametrize(
    ("job", "batch", "wanted"),
    [
        ("classify", {"x": X}, {"y": softmax(X @ W + B)}),
        ("classify", LABELLED, {"y": softmax(X @ W + B)}),
        ("regress", {"x": X[:1]}, {"y": X[:1] @ W + B}),
        ("causal-lm", {"input_ids": IDS}, {"logits": softmax(TABLE[IDS] @ UNEMBED)}),
        ("embed", tokens_of(POSITIVES), {"embeddings": embeddings_of(POSITIVES)}),
        ("loss-graph", {"x": X}, {"y": softmax(X @ W + B)}),
        ("teacher", {"x": X}, {"y": softmax(X @ W + B)}),
    ],
)
def test_a_trainer_predicts_without_labels(job, batch, wanted):
    path, options, _ = JOBS[job]
    answers = Trainer(path, **without(options, "pooling")).predict(**batch)
    assert answers.keys() == wanted.keys()
    for name in wanted:
        assert_near(answers[name], wanted[name])


def test_predictions_and_the_exported_model_follow_the_training():
    trainer = Trainer("encoder", pooling="max", lr=0.1)
    before = trainer.predict(**tokens_of(ANCHORS))["embeddings"]
    trainer.train(**PAIRS)
    after = trainer.predict(**tokens_of(ANCHORS))["embeddings"]
    assert np.abs(after - before).max() > 0.01
    trainer("export_model", "tuned")
    Model("tuned").predict(data="pairs.jsonl", output="out.npz")
    assert_near(np.load("out.npz")["embeddings"], after)


def test_a_batch_that_lacks_a_text_is_refused():
    with pytest.raises(Refusal, match=r"2: .*positive\.input_ids"):
        Trainer("encoder").train(**tokens_of(ANCHORS, "anchor."))


def test_weights_lists_the_frozen_ones_and_the_statistics_too(tmp_path):
    nodes = "z = MatMul(x, w)  y, m, v = BatchNormalization<training_mode = 1>(z, scale, b, mean, variance)"
    stored = {"w": W, "scale": normal(3, seed=1), "b": B, "mean": normal(3, seed=2), "variance": 1 + B**2}
    save_model(tmp_path / "normed.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, **stored)
    trainer = Trainer("normed.onnx", freeze="scale")
    roles = {"w": 0, "scale": 1, "b": 0, "mean": 2, "variance": 2}
    assert trainer.weights() == [
        (name, value.shape, value.size, roles[name]) for name, value in stored.items()
    ]
    trainer.train(**LABELLED)
    np.testing.assert_equal(trainer.read(name="scale", shape=3), stored["scale"])
    assert_near(trainer.read(name="mean", shape=3), 0.9 * stored["mean"] + 0.1 * (X @ W).mean(0))
    with pytest.raises(Refusal, match="2: "):
        result_of(Weight, "get_weight", trainer.handle, c_size_t(5))
