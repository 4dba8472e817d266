"""Whoever does what an error advises, to the letter, has a command that works."""

import gzip
import shutil
import subprocess

import numpy as np
import onnx
import onnx.version_converter
import pytest
from safetensors.numpy import save_file
from small_models import B, W, save_language_model, save_linear, save_model

RUN = "run model.onnx --data data.npz"
ORT = "--format ort-artifacts"
SIGNATURE = "(float[n, 4] x) => (float[n, 3] y)"


@pytest.fixture(autouse=True)
def files(tmp_path):
    save_linear(tmp_path)
    save_language_model(tmp_path / "words.onnx")
    save_model(tmp_path / "open.onnx", "(float[n, w] x) => (float[n, w] y)", "y = Mul(x, b)", b=B)
    save_model(tmp_path / "bare.onnx", "(float[n, 4] x) => (float[n, 4] y)", "y = Tanh(x)")
    nodes = "z = MatMul(x, w)  y = ArgMax<axis = 1, keepdims = 0>(z)"
    save_model(tmp_path / "class.onnx", "(float[n, 4] x) => (int64[n] y)", nodes, w=W)
    nodes = "h = Cast<to = 10>(x)  z = MatMul(h, w)  f = Cast<to = 1>(z)  y = Add(f, b)"
    save_model(tmp_path / "half.onnx", SIGNATURE, nodes, w=W.astype("f2"), b=B)
    save_file({"w": W}, tmp_path / "weights.safetensors")
    save_file({"other": W}, tmp_path / "foreign.safetensors")
    (tmp_path / "top.toml").write_text('output = "out.onnx"\n')
    (tmp_path / "under.toml").write_text('[run]\noutput = "out.onnx"\n')


