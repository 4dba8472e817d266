"""Writes small valid files for each reader to start from: make_seeds.py FOLDER."""

import base64
import gzip
import importlib
import io
import json
import re
import struct
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "apps/ortrain/tests"))

Files = Iterator[bytes]
X = np.arange(12).reshape(3, 4)
TYPES = {"u1": "U8", "i2": "I16", "i4": "I32", "f4": "F32", "f8": "F64"}


def operator_cases() -> Iterator[Any]:
    """Those that the tests check against onnxruntime."""
    checks = importlib.import_module("operator_checks")
    for name in ["operators", "image_operators", "fused_operators", "control_flow"]:
        for test in vars(importlib.import_module(f"test_{name}")).values():
            for mark in getattr(test, "pytestmark", []):
                yield from (case for case in mark.args[1] if isinstance(case, checks.Case))


def typed(name: str, array: Any) -> onnx.TensorProto:
    """Not as raw bytes, so that the mutator can change a number."""
    if array.dtype not in ("f4", "i8"):
        return numpy_helper.from_array(array, name)
    return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.flat)


def trainable(model: onnx.ModelProto, feeds: dict[str, Any]) -> onnx.ModelProto:
    """Its inputs become weights, and its result is added to a batch, so that any operator leads to a plan."""
    graph = model.graph
    ending = onnx.parser.parse_graph(f"""ending (float[n, 1] rows) => (float[n, 1] score) {{
        as_float = Cast<to = 1>({graph.output[0].name})  squared = Mul(as_float, as_float)
        summed = ReduceSum<keepdims = 0>(squared)  scaled = Mul(rows, gain)
        score = Add(scaled, summed) }}""")
    graph.initializer.extend(typed(*item) for item in {**feeds, "gain": np.ones(1, "f4")}.items())
    graph.node.extend(ending.node)
    del graph.input[:], graph.output[:]
    graph.input.extend(ending.input)
    graph.output.extend(ending.output)
    return model


def models() -> Files:
    for case in operator_cases():
        model = case.model()
        del model.graph.initializer[:]
        model.graph.initializer.extend(typed(*item) for item in case.constants.items())
        model.metadata_props.add(key="export")
        yield model.SerializeToString()
        del model.metadata_props[:]
        yield trainable(model, case.feeds).SerializeToString()
    yield (ROOT / "testdata/version1/model.train.onnx").read_bytes()
    for text in (ROOT / "fuzz/networks.txt").read_text().split("\n\n"):
        model = onnx.parser.parse_model(text)
        for tensor in model.graph.input[1:]:
            shape = [dim.dim_value for dim in tensor.type.tensor_type.shape.dim]
            values = np.random.default_rng(len(model.graph.initializer)).random(shape, "f4")
            model.graph.initializer.append(typed(tensor.name, values))
        del model.graph.input[1:]
        yield model.SerializeToString()


def numpy_files() -> Files:
    for array in [X.astype("f4"), X.astype(">i2"), X > 5, np.asfortranarray(X, "f2"), X.astype("u1")]:
        for save in (np.save, np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, array) if save is np.save else save(file, x=array, labels=X[:, 0])  # type: ignore
            yield file.getvalue()
    yield from (path.read_bytes() for path in (ROOT / "testdata/numpy").glob("*.npz"))


def idx_files() -> Files:
    for code, dtype in zip([0x08, 0x0B, 0x0C, 0x0D, 0x0E], TYPES, strict=True):
        plain = struct.pack(">HBB2I", 0, code, 2, *X.shape) + X.astype(f">{dtype}").tobytes()
        yield from (plain, gzip.compress(plain, mtime=0))


