"""--new-head, --pool and --lora, against NumPy and onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from small_models import (
    assert_close,
    cross_entropy,
    integers,
    losses_in,
    normal,
    run_in_onnxruntime,
    slopes,
    weights_of,
)

X, LABELS = normal(6, 4), integers(3, 6)
W, B = normal(4, 7), normal(7)
WT = W.T.copy()
SGD = ["--data", "data.npz", "--batch-size", 6, "--optimizer", "sgd", "--lr", 0.5, "--metrics", "log.jsonl"]


def ints(*numbers):
    return np.array(numbers, "i8")


def save(folder, signature, nodes, weights, opset=18, functions="", **data):
    """model.onnx, with the shapes of all its values declared, and data.npz."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{imports}]> g {signature} {{ {nodes} }} {functions}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    np.savez(folder / "data.npz", **(data or {"x": X, "labels": LABELS}))


def save_body(folder, nodes, weights, outputs="float[n, 7] y", **options):
    """The nodes follow a first layer, whose result is h."""
    nodes = f"first = MatMul(x, body)  h = Tanh(first)  {nodes}"
    save(folder, f"(float[n, 4] x) => ({outputs})", nodes, {"body": normal(4, 4), **weights}, **options)


def first_output(path, **feeds):
    return next(iter(run_in_onnxruntime(path, **feeds).values()))


def train_twice(ortrain, folder, *flags):
    """Writes out.onnx after three steps. Returns its loss, as a fourth step gives it, and the notes."""
    notes = ortrain("run", "model.onnx", *SGD, *flags, "--steps", 3, "-o", "out.onnx").stderr
    ortrain("run", "model.onnx", *SGD, *flags, "--steps", 4, "-o", "more.onnx")
    losses = losses_in(folder / "log.jsonl")
    assert losses[-1] != pytest.approx(losses[0], rel=1e-3)
    return losses[-1], notes


PACKED = {"q": integers(256, 7, 1, 8).astype("u1"), "scales": np.full(7, 0.1, "f4")}
N_BITS = "com.microsoft.MatMulNBits<K=4, N=7, bits=4, block_size=16>"
QUANTIZED = {"q": (W * 30).astype("i1"), "scale": np.float32(1 / 30)}
MAPS = {"to_maps": ints(-1, 1, 2, 2), "k": normal(7, 1, 1, 1), "b": B}

HEADS = {
    "gemm": ("y = Gemm<transB=1, alpha=2.0, beta=0.5>(h, w, b)", {"w": WT, "b": B}),
    "matmul": ("y = MatMul(h, w)", {"w": W}),
    "matmul and add": ("t = Transpose(w)  z = MatMul(h, t)  y = Add(b, z)", {"w": WT, "b": B}),
    "softmax": ("z = Gemm(h, w, b)  y = Softmax(z)", {"w": W, "b": B[None]}),
    "halves": (
        "half = Cast<to=10>(h)  z = Gemm(half, w, b)  y = Cast<to=1>(z)",
        {"w": W.astype("f2"), "b": B.astype("f2")},
    ),
    "stored shape": (
        "z = MatMul(h, w)  r = Reshape(z, s)  y = Add(r, b)",
        {"w": W, "b": B, "s": ints(-1, 7)},
    ),
    "assembled shape": (
        "z = MatMul(h, w)  rows = Shape<end=1>(x)  seven = Constant<value_int=7>()  "
        "columns = Unsqueeze(seven, zero)  s = Concat<axis=0>(rows, columns)  y = Reshape(z, s)",
        {"w": W, "zero": ints(0)},
    ),
    "convolution": (
        "m = Reshape(h, to_maps)  c = Conv(m, k, b)  p = GlobalAveragePool(c)  y = Flatten(p)",
        MAPS,
    ),
    "convolution and add": (
        "m = Reshape(h, to_maps)  c = Conv(m, k)  column = Reshape(b, s)  a = Add(c, column)  "
        "p = GlobalAveragePool(a)  y = Flatten(p)",
        {**MAPS, "s": ints(1, 7, 1, 1)},
    ),
    "fused": ("z = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(h, w)  y = Add(z, b)", {"w": WT, "b": B}),
    "quantized": (
        "w = DequantizeLinear(q, scale)  z = MatMul(h, w)  levels = QuantizeLinear(z, scale)  "
        "y = DequantizeLinear(levels, scale)",
        QUANTIZED,
    ),
    "four bits": (f"y = {N_BITS}(h, q, scales)", PACKED),
}


