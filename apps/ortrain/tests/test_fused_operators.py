"""Attention, onnxruntime's fused operators, and quantised ones."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from operator_checks import ByReference, Case, Input, check, each, evaluate, for_each, gradients, session_for


def small(shape):
    return Input(shape, low=-1, high=1)


def draw(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("f4")


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, "u1")


def fused(node, opset=21, **values):
    """The last node is in onnxruntime's domain."""
    before, _, after = node.rpartition(" = ")
    return Case(f"{before} = com.microsoft.{after}", opset, **values)


TOKENS, WIDE = small("n=2, t=3, 4"), small("n=2, t=3, 8")
HEADS = {"q": small("n=2, 2, t=3, 2"), "k": small("n=2, 1, s=4, 2"), "v": small("n=2, 1, s=4, 3")}
PAST = {"pk": small("n=2, 2, p=2, 2"), "pv": small("n=2, 2, p=2, 2")}
ANGLES = {"cos": np.cos(draw(8, 2) * 3), "sin": np.sin(draw(8, 2) * 3)}
PLACES = Input("n=2, t=3", [0, 1, 2, 5, 3, 7])
PADDING = Input("n=2, t=3", np.int32([1, 1, 0, 1, 1, 1]))
# onnxruntime rotates the heads of a GroupQueryAttention only from 16 features up.
PROMPT = {"last": Input("n=2", np.int32([2, 2])), "total": np.int32(3)}
GROUPS = {"q": small("n=2, t=3, 16"), "k": WIDE, "v": WIDE, **PROMPT}
LONG_ANGLES = {"cos": np.cos(draw(8, 8) * 3), "sin": np.sin(draw(8, 8) * 3)}

# fmt: off
ATTENTION = [
    Case("y = Attention(q, k, v)", 23, **HEADS),
    Case("y = Attention<is_causal=1, scale=0.3>(q, k, v, bias)", 23, **HEADS, bias="t=3, s=4"),
    Case("y = Attention<softcap=0.5>(q, k, v, bias)", 23, **HEADS, bias="n=2, 1, t=3, s=4"),
    Case("y = Attention(q, k, v, mask)", 23, **HEADS, mask=Input("t=3, s=4", np.tri(3, 4, 1, bool))),
    Case('y = Attention(q, k, v, "", "", "", lengths)', 24, **HEADS, lengths=Input("n=2", [2, 4])),
    Case('y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, "", pk, pv)', 23,
         q=WIDE, k=TOKENS, v=TOKENS, **PAST),
    *each("0 1 2 3", 'y, "", "", scores = Attention<qk_matmul_output_mode=OP>(q, k, v, bias)', 23,
          **HEADS, bias="t=3, s=4", wrt=[]),
    Case("y = RotaryEmbedding<num_heads=2>(x, cos, sin, at)", 23, x=WIDE, at=PLACES, **ANGLES),
    Case("y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4>(x, cos, sin)", 23,
         x="n=2, 2, t=3, 6", cos="n=2, t=3, 2", sin="n=2, t=3, 2"),
]

