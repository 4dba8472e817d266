"""--loss-graph, against the same losses as formulas in numpy."""

import csv

import numpy as np
import pytest
from small_models import (
    CLASSES,
    B,
    W,
    X,
    assert_same_weights,
    cross_entropy,
    normal,
    run_in_onnxruntime,
    save_linear,
    save_model,
    weights_of,
)
from task_checks import (
    TOKENS,
    assert_descends,
    assert_differentiates,
    assert_near,
    assert_says,
    checked_gradients,
    focal_loss,
    json_of,
    on_ranks,
    save_files,
    save_focal_loss,
    save_table,
    save_tokenizer,
    sentences,
    sigmoid,
    softmax,
)

MODEL = ["model.onnx", "--loss-graph", "loss.onnx"]
JOB = [*MODEL, "--data", "data.npz"]
AMOUNTS, IMPORTANCE = normal(10, 3, seed=1), 5 + 2 * normal(10, seed=2)

# The nodes that end a loss, and the same in numpy.
ENDINGS = {
    "each": (None, np.mean),
    "mean": ("loss = ReduceMean<keepdims = 0>(each)", np.mean),
    "sum": ("loss = ReduceSum<keepdims = 0>(each)", np.sum),
    "root": ("mean = ReduceMean<keepdims = 0>(each)  loss = Sqrt(mean)", lambda each: np.sqrt(each.mean())),
}


@pytest.fixture(autouse=True)
def _files(tmp_path):
    save_linear(tmp_path)
    save_focal_loss(tmp_path / "loss.onnx")


def focal(reduce=np.mean):
    return lambda w, b: reduce(focal_loss(X @ w + b, CLASSES))


def save_squared_error(folder, inputs, nodes="each = Identity(square)", **constants):
    nodes = f"error = Sub(y, labels)  square = Mul(error, error)  {nodes}"
    signature = f"(float[n, 3] y, float[n, 3] labels {inputs}) => (float[n, 3] each)"
    save_model(folder / "loss.onnx", signature, nodes, **constants)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("ending", ["each", "mean", "sum"])
def test_the_loss_is_the_mean_of_the_first_output(ending, parts, ortrain, tmp_path):
    nodes, reduce = ENDINGS[ending]
    save_focal_loss(tmp_path / "loss.onnx", nodes)
    job = [*JOB, "--batch-size", 10, "--accumulate", parts]
    assert "loss.onnx" in assert_descends(ortrain, tmp_path, job, focal(reduce), w=W, b=B)


@pytest.mark.parametrize("ending", ["each", "sum"])
def test_ranks_share_it(ending, tmp_path):
    nodes, reduce = ENDINGS[ending]
    save_focal_loss(tmp_path / "loss.onnx", nodes)
    assert_descends(on_ranks(3, tmp_path), tmp_path, [*JOB, "--batch-size", 10], focal(reduce), w=W, b=B)


def test_a_loss_that_does_not_add_up_cannot_be_divided(ortrain, tmp_path):
    nodes, reduce = ENDINGS["root"]
    save_focal_loss(tmp_path / "loss.onnx", nodes)
    assert "--accumulate" in ortrain("run", *JOB, "--accumulate", 2, status=2).stderr
    assert_descends(ortrain, tmp_path, JOB, focal(reduce), w=W, b=B)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("ending", ["each", "mean"])
def test_a_fixed_batch_serves_for_any_other(ending, batch, ortrain, tmp_path):
    save_focal_loss(tmp_path / "loss.onnx", ENDINGS[ending][0], batch)
    assert_descends(ortrain, tmp_path, JOB, focal(), w=W, b=B)


def test_a_fixed_batch_that_may_be_built_in_is_refused(ortrain, tmp_path):
    nodes = "sum = ReduceSum<keepdims = 0>(each)  four = Constant<value_float = 4.0>()  loss = Div(sum, four)"
    save_focal_loss(tmp_path / "loss.onnx", nodes, batch=4)
    message = ortrain("run", *JOB, "--batch-size", 5, status=2).stderr
    assert_says(message, "loss.onnx", "'y'", "[4, 3]", "[5, 3]", "dynamic batch")


@pytest.mark.parametrize("name", ["label", "target", "targets"])
def test_the_labels_have_several_names(name, ortrain, tmp_path):
    save_focal_loss(tmp_path / "loss.onnx", labels=name)
    assert_near(json_of(ortrain, "eval", *JOB)["loss"], focal()(W, B))


