"""--provider cuda, on the emulation of docs/gpu.md. Nothing here runs on a GPU."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT
from image_checks import save_classes, save_mirror
from small_models import (
    assert_close,
    assert_same_weights,
    events_in,
    integers,
    losses_in,
    normal,
    save_linear,
    save_model,
    save_network,
    weights_of,
)

pytestmark = pytest.mark.unsanitized

JOB = ["run", "model.onnx", "--data", "data.npz"]
CUDA = ["--provider", "cuda"]


@pytest.fixture
def emulated(binary, tmp_path):
    """Runs the binary on the emulation, in which its keywords are the EMULATED_GPU_ settings."""
    if not (binary.parents[1] / "emulation/libortrain_emulation.so").exists():
        pytest.skip("this ortrain was built without CUDA")

    def run(*arguments, status=0, under=(), **settings):
        command = [ROOT / "scripts/with-emulated-gpu", *map(str, [*under, binary, *arguments])]
        environment = os.environ | {
            f"EMULATED_GPU_{name.upper()}": str(value) for name, value in settings.items()
        }
        environment["ORTRAIN_KERNEL_CACHE"] = str(tmp_path / "cache")
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "emulated GPU:" not in done.stderr
        return done

    return run


def save_transformer(folder):
    """An embedding, a norm, causal attention with heads of 64, a GELU and an odd number of classes."""
    nodes = """
        e = Gather(table, ids)  h = LayerNormalization(e, scale, bias)
        q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
        a = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(q, k, v)
        o = MatMul(a, wo)  r = Add(o, e)  g = Gelu(r)  z = MatMul(g, unembed)  y = Add(z, offsets)"""
    shapes = {"table": (50, 32), "wq": (32, 128), "wk": (32, 128), "wv": (32, 128), "wo": (128, 32)}
    shapes |= {"scale": (32,), "bias": (32,), "unembed": (32, 37), "offsets": (37,)}
    weights = {name: 0.2 * normal(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    save_model(
        folder / "model.onnx", "(int64[n, 20] ids) => (float[n, 20, 37] y)", nodes, opset=23, **weights
    )
    np.savez(folder / "data.npz", ids=integers(50, 2, 20), labels=integers(37, 2, 20))


def save_language_model(folder):
    """A norm, and a tied vocabulary that is odd."""
    nodes = """
        e = Gather(table, input_ids)  h = LayerNormalization(e, scale, bias)  qkv = MatMul(h, w)
        q, k, v = Split<axis = 2, num_outputs = 3>(qkv)
        a = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(q, k, v)
        unembed = Transpose(table)  logits = MatMul(a, unembed)"""
    shapes = {"table": (131, 128), "w": (128, 384), "scale": (128,), "bias": (128,)}
    weights = {name: 0.2 * normal(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    signature = "(int64[n, 64] input_ids) => (float[n, 64, 131] logits)"
    save_model(folder / "model.onnx", signature, nodes, opset=23, **weights)
    np.savez(folder / "data.npz", input_ids=integers(131, 2, 64), labels=integers(131, 2, 64))


def save_convnet(folder):
    nodes = """
        c = Conv<pads = [1, 1, 1, 1]>(x, w1)
        b, mean2, var2 = BatchNormalization<training_mode = 1>(c, scale, bias, mean, var)  r = Relu(b)
        p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
        d = Conv<group = 8, strides = [2, 2], pads = [0, 0, 1, 1]>(p, w2)
        a = GlobalAveragePool(d)  f = Flatten(a)  y = Gemm(f, w3, b3)"""
    shapes = {
        "w1": (8, 3, 3, 3),
        "w2": (8, 1, 3, 3),
        "w3": (8, 5),
        "b3": (5,),
        "scale": (8,),
        "bias": (8,),
        "mean": (8,),
    }
    weights = {name: 0.5 * normal(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    save_model(
        folder / "model.onnx",
        "(float[n, 3, 16, 16] x) => (float[n, 5] y)",
        nodes,
        var=np.ones(8, "f4"),
        **weights,
    )
    np.savez(folder / "data.npz", x=normal(6, 3, 16, 16), labels=integers(5, 6))


def test_every_case_agrees_with_the_reference_under_the_sanitizers(emulated):
    """The cases of real size would take the emulation many minutes."""
    families = (
        "operations layouts expressions products attention convolutions pools indexing rows flash-attention"
    )
    only = [f"--only={name}" for name in families.split()]
    report = json.loads(emulated("selftest", *CUDA, "--json", *only, under=["--sanitize"]).stdout)
    assert len(report["families"]) == len(only)
    assert all(family["cases"] > 0 and family["faults"] == [] for family in report["families"])
    assert all(sum(map(len, family["paths"].values())) == family["cases"] for family in report["families"])
    paths = {name: len(cases) for name, cases in report["families"][-1]["paths"].items()}
    assert paths == {"cuDNN": 10, "attention, as a fallback": 2}


def test_selftest_fails_where_cudnn_refuses_what_it_should_take(emulated):
    done = emulated("selftest", *CUDA, "--only", "flash-attention", cudnn_engines=0, status=1)
    assert "2 of  12 cases agree: 12 by attention, as a fallback" in done.stdout
    assert done.stdout.count("cuDNN has no deterministic kernel") == 10  # and no wrong number


def test_a_broken_cudnn_is_an_error_and_not_a_slow_run(emulated, tmp_path):
    save_convnet(tmp_path)
    sublibrary_unavailable = 3009
    done = emulated(*JOB, *CUDA, "--precision", "bf16", cudnn_status=sublibrary_unavailable, status=1)
    assert "cudnnBackendFinalize failed" in done.stderr


def test_a_gpu_without_bfloat16_gets_the_right_results_and_a_warning(emulated):
    done = emulated("selftest", *CUDA, "--only", "products", "--only", "attention", architecture=75)
    assert "before sm_80, use --precision fp16" in done.stderr


# The bounds are a few roundings of each type.
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 2**-16), ("bf16", 2**-5), ("fp16", 2**-7)])
@pytest.mark.parametrize("save", [save_transformer, save_language_model, save_convnet])
def test_training_follows_the_cpu(save, precision, bound, emulated, ortrain, tmp_path):
    save(tmp_path)
    job = [*JOB, "--steps", 5, "--optimizer", "sgd", "--lr", 0.1, "--precision", precision]
    ortrain(*job, "--metrics", "cpu.jsonl", "-o", "cpu.onnx")
    done = emulated(*job, *CUDA, "--metrics", "cuda.jsonl", "-o", "cuda.onnx")
    assert "slower" not in done.stderr
    losses = losses_in(tmp_path / "cuda.jsonl")
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(losses, losses_in(tmp_path / "cpu.jsonl"), rtol=bound)

    def updates(name):
        before, after = weights_of(tmp_path / "model.onnx"), weights_of(tmp_path / name)
        return np.concatenate([(after[key] - value).ravel() for key, value in before.items()])

    assert np.linalg.norm(updates("cuda.onnx") - updates("cpu.onnx")) < bound * np.linalg.norm(
        updates("cpu.onnx")
    )


def test_an_old_cudnn_is_spared_the_attention_that_it_gets_wrong(emulated, tmp_path):
    save_transformer(tmp_path)
    done = emulated(*JOB, *CUDA, "--steps", 1, "--precision", "bf16", cudnn_version=91300)
    assert "it needs cuDNN 9.15.1" in done.stderr


def save_attention_with_dropout(folder):
    """With a constant query and values of one, an output is the share that was kept, over its expectation."""
    nodes = """
        ratio = Constant<value = float {0.25}>()  training = Constant<value = bool {1}>()
        q = MatMul(x, wq)  v = MatMul(x, wv)  kt = Transpose<perm = [0, 2, 1]>(v)
        s = MatMul(q, kt)  p = Softmax(s)  d = Dropout(p, ratio, training)  y = MatMul(d, v)"""
    weights = {"wq": np.zeros((8, 8), "f4"), "wv": np.eye(8, dtype="f4")}
    save_model(folder / "model.onnx", "(float[n, 48, 8] x) => (float[n, 48, 8] y)", nodes, **weights)
    np.savez(folder / "data.npz", x=np.ones((16, 48, 8), "f4"), labels=np.ones((16, 48, 8), "f4"))


@pytest.mark.parametrize("flags", [[], ["--batch-size", 4, "--accumulate", 4]])
def test_dropout_within_attention_has_the_variance_of_a_binomial_and_changes_with_the_step(
    flags, emulated, tmp_path
):
    save_attention_with_dropout(tmp_path)
    job = [
        *JOB,
        *CUDA,
        "--loss",
        "mse",
        "--precision",
        "bf16",
        "--optimizer",
        "sgd",
        "--lr",
        1e-9,
        "--steps",
        4,
    ]
    emulated(*job, *flags, "--metrics", "log", trace=tmp_path / "trace")
    assert "cudnnBackendExecute" in (tmp_path / "trace").read_text()
    losses = losses_in(tmp_path / "log")
    assert len(set(losses)) == 4
    # The mean of 3,072 squares, whose standard error is 2.6%.
    assert np.mean(losses) == pytest.approx(0.25 / 0.75 / 48, rel=0.1)


def test_the_census_counts_the_launches_of_a_run_and_asks_the_real_cudnn(emulated, ortrain, tmp_path):
    save_language_model(tmp_path)
    job = [*JOB[1:], *CUDA, "--precision", "bf16", "--lr", 0.001]
    census = json.loads(ortrain("plan", *job, "--census", "H100", "--json").stdout)
    assert census["fallbacks"] == []
    assert census["flops_off_tensor_cores"] == 0
    # Each weight is read as float32 and written as bf16, once. In so small a table the padding is too large a
    # share to be kept, so its gradient is copied too.
    assert census["copy_bytes"] == pytest.approx(6 * (131 + 384) * 128 + 8 * 131 * 128, rel=0.02)
    with_totals = [kernel["launches"] for kernel in census["kernels"] if " Total" in kernel["kernel"]]
    assert with_totals == [1, 1, 2]  # the norm, the loss with its gradient, and the norm's with a join

    launches = []
    for steps in (1, 2):  # the second step is the one that is captured
        emulated("run", *job, "--steps", steps, trace=tmp_path / f"{steps}.trace")
        calls = Counter((tmp_path / f"{steps}.trace").read_text().split())
        launches.append(calls["cudaLaunchKernel"] + calls["cublasLtMatmul"] + calls["cudnnBackendExecute"])
    assert launches[1] - launches[0] == census["launches"]

    assert "it needs sm_80" in ortrain("plan", *job, "--census", "T4").stdout
    assert "give one of T4, A100" in ortrain("plan", *job, "--census", "H1000", status=2).stderr


def test_dropout_short_batches_and_validation_follow_the_cpu(emulated, ortrain, tmp_path):
    save_network(tmp_path, dropout=0.3, ignored=5)
    job = [
        *JOB,
        "--batch-size",
        16,
        "--epochs",
        3,
        "--val-split",
        0.2,
        "--clip-norm",
        0.5,
        "--eps",
        1e-3,
        "--json",
    ]
    cpu = json.loads(ortrain(*job, "-o", "cpu.onnx").stdout)
    cuda = json.loads(emulated(*job, *CUDA, "-o", "cuda.onnx").stdout)
    assert cuda["eval"] == pytest.approx(cpu["eval"], rel=1e-5)
    assert_same_weights(tmp_path / "cuda.onnx", tmp_path / "cpu.onnx", 1e-6)


def test_a_steady_step_is_one_graph_launch_and_one_wait(emulated, tmp_path):
    save_convnet(tmp_path)
    calls = []
    for steps in (3, 13):
        emulated(*JOB, *CUDA, "--steps", steps, "--lr", 0.001, trace=tmp_path / f"{steps}.trace")
        calls.append(Counter((tmp_path / f"{steps}.trace").read_text().split()))
    steady = calls[1] - calls[0]
    assert steady.pop("cudaGraphLaunch") == steady.pop("cudaStreamSynchronize") == 10
    assert set(steady) <= {
        "cudaMemcpyAsync",
        "cudaEventRecord",
        "cudaStreamWaitEvent",
        "cudaEventSynchronize",
    }
    assert calls[1]["cudaMalloc"] == 2  # the arena, and the buffer for the next batch


def test_a_batch_larger_than_both_upload_buffers_arrives_whole(emulated, tmp_path):
    """A sum of products of small integers is exact."""
    save_model(
        tmp_path / "model.onnx",
        "(float[18, 1000000] x, float[1000000, 1] w) => (float[18, 1] y)",
        "y = MatMul(x, w)",
    )
    x, w = integers(4, 18, 1_000_000).astype("f4"), integers(4, 1_000_000, 1).astype("f4")
    np.savez(tmp_path / "feed.npz", x=x, w=w)
    emulated("eval", "model.onnx", *CUDA, "--feed", "feed.npz", "--save-outputs", "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], x.astype("f8") @ w)


def uploads_in(trace):
    """The size of each upload in the order in which the device did them, with None for each graph."""
    found = re.findall(r"^ran: (?:graph|upload of (\d+) bytes)$", trace.read_text(), re.M)
    return [int(size) if size else None for size in found]


@pytest.mark.parametrize("width", [1000, 4_300_000])  # the second makes a batch of more than 32 MiB
def test_the_next_batch_goes_up_before_the_step_ends(width, emulated, ortrain, tmp_path):
    """Were it to wait for the step, each graph would come after only its own batch."""
    nodes = "i = Constant<value_ints = [0, 499, -1]>()  few = Gather<axis = 1>(x, i)  y = MatMul(few, w)"
    save_model(tmp_path / "model.onnx", f"(float[n, {width}] x) => (float[n, 3] y)", nodes, w=normal(3, 3))
    x = np.zeros((4, width), "f4")
    x[:, [0, 499, -1]] = normal(4, 3)
    np.savez(tmp_path / "data.npz", x=x, labels=integers(3, 4))
    job = [*JOB, "--batch-size", 2, "--steps", 4, "--lr", 0.1]
    ortrain(*job, "--metrics", "cpu.jsonl")
    emulated(*job, *CUDA, "--metrics", "cuda.jsonl", overlap_ms=20_000, trace=tmp_path / "trace")
    assert_close(losses_in(tmp_path / "cuda.jsonl"), losses_in(tmp_path / "cpu.jsonl"))

    plan = json.loads(emulated("plan", *JOB[1:], *CUDA, "--batch-size", 2, "--json").stdout)
    assert 0 < plan["data_bytes"] - x[:2].nbytes < 1024
    order = [{None: "step", plan["data_bytes"]: "batch"}.get(size) for size in uploads_in(tmp_path / "trace")]
    # The first step is no graph.
    assert [event for event in order if event] == ["batch"] * 2 + ["batch", "step"] * 3


@pytest.mark.parametrize(
    ("source", "shape", "dtype", "normalize"),
    [
        ("array", (3, 40, 50), "float", "none"),
        ("array", (3, 40, 50), "float", "caffe"),
        ("array", (40, 50, 3), "float16", "imagenet"),
        ("files", (3, 40, 50), "float", "imagenet"),
        ("files", (40, 50, 3), "double", "caffe"),
        ("files of 16 bits", (1, 40, 50), "float", "none"),
    ],
)
def test_bytes_travel_as_bytes_and_become_the_cpus_bits(
    source, shape, dtype, normalize, emulated, ortrain, tmp_path
):
    save_mirror(tmp_path, shape, dtype)
    is_deep = source == "files of 16 bits"
    images = integers(2**16, 5, 40, 50).astype("u2") if is_deep else integers(256, 5, 40, 50, 3).astype("u1")
    np.savez(tmp_path / "array.npz", x=images)
    save_classes(tmp_path / "files", images, [0] * 5)
    data = "array.npz" if source == "array" else "files"
    job = [
        "predict",
        "model.onnx",
        "--data",
        data,
        "--loss",
        "mse",
        "--normalize",
        normalize,
        "--batch-size",
        3,
    ]
    ortrain(*job, "-o", "cpu.npz")
    emulated(*job, *CUDA, "-o", "cuda.npz", overlap_ms=1, trace=tmp_path / "trace")
    np.testing.assert_array_equal(np.load(tmp_path / "cuda.npz")["y"], np.load(tmp_path / "cpu.npz")["y"])
    bytes_per_sample = sum(uploads_in(tmp_path / "trace")) / images.size
    assert int(bytes_per_sample) == (4 if is_deep else 1)


def test_a_batch_that_threads_gather_has_each_example_in_its_place(emulated, ortrain, tmp_path):
    save_mirror(tmp_path, (3, 400, 400))
    np.savez(tmp_path / "data.npz", x=integers(256, 7, 400, 400, 3).astype("u1"))
    job = ["predict", *JOB[1:], "--loss", "mse", "--normalize", "imagenet", "--threads", 3]
    ortrain(*job, "-o", "cpu.npz")
    emulated(*job, *CUDA, "-o", "cuda.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "cuda.npz")["y"], np.load(tmp_path / "cpu.npz")["y"])


def test_synthetic_parts_go_up_once_and_give_the_cpus_losses(emulated, ortrain, tmp_path):
    save_linear(tmp_path)
    job = ["run", "model.onnx", "--batch-size", 200, "--accumulate", 2, "--steps", 3, "--lr", 0.1]
    ortrain(*job, "--metrics", "cpu.jsonl")
    emulated(*job, *CUDA, "--metrics", "cuda.jsonl", overlap_ms=1, trace=tmp_path / "trace")
    assert_close(losses_in(tmp_path / "cuda.jsonl"), losses_in(tmp_path / "cpu.jsonl"))
    assert sum(size >= 100 * 4 * 4 for size in uploads_in(tmp_path / "trace") if size) == 2


def test_a_warning_is_shown_once_whichever_step_it_arises_in(emulated, tmp_path):
    """Only the short last batch multiplies bfloat16, for which this GPU's cuBLAS has no kernel."""
    nodes = """
        n = Shape<end = 1>(x)  two = Constant<value_ints = [2]>()  is_short = Equal(n, two)
        y = If(is_short) <
            then_branch = short () => (float[n, 3] z) {
                a = Cast<to = 16>(x)  b = Cast<to = 16>(w)  c = MatMul(a, b)  z = Cast<to = 1>(c) },
            else_branch = full () => (float[n, 3] u) { u = MatMul(x, w) }>"""
    save_linear(tmp_path)
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, w=normal(4, 3))

    def warnings(*job):
        return emulated(*job, *CUDA, "--batch-size", 4, architecture=75).stderr.count("use --precision fp16")

    assert warnings(*JOB, "--lr", 0.1, "--steps", 2) == 0
    assert warnings(*JOB, "--lr", 0.1, "--steps", 6) == 1
    assert warnings("eval", *JOB[1:]) == 1


