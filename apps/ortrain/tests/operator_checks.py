"""Checks small graphs: results against onnxruntime, and gradients against its finite differences."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

STEP = 1 / 256


class Input:
    """A graph input of a shape such as "n=2, 3", where n stays symbolic in the model and is 2 in the data.

    Its elements are `values`, or else distinct numbers between `low` and `high` that keep clear of the round
    ones, so that no finite difference straddles a tie or a kink.
    """

    def __init__(self, shape, values=None, low=-2.0, high=2.0):
        axes = [axis.strip().split("=") for axis in shape.split(",") if axis.strip()]
        self.declared = [axis[0] if len(axis) == 2 else int(axis[0]) for axis in axes]
        self.shape = [int(axis[-1]) for axis in axes]
        self.values, self.low, self.high = values, low, high

    def sample(self, index):
        if self.values is not None:
            return as_array(self.values).reshape(self.shape)
        size = int(np.prod(self.shape))
        places = np.random.default_rng(index).permutation(size) + 0.382 * (index + 1) % 1
        return np.asarray(self.low + places * (self.high - self.low) / size, "f4").reshape(self.shape)


def as_array(value):
    """Python's floats become float32; NumPy's values keep their type."""
    array = np.asarray(value)
    is_plain_float = array.dtype == "f8" and not isinstance(value, np.ndarray | np.generic)
    return array.astype("f4") if is_plain_float else array


def session_for(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Case:
    """Nodes in the syntax of onnx.parser, and by keyword the values that they read.

    A value is an Input, a string that is short for one, or else a constant. The outputs are those of the last
    node. The gradient is that of the first of them, for every float32 input or those in `wrt`.
    """

    session_for = staticmethod(session_for)  # what gives the expected values

    def __init__(self, nodes, opset=21, wrt=None, **values):
        self.nodes, self.opset = nodes, opset
        values = {name: Input(value) if isinstance(value, str) else value for name, value in values.items()}
        self.inputs = {name: value for name, value in values.items() if isinstance(value, Input)}
        self.constants = {name: as_array(value) for name, value in values.items() if name not in self.inputs}
        self.feeds = {name: value.sample(i) for i, (name, value) in enumerate(self.inputs.items())}
        self.wrt = [name for name, feed in self.feeds.items() if feed.dtype == "f4"] if wrt is None else wrt

    def __str__(self):
        return f"{' '.join(self.nodes.split())[:100]} @{self.opset}"

    def model(self):
        """With outputs of no declared type."""
        graph = onnx.parser.parse_graph(f"case () => () {{ {self.nodes} }}")
        for name, feed in self.feeds.items():
            element = helper.np_dtype_to_tensor_dtype(feed.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, self.inputs[name].declared))
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in self.constants.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[-1].output if name)
        domains = sorted({node.domain for node in graph.node} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self):
        """The model with its outputs' types filled in, and onnxruntime's results."""
        model = self.model()
        results = self.session_for(model).run(None, self.feeds)
        for output, value in zip(model.graph.output, results, strict=True):
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            output.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * value.ndim))
        return model, results


class ByReference(Case):
    """For what onnxruntime 1.26 cannot run, or runs as it was specified before."""

    session_for = ReferenceEvaluator


def each(names, nodes, *args, **values):
    """The same case for several operators or attribute values, which take the place of OP."""
    return [Case(nodes.replace("OP", name), *args, **values) for name in names.split()]


def evaluate(ortrain, folder, model, feeds):
    """The outputs by name, from `ortrain eval`."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "in.npz", **feeds)
    ortrain("eval", folder / "model.onnx", "--feed", folder / "in.npz", "--save-outputs", folder / "out.npz")
    return dict(np.load(folder / "out.npz"))


def exported_gradients(ortrain, folder, model, feeds, wrt, seed):
    """From the graph of `ortrain build-grad`, run by onnxruntime."""
    onnx.save(model, folder / "model.onnx")
    flags = ["--loss", "none", "--freeze", "*", *(word for name in wrt for word in ("--wrt", name))]
    ortrain("build-grad", folder / "model.onnx", *flags, "-o", folder / "gradient.onnx")
    built = onnx.load(folder / "gradient.onnx")
    onnx.checker.check_model(built, full_check=True)
    session = session_for(built)
    offered = {**feeds, f"{model.graph.output[0].name}_grad": seed}
    taken = {value.name: offered[value.name] for value in session.get_inputs()}
    return dict(zip(wrt, session.run([f"{name}_grad" for name in wrt], taken), strict=True))