@pytest.mark.parametrize("case", HEADS)
def test_a_new_head_replaces_the_last_layer(ortrain, tmp_path, case):
    save_body(tmp_path, *HEADS[case])
    loss, _ = train_twice(ortrain, tmp_path, "--new-head", 3)
    y = first_output(tmp_path / "out.onnx", x=X)
    assert y.shape == (6, 3)
    assert cross_entropy(np.log(y) if case == "softmax" else y, LABELS) == pytest.approx(
        loss, rel=3e-3 if case == "halves" else 1e-5
    )

    graph = onnx.load(tmp_path / "out.onnx").graph
    assert graph.output[0].type.tensor_type.shape.dim[1].dim_value == 3
    assert not any(7 in tensor.dims for tensor in graph.initializer)
    assert not np.array_equal(weights_of(tmp_path / "out.onnx")["body"], normal(4, 4))


def test_a_head_starts_as_pytorchs_does_and_keeps_its_names(ortrain, tmp_path):
    save_body(tmp_path, *HEADS["gemm"])
    for seed in (0, 1):
        ortrain(
            "run",
            "model.onnx",
            "--data",
            "data.npz",
            "--new-head",
            500,
            "--lr",
            0,
            "--seed",
            seed,
            "-o",
            seed,
        )
    weights = weights_of(tmp_path / "0")
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes()
    assert weights["w"].shape == (500, 4)
    for values in (weights["w"], weights["b"]):  # uniform within 1 / sqrt(4)
        assert 0.49 < values.max() <= 0.5
        assert -0.5 <= values.min() < -0.49
        assert values.std() == pytest.approx(0.5 / np.sqrt(3), rel=0.06)
    assert_close(
        first_output(tmp_path / "0", x=X), np.tanh(X @ weights["body"]) @ weights["w"].T + weights["b"]
    )


def test_a_new_head_is_trained_when_all_else_is_frozen(ortrain, tmp_path):
    save_body(tmp_path, *HEADS["gemm"])
    train_twice(ortrain, tmp_path, "--new-head", 3, "--freeze", "*")
    assert np.array_equal(weights_of(tmp_path / "out.onnx")["body"], normal(4, 4))


def test_outputs_follow_a_new_head_or_go(ortrain, tmp_path):
    nodes = "z = Gemm(h, w, b)  p = Softmax(z)  best = ArgMax<axis=1>(p)  mixed = MatMul(p, wt)"
    outputs = "int64[n, 1] best, float[n, 4] mixed, float[n, 7] p, float[n, 4] h"
    save_body(tmp_path, nodes, {"w": W, "b": B, "wt": WT}, outputs)
    loss, notes = train_twice(ortrain, tmp_path, "--new-head", 3, "--target", "z")
    results = run_in_onnxruntime(tmp_path / "out.onnx", x=X)
    assert {name: value.shape[1] for name, value in results.items()} == {"z": 3, "best": 1, "p": 3, "h": 4}
    assert "left out: 'mixed'" in notes
    assert "wt" not in weights_of(tmp_path / "out.onnx")
    scores = json.loads(ortrain("eval", "out.onnx", "--data", "data.npz", "--json").stdout)
    assert scores["loss"] == pytest.approx(loss, rel=1e-5)


def test_a_head_in_a_function(ortrain, tmp_path):
    function = (
        '<domain: "local", opset_import: ["": 18]> Linear (a, w, b) => (c) { z = MatMul(a, w) c = Add(z, b) }'
    )
    save_body(tmp_path, "y = local.Linear(h, w, b)", {"w": W, "b": B}, functions=function)
    for flags in (["--new-head", 3], ["--lora", "w"]):
        loss, _ = train_twice(ortrain, tmp_path, *flags)
        assert cross_entropy(first_output(tmp_path / "out.onnx", x=X), LABELS) == pytest.approx(
            loss, rel=1e-5
        )


def test_a_head_whose_weights_are_inputs_too(ortrain, tmp_path):
    signature = "(float[n, 4] x, float[4, 7] w, float[7] b) => (float[n, 7] y)"
    save(tmp_path, signature, "y = Gemm(x, w, b)", {"w": W, "b": B}, opset=7)
    model = onnx.load(tmp_path / "model.onnx")
    model.ir_version = 3
    onnx.save(model, tmp_path / "model.onnx")
    for flags in ([], ["--pool", "mean"]):
        loss, _ = train_twice(ortrain, tmp_path, "--new-head", 3, *flags)
        assert cross_entropy(first_output(tmp_path / "out.onnx", x=X), LABELS) == pytest.approx(
            loss, rel=1e-5
        )


