"""Budgets, the promise of a plan, its page and its baseline."""

import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import ROOT
from small_models import (
    assert_close,
    integers,
    losses_in,
    normal,
    save_linear,
    save_model,
    wait_for_steps,
    weights_of,
)

pytestmark = pytest.mark.unsanitized

MIB = 2**20
JOB = ["model.onnx", "--data", "data.npz"]


def save_deep_model(folder, norm="Identity(z{i})"):
    """Eight layers whose activations outweigh all else: 2 MiB each, at a batch of 16."""
    nodes = "".join(
        f"z{i} = Conv<pads=[1,1]>(h{i}, w{i})  n{i} = {norm.format(i=i)}  h{i + 1} = Tanh(n{i})  "
        for i in range(8)
    )
    weights = {f"w{i}": normal(8, 8, 3, seed=i) / 4 for i in range(8)}
    save_model(folder / "model.onnx", "(float[n, 8, 4096] h0) => (float[n, 8, 4096] h8)", nodes, **weights)
    np.savez(folder / "data.npz", h0=normal(31, 8, 4096), labels=normal(31, 8, 4096, seed=1))
    return [*JOB, "--loss", "mse", "--optimizer", "sgd", "--lr", 0.1, "--batch-size", 16]


def plan_of(ortrain, *flags):
    return json.loads(ortrain("plan", *flags, "--json").stdout)


@pytest.mark.parametrize(
    "norm", ["Identity(z{i})", "MeanVarianceNormalization<axes=[0,2]>(z{i})"], ids=["plain", "batch-norm"]
)
def test_a_budget_is_met_with_the_same_result(norm, ortrain, tmp_path):
    job = save_deep_model(tmp_path, norm)
    budget = plan_of(ortrain, *job)["total_bytes"] - 3 * MIB
    ortrain("run", *job, "--epochs", 2, "--metrics", "free", "-o", "free.onnx")
    tight = ortrain(
        "run", *job, "--epochs", 2, "--metrics", "tight", "-o", "tight.onnx", "--max-memory", budget, "--json"
    )
    assert re.search(r"to fit in .* a step (runs in|recomputes) .* more time", tight.stderr)
    report = json.loads(tight.stdout)
    assert report["measured_bytes"] <= report["planned_bytes"] <= budget
    assert_close(losses_in(tmp_path / "tight"), losses_in(tmp_path / "free"))
    assert_close(weights_of(tmp_path / "tight.onnx")["w0"], weights_of(tmp_path / "free.onnx")["w0"])


def test_a_refusal_names_a_budget_and_a_batch_that_work(ortrain, tmp_path):
    job = save_deep_model(tmp_path)
    least = int(
        re.search(r"\((\d+) bytes\)", ortrain("run", *job, "--max-memory", "1MiB", status=1).stderr)[1]
    )
    assert (
        plan_of(ortrain, *job, "--max-memory", least)["total_bytes"]
        <= least
        < plan_of(ortrain, *job)["total_bytes"]
    )

    batch = int(
        re.search(r"--batch-size (\d+)", ortrain("run", *job, "--max-memory", least - MIB, status=1).stderr)[
            1
        ]
    )
    totals = [plan_of(ortrain, *job, "--batch-size", size)["total_bytes"] for size in (batch, batch + 1)]
    assert totals[0] <= least - MIB < totals[1]
    assert not (tmp_path / "model.trained.onnx").exists()


def test_the_largest_batch_fits_without_giving_up_time(ortrain, tmp_path):
    job = save_deep_model(tmp_path)
    budget = plan_of(ortrain, *job, "--batch-size", 20)["total_bytes"]
    plan = plan_of(ortrain, *job, "--batch-size", "max", "--max-memory", budget)
    assert (plan["batch_size"], plan["micro_batches"], plan["recomputed_tensors"]) == (20, 1, 0)
    assert plan_of(ortrain, *job, "--batch-size", "max")["batch_size"] == 31


def test_a_run_larger_than_the_machine_is_refused(ortrain, tmp_path):
    save_deep_model(tmp_path)
    message = ortrain("run", "model.onnx", "--loss", "mse", "--batch-size", 10**8, status=1).stderr
    assert "this machine allows" in message
    assert "--batch-size" in message


@pytest.mark.parametrize("through_training_graph", [False, True])
@pytest.mark.parametrize("side_file", [False, True])
def test_weights_are_held_once(side_file, through_training_graph, ortrain, tmp_path):
    weights = {name: np.tile(normal(1, 3072, seed=i), (3072, 1)) / 3072 for i, name in enumerate("ab")}
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 3072] x) => (float[n, 3072] y)",
        "h = MatMul(x, a)  y = MatMul(h, b)",
        **weights,
    )
    onnx.save(onnx.load(tmp_path / "model.onnx"), tmp_path / "model.onnx", save_as_external_data=side_file)
    np.savez(tmp_path / "data.npz", x=normal(2, 3072), labels=integers(9, 2))
    if through_training_graph:
        ortrain("build-grad", "model.onnx", "-o", "model.onnx.train")
    model = "model.onnx.train" if through_training_graph else "model.onnx"
    job = [model, "--data", "data.npz", "--optimizer", "sgd", "--freeze", "a", "-o", "out.onnx"]
    report = json.loads(ortrain("run", *job, "--json").stdout)
    assert (
        report["measured_bytes"] <= report["planned_bytes"] < plan_of(ortrain, *job)["arena_bytes"] + 60 * MIB
    )
    np.testing.assert_array_equal(weights_of(tmp_path / "out.onnx")["a"], weights["a"])


