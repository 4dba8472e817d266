"""A small file that asks for too much is refused by the limit's name, before the memory is spent."""

import copy
import gzip
import json
import os
import resource
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from exported import model_of, noise
from onnx import helper
from small_models import save_linear

pytestmark = pytest.mark.unsanitized


def network(nodes, functions="", **stored):
    """The nodes make `h` of `z`."""
    text = f"(float[n, 4] x) => (float[n, 3] y) {{ z = MatMul(x, w) {nodes} y = Identity(h) }} {functions}"
    return model_of(text, w=noise(4, 3), **stored)


def calls(depth, body):
    """Each function has this body, in which NEXT is the one below it."""
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [body.replace("NEXT", f"local.F{level + 1}") for level in range(depth)] + ["b = Neg(a)"]
    return network(
        "h = local.F0(z)", " ".join(f"{header} F{i} (a) => (b) {{ {b} }}" for i, b in enumerate(bodies))
    )


def many_nodes():
    """Messages merge when they are joined, and this is a graph of five million empty nodes."""
    graph = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto()])).SerializeToString()
    return network("h = Neg(z)").SerializeToString() + b"\x3a\x80\xad\xe2\x04" + graph[2:] * 5_000_000


def loop(result, start, body):
    return f"""{result} = Loop(trips, , {start}) <body = g
        (int64 i{result}, bool go{result}, float[n, 3] s{result})
        => (bool go{result}, float[n, 3] next{result}) {{ {body} }}>"""


def scan(result, start, body):
    return f"""{result} = Scan({start}, steps) <num_scan_inputs = 1, body = g
        (float[n, 3] s{result}, float e{result}) => (float[n, 3] next{result}) {{ {body} }}>"""


def short_loops():
    """They are short enough to be spelled out, and 31^4 steps in all."""
    body = "nextnextnextnexth = Identity(snextnextnexth)"
    for depth in range(3, -1, -1):
        body = loop("next" * depth + "h", "s" + "next" * (depth - 1) + "h" if depth else "z", body)
    return network(body, trips=31)


def sparse():
    model = network("t = ReduceSum<keepdims = 0>(s)  h = Add(z, t)")
    values, indices = helper.make_tensor("s", 1, [1], [1]), helper.make_tensor("", 7, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 20, 1 << 20]))
    return model


def squared_size():
    """Each outer product squares the length of a vector."""
    squares = " ".join(
        f"u{i} = Unsqueeze(v{i}, last)  m{i} = Mul(u{i}, v{i})  v{i + 1} = Reshape(m{i}, last)"
        for i in range(60)
    )
    return network(
        f"v0 = ReduceSum<keepdims = 0>(z, last) {squares} t = ReduceSum(v60)  h = Add(z, t)", last=[-1]
    )


FILLED = "c = Expand(one, shape)  t = ReduceMax<keepdims = 0>(c)"

# The command, the model, and what the message must hold.
MODELS = [
    ("plan", many_nodes, "over 1000000 nodes"),
    ("plan", lambda: calls(40, "c = NEXT(a)  b = NEXT(c)"), "over 1000000 nodes"),
    ("plan", lambda: calls(200, "b = NEXT(a)"), "over 100 deep"),
    ("plan", lambda: network("h = Reshape(z, shape)", shape=[-1] + [1] * 100), "101 axes"),
    ("plan", lambda: network(f"{FILLED} h = Add(z, t)", one=1.0, shape=[1 << 30, 1 << 30]), "2^48 elements"),
    (
        "plan",
        lambda: network(
            f"{FILLED} s = Unsqueeze(t, zero) h = Unsqueeze(z, s)", one=1, zero=[0], shape=[1 << 40]
        ),
        "limit is 1048576",
    ),
    ("plan", sparse, "over 268435456 elements"),
    ("build-grad", squared_size, "formula of a dimension"),
    ("plan", lambda: network(loop("h", "z", "nexth = Tanh(sh)"), trips=1 << 40), "over 65536 steps"),
    (
        "plan",
        lambda: network(loop("h", "z", loop("nexth", "sh", "nextnexth = Identity(snexth)")), trips=60_000),
        "operations",
    ),
    ("plan", short_loops, "over 131072 steps"),
    (
        "plan",
        lambda: network(
            scan("h", "z", scan("nexth", "sh", "nextnexth = Mul(snexth, enexth)")), steps=noise(60_000)
        ),
        "operations",
    ),
]


@pytest.fixture
def refused(binary, tmp_path):
    """The message of a command that has 200 MB. Past that, it would say "out of memory"."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200_000_000, 200_000_000))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # each thread's stack would count

    def check(*words):
        done = subprocess.run(
            [binary, *words], cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit, timeout=300
        )
        assert done.returncode in (2, 3), done.stderr
        return done.stderr

    return check


@pytest.mark.parametrize(("command", "make", "phrase"), MODELS, ids=[case[2] for case in MODELS])
def test_a_model(command, make, phrase, refused, tmp_path):
    model = make()
    (tmp_path / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    assert phrase in refused(command, "model.onnx")


def test_a_huge_constant_is_left_to_the_run(ortrain, tmp_path):
    onnx.save(
        network(f"{FILLED.replace('Max', 'Sum')} h = Add(z, t)", one=1.0, shape=[1 << 44]),
        tmp_path / "model.onnx",
    )
    ortrain("plan", "model.onnx")


def test_the_positions_of_a_huge_axis_are_left_to_the_run(ortrain, tmp_path):
    text = "(float[n, 2000000000] x) => (float[n, 2000000000] y) { y = Mul(x, gain) }"
    onnx.save(model_of(text, gain=noise(1)), tmp_path / "model.onnx")
    assert (
        json.loads(ortrain("plan", "model.onnx", "--train", "gain", "--json").stdout)["model_bytes"] < 2**24
    )


def test_text_that_unpacks_without_end(refused, tmp_path):
    save_linear(tmp_path)
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"1,2,3,4,0\n" * 1_000_000) * 200)
    assert "over 250 times its size" in refused("plan", "model.onnx", "--data", "rows.csv.gz")


def test_arrays_that_share_their_bytes(refused, tmp_path):
    save_linear(tmp_path)
    with zipfile.ZipFile(tmp_path / "many.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as file:
            np.save(file, np.zeros(10_000_000, "u1"))
        for number in range(100):
            archive.filelist.append(entry := copy.copy(archive.filelist[0]))
            entry.filename = f"x{number}.npy"
    assert "overlap" in refused("plan", "model.onnx", "--data", "many.npz")


def test_a_picture_of_too_many_pixels(refused, tmp_path):
    def chunk(kind, contents=b""):
        return (
            struct.pack(">I", len(contents))
            + kind
            + contents
            + struct.pack(">I", zlib.crc32(kind + contents))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"0")) + chunk(b"IEND")
    )
    text = "(float[n, 1, 2, 2] x) => (float[n, 3] y) { z = Flatten(x)  y = MatMul(z, w) }"
    onnx.save(model_of(text, w=noise(4, 3)), tmp_path / "model.onnx")
    assert "pixels" in refused("predict", "model.onnx", "--data", "huge.png")