def test_its_own_tensors_are_constants_whatever_their_names(ortrain, tmp_path):
    save_linear(tmp_path, labels=AMOUNTS)
    mix, shift = normal(3, 3, seed=3), normal(3, seed=3)
    save_squared_error(tmp_path, "", "each = Gemm(square, w, b)", w=mix, b=shift)

    def loss(w, b):
        return np.mean((X @ w + b - AMOUNTS) ** 2 @ mix + shift)

    assert "training 2 of 2" in assert_descends(ortrain, tmp_path, JOB, loss, w=W, b=B)
    assert weights_of(tmp_path / "out.onnx").keys() == {"w", "b"}


def test_it_reads_other_arrays_by_name(ortrain, tmp_path):
    save_linear(tmp_path, labels=AMOUNTS, importance=IMPORTANCE[:, None], unread=X)
    save_squared_error(tmp_path, ", float[n, 1] importance", "each = Mul(square, importance)")

    def loss(w, b):
        return np.mean(IMPORTANCE[:, None] * (X @ w + b - AMOUNTS) ** 2)

    assert_descends(ortrain, tmp_path, JOB, loss, w=W, b=B)


def test_a_column_that_it_reads_is_unscaled_and_no_feature(ortrain, tmp_path):
    nodes = 's = SoftmaxCrossEntropyLoss<reduction = "none">(y, labels)  each = Mul(s, cost)'
    save_model(
        tmp_path / "loss.onnx", "(float[n, 3] y, int64[n] labels, float[n] cost) => (float[n] each)", nodes
    )
    names = np.array(["ash", "elm", "oak"])
    features = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "d": X[:, 3]}
    save_table(tmp_path / "trees.csv", cost=IMPORTANCE, **features, label=names[CLASSES])
    scaled = (X - X.mean(0)) / X.std(0)

    def loss(w, b):
        return np.mean(IMPORTANCE * -np.log(softmax(scaled @ w + b)[range(10), CLASSES]))

    assert_descends(ortrain, tmp_path, [*MODEL, "--data", "trees.csv"], loss, w=W, b=B)
    trained = weights_of(tmp_path / "out.onnx")
    again = json_of(ortrain, "eval", "out.onnx", "--data", "trees.csv", "--loss-graph", "loss.onnx")
    assert_near(again["loss"], loss(**trained))

    save_table(tmp_path / "new.csv", **features)
    rows = csv.DictReader(ortrain("predict", "out.onnx", "--data", "new.csv").stdout.splitlines())
    assert [row["class"] for row in rows] == list(names[(scaled @ trained["w"] + trained["b"]).argmax(1)])


def test_it_reads_two_outputs_and_the_models_input_and_needs_no_labels(ortrain, tmp_path):
    signature = "(float[n, 4] x) => (float[n, 4] copy, float[n, 3] code)"
    nodes = "z = MatMul(x, w)  code = Tanh(z)  copy = MatMul(code, back)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=W, back=normal(3, 4))
    nodes = """error = Sub(copy, x)  square = Mul(error, error)  fit = ReduceMean<keepdims = 0>(square)
        size = Abs(code)  penalty = ReduceMean<keepdims = 0>(size)  loss = Add(fit, penalty)"""
    signature = "(float[n, 3] code, float[n, 4] x, float[n, 4] copy) => (float loss, float penalty)"
    save_model(tmp_path / "loss.onnx", signature, nodes)
    np.savez(tmp_path / "data.npz", x=X)

    def loss(w, back):
        return np.mean((np.tanh(X @ w) @ back - X) ** 2) + np.abs(np.tanh(X @ w)).mean()

    for parts in (1, 3):
        job = [*JOB, "--batch-size", 10, "--accumulate", parts]
        assert_descends(ortrain, tmp_path, job, loss, w=W, back=normal(3, 4))


def test_it_reads_a_value_inside_the_model_that_is_the_target(ortrain, tmp_path):
    save_linear(tmp_path, "Softmax")
    save_focal_loss(tmp_path / "loss.onnx", logits="z")
    assert_says(ortrain("run", *JOB, status=2).stderr, "loss.onnx", "'z'", "'y'")
    assert_descends(ortrain, tmp_path, [*JOB, "--target", "z"], focal(), w=W, b=B)


def test_class_numbers_make_the_output_logits_and_the_model_remembers_that(ortrain, tmp_path):
    own = json_of(ortrain, "run", *JOB, "--val-data", "data.npz", "--lr", 0.1, "-o", "out.onnx")["eval"]
    trained = weights_of(tmp_path / "out.onnx")
    logits = X @ trained["w"] + trained["b"]
    assert_near(own["loss"], focal()(**trained))
    assert_near(own["accuracy"], np.mean(logits.argmax(1) == CLASSES))

    job = ["out.onnx", "--data", "data.npz"]
    assert_near(json_of(ortrain, "eval", *job)["loss"], cross_entropy(logits, CLASSES))
    assert_near(
        json_of(ortrain, "eval", *job, "--loss-graph", "loss.onnx", "--batch-size", 4)["loss"], own["loss"]
    )
    for flags in ([], ["--loss-graph", "loss.onnx"]):
        ortrain("predict", *job, *flags, "-o", "out.npz")
        assert_near(np.load(tmp_path / "out.npz")["y"], softmax(logits))