def tables() -> Files:
    chat = [{"role": "user", "content": "a red"}, {"role": "assistant", "content": "aa"}]
    records: list[dict[str, Any]] = [
        {"x": [1.5, None], "kind": {"of": "r\u00e9d", "new": True}},
        {"text": 'a "red"\n'},
        {"prompt": "a", "response": "red"},
        {"messages": chat},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "red"}], "system": "a"},
        {"instruction": "a", "input": "", "output": "red", "history": [["a", "a"]]},
        {"prompt": chat[:1], "completion": [chat[1] | {"tool_calls": [{"name": "a"}]}], "tools": [{}]},
    ]
    texts = [
        'id,size,colour,label\n1,1.5,red,yes\n2,,"a ""b""",no\n3,-2e3,NA,yes\n',
        "sep=;\r\n# note\r\nprice;share;day;target\r\n1.500,5;3%;2024-01-02;1\r\n$2,5;4%;2024-02-03;0\r\n",
        "text\tlabel\na red é\t0\naaa\t1\n",
        "1,2,0\n3,4,1\n",
        *("".join(json.dumps(record | {"label": i}) + "\n" for i in range(2)) for record in records),
        json.dumps([records[0] | {"label": i} for i in range(2)], indent=1),
    ]
    for text in texts:
        # The length decides what the table is read for.
        yield from ((text + "\n" * more).encode() for more in range(4))
    yield from (
        texts[2].encode("utf-16"),
        texts[2].encode("cp1252"),
        gzip.compress(texts[0].encode(), mtime=0),
    )


def series() -> Files:
    for form in ["2024-03-{}T08:00:00.5+01:00", "{}/03/2024 1:05 PM", "Mon {}th March 24", "19{} Q2", "{}"]:
        rows = [f"{form.format(day)},a,{'NA' if day == 12 else 'red'},{day}.5\n" for day in range(10, 19)]
        yield ("date,unique_id,colour,y\n" + "".join(rows)).encode()


