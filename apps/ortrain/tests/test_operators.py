"""Each of the standard's tensor operators, in its old and new spellings, against onnxruntime."""

import numpy as np
import pytest
from operator_checks import Case, Input, check, each, evaluate, for_each, gradients

END = np.iinfo("i8").max
MATRIX, CUBE, IMAGE = "n=3, 4", "n=2, 3, w=4", "n=2, 4, h=2, w=3"
INTEGERS = Input("n=2, 3", [7, -7, 5, -5, 0, 6])
BITS = Input("n=4", np.uint8([1, 6, 129, 255]))
LABELS = Input("n=2, w=4", [0, 2, 1, 1, 2, 0, 0, 1])


def several(names, *args, **values):
    """One case for several operators of one input."""
    outputs = ", ".join(names.lower().split())
    nodes = " ".join(f"{name.lower()} = {name}(x)" for name in names.split())
    return Case(f"{nodes} y = Concat<axis=0>({outputs})", *args, **values)


# fmt: off
POINTWISE = [
    several("Neg Abs Sign Floor Ceil Round Exp Erf Identity", x=MATRIX),
    several("Sin Cos Atan Sinh Cosh Tanh Asinh", x=MATRIX),
    several("Tan Asin Acos Atanh", x=Input(MATRIX, low=-0.8, high=0.8)),
    several("Reciprocal Sqrt Log Acosh", x=Input(MATRIX, low=1.2, high=3)),
    several("Relu Sigmoid Softplus Softsign Mish HardSwish Gelu", x=Input(MATRIX, low=-4, high=4)),
    several("LeakyRelu Elu Selu Celu HardSigmoid ThresholdedRelu Shrink", x=Input(MATRIX, low=-4, high=4)),
    *each("LeakyRelu Elu Selu Celu HardSigmoid ThresholdedRelu", "y = OP<alpha=0.6>(x)", x=MATRIX),
    Case("y = Swish<alpha=0.6>(x)", 24, x=MATRIX),
    Case('y = Gelu<approximate="tanh">(x)', x=MATRIX),
    Case("y = Shrink<bias=0.3, lambd=1.0>(x)", x=MATRIX),
    Case("y = PRelu(x, slope)", 7, x=CUBE, slope="3, 1"),
    *each("Add Sub Mul Div Pow", "y = OP(a, b)", 7, a=Input("n=2, 1, 3", low=0.5), b=Input("m=2, 1", low=1)),
    *each("Sum Mean Max Min", "y = OP(a, b, c)", a=MATRIX, b="4", c="n=3, 1"),
    Case("y = Mul(a, b)", a="n=1, 2", b="m=3, 2"),
    Case("y = Pow(x, p)", x=MATRIX, p=[0, 1, 2, 3]),
    Case("y = Pow(x, p)", wrt=[], x=Input("3", [2, 9, 10]), p=[3.0, 0.5, 1.5]),
    Case("y = Mod<fmod=1>(a, b)", a=MATRIX, b=Input("", 0.7)),
    *each("Div Mod Mod<fmod=1>", "y = OP(a, b)", a=INTEGERS, b=[3, 3, -2]),
    Case("y = Clip<min=-1.0, max=0.5>(x)", 7, x=MATRIX),
    *each("low,high low ,high high,low", "y = Clip(x, OP)", x=MATRIX, low=Input("", -1.0),
         high=Input("", 0.5)),
    Case("c = Less(a, b) y = Where(c, a, b)", a=MATRIX, b="4"),
    *each("Equal Less LessOrEqual Greater GreaterOrEqual", "y = OP(a, b)", a=INTEGERS, b=[7, 0, 6]),
    *each("And Or Xor", "c = Not(a) y = OP(c, b)", a=Input("2, 1", [True, False]), b=[True, False]),
    *each("BitwiseAnd BitwiseOr BitwiseXor", "c = BitwiseNot(a) y = OP(c, b)", a=BITS, b=np.uint8(12)),
    *each("LEFT RIGHT", 'y = BitShift<direction="OP">(a, b)', a=BITS, b=np.uint8([0, 2, 1, 7])),
    Case("y = BitCast<to=3>(x)", 26, x=BITS),
    *each("IsNaN IsInf IsInf<detect_negative=0>", "y = OP(x)", x=Input("4", [np.nan, np.inf, -np.inf, 1.0])),
    *each("6 9 10", "y = Cast<to=OP>(x)", x=MATRIX),
    Case("d = Cast<to=11>(x) y = CastLike(d, x)", x=MATRIX),
]

