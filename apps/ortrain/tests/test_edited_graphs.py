"""A training graph that was edited is trained as edited, or refused. Saving it again is no edit."""

import shutil

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx import numpy_helper
from small_models import CLASSES, B, W, X, assert_close, cross_entropy, losses_in, save_model

RUN = ["run", "--data", "data.npz", "--steps", 1, "--metrics", "metrics"]


def save_source(folder, activation="Relu"):
    nodes = f"""z = Gemm(x, w, b)  h = {activation}(z)  k = Constant<value_float = 1.5>()  s = Mul(h, k)
        y = LeakyRelu<alpha = 0.5>(s)"""
    save_model(folder / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, w=W, b=B)
    np.savez(folder / "data.npz", x=X, labels=CLASSES)


@pytest.fixture(params=["with a digest", "without"])
def graph(request, ortrain, tmp_path):
    save_source(tmp_path)
    ortrain("build-grad", "model.onnx")
    graph = onnx.load(tmp_path / "model.train.onnx")
    if request.param == "without":
        del graph.metadata_props[-2:]
        assert "ortrain.recipe.graph" not in str(graph.metadata_props)
    return graph


def node_of(graph, op_type):
    return next(node for node in graph.graph.node if node.op_type == op_type)


def another_operator(graph):
    node_of(graph, "Relu").op_type = "Tanh"


def another_attribute(graph):
    node_of(graph, "Transpose").attribute[0].ints[:] = [0, 1]


def another_constant(graph):
    tensors = [*graph.graph.initializer, *(a.t for node in graph.graph.node for a in node.attribute)]
    scale = next(t for t in tensors if t.data_type == 1 and (numpy_helper.to_array(t) == 1.5).all())
    scale.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(scale), scale.name))


def another_gradient(graph):
    last = next(node for node in graph.graph.node if "b_grad" in node.output)
    last.output[0] = "before"
    graph.graph.node.append(onnx.helper.make_node("Neg", ["before"], ["b_grad"]))


def another_shape(graph):
    b = next(tensor for tensor in graph.graph.initializer if tensor.name == "b")
    b.CopyFrom(numpy_helper.from_array(np.float32([7]), "b"))


@pytest.mark.parametrize(
    "edit", [another_operator, another_attribute, another_constant, another_gradient, another_shape]
)
def test_an_edit_that_would_be_ignored_is_refused(edit, graph, ortrain, tmp_path):
    edit(graph)
    onnx.save(graph, tmp_path / "model.train.onnx")
    errors = ortrain(*RUN, status=2).stderr
    assert "model.train.onnx" in errors
    assert "run build-grad again" in errors


def test_the_remedy_for_an_edit_works(graph, ortrain, tmp_path):
    another_operator(graph)
    onnx.save(graph, tmp_path / "model.train.onnx")
    assert "make the edit in the original model, and run build-grad again" in ortrain(*RUN, status=2).stderr
    save_source(tmp_path, "Tanh")
    ortrain("build-grad", "model.onnx")
    ortrain(*RUN)
    s = 1.5 * np.tanh(X @ W + B)
    assert_close(losses_in(tmp_path / "metrics"), [cross_entropy(np.maximum(s, s / 2), CLASSES)])


def test_new_weights_in_a_graph_that_was_saved_again_are_trained(graph, ortrain, tmp_path):
    w = next(tensor for tensor in graph.graph.initializer if tensor.name == "w")
    w.CopyFrom(numpy_helper.from_array(-W, "w"))
    graph.doc_string = "mine"
    graph.metadata_props.add(key="author", value="me")
    for number, node in enumerate(graph.graph.node):
        node.name = node.doc_string = f"node {number}"
    graph = onnx.shape_inference.infer_shapes(graph)
    onnx.save(graph, tmp_path / "model.train.onnx", save_as_external_data=True, size_threshold=0)
    ortrain(*RUN)
    assert_close(losses_in(tmp_path / "metrics"), [cross_entropy(1.5 * np.maximum(B - X @ W, 0), CLASSES)])


@pytest.mark.parametrize(("added", "status"), [("Identity", 0), ("Neg", 2)])
def test_a_released_graph_is_judged_by_what_it_computes(added, status, ortrain, tmp_path):
    shutil.copy(ROOT / "testdata/version1/data.npz", tmp_path)
    graph = onnx.load(ROOT / "testdata/version1/model.train.onnx")
    next(node for node in graph.graph.node if "loss" in node.output).output[0] = "before"
    graph.graph.node.append(onnx.helper.make_node(added, ["before"], ["loss"]))
    onnx.save(graph, tmp_path / "model.train.onnx")
    ortrain(*RUN, status=status)


def test_a_stored_digest_still_fits_its_graph(ortrain):
    ortrain("plan", ROOT / "testdata/digest/model.train.onnx")