IDS = integers(7, 6, 5)
MASK = (np.arange(5) < ints(5, 3, 1, 4, 2, 0)[:, None]).astype("i8")


@pytest.mark.parametrize("opset", [7, 12, 18])
@pytest.mark.parametrize(("mode", "masked"), [("mean", True), ("mean", False), ("cls", True)])
def test_a_head_on_pooled_tokens(ortrain, tmp_path, mode, masked, opset):
    feeds = {"input_ids": IDS, **({"attention_mask": MASK} if masked else {})}
    signature = f"({', '.join(f'int64[n, t] {name}' for name in feeds)}) => (float[n, t, 4] hidden)"
    nodes = "e = Gather(table, input_ids)  hidden = Tanh(e)"
    save(tmp_path, signature, nodes, {"table": WT}, opset, **feeds, labels=LABELS)
    loss, _ = train_twice(ortrain, tmp_path, "--pool", mode, "--new-head", 3)

    weights = weights_of(tmp_path / "out.onnx")
    hidden = np.tanh(weights["table"][IDS])
    kept = (MASK if masked else np.ones_like(MASK))[..., None]
    pooled = hidden[:, 0] if mode == "cls" else (hidden * kept).sum(1) / np.maximum(kept.sum(1), 1)
    logits = pooled @ weights["classifier.weight"].T + weights["classifier.bias"]
    results = run_in_onnxruntime(tmp_path / "out.onnx", **feeds)
    assert list(results) == ["logits", "hidden"]
    assert_close(results["logits"], logits)
    assert cross_entropy(logits, LABELS) == pytest.approx(loss, rel=1e-5)
    ortrain("run", "out.onnx", *SGD)
    assert losses_in(tmp_path / "log.jsonl")[0] == pytest.approx(loss, rel=1e-5)


def test_a_head_on_feature_maps_that_are_no_output(ortrain, tmp_path):
    save_body(tmp_path, *HEADS["convolution"])
    loss, _ = train_twice(ortrain, tmp_path, "--pool", "mean", "--new-head", 3, "--target", "c")
    results = run_in_onnxruntime(tmp_path / "out.onnx", x=X)
    weights = weights_of(tmp_path / "out.onnx")
    assert_close(
        results["logits"], results["y"] @ weights["classifier.weight"].T + weights["classifier.bias"]
    )
    assert cross_entropy(results["logits"], LABELS) == pytest.approx(loss, rel=1e-5)


MERGED = {
    "matmul": HEADS["matmul"],
    "conv1d": ("y = Gemm(h, w, b)", {"w": W, "b": B}),
    "gemm": HEADS["gemm"],
    "transposed input": ("t = Transpose(h)  y = Gemm<transA=1>(t, w, b)", {"w": W, "b": B}),
    "on the left": ("z = Gemm<transA=1, transB=1>(w, h)  y = Transpose(z)", {"w": W}),
    "prepared": (
        "i = Identity(w)  c = Cast<to=1>(i)  t = Transpose(c)  y = MatMul(h, t)",
        {"w": WT.astype("f8")},
    ),
    "halves": HEADS["halves"],
    "read twice": ("u = MatMul(h, w)  v = MatMul(x, w)  y = Add(u, v)", {"w": W}),
    "fused matmul": (
        "t = Transpose(h)  y = com.microsoft.FusedMatMul<transA=1, transB=1, alpha=0.5>(t, w)",
        {"w": WT},
    ),
    "fused gemm": ('y = com.microsoft.FusedGemm<activation="Tanh", beta=0.5>(h, w, b)', {"w": W, "b": B}),
    "in branches": (
        "y = If<then_branch=yes () => (float[n, 7] u) { u = MatMul(h, w) }, "
        "else_branch=no () => (float[n, 7] v) { v = MatMul(x, w) }>(choice)",
        {"w": W, "choice": np.array(True)},
    ),
}


@pytest.mark.parametrize("case", MERGED)
def test_an_adapter_is_merged_into_a_float_weight(ortrain, tmp_path, case):
    save_body(tmp_path, *MERGED[case])
    loss, _ = train_twice(ortrain, tmp_path, "--lora", "w", "--lora-rank", 2, "--lora-alpha", 3)
    y = first_output(tmp_path / "out.onnx", x=X)
    assert cross_entropy(y, LABELS) == pytest.approx(loss, rel=3e-3 if case == "halves" else 1e-5)

    before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node == onnx.load(tmp_path / "model.onnx").graph.node
    assert [name for name in after if not np.array_equal(before[name], after[name])] == ["w"]
    assert (
        np.linalg.matrix_rank(after["w"].astype("f8") - before["w"], tol=5e-3 if case == "halves" else 1e-5)
        == 2
    )


