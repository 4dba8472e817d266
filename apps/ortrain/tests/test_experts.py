"""Mixtures of experts."""

import json

import numpy as np
import onnx
import pytest
from operator_checks import Case, Input, check, evaluate, for_each, session_for
from small_models import cross_entropy, integers, losses_in, normal, weights_of

TOKENS = {"x": Input("n=2, t=2, 4", low=-1, high=1), "p": "4, 3"}
FUSED = 'activation_type="swiglu", swiglu_fusion=1'
UP, DOWN = normal(3, 6, 4), normal(3, 4, 6)


def octets(*shape):
    return integers(256, *shape).astype("u1")


def quantized(bits, attributes="", blocks=(), zeros="", **more):
    nodes = f"""y = com.microsoft.QMoE<k=2, expert_weight_bits={bits}, {FUSED}{attributes}>
        (x, p, up, up_scales, b, down, down_scales{zeros})"""
    size = 2.0**-bits / 2
    return Case(
        nodes,
        x=Input("n=2, 32", low=-1, high=1),
        p="n=2, 3",
        b=normal(3, 64),
        up=octets(3, 64, 4 * bits),
        down=octets(3, 32, 4 * bits),
        up_scales=size * np.abs(normal(3, 64, *blocks)),
        down_scales=size * np.abs(normal(3, 32, *blocks)),
        up_zeros=octets(3, 64, bits // 4),
        down_zeros=octets(3, 32, bits // 4),
        **more,
    )


NORMALIZED = ", normalize_routing_weights=1"
# fmt: off
CASES = [
    *(Case(f'y = com.microsoft.MoE<k=2, activation_type="{name}">(x, p, up, "", down)', **TOKENS, up=UP,
           down=DOWN) for name in ("gelu", "silu", "identity")),
    Case(f"y = com.microsoft.MoE<k=2, {FUSED}{NORMALIZED}>(x, p, up, b, down, c)", **TOKENS,
         up=Input("3, 4, 4", low=-1, high=1), b="3, 4", down="3, 4, 2", c="3, 4"),
    Case(f'y = com.microsoft.MoE<k=1, {FUSED}, swiglu_limit=0.8, activation_alpha=1.7, activation_beta=1.0>'
         '(x, p, up, "", down)', **TOKENS, up=UP, down=DOWN[..., :3], wrt=["p"]),
    quantized(4, NORMALIZED),
    quantized(8, NORMALIZED),
    quantized(4),
    quantized(4, f", block_size=16{NORMALIZED}", [2]),
    quantized(8, f", block_size=16{NORMALIZED}", [2], ', "", "", "", "", up_zeros, down_zeros'),
    *(quantized(4, how, zeros=', ""' * 7 + ", mix", mix=Input("n=2, 3", low=0.5))
      for how in ("", NORMALIZED)),
]
# fmt: on


@for_each(CASES)
def test_agrees_with_onnxruntime(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def test_a_third_layer_is_gated_by_the_first(ortrain, tmp_path):
    nodes = 'y = com.microsoft.MoE<k=1, activation_type="silu">(x, p, up, "", down, "", third)'
    third = normal(3, 6, 4, seed=1)
    case = Case(nodes, x="4, 4", p="4, 3", up=UP, down=DOWN, third=third)
    wanted = []
    for x, p in zip(case.feeds["x"], np.exp(case.feeds["p"]), strict=True):
        best = p.argmax()
        gate = UP[best] @ x
        wanted.append(p[best] / p.sum() * DOWN[best] @ (gate / (1 + np.exp(-gate)) * (third[best] @ x)))
    np.testing.assert_allclose(evaluate(ortrain, tmp_path, case.model(), case.feeds)["y"], wanted, atol=1e-5)


@pytest.mark.parametrize("flags", [[], ["--accumulate", 2]])
def test_only_the_chosen_experts_are_read_and_trained(flags, ortrain, tmp_path):
    """The last expert is never chosen, and would overflow."""
    up = UP * np.float32([1, 1, 1e37])[:, None, None]
    nodes = """p = Gemm(x, router, bias)
        y = com.microsoft.MoE<k=1, activation_type="relu">(x, p, up, "", down)"""
    weights = {"router": normal(4, 3), "bias": np.float32([0, 0, -50]), "up": up, "down": DOWN}
    onnx.save(Case(nodes, x="n=8, 4", **weights).model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=normal(8, 4) * 3, labels=normal(8, 4))
    sgd = ["--optimizer", "sgd", "--lr", 0.01, "--steps", 1, "--loss", "mse", "--json"]
    done = ortrain("run", "model.onnx", "--data", "data.npz", *sgd, *flags, "-o", "trained.onnx")
    assert np.isfinite(json.loads(done.stdout)["loss"])
    trained = weights_of(tmp_path / "trained.onnx")
    assert (trained["down"] != DOWN).any((1, 2)).tolist() == [True, True, False]
    assert (trained["router"] != weights["router"]).any()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_a_language_model_of_experts_ignores_its_padding(precision, tolerance, ortrain, tmp_path):
    nodes = f"""h = Gather(table, input_ids)  rows = Reshape(h, flat)  p = MatMul(rows, router)
        m = com.microsoft.MoE<k=2, {FUSED}>(h, p, up, "", down)  logits = MatMul(m, unembed)"""
    ids, mask = integers(7, 4, 40), np.arange(40) < np.array([[40], [5], [9], [3]])
    weights = {"table": normal(7, 4), "router": normal(4, 3), "up": UP, "down": DOWN[..., :3]}
    inputs = {"input_ids": Input("n=4, t=40", ids), "attention_mask": Input("n=4, t=40", mask.astype("i8"))}
    case = Case(nodes, **inputs, **weights, unembed=normal(4, 7) / 4, flat=[-1, 4])
    model = case.model()
    # onnxruntime 1.26 clears the input of a MoE where it lets the result take its place.
    model.graph.output.append(onnx.ValueInfoProto(name="h"))
    logits, _ = session_for(model).run(None, case.feeds)
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **case.feeds)
    flags = ["--task", "causal-lm", "--precision", precision, "--lr", 0.01, "--metrics", "steps.jsonl"]
    ortrain("run", "model.onnx", "--data", "data.npz", "--steps", 5, *flags)
    losses = losses_in(tmp_path / "steps.jsonl")
    wanted = cross_entropy(logits[:, :-1], np.where(mask, ids, -100)[:, 1:])
    assert losses[0] == pytest.approx(wanted, rel=tolerance)
    assert losses[-1] < losses[0]
