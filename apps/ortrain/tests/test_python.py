"""The Python module, against the binary and NumPy."""

import ast
import importlib
import inspect
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from conftest import BINARY, ROOT
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_same_weights,
    cross_entropy,
    normal,
    run_in_onnxruntime,
    save_linear,
    save_model,
    save_network,
)
from task_checks import assert_near, json_of, softmax
from writer_checks import save_writer

pytestmark = pytest.mark.unsanitized

MODULES = BINARY.parents[1] / "python"
BATCH = {"x": X, "labels": CLASSES}


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(MODULES)
    monkeypatch.chdir(tmp_path)
    save_linear(tmp_path)
    return importlib.import_module("ortrain")


@pytest.mark.filterwarnings("ignore:the model validates worse")
def test_a_run_has_the_bits_of_the_binarys(module, ortrain, tmp_path):
    save_network(tmp_path, dropout=0.2)
    flags = ["--epochs", 3, "--val-split", 0.2, "--betas", "0.8,0.9", "--freeze", "b1", "--freeze", "b2"]
    wanted = json_of(
        ortrain, "run", "model.onnx", "--data", "data.npz", *flags, "--no-decay-1d", "-o", "shell.onnx"
    )
    keywords = {
        "epochs": np.int64(3),
        "val_split": 0.2,
        "betas": (0.8, 0.9),
        "freeze": ["b1", "b2"],
        "lr": None,
    }
    got = module.run(
        tmp_path / "model.onnx", data="data.npz", no_decay_1d=True, output="python.onnx", **keywords
    )
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "shell.onnx").read_bytes()
    assert (got["eval"], got["recipe"]) == (wanted["eval"], wanted["recipe"])


def test_the_other_commands_answer_as_the_binary_does(module, ortrain, tmp_path):
    data = ["--data", "data.npz"]
    assert module.evaluate("model.onnx", data="data.npz") == json_of(ortrain, "eval", "model.onnx", *data)
    assert module.inspect("model.onnx")["weights"] == json_of(ortrain, "inspect", "model.onnx")["weights"]
    plan = json_of(ortrain, "plan", "model.onnx", *data, "--batch-size", 4)
    assert module.plan("model.onnx", data="data.npz", batch_size=4)["arena_bytes"] == plan["arena_bytes"]
    rows = module.predict("model.onnx", data="data.npz")
    lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)]
    assert lines == ortrain("predict", "model.onnx", *data).stdout.splitlines()
    module.build_grad("model.onnx", "python.onnx")
    ortrain("build-grad", "model.onnx", "-o", "shell.onnx")
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "shell.onnx").read_bytes()


def test_text_is_generated_piece_by_piece(module, ortrain, tmp_path):
    save_writer(tmp_path / "lm")
    pieces = []
    text = module.generate("lm", prompt="ant bee", max_new_tokens=5, on_text=pieces.append)
    assert text + "\n" == ortrain("generate", "lm", "--prompt", "ant bee", "--max-new-tokens", 5).stdout
    assert (len(pieces), "".join(pieces)) == (len(text.split()), text)
    with pytest.raises(ZeroDivisionError):
        module.generate("lm", prompt="ant bee", on_text=lambda piece: 1 / 0)


@pytest.mark.parametrize(
    ("keyword", "value", "texts"),
    [
        ("classes", ["a,b", 'say "c"'], ['"a,b","say ""c"""']),
        ("image_size", (8, 6), ["8x6"]),
        ("shape", {"x": [2, 4], "y": (3,)}, ["x=2x4", "y=3"]),
        ("shape", ["x=2x4", "y=3"], ["x=2x4", "y=3"]),
        ("dim", {"n": 3}, ["n=3"]),
        ("tie", ("a", "b"), ["a,b"]),
        ("tie", [("a", "b"), ("c", "d")], ["a,b", "c,d"]),
        ("lora", "all", ["all"]),
        ("class_weights", np.array([1, 0.5]), ["1.0,0.5"]),
        ("resume", False, ["false"]),
        ("resume", np.True_, ["true"]),
    ],
)
def test_values_are_spelt_as_on_the_command_line(module, keyword, value, texts):
    pairs = module._options.options_for("run", {keyword: value})
    assert pairs == [(keyword.replace("_", "-").encode(), text.encode()) for text in texts]