FUSED_ATTENTION = [
    fused("y = Attention<num_heads=2>(x, w, b, mask)", x=TOKENS, w=small("4, 12"), b=small("12"),
          mask=PADDING),
    fused("y = Attention<num_heads=2, qkv_hidden_sizes=[2, 2, 4], scale=0.4>(x, w, b, ends)",
          x=TOKENS, w=small("4, 8"), b=small("8"), ends=Input("n=2", np.int32([2, 3]))),
    fused('y = Attention<num_heads=1>(x, w, b, bounds, "", bias)', x=small("2, t=3, 4"), w=small("4, 6"),
          b=small("6"), bounds=np.int32([3, 2, 1, 0]), bias="1, 1, t=3, t=3"),
    fused('y, present = Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)',
          x=TOKENS, w=small("4, 12"), b=small("12"), past=small("2, n=2, 2, p=2, 2")),
    fused("y = MultiHeadAttention<num_heads=2>(q, k, v, b, mask, bias)", q=small("n=2, s=2, 4"), k=TOKENS,
          v=WIDE, b=small("16"), mask=PADDING, bias="1, 2, s=2, t=3"),
    fused('y, keys, values = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", pk, pv)',
          q=TOKENS, k=TOKENS, v=TOKENS, **PAST),
    fused("y = MultiHeadAttention<num_heads=2>(q, pk, pv)", q=TOKENS, **PAST),
    *(fused(f'y, keys, values = GroupQueryAttention<num_heads=2, kv_num_heads=1, {attributes}>'
            '(q, k, v, "", "", last, total)', **GROUPS, wrt=["k"])
      for attributes in ("scale=0.6", "local_window_size=2", "softcap=0.4", "smooth_softmax=1")),
    fused('y, keys, values = GroupQueryAttention<num_heads=2, kv_num_heads=1>'
          '(q, k, v, "", "", last, total, "", "", "", bias, sinks)', **GROUPS,
          bias="n=2, 1, t=3, t=3", sinks="2"),
    *(fused("y, keys, values = GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1,"
            f'rotary_interleaved={interleaved}>(qkv, "", "", pk, pv, last, total, cos, sin)',
            qkv=small("1, t=2, 64"), pk=small("1, 1, p=2, 16"), pv=small("1, 1, p=2, 16"),
            last=Input("1", np.int32([3])), total=np.int32(4), **LONG_ANGLES)
      for interleaved in (0, 1)),
    fused("y = RotaryEmbedding(x, at, cos, sin)", x=WIDE, at=PLACES, **ANGLES),
    fused("y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4, num_heads=2>(x, first, cos, sin)",
          x="n=2, 2, t=3, 6", first=Input("1", [4]), **ANGLES),
]

LAYERS = [
    fused("y = FusedMatMul<transA=1, transB=1, alpha=0.5>(a, b)", a="n=2, 3, 2", b="4, 3"),
    fused("y = FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(a, b)", a="3, n=2, 2, 2",
          b="4, n=2, 2, 2"),
    fused('y = FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(a, b, c)',
          a="n=2, 3", b="4, 3", c="4"),
    *(fused(f"y = FusedConv<{activation}, pads=[1, 1]>(x, w, b, z)", x=small("n=2, 2, w=3"),
          w=small("2, 2, 3"),
            b=small("2"), z=small("n=2, 2, w=3"))
      for activation in ('activation="Tanh"', 'activation="Clip", activation_params=[-0.5, 0.7]',
                         'activation="HardSigmoid", activation_params=[0.4, 0.3]')),
    *(fused(f"y = {name}(x)", x=TOKENS)
      for name in ("Gelu", "FastGelu", "QuickGelu", "QuickGelu<alpha=1.0>")),
    *(fused(f"y = {name}(x, b)", x=TOKENS, b="4") for name in ("BiasGelu", "FastGelu")),
    Case("y = LayerNormalization(x, scale, shift)", 11, x=TOKENS, scale="4", shift="4"),
    Case("y = ScaledTanh<alpha=1.7, beta=0.6>(x)", 9, x="n=2, 3"),
    Case("y = ParametricSoftplus<alpha=1.7, beta=0.6>(x)", 9, x="n=2, 3"),
    Case("y, inverse = SimplifiedLayerNormalization<axis=1>(x, scale)", 14, x="n=2, 3, 2", scale="3, 2"),
    fused('y, "", "", sum = SkipLayerNormalization(x, skip, scale, shift, b)',
          x=TOKENS, skip="1, t=3, 4", scale="4", shift="4", b="4"),
    fused('y, "", "", sum = SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, scale, b)',
          x=TOKENS, skip=TOKENS, scale="4", b="4"),
    fused("y, lengths, sum = EmbedLayerNormalization(ids, kinds, words, places, "
          "segments, scale, shift, mask)",
          ids=Input("n=2, t=3", np.int32([4, 0, 2, 2, 1, 4])), kinds=PADDING, words="5, 4", places="4, 4",
          segments="2, 4", scale="4", shift="4", mask=PADDING),
    fused('y, lengths = EmbedLayerNormalization(ids, "", words, places, "", scale, shift, "", at)',
          ids=PADDING, words="2, 4", places="4, 4", scale="4", shift="4", at=np.int32([[3, 0, 1]])),
]