REDUCERS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"
REDUCTIONS = [
    *each(REDUCERS, "y = ReduceOP<keepdims=0>(x, axes)", x=Input(CUBE, low=0.5, high=1.5), axes=[-1, 1]),
    *each("Sum Max Min", "y = ReduceOP<axes=[-2]>(x)", 11, x=CUBE),
    *each("Max Min", "y = ReduceOP<keepdims=0>(x)", 13, x=CUBE),
    *each("Max Min", "y = ReduceOP(x, axes)", x=CUBE, axes=np.int64([])),
    *each("Sum Max Min", "y = ReduceOP<noop_with_empty_axes=1>(x, axes)", x=CUBE, axes=np.int64([])),
    *each("Sum Mean Max L2", "y = ReduceOP(x, axes)", x=INTEGERS, axes=[1]),
    *each("Softmax LogSoftmax Hardmax", "y = OP(x)", 11, x=CUBE),
    *each("Softmax LogSoftmax Hardmax", "y = OP<axis=-2>(x)", x=CUBE),
    *each("reverse=0 reverse=1 exclusive=1 reverse=1,exclusive=1", "y = CumSum<OP>(x, axis)", x=CUBE,
         axis=-1),
    Case("y = CumProd<reverse=1, exclusive=1>(x, axis)", 26, x=MATRIX, axis=0),
    *each("ArgMax ArgMin", "y = OP<axis=1, keepdims=0>(x)", x=CUBE),
    Case("y = ArgMax<select_last_index=1>(x)", x=Input("n=4", [1.0, 2.0, 2.0, 0.0])),
    Case("y, i = TopK<k=2>(x)", 9, x=CUBE),
    Case("y, i = TopK<axis=1, largest=0>(x, k)", x=CUBE, k=[2]),
    *each("mean sum none", 'y = NegativeLogLikelihoodLoss<reduction="OP", ignore_index=1>(x, t, w)',
          x=CUBE, t=LABELS, w=[0.5, 1.0, 2.0]),
    Case("y, p = SoftmaxCrossEntropyLoss(x, t)", x=CUBE, t=LABELS),
    Case("y = SoftmaxCrossEntropyLoss<ignore_index=2>(x, t, w)", x=CUBE, t=LABELS, w=[0.5, 1.0, 2.0]),
]

STATISTICS = {"s": "4", "b": "4", "m": [0.1, -0.2, 0.3, 0.0], "v": [0.5, 1.0, 1.5, 2.0]}
NORMS = [
    Case("y = BatchNormalization<epsilon=0.1>(x, s, b, m, v)", 9, x=IMAGE, **STATISTICS),
    Case("y = BatchNormalization<spatial=0>(x, s, b, m, v)", 7,
         x="n=2, 2, 2", s="2, 2", b="2, 2", m=[[0.1, 0.2], [0.3, 0.4]], v=[[1.0, 2.0], [3.0, 4.0]]),
    Case("y, m2, v2 = BatchNormalization<training_mode=1, momentum=0.7>(x, s, b, m, v)", x=IMAGE,
         **STATISTICS),
    Case("y, mean, inverse = LayerNormalization<axis=1>(x, s, b)", x="n=2, 3, 4", s="3, 4", b="3, 4"),
    Case("y = LayerNormalization<epsilon=0.1>(x, s)", x=MATRIX, s="4"),
    Case("y = RMSNormalization(x, s)", 23, x=MATRIX, s="4"),
    Case("y = InstanceNormalization(x, s, b)", x=IMAGE, s="4", b="4"),
    Case("y = GroupNormalization<num_groups=2>(x, s, b)", x=IMAGE, s="4", b="4"),
    *each("1 2", "y = LpNormalization<p=OP, axis=1>(x)", x=CUBE),
    Case("y = MeanVarianceNormalization(x)", 13, x=IMAGE),
    Case("y = Dropout<ratio=0.3>(x)", 7, x=MATRIX),
    Case("y, mask = Dropout(x, ratio)", x=MATRIX, ratio=0.3),
]

