"""Fixed transforms stay fixed, biases are trained wherever they stand, and cloned layers move apart."""

import numpy as np
import pytest
from exported import Trained, assert_moves, changes, check_step, expected_step, model_of, noise, stored_in

TAPS = np.arange(64)
ANGLES = 2 * np.pi * np.arange(33)[:, None] * TAPS / 64
HANN = np.hanning(64)
EDGES = 32 * np.geomspace(1, 5, 10) / 4 - 8
POSITIONS = np.arange(12)[:, None] / 1e4 ** (np.arange(32) / 32)

# Each has 64 columns.
MATRICES = {
    "cosines": np.cos(ANGLES),
    "windowed sines": -np.sin(ANGLES) * HANN,
    "both parts": np.r_[np.cos(ANGLES), -np.sin(ANGLES)] * HANN,
    "alternating parts": np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1).reshape(-1, 64),
    "a short window": np.cos(ANGLES) * np.pad(np.hamming(40), 12),
    "a cosine transform": np.cos(np.pi / 64 * (TAPS + 0.5) * np.arange(13)[:, None]),
    "mel filters": np.array([np.interp(TAPS / 2, EDGES[i : i + 3], [0, 1, 0]) for i in range(8)]),
    "positions": np.c_[np.sin(POSITIONS), np.cos(POSITIONS)],
}
GAUSSIAN = np.outer([1, 2, 1], [1, 2, 1]) / 16
KERNELS = {
    "a blur": np.tile(GAUSSIAN, (2, 1, 1, 1)),
    "a box": np.full((2, 1, 3, 3), 1 / 9),
    "derivatives": np.array([np.outer([1, 2, 1], [1, 0, -1]), np.outer([1, 0, -1], [1, 2, 1])])[:, None],
    "constant Q": (np.hanning(256) * np.cos(np.geomspace(0.2, 2, 12)[:, None] * np.arange(256)))[:, None],
    "a Fourier basis": MATRICES["both parts"][:, None],
}
LEARNT_KERNELS = {
    "zeros": np.zeros((2, 1, 3, 3)),
    "one tap": np.tile(np.outer([0, 1, 0], [0, 1, 0]), (2, 1, 1, 1)),
    "a tuned blur": KERNELS["a blur"] + noise(2, 1, 3, 3) / 100,
    "a tuned basis": KERNELS["a Fourier basis"] + noise(66, 1, 64) / 20,
}


def moved(ortrain, folder, layer, shape, tensor, *flags):
    """Which of the layer's tensor and the gain after it are trained."""
    text = f"""(float[n, {", ".join(map(str, shape))}] x) => (y) {{
        h = {layer}  f = Flatten(h)  m = ReduceMean(f, second)  g = Mul(m, gain)  y = Tanh(g) }}"""
    model = model_of(text, t=tensor.astype("f4"), gain=noise(2), second=[1])
    data = {"x": noise(3, *shape) / 10, "labels": noise(3, 2)}
    return "t" in changes(model, Trained(ortrain, folder, model, data, "--loss", "mse", *flags).model)


@pytest.mark.parametrize("matrix", MATRICES)
def test_a_fixed_matrix_is_trained_only_on_request(matrix, ortrain, tmp_path):
    assert not moved(ortrain, tmp_path, "MatMul(x, t)", [64], MATRICES[matrix].T)
    assert not moved(ortrain, tmp_path, "Gemm<transB = 1>(x, t)", [64], MATRICES[matrix].astype("f2"))
    assert moved(ortrain, tmp_path, "MatMul(x, t)", [64], MATRICES[matrix].T, "--train", "t")


@pytest.mark.parametrize("kernel", KERNELS | LEARNT_KERNELS)
def test_only_learnt_kernels_are_trained(kernel, ortrain, tmp_path):
    tensor = (KERNELS | LEARNT_KERNELS)[kernel]
    assert moved(ortrain, tmp_path, "Conv(x, t)", tensor.shape[1:], tensor) == (kernel in LEARNT_KERNELS)


def test_a_window_is_fixed_and_an_identity_matrix_is_not(ortrain, tmp_path):
    assert not moved(ortrain, tmp_path, "Mul(x, t)", [64], np.hanning(65)[:-1])
    assert moved(ortrain, tmp_path, "MatMul(x, t)", [64], np.eye(64))