QUANTISED = [
    Case("y = QuantizeLinear(x, scale)", 10, x="n=3, 4", scale=0.005),
    Case("y = QuantizeLinear<axis=-1>(x, scale, zero)", 13, x="n=3, 2", scale=[0.01, 0.3],
         zero=np.int8([3, -7])),
    Case("y = QuantizeLinear<block_size=2, output_dtype=5>(x, scale)", x="2, 3",
         scale=[[0.1, 1e-5], [0.2, 0.3]]),
    Case("w = DequantizeLinear<axis=0>(levels, scale, zero) y = MatMul(x, w)", x="n=2, 3",
         levels=octets(3, 4), scale=[0.01, 0.02, 0.005], zero=octets(3)),
    Case("y = DequantizeLinear<block_size=2>(levels, scale)", levels=np.int8([[1, -5, 9]]), scale="1, 2"),
    *(fused(f"y = MatMulNBits<K=40, N=3, block_size=16, bits={bits}>(x, w, scales, zeros)",
          x=small("n=2, 40"),
            w=octets(3, 3, 2 * bits), scales=draw(9) / 2**bits, zeros=octets(3 * -(-3 * bits // 8)))
      for bits in (2, 4, 8)),
    fused('y = MatMulNBits<K=32, N=2, block_size=16>(x, w, scales, "", "", b)', x=small("n=1, t=2, 32"),
          w=octets(2, 2, 8), scales=draw(2, 2) / 8, b="2"),
    fused("y = MatMulNBits<K=32, N=2, block_size=16>(x, w, scales, zeros, groups)", x=small("n=2, 32"),
          w=octets(2, 2, 8), scales=draw(4) / 8, zeros=draw(2, 2) + 8, groups=np.int32([0, 1, 1, 0] * 8)),
]

HIDDEN = np.where(np.tri(3, 4), 0, -np.inf).astype("f4")
RECURRENT = {"q": WIDE, "k": TOKENS, "v": TOKENS, "state": small("n=2, 2, 2, 2")}
SQUASH = "g (float[a, b, c, d] x) => (float[a, b, c, d] z) { z = Tanh(x) }"

NEWEST = [
    ByReference('y, k2, v2, scores = Attention<softcap=0.5, qk_matmul_output_mode=1>(q, k, v, bias)', 27,
                **HEADS, bias="t=3, s=4"),
    ByReference("y = Attention<softcap=0.5>(q, k, v, mask)", 23, **HEADS, mask=HIDDEN),
    ByReference("y = Attention(q, k, v, short)", 24, **HEADS, short="t=3, 2"),
    ByReference(f"y = ai.onnx.preview.FlexAttention<score_mod={SQUASH}, prob_mod={SQUASH}>(q, k, v)", 26,
         **HEADS),
    ByReference("y, next = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, state, decay, beta)", 27,
                **RECURRENT, decay=Input("n=2, t=3, 4", high=0), beta=Input("n=2, t=3, 2", low=0, high=1)),
    ByReference('y, next = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(q, k, v)', 27,
                q=TOKENS, k=TOKENS, v=WIDE),
    ByReference('y, next = CausalConvWithState<activation="silu">(x, w, b, past)', 27,
                x="n=2, 2, t=4", w="2, 1, 3", b="2", past="n=2, 2, 2"),
    ByReference("y, next = CausalConvWithState(x, w)", 27, x="n=1, 2, t=1", w="2, 1, 3"),
]
# fmt: on


@for_each(ATTENTION + FUSED_ATTENTION + LAYERS + QUANTISED + NEWEST)
def test_results_and_gradients(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def test_a_query_that_sees_no_key_has_zero_gradients(ortrain, tmp_path):
    case = Case("y = Attention(q, k, v, mask)", 23, **HEADS, mask=np.tri(3, 4, -1, bool))
    model, [y] = case.run()
    assert not evaluate(ortrain, tmp_path, model, case.feeds)["y"][:, :, 0].any()
    for found in gradients(ortrain, tmp_path, model, case.feeds, ["q", "k", "v"], np.ones_like(y)):
        assert all(np.isfinite(gradient).all() for gradient in found.values())
        assert not found["q"][:, :, 0].any()
        assert found["q"][:, :, 2].all()


def test_an_empty_cache_changes_nothing(ortrain, tmp_path):
    node = "y, keys, values = GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, last, total)"
    check(fused(node, **GROUPS, pk="n=2, 1, p=0, 8", pv="n=2, 1, p=0, 8", wrt=[]), ortrain, tmp_path)


@pytest.mark.parametrize(
    ("zero", "expected"),
    [
        (helper.make_tensor("zero", TensorProto.INT8, [], [0]), [0, 1, 1, 1, 1, 0]),
        (helper.make_tensor("zero", TensorProto.UINT8, [], [0]), [0, 0, 1, 1, 1, 0]),
        (helper.make_tensor("zero", TensorProto.INT4, [], [0]), [0, 0, 1, 1, 0, 0]),
    ],
    ids=["int8", "uint8", "int4"],
)
def test_gradients_pass_straight_through_until_a_value_saturates(zero, expected, ortrain, tmp_path):
    nodes = "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)"
    case = Case(nodes, x=Input("n=6", [-np.inf, -3.0, -0.02, 0.44, 5.0, 30.0]), scale=0.1)
    model = case.model()
    model.graph.initializer.append(zero)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    [y] = session_for(model).run(None, case.feeds)
    np.testing.assert_array_equal(evaluate(ortrain, tmp_path, model, case.feeds)["y"], y)
    for found in gradients(ortrain, tmp_path, model, case.feeds, ["x"], np.ones_like(y)):
        np.testing.assert_allclose(found["x"], expected, rtol=1e-6)


def test_gradients_follow_integers_that_are_moved(ortrain, tmp_path):
    nodes = "q = QuantizeLinear(x, scale) t = Transpose(q) y = DequantizeLinear(t, scale)"
    case = Case(nodes, x=Input("n=2, 3", low=0), scale=0.1)
    for found in gradients(ortrain, tmp_path, case.run()[0], case.feeds, ["x"], draw(3, 2)):
        np.testing.assert_allclose(found["x"], draw(3, 2).T, rtol=1e-6)


def trained_names(ortrain, folder, model):
    onnx.save(model, folder / "model.onnx")
    ortrain("build-grad", "model.onnx", "--loss", "mse", "-o", "graph.onnx")
    outputs = [output.name for output in onnx.load(folder / "graph.onnx").graph.output]
    return {name.removesuffix("_grad") for name in outputs if name != "loss"}


SIDE = 512
# fmt: off
NARROW = [
    fused(f'y = MatMulNBits<K={SIDE}, N={SIDE}, block_size=32>(x, w, scales, "", "", b)', x=f"n=1, {SIDE}",
          w=octets(SIDE, SIDE // 32, 16), scales=draw(SIDE * SIDE // 32), b=draw(SIDE)),
    Case("d = DequantizeLinear(w, scales) y = Gemm(x, d, b)", x=f"n=1, {SIDE}",
         w=octets(SIDE, SIDE), scales=draw(SIDE), b=draw(SIDE)),
]
# fmt: on


@for_each(NARROW)
def test_integer_weights_stay_frozen_and_narrow(case, ortrain, tmp_path):
    assert trained_names(ortrain, tmp_path, case.run()[0]) == {"b"}
    plan = json.loads(ortrain("plan", "graph.onnx", "--json").stdout)
    steps = max(buffer["end"] for buffer in plan["buffers"])
    lasting = sum(b["size"] for b in plan["buffers"] if (b["start"], b["end"]) == (0, steps))
    assert case.constants["w"].nbytes <= lasting < 2 * SIDE * SIDE


# fmt: off
LAYER_NORM = """mean = ReduceMean<axes=[-1]>(sum) centred = Sub(sum, mean) squares = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(squares) safe = Add(variance, epsilon) deviation = Sqrt(safe)
    unit = Div(centred, deviation) scaled = Mul(unit, gamma) y = Add(scaled, beta)"""
NUMBERS = {"one": 1.0, "two": 2.0, "half": 0.5, "root": 2**0.5, "epsilon": 1e-5}
UNFUSED = [
    (Case("""c = Conv<pads=[1, 1, 1, 1]>(x, w1, b1) r = Relu(c) f = Flatten(r) g = Gemm<transB=1>(f, w2, b2)
             y = Tanh(g)""", 13, x="n=2, 2, 3, 3", w1=draw(2, 2, 3, 3), b1=draw(2), w2=draw(4, 18) / 9,
         b2=draw(4)),
     {"FusedConv", "FusedGemm"}),
    (Case(f"""p = MatMul(x, w1) h = Add(p, b1) d = Div(h, root) e = Erf(d) a = Add(e, one) m = Mul(h, a)
              g = Mul(m, half) o = MatMul(g, w2) biased = Add(o, b2) sum = Add(biased, x) {LAYER_NORM}""", 13,
          x=TOKENS, w1=draw(4, 6), b1=draw(6), w2=draw(6, 4), b2=draw(4), gamma=draw(1, 4)[0],
          beta=draw(4, 1)[:, 0], **NUMBERS),
     {"BiasGelu", "SkipLayerNormalization"}),
    (Case("""squares = Pow(x, two) mean = ReduceMean<axes=[-1]>(squares) safe = Add(mean, epsilon)
             size = Sqrt(safe) unit = Div(x, size) h = Mul(unit, gamma) p = MatMul(h, w) s = Sigmoid(p)
             g = Mul(p, s) t = Transpose<perm=[0, 2, 1]>(g) scores = MatMul(g, t)
             y = Mul(scores, half)""", 13,
          x=TOKENS, gamma=draw(4), w=draw(4, 5), **NUMBERS),
     {"SimplifiedLayerNormalization", "QuickGelu", "FusedMatMul"}),
]
# fmt: on


def optimized(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return onnx.load(path)


@pytest.mark.parametrize(("case", "fusions"), UNFUSED, ids=[min(row[1]) for row in UNFUSED])
def test_an_optimized_model_trains_like_its_source(case, fusions, ortrain, tmp_path):
    source, [y] = case.run()
    np.savez(tmp_path / "data.npz", **case.feeds, labels=draw(*y.shape))
    rewritten = optimized(source, tmp_path / "optimized.onnx")
    assert fusions <= {node.op_type for node in rewritten.graph.node}

    def train(model):
        onnx.save(model, tmp_path / "model.onnx")
        flags = ["--loss", "mse", "--optimizer", "sgd", "--lr", 0.05, "--steps", 3, "--batch-size", 2]
        ortrain("run", "model.onnx", "--data", "data.npz", *flags, "-o", "trained.onnx")
        trained = onnx.load(tmp_path / "trained.onnx")
        assert trained.graph.node == model.graph.node
        session_for(trained)
        return {t.name: numpy_helper.to_array(t) for t in trained.graph.initializer if t.dims}

    expected, found = train(source), train(rewritten)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert not np.array_equal(value, case.constants[name])
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


# fmt: off
WITH_WEIGHTS = [
    (fused('y = Attention<num_heads=2>(x, w, b, "", "", relative)', x=TOKENS, w=draw(4, 12), b=draw(12),
           relative=draw(1, 2, 3, 3)), {"w", "b", "relative"}),
    (Case("h = MatMul(x, w) y = Attention<q_num_heads=1, kv_num_heads=1>(h, h, h, mask)", 23, x=TOKENS,
          w=draw(4, 4), mask=HIDDEN[:, :3]), {"w"}),
    (fused("h = MatMul(x, w) y = RotaryEmbedding(h, at, cos, sin)", x=TOKENS, w=draw(4, 4), at=PLACES,
           **ANGLES), {"w"}),
    (fused('y, keys, values = GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>'
           '(x, "", "", "", "", last, total, cos, sin, "", "", sinks)', x="n=2, t=3, 64", sinks=draw(2),
           **PROMPT, **LONG_ANGLES), {"sinks"}),
    (fused('y, lengths = EmbedLayerNormalization(ids, "", words, places, "", scale, shift)', ids=PADDING,
           words=draw(2, 4), places=draw(3, 4), scale=draw(4), shift=draw(1, 4)[0]),
     {"words", "places", "scale", "shift"}),
    (Case("q = QuantizeLinear(w, scales) d = DequantizeLinear(q, scales) y = MatMul(x, d)", x="n=2, 3",
          w=draw(3, 2), scales=[0.1, 0.2]), {"w"}),
]
# fmt: on


@pytest.mark.parametrize(("case", "names"), WITH_WEIGHTS, ids=[str(row[0]) for row in WITH_WEIGHTS])
def test_weights_are_told_from_tables_and_scales(case, names, ortrain, tmp_path):
    assert trained_names(ortrain, tmp_path, case.run()[0]) == names
