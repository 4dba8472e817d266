"""Operators that are newer than the onnxruntime of these tests, and those that ortrain lacks."""

import json

import numpy as np
import onnx
import pytest
from operator_checks import Case, Input, evaluate, finite_differences, gradients, session_for

CHOICES = Input("n=3, 2", [0, 2, 1, 1, 2, 0])
GROUPED = """chosen = Gather(v, i)  rows = Unsqueeze(x, middle)  products = MatMul(rows, chosen)
    flat = Squeeze(products, third)  bias = Gather(b, i)  y = Add(flat, bias)"""
GROUPS = {"x": "n=3, 2", "w": "3, 2, 2", "b": "3, 2", "i": CHOICES, "middle": [1, 2], "third": [2]}
PAIR = {"a": "n=2, 3", "b": "n=2, 3"}
# Each with its definition in older operators.
# fmt: off
DEFINED = [
    ("y = SwiGLU<alpha=0.5>(a, b)", "h = Mul(a, k)  s = Sigmoid(h)  g = Mul(a, s)  y = Mul(g, b)",
     {**PAIR, "k": 0.5}),
    ("y = GeGLU(a, b)", "g = Gelu(a)  y = Mul(g, b)", PAIR),
    ('y = GeGLU<approximate="tanh">(a, b)', 'g = Gelu<approximate="tanh">(a)  y = Mul(g, b)', PAIR),
    ("y = Log1p(x)", "s = Add(x, k)  y = Log(s)", {"x": Input("n=4", low=-0.5), "k": 1.0}),
    ("y = Expm1(x)", "e = Exp(x)  y = Sub(e, k)", {"x": "n=4", "k": 1.0}),
    ("y = LogCumSumExp<axis=-1>(x)", "e = Exp(x)  s = CumSum(e, k)  y = Log(s)", {"x": "n=2, t=4", "k": 1}),
    ("y = GroupedMatMul(x, w, i, b)", f"v = Identity(w)  {GROUPED}", GROUPS),
    ("y = GroupedMatMul<transB=1>(x, w, i, b)", f"v = Transpose<perm=[0, 2, 1]>(w)  {GROUPED}", GROUPS),
    ('s = SpaceToDepth<blocksize=2, mode="CRD">(x)  y = DepthToSpace<blocksize=2, mode="CRD">(s)',
     "y = Identity(x)", {"x": "n=1, 2, 2, 4"}),
]
# fmt: on


@pytest.mark.parametrize(("nodes", "definition", "values"), DEFINED, ids=[row[0] for row in DEFINED])
def test_agrees_with_its_definition(nodes, definition, values, ortrain, tmp_path):
    case = Case(nodes, 29, **values)
    model, session = case.model(), session_for(Case(definition, **values).model())
    [wanted] = session.run(None, case.feeds)
    np.testing.assert_allclose(evaluate(ortrain, tmp_path, model, case.feeds)["y"], wanted, atol=1e-5)
    seed = np.random.default_rng(0).standard_normal(wanted.shape, "f4")
    for found in gradients(ortrain, tmp_path, model, case.feeds, case.wrt, seed):
        for name in case.wrt:
            np.testing.assert_allclose(
                found[name], finite_differences(session, case.feeds, name, seed), atol=2e-3
            )


EXTREMES = np.float32([-np.inf, -np.inf, -1000, -1000, 1000, np.inf, np.inf])
CODES = np.uint8([[1, 2, 7], [5, 0, 3]])
PACKED = np.uint8([[0b11_010_001, 0b1], [0b11_000_101, 0b0]])
# fmt: off
KNOWN = [
    (Case("y = Log1p(x)", 29, x=Input("1", [1e-8])), np.float32([1e-8])),
    (Case("y = Expm1(x)", 29, x=Input("1", [1e-8])), np.float32([1e-8])),
    (Case("y = LogCumSumExp(x)", 29, x=Input("7", EXTREMES)), np.logaddexp.accumulate(EXTREMES)),
    (Case("y = Pack<bits=3>(x)", 29, x=Input("2, 3", CODES)), PACKED),
    (Case("y = Pack<bits=3, axis=0, output_type=12>(x)", 29, x=Input("3, 2", CODES.T)),
     np.uint32([[465, 197]])),
    (Case("y = Unpack<bits=3>(x, n)", 29, x=Input("2, 2", PACKED), n=3), CODES),
    (Case("y = HammingWindow<periodic=0>(n)", 29, n=5), np.hamming(5).astype("f4")),
    (Case("y = MeanVarianceNormalization<axes=[0], epsilon=1.0>(x)", 29, x=Input("2", [1.0, 7.0])),
     np.float32([-0.75, 0.75])),
]
# fmt: on


@pytest.mark.parametrize(("case", "wanted"), KNOWN, ids=[str(row[0]) for row in KNOWN])
def test_known_results(case, wanted, ortrain, tmp_path):
    got = evaluate(ortrain, tmp_path, case.model(), case.feeds)["y"]
    np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


LACKING = {
    "text and files": """StringConcat StringNormalizer StringSplit RegexFullMatch TfIdfVectorizer ImageDecoder
        CategoryMapper""",
    "maps": "CastMap DictVectorizer",
    "results whose number no mask tells": "NonMaxSuppression Unique",
    "trees and support vectors": """TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
        SVMClassifier SVMRegressor""",
    "steps of training": "Adagrad Adam Gradient Momentum",
    "not written": "DequantizePacked FeatureVectorizer",
}


def test_what_onnx_defines_and_ortrain_lacks(ortrain):
    """It fails with a newer onnx that defines more. ortrain has all but these of onnx 1.24."""
    listed = ortrain("ops", "--json").stdout
    has = {(each["domain"], each["name"]) for each in json.loads(listed)["operators"]}
    defined = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    known = set(" ".join(LACKING.values()).split())
    assert {name for _, name in defined - has} == known & {name for _, name in defined}