KEPT = {
    # Before a plain product, onnxruntime would fuse the DequantizeLinear and round the activations too.
    "dequantized": (
        "w = DequantizeLinear(q, scale)  y = Gemm<transB=1>(h, w)",
        {**QUANTIZED, "q": QUANTIZED["q"].T.copy()},
        "quantized",
    ),
    "four bits": (*HEADS["four bits"], "quantized"),
    "tied": (
        "rows = Gather(q, picks)  u = Add(h, rows)  t = Transpose(q)  y = MatMul(u, t)",
        {"q": WT, "picks": ints(2)},
        "tied",
    ),
}


@pytest.mark.parametrize("case", KEPT)
def test_an_adapter_that_cannot_be_merged_stays_as_nodes(ortrain, tmp_path, case):
    nodes, weights, why = KEPT[case]
    save_body(tmp_path, nodes, weights)
    loss, notes = train_twice(ortrain, tmp_path, "--lora", "*", "--lora-alpha", 4)
    assert cross_entropy(first_output(tmp_path / "out.onnx", x=X), LABELS) == pytest.approx(loss, rel=1e-5)
    assert why in notes
    assert "as nodes" in notes
    after = weights_of(tmp_path / "out.onnx")
    assert np.array_equal(after["q"], weights["q"])
    assert set(after) == {"body", *weights, "q.lora_A", "q.lora_B"}

    ortrain("run", "out.onnx", *SGD, "--lora", "*", "-o", "again.onnx")
    assert losses_in(tmp_path / "log.jsonl")[0] == pytest.approx(loss, rel=1e-5)
    assert cross_entropy(first_output(tmp_path / "again.onnx", x=X), LABELS) < loss


@pytest.mark.parametrize("home", ["file", "side file", "node"])
def test_a_large_weight_is_merged_in_pieces(ortrain, tmp_path, home):
    wide = normal(777, 1001) / 30  # its rows end neither with a page nor with a piece
    x = normal(6, 1001)
    save(
        tmp_path,
        "(float[n, 1001] x) => (float[n, 777] y)",
        "y = Gemm<transB=1>(x, w)",
        {"w": wide},
        x=x,
        labels=LABELS,
    )
    model = onnx.load(tmp_path / "model.onnx")
    if home == "node":
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=home == "side file")
    ortrain("build-grad", "model.onnx", "--lora", "w")
    model = onnx.load(tmp_path / "model.train.onnx")
    (b,) = (tensor for tensor in model.graph.initializer if tensor.name == "w.lora_B")
    b.CopyFrom(numpy_helper.from_array(normal(8, 777), b.name))
    onnx.save(model, tmp_path / "model.train.onnx", save_as_external_data=home == "side file")

    ortrain("run", "model.train.onnx", "--data", "data.npz", "--lr", 0, "-o", "out.onnx")
    a = weights_of(tmp_path / "model.train.onnx")["w.lora_A"]
    merged = first_output(tmp_path / "out.onnx", x=np.eye(1001, dtype="f4"))
    assert_close(merged, wide.T + a.astype("f8") @ normal(8, 777))


def test_the_steps_are_those_of_the_formula(ortrain, tmp_path):
    save_body(tmp_path, *HEADS["gemm"])
    flags = ["--lora", "body", "--lora-rank", 2, "--lora-alpha", 6, "--new-head", 3]
    ortrain("build-grad", "model.onnx", *flags)
    outputs = run_in_onnxruntime(tmp_path / "model.train.onnx", x=X, labels=LABELS)
    start = weights_of(tmp_path / "model.train.onnx")
    values = {name: start[name] for name in ("body.lora_A", "body.lora_B", "w", "b")}
    assert set(outputs) == {"loss", *(f"{name}_grad" for name in values)}
    assert not start["body.lora_B"].any()
    assert 0 < abs(start["body.lora_A"]).max() <= 0.5

    def loss_of(values):
        a, b, w, bias = values.values()
        return cross_entropy(np.tanh(X @ start["body"] + X @ a @ b * 3) @ w.T + bias, LABELS)

    assert outputs["loss"] == pytest.approx(loss_of(values), rel=1e-5)
    for _ in range(3):
        values = {
            name: value
            - 0.5 * slopes(lambda point, name=name, rest=values: loss_of({**rest, name: point}), value)
            for name, value in values.items()
        }
    ortrain("run", "model.onnx", *SGD, *flags, "--steps", 3, "-o", "direct.onnx")
    ortrain("run", "model.train.onnx", *SGD, "--steps", 3, "-o", "recorded.onnx")
    assert (tmp_path / "direct.onnx").read_bytes() == (tmp_path / "recorded.onnx").read_bytes()
    trained = weights_of(tmp_path / "direct.onnx")
    assert_close(trained["body"], start["body"] + values["body.lora_A"] @ values["body.lora_B"] * 3)
    assert_close(trained["w"], values["w"])
    ortrain("check-grad", "model.train.onnx")