def is_fit_for_data(value):
    """A run refuses data that is empty or not finite, or that has negative indices."""
    return value.size > 0 and (np.isfinite(value) if value.dtype.kind == "f" else value >= 0).all()


def with_offsets(model, feeds, wrt, seed):
    """The model as one to train, and its only example.

    Each input in `wrt` gets an offset, a weight of zeros, which has that input's gradient. The loss is the
    first output's dot product with `seed`, plus a term that always has a gradient, since a run in which no
    weight moves is an error.
    """
    trainable = onnx.ModelProto.FromString(model.SerializeToString())
    graph, example, front = trainable.graph, {}, []
    for field in ("input", "output", "node"):
        graph.ClearField(field)

    def store(name, value):
        graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    for name, value in {**feeds, "seed": seed, "unit": np.ones((), "f4")}.items():
        if name in wrt:
            terms = store(f"{name}.value", value), store(f"{name}.offset", np.zeros_like(value))
            front.append(helper.make_node("Add", terms, [name]))
        elif not is_fit_for_data(value):
            store(name, value)
        else:
            example[f"{name}.batch"] = batch = value[None]
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(f"{name}.batch", element, batch.shape))
            shape = store(f"{name}.shape", np.int64(value.shape))
            front.append(helper.make_node("Reshape", [f"{name}.batch", shape], [name]))
    back = [
        helper.make_node("Mul", [model.graph.output[0].name, "seed"], ["loss.products"]),
        helper.make_node("ReduceSum", ["loss.products"], ["loss.dot"], keepdims=0),
        helper.make_node("Mul", ["unit", store("loss.weight", np.float32(0.5))], ["loss.term"]),
        helper.make_node("Add", ["loss.dot", "loss.term"], ["loss"]),
    ]
    graph.node.extend([*front, *model.graph.node, *back])
    graph.output.append(helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, []))
    return trainable, example


def trained_gradients(ortrain, folder, model, feeds, wrt, seed):
    """From ortrain's own kernels: a step of SGD at rate 1 takes each offset to minus its gradient."""
    trainable, example = with_offsets(model, feeds, wrt, seed)
    onnx.save(trainable, folder / "offsets.onnx")
    np.savez(folder / "example.npz", **example)
    ortrain(
        *["run", folder / "offsets.onnx", "--data", folder / "example.npz", "-o", folder / "trained.onnx"],
        *["--loss-output", "loss", "--batch-size", 1, "--steps", 1, "--optimizer", "sgd", "--lr", 1],
        *["--train", "loss.weight", *(word for name in wrt for word in ("--train", f"{name}.offset"))],
    )
    stored = {tensor.name: tensor for tensor in onnx.load(folder / "trained.onnx").graph.initializer}
    return {name: -numpy_helper.to_array(stored[f"{name}.offset"]) for name in wrt}


def gradients(ortrain, folder, model, feeds, wrt, seed):
    """The gradients by input, given that of the first output: as exported, and as a step computes them."""
    return [way(ortrain, folder, model, feeds, wrt, seed) for way in (exported_gradients, trained_gradients)]


def finite_differences(session, feeds, name, seed):
    slopes = np.zeros(feeds[name].shape)
    for index in np.ndindex(slopes.shape):
        ends = []
        for step in (STEP, -STEP):
            moved = feeds[name].copy()
            moved[index] += step
            ends.append(session.run(None, {**feeds, name: moved})[0])
        slopes[index] = (np.subtract(*ends, dtype="f8") * seed).sum() / (2 * STEP)
    return slopes


def check(case, ortrain, folder):
    model, expected = case.run()
    results = evaluate(ortrain, folder, model, case.feeds)
    for output, value in zip(model.graph.output, expected, strict=True):
        if value.dtype.kind == "f":
            np.testing.assert_allclose(results[output.name], value, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(results[output.name], value, strict=True)

    if not case.wrt or expected[0].dtype != "f4":
        return
    session = case.session_for(model)
    seed = np.asarray(np.random.default_rng(0).standard_normal(expected[0].shape), "f4")
    exported, trained = gradients(ortrain, folder, model, case.feeds, case.wrt, seed)
    for name in case.wrt:
        slopes = finite_differences(session, case.feeds, name, seed)
        bound = 2e-3 * max(np.abs(slopes).max(initial=0), 0.1)
        for way, found in (("exported", exported), ("trained", trained)):
            np.testing.assert_allclose(
                found[name].astype("f8"), slopes, rtol=0, atol=bound, err_msg=f"{name}, {way}", strict=True
            )


def for_each(cases):
    """Runs a test once for each of the cases, which it takes as `case`."""
    return pytest.mark.parametrize("case", cases, ids=str)