def sounds() -> Files:
    for channels, width in [(1, 1), (2, 2), (1, 3)]:
        file = io.BytesIO()
        with wave.open(file, "wb") as sound:
            sound.setparams((channels, width, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(range(48)))
        yield file.getvalue()


def alphabets() -> Files:
    yield "a\r\nch\n<unk>\n<space>\n\u00e9\n'\nE\u0301\n-\na\n".encode()


def marked_texts() -> Files:
    asked = {"id": "1", "question": "a red", "answers": [{"text": "é red", "answer_start": 6}]}
    context = {"context": "a aaa é red a a a red"}
    records = [
        {"tokens": ["a", "red"], "ner_tags": ["O", "B-X"]},
        asked | context | {"answers": {"text": ["red"], "answer_start": [8]}},
        {"data": [{"paragraphs": [context | {"qas": [asked]}]}]},
    ]
    conll = ["-DOCSTART- O\n\naaa B-X\né O\n\nred O\n", "# a = b\n1\ta" + "\t_" * 8 + "\n"]
    for text in [*map(json.dumps, records), *conll]:
        yield from ((text + "\n" * more).encode() for more in range(2))


def vocabularies() -> Files:
    added = {"added_tokens_decoder": {"9": {"content": "<s>", "lstrip": True}}, "cls_token": "[CLS]"}
    for config in ({}, {"do_lower_case": False, "tokenizer_class": "BertTokenizer"}, added):
        yield "\n".join([json.dumps(config), "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "##s"]).encode()


def tokenizers() -> Files:
    """Those of the tests, with a few tokens."""
    tests = importlib.import_module("test_tokenizer")
    for number, make in enumerate(tests.FAMILIES.values()):
        description = make()
        decoder = tests.DECODERS[number % len(tests.DECODERS)][1]
        description["decoder"] = decoder and json.loads(decoder.__getstate__())
        model = description["model"]
        merges = model.get("merges", [])[:4]
        if model.get("type") == "Unigram":
            model["vocab"] = model["vocab"][:16]
            if description["normalizer"]["type"] == "Precompiled":
                rules = tests.charsmap({"e": "é"})
                description["normalizer"]["precompiled_charsmap"] = base64.b64encode(rules).decode()
            yield json.dumps(description, ensure_ascii=False).encode()
            continue
        kept = {*list(model["vocab"])[:8], "<0xE9>", "T", "h", "e", "##h"}
        for left, right in (merge.split(" ") if isinstance(merge, str) else merge for merge in merges):
            kept |= {left, right, left + right.removeprefix(model.get("continuing_subword_prefix") or "")}
        model["vocab"] = {token: i for i, token in enumerate(t for t in model["vocab"] if t in kept)}
        if merges:
            model["merges"] = merges
        description["added_tokens"] = description["added_tokens"][-2:]
        yield json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode()


def chat_templates() -> Files:
    yield from (source.encode() for source in importlib.import_module("test_chats").TEMPLATES.values())
    tests = (ROOT / "lib/jinja/template_test.cpp").read_text()
    for source in re.findall(r'check\(\s*("\{.*")', tests):
        yield ("{% set m, d = messages, messages[0] %}" + source.strip('"')).encode()


def images() -> Files:
    image = importlib.import_module("PIL.Image").fromarray(np.arange(120, dtype="u1").reshape(5, 6, 4))
    forms: list[tuple[str, str, dict[str, Any]]] = [
        ("JPEG", "RGB", {}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        *(("PNG", mode, {}) for mode in ["1", "P", "LA", "RGB"]),
        *(("BMP", mode, {}) for mode in ["1", "P", "RGB", "RGBA"]),
        *(("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ["1", "P", "RGBA", "CMYK"]),
    ]
    for form, mode, options in forms:
        file = io.BytesIO()
        image.convert(mode).save(file, form, **options)
        yield file.getvalue()
    # Pillow writes no BMP in runs or bit fields.
    for bits, compression in [(8, 1), (4, 2), (16, 3)]:
        header = struct.pack("<IiiHHI20x3I", 40, 4, 2, 1, bits, compression, 0xF800, 0x7E0, 0x1F)
        pixels = bytes([1, 2, 0, 3, 1, 2, 0, 0, 0, 0, 0, 2, 1, 0, 0, 1])
        yield b"BM" + struct.pack("<III", 82, 0, 66) + header + pixels


def boxes() -> Files:
    yield b"0 0.5 0.5 0.2 0.4\n1 0.1 0.1 0.9 0.1 0.5 0.8\n"
    yield b"path: ..\ntrain: [a, b]\nval: c\nnc: 2\nnames:\n  0: cat\n  1: 'dog'\n"
    yield json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png", "height": 8, "width": 9}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "iscrowd": 0}],
            "categories": [{"id": 3, "name": "cat", "supercategory": "pet"}],
        }
    ).encode()


def safetensors_files() -> Files:
    save = importlib.import_module("safetensors.numpy").save
    yield save({dtype: X.astype(dtype) for dtype in TYPES})
    yield save({"a": X > 5, "b": np.ones((), "f2"), "c": np.ones((0, 2), "i8")}, {"format": "pt"})


def ort_checkpoints() -> Files:
    yield (ROOT / "testdata/onnxruntime/checkpoint").read_bytes()


def checkpoints() -> Files:
    whole = (ROOT / "testdata/version1/saved/checkpoint.safetensors").read_bytes()
    header = json.loads(whole[8 : 8 + int.from_bytes(whole[:8], "little")])
    yield from (whole, header["__metadata__"]["ortrain.manifest"].encode())


MAKERS = {
    "onnx": models,
    "onnx-import": models,
    "numpy": numpy_files,
    "idx": idx_files,
    "table": tables,
    "series": series,
    "sound": sounds,
    "alphabet": alphabets,
    "marked-text": marked_texts,
    "image": images,
    "boxes": boxes,
    "tokenizer": tokenizers,
    "vocabulary": vocabularies,
    "chat-template": chat_templates,
    "safetensors": safetensors_files,
    "ort-checkpoint": ort_checkpoints,
    "checkpoint": checkpoints,
}

if __name__ == "__main__":
    for reader, make_files in MAKERS.items():
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(make_files()):
            (folder / f"seed-{number}").write_bytes(contents)
