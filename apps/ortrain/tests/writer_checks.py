"""Small models that write text, and greedy decoding of them in onnxruntime."""

import numpy as np
from small_models import normal, run_in_onnxruntime, save_model
from task_checks import WORDS, save_files, save_tokenizer

END = len(WORDS)  # no token, so that a text goes on until its limit
TABLE, PLACES = normal(len(WORDS), 6), normal(96, 6)
KEYS, UNEMBED, MIX = normal(6, 6), normal(6, len(WORDS)), normal(6, 6, seed=1)

CONSTANTS = """zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()  time = Constant<value_int = 1>()"""


def save_writer(folder, has_cache=False):
    """Each token sees the sum of the keys so far. With a cache, its position comes from that one's length."""
    cache = """known = Shape<start = 1, end = 2>(past_key_values)
        present = Concat<axis = 1>(past_key_values, fresh)"""
    no_cache = "known = Identity(zero)  present = Identity(fresh)"
    nodes = f"""{CONSTANTS}
        tokens = Gather(table, input_ids)  fresh = MatMul(tokens, keys)  {cache if has_cache else no_cache}
        total = Shape<start = 1, end = 2>(present)  own = Slice(places, known, total)
        sums = CumSum(present, time)  seen = Slice(sums, known, total, one)
        mixed = Add(seen, own)  h = Sin(mixed)  logits = MatMul(h, unembed)"""
    logits = f"float[n, t, {len(WORDS)}] logits"
    signature = f"(int64[n, t] input_ids) => ({logits})"
    if has_cache:
        signature = (
            f"(int64[n, t] input_ids, float[n, p, 6] past_key_values) => ({logits}, float[n, q, 6] present)"
        )
    save_tokenizer(folder)
    save_files(folder, {"config.json": {"architectures": ["TinyForCausalLM"]}})
    save_model(
        folder / "model.onnx", signature, nodes, table=TABLE, places=PLACES, keys=KEYS, unembed=UNEMBED
    )


def save_encoder_and_decoder(folder):
    """Both files hold the table, under two names, and they use the same names for other things."""
    save_tokenizer(folder)
    save_files(folder, {"config.json": {"decoder_start_token_id": 0, "eos_token_id": 11}})
    (folder / "onnx").mkdir()
    save_model(
        folder / "onnx/encoder_model.onnx",
        "(int64[n, s] input_ids, int64[n, s] attention_mask) => (float[n, s, 6] last_hidden_state)",
        "tokens = Gather(table, input_ids)  mixed = MatMul(tokens, w)  last_hidden_state = Tanh(mixed)",
        table=TABLE,
        w=MIX,
    )
    inputs = "int64[n, s] encoder_attention_mask, int64[n, t] input_ids, float[n, s, 6] encoder_hidden_states"
    nodes = f"""{CONSTANTS}
        mask = Unsqueeze(encoder_attention_mask, two)  real = Cast<to = 1>(mask)
        kept = Mul(encoder_hidden_states, real)  source = ReduceSum(kept, one)
        tokens = Gather(shared, input_ids)  fresh = MatMul(tokens, w)  sums = CumSum(fresh, time)
        mixed = Add(sums, source)  h = Sin(mixed)  logits = MatMul(h, unembed)"""
    signature = f"({inputs}) => (float[n, t, {len(WORDS)}] logits)"
    save_model(folder / "onnx/decoder_model.onnx", signature, nodes, shared=TABLE, w=KEYS, unembed=UNEMBED)


def decoder_logits(folder, source, target):
    """Of one example, through the two files."""
    source = np.array([source])
    mask = np.ones_like(source)
    states = run_in_onnxruntime(folder / "onnx/encoder_model.onnx", input_ids=source, attention_mask=mask)
    feeds = {"encoder_attention_mask": mask, "encoder_hidden_states": states["last_hidden_state"]}
    return run_in_onnxruntime(folder / "onnx/decoder_model.onnx", input_ids=np.array([target]), **feeds)[
        "logits"
    ][0]


def greedy(logits_of, tokens, count, end=END):
    """The words that follow, without the special ones."""
    tokens, first = list(tokens), len(tokens)
    while len(tokens) - first < count and (best := logits_of(tokens)[-1].argmax()) != end:
        tokens.append(best)
    return " ".join(WORDS[token] for token in tokens[first:] if token > 1)
