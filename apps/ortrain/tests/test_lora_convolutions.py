"""Adapters of convolutions."""

import numpy as np
import onnx
import pytest
from operator_checks import Case, session_for
from safetensors.numpy import load_file
from small_models import cross_entropy, integers, losses_in, normal, weights_of

X, LABELS = normal(6, 2, 5, 5), integers(3, 6)
KERNEL = normal(4, 2, 3, 3) / 3
SLIDING = "pads=[1, 0, 1, 0], strides=[2, 2]"
RUN = ["run", "model.onnx", "--data", "data.npz", "--optimizer", "sgd", "--lr", 0.2, "-o", "trained.onnx"]


def save(folder, layer=f"c = Conv<{SLIDING}>(x, k, b)  r = Relu(c)"):
    weights = {"k": KERNEL, "b": normal(4), "head": normal(24, 3) / 4}
    model = Case(f"{layer}  f = Flatten(r)  y = MatMul(f, head)", x="n=6, 2, 5, 5", **weights).model()
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "conv.weight"
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=X, labels=LABELS)


@pytest.mark.parametrize(
    "layer", [[], [f'r = com.microsoft.FusedConv<{SLIDING}, activation="Relu">(x, k, b)']]
)
def test_the_merged_kernel_computes_what_was_trained(layer, ortrain, tmp_path):
    save(tmp_path, *layer)
    flags = ["--lora", "all", "--lora-rank", 2, "--lora-alpha", 3]
    ortrain(*RUN, *flags, "--steps", 4, "--metrics", "steps.jsonl")
    ortrain(*RUN, *flags, "--steps", 3, "--save-adapter", "adapter")
    losses = losses_in(tmp_path / "steps.jsonl")
    [scores] = session_for(onnx.load(tmp_path / "trained.onnx")).run(None, {"x": X})
    assert cross_entropy(scores, LABELS) == pytest.approx(losses[-1], abs=1e-5)
    assert losses[-1] < losses[0] - 0.01

    factors = load_file(tmp_path / "adapter/adapter_model.safetensors")
    a, b = (factors[f"base_model.model.conv.lora_{side}.weight"] for side in "AB")
    assert (a.shape, b.shape) == ((2, 2, 3, 3), (4, 2, 1, 1))
    change = weights_of(tmp_path / "trained.onnx")["conv.weight"] - KERNEL
    np.testing.assert_allclose(change, 1.5 * np.einsum("or,rihw->oihw", b[..., 0, 0], a), atol=1e-6)


def test_a_pattern_that_matches_a_linear_layer_leaves_convolutions_alone(ortrain, tmp_path):
    save(tmp_path)
    ortrain(*RUN, "--lora", "*", "--steps", 2)
    trained = weights_of(tmp_path / "trained.onnx")
    np.testing.assert_array_equal(trained["conv.weight"], KERNEL)
    assert (trained["head"] != normal(24, 3) / 4).any()