@pytest.mark.parametrize(
    ("save", "precision", "architecture"),
    [(save_language_model, "bf16", 90), (save_transformer, "fp32", 75), (save_convnet, "fp16", 80)],
)
def test_the_real_nvrtc_compiles_a_step_without_spilling_registers(
    save, precision, architecture, emulated, tmp_path
):
    save(tmp_path)
    settings = {"real_nvrtc": 1, "architecture": architecture, "trace": tmp_path / "trace"}
    emulated(*JOB, *CUDA, "--steps", 1, "--precision", precision, **settings)
    trace = (tmp_path / "trace").read_text(errors="replace")
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", trace)
    assert len(frames) >= trace.count("nvrtcCompileProgram") > 10
    assert set(frames) == {("0", "0")}
    assert ("entry function 'attention'" in trace) == (save is save_transformer)
    assert "warning" not in trace


def test_a_chip_newer_than_nvrtc_gets_ptx(emulated, tmp_path):
    save_linear(tmp_path)
    emulated(*JOB, *CUDA, "--steps", 1, architecture=130, trace=tmp_path / "trace")
    assert "nvrtcGetPTX" in (tmp_path / "trace").read_text().split()


@pytest.mark.parametrize("save", [save_linear, save_convnet])
def test_float32_is_rounded_to_tf32_only_on_request(save, emulated, ortrain, tmp_path):
    save(tmp_path)
    ortrain(*JOB, "--steps", 1, "--metrics", "cpu.jsonl")
    emulated(*JOB, *CUDA, "--steps", 1, "--metrics", "exact.jsonl")
    emulated(*JOB, *CUDA, "--steps", 1, "--metrics", "rounded.jsonl", "--tf32")
    cpu, exact, rounded = (losses_in(tmp_path / f"{name}.jsonl")[0] for name in ("cpu", "exact", "rounded"))
    assert exact == pytest.approx(cpu, rel=1e-6)
    assert rounded != pytest.approx(cpu, rel=1e-6)
    assert rounded == pytest.approx(cpu, rel=2**-10)