BIASES = {
    "after a cast": ("z = MatMul(x, w)  c = Cast<to = 1>(z)  y = Add(c, b)", (3, 1), (1,)),
    "after a reshape": ("z = MatMul(x, w)  c = Reshape(z, flat)  y = Add(b, c)", (3, 1), (1,)),
    "transposed": ("t = Transpose(x)  z = MatMul(w, t)  c = Transpose(z)  y = Add(c, b)", (1, 3), (1, 1)),
    "a scalar": ("z = MatMul(x, w)  y = Add(z, b)", (3,), ()),
    "a scalar in a Gemm": ("y = Gemm<transB = 1>(x, w, b)", (1, 3), ()),
    "after a dot product": ("p = Mul(x, w)  z = ReduceSum(p, second)  y = Add(z, b)", (3,), (1,)),
    "before a softmax": ("z = MatMul(x, w)  c = Identity(z)  s = Add(c, b)  y = Softmax(s)", (3, 2), (1, 2)),
}


@pytest.mark.parametrize("case", BIASES)
def test_a_bias_is_trained_wherever_it_stands(case, ortrain, tmp_path):
    nodes, weight, bias = BIASES[case]
    stored = {"w": noise(*weight), "b": np.zeros(bias, "f4"), "flat": [-1], "second": [1]}
    model = model_of(f"(float[n, 3] x) => (y) {{ {nodes} }}", **stored)
    check_step(
        ortrain, tmp_path, model, {"x": noise(4, 3), "labels": noise(4, bias[-1] if bias else 1)}, "wb"
    )


def test_a_number_added_to_many_outputs_is_no_bias(ortrain, tmp_path):
    text = "(float[n, 3] x) => (y) { z = MatMul(x, w)  c = Cast<to = 1>(z)  y = Add(c, offset) }"
    model = model_of(text, w=noise(3, 2), offset=[3.0])
    check_step(ortrain, tmp_path, model, {"x": noise(4, 3), "labels": noise(4, 2)}, ["w"])


def fx_node(parameter):
    return (
        f"%linear : call_function[target=torch.ops.aten.linear.default](args = (%x, %p_{parameter}_weight))"
    )


def three_layers(weights, before="", **stored):
    a, b, c = weights
    text = f"""(float[n, 3] x) => (float[n, 3] y) {{ {before}
        p = MatMul(x, "{a}")  q = MatMul(p, "{b}")  y = MatMul(q, "{c}") }}"""
    return model_of(text, producer="pytorch", **stored)


TRANSPOSED = ["onnx::MatMul_1", "onnx::MatMul_2", "onnx::MatMul_3"]
# The names that three layers read, their modules, and which of them are one parameter.
STORED_ONCE = {
    "TorchScript's attributes": (["a.weight", "b.weight", "c.weight"], ["a", "b", "c"], "012"),
    "TorchScript's transposes": (TRANSPOSED, ["layers.0", "layers.1", "layers.2"], "012"),
    "TorchScript's repeated calls": (TRANSPOSED, ["fc", "fc_1", "fc_2"], "000"),
    "TorchScript's clone that runs twice": (TRANSPOSED, ["layers.0", "layers.1", "layers.0_1"], "010"),
    "TorchScript's shared weight": (TRANSPOSED, ["encode", "mix", "decode"], "000"),
    "dynamo's clones": (["val_0"] * 3, ["layers_0", "layers_1", "layers_2"], "012"),
    "dynamo's repeated calls": (["val_0"] * 3, ["fc", "fc", "fc"], "000"),
    "dynamo's clone that runs twice": (["val_0"] * 3, ["layers_0", "layers_1", "layers_0"], "010"),
}


@pytest.mark.parametrize("case", STORED_ONCE)
def test_layers_that_are_stored_once_move_as_their_parameters_do(case, ortrain, tmp_path):
    names, modules, parameters = STORED_ONCE[case]
    aliases = "  ".join(f'"{name}" = Identity("{names[0]}")' for name in names if name != names[0])
    model = three_layers(names, aliases, **{names[0]: noise(3, 3)})
    for node, module in zip(model.graph.node[-3:], modules, strict=True):
        if case.startswith("dynamo"):
            node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=fx_node(module))
        else:
            node.name = f"/{module}/MatMul"
    data = {"x": noise(4, 3), "labels": noise(4, 3, seed=1)}
    apart = three_layers(parameters, **dict.fromkeys(parameters, noise(3, 3)))
    _, moves = expected_step(apart, data, set(parameters))

    trained = Trained(ortrain, tmp_path, model, data, "--loss", "mse").model
    values = stored_in(trained)
    values |= {
        node.output[0]: values[node.input[0]] for node in trained.graph.node if node.op_type == "Identity"
    }
    for node, parameter in zip(trained.graph.node[-3:], parameters, strict=True):
        assert_moves({"w": values[node.input[1]] - noise(3, 3)}, {"w": moves[parameter]})