LINEAR_ALGEBRA = [
    Case("y = MatMul(a, b)", a="n=2, 1, 2, 3", b="m=2, 3, 2"),
    Case("y = MatMul(a, b)", a="3", b=CUBE),
    Case("y = MatMul(a, b)", a=MATRIX, b="4"),
    Case("y = Gemm<transB=1>(a, b, c)", 7, a=MATRIX, b="2, 4", c="2"),
    Case("y = Gemm<transA=1, alpha=0.5, beta=2.0>(a, b, c)", a=MATRIX, b="n=3, 2", c="4, 1"),
    Case("y = Gemm(a, b)", a=MATRIX, b="4, 2"),
    *each("bij,bkj->bik bij,bkj ...j,...j->... bij,bij->jb bij,ckl->il",
          'y = Einsum<equation="OP">(a, b)', a=CUBE, b=CUBE),
    *each("bii->ib ...ii bij->", 'y = Einsum<equation="OP">(x)', x="n=2, m=3, m=3"),
    Case('y = Einsum<equation="ij, jk, k -> i">(a, b, c)', a=MATRIX, b="4, 2", c="2"),
    Case("y = Det(x)", x="n=2, 4, 4"),
    Case("y = Det(x)", x=Input("3, 3", [0.0, 1, 2, 0, 3, 1, 0, 2, 2])),
]

MOVEMENT = [
    Case("y = Reshape(x, shape)", 7, x=IMAGE, shape=[0, 2, -1]),
    Case("y = Reshape<allowzero=1>(x, shape)", wrt=[], x="2, 0", shape=[0, 3]),
    *each("0 -1 3", "y = Flatten<axis=OP>(x)", x=CUBE),
    Case("u = Unsqueeze<axes=[3, 0]>(x) y = Squeeze<axes=[-1]>(u)", 11, x=MATRIX),
    Case("u = Unsqueeze(x, axes) y = Squeeze(u)", x=MATRIX, axes=[-1, 1]),
    Case("t = Transpose(x) y = Transpose<perm=[1, 2, 0]>(t)", x=CUBE),
    Case("y = Expand(x, shape)", x="n=3, 1", shape=[2, 1, 4]),
    Case("y = Concat<axis=-1>(a, b, a)", a=CUBE, b="n=2, 3, m=1"),
    Case("y = Slice<starts=[1, -2], ends=[100, -1]>(x)", 9, x=MATRIX),
    Case("y = Slice(x, a, b, axes, by)", x=CUBE, a=[-1, 0], b=[-END, END], axes=[2, 1], by=[-2, 2]),
    Case("y = Slice(x, a, b)", x=MATRIX, a=[5], b=[2]),
    Case("y, z = Split<axis=1, split=[1, 3]>(x)", 11, x=MATRIX),
    Case("z, y = Split<axis=2>(x)", 13, x=CUBE),
    Case("a, b = Split<num_outputs=2>(x) y = Concat<axis=0>(b, a)", x=MATRIX),
    Case("y = Tile(x, repeats)", x=MATRIX, repeats=[2, 3]),
    *each("DCR CRD", 'y = DepthToSpace<blocksize=2, mode="OP">(x)', x="n=1, 8, h=2, w=3"),
    Case("y = SpaceToDepth<blocksize=2>(x)", x="n=1, 2, h=4, w=2"),
    Case("y = Pad<pads=[1, 0, 0, 2], value=0.5>(x)", 7, x=MATRIX),
    *each("constant reflect edge wrap", 'y = Pad<mode="OP">(x, pads)', x=MATRIX, pads=[2, 0, 1, 3]),
    Case('y = Pad<mode="reflect">(x, pads)', x="n=2, 2, h=3, w=4", pads=[0, 0, 1, 2, 0, 0, 0, 1]),
    *each("constant edge", 'y = Pad<mode="OP">(x, pads, fill, axes)',
          x=CUBE, pads=[-1, 2], fill=Input("", 0.5), axes=[-1]),
    Case("y = CenterCropPad<axes=[2, 0]>(x, shape)", x=CUBE, shape=[1, 5]),
    *each("0 1", "y = Trilu<upper=OP>(x, k)", x=CUBE, k=Input("", 1)),
]