def test_kernels_are_compiled_once_unless_their_cache_is_damaged_or_unwritable(emulated, tmp_path):
    save_linear(tmp_path)

    def compilations():
        (tmp_path / "trace").unlink(missing_ok=True)
        done = emulated(*JOB, *CUDA, "--steps", 2, trace=tmp_path / "trace")
        return (tmp_path / "trace").read_text().count("nvrtcCompileProgram"), done.stderr

    count, _ = compilations()
    images = list((tmp_path / "cache").iterdir())
    assert count == len(images) > 2
    assert compilations()[0] == 0
    images[0].write_bytes(images[0].read_bytes()[:-9])
    images[1].write_bytes(b"")
    assert compilations()[0] == 2

    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file")
    again, errors = compilations()
    assert again == count
    assert errors.count("set ORTRAIN_KERNEL_CACHE") == 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"driver": 0}, "no NVIDIA driver"),
        ({"devices": 0}, "finds no GPU"),
        ({"architecture": 70}, "needs sm_75"),
    ],
)
def test_without_a_gpu_a_run_says_why_and_a_plan_is_made(settings, reason, emulated, tmp_path):
    save_linear(tmp_path)
    assert reason in emulated(*JOB, *CUDA, status=3, **settings).stderr
    assert reason in emulated("selftest", *CUDA, status=3, **settings).stderr
    plan = json.loads(emulated("plan", "model.onnx", *CUDA, "--json", **settings).stdout)
    assert plan["provider"] == "cuda"
    assert "workspace" in {buffer["kind"] for buffer in plan["buffers"]}