def test_the_keywords_are_declared_once(module, tmp_path):
    assert "Default: 1" in module.run.__doc__.split("    epochs: ")[1].splitlines()[0]
    assert {"model", "data", "tensorboard", "lora_rank"} <= inspect.signature(module.run).parameters.keys()
    command = [sys.executable, "-P", ROOT / "python/write_keywords.py", "keywords.py"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(MODULES)}, check=True)
    written, kept = (
        ast.dump(ast.parse(path.read_text()))
        for path in (tmp_path / "keywords.py", ROOT / "python/ortrain/keywords.py")
    )
    assert written == kept, "run python/write_keywords.py"


@pytest.mark.parametrize(
    ("keywords", "flags", "kind", "status"),
    [
        ({"data": os.fsdecode(b"\xff.npz")}, ["--data", os.fsdecode(b"\xff.npz")], "BadInput", 2),
        ({"data": "data.npz", "resume": True}, ["--data", "data.npz", "--resume"], "BadInput", 2),
        (
            {"data": "data.npz", "lr": 1e38, "epochs": 9},
            ["--data", "data.npz", "--lr", 1e38, "--epochs", 9],
            "OverLimit",
            1,
        ),
    ],
)
def test_errors_have_the_binarys_words(module, ortrain, tmp_path, keywords, flags, kind, status):
    with pytest.raises(getattr(module, kind)) as raised:
        module.run(tmp_path / "model.onnx", **keywords)
    said = ortrain("run", tmp_path / "model.onnx", *flags, status=status).stderr
    assert said.splitlines()[-1] == f"error: {raised.value}"


def test_a_path_is_shown_as_it_was_given(module):
    with pytest.raises(module.BadInput, match=r"cannot read models/absent\.onnx"):
        module.inspect("models/absent.onnx")


def test_bad_keywords_are_named(module):
    with pytest.raises(module.BadInput, match=r"no option 'epoch'.*epochs"):
        module.run("model.onnx", epoch=2)
    with pytest.raises(module.BadInput, match="data: it is a dict; give a path"):
        module.run("model.onnx", data=BATCH)


def test_progress_is_lines_in_a_log_and_a_bar_in_a_notebook(module, capsys, caplog, monkeypatch):
    job = {"data": "data.npz", "val_data": "data.npz", "steps": 40, "eval_every": 40, "output": "out.onnx"}
    module.run("model.onnx", **job)
    log = capsys.readouterr().err
    assert ("recipe for" in log, "step 40: validation loss" in log, log.count("/40  loss")) == (
        True,
        True,
        11,
    )
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    module.run("model.onnx", **job)
    assert f"\r[{'=' * 20}] step 40/40" in capsys.readouterr().out
    with caplog.at_level(logging.INFO, "ortrain"):
        module.run("model.onnx", progress=False, **job)
    assert (tuple(capsys.readouterr()), "recipe for" in caplog.text) == (("", ""), True)


def test_ctrl_c_saves_a_run_that_then_goes_on_to_the_bit(module, tmp_path, capsys):
    save_network(tmp_path, dropout=0.2)
    job = {"data": "data.npz", "steps": 9, "checkpoint": "saved", "output": "out.onnx"}
    with pytest.raises(KeyboardInterrupt):
        module.run(
            "model.onnx",
            on_event=lambda event: event["step"] == 4 and signal.raise_signal(signal.SIGINT),
            **job,
        )
    assert "saved step 4; to go on from there, repeat the call with resume=True" in capsys.readouterr().err
    assert module.run("model.onnx", resume=True, **job)["resumed_steps"] == 4
    module.run("model.onnx", data="data.npz", steps=9, output="whole.onnx")
    assert_same_weights("out.onnx", "whole.onnx")


def test_an_interrupted_run_names_the_keywords_that_resume_it(module, capsys):
    job = {"data": "data.npz", "steps": 9, "output": "it's out.onnx"}
    with pytest.raises(ZeroDivisionError):
        module.run("model.onnx", on_event=lambda event: 1 / (event["step"] - 4), **job)
    advice = capsys.readouterr().err.split("repeat the call with ")[1]
    given = ast.parse(f"run({advice})", mode="eval").body.keywords
    keywords = {each.arg: ast.literal_eval(each.value) for each in given}
    assert module.run("model.onnx", **keywords, **job)["resumed_steps"] == 4