def test_a_new_head_on_a_training_graph_is_fresh(ortrain, tmp_path):
    save_body(tmp_path, *HEADS["gemm"])
    ortrain("build-grad", "model.onnx")
    for name in ("model", "model.train"):
        ortrain("run", f"{name}.onnx", *SGD, "--new-head", 7, "-o", name)
    assert (tmp_path / "model").read_bytes() == (tmp_path / "model.train").read_bytes()


def save_named_layers(folder):
    """As TorchScript's exporter leaves them: two weights have made-up names, and one its own."""
    nodes = "q = MatMul(x, val_1)  v = MatMul(q, val_2)  y = Gemm<transB=1>(v, w, b)"
    weights = {"val_1": normal(4, 5), "val_2": normal(5, 4), "w": WT, "b": B}
    save(folder, "(float[n, 4] x) => (float[n, 7] y)", nodes, weights)
    model = onnx.load(folder / "model.onnx")
    for node, module in zip(model.graph.node, ("block/q_proj", "block/v_proj", "score"), strict=True):
        node.name = f"/{module}/{node.op_type}"
    onnx.save(model, folder / "model.onnx")


def test_lora_freezes_all_but_adapters_the_head_and_what_is_named(ortrain, tmp_path):
    save_named_layers(tmp_path)
    ortrain("build-grad", "model.onnx", "--lora", "*q_proj*", "--train", "*v_proj*", "--new-head", 3)
    outputs = {output.name for output in onnx.load(tmp_path / "model.train.onnx").graph.output}
    trained = ("block.q_proj.lora_A", "block.q_proj.lora_B", "val_2", "w", "b")
    assert outputs == {"loss", *(f"{name}_grad" for name in trained)}
    listing = ortrain("inspect", "model.train.onnx").stdout
    assert "block.q_proj.lora_A" in listing
    assert "by --lora" in listing
    assert "of the new head" in listing


def test_a_peft_adapter_holds_what_was_merged(ortrain, tmp_path):
    save_named_layers(tmp_path)
    flags = ["--lora", "*_proj*", "--lora-rank", 2, "--lora-alpha", 6, "--new-head", 3]
    ortrain("run", "model.onnx", *SGD, *flags, "--steps", 3, "--save-adapter", "adapter", "-o", "out.onnx")
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["peft_type"], config["r"], config["lora_alpha"]) == ("LORA", 2, 6)
    assert config["target_modules"] == ["block.q_proj", "block.v_proj"]
    assert config["modules_to_save"] == ["score"]

    saved = safetensors.numpy.load_file(tmp_path / "adapter/adapter_model.safetensors")
    before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "out.onnx")
    for module, name in zip(config["target_modules"], ("val_1", "val_2"), strict=True):
        a, b = (saved.pop(f"base_model.model.{module}.lora_{factor}.weight") for factor in "AB")
        assert b.any()
        assert_close(after[name], before[name] + 3 * (b @ a).T)
    assert np.array_equal(saved.pop("base_model.model.score.weight"), after["w"])
    assert np.array_equal(saved.pop("base_model.model.score.bias"), after["b"])
    assert not saved
    assert {path.name for path in (tmp_path / "adapter").glob("*onnx*")} == {
        "adapter.onnx_adapter",
        "adapter.base.onnx",
    }


