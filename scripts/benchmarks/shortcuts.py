"""What ortrain leaves out, as a ratio to its own full work in the same run, and how long it plans."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from exporting import export
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from workloads import WORKLOADS, Lstm, llama, minilm

ORTRAIN = Path(os.environ.get("ORTRAIN", Path(__file__).resolve().parents[2] / "build/bin/ortrain")).resolve()
LORA = " ".join(WORKLOADS["smollm2-lora"].flags())
RANDOM = np.random.default_rng(0)
BLOCK = 32


def ortrain(words: str) -> tuple[Any, float]:
    """Its JSON, and its seconds."""
    start = time.perf_counter()
    output = subprocess.check_output([ORTRAIN, *words.split(), "--json"], stderr=subprocess.DEVNULL)
    return json.loads(output), time.perf_counter() - start


def step_ratio(job: str, full: str, steps: int) -> float:
    """The two take turns, since a shared machine's speed drifts."""
    milliseconds: dict[str, list[float]] = {job: [], full: []}
    for words in 2 * [job, full]:
        ortrain(f"run {words} --steps {steps} --lr 1e-5 --metrics log -o out.onnx")
        milliseconds[words] += [
            json.loads(line)["step_ms"] for line in Path("log").read_text().splitlines()[1:]
        ]
    return median(milliseconds[job]) / median(milliseconds[full])