@pytest.fixture
def error_of(binary, tmp_path):
    def run(command):
        done = subprocess.run(
            [binary, *command.split()], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert done.returncode in (1, 2, 3)
        return done.stderr.partition("error: ")[2]

    return run


# The command, its error's advice, and the command with that advice taken.
FLAGS = [
    ("build-grad", "try `ortrain build-grad model.onnx`", "build-grad model.onnx"),
    ("train model.onnx", "begin with one of build-grad, plan, run", "run model.onnx"),
    (f"{RUN} --epoch 3", "did you mean --epochs?", f"{RUN} --epochs 3"),
    ("run model.onnx data.npz", "see `ortrain run --help`", "run --help"),
    (f"{RUN} --momentum 0.9", "--optimizer sgd", f"{RUN} --momentum 0.9 --optimizer sgd"),
    (f"{RUN} --optimizer sgd --nesterov", "--momentum", f"{RUN} --optimizer sgd --nesterov --momentum 0.9"),
    (f"{RUN} --provider tpu", "give --provider one of cpu", f"{RUN} --provider cpu"),
    (f"{RUN} --threads 5000", "use 4096 at most", "plan model.onnx --threads 4096"),
    ("run model.onnx --val-split 0.5", "add --data", f"{RUN} --val-split 0.5"),
    (f"{RUN} --resume", "add --checkpoint DIR", f"{RUN} --resume --checkpoint saved"),
    (f"{RUN} --keep-best loss", "add --val-split", f"{RUN} --keep-best loss --val-split 0.5"),
    (f"{RUN} --warmup 101%", "give up to 100%", f"{RUN} --warmup 100%"),
    (f"{RUN} --label-smoothing 2", "from 0 to 1", f"{RUN} --label-smoothing 1"),
    (f"{RUN} --class-weights 0,0,0", "give some a weight above 0", f"{RUN} --class-weights 0,0,1"),
    (f"{RUN} --config top.toml", "put 'output' under one, such as [run]", f"{RUN} --config under.toml"),
    (f"{RUN} -o data.npz", "name another file", f"{RUN} -o out.onnx"),
    (f"{RUN} -o absent/out.onnx", "choose a folder that exists", f"{RUN} -o ./out.onnx"),
    (f"{RUN} -o .", "name a file", f"{RUN} -o out.onnx"),
    (f"{RUN} --init-from data.npz", "nor safetensors; name one", f"{RUN} --init-from weights.safetensors"),
    (
        f"{RUN} --init-from foreign.safetensors",
        "name one that does",
        f"{RUN} --init-from weights.safetensors",
    ),
    ("plan model.onnx --align 100", "power of two, such as 256", "plan model.onnx --align 256"),
    ("plan model.onnx --align 1", "a power of two from 8 up", "plan model.onnx --align 8"),
    ("plan model.onnx --max-memory 3XB", "512MiB", "plan model.onnx --max-memory 512MiB"),
    ("plan open.onnx", "--shape x=32xN", "plan open.onnx --shape x=32x3"),
    (
        "eval model.onnx --feed data.npz",
        "--save-outputs",
        "eval model.onnx --feed data.npz --save-outputs o.npz",
    ),
    ("run model.onnx --loss none", "choose a --loss", "run model.onnx --loss mse"),
    ("build-grad class.onnx", "--target", "build-grad class.onnx --target z"),
    ("build-grad words.onnx --train tabel", "did you mean 'table'?", "build-grad words.onnx --train table"),
    ("build-grad model.onnx --output-targets", "add that", f"build-grad model.onnx --output-targets {ORT}"),
    (
        f"build-grad model.onnx {ORT} --wrt x",
        "use --format onnx",
        "build-grad model.onnx --format onnx --wrt x",
    ),
    (
        f"build-grad model.onnx {ORT} --optimizer sgd --momentum 0.9",
        "sgd without that and --momentum",
        f"build-grad model.onnx {ORT} --optimizer sgd",
    ),
    (f"build-grad half.onnx {ORT}", "--freeze it", f"build-grad half.onnx {ORT} --freeze w"),
    ("check-grad bare.onnx", "--wrt", "check-grad bare.onnx --wrt x"),
    (
        "check-grad model.onnx --loss none --data data.npz",
        "leave out --data",
        "check-grad model.onnx --loss none",
    ),
]


@pytest.mark.parametrize(("command", "advice", "mended"), FLAGS, ids=[case[0] for case in FLAGS])
def test_advice_on_flags(command, advice, mended, error_of, ortrain):
    assert advice in error_of(command)
    ortrain(*mended.split())


# Each of these spoils model.onnx, yields the advice that this must bring, and then takes it.


def compressed(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    yield "unpack it first"
    path.write_bytes(gzip.decompress(path.read_bytes()))


def old_opset(path):
    save_model(path, "(float[2, 4] x) => (float[2, 3] y)", "y = MatMul(x, w)", opset=6, w=W)
    yield "upgrade it with onnx.version_converter"
    onnx.save(onnx.version_converter.convert_version(onnx.load(path), 13), path)


def moved_without_its_data(path):
    first = path.parent / "first"
    first.mkdir()
    onnx.save(
        onnx.load(path), first / path.name, save_as_external_data=True, size_threshold=0, location="w.bin"
    )
    shutil.copy(first / path.name, path)
    yield "w.bin is missing; copy it along with the model"
    shutil.copy(first / "w.bin", path.parent)


def sparse_index_out_of_range(path):
    model = onnx.load(path)
    values, index = onnx.numpy_helper.from_array(B[:1], "b"), onnx.numpy_helper.from_array(np.array([3]))
    model.graph.initializer.pop()
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, index, [3]))
    onnx.save(model, path)
    yield "export the model again"
    save_linear(path.parent)


@pytest.mark.parametrize("fault", [compressed, old_opset, moved_without_its_data, sparse_index_out_of_range])
def test_advice_on_files(fault, error_of, ortrain, tmp_path):
    for advice in fault(tmp_path / "model.onnx"):
        assert advice in error_of(RUN)
    ortrain(*RUN.split())
