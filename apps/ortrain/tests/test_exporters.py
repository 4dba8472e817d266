"""The habits of real exporters, each on a small graph. docs/models.md says what ortrain does about them."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
from exported import (
    LINEAR,
    PAIRS,
    TOKENS,
    WEIGHTS,
    Trained,
    assert_moves,
    changes,
    check_step,
    constant_node,
    cross_entropy,
    expected_step,
    log_softmax,
    model_of,
    next_token_loss,
    noise,
    stored_in,
    training_session,
    without_values,
)
from onnx import helper
from operator_checks import session_for


@pytest.fixture
def check(ortrain, tmp_path):
    return partial(check_step, ortrain, tmp_path)


@pytest.fixture
def train(ortrain, tmp_path):
    return partial(Trained, ortrain, tmp_path)


@pytest.fixture
def training_graph(ortrain, tmp_path):
    return partial(training_session, ortrain, tmp_path)


# Constants that are stored as float initializers.


def test_epsilons_masks_and_rotary_tables_are_left_alone(check):
    model = model_of(
        """(float[n, 3, 4] x) => (float[n, 3, 4] y) {
            angles = MatMul(expand_2, positions)
            sines = Sin(angles)   cosines = Cos(angles)
            h = MatMul(x, w)
            a = Mul(h, sines)   b = Mul(h, cosines)   turned = Add(a, b)
            masked = Add(turned, mask)   p = Softmax(masked)
            sloped = Mul(p, slopes)   y = Add(sloped, epsilon)
        }""",
        expand_2=noise(1, 3, 1),
        positions=np.arange(4, dtype="f4").reshape(1, 1, 4),
        w=noise(4, 4),
        mask=np.triu(np.full((3, 4), -1e9, "f4"), 2),
        slopes=[2**-2, 2**-4, 2**-6, 2**-8],
        epsilon=[1e-5],
    )
    check(model, {"x": noise(2, 3, 4), "labels": noise(2, 3, 4, seed=1)}, ["w"])


def test_resize_scales_and_the_fillers_of_a_group_norm_are_left_alone(check):
    model = model_of(
        """(float[n, 4, 2, 2] x) => (float[n, 4, 4, 4] y) {
            h = Conv(x, w)   sizes = Shape(h)
            groups = Reshape(h, split)
            normal = InstanceNormalization(groups, ones, zeros)
            joined = Reshape(normal, sizes)
            scaled = Mul(joined, gamma)
            y = Resize(scaled, "", scales)
        }""",
        w=noise(4, 4, 1, 1),
        split=[0, 2, -1],
        ones=np.ones(2, "f4"),
        zeros=np.zeros(2, "f4"),
        gamma=np.ones((4, 1, 1), "f4"),
        scales=[1.0, 1.0, 2.0, 2.0],
    )
    check(model, {"x": noise(2, 4, 2, 2), "labels": noise(2, 4, 4, 4)}, ["w", "gamma"])


def test_the_kind_that_the_exporter_declares_beats_use(check):
    model = model_of(
        "(float[n, 3] x) => (float[n, 2] y) { h = MatMul(x, projection)   y = Mul(h, temperature) }",
        projection=noise(3, 2),
        temperature=0.7,
    )
    for tensor, kind in zip(model.graph.initializer, ["BUFFER", "PARAMETER"], strict=True):
        info = helper.make_tensor_value_info(tensor.name, 1, tensor.dims)
        info.metadata_props.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
        model.graph.value_info.append(info)
    check(model, PAIRS, ["temperature"])
    check(model, PAIRS, ["projection"], "--loss", "mse", "--train", "projection")


def test_a_named_scalar_is_learnt_and_a_shallow_mask_is_not(check):
    model = model_of(
        """(float[n, 3] x) => (float[n, 2] y) {
            h = MatMul(x, w)   scale = Exp(logit_scale)   scaled = Mul(h, scale)
            halved = Mul(scaled, "/Constant_output_0")   masked = Add(halved, "onnx::Add_7")   y = Elu(masked)
        }""",
        producer="pytorch",
        w=noise(3, 2),
        logit_scale=0.7,
        **{"/Constant_output_0": 0.5, "onnx::Add_7": [0.0, -100.0]},
    )
    model.graph.node[0].name = "/head/MatMul"
    check(model, PAIRS, ["w", "logit_scale"])


# Renamed weights.


@pytest.mark.parametrize("clue", ["node name", "name scopes", "bias"])
def test_a_renamed_weight_answers_to_its_module(check, clue):
    bias = "layers.0.q_proj.bias" if clue == "bias" else "val_9"
    model = model_of(
        f"""(float[n, 3] x) => (float[n, 2] y) {{
            q = MatMul(x, "onnx::MatMul_123")   h = Add(q, "{bias}")   y = MatMul(h, val_145)
        }}""",
        **{"onnx::MatMul_123": noise(3, 3), bias: noise(3), "val_145": noise(3, 2)},
    )
    if clue == "node name":
        model.graph.node[0].name = "/layers.0/q_proj/MatMul"
    elif clue == "name scopes":
        scopes = "['', 'layers.0', 'layers.0.q_proj', 'linear']"
        model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    check(model, PAIRS, ["onnx::MatMul_123"], "--loss", "mse", "--train", "layers.0.q_proj.weight")


# Where weights are stored.


def test_weights_in_constant_nodes_are_trained_where_they_are(train):
    model = model_of(LINEAR)
    for name, value in WEIGHTS.items():
        model.graph.node.insert(0, constant_node(name, value))
    trained = train(model, PAIRS, "--loss", "mse")
    assert_moves(changes(model, trained.model), expected_step(model_of(LINEAR, **WEIGHTS), PAIRS, WEIGHTS)[1])
    assert without_values(trained.model) == without_values(model)


def test_initializers_that_are_also_inputs_need_no_data(check):
    text = "(float[n, 3] x, float[3, 2] w, float[2] b) => (float[n, 2] y) { y = Gemm(x, w, b) }"
    check(model_of(text, opset=7, ir_version=3, **WEIGHTS), PAIRS, WEIGHTS)


def test_side_files_are_read_and_written(train, tmp_path):
    model = model_of(LINEAR.replace("3", "200"), w=noise(200, 2), b=noise(2))
    data = {"x": noise(4, 200), "labels": noise(4, 2)}
    _, moves = expected_step(model, data, WEIGHTS)
    (tmp_path / "weights").mkdir()
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, tmp_path / "model.onnx", save_as_external_data=True, location="weights/all.bin")
    original = (tmp_path / "weights/all.bin").read_bytes()

    assert_moves(changes(model, train(None, data, "--loss", "mse").model), moves)
    assert (tmp_path / "weights/all.bin").read_bytes() == original
    assert (tmp_path / "trained.onnx.data").stat().st_size == len(original)
    assert (tmp_path / "trained.onnx").stat().st_size < len(original)


# A batch that is fixed at 1.

FREED = {
    "flatten": ("float[1, 2, 3] x", "h = Reshape(x, to)   y = MatMul(h, w)", {"to": [1, -1], "w": (6, 2)}),
    "weight in a reshape": (
        "float[1, 3] x",
        "row = Reshape(b, to)   h = MatMul(x, w)   y = Add(h, row)",
        {"to": [1, -1], "w": (3, 2), "b": (2,)},
    ),
    "batch in second place": (
        "float[1, 3, 4] x",
        """t = Transpose<perm = [1, 0, 2]>(x)   rows = Reshape(t, flat)   h = MatMul(rows, w)
           steps = Reshape(h, apart)   heads = Reshape(steps, split)   p = Softmax<axis = 0>(heads)
           last = Gather(p, two)   y = Reshape(last, out)""",
        {"flat": [3, 4], "w": (4, 4), "apart": [3, 1, 4], "split": [3, 2, 2], "two": 2, "out": [1, 4]},
    ),
    "class token": (
        "float[1, 2, 3] x",
        "h = Concat<axis = 1>(token, x)   p = Softmax<axis = 1>(h)   y = MatMul(p, w)",
        {"token": (1, 1, 3), "w": (3, 2)},
    ),
    "initial state": (
        "float[1, 3, 2] x",
        """t = Transpose<perm = [1, 0, 2]>(x)   "", h = GRU<hidden_size = 2>(t, w, r, "", "", start)
           y = Reshape(h, out)""",
        {"w": (1, 6, 2), "r": (1, 6, 2), "start": (1, 1, 2), "out": [1, 2]},
    ),
    "sizes of a resize": (
        "float[1, 2, 2, 2] x",
        'h = Conv(x, w)   y = Resize(h, "", "", sizes)',
        {"w": (1, 2, 1, 1), "sizes": [1, 1, 4, 4]},
    ),
}
ACCUMULATED = {
    "rows would mix": (
        "float[1, 2, 3] x",
        "h = MatMul(x, w)   mean = ReduceMean(h)   y = Mul(h, mean)",
        {"w": (3, 2)},
    ),
    "batch is squeezed away": (
        "float[1, 2, 3] x",
        "rows = Squeeze(x, first)   h = MatMul(rows, w)   y = Unsqueeze(h, first)",
        {"first": [0], "w": (3, 2)},
    ),
    "output has no batch": ("float[1, 3] x", "h = MatMul(x, w)   y = Squeeze(h)", {"w": (3, 2)}),
}


@pytest.mark.parametrize("case", FREED | ACCUMULATED)
def test_a_batch_fixed_at_one_trains_as_its_examples_do_alone(check, case):
    declared, nodes, stored = (FREED | ACCUMULATED)[case]
    weights = {
        name: noise(*shape, seed=ord(name[0])) for name, shape in stored.items() if type(shape) is tuple
    }
    model = model_of(f"({declared}) => (y) {{ {nodes} }}", **stored | weights)
    x = noise(3, *[dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]])
    y = session_for(model).run(None, {"x": x[:1]})[0]
    data = {"x": x, "labels": noise(3, *(y.shape[1:] if len(y) == 1 else y.shape), seed=1)}
    said = check(model, data, weights, singly=True).said
    assert ("freed the batch" if case in FREED else "accumulates single examples") in said


def test_accumulated_examples_share_one_count_of_labels(check):
    declared, nodes, _ = ACCUMULATED["rows would mix"]
    model = model_of(f"({declared}) => (y) {{ {nodes} }}", w=noise(3, 2))
    data = {"x": noise(3, 2, 3), "labels": np.array([[0, 1], [-100, -100], [1, -100]])}

    def loss(scores, data):
        kept = data["labels"] >= 0
        return cross_entropy(log_softmax(scores[:, 0])[kept], data["labels"][kept])

    check(model, data, ["w"], "--loss", "cross-entropy", loss=loss, singly=True)


def test_a_fixed_batch_stays_where_the_graph_is_taken_as_written(ortrain, tmp_path, training_graph):
    model = model_of(LINEAR.replace("[n,", "[1,"), **WEIGHTS)
    assert training_graph(model, "--loss", "none").get_inputs()[0].shape == [1, 3]
    np.savez(tmp_path / "in.npz", x=noise(4, 3))
    assert (
        "[1, 3]"
        in ortrain("eval", "model.onnx", "--feed", "in.npz", "--save-outputs", "out.npz", status=2).stderr
    )


# Shapes.


def test_odd_dimensions_are_unified_and_wrong_annotations_ignored(train, training_graph):
    text = """(float[s21, 3] x, float[s35, "p2o.DynamicDimension.0"] z) => (float[{}] y) {} {{
        h = MatMul(x, w)   y = Add(h, z)
    }}"""
    model = model_of(text.format("7, 9", "<float[5, 5] h>"), w=noise(3, 2))
    data = {**PAIRS, "z": noise(4, 2, seed=1)}
    _, moves = expected_step(model_of(text.format("s21, 2", ""), w=noise(3, 2)), data, ["w"])
    assert_moves(changes(model, train(model, data, "--loss", "mse").model), moves)
    assert len({value.shape[0] for value in training_graph(model, "--loss", "mse").get_inputs()}) == 1


def test_shape_arithmetic_costs_a_step_nothing(ortrain, tmp_path, check):
    computed = model_of(
        """(float[n, 2, 3] x) => (float[n, 2] y) {
            sizes = Shape(x)   batch = Gather(sizes, first)   to = Concat<axis = 0>(batch, rest)
            rows = Reshape(x, to)
            width = Gather(sizes, two)   wide = Greater(width, two)
            h = If(wide) <then_branch = yes () => (a) { a = Tanh(rows) },
                          else_branch = no () => (b) { b = Neg(rows) }>
            y = MatMul(h, w)
        }""",
        first=[0],
        rest=[-1],
        two=2,
        w=noise(6, 2),
    )
    plain = model_of(
        "(float[n, 2, 3] x) => (float[n, 2] y) { rows = Flatten(x)   h = Tanh(rows)   y = MatMul(h, w) }",
        w=noise(6, 2),
    )
    check(computed, {"x": noise(4, 2, 3), "labels": noise(4, 2)}, ["w"])

    def buffers(model):
        onnx.save(model, tmp_path / "model.onnx")
        plan = json.loads(ortrain("plan", "model.onnx", "--json").stdout)
        return sorted((each["size"], each["start"], each["end"]) for each in plan["buffers"])

    assert buffers(computed) == buffers(plain)


# Batch norm, and optional outputs.


def batch_norm(training):
    outputs, mode = ("y, m, v", "training_mode = 1, ") if training else ("y", "")
    return model_of(
        f"""(float[n, 3] x) => (float[n, 2] y) {{
            h = MatMul(x, w)
            {outputs} = BatchNormalization<{mode}momentum = 0.75>(h, scale, shift, mean, variance)
        }}""",
        w=noise(3, 2) * 3,
        scale=noise(2, seed=1),
        shift=noise(2, seed=2),
        mean=noise(2, seed=3),
        variance=[0.5, 2.0],
    )


@pytest.mark.parametrize(
    ("exported_training", "flags", "training"),
    [
        (False, [], False),
        (True, [], True),
        (False, ["--batch-norm", "train"], True),
        (True, ["--batch-norm", "frozen"], False),
    ],
)
def test_running_statistics_move_only_in_training_mode(train, exported_training, flags, training):
    model = batch_norm(exported_training)
    _, moves = expected_step(batch_norm(training), PAIRS, ["w", "scale", "shift"])
    if training:
        stored = stored_in(model)
        h = PAIRS["x"] @ stored["w"]
        moves["mean"] = (h.mean(0) - stored["mean"]) / 4
        moves["variance"] = (h.var(0, ddof=1) - stored["variance"]) / 4
    trained = train(model, PAIRS, "--loss", "mse", *flags).model
    assert_moves(changes(model, trained), moves)

    rows = [session_for(trained).run(None, {"x": PAIRS["x"][:count]})[0][0] for count in (1, 4)]
    np.testing.assert_allclose(*rows, rtol=1e-5, err_msg="the trained model must be in inference mode")


def test_no_optional_output_is_needed(check):
    model = model_of(
        """(float[n, 1, 6] x) => (float[n, 1, 3] y) {
            h = Conv(x, w)
            p = MaxPool<kernel_shape = [2], strides = [2]>(h)
            y = LayerNormalization<epsilon = 1.0>(p, scale)
        }""",
        w=[[[0.8]]],
        scale=noise(3),
    )
    check(model, {"x": noise(2, 1, 6), "labels": noise(2, 1, 3)}, ["w", "scale"])


# A final activation.


def binary_cross_entropy(p, data):
    return -np.mean(data["labels"] * np.log(p) + (1 - data["labels"]) * np.log(1 - p))


CLASSES = np.array([0, 1, 1, 0])
ENDINGS = {
    "Softmax": ("cross-entropy", CLASSES, lambda p, data: cross_entropy(np.log(p), data["labels"])),
    "LogSoftmax": ("cross-entropy", CLASSES, lambda p, data: cross_entropy(p, data["labels"])),
    "Sigmoid": ("bce-logits", np.eye(2, dtype="f4")[CLASSES], binary_cross_entropy),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_final_activation_is_not_applied_twice(check, ending):
    model = model_of(LINEAR.replace("y = Gemm(x, w, b)", f"h = Gemm(x, w, b)   y = {ending}(h)"), **WEIGHTS)
    kind, labels, loss = ENDINGS[ending]
    assert kind in check(model, {**PAIRS, "labels": labels}, WEIGHTS, "--seed", 0, loss=loss).said
    check(model, PAIRS, WEIGHTS, "--loss", "mse")


# Functions, and versions from the future.


def test_local_functions_are_trained_through_and_kept(check):
    model = model_of(
        """(float[n, 3] x) => (float[n, 2] y) {
            h = local.Layer<slope = 0.5>(x, first)   y = local.Layer(h, second)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Layer <slope: float = 2.0> (a, w) => (b) { h = MatMul(a, w)   b = local.Bend<by: float = @slope>(h) }
        <domain: "local", opset_import: ["": 18]>
        Bend <by> (a) => (b) { k = Constant<value_float: float = @by>()   h = Mul(a, k)   b = Tanh(h) }
        """,
        first=noise(3, 3),
        second=noise(3, 2),
    )
    check(model, PAIRS, ["first", "second"])


def test_newer_versions_train_where_the_operators_are_known(train):
    model = model_of(LINEAR, opset=99, ir_version=99, **WEIGHTS)
    trained = train(model, PAIRS, "--loss", "mse").model
    assert_moves(changes(model, trained), expected_step(model_of(LINEAR, **WEIGHTS), PAIRS, WEIGHTS)[1])
    assert without_values(trained) == without_values(model)


# Decoders that were exported for generation.

CACHED = """(int64[batch, length] input_ids, int64[batch, "past + length"] attention_mask,
             float[batch, 1, past, 3] "past_key_values.0.key" {switch})
            => (float[batch, length, 5] logits, float[batch, 1, total, 3] "present.0.key")"""
NEW_KEYS = "e = Gather(table, input_ids)   keys = Unsqueeze(e, one)"
JOINED_KEYS = 'Concat<axis = 2>("past_key_values.0.key", keys)'
ATTENTION = """
    k = Squeeze("present.0.key", one)   kt = Transpose<perm = [0, 2, 1]>(k)   scores = MatMul(e, kt)
    seen = Cast<to = 1>(attention_mask)   row = Unsqueeze(seen, one)   real = Mul(scores, row)
    kept = Trilu<upper = 0>(real)   h = MatMul(kept, k)   logits = MatMul(h, head)"""


def decoder(merged):
    present = JOINED_KEYS
    if merged:
        present = f"""If(use_cache_branch) <then_branch = cached () => (a) {{ a = {JOINED_KEYS} }},
                                            else_branch = fresh () => (b) {{ b = Identity(keys) }}>"""
    interface = CACHED.format(switch=", bool[1] use_cache_branch" if merged else "")
    text = f'{interface} {{ {NEW_KEYS}   "present.0.key" = {present} {ATTENTION} }}'
    return model_of(text, table=noise(5, 3), head=noise(3, 5), one=[1])


@pytest.mark.parametrize("merged", [False, True])
def test_a_decoder_trains_with_an_empty_cache_and_keeps_its_interface(train, training_graph, merged):
    model = decoder(merged)
    data = {**TOKENS, "attention_mask": np.ones((2, 4), "i8")}
    cache = {"past_key_values.0.key": np.zeros((2, 1, 0, 3), "f4"), "use_cache_branch": np.array([False])}
    _, moves = expected_step(model, data | cache, ["table", "head"], next_token_loss)
    trained = train(model, data, "--loss", "causal-lm")
    assert_moves(changes(model, trained.model), moves)
    assert without_values(trained.model) == without_values(model)
    assert "cache for generating stay empty" in trained.said

    gradients = training_graph(model, "--loss", "causal-lm").run(["table_grad", "head_grad"], data)
    assert_moves({"table": -gradients[0], "head": -gradients[1]}, moves)


def test_a_cache_stays_an_input_where_the_graph_is_taken_as_written(training_graph):
    inputs = training_graph(decoder(merged=False), "--loss", "none").get_inputs()
    assert "past_key_values.0.key" in [value.name for value in inputs]


def test_the_past_values_of_a_forecaster_are_data(check):
    text = "(float[n, t, 3] past_values) => (float[n, t, 2] y) { y = MatMul(past_values, w) }"
    check(model_of(text, w=noise(3, 2)), {"past_values": noise(2, 4, 3), "labels": noise(2, 4, 2)}, ["w"])