def test_frozen_weights_on_whole_pages_of_a_side_file_stay_there(binary, ortrain, tmp_path):
    weights = {"a": normal(513, 515) / 20, "b": normal(515, 1024) / 20, "c": normal(1024, 3)}
    nodes = "g = MatMul(x, a)  h = MatMul(g, b)  y = MatMul(h, c)"
    save_model(tmp_path / "inside.onnx", "(float[n, 513] x) => (float[n, 3] y)", nodes, **weights)
    model = onnx.load(tmp_path / "inside.onnx")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    np.savez(tmp_path / "data.npz", x=normal(4, 513), labels=integers(3, 4))
    flags = ["--data", "data.npz", "--train", "c", "--lr", "0.001", "--metrics"]
    ortrain("run", "inside.onnx", *flags, "copied", "--steps", 3)

    command = [binary, "run", "model.onnx", *flags, "mapped", "--steps", "1000000000"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_steps(tmp_path / "mapped", 4, process)
            mappings = Path(f"/proc/{process.pid}/maps").read_text()
        finally:
            process.kill()
    # The snapshot of each file: once as the model's, and once in the arena.
    assert [mappings.count(f"{tmp_path}/.{name}.snapshot-") for name in weights] == [2, 2, 1]
    assert losses_in(tmp_path / "mapped")[:3] == losses_in(tmp_path / "copied")


def test_a_data_set_larger_than_the_memory_of_the_run_trains(ortrain, tmp_path):
    x = np.tile(normal(1000, 1), (1, 25_000))
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 25000] x) => (float[n, 1] y)",
        "y = MatMul(x, w)",
        w=normal(25_000, 1) / 100,
    )
    np.savez(tmp_path / "data.npz", x=x, labels=x[:, :1])
    np.savez_compressed(tmp_path / "packed.npz", x=x, labels=x[:, :1])
    report = json.loads(ortrain("run", *JOB, "--metrics", "mapped", "--json").stdout)
    assert report["measured_bytes"] <= report["planned_bytes"] < x.nbytes
    ortrain("run", "model.onnx", "--data", "packed.npz", "--metrics", "packed")
    assert losses_in(tmp_path / "mapped") == losses_in(tmp_path / "packed")

    with open(tmp_path / "data.npz", "r+b") as file:
        file.seek(50 * MIB)
        file.write(b"\0\0\0\0")
    assert "damaged" in ortrain("run", *JOB, status=2).stderr


@pytest.mark.parametrize(
    "optimizer", ["adamw", "adam --weight-decay 0.1", "sgd", "sgd --momentum 0.9 --nesterov"]
)
def test_a_table_is_updated_without_a_gradient_of_its_size(optimizer, ortrain, tmp_path):
    table, ids = normal(4000, 4), np.array([[7, 7, 3999], [0, 7, 12], [5, 0, 1], [3, 3, 3]])
    signature = "(int64[n, 3] ids) => (float[n, 3, 4] y)"
    save_model(tmp_path / "model.onnx", signature, "y = Gather(table, ids)", table=table)
    dense = "hot = OneHot(ids, depth, values)  y = MatMul(hot, table)"
    save_model(
        tmp_path / "dense.onnx",
        signature,
        dense,
        table=table,
        depth=np.array(4000),
        values=np.array([0, 1], "f4"),
    )
    np.savez(tmp_path / "data.npz", ids=ids, labels=integers(4, 4, 3))
    flags = [
        "--data",
        "data.npz",
        "--batch-size",
        2,
        "--steps",
        5,
        "--lr",
        0.1,
        "--optimizer",
        *optimizer.split(),
    ]
    large = {
        buffer["kind"]
        for buffer in plan_of(ortrain, "model.onnx", *flags)["buffers"]
        if buffer["size"] >= table.nbytes
    }
    assert large <= {"parameter", "optimizer_state"}
    for model in ("model", "dense"):
        ortrain("run", f"{model}.onnx", *flags)
    assert_close(*(weights_of(tmp_path / f"{model}.trained.onnx")["table"] for model in ("model", "dense")))


def test_small_weights_and_their_gradients_lie_in_groups(ortrain, tmp_path):
    save_linear(tmp_path)
    plan = plan_of(ortrain, *JOB, "--align", 512, "--lr", 0.001)
    kinds = sorted(plan["buffers"][group[0]]["kind"] for group in plan["groups"])
    assert kinds == ["gradient", "optimizer_state", "optimizer_state", "parameter"]
    for first, second in plan["groups"]:
        assert plan["buffers"][second]["offset"] == plan["buffers"][first]["offset"] + 512


