"""scikit-learn's linear models, as skl2onnx spells them."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from operator_checks import Case, Input, check, evaluate, for_each, session_for
from small_models import assert_close, cross_entropy, integers, normal, slopes, weights_of

X, W, B = normal(12, 4), normal(3, 4), normal(3)


def linear(op_type, w, b, attributes):
    numbers = f"coefficients={w.ravel().tolist()}, intercepts={b.tolist()}"
    return f"ai.onnx.ml.Linear{op_type}<{numbers}, {attributes}>"


def classifier(w, b, transform, labels=None):
    labels = labels or f"classlabels_ints={list(range(3, 3 + len(b)))}"
    return linear("Classifier", w, b, f'{labels}, post_transform="{transform}"')


def mirrored(row):
    return np.stack([-row, row])


# fmt: off
CASES = [
    *(Case(f"label, y = {classifier(w, b, transform)}(x)", x="n=5, 4")
      for w, b in [(W, B), (W[:2], B[:2]), (mirrored(W[0]), mirrored(B[0]))]
      for transform in ("NONE", "SOFTMAX", "LOGISTIC")),
    Case(f"y = {linear('Regressor', W, B, 'targets=3')}(x)", x="n=2, 4"),
    Case("y = ai.onnx.ml.OneHotEncoder<cats_int64s=[4, 1, 2]>(x)", x=Input("n=3, 1", [1.0, 4.0, 7.0]),
         wrt=[]),
    Case("y = ai.onnx.ml.OneHotEncoder<cats_int64s=[4, 1, 2], zeros=0>(x)", x=Input("n=2, 1", [2, 4])),
]
# fmt: on


@for_each(CASES)
def test_agrees_with_onnxruntime(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def test_a_label_encoder_gives_its_default_for_other_keys(ortrain, tmp_path):
    nodes = "y = ai.onnx.ml.LabelEncoder<keys_floats=[2.0, nan], values_int64s=[5, 6], default_int64=9>(x)"
    onnx.save(Case(nodes, x="3").model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=np.float32([np.nan, 1, 2]))
    ortrain("eval", "model.onnx", "--feed", "in.npz", "--save-outputs", "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [6, 9, 5]


def test_a_label_encoder_takes_tensors(ortrain, tmp_path):
    nodes = """y = ai.onnx.ml.LabelEncoder<keys_tensor=int64[2] {1, 2}, values_tensor=double[2] {0.5, 1.5},
        default_tensor=double[1] {9.0}>(x)"""
    case = Case(nodes, x=Input("n=3", [2, 7, 1]))
    assert evaluate(ortrain, tmp_path, case.model(), case.feeds)["y"].tolist() == [1.5, 9, 0.5]


@pytest.mark.parametrize(
    ("nodes", "status", "message"),
    [
        ("y = ai.onnx.ml.OneHotEncoder<cats_int64s=[4, 1], zeros=0>(x)", 2, "outside the valid range"),
        (
            "label, y = " + classifier(W, B, "NONE", 'classlabels_strings=["a", "b", "c"]') + "(x)",
            3,
            "as text",
        ),
    ],
    ids=["an unknown category", "labels as text"],
)
def test_what_has_no_answer_is_refused(nodes, status, message, ortrain, tmp_path):
    case = Case(nodes, x=Input("n=1, 4", [1.0, 4.0, 7.0, 1.0]))
    onnx.save(case.model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **case.feeds)
    done = ortrain("eval", "model.onnx", "--feed", "in.npz", "--save-outputs", "out.npz", status=status)
    assert message in done.stderr


def save(folder, nodes, **weights):
    model = Case(nodes, x="n=12, 4", **weights).model()
    model.producer_name = "skl2onnx"
    onnx.save(model, folder / "model.onnx")


def step(ortrain, folder, data="data.npz", *flags):
    """Its loss, and the coefficients after it."""
    sgd = ["--optimizer", "sgd", "--lr", 1, "--steps", 1, "--json", "-o", "trained.onnx"]
    loss = json.loads(ortrain("run", "model.onnx", "--data", data, *sgd, *flags).stdout)["loss"]
    model = onnx.load(folder / "trained.onnx")
    session_for(model)
    attributes = {
        each.name: helper.get_attribute_value(each) for n in model.graph.node for each in n.attribute
    }
    return loss, np.reshape(attributes.get("coefficients", []), (-1, 4))


def test_a_pipeline_trains_only_its_classifier_and_knows_its_classes(ortrain, tmp_path):
    names = ["owl", "cat", "emu"]
    scores = classifier(W, B, "SOFTMAX", f"classlabels_strings={json.dumps(names)}")
    save(tmp_path, f"h = MatMul(x, components)  label, p = {scores}(h)", components=normal(4, 4))
    labels = integers(3, 12)
    rows = [",".join([*map(str, row), names[label]]) for row, label in zip(X, labels, strict=True)]
    (tmp_path / "data.csv").write_text("\n".join(["a,b,c,d,label", *rows]))

    def loss_of(w):
        return cross_entropy(X @ normal(4, 4) @ w.T + B, labels)

    loss, trained = step(ortrain, tmp_path, "data.csv", "--no-standardize")
    assert_close(loss, loss_of(W))
    assert_close(W - trained, slopes(loss_of, W))
    np.testing.assert_equal(weights_of(tmp_path / "trained.onnx"), {"components": normal(4, 4)})


def test_two_classes_stay_one_logistic_regression(ortrain, tmp_path):
    scores = classifier(mirrored(W[0]), mirrored(B[0]), "LOGISTIC", "classlabels_ints=[0, 1]")
    save(tmp_path, f"label, p = {scores}(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(p)")
    labels = integers(2, 12)
    np.savez(tmp_path / "data.npz", x=X, labels=labels)

    def loss_of(w):
        return np.logaddexp(0, (X @ w + B[0]) * (1 - 2 * labels)).mean()

    loss, trained = step(ortrain, tmp_path)
    assert_close(loss, loss_of(W[0]))
    assert_close(trained, mirrored(W[0] - slopes(loss_of, W[0])))


def test_a_regressor_trains_from_its_training_graph_too(ortrain, tmp_path):
    save(tmp_path, f"y = {linear('Regressor', W[:1], B[:1], 'targets=1')}(x)")
    ortrain("build-grad", "model.onnx", "-o", "graph.onnx")
    (tmp_path / "graph.onnx").replace(tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=X, labels=normal(12))
    _, trained = step(ortrain, tmp_path)
    assert_close(W[0] - trained[0], slopes(lambda w: np.square(X @ w + B[0] - normal(12)).mean(), W[0]))


def test_one_against_the_rest_gets_the_log_loss_behind_its_guard(ortrain, tmp_path):
    nodes = """z = Gemm<transB=1>(x, w, b)  p = Sigmoid(z)  sum = ReduceSum(p, axes)  some = Cast<to=9>(sum)
        none = Not(some)  flag = Cast<to=1>(none)  top = Add(p, flag)  all = Mul(flag, count)
        bottom = Add(sum, all)  y = Div(top, bottom)"""
    save(tmp_path, nodes, w=W, b=B, axes=[1], count=3.0)
    labels = integers(3, 12)
    np.savez(tmp_path / "data.npz", x=X, labels=labels)
    assert_close(step(ortrain, tmp_path)[0], cross_entropy(-np.logaddexp(0, -X @ W.T - B), labels))
