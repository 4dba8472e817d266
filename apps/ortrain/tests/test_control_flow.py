"""If, Loop, Scan and the recurrent layers."""

import numpy as np
import onnx
import pytest
from onnx import helper
from operator_checks import Case, Input, check, evaluate, exported_gradients, for_each, session_for


def weights(shape):
    return Input(shape, low=-0.8, high=0.8)


def layer(op, attributes="", inputs="x, w, r, b", outputs="y", directions=1, **values):
    """A layer of 2 units, over 3 steps of 2 examples."""
    width = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    offered = {
        "x": weights("t=3, n=2, 3"),
        "w": weights(f"{directions}, {width}, 3"),
        "r": weights(f"{directions}, {width}, 2"),
        "b": weights(f"{directions}, {2 * width}"),
        "lengths": Input("n=2", np.array([2, 3], "i4")),
        "h": weights(f"{directions}, n=2, 2"),
        "c": weights(f"{directions}, n=2, 2"),
        "p": weights(f"{directions}, 6"),
    }
    taken = {name: offered[name] for name in inputs.replace(" ", "").split(",") if name in offered}
    return Case(f"{outputs} = {op} <hidden_size = 2 {attributes}> ({inputs})", **(taken | values))


BOTH_WAYS = ', direction = "bidirectional"'
EVERYTHING = "x, w, r, b, lengths, h"


@for_each(
    [
        layer("RNN", inputs="x, w, r", outputs="y, last"),
        layer("RNN", BOTH_WAYS, EVERYTHING, "y, last", directions=2),
        layer("RNN", ', activations = ["ScaledTanh"], activation_alpha = [1.5], activation_beta = [0.5]'),
        layer("GRU", outputs="y, last"),
        layer("GRU", ", linear_before_reset = 1" + BOTH_WAYS, EVERYTHING, "y, last", directions=2),
        layer("GRU", ', direction = "reverse", clip = 0.45', EVERYTHING, "y, last"),
        layer("LSTM", BOTH_WAYS, EVERYTHING + ", c, p", "y, last, memory", directions=2),
        layer("LSTM", ", input_forget = 1, clip = 0.45", EVERYTHING + ", c"),
        layer(
            "LSTM",
            ', activations = ["HardSigmoid", "Softsign", "Affine"], activation_alpha = [0.1, 2.0],'
            " activation_beta = [0.4, 0.3]",
        ),
    ]
)
def test_recurrent_layers(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def typed(model, outputs):
    """The model with float outputs of these ranks."""
    for output, rank in zip(model.graph.output, outputs, strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None] * rank))
    return model


def test_batch_first_layout_only_moves_axes(ortrain, tmp_path):
    """onnxruntime does not run this layout itself."""
    inputs, outputs = EVERYTHING + ", c", "y, last, memory"
    usual = layer("LSTM", BOTH_WAYS, inputs, outputs, directions=2)
    y, last, memory = session_for(usual.model()).run(None, usual.feeds)
    moved = {name: usual.feeds[name].swapaxes(0, 1).copy() for name in "xhc"}
    shapes = {"x": "n=2, t=3, 3", "h": "n=2, 2, 2", "c": "n=2, 2, 2"}
    case = layer("LSTM", BOTH_WAYS + ", layout = 1", inputs, outputs, directions=2, **shapes)
    results = evaluate(ortrain, tmp_path, typed(case.model(), [4, 3, 3]), usual.feeds | moved)
    np.testing.assert_allclose(results["y"], y.transpose(2, 0, 1, 3), atol=1e-5)
    np.testing.assert_allclose(results["last"], last.swapaxes(0, 1), atol=1e-5)
    np.testing.assert_allclose(results["memory"], memory.swapaxes(0, 1), atol=1e-5)


MIX = """body = mix (float[2] s, float[2] a, float[2] b) => (float[2] next, float[2] out) {
    turned = MatMul(s, w)  sum = Add(turned, a)  next = Tanh(sum)  out = Mul(next, b) }"""

ROWS = """body = rows (int64 i, bool go, float[2] s) => (bool again, float[2] next, float[2] out) {
    again = Identity(go)  row = Gather(x, i)  sum = Add(s, row)  next = Sin(sum)  out = Mul(next, s) }"""

APPEND = """body = append (int64 i, bool go, float[2] s, seq(float[2]) so_far)
    => (bool again, float[2] next, seq(float[2]) more) {
    again = Identity(go)  row = SequenceAt(rows, i)  sum = Add(s, row)  next = Sin(sum)
    more = SequenceInsert(so_far, next) }"""

COUNT_ROWS = "shape = Shape(x)  trips = Gather(shape, zero)"