def test_python_may_exit_while_a_daemon_thread_trains(module):
    script = """if True:
        import itertools, threading, time, numpy, ortrain
        trainer = ortrain.Trainer("model.onnx", loss="cross-entropy")
        losses = map(trainer.train, itertools.repeat(dict(numpy.load("data.npz"))))
        threading.Thread(target=sum, args=[losses], daemon=True).start()
        while trainer.steps < 3:
            time.sleep(0.01)
    """
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(MODULES)}, check=True)


def test_other_threads_run_during_a_call_and_ctrl_c_stops_it(module, tmp_path):
    nodes = "  ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(40))
    nodes = f"h0 = MatMul(x, up)  {nodes}  y = MatMul(h40, down)"
    weights = {"up": normal(1, 1024), "w": np.eye(1024, dtype="f4"), "down": normal(1024, 1)}
    save_model("slow.onnx", "(float[n, 1] x) => (float[n, 1] y)", nodes, **weights)
    np.savez("many.npz", x=np.zeros((500_000, 1), "f4"))  # minutes of work

    def interrupt():
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        module.predict("slow.onnx", data="many.npz", loss="mse", output="answers.npz")
    assert not (tmp_path / "answers.npz").exists()


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def with_swapped_bytes(array):
    return array.astype(array.dtype.newbyteorder())


def as_field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "as_given",
    [
        np.array,
        np.asfortranarray,
        with_swapped_bytes,
        as_field_of_records,
        lambda array: OnlyDlpack(array.copy()),
    ],
)
def test_a_trainer_steps_as_numpy_does(module, as_given):
    trainer = module.Trainer("model.onnx", optimizer="sgd", lr=0.5, loss="cross-entropy")
    batch = {name: as_given(array) for name, array in BATCH.items()}
    slopes = (softmax(X @ W + B) - np.eye(3)[CLASSES]) / len(X)
    assert_near(trainer.predict({"x": batch["x"]})["y"], softmax(X @ W + B))
    assert_near(trainer.evaluate(batch)["accuracy"], np.mean((X @ W + B).argmax(1) == CLASSES))
    assert_near(trainer.train(batch), cross_entropy(X @ W + B, CLASSES))
    assert_near(trainer.get_weight("w"), W - 0.5 * X.T @ slopes)

    trainer.set_weight("w", W)
    trainer.set_weight("b", B.tolist())
    trainer.accumulate(batch, scale=2)
    assert_near(trainer.get_gradient("b"), 2 * slopes.sum(0))
    trainer.set_gradient("w", np.ones((4, 3)))
    trainer.lr = 0.25
    trainer.step()
    trainer.export("out.onnx")
    assert_near(run_in_onnxruntime("out.onnx", x=X)["y"], X @ (W - 0.25) + B - 0.5 * slopes.sum(0))
    assert (trainer.steps, trainer.weights["w"]) == (2, ((4, 3), "trained"))


def test_a_trainer_resumes_and_threads_may_share_it(module):
    trainer, twin = (module.Trainer("model.onnx", loss="cross-entropy") for _ in range(2))
    threads = [threading.Thread(target=lambda: [trainer.train(BATCH) for _ in range(50)]) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    trainer.save_checkpoint("saved")
    twin.load_checkpoint("saved")
    assert (twin.steps, twin.train(BATCH)) == (200, trainer.train(BATCH))


@pytest.mark.parametrize(
    ("x", "words"),
    [(X.tolist(), "no array of numbers"), (X.astype("c8"), "not real"), (X.astype("f8"), "float32")],
)
def test_a_bad_array_is_named_and_changes_nothing(module, x, words):
    trainer = module.Trainer("model.onnx", loss="cross-entropy")
    with pytest.raises(module.BadInput, match=f"'x'.*{words}"):
        trainer.train(BATCH | {"x": x})
    with pytest.raises(module.BadInput, match="the batch is a list"):
        trainer.train([X, CLASSES])
    with pytest.raises(module.BadInput, match=r"'w' is \(4, 3\)"):
        trainer.set_weight("w", W.T)
    assert (trainer.get_weight("w") == W).all()


def test_the_manuals_examples_run(module, tmp_path):
    (tmp_path / "testdata").symlink_to(ROOT / "testdata")
    names = {}
    for block in (ROOT / "docs/python.md").read_text().split("```python\n")[1:]:
        exec(block.split("```")[0], names)
    assert min(names["result"]["eval"]["accuracy"], names["scores"]["accuracy"]) > 0.9
