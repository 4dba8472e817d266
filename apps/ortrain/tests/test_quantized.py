"""Models as onnxruntime's quantizers write them."""

import importlib
import json
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from operator_checks import Case, Input, check, evaluate, for_each, session_for
from small_models import cross_entropy, integers, losses_in, normal, save_model, weights_of

# Only its pre-processing needs symbolic shapes, and with them SymPy.
sys.modules.setdefault("onnxruntime.quantization.shape_inference", mock.Mock())
quantization = importlib.import_module("onnxruntime.quantization")

IMAGES, LABELS = normal(12, 2, 6, 6), integers(3, 12)
PLAIN = """
    c = Conv<pads=[1, 1, 1, 1]>(x, k1, a1)  r = Relu(c)  m = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)
    d = Conv(m, k2)  f = Flatten(d)  p = MatMul(f, w1)  h = Add(p, b1)  y = Gemm<transB=1>(h, w2, b2)"""
VARIED = """
    c = Conv<pads=[1, 1, 1, 1]>(x, k1, a1)  s = Sigmoid(c)  l = LeakyRelu<alpha=0.2>(c)  g = Mul(s, l)
    j = Concat<axis=2>(g, c)  m = AveragePool<kernel_shape=[2, 2]>(j)  d = Conv(m, k2)
    e = GlobalAveragePool(d)  f = Flatten(e)  p = MatMul(f, w1)  h = Add(p, b1)
    z = Gemm<transB=1>(h, w2, b2)  y = Softmax(z)"""
SHAPES = {
    "k1": (4, 2, 3, 3),
    "a1": (4,),
    "k2": (5, 4, 3, 3),
    "w1": (5, 8),
    "b1": (8,),
    "w2": (3, 8),
    "b2": (3,),
}
SGD = ["--data", "data.npz", "--batch-size", 12, "--optimizer", "sgd", "-o", "trained.onnx", "--json"]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.batches, None)


def dynamic(source, path):
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, reduce_range=True)


def dynamic_and_fused(source, path):
    dynamic(source, source)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(source, options)