@for_each(
    [
        Case(
            f"last, ys = Scan <num_scan_inputs = 2, {MIX}> (start, x, z)",
            start="2",
            x="t=3, 2",
            z="t=3, 2",
            w=weights("2, 2"),
        ),
        Case(
            f"""last, ys = Scan <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_output_axes = [-1],
                scan_input_directions = [1, 0], scan_output_directions = [0], {MIX}> (start, x, z)
                y = Identity(ys)""",
            start="2",
            x="2, t=3",
            z="t=3, 2",
            w=weights("2, 2"),
        ),
        Case(
            f'last, ys = Scan <num_scan_inputs = 2, directions = [1, 0], {MIX}> ("", start, x, z)',
            opset=8,
            start="2, 2",
            x="2, t=3, 2",
            z="2, t=3, 2",
            w=weights("2, 2"),
        ),
        *(
            Case(
                f"{COUNT_ROWS}  last, ys = Loop <{ROWS}> (trips, yes, start)  y = Add(ys, last)",
                x=rows,
                start="2",
                zero=0,
                yes=True,
            )
            for rows in ("t=3, 2", "3, 2")
        ),
        Case(
            f"""last, ys = Scan <num_scan_inputs = 2, directions = [1, 0], {MIX}> (lengths, start, x, z)
                y = Identity(ys)""",
            opset=8,
            lengths=Input("n=2", [3, 2]),
            start="n=2, 2",
            x="n=2, t=3, 2",
            z="n=2, t=3, 2",
            w=weights("2, 2"),
        ),
        # As TorchScript writes `for row in x.unbind(): outputs.append(...)`.
        *(
            Case(
                f"""rows = SplitToSequence <keepdims = 0> (x)  trips = SequenceLength(rows)
                first = SequenceConstruct(start)  last, all = Loop <{APPEND}> (trips, yes, start, first)
                y = ConcatFromSequence <axis = -1, new_axis = {new_axis}> (all)""",
                x=rows,
                start="2",
                yes=True,
            )
            for rows, new_axis in (("t=3, 2", 0), ("t=3, 2", 1), ("3, 2", 1))
        ),
        # The state grows, and a counter ends the loop.
        Case(
            """y = Loop <body = grow (int64 i, bool go, float[?] s) => (bool again, float[?] next) {
                again = Less(i, two)  sine = Sin(s)  next = Concat <axis = 0> (s, sine) }> ("", yes, x)""",
            x="n=2",
            two=2,
            yes=True,
        ),
    ]
)
def test_loops(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


ROOT_OR_SQUARE = """total = ReduceSum <keepdims = 0> (x)  positive = Greater(total, zero)
    y = If <then_branch = root () => (float[n] a) { a = Sqrt(x) },
            else_branch = square () => (float[n] b) { b = Mul(x, x) }> (positive)"""


@for_each(
    [
        Case(ROOT_OR_SQUARE, x=Input("n=3", low=1, high=2), zero=0.0),
        # The branch that is not taken gives NaN here.
        Case(ROOT_OR_SQUARE, x=Input("n=3", low=-2, high=-1), zero=0.0),
        Case(
            """shape = Shape(x)  width = Gather(shape, one)  thin = Equal(width, one)
            y = If <then_branch = drop () => (float[n] a) { a = Squeeze(x, axes) },
                    else_branch = keep () => (b) { b = Identity(x) }> (thin)""",
            x="n=3, 1",
            one=1,
            axes=[1],
        ),
    ]
)
def test_branches(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def test_the_sequence_length_stays_symbolic(ortrain, tmp_path):
    case = layer("GRU")
    seed = np.ones((3, 1, 2, 2), "f4")
    exported_gradients(ortrain, tmp_path, typed(case.model(), [4]), case.feeds, ["r"], seed)
    built = onnx.load(tmp_path / "gradient.onnx")
    assert [node.op_type for node in built.graph.node].count("Scan") == 2
    assert built.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "t"


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            Case(
                """y = If <then_branch = one () => (float[2] a) { a = Identity(x) },
                    else_branch = two () => (float[4] b) { b = Concat <axis = 0> (x, x) }> (flag)""",
                x="2",
                flag=Input("", True),
            ),
            "a shape would depend on the data",
        ),
        (
            Case(
                """y = Loop <body = halve (int64 i, bool go, float[1] s) => (bool again, float[1] next) {
                    next = Mul(s, half)  again = Greater(next, half) }> ("", yes, x)""",
                x="1",
                half=0.5,
                yes=True,
            ),
            "its condition depends on the data",
        ),
    ],
    ids=["If", "Loop"],
)
def test_a_shape_that_depends_on_data_is_refused(case, message, ortrain, tmp_path):
    onnx.save(typed(case.model(), [1]), tmp_path / "model.onnx")
    result = ortrain("build-grad", tmp_path / "model.onnx", "--loss", "none", "--wrt", "x", status=3)
    assert message in result.stderr
    assert "node 'y'" in result.stderr