def export_text_model(model: torch.nn.Module) -> None:
    ids = torch.ones(2, 8, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    export(model.eval(), inputs, Path("model.onnx"), {0: "batch", 1: "tokens"})


def save_texts(name: str, ids: np.ndarray, lengths: np.ndarray | None = None, classes: int = 0) -> None:
    mask = np.ones_like(ids) if lengths is None else (np.arange(ids.shape[1]) < lengths[:, None]).astype("i8")
    labels = {"labels": RANDOM.integers(classes, size=len(ids))} if classes else {}
    np.savez(name, allow_pickle=False, input_ids=ids, attention_mask=mask, **labels)


def padding() -> str:
    export_text_model(minilm())
    ids = RANDOM.integers(30522, size=(16, 128))
    save_texts("full.npz", ids, classes=2)
    save_texts("padded.npz", ids, np.linspace(8, 56, 16), classes=2)
    ratio = step_ratio("model.onnx --data padded.npz", "model.onnx --data full.npz", 8)
    return f"a step of minilm on a batch that is a quarter tokens takes {ratio:.2f} of a full one's time"


def prefix() -> str:
    export_text_model(llama(layers=8))
    ids = RANDOM.integers(49152, size=(8, 128))
    save_texts("apart.npz", ids)
    ids[:, :96] = ids[0, :96]
    save_texts("shared.npz", ids)
    job = f"model.onnx --loss causal-lm {LORA} --data"
    ratio = step_ratio(f"{job} shared.npz", f"{job} apart.npz", 4)
    return f"a LoRA step on 8 texts that share their first three quarters takes {ratio:.2f} of the time"


def frozen_layers() -> str:
    export_text_model(minilm())
    save_texts("data.npz", RANDOM.integers(30522, size=(1024, 64)), classes=3)
    job = "run model.onnx --data data.npz --new-head 3 --freeze * --lr 1e-3 -o out.onnx --epochs"
    ten, one = (ortrain(f"{job} {epochs}")[1] for epochs in (10, 1))
    return f"ten epochs of a new head on minilm take {ten / one:.2f} times as long as one"


def optimizer_state() -> str:
    export_text_model(minilm())
    save_texts("data.npz", RANDOM.integers(30522, size=(64, 32)), classes=2)
    job = "run model.onnx --data data.npz --batch-size 8 --lr 1e-5 -o out.onnx"
    ortrain(f"{job} --checkpoint saved")
    whole, rows, narrow = (
        ortrain(f"{job} {flags}")[0]["measured_bytes"] / 2**20
        for flags in ("--init-from saved", "", "--optimizer-bits 8")
    )
    return (
        f"minilm on 2,048 tokens peaks at {whole:.0f} MiB with all its moments, {rows:.0f} without the "
        f"unused rows', and {narrow:.0f} with the rest in 8 bits"
    )


def to_4_bits(source: str, target: str) -> None:
    """Each projection of an unfolded export becomes a symmetric MatMulNBits."""
    model = onnx.load(source)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    transposes = {node.output[0]: node for node in graph.node if node.op_type == "Transpose"}
    for node in list(graph.node):
        if node.op_type != "MatMul" or "_proj" not in node.name:
            continue
        name = transposes[node.input[1]].input[0]
        weights = numpy_helper.to_array(stored[name])
        blocks = weights.reshape(len(weights), -1, BLOCK)
        scales = np.abs(blocks).max(-1, keepdims=True) / 7
        codes = (np.rint(blocks / scales) + 8).astype("u1")
        stored[name].CopyFrom(numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, name))
        graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}_scales"))
        graph.node.remove(transposes[node.input[1]])
        sizes = {"N": weights.shape[0], "K": weights.shape[1], "block_size": BLOCK}
        inputs = [node.input[0], name, f"{name}_scales"]
        node.CopyFrom(
            helper.make_node("MatMulNBits", inputs, node.output, node.name, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, target)


def quantized_weights() -> str:
    export_text_model(llama())
    to_4_bits("model.onnx", "narrow.onnx")
    ratios = []
    for examples in (4, 1):
        save_texts("data.npz", RANDOM.integers(49152, size=(examples, 256)))
        job = f"--data data.npz --loss causal-lm {LORA}"
        ratios.append(step_ratio(f"narrow.onnx {job}", f"model.onnx {job}", 4))
    return (
        f"smollm2-lora on 4-bit weights takes {ratios[0]:.2f} of the time, and {ratios[1]:.2f} with one text"
    )


def save_ragged_texts() -> str:
    """Returns the flags that read them."""
    replies = [" word" * int(length) for length in RANDOM.lognormal(3.5, 0.7, 1000).clip(1, 300)]
    records = [{"prompt": f"{number}:", "completion": reply} for number, reply in enumerate(replies)]
    Path("data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    tokenizer = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    return f"--data data.jsonl --tokenizer {tokenizer} --end-token <|im_end|> --loss causal-lm --batch-size 4"


def seconds_to_first_step(job: str) -> float:
    report, seconds = ortrain(f"run {job} --steps 1 --lr 1e-5 --metrics log -o out.onnx")
    # What follows the step is the saving, which the files' times give.
    saving = Path("out.onnx").stat().st_mtime - Path("log").stat().st_mtime
    return float(seconds - report["seconds"] - saving)


def start_up() -> str:
    export_text_model(llama())
    save_texts("data.npz", RANDOM.integers(49152, size=(4, 256)))
    one = seconds_to_first_step(f"model.onnx {LORA} --data data.npz --loss causal-lm")
    ragged = seconds_to_first_step(f"model.onnx {LORA} {save_ragged_texts()}")
    return f"smollm2-lora begins its first step after {one:.1f} s, and {ragged:.1f} s on texts of all lengths"


def deep_model() -> str:
    export_text_model(llama(layers=48, width=96, heads=3))
    results = [
        ortrain(f"plan model.onnx {flags}")
        for flags in ("--loss causal-lm --batch-size 4 --dim tokens=304", save_ragged_texts())
    ]
    one, ragged = (f"{seconds:.1f} s and {plan['total_bytes'] / 2**20:.0f} MiB" for plan, seconds in results)
    return f"48 narrow layers are planned in {one} for one length, and {ragged} for texts of all lengths"


def long_loop() -> str:
    export(Lstm(), {"x": torch.randn(2, 5, 32)}, Path("model.onnx"), {0: "batch", 1: "steps"})
    short, long = (ortrain(f"plan model.onnx --dim steps={steps}")[1] for steps in (200, 5000))
    return f"an LSTM of 200 steps is planned in {short:.2f} s, and one of 5,000 in {long:.2f} s"


def main() -> None:
    all_of: list[Callable[[], str]] = [
        padding,
        prefix,
        frozen_layers,
        optimizer_state,
        quantized_weights,
        start_up,
        deep_model,
        long_loop,
    ]
    measures = {measure.__name__: measure for measure in all_of}
    parser = argparse.ArgumentParser(prog="scripts/bench-shortcuts", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    transformers.logging.set_verbosity_error()
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"{name}: {measures[name]()}", flush=True)


if __name__ == "__main__":
    main()