INDEXING = [
    Case("y = Gather<axis=-1>(x, i)", x=CUBE, i=Input("m=2, 2", np.int32([0, -1, 3, 1]))),
    Case("y = GatherElements<axis=1>(x, i)", x=MATRIX, i=[[0, 0], [-1, 2]]),
    Case("y = GatherND(x, i)", x=CUBE, i=Input("m=3, 2", [0, 2, -1, 1, 0, 2])),
    Case("y = GatherND<batch_dims=1>(x, i)", x=CUBE, i=Input("n=2, 1, 2", [0, -1, 2, 1])),
    Case("y = Scatter<axis=1>(x, i, u)", 9, x=MATRIX, i=[[0, 3], [2, 1]], u="2, 2"),
    *each("add mul max min", 'y = ScatterElements<reduction="OP">(x, i, u)', x=MATRIX,
         i=[[0, -1], [0, 1]], u="2, 2"),
    *each("none add", 'y = ScatterND<reduction="OP">(x, i, u)', x=CUBE, i=[[0, 2], [-1, 1]], u="2, w=4"),
    *each("linear circular", 'y = TensorScatter<mode="OP">(x, u, at)', 24,
          x="n=2, 4, 2", u="n=2, 2, 2", at=Input("n=2", [2, 1])),
    *each("Compress Compress<axis=1>", "y = OP(x, keep)", x=MATRIX, keep=[True, False, True]),
    Case("y = ReverseSequence(x, lengths)", x="t=4, n=2, 2", lengths=Input("n=2", [3, 4])),
    Case("y = ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)", x=MATRIX, lengths=[1, 4, 2]),
    Case("i = NonZero(keep) j = Transpose(i) y = GatherND(x, j)", x=MATRIX, keep=[[0, 2, 1], [1, 0, 0]]),
    Case("s = Shape(x) ones = ConstantOfShape<value=int64[1]{1}>(s) y = NonZero(ones)", x=CUBE),
    Case("y = OneHot<axis=1>(i, depth, values)", i=INTEGERS, depth=6, values=[0.5, 2.0]),
]

