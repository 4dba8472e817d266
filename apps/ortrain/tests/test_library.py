"""The C API, and through it the C++ API."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_double, c_int64, c_size_t, c_void_p

import c_library
import numpy as np
import onnx
import pytest
from c_library import Listener, Model, Parameter, Refusal, Trainer, batch_of, call, library
from conftest import ROOT
from small_models import (
    CLASSES,
    TABLE,
    UNEMBED,
    B,
    W,
    X,
    assert_close,
    cross_entropy,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_language_model,
    save_linear,
    save_model,
    slopes,
    weights_of,
)

pytestmark = pytest.mark.unsanitized

BATCH = {"x": X, "labels": CLASSES}
FLAT = np.append(W, B)
HEADER = (ROOT / "lib/api/ortrain/c_api.h").read_text()


def loss_at(flat, rows=slice(None)):
    return cross_entropy(X[rows] @ flat[:12].reshape(4, 3) + flat[12:], CLASSES[rows])


GRADIENT = slopes(loss_at, FLAT)


@pytest.fixture
def linear(tmp_path):
    save_linear(tmp_path)
    return tmp_path / "model.onnx"


@pytest.fixture
def noisy(tmp_path):
    """With batch statistics and dropout."""
    nodes = """
        z = MatMul(x, w)
        h, m, v = BatchNormalization<training_mode = 1, momentum = 0.75>(z, scale, b, mean, variance)
        half = Constant<value = float {0.5}>()  on = Constant<value = bool {1}>()  y = Dropout(h, half, on)"""
    weights = {"scale": normal(3, seed=1), "mean": normal(3, seed=2), "variance": 1 + B**2}
    save_model(tmp_path / "noisy.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, w=W, b=B, **weights)
    return tmp_path / "noisy.onnx"


def test_it_exports_its_api_and_nothing_else(ortrain):
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", c_library.PATH], text=True)
    symbols = {line.split(" ", 2)[2].split("@")[0] for line in listing.splitlines()} - {"ORTRAIN_0"}
    functions = set(re.findall(r"\b(ortrain_\w+)\(", HEADER))
    assert functions <= symbols
    free = "version|set_listener|set_cancellation_check|options_of"
    public = rf"(\w+( name)? for )?ortrain::api::({free}|Error|(Model|Trainer)::(?!Contents))"
    assert [symbol for symbol in symbols - functions if not re.match(public, symbol)] == []
    assert library().ortrain_version().decode() == ortrain("--version").stdout.split()[1]


def test_a_step_follows_the_gradient_at_the_rate_that_is_set(linear):
    trainer = Trainer(linear, optimizer="sgd", lr=0.5)
    assert trainer.parameters() == [("w", (4, 3), 0, 12), ("b", (3,), 12, 3)]
    assert_close(trainer.train(**BATCH), loss_at(FLAT))
    moved = FLAT - 0.5 * GRADIENT
    assert_close(trainer.read(), moved)

    trainer("set_learning_rate", 0.25)
    assert_close(trainer.train(x=X[:3], labels=CLASSES[:3]), loss_at(moved, slice(3)))
    assert_close(trainer.read(), moved - 0.25 * slopes(lambda flat: loss_at(flat, slice(3)), moved))
    assert (trainer.get("steps", c_int64), trainer.get("learning_rate", c_double)) == (2, 0.25)


def test_it_trains_as_the_binary_does(ortrain, linear, tmp_path):
    flags = "--data data.npz --steps 5 --lr 0.1 --freeze b --label-smoothing 0.1 --metrics log -o run.onnx"
    ortrain("run", linear, *flags.split())
    trainer = Trainer(linear.read_bytes(), lr=0.1, freeze="b", label_smoothing=0.1)
    assert_close([trainer.train(**BATCH) for _ in range(5)], losses_in(tmp_path / "log"))
    trainer("export_model", tmp_path / "library.onnx")
    trained = weights_of(tmp_path / "run.onnx")
    assert_close(run_in_onnxruntime(tmp_path / "library.onnx", x=X)["y"], X @ trained["w"] + B)


@pytest.mark.parametrize("flags", [{}, {"format": "ort-artifacts", "optimizer": "sgd"}])
def test_it_builds_what_the_binary_builds(ortrain, linear, tmp_path, flags):
    words = [f"--{name}={value}" for name, value in flags.items()]
    ortrain("build-grad", linear, "--loss=mse", *words, "-o", "binary")
    Model(linear).build_grad(tmp_path / "library", loss="mse", **flags)
    for file in ["training_model.onnx", "optimizer_model.onnx"] if flags else [""]:
        assert (tmp_path / "library" / file).read_bytes() == (tmp_path / "binary" / file).read_bytes()


def test_it_plans_what_the_binary_plans(ortrain, linear):
    ours = json.loads(Model(linear).plan(batch_size=7, optimizer="sgd"))
    theirs = json.loads(
        ortrain("plan", linear, "--batch-size", 7, "--optimizer", "sgd", "--lr", 1, "--json").stdout
    )
    assert (ours["batch_size"], ours["buffers"]) == (7, theirs["buffers"])


def test_a_training_graph_brings_its_flags(linear, tmp_path):
    Model(linear).build_grad(tmp_path / "graph.onnx", loss="mse", freeze="w")
    trainer = Trainer((tmp_path / "graph.onnx").read_bytes())
    assert trainer.parameters() == [("b", (3,), 0, 3)]
    loss, accuracy = trainer.evaluate(x=X, labels=np.zeros((10, 3), "f4"))
    assert_close(loss, np.mean((X @ W + B) ** 2))
    assert np.isnan(accuracy)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_gradients_add_up_until_a_step(linear, precision, tolerance):
    trainer = Trainer(linear, optimizer="sgd", lr=0.5, precision=precision)
    assert not trainer.read("gradients").any()
    trainer.accumulate(scale=1 / 8, **BATCH)
    trainer("zero_gradients")
    for rows, scale in ((slice(7), 0.07), (slice(7, 10), 0.03)):
        loss = trainer.accumulate(scale, x=X[rows], labels=CLASSES[rows])
        assert loss == pytest.approx(loss_at(FLAT, rows), rel=tolerance)
    assert trainer.read("gradients") == pytest.approx(0.1 * GRADIENT, abs=0.1 * tolerance)
    np.testing.assert_equal(trainer.read(), FLAT)

    trainer("step")
    assert trainer.read() == pytest.approx(FLAT - 0.05 * GRADIENT, abs=0.1 * tolerance)
    assert not trainer.read("gradients").any()


def test_both_ways_of_stepping_share_the_optimizer(linear):
    whole, apart = Trainer(linear, lr=0.1), Trainer(linear, lr=0.1)
    for _ in range(3):
        whole.train(**BATCH)
    apart.train(**BATCH)
    apart.accumulate(**BATCH)
    apart("step")
    apart.train(**BATCH)
    assert_close(apart.read(), whole.read())
    assert apart.get("steps", c_int64) == 3


def test_parameters_and_gradients_are_written_flat_or_by_name(linear):
    trainer = Trainer(linear, optimizer="sgd", lr=1)
    trainer.write(2 * FLAT)
    trainer.write(B, name="b")
    np.testing.assert_equal(trainer.read(name="w", shape=(4, 3)), 2 * W)
    loss, accuracy = trainer.evaluate(**BATCH)
    assert_close(loss, cross_entropy(X @ (2 * W) + B, CLASSES))
    assert accuracy == np.mean((X @ (2 * W) + B).argmax(1) == CLASSES)

    trainer.write(FLAT, "gradients")
    trainer.write(-B, "gradients", "b")
    np.testing.assert_equal(trainer.read("gradients", "b", 3), -B)
    trainer("step")
    assert_close(trainer.read(), np.append(W, 2 * B))


def test_frozen_weights_and_running_statistics_go_by_name(noisy, tmp_path):
    trainer = Trainer(noisy, freeze="w")
    trainer.write(2 * W, name="w")
    trainer.write(np.zeros(3), name="mean")
    trainer.accumulate(**BATCH)
    assert_close(trainer.read(name="mean", shape=3), 0.25 * (X @ (2 * W)).mean(0))
    trainer("export_model", tmp_path / "out.onnx")
    np.testing.assert_equal(weights_of(tmp_path / "out.onnx")["w"], 2 * W)
    scores = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    assert_close(trainer.evaluate(**BATCH)[0], cross_entropy(scores, CLASSES))
    with pytest.raises(Refusal, match=r"2: .*'w'"):
        trainer.read("gradients", "w", 12)


def test_each_batch_draws_its_own_dropout_from_the_seed(noisy):
    def losses(seed):
        trainer = Trainer(noisy, seed=seed, lr=0)
        return [trainer.train(**BATCH), trainer.accumulate(**BATCH), trainer.accumulate(**BATCH)]

    assert losses(1) == losses(1)
    assert len({*losses(1), *losses(2)}) == 6


def test_a_checkpoint_continues_to_the_bit(noisy, tmp_path):
    first, second = Trainer(noisy, lr=0.1), Trainer(noisy, lr=0.1)
    first.accumulate(**BATCH)
    first("step")
    first.train(**BATCH)
    first("save_checkpoint", tmp_path / "saved")
    second("load_checkpoint", tmp_path / "saved")
    assert second.get("steps", c_int64) == 2
    assert [second.train(**BATCH) for _ in range(2)] == [first.train(**BATCH) for _ in range(2)]
    assert second.evaluate(**BATCH) == first.evaluate(**BATCH)


def test_a_checkpoint_that_does_not_fit_changes_nothing(linear, noisy, tmp_path):
    other = Trainer(noisy, lr=0.1)
    other.train(**BATCH)
    other("save_checkpoint", tmp_path / "other")
    trainer = Trainer(linear)
    for path in ("other", "missing", "data.npz"):
        with pytest.raises(Refusal, match=f"2: .*{path}"):
            trainer("load_checkpoint", tmp_path / path)
    np.testing.assert_equal(trainer.read(), FLAT)


def test_sequences_may_change_their_length(tmp_path):
    save_language_model(tmp_path / "model.onnx")
    trainer = Trainer(tmp_path / "model.onnx", loss="causal-lm", lr=0)
    for ids in (integers(7, 2, 5), integers(7, 3, 300), integers(7, 2, 5, seed=1)):
        assert_close(trainer.train(input_ids=ids), cross_entropy(TABLE[ids[:, :-1]] @ UNEMBED, ids[:, 1:]))
    with pytest.raises(Refusal, match=r"2: .*'input_ids'.*7"):
        trainer.train(input_ids=np.full((2, 5), 7))


def test_a_budget_slows_a_step_or_refuses_it(tmp_path):
    layers = "  ".join(f"a{i} = MatMul(h{i}, u)  h{i + 1} = Tanh(a{i})" for i in range(16))
    nodes = f"h0 = MatMul(x, first)  {layers}  y = MatMul(h16, last)"
    weights = {"first": normal(4, 64), "u": normal(64, 64) / 8, "last": normal(64, 3) / 8}
    path = tmp_path / "model.onnx"
    save_model(path, "(float[n, 4] x) => (float[n, 3] y)", nodes, **weights)
    plan = json.loads(Model(path).plan(batch_size=8192))
    free, bound = Trainer(path), Trainer(path, max_memory=plan["total_bytes"] - plan["arena_bytes"] // 2)
    for work in (bound.train, bound.accumulate):
        with pytest.raises(Refusal, match=r"1: .*max-memory"):
            work(x=np.zeros((1 << 21, 4), "f4"), labels=np.zeros(1 << 21, "i8"))
    batch = {"x": normal(8192, 4), "labels": integers(3, 8192)}
    assert_close([bound.train(**batch) for _ in range(2)], [free.train(**batch) for _ in range(2)])


def test_trainers_on_several_threads_leave_each_other_alone(noisy):
    def train(seed):
        trainer = Trainer(noisy, seed=seed, threads=2)
        return [trainer.train(**BATCH) for _ in range(30)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(train, range(3))) == [train(seed) for seed in range(3)]


def test_the_callers_denormals_survive_a_step(linear):
    Trainer(linear).train(**BATCH)
    assert (np.array([1e-37], "f4") / 1024).view("u4") != 0


def test_the_listener_hears_what_was_chosen(linear, capfd):
    heard = []
    listener = Listener(lambda level, sentence, context: heard.append((level, sentence.decode(), context)))
    call("set_listener", listener, c_void_p(7))
    Trainer(linear)
    call("set_listener", None, None)
    assert any((level, context) == (0, 7) and "cross-entropy" in said for level, said, context in heard)
    Trainer(linear)
    assert capfd.readouterr() == ("", "")


def damaged(**fields):
    def train(trainer):
        arrays, count = batch_of(BATCH)
        for name, value in fields.items():
            setattr(arrays[0], name, value)
        call("train", trainer.handle, arrays, count, None)

    return train


REFUSED = {
    "'z'": lambda t: t.train(z=X, labels=CLASSES),
    "'extra'": lambda t: t.train(extra=X, **BATCH),
    "'y'": lambda t: t.train(x=X, y=CLASSES),
    "'labels'": lambda t: t.train(x=X),
    "no arrays": lambda t: t.train(),
    "5]": lambda t: t.train(x=normal(10, 5), labels=CLASSES),
    "9": lambda t: t.train(x=X[:9], labels=CLASSES),
    "no examples": lambda t: t.train(x=X[:0], labels=CLASSES[:0]),
    "3 classes": lambda t: t.accumulate(x=X, labels=CLASSES + 1),
    "int32[10]; make it int64[10]": lambda t: t.train(x=X, labels=CLASSES.astype("i4")),
    "make it float32[10, 4]": lambda t: t.evaluate(x=X.reshape(10, 2, 2), labels=CLASSES),
    "holds nan": lambda t: t.train(x=X * np.float32("nan"), labels=CLASSES),
    "159 bytes": damaged(bytes=159),
    "type 8": damaged(type=8),
    "aligned": damaged(data=X.ctypes.data + 1),
    "data of 'x' is null": damaged(data=None),
    "shape of 'x' is null": damaged(shape=None),
    "name is null": damaged(name=None),
    "twice": damaged(name=b"labels"),
    "-10": damaged(shape=(c_int64 * 2)(-10, -4)),
    "scale": lambda t: t.accumulate(0, **BATCH),
    "no gradients": lambda t: t("step"),
    "rate": lambda t: t("set_learning_rate", float("nan")),
    "14": lambda t: t.write(np.zeros(14)),
    "15": lambda t: t.write(np.zeros(16), "gradients"),
    "12": lambda t: t.read(name="w", shape=3),
    "'ww'": lambda t: t.write(W, name="ww"),
    "finite": lambda t: t.write(np.append(np.zeros(14), np.inf)),
    "no parameter 2": lambda t: call("get_parameter", t.handle, c_size_t(2), byref(Parameter())),
    "result is null": lambda t: call("get_steps", t.handle, None),
    "buffer is null": lambda t: call("read_parameters", t.handle, None, c_size_t(15), None),
    "path is null": lambda t: call("export_model", t.handle, None),
}


@pytest.mark.parametrize("named", REFUSED)
def test_a_refused_call_changes_nothing(linear, named):
    trainer, untouched = Trainer(linear), Trainer(linear)
    assert trainer.train(**BATCH) == untouched.train(**BATCH)
    with pytest.raises(Refusal, match=f"2: .*{re.escape(named)}"):
        REFUSED[named](trainer)
    assert trainer.train(**BATCH) == untouched.train(**BATCH)
    np.testing.assert_equal(trainer.read(), untouched.read())


def test_a_whole_step_does_not_drop_waiting_gradients(linear):
    trainer = Trainer(linear)
    trainer.accumulate(**BATCH)
    with pytest.raises(Refusal, match=r"2: .*waiting"):
        trainer.train(**BATCH)
    assert_close(trainer.read("gradients"), GRADIENT)


def test_every_function_refuses_a_null_handle():
    pattern = r"ortrain_status ortrain_(\w+)\((?:const )?ortrain_(model|trainer)\* \w+([^)]*)\)"
    functions = re.findall(pattern, HEADER)
    assert len(functions) >= 20
    room = (c_int64 * 8)()
    for function, handle, rest in functions:
        others = [
            room if "*" in declared else c_double(1) if "double" in declared else c_size_t(0)
            for declared in rest.split(",")[1:]
        ]
        with pytest.raises(Refusal, match=f"2: the {handle} is null"):
            call(function, None, *others)
    assert not any(room)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimiser": "sgd"}, "2: .*'optimiser'.*'optimizer'"),
        ({"epochs": 3}, "2: .*'epochs'"),
        ({"lr": "fast"}, "2: lr: 'fast'"),
        ({"freeze": "v"}, "2: .*'v'"),
        ({"provider": "abacus"}, "2: .*'abacus'"),
        ({"loss": "none"}, "2: .*no loss"),
    ],
)
def test_a_bad_option_is_named(linear, options, message):
    with pytest.raises(Refusal, match=message):
        Trainer(linear, **options)


def test_bytes_hold_a_whole_model_or_are_refused(tmp_path):
    w = normal(4, 2000)  # more than the parser copies
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 2000] y)", "y = MatMul(x, w)", w=w)
    data = (tmp_path / "model.onnx").read_bytes()
    np.testing.assert_equal(Trainer(data).read(shape=w.shape), w)
    for part, message in ((b"", "empty"), (data[:100], "truncated")):
        with pytest.raises(Refusal, match=f"2: .*in memory.*{message}"):
            Model(part)
    onnx.save(onnx.load_from_string(data), tmp_path / "split.onnx", save_as_external_data=True)
    with pytest.raises(Refusal, match=r"2: .*'w'.*external data"):
        Model((tmp_path / "split.onnx").read_bytes())


def test_a_model_outlives_its_file(tmp_path):
    path, wide = tmp_path / "model.onnx", normal(4, 4096)
    nodes = "h = MatMul(x, wide)  y = MatMul(h, last)"
    save_model(path, "(float[n, 4] x) => (float[n, 3] y)", nodes, wide=wide, last=normal(4096, 3))
    trainer = Trainer(path, freeze="wide")
    path.write_bytes(b"")
    trainer.accumulate(**BATCH)
    trainer("export_model", tmp_path / "out.onnx")
    np.testing.assert_equal(weights_of(tmp_path / "out.onnx")["wide"], wide)


def test_a_loss_that_is_not_finite_changes_nothing(noisy):
    trainer = Trainer(noisy)
    before = trainer.evaluate(**BATCH)
    assert np.isnan(trainer.train(x=np.full_like(X, 3e38), labels=CLASSES))
    assert (trainer.get("steps", c_int64), trainer.evaluate(**BATCH)) == (0, before)


def test_a_checkpoint_undoes_a_write_to_a_frozen_weight(linear, tmp_path):
    trainer = Trainer(linear, freeze="w")
    trainer("save_checkpoint", tmp_path / "saved")
    trainer.write(2 * W, name="w")
    trainer("load_checkpoint", tmp_path / "saved")
    np.testing.assert_equal(trainer.read(name="w", shape=W.shape), W)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_trains_on_threads_of_its_own(linear):
    def loss():
        return Trainer(linear, threads=2).train(x=np.tile(X, (20_000, 1)), labels=np.tile(CLASSES, 20_000))

    wanted = loss()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        os._exit(int(loss() != wanted))
    assert os.waitpid(child, 0)[1] == 0