def static(source, path, form="QOperator", per_channel=True):
    # With a reduced range, no processor's sums of bytes saturate.
    quantization.quantize_static(
        source,
        path,
        Calibration(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def qdq(source, path):
    static(source, path, "QDQ")


def quantized(folder, quantize, nodes=PLAIN, opset=17):
    weights = {name: 0.4 * normal(*shape) for name, shape in SHAPES.items()}
    save_model(folder / "float.onnx", "(float[n, 2, 6, 6] x) => (float[n, 3] y)", nodes, opset, **weights)
    quantize(folder / "float.onnx", folder / "model.onnx")
    np.savez(folder / "data.npz", x=IMAGES, labels=LABELS)
    return onnx.load(folder / "model.onnx")


def scores_of(path):
    return session_for(onnx.load(path)).run(None, {"x": IMAGES})[0]


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_same_but_for_ties(got, wanted):
    """A sum that lies between two levels may be rounded to either."""
    errors = np.abs(got - wanted) / np.ptp(wanted)
    assert np.median(errors) < 1e-5
    assert errors.max() < 0.02


FORMS = {
    "dynamic": (dynamic, PLAIN, 17, {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"}),
    "fused": (dynamic_and_fused, PLAIN, 17, {"DynamicQuantizeMatMul"}),
    "static": (static, PLAIN, 17, {"QLinearConv", "QLinearMatMul", "QLinearAdd", "QGemm", "MaxPool"}),
    "static in opset 11": (static, PLAIN, 11, {"QLinearConv"}),
    "varied": (static, VARIED, 17, {"QLinearSigmoid", "QLinearMul", "QLinearConcat", "QLinearSoftmax"}),
    "qdq": (qdq, PLAIN, 17, {"QuantizeLinear", "Conv"}),
}
for_each_form = pytest.mark.parametrize("form", FORMS)


@for_each_form
def test_a_quantized_model_agrees_with_onnxruntime(form, ortrain, tmp_path):
    *recipe, operators = FORMS[form]
    model = quantized(tmp_path, *recipe)
    assert operators <= {node.op_type for node in model.graph.node}
    got = evaluate(ortrain, tmp_path, model, {"x": IMAGES})["y"]
    assert_same_but_for_ties(got, scores_of(tmp_path / "model.onnx"))


@for_each_form
@pytest.mark.parametrize("edit", ["--new-head 3", "--lora w1* --lora k1*"])
def test_a_quantized_model_takes_a_head_and_adapters(form, edit, ortrain, tmp_path):
    quantized(tmp_path, *FORMS[form][:3])
    flags = ["model.onnx", *edit.split(), "--freeze", "*"]
    ortrain("check-grad", *flags, "--data", "data.npz")
    loss = json.loads(ortrain("run", *flags, *SGD, "--steps", 1, "--lr", 0).stdout)["loss"]
    ortrain("run", *flags, *SGD, "--steps", 20, "--lr", 0.02)

    scores = scores_of(tmp_path / "trained.onnx")
    assert cross_entropy(np.log(scores + 1e-9) if form == "varied" else scores, LABELS) < loss - 0.01
    trained = onnx.load(tmp_path / "trained.onnx")
    assert_same_but_for_ties(evaluate(ortrain, tmp_path, trained, {"x": IMAGES})["y"], scores)
    if form != "qdq":  # the layer that neither edit touches
        assert {"ConvInteger", "QLinearConv"} & set(operators_in(tmp_path / "trained.onnx"))


@pytest.mark.parametrize("quantize", [dynamic, static])
def test_gradients_through_integer_layers_are_near_those_of_floats(quantize, ortrain, tmp_path):
    quantized(tmp_path, quantize)
    seed = normal(12, 3)

    def gradient(path):
        ortrain("build-grad", path, "--loss", "none", "--freeze", "*", "--wrt", "x", "-o", "grad.onnx")
        session = session_for(onnx.load(tmp_path / "grad.onnx"))
        return session.run(["x_grad"], {"x": IMAGES, "y_grad": seed})[0].ravel()

    got, wanted = gradient("model.onnx"), gradient("float.onnx")
    # Where rounding makes a tie, a MaxPool may send the gradient elsewhere.
    assert np.median(np.abs(got / wanted - 1)) < 0.1


@pytest.mark.parametrize("quantize", [static, qdq])
def test_quantized_probabilities_get_the_log_loss(quantize, ortrain, tmp_path):
    quantized(tmp_path, quantize, VARIED)
    loss = json.loads(ortrain("eval", "model.onnx", "--data", "data.npz", "--json").stdout)["loss"]
    assert loss == pytest.approx(cross_entropy(np.log(scores_of(tmp_path / "model.onnx")), LABELS), abs=0.01)


def test_the_scales_of_a_dynamic_model_are_no_parameters(ortrain, tmp_path):
    quantized(tmp_path, lambda source, path: quantization.quantize_dynamic(source, path, ["MatMul"], True))
    ortrain("check-grad", "model.onnx", "--data", "data.npz")
    ortrain("run", "model.onnx", *SGD, "--steps", 1, "--lr", 0.1)
    before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "trained.onnx")
    assert before["w1_scale"].size == 8
    assert {name for name in before if (before[name] != after[name]).any()} == {"k1", "a1", "k2", "b1", "b2"}


def test_a_qdq_model_trains_through_its_rounding_and_stays_quantized(ortrain, tmp_path):
    model = quantized(tmp_path, qdq)
    ortrain("check-grad", "model.onnx", "--data", "data.npz")
    ortrain("run", "model.onnx", *SGD, "--steps", 1, "--lr", 0)
    before = weights_of(tmp_path / "model.onnx")
    np.testing.assert_equal(weights_of(tmp_path / "trained.onnx"), before)

    # The loss of a step is that of the model which the step before it would have saved.
    ortrain("run", "model.onnx", *SGD, "--steps", 11, "--lr", 0.02, "--metrics", "steps.jsonl")
    ortrain("run", "model.onnx", *SGD, "--steps", 10, "--lr", 0.02)
    loss = cross_entropy(scores_of(tmp_path / "trained.onnx"), LABELS)
    assert loss == pytest.approx(losses_in(tmp_path / "steps.jsonl")[-1], abs=2e-3)
    assert loss < 0.8 * cross_entropy(scores_of(tmp_path / "model.onnx"), LABELS)

    after = weights_of(tmp_path / "trained.onnx")
    assert onnx.load(tmp_path / "trained.onnx").graph.node == model.graph.node
    assert all(after[name].dtype == value.dtype for name, value in before.items())
    assert {name for name in before if (before[name] != after[name]).any()} == {
        f"{n}_quantized" for n in SHAPES
    }


def test_patterns_choose_among_quantized_weights_by_their_first_names(ortrain, tmp_path):
    quantized(tmp_path, qdq)
    ortrain("run", "model.onnx", *SGD, "--steps", 2, "--lr", 0.1, "--train", "w2")
    before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / "trained.onnx")
    assert {name for name in before if (before[name] != after[name]).any()} == {"w2_quantized"}


@pytest.mark.parametrize("layer", ["MatMulInteger", "ConvInteger"])
def test_sums_of_bytes_do_not_overflow_fp16(layer, ortrain, tmp_path):
    nodes = f"""h = Add(x, b)  q, s, z = DynamicQuantizeLinear(h)  sums = {layer}(q, w, z)
        f = Cast<to=1>(sums)  both = Mul(s, ws)  g = Mul(f, both)  flat = Flatten(g)  y = Gemm(flat, v, c)"""
    example, kernel = ((64,), (64, 4)) if layer == "MatMulInteger" else ((64, 1), (4, 64, 1))
    weights = {"b": normal(*example), "w": octets(*kernel, high=128), "v": normal(4, 3), "c": normal(3)}
    signature = f"(float[n, {', '.join(map(str, example))}] x) => (float[n, 3] y)"
    save_model(tmp_path / "model.onnx", signature, nodes, ws=np.float32(2e-4), **weights)
    x = normal(12, *example) + 2
    np.savez(tmp_path / "data.npz", x=x, labels=LABELS)
    done = ortrain("run", "model.onnx", *SGD, "--steps", 1, "--lr", 0, "--precision", "fp16")
    [scores] = session_for(onnx.load(tmp_path / "model.onnx")).run(None, {"x": x})
    assert json.loads(done.stdout)["loss"] == pytest.approx(cross_entropy(scores, LABELS), rel=5e-3)


def octets(*shape, high=256):
    return integers(high, *shape).astype("u1")


def scales(*shape):
    return np.abs(normal(*shape)) / 50 + np.float32(0.005)


IDS = Input("n=2, t=3", np.int32([0, 4, 2, 2, 1, 3]))
BYTES = Input("n=2, t=3, 4", octets(2, 3, 4))
ZERO, ONE = np.uint8(120), np.float32(0.02)
# fmt: off
OPERATORS = [
    Case("y, scale, zero = DynamicQuantizeLinear(x)", x="n=2, 5"),
    Case("y, scale, zero = DynamicQuantizeLinear(x)", x=Input("n=2", [0.0, 0.0])),
    Case("y = MatMulInteger(x, w, xz, wz)", x=BYTES, w=octets(4, 5), xz=ZERO, wz=octets(5)),
    Case("y = MatMulInteger(x, w)", x=BYTES, w=Input("n=2, 4, 5", octets(2, 4, 5))),
    Case("y = ConvInteger<pads=[1, 1], group=3>(x, w, xz, xz)", x=BYTES, w=octets(6, 1, 3), xz=ZERO),
    Case("y = com.microsoft.QLinearWhere(c, x, s, z, w, t, z, t, z)", c=[True, False, True, True], x=BYTES,
         w=octets(3, 4), s=ONE, t=0.03, z=ZERO),
    Case("y = com.microsoft.MatMulIntegerToFloat(x, w, s, ws, z, wz, b)", x=BYTES, w=octets(4, 5), s=ONE,
         ws=scales(5), z=ZERO, wz=octets(5), b="5"),
    *(Case("y = com.microsoft.MatMulIntegerToFloat(x, w, s, ws, z, z, b)", x=BYTES, w=octets(4, 3), s=s,
           ws=ws, z=ZERO, b=normal(3))
      for s, ws in [(scales(3), ONE), (ONE, scales(1, 3))]),
    # Without a bias, which onnxruntime would scale along with each row.
    Case("y = com.microsoft.MatMulIntegerToFloat(x, w, s, ws, z, z)", x=BYTES, w=octets(4, 3),
         s=scales(2, 3, 1), ws=scales(3), z=ZERO),
    Case("y = com.microsoft.QAttention<num_heads=2>(x, w, b, s, ws, mask, z, z)", x=BYTES, w=octets(4, 12),
         b=normal(12), s=ONE, ws=0.005, z=ZERO, mask=np.int32([[1, 1, 0], [1, 1, 1]])),
    Case('y, lengths = com.microsoft.QEmbedLayerNormalization<epsilon=1e-5>(ids, "", words, places, "", g, b,'
         '"", s, t, "", s, t, z, z, "", z, z)', ids=IDS, words=octets(5, 4), places=octets(3, 4), g=octets(4),
         b=octets(4, high=200), s=ONE, t=0.01, z=ZERO),
    Case('y, h = com.microsoft.DynamicQuantizeLSTM<hidden_size=2, direction="bidirectional">'
         '(x, w, r, b, "", "", "", "", s, z, s, z)', x="t=3, n=1, 4", w=octets(2, 4, 8), r=octets(2, 2, 8),
         b=normal(2, 16), s=scales(2) / 4, z=np.uint8([120, 130]), wrt=[]),
    *(Case(f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(w, ids, s{zeros})", ids=IDS,
           w=octets(5, 4 * bits), s=scales(5, 2), z=octets(5, bits // 4))
      for bits in (4, 8) for zeros in ("", ", z")),
    *(Case(f"y = com.microsoft.MatMulBnb4<K=16, N=3, block_size=32, quant_type={kind}>(x, w, s)", x="n=2, 16",
           w=np.arange(5, 245, 10, "u1") + np.arange(24, dtype="u1") % 2, s=[0.5, 2.0]) for kind in (0, 1)),
]
# fmt: on


@for_each(OPERATORS)
def test_an_operator_agrees_with_onnxruntime(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("axes", ["gather_axis=0, quantize_axis=1", "gather_axis=1, quantize_axis=1"])
@pytest.mark.parametrize("zeros", ["", ", z"])
def test_a_table_of_four_bit_integers(element, axes, zeros, ortrain, tmp_path):
    nodes = f"y = com.microsoft.GatherBlockQuantized<block_size=16, {axes}>(w, ids, s{zeros})"
    case = Case(nodes, ids=IDS, s=scales(5, 2))
    model = case.model()
    for name, shape in {"w": (5, 32), "z": (5, 2)}.items():
        packed = octets(shape[0], shape[1] // 2).tobytes()
        model.graph.initializer.append(helper.make_tensor(name, element, shape, packed, raw=True))
    [wanted] = session_for(model).run(None, case.feeds)
    np.testing.assert_allclose(evaluate(ortrain, tmp_path, model, case.feeds)["y"], wanted, rtol=1e-6)