def test_other_labels_make_it_numbers_unless_the_flag_says(ortrain, tmp_path):
    labels, outputs = (AMOUNTS > 0).astype("f4"), X @ W + B
    save_linear(tmp_path, labels=labels)
    save_squared_error(tmp_path, "", "each = Mul(square, square)")
    plain, binary = json_of(ortrain, "eval", *JOB), json_of(ortrain, "eval", *JOB, "--loss", "bce-logits")
    assert_near([plain["loss"], binary["loss"]], np.mean((outputs - labels) ** 4))
    assert_near(plain["mae"], np.abs(outputs - labels).mean())
    assert plain["accuracy"] is None
    assert_near(binary["accuracy"], np.mean((outputs > 0) == labels))
    ortrain("predict", *JOB, "--loss", "bce-logits", "-o", "out.npz")
    assert_near(np.load(tmp_path / "out.npz")["y"], sigmoid(outputs))


def test_a_training_graph_holds_its_nodes_and_its_path(ortrain, tmp_path):
    ortrain("build-grad", *MODEL, "-o", "graph.onnx")
    outputs = run_in_onnxruntime(tmp_path / "graph.onnx", x=X, labels=CLASSES)
    assert_differentiates(outputs, focal(), w=W, b=B)
    job = ["graph.onnx", "--data", "data.npz"]
    assert_descends(ortrain, tmp_path, job, focal(), w=W, b=B)
    (tmp_path / "loss.onnx").rename(tmp_path / "moved.onnx")
    assert "loss.onnx" in ortrain("run", *job, status=2).stderr
    assert_descends(ortrain, tmp_path, [*job, "--loss-graph", "moved.onnx"], focal(), w=W, b=B)


@pytest.mark.parametrize("data", [[], ["--data", "data.npz"]])
def test_check_grad_passes(data, ortrain):
    assert checked_gradients(ortrain, *MODEL, *data) == {"w", "b"}


def test_a_run_resumes_to_the_bit_but_not_with_another_loss(ortrain, tmp_path):
    job = ["run", *JOB, "--lr", 0.01, "--batch-size", 4]
    ortrain(*job, "--steps", 7, "-o", "whole.onnx")
    job += ["--checkpoint", "saved", "--resume", "-o", "parts.onnx"]
    ortrain(*job, "--steps", 2)
    (tmp_path / "loss.onnx").rename(tmp_path / "moved.onnx")
    save_focal_loss(tmp_path / "loss.onnx", ENDINGS["sum"][0])
    assert "loss" in ortrain(*job, "--steps", 7, status=2).stderr
    ortrain(*job, "--steps", 7, "--loss-graph", "moved.onnx")
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx")


@pytest.mark.parametrize(
    ("inputs", "parts"),
    [
        ("float[n, 5] y, float[n, 3] more", ["'y'", "[n, 5]", "[2, 3]"]),
        ("float[n, 3, 1] y, float[n, 3] more", ["'y'", "[n, 3, 1]", "[2, 3]"]),
        ("float[n, 3] y, float[n, 6] x", ["'x'", "[n, 6]", "[2, 4]"]),
        ("float[n, 3] y, float[n, 5] more", ["'more'", "5]", "3]"]),
        ("float[n, 3] y, float[n, 5] labels", ["'labels'", "5]", "3]"]),
        ("float[n, 3] y, float[n, 3] absent", ["'absent'", "'more'"]),
    ],
)
def test_an_input_that_does_not_fit_is_named_with_both_shapes(inputs, parts, ortrain, tmp_path):
    save_linear(tmp_path, labels=AMOUNTS, more=AMOUNTS)
    nodes = f"""a = ReduceMean<keepdims = 0>(y)  b = ReduceMean<keepdims = 0>({inputs.split()[-1]})
        loss = Mul(a, b)"""
    save_model(tmp_path / "loss.onnx", f"({inputs}) => (float loss)", nodes)
    assert_says(ortrain("run", *JOB, "--batch-size", 2, status=2).stderr, *parts)


def test_a_first_output_without_a_gradient_is_refused(ortrain, tmp_path):
    nodes = "best = ArgMax<axis = 1>(y)  loss = Abs(y)"
    save_model(tmp_path / "loss.onnx", "(float[n, 3] y) => (int64[n, 1] best, float[n, 3] loss)", nodes)
    assert_says(ortrain("run", *JOB, status=2).stderr, "loss.onnx", "first output", "int64")


