"""Work that a run leaves out. Losses are held to onnxruntime, and weights to a run that does it all."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from safetensors.numpy import load_file
from small_models import (
    assert_close,
    assert_same_weights,
    cross_entropy,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    save_model,
    wait_for_steps,
    weights_of,
)
from task_checks import TOKENS, WORDS, json_of, on_ranks, save_table, save_tokenizer, sentences

SGD = ["--optimizer", "sgd", "--lr", 0.1]
VOCABULARY_SIZE = len(WORDS)


def save_transformer(folder, ending, causal=False, words=VOCABULARY_SIZE):
    """One layer with two heads. `ending` makes `logits` of its output `h`, and of `mask`, [n, t, 1]."""
    split = " ".join(
        f"{x}0 = MatMul(e, w{x}) {x}1 = Reshape({x}0, apart) {x} = Transpose<perm = {order}>({x}1)"
        for x, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    nodes = f"""
        zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()
        two = Constant<value_ints = [2]>()
        apart = Constant<value_ints = [0, 0, 2, 4]>()  joined = Constant<value_ints = [0, 0, 8]>()
        length = Shape<start = 1>(input_ids)  places = Slice(positions, zero, length)
        tokens = Gather(table, input_ids)  e = Add(tokens, places)  {split}
        real = Cast<to = 1>(attention_mask)  mask = Unsqueeze(real, two)  keys = Unsqueeze(real, one)
        square = Concat<axis = 0>(length, length)  every = Expand(keys, square)
        seen = {"Trilu<upper = 0>" if causal else "Identity"}(every)
        unit = Constant<value_float = 1.0>()  far = Constant<value_float = -1e9>()
        hidden = Sub(unit, seen)  flat = Mul(hidden, far)  bias = Unsqueeze(flat, one)
        dots = MatMul(q, k)  scores = Add(dots, bias)  p = Softmax(scores)  mixed = MatMul(p, v)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)  a = Reshape(back, joined)  r = Add(a, e)
        f = MatMul(r, wf)  h = Tanh(f)  {ending}"""
    classes = words if causal else 3
    shapes = {"table": (words, 8), "positions": (64, 8), "head": (8, classes)}
    shapes |= {f"w{x}": (8, 8) for x in "qkvf"}
    weights = {name: 0.4 * normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}
    output = f"float[n, t, {classes}]" if causal else "float[n, 3]"
    save_model(folder / "model.onnx", f"({TOKENS}) => ({output} logits)", nodes, **weights)
    save_tokenizer(folder)


MEAN = """kept = Mul(h, mask)  sum = ReduceSum<keepdims = 0>(kept, one)
    count = ReduceSum<keepdims = 0>(mask, one)
    pooled = Div(sum, count)  logits = MatMul(pooled, head)"""
UNMASKED = "pooled = ReduceMean<keepdims = 0>(h, one)  logits = MatMul(pooled, head)"
EACH = "logits = MatMul(h, head)"


def padded(examples=12, length=20, words=VOCABULARY_SIZE):
    mask = (np.arange(length) < 2 + integers(length // 2, examples, 1)).astype("i8")
    return {"input_ids": (2 + integers(words - 2, examples, length)) * mask, "attention_mask": mask}


def has_buffer(ortrain, prefix, *arguments):
    return any(each["name"].startswith(prefix) for each in json_of(ortrain, "plan", *arguments)["buffers"])


def assert_trains_as_padded(ortrain, folder, *job, run=None):
    """The reference provider packs nothing."""
    (run or ortrain)("run", "model.onnx", *job, *SGD, "--metrics", "log.jsonl", "-o", "packed.onnx")
    ortrain("run", "model.onnx", *job, *SGD, "--provider", "reference", "-o", "padded.onnx")
    assert_same_weights(folder / "packed.onnx", folder / "padded.onnx", 2e-6)


@pytest.mark.parametrize(("ending", "packs"), [(MEAN, True), (UNMASKED, False)])
def test_padding_is_left_out_only_where_it_does_not_matter(ending, packs, ortrain, tmp_path):
    save_transformer(tmp_path, ending)
    batch, labels = padded(), integers(3, 12)
    np.savez(tmp_path / "data.npz", **batch, labels=labels)
    job = ["--data", "data.npz", "--epochs", 3]
    assert has_buffer(ortrain, "ortrain.tokens", "model.onnx", *job) == packs
    assert_trains_as_padded(ortrain, tmp_path, *job)
    loss = cross_entropy(run_in_onnxruntime(tmp_path / "model.onnx", **batch)["logits"], labels)
    assert_close(losses_in(tmp_path / "log.jsonl")[0], loss)
    assert_close(json_of(ortrain, "eval", "model.onnx", "--data", "data.npz")["loss"], loss)


@pytest.mark.parametrize("division", [[], ["--accumulate", 3], "ranks"])
def test_a_shared_prefix_counts_once_for_each_example(division, ortrain, tmp_path):
    save_transformer(tmp_path, EACH, causal=True)
    ids = 2 + integers(len(WORDS) - 2, 12, 20)
    ids[:, :14] = ids[0, :14]
    np.savez(tmp_path / "data.npz", input_ids=ids, attention_mask=np.ones_like(ids))
    job = ["--data", "data.npz", "--loss", "causal-lm", "--epochs", 2]
    run = on_ranks(2, tmp_path) if division == "ranks" else None
    job += [] if run else division
    assert has_buffer(ortrain, "ortrain.tokens", "model.onnx", *job)
    assert_trains_as_padded(ortrain, tmp_path, *job, run=run)
    logits = run_in_onnxruntime(tmp_path / "model.onnx", input_ids=ids, attention_mask=np.ones_like(ids))
    loss = cross_entropy(logits["logits"][:, :-1], ids[:, 1:])
    assert_close(losses_in(tmp_path / "log.jsonl")[0], loss)


def engines(ortrain, monkeypatch):
    """Those that this processor runs, from the message for one that it does not."""
    monkeypatch.setenv("ORTRAIN_GEMM_ENGINE", "none")
    refusal = ortrain("plan", "model.onnx", "--precision", "bf16", "--data", "data.npz", status=2).stderr
    return refusal.strip().split("one of: ")[1].split(", ")


def test_every_bf16_engine_takes_packed_tokens(ortrain, tmp_path, monkeypatch):
    save_transformer(tmp_path, EACH, causal=True)
    batch = padded(length=60)
    batch["input_ids"][:, :9], batch["attention_mask"][:, :9] = batch["input_ids"][0, 0], 1
    np.savez(
        tmp_path / "data.npz", **batch, labels=np.where(batch["attention_mask"], batch["input_ids"], -100)
    )
    job = ["run", "model.onnx", "--data", "data.npz", "--loss", "causal-lm", *SGD, "-o"]
    ortrain(*job, "exact.onnx", "--provider", "reference")
    start, exact = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "exact.onnx")
    for engine in engines(ortrain, monkeypatch):
        monkeypatch.setenv("ORTRAIN_GEMM_ENGINE", engine)
        ortrain(*job, "rounded.onnx", "--precision", "bf16")
        for name, got in weights_of(tmp_path / "rounded.onnx").items():
            error, change = (np.linalg.norm(each - exact[name]) for each in (got, start[name]))
            assert error < 0.03 * change, (engine, name)


def test_a_long_run_says_once_that_bf16_would_be_faster(binary, ortrain, tmp_path, monkeypatch):
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 256] x) => (float[n, 256] y)",
        "y = MatMul(x, w)",
        w=normal(256, 256),
    )
    np.savez(tmp_path / "data.npz", x=normal(2, 256), labels=integers(256, 2))
    fast = [
        name
        for name in engines(ortrain, monkeypatch)
        if re.fullmatch("amx-bf16|avx512-bf16|avx.*-vnni", name)
    ]
    for engine, times in [("float32", 0), *((name, 1) for name in fast[:1])]:
        monkeypatch.setenv("ORTRAIN_GEMM_ENGINE", engine)
        words = f"run model.onnx --batch-size 256 --lr 0 --steps 1000000000 --metrics {engine}".split()
        with subprocess.Popen([binary, *words], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            wait_for_steps(tmp_path / engine, 6, process)
            process.terminate()
            assert process.communicate()[1].count("--precision bf16") == times


@pytest.fixture
def texts(tmp_path):
    save_transformer(tmp_path, MEAN)
    save_table(tmp_path / "data.csv", text=sentences(90, 0, longest=60), label=integers(3, 90))
    return ["--data", "data.csv", "--batch-size", 4]


def test_texts_of_all_lengths_train_as_they_do_in_their_buckets(texts, ortrain, tmp_path):
    assert has_buffer(ortrain, "ortrain.tokens", "model.onnx", *texts)
    assert_trains_as_padded(ortrain, tmp_path, *texts)


def test_frozen_layers_run_once_with_the_same_result(texts, ortrain, tmp_path):
    job = ["model.onnx", *texts, "--train", "head", "--val-split", 0.2, *SGD]
    once = ortrain("run", *job, "--epochs", 3, "--json", "-o", "once.onnx")
    assert "running the frozen layers once" in once.stderr
    ortrain("run", *job, "--epochs", 2, "--checkpoint", "kept", "-o", "kept.onnx")

    # An epoch has 18 steps, and a run of less than two takes no shortcut.
    each = ortrain("run", *job, "--steps", 35, "--checkpoint", "each", "--json", "-o", "each.onnx")
    assert "frozen layers" not in each.stderr
    assert_close(*(json.loads(run.stdout)["eval_before"]["loss"] for run in (once, each)))
    ortrain("run", *job, "--epochs", 2, "--checkpoint", "each", "--resume", "-o", "each.onnx")
    assert_same_weights(tmp_path / "kept.onnx", tmp_path / "each.onnx", 2e-6)

    ortrain("run", *job, "--epochs", 3, "--checkpoint", "kept", "--resume", "-o", "resumed.onnx")
    assert_same_weights(tmp_path / "resumed.onnx", tmp_path / "once.onnx")


def test_frozen_layers_give_way_to_the_budget(ortrain, tmp_path):
    nodes = "h = MatMul(x, wide)  g = Tanh(h)  y = MatMul(g, head)"
    weights = {"wide": normal(4, 2048), "head": normal(2048, 3)}
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=normal(4096, 4), labels=integers(3, 4096))
    job = ["plan", "model.onnx", "--data", "data.npz", "--train", "head"]
    plain = json_of(ortrain, *job)["total_bytes"]
    assert json_of(ortrain, *job, "--epochs", 2)["total_bytes"] > plain + 4096 * 2000 * 4
    assert json_of(ortrain, *job, "--epochs", 2, "--max-memory", plain + 2**20)["total_bytes"] == plain


def test_a_nan_from_frozen_layers_names_them(ortrain, tmp_path):
    nodes = "h = MatMul(x, wide)  [root] g = Sqrt(h)  y = MatMul(g, head)"
    weights = {"wide": normal(4, 64), "head": normal(64, 3)}
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=normal(8, 4), labels=integers(3, 8))
    job = ["model.onnx", "--data", "data.npz", "--train", "head", "--epochs", 4]
    assert "the frozen layers up to node 'root' gave NaN" in ortrain("run", *job, status=1).stderr


def test_dropout_before_a_layer_keeps_it_running(ortrain, tmp_path):
    nodes = """ratio = Constant<value_float = 0.5>()  on = Constant<value = bool {1}>()
        d = Dropout(x, ratio, on)  h = MatMul(d, wide)  y = MatMul(h, head)"""
    weights = {"wide": normal(4, 64), "head": normal(64, 3)}
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, **weights)
    np.savez(tmp_path / "data.npz", x=normal(8, 4), labels=integers(3, 8))
    job = ["model.onnx", "--data", "data.npz", "--train", "head", "--epochs", 4]
    assert not has_buffer(ortrain, "ortrain.frozen", *job)


ROWS = 40_000


@pytest.fixture
def vocabulary(tmp_path):
    """Two data sets that name a few rows each of a large table."""
    save_transformer(tmp_path, MEAN, words=ROWS)
    batch = padded(words=ROWS)
    np.savez(tmp_path / "data.npz", **batch, labels=integers(3, 12))
    batch["input_ids"] = batch["input_ids"] // 2
    np.savez(tmp_path / "other.npz", **batch, labels=integers(3, 12))
    return ["model.onnx", "--batch-size", 4, "--lr", 0.01, "--weight-decay", 0.5]


def optimizer_bytes(ortrain, *arguments):
    buffers = json_of(ortrain, "plan", *arguments)["buffers"]
    return sum(each["size"] for each in buffers if each["kind"] == "optimizer_state")


@pytest.mark.parametrize("flags", [[], ["--accumulate", 2], ["--clip-norm", 0.1]])
def test_rows_that_the_data_never_names_only_decay(flags, vocabulary, ortrain, tmp_path):
    job = [*vocabulary, "--data", "data.npz", "--epochs", 2, *flags]
    assert optimizer_bytes(ortrain, *job) < ROWS
    ortrain("run", *job, "--checkpoint", "some", "-o", "some.onnx")
    ortrain("run", *job, "--checkpoint", "all", "--shard-optimizer", "-o", "all.onnx")
    assert optimizer_bytes(ortrain, *job, "--shard-optimizer") > ROWS * 64
    assert_same_weights(tmp_path / "some.onnx", tmp_path / "all.onnx", 1e-5)

    unnamed = np.setdiff1d(range(ROWS), np.load(tmp_path / "data.npz")["input_ids"])
    before, after = (weights_of(tmp_path / name)["table"][unnamed] for name in ("model.onnx", "some.onnx"))
    assert_close(after, before * (1 - 0.01 * 0.5) ** 6)
    some, whole = (load_file(next((tmp_path / name).glob("*.safetensors"))) for name in ("some", "all"))
    assert_close(some["exp_avg/table"], whole["exp_avg/table"])


@pytest.mark.parametrize("start", [[], ["--init-from", "first"]])
def test_a_run_with_unnamed_rows_resumes_exactly(start, vocabulary, ortrain, tmp_path):
    ortrain("run", *vocabulary, "--data", "other.npz", "--checkpoint", "first", "-o", "first.onnx")
    job = ["run", *vocabulary, "--data", "data.npz"]
    ortrain(*job, *start, "--epochs", 2, "-o", "whole.onnx")
    ortrain(*job, *start, "--checkpoint", "saved", "-o", "half.onnx")
    ortrain(*job, "--checkpoint", "saved", "--resume", "--epochs", 2, "-o", "resumed.onnx")
    assert_same_weights(tmp_path / "resumed.onnx", tmp_path / "whole.onnx")


@pytest.fixture
def regression(tmp_path):
    """Its features differ a hundredfold in size, and so do the moments within a block."""
    x = normal(256, 96) * np.logspace(-1, 1, 96, dtype="f4")
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 96] x) => (float[n, 64] y)",
        "y = MatMul(x, w)",
        w=normal(96, 64) / 9,
    )
    np.savez(tmp_path / "data.npz", x=x, labels=x @ normal(96, 64, seed=1) / 9)
    return ["model.onnx", "--data", "data.npz", "--loss", "mse", "--batch-size", 256, "--lr", 1e-3]


def test_8_bit_moments_follow_adam(regression, ortrain, tmp_path):
    assert optimizer_bytes(ortrain, *regression, "--optimizer-bits", 8) < 0.26 * optimizer_bytes(
        ortrain, *regression
    )
    ortrain(
        "run", *regression, "--optimizer-bits", 8, "--optimizer", "adam", "--steps", 200, "-o", "out.onnx"
    )
    x, labels = np.load(tmp_path / "data.npz").values()
    w = start = weights_of(tmp_path / "model.onnx")["w"].astype("f8")
    mean = mean_square = 0
    for step in range(1, 201):
        gradient = 2 * x.T @ (x @ w - labels) / labels.size
        mean, mean_square = 0.9 * mean + 0.1 * gradient, 0.999 * mean_square + 0.001 * gradient**2
        w = w - 1e-3 * mean / (1 - 0.9**step) / (np.sqrt(mean_square / (1 - 0.999**step)) + 1e-8)
    assert np.linalg.norm(weights_of(tmp_path / "out.onnx")["w"] - w) < 0.05 * np.linalg.norm(w - start)


def test_8_bit_moments_resume_exactly_and_only_as_8_bits(regression, ortrain, tmp_path):
    job = ["run", *regression, "--optimizer-bits", 8]
    ortrain(*job, "--steps", 9, "-o", "whole.onnx")
    ortrain(*job, "--steps", 4, "--checkpoint", "saved", "-o", "half.onnx")
    other = ["run", *regression, "--steps", 9, "-o", "other.onnx"]
    assert "--optimizer-bits" in ortrain(*other, "--checkpoint", "saved", "--resume", status=2).stderr
    assert "optimizer state" not in ortrain(*other, "--init-from", "saved").stderr
    ortrain(*job, "--steps", 9, "--checkpoint", "saved", "--resume", "-o", "resumed.onnx")
    assert_same_weights(tmp_path / "resumed.onnx", tmp_path / "whole.onnx")


@pytest.mark.parametrize("flags", [[16], [8, "--optimizer", "sgd"], [8, "--shard-optimizer"]])
def test_8_bit_moments_name_what_they_cannot_go_with(flags, regression, ortrain):
    assert "--optimizer-bits" in ortrain("run", *regression, "--optimizer-bits", *flags, status=2).stderr


def test_a_stored_8_bit_checkpoint_resumes_as_its_format_says(ortrain, tmp_path):
    shutil.copytree(ROOT / "testdata/version2/8-bit", tmp_path, dirs_exist_ok=True)
    saved = load_file(tmp_path / "saved/checkpoint.safetensors")
    flags = "--data data.npz --loss mse --optimizer adam --optimizer-bits 8 --lr 0.01 --checkpoint saved"
    ortrain("run", "model.onnx", *flags.split(), "--resume", "--steps", 4, "-o", "out.onnx")

    w, ratio = saved["weights/w"], saved["ratio_8bit/w"].astype("f8")
    root = (saved["scale_8bit/w"] * (saved["root_8bit/w"] / 255) ** 2).reshape(w.shape)
    mean = root * (ratio * abs(ratio) / 127**2).reshape(w.shape) * 0.1 / np.sqrt(0.001 * (1 - 0.81 / 0.999))
    x, labels = np.load(tmp_path / "data.npz").values()
    gradient = 2 * x.T @ (x @ w - labels) / labels.size
    mean, mean_square = 0.9 * mean + 0.1 * gradient, 0.999 * root**2 + 0.001 * gradient**2
    change = 0.01 * mean / (1 - 0.9**4) / (np.sqrt(mean_square / (1 - 0.999**4)) + 1e-8)
    assert_close(weights_of(tmp_path / "out.onnx")["w"], w - change)


def test_a_budget_that_recomputation_meets_keeps_the_tokens_packed(ortrain, tmp_path):
    layers = "  ".join(f"f{i} = MatMul(h{i or ''}, wf)  h{i + 1} = Tanh(f{i})" for i in range(12))
    save_transformer(tmp_path, layers + "  " + MEAN.replace("Mul(h,", "Mul(h12,"))
    np.savez(tmp_path / "data.npz", **padded(512, 60), labels=integers(3, 512))
    job = ["--data", "data.npz", "--batch-size", 512]
    free = json_of(ortrain, "plan", "model.onnx", *job, *SGD)
    job += ["--max-memory", free["total_bytes"] - free["arena_bytes"] // 10]
    assert "recomputes" in ortrain("plan", "model.onnx", *job, *SGD).stderr
    assert has_buffer(ortrain, "ortrain.tokens", "model.onnx", *job, *SGD)
    assert_trains_as_padded(ortrain, tmp_path, *job)