def test_without_the_plugin_a_run_says_so(binary, tmp_path):
    save_linear(tmp_path)
    alone = shutil.copy(binary, tmp_path)
    done = subprocess.run([alone, *JOB, *CUDA], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert "no CUDA plugin" in done.stderr


def test_too_little_device_memory_is_reported_with_the_figure_of_the_plan(emulated, tmp_path):
    save_linear(tmp_path)
    plan = json.loads(emulated("plan", *JOB[1:], *CUDA, "--json").stdout)
    done = emulated(*JOB, *CUDA, "--metrics", "log", status=1, bytes=plan["total_bytes"] - 1)
    assert f"({plan['total_bytes']} bytes), but this device allows" in done.stderr
    assert not (tmp_path / "log").exists() or not events_in(tmp_path / "log")
    emulated(*JOB, *CUDA, bytes=plan["total_bytes"])


@pytest.mark.parametrize("node", ["Gather(x, i)", "ScatterElements(x, i, x)"])
def test_an_index_out_of_range_is_the_error_that_the_cpu_gives(node, emulated, ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[3] x, int64[3] i) => (float[3] y)", f"y = {node}")
    np.savez(tmp_path / "feed.npz", x=normal(3), i=np.array([0, 7, -1]))
    job = ["eval", "model.onnx", "--feed", "feed.npz", "--save-outputs", "out.npz"]
    assert emulated(*job, *CUDA, status=2).stderr == ortrain(*job, status=2).stderr


def test_selftest_runs_on_the_cpu_too(ortrain):
    assert re.fullmatch(
        r"indexing +(\d+) of +\1 cases agree\n", ortrain("selftest", "--only", "indexing").stdout
    )


@pytest.fixture
def two_ranks(binary):
    if not all(
        (binary.parents[1] / f"lib/ortrain/libortrain_{name}.so").exists() for name in ("mpi", "nccl")
    ):
        pytest.skip("this ortrain was built without MPI or NCCL")
    return ["mpiexec", "-launcher", "fork", "-hosts", "localhost", "-n", 2]


@pytest.mark.parametrize(
    ("flags", "exchanges"),
    [
        (
            "--batch-size 17 --bucket-size 1KiB",
            {"ncclAllReduce"},
        ),  # rank 1's share of the last batch is as usual
        (
            "--batch-size 16 --shard-optimizer --clip-norm 0.1",
            {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather"},
        ),
    ],
)
def test_two_ranks_give_the_result_of_one_process(flags, exchanges, two_ranks, emulated, ortrain, tmp_path):
    """The double of NCCL checks that the ranks make the same calls in the same order, on one stream each."""
    save_network(tmp_path, dropout=0.3, ignored=20)
    job = [*JOB, "--epochs", 2, "--eps", 1e-3, *flags.split()]
    ortrain(*job, "-o", "one.onnx", "--metrics", "one.jsonl")
    emulated(
        *job, *CUDA, "-o", "two.onnx", "--metrics", "two.jsonl", under=two_ranks, trace=tmp_path / "trace"
    )
    assert_close(losses_in(tmp_path / "two.jsonl"), losses_in(tmp_path / "one.jsonl"))
    assert_same_weights(tmp_path / "two.onnx", tmp_path / "one.onnx", 1e-6)
    calls = set((tmp_path / "trace").read_text().split())
    assert {call for call in calls if re.match("nccl(All|Reduce)", call)} == exchanges
    assert {"cudaGraphLaunch", "ncclCommDestroy"} <= calls


def test_more_ranks_than_gpus_end_the_job(two_ranks, emulated, tmp_path):
    save_network(tmp_path)
    assert "one rank for each GPU" in emulated(*JOB, *CUDA, under=two_ranks, devices=1, status=3).stderr