@pytest.mark.parametrize("flags", ["--loss-output y", "--label-smoothing 0.1", "--class-weights 1,2,3"])
def test_flags_that_would_change_the_loss_are_refused(flags, ortrain):
    assert flags.split()[0] in ortrain("run", *JOB, *flags.split(), status=2).stderr


@pytest.mark.parametrize("command", [["run", *JOB], ["build-grad", *MODEL]])
def test_the_loss_graph_is_not_overwritten(command, ortrain):
    assert "overwrite loss.onnx" in ortrain(*command, "-o", "loss.onnx", status=2).stderr


def test_a_teacher_beside_it_is_refused_by_name(ortrain):
    assert_says(ortrain("run", *JOB, "--teacher", "model.onnx", status=2).stderr, "--loss-graph", "--teacher")


def test_a_vector_of_targets_is_scored_as_a_column_is(ortrain, tmp_path):
    save_model(tmp_path / "model.onnx", "(float[n, 4] x) => (float[n, 1] y)", "y = MatMul(x, w)", w=W[:, :1])
    nodes = "one = Constant<value_ints = [1]>()  v = Squeeze(y, one)  e = Sub(v, target)  loss = Relu(e)"
    save_model(tmp_path / "loss.onnx", "(float[n, 1] y, float[n] target) => (float[n] loss)", nodes)
    np.savez(tmp_path / "data.npz", x=X, target=IMPORTANCE)
    assert_near(json_of(ortrain, "eval", *JOB)["mae"], np.abs(X @ W[:, 0] - IMPORTANCE).mean())


def test_two_names_of_classes_make_one_output_a_logit(ortrain, tmp_path):
    save_model(
        tmp_path / "model.onnx",
        "(float[n, 1] x) => (float[n, 1] y)",
        "y = MatMul(x, w)",
        w=np.float32([[40]]),
    )
    nodes = """p = Sigmoid(y)  one = Constant<value_float = 1.0>()  q = Sub(one, p)  a = Log(p)  b = Log(q)
        others = Sub(one, labels)  c = Mul(labels, a)  d = Mul(others, b)  e = Add(c, d)  loss = Neg(e)"""
    save_model(tmp_path / "loss.onnx", "(float[n, 1] y, float[n, 1] labels) => (float[n, 1] loss)", nodes)
    save_table(tmp_path / "data.csv", size=[-1, 1, 1, -1], label=["no", "yes", "no", "no"])
    scores = json_of(ortrain, "eval", *MODEL, "--data", "data.csv", "--no-standardize")
    assert_near(scores["loss"], 40 / 4)  # as written, the logarithm of 1 - p is infinite
    assert scores["accuracy"] == 0.75


def test_a_language_model_takes_text_for_its_own_loss(ortrain, tmp_path):
    save_tokenizer(tmp_path / "lm")
    save_files(tmp_path / "lm", {"config.json": {"architectures": ["SmallForCausalLM"], "eos_token_id": 1}})
    signature = f"({TOKENS}) => (float[n, t, 12] logits)"
    save_model(
        tmp_path / "lm/model.onnx", signature, "logits = Gather(table, input_ids)", table=normal(12, 12)
    )
    nodes = """zero = Constant<value_ints = [0]>()  one = Constant<value_ints = [1]>()
        last = Constant<value_ints = [-1]>()  end = Constant<value_ints = [9999]>()
        early = Slice(logits, zero, last, one)  late = Slice(labels, one, end, one)
        scores = Transpose<perm = [0, 2, 1]>(early)
        loss = SoftmaxCrossEntropyLoss<ignore_index = -100>(scores, late)"""
    save_model(tmp_path / "loss.onnx", "(float[n, t, 12] logits, int64[n, t] labels) => (float loss)", nodes)
    save_table(
        tmp_path / "pairs.jsonl", prompt=[f"{text} " for text in sentences(5, 0)], completion=sentences(5, 1)
    )
    save_table(tmp_path / "texts.jsonl", text=sentences(9, 2))
    for data in ("pairs.jsonl", "texts.jsonl"):
        job = ["lm", "--data", data, "--max-length", 16]
        plain, own = (json_of(ortrain, "eval", *job, *flags) for flags in ([], ["--loss-graph", "loss.onnx"]))
        for score in ("loss", "accuracy", "perplexity"):
            assert_near(own[score], plain[score], score)
    ortrain("run", *job, "--loss-graph", "loss.onnx", "-o", "tuned")
    assert "task: causal-lm" in ortrain("eval", "tuned", "--data", "pairs.jsonl").stderr