@pytest.mark.parametrize("more", ["", "--new-head 3", "--train *v_proj*"])
def test_onnxruntime_loads_an_adapter_at_run_time(ortrain, tmp_path, more):
    save_named_layers(tmp_path)
    flags = [*SGD, "--lora", "*q_proj*", "--lora-rank", 2, *more.split(), "--steps", 3]
    ortrain(
        "run", "model.onnx", *flags, "--lora-alpha", 6, "--save-adapter", "a.onnx_adapter", "-o", "a.onnx"
    )
    ortrain(
        "run", "model.onnx", *flags, "--lora-alpha", 1, "--save-adapter", "b.onnx_adapter", "-o", "b.onnx"
    )

    def answer(model, options=None):
        session = onnxruntime.InferenceSession(tmp_path / model)
        return session.run(None, {"x": np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)}, options)[0]

    for name in "ab":
        adapter, options = onnxruntime.LoraAdapter(), onnxruntime.RunOptions()
        adapter.Load(str(tmp_path / f"{name}.onnx_adapter"))
        options.add_active_adapter(adapter)
        assert_close(answer("a.base.onnx", options), answer(f"{name}.onnx"))
    assert not np.allclose(answer("a.onnx"), answer("a.base.onnx"))
    if "--new-head" not in more:
        assert_close(answer("a.base.onnx"), answer("model.onnx"))


def save_modules(folder, first, second, head):
    """Three linear layers, whose weights have PyTorch's names."""
    nodes = "q = Gemm<transB=1>(x, w0)  v = Gemm<transB=1>(q, w1, b1)  y = Gemm<transB=1>(v, w2, b2)"
    weights = {"w0": normal(5, 4), "w1": normal(4, 5), "b1": normal(4), "w2": WT, "b2": B}
    save(folder, "(float[n, 4] x) => (float[n, 7] y)", nodes, weights)
    model = onnx.load(folder / "model.onnx")
    names = [first, f"{second}.weight", f"{second}.bias", f"{head}.weight", f"{head}.bias"]
    renamed = dict(zip(weights, names, strict=True))
    for tensor in model.graph.initializer:
        tensor.name = renamed[tensor.name]
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    onnx.save(model, folder / "model.onnx")


def test_an_adapter_holds_the_modules_that_peft_takes_for_the_head(ortrain, tmp_path):
    save_modules(tmp_path, "q_lin.weight", "pre_classifier", "classifier")
    ortrain("run", "model.onnx", *SGD, "--lora", "q_lin*", "--new-head", 3, "--save-adapter", "adapter")
    saved = safetensors.numpy.load_file(tmp_path / "adapter/adapter_model.safetensors")
    for name in ("pre_classifier.weight", "pre_classifier.bias"):
        assert np.array_equal(saved[f"base_model.model.{name}"], weights_of(tmp_path / "model.onnx")[name])


def test_an_adapter_that_peft_would_never_call_is_refused(ortrain, tmp_path):
    save_modules(tmp_path, "attn.in_proj_weight", "attn.out_proj", "score")
    done = ortrain("run", "model.onnx", *SGD, "--lora", "*out_proj*", "--save-adapter", "adapter", status=2)
    assert "'attn.out_proj', which nn.MultiheadAttention does not call" in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"), [("", "add --lora"), ("--lora *q_proj* --train *v_proj*", "--train also trains")]
)
def test_an_adapter_that_would_miss_weights_is_refused_before_training(ortrain, tmp_path, flags, message):
    save_named_layers(tmp_path)
    done = ortrain("run", "model.onnx", *SGD, *flags.split(), "--save-adapter", "adapter", status=2)
    assert message in done.stderr
    assert not (tmp_path / "model.trained.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--new-head 3", "add --pool mean"),
        ("--new-head 3 --target squeezed", "add --target 'one'"),
        ("--new-head 3 --pool mean --target squeezed", "fixed number of features"),
        ("--new-head 3 --loss-output y", "own loss"),
        ("--new-head 3 --target z --target y", "one head"),
        ("--new-head 99999999999", "from 1 to"),
        ("--pool mean", "add --new-head"),
        ("--lora bodu", "did you mean 'body'"),
        ("--lora b", "no weight of a MatMul"),
        ("--lora-rank 4", "with --lora"),
    ],
)
def test_an_edit_that_cannot_be_made_says_what_to_do(ortrain, tmp_path, flags, message):
    nodes = "z = Gemm(h, w, b)  y = Tanh(z)  one = MatMul(h, v)  squeezed = Squeeze(one, last)"
    save_body(tmp_path, nodes, {"w": W, "b": B, "v": normal(4, 1), "last": ints(1)})
    assert message in ortrain("plan", "model.onnx", *flags.split(), status=2).stderr
