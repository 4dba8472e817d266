"""Makes the models and data here, and trains on them: make_models.py ORTRAIN."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

LINEAR = "f = Flatten(x)  y = MatMul(f, w)"
POOLED = "e = Gather(w, input_ids)  y = ReduceMean<axes=[1], keepdims=0>(e)"
WORDS = ["[UNK]", "[PAD]", "</s>", "user", "assistant", ":", "hot", "cold", "tea"]
TURNS = [{"role": "user", "content": "hot tea"}, {"role": "assistant", "content": "cold tea"}]

# Each job's model, the shape of its weight, and its data.
JOBS = {
    "table": (
        f"(float[n, 5] x) => (float[n, 1] y) {{ {LINEAR} }}",
        (5, 1),
        "1.200;Bern;3,5;10,5\n2.400;Chur;4,5;7\n800;Sion;1,25;3,25\n",
    ),
    "lists": (
        f"(float[n, 5] x) => (float[n, 2] y) {{ {LINEAR} }}",
        (5, 2),
        [
            {"at": [1, 2.5], "user": {"vip": True}, "legs": [{"km": 3}, {"km": 1}], "label": [0.5, 1]},
            {"legs": [{"km": 5}, {"km": 9}], "at": [4, 0], "user": {"vip": False}, "label": [2, 3]},
        ],
    ),
    "texts": (
        f"(int64[n, t] input_ids) => (float[n, 2] y) {{ {POOLED} }}",
        (len(WORDS), 2),
        [{"text": "hot tea tea", "label": "good"}, {"text": "cold", "label": "bad"}],
    ),
    "chats": (
        f"(int64[n, t] input_ids) => (float[n, t, {len(WORDS)}] y) {{ y = Gather(w, input_ids) }}",
        (len(WORDS), len(WORDS)),
        [{"messages": TURNS, "label": False}, {"messages": TURNS * 2, "label": True}],
    ),
    "images": (f"(float[n, 3, 2, 2] x) => (float[n, 2] y) {{ {LINEAR} }}", (12, 2), None),
}

here = Path(__file__).parent
random = np.random.default_rng(0)
model: dict[str, object] = {
    "type": "WordPiece",
    "unk_token": "[UNK]",
    "vocab": {word: at for at, word in enumerate(WORDS)},
}
model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
(here / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": {"type": "Whitespace"}, "model": model}))
for name, flags in json.loads((here / "flags.json").read_text()).items():
    graph, shape, data = JOBS[name]
    network = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {name} {graph}')
    network.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), "w"))
    onnx.save(network, here / f"{name}.onnx")
    path = here / flags[1]
    if data is None:
        for kind in ("cats", "dogs"):
            (path / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (3, 3, 4), np.uint8)).save(path / kind / "1.png")
    else:
        path.write_text(data if isinstance(data, str) else "".join(json.dumps(row) + "\n" for row in data))
    job = ["run", f"{name}.onnx", *flags, "--steps", "2", "--checkpoint", f"{name}.saved"]
    subprocess.run([sys.argv[1], *job, "-o", f"{name}.out.onnx"], cwd=here, check=True)
    with (here / f"{name}.scores.json").open("w") as scores:
        evaluation = ["eval", f"{name}.out.onnx", *flags[:2], "--json"]
        subprocess.run([sys.argv[1], *evaluation], cwd=here, check=True, stdout=scores)