SHAPE_ARITHMETIC = [
    Case("s = Shape<start=1, end=-1>(x) n = Size(x) y = Add(s, n)", x=IMAGE),
    Case("s = Shape(x) c = ConstantOfShape<value=float[1]{2}>(s) y = Mul(x, c)", x=CUBE),
    Case("""a = Constant<value_float=2.0>() b = Constant<value_floats=[1.0, 3.0]>()
            c = Constant<value_int=1>() d = Constant<value_ints=[0]>()
            p = Mul(a, b) q = Add(c, d) r = Gather(p, q) y = Mul(x, r)""", x=MATRIX),
    Case("s = Shape(x) n = Gather(s, zero) r = Range(n, zero, by) i = Sub(r, one) y = Gather(x, i)",
         x=MATRIX, zero=0, one=1, by=-2),
    Case("y = Range(a, b, by)", a=0.5, b=2.0, by=0.4),
    Case("y = EyeLike<k=1>(x)", wrt=[], x=MATRIX),
    Case("""s = Shape<start=2>(x) f = Cast<to=1>(s) half = Div(f, two) up = Ceil(half) i = Cast<to=7>(up)
            y = Slice(x, zeros, i, axes)""", x=IMAGE, two=2.0, zeros=[0, 0], axes=[2, 3]),
    Case("""s = Shape(x) f = Cast<to=1>(s) more = Mul(f, factor) down = Floor(more) i = Cast<to=7>(down)
            y = CenterCropPad(x, i)""", x=MATRIX, factor=1.5),
    Case("s = Shape<start=1>(x) n = ReduceProd(s) to = Concat<axis=0>(open, n) y = Reshape(x, to)",
         x=IMAGE, open=[-1]),
    *each("HannWindow HammingWindow<periodic=0> BlackmanWindow", "y = OP(n)", n=7),
    Case("y = MelWeightMatrix(bands, n, rate, low, high)", bands=8, n=32, rate=8000, low=20.0, high=4000.0),
]

SEQUENCES = [
    Case("""e = SequenceEmpty() s = SequenceInsert(e, a) t = SequenceInsert(s, b, zero)
            y = ConcatFromSequence<axis=1, new_axis=1>(t)""", a=MATRIX, b=MATRIX, zero=0),
    Case("s = SplitToSequence<axis=1>(x, size) t = SequenceErase(s, zero) y = ConcatFromSequence<axis=0>(t)",
         x=MATRIX, size=3, zero=0),
    Case("s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, at)", x=MATRIX, at=-2),
    Case("s = SequenceConstruct(x, x) y = SequenceLength(s)", x=MATRIX),
    Case("""s = SequenceConstruct(a, b)
            t = SequenceMap<body = product (float[] p, float[] q) => (float[] r) { r = Mul(p, q) }>(s, c)
            y = ConcatFromSequence<axis=0>(t)""", a=MATRIX, b="2, 4", c="4"),
    Case("o = Optional(x) has = OptionalHasElement(o) e = OptionalGetElement(o) y = Where(has, e, zero)",
         x=MATRIX, zero=0.0),
]

TABULAR = [
    Case("y = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0, 4.0], scale=[0.5, 1.0, 2.0, 3.0]>(x)", x=MATRIX),
    *each("MAX L1 L2", 'y = ai.onnx.ml.Normalizer<norm="OP">(x)', x=Input(MATRIX, low=-1, high=4)),
    Case("y = ai.onnx.ml.Binarizer<threshold=0.5>(x)", wrt=[], x=MATRIX),
    Case("y = ai.onnx.ml.Imputer<replaced_value_int64=5, imputed_value_int64s=[1, 2, 3]>(x)", x=INTEGERS),
    Case("y = ai.onnx.ml.Imputer<replaced_value_float=nan, imputed_value_floats=[3.0]>(x)",
         x=Input("n=1, 2", [np.nan, 1.0])),
    *(Case("y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", x=shape, i=[[3], [0]]) for shape in (MATRIX, "4")),
]

FAMILIES = (POINTWISE, REDUCTIONS, NORMS, LINEAR_ALGEBRA, MOVEMENT, INDEXING, SHAPE_ARITHMETIC,
            SEQUENCES, TABULAR)
# fmt: on


