"""causal-lm takes just the models whose scores depend on no later token. onnxruntime tells which do."""

import numpy as np
import onnx
import pytest
from exported import model_of, noise
from operator_checks import session_for

LENGTH = 6
SCORES = "t = Transpose<perm = [0, 2, 1]>(e)  s = MatMul(e, t)"
ATTEND = "p = Softmax(m)  h = MatMul(p, e)"
PADDING = "c = Cast<to = 9>(attention_mask)  real = Unsqueeze(c, second)"
CHANNELS_FIRST = "c = Transpose<perm = [0, 2, 1]>(e)"
CHANNELS_LAST = "h = Transpose<perm = [0, 2, 1]>(o)"
RECURRENT = """t = Transpose<perm = [1, 0, 2]>(e)
    o = GRU<hidden_size = {size}, direction = "{way}">(t, {weights})
    b = Transpose<perm = [2, 0, 1, 3]>(o)  h = Reshape(b, sequence)"""
FUSED = "h = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = {}>(e, e, e)"

# Each is h = f(e), for e of [batch, tokens, 4].
MIXERS = {
    "no mask": f"{SCORES}  m = Identity(s)  {ATTEND}",
    "only a padding mask": f"{SCORES}  {PADDING}  m = Where(real, s, lowest)  {ATTEND}",
    "an added mask": f"{SCORES}  m = Add(s, additive)  {ATTEND}",
    "a mask that is one too wide": f"{SCORES}  m = Add(s, too_wide)  {ATTEND}",
    "a mask the wrong way round": f"{SCORES}  a = Transpose(additive)  m = Add(s, a)  {ATTEND}",
    "both masks": f"{SCORES}  {PADDING}  both = And(real, allowed)  m = Where(both, s, lowest)  {ATTEND}",
    "a mask from the tokens": f"""{SCORES}  c = Greater(input_ids, zero)  real = Unsqueeze(c, second)
        both = And(real, allowed)  m = Where(both, s, lowest)  {ATTEND}""",
    "a learnt bias, capped and clamped": f"""{SCORES}  c = Tanh(s)  b = Add(bias, additive)  a = Add(c, b)
        m = Max(a, lowest)  {ATTEND}""",
    "a mask on the exponentials": f"""{SCORES}  top = ReduceMax(s, last)  d = Sub(s, top)  x = Exp(d)
        ones = Cast<to = 1>(allowed)  k = Mul(x, ones)  n = ReduceSum(k, last)  p = Div(k, n)
        h = MatMul(p, e)""",
    "a running mean": "h = MatMul(averages, e)",
    "a running sum": "h = CumSum(e, one)",
    "a running sum from the end": "h = CumSum<reverse = 1>(e, one)",
    "a mean over time": "m = ReduceMean(e, second)  h = Add(e, m)",
    "a maximum over time": "m = ReduceMax(e, second)  h = Add(e, m)",
    "a norm over time": f"{CHANNELS_FIRST}  o = InstanceNormalization(c, gain, gain)  {CHANNELS_LAST}",
    "a centred convolution": f"{CHANNELS_FIRST}  o = Conv<pads = [1, 1]>(c, kernel)  {CHANNELS_LAST}",
    "a convolution padded before": f"{CHANNELS_FIRST}  o = Conv<pads = [2, 0]>(c, kernel)  {CHANNELS_LAST}",
    "a dilated convolution cut after": f"""{CHANNELS_FIRST}
        l = Conv<pads = [4, 4], dilations = [2]>(c, kernel)
        o = Slice(l, start, cut, last)  {CHANNELS_LAST}""",
    "a centred pool": f"{CHANNELS_FIRST}  o = MaxPool<kernel_shape = [3], pads = [1, 1]>(c)  {CHANNELS_LAST}",
    "a recurrence": RECURRENT.format(size=4, way="forward", weights="w1, r1"),
    "a recurrence both ways": RECURRENT.format(size=2, way="bidirectional", weights="w2, r2"),
    "the previous token": "b = Gather<axis = 1>(e, previous)  h = Add(e, b)",
    "the next token": "b = Gather<axis = 1>(e, following)  h = Add(e, b)",
    "a roll with its wrap cleared": "b = Gather<axis = 1>(e, rolled)  k = Mul(b, not_first)  h = Add(e, k)",
    "fused attention": FUSED.format(0),
    "fused attention one way": FUSED.format(1),
}
ALLOWED = np.tri(LENGTH, dtype=bool)
STORED = {
    "table": noise(7, 4),
    "head": noise(4, 7),
    "allowed": ALLOWED,
    "additive": np.where(ALLOWED, 0, -1e4).astype("f4"),
    "too_wide": np.where(np.tri(LENGTH, k=1), 0, -1e4).astype("f4"),
    "averages": (ALLOWED / ALLOWED.sum(1, keepdims=True)).astype("f4"),
    "lowest": np.finfo("f4").min,
    "bias": noise(LENGTH, LENGTH),
    "gain": noise(4),
    "kernel": noise(4, 4, 3),
    "previous": np.maximum(np.arange(LENGTH) - 1, 0),
    "following": np.minimum(np.arange(LENGTH) + 1, LENGTH - 1),
    "rolled": np.roll(np.arange(LENGTH), 1),
    "not_first": np.float32(np.arange(LENGTH) > 0)[:, None],
    **{"w1": noise(1, 12, 4), "r1": noise(1, 12, 4, seed=1), "w2": noise(2, 6, 4), "r2": noise(2, 6, 2)},
    **{"zero": 0, "one": 1, "second": [1], "last": [2], "start": [0], "cut": [-4], "sequence": [0, 0, 4]},
}


@pytest.mark.parametrize("mixer", MIXERS)
def test_a_model_is_refused_just_where_it_sees_ahead(mixer, ortrain, tmp_path):
    model = model_of(
        f"""(int64[n, {LENGTH}] input_ids, int64[n, {LENGTH}] attention_mask) => (float[n, {LENGTH}, 7] y) {{
            e = Gather(table, input_ids)  {MIXERS[mixer]}  y = MatMul(h, head) }}""",
        **STORED,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    ids = np.array([[1, 2, 3, 4, 5, 6], [1, 2, 3, 1, 1, 2]])
    data = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    np.savez(tmp_path / "data.npz", **data, labels=ids)
    y = session_for(model).run(None, data)[0]
    sees_ahead = not np.allclose(y[0, :3], y[1, :3], atol=1e-5)

    job = ["run", "model.onnx", "--data", "data.npz", "--lr", 1e-3]
    said = ortrain(*job, "--loss", "causal-lm", status=2 * sees_ahead).stderr
    if sees_ahead:
        assert "--loss cross-entropy" in said
        ortrain(*job, "--loss", "cross-entropy")