def test_the_page_has_every_buffer_and_keeps_names_as_text(ortrain, tmp_path):
    save_linear(tmp_path)
    model = onnx.load(tmp_path / "model.onnx")
    name = model.graph.node[0].name = """</title></svg><script src="x">alert('&lt;')</script>"""
    onnx.save(model, tmp_path / "model.onnx")
    plan = plan_of(ortrain, *JOB, "--html", "plan.html")

    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "plan.html").read_text())
    assert [attributes["class"] for tag, attributes in tags if tag == "rect"] == [
        b["kind"] for b in plan["buffers"]
    ]
    assert not [tag for tag, attributes in tags if tag == "script" or {"src", "href"} & attributes.keys()]
    assert any(text.startswith(name + "\n") for text in texts)


def test_growth_past_a_baseline_names_the_layers(ortrain, tmp_path):
    job = save_deep_model(tmp_path)
    (tmp_path / "old.json").write_text(ortrain("plan", *job, "--json").stdout)
    assert "+0.0%" in ortrain("plan", *job, "--baseline", "old.json").stderr
    larger = ["plan", *job, "--batch-size", 20, "--baseline", "old.json", "--max-growth"]
    ortrain(*larger, "50%")
    assert re.search(r"\+ *512.00 KiB  z3\n", ortrain(*larger, "3%", status=1).stderr)


def test_a_plan_of_version_1_serves_as_a_baseline(ortrain):
    folder = ROOT / "testdata/version1"
    job = [folder / "model.onnx", "--batch-size", 10**6]
    message = ortrain("plan", *job, "--baseline", folder / "plan.json", status=1).stderr
    assert re.search(r"\+ *7.63 MiB  labels\n", message)  # a million int64


def test_a_table_of_buffers_may_have_gaps(ortrain, tmp_path):
    place = ["plan", "--buffers", "in.csv", "--align", 1, "-o", "out.csv", "--json"]
    (tmp_path / "in.csv").write_text("id,lower,upper,size,gaps\na,0,9,8,2-4 5-7\nb,2,4,8,\nc,5,7,8,\n")
    assert json.loads(ortrain(*place).stdout)["arena_bytes"] == 8
    (tmp_path / "in.csv").write_text("id,lower,upper,size,gaps\na,0,9,8,5-7 2-4\n")
    assert "line 2: the gap 2-4" in ortrain(*place, status=2).stderr
    assert "would overwrite" in ortrain(*place, "-o", "in.csv", status=2).stderr


def test_a_profile_and_its_trace_cover_every_kernel(ortrain, tmp_path):
    save_linear(tmp_path)
    result = ortrain("run", *JOB, "--steps", 3, "--profile", "--trace", "trace.json")
    kernels = plan_of(ortrain, *JOB)["kernels"]
    assert len(re.findall(rf"100.0% +{kernels} .*the whole step", result.stderr)) == 3
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == kernels
    assert sum(event["args"]["flops"] for event in events) == 2 * (2 * 10 * 4 * 3)


@pytest.mark.parametrize("form", ["constant-node", "half", "fortran-data"])
def test_the_promise_covers_what_cannot_be_mapped_or_saved_as_it_is(form, ortrain, tmp_path):
    kind, width = ("float16" if form == "half" else "float"), 4096
    w = np.tile(normal(1, 16 if form == "fortran-data" else width) / width, (width, 1)).astype(
        "f2" if form == "half" else "f4"
    )
    save_model(
        tmp_path / "model.onnx", f"({kind}[n, {width}] x) => ({kind}[n, m] y)", "y = MatMul(x, w)", w=w
    )
    if form == "constant-node":
        model = onnx.load(tmp_path / "model.onnx")
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        )
        onnx.save(model, tmp_path / "model.onnx")
    rows = 3000 if form == "fortran-data" else 2
    np.savez(tmp_path / "data.npz", x=np.ones((rows, width), "f4", order="F"), labels=integers(9, rows))
    report = json.loads(ortrain("run", *JOB, "--optimizer", "sgd", "--steps", 1, "--json").stdout)
    assert report["measured_bytes"] <= report["planned_bytes"]


def test_each_weight_is_updated_in_one_pass_and_its_gradient_freed(ortrain, tmp_path):
    nodes = "".join(f"z{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(z{i})  " for i in range(6))
    weights = {f"w{i}": normal(128, 128, seed=i) for i in range(6)}
    save_model(tmp_path / "model.onnx", "(float[n, 128] h0) => (float[n, 128] h6)", nodes, **weights)
    plan = plan_of(ortrain, "model.onnx", "--batch-size", 2, "--lr", 0.001)
    large = [
        b for b in plan["buffers"] if b["size"] == 4 * 128 * 128 and b["kind"] in ("gradient", "activation")
    ]
    assert [buffer["end"] - buffer["start"] for buffer in large] == [2] * 6