@for_each([case for family in FAMILIES for case in family])
def test_agrees_with_onnxruntime(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def on(nodes, values, *args, **constants):
    return Case(nodes, *args, x=Input(f"n={len(values)}", np.float32(values)), **constants)


# Where finite differences cannot tell, these are PyTorch's gradients of the sum of y.
KINKS = [
    (on("y = ReduceMax(x)", [2, 2, 1]), [0.5, 0.5, 0]),
    (on("y = ReduceMin<axes=[-1], keepdims=0>(x)", [1, 2, 1, 1], 13), [1 / 3, 0, 1 / 3, 1 / 3]),
    (on("y = ReduceProd(x)", [2, 0, 3]), [0, 6, 0]),
    (on("y = ReduceL2(x)", [0, 0]), [0, 0]),
    (on("y = Max(x, one)", [0, 1, 2], one=1.0), [0, 0.5, 1]),
    (on("y = Clip(x, low, high)", [-1, 0, 1, 2], low=0.0, high=1.0), [0, 1, 1, 0]),
    (on("y = Abs(x)", [-1, 0, 1]), [-1, 0, 1]),
    (on("y = Relu(x)", [-1, 0, 1]), [0, 0, 1]),
    (on("y = LeakyRelu<alpha=0.25>(x)", [-1, 0, 1]), [0.25, 0.25, 1]),
    (on("y = Elu<alpha=0.5>(x)", [-200, 0, 200]), [0, 0.5, 1]),
    (on("y = Celu<alpha=0.5>(x)", [-200, 0, 200]), [0, 1, 1]),
    (on("y = Softplus(x)", [-200, 0, 200]), [0, 0.5, 1]),
    (on("y = Mish(x)", [-200, 0, 200]), [0, 0.6, 1]),
    (on("y = HardSwish(x)", [-3, 0, 3]), [0, 0.5, 1]),
    (on("y = ReduceLogSumExp(x)", [200, 200, -np.inf]), [0.5, 0.5, 0]),
    (on("y = Pow(x, p)", [0, 0, 0], p=[0.0, 1.0, 2.0]), [0, 1, 0]),
]


@pytest.mark.parametrize(("case", "expected"), KINKS, ids=[str(case) for case, _ in KINKS])
def test_gradients_at_kinks_and_extremes(case, expected, ortrain, tmp_path):
    model, results = case.run()
    for found in gradients(ortrain, tmp_path, model, case.feeds, ["x"], np.ones_like(results[0])):
        np.testing.assert_allclose(found["x"], expected, atol=1e-6)


def results_of(case, ortrain, folder):
    return evaluate(ortrain, folder, case.run()[0], case.feeds)


def test_dropout_scales_what_it_keeps_and_each_node_has_its_own_mask(ortrain, tmp_path):
    nodes = "a = Dropout(x, ratio, on) y, mask = Dropout(a, ratio, on)"
    results = results_of(on(nodes, np.ones(10_000), ratio=0.2, on=True), ortrain, tmp_path)
    np.testing.assert_allclose(np.unique(results["y"]), [0, 1 / 0.8**2], rtol=1e-6)
    assert not results["y"][~results["mask"]].any()
    assert results["mask"].mean() == pytest.approx(0.8, abs=0.02)
    assert (results["y"] > 0).mean() == pytest.approx(0.8**2, abs=0.02)


# Each with the mean and the standard deviation of its distribution.
DISTRIBUTIONS = [
    (Case("y = RandomUniform<shape=[100, 100], low=1.0, high=3.0>()"), 2, 2 / 12**0.5),
    (Case("y = RandomNormal<shape=[10000], mean=1.0, scale=0.5>()"), 1, 0.5),
    (on("y = RandomUniformLike(x)", np.ones(10_000)), 0.5, 1 / 12**0.5),
    (on("y = RandomNormalLike<seed=1.0>(x)", np.ones(10_000)), 0, 1),
    (on("y = Bernoulli(x)", np.full(10_000, 0.2)), 0.2, 0.4),
    (Case("y = Multinomial<sample_size=10000>(x)", x=[[0.0, -np.inf, np.log(4)]]), 1.6, 0.8),
]


@pytest.mark.parametrize(
    ("case", "mean", "deviation"), DISTRIBUTIONS, ids=[str(row[0]) for row in DISTRIBUTIONS]
)
def test_random_numbers_follow_their_distribution(case, mean, deviation, ortrain, tmp_path):
    samples = results_of(case, ortrain, tmp_path)["y"]
    assert (samples.mean(), samples.std()) == pytest.approx((mean, deviation), abs=0.04)
