"""--teacher, against the losses of distillation as formulas in numpy."""

import csv

import numpy as np
import pytest
from data_checks import preprocessing_of
from PIL import Image
from small_models import (
    CLASSES,
    TABLE,
    UNEMBED,
    B,
    W,
    X,
    assert_same_weights,
    cross_entropy,
    integers,
    normal,
    run_in_onnxruntime,
    save_linear,
    save_model,
    weights_of,
)
from task_checks import (
    TEACHER_B,
    TEACHER_W,
    TOKENS,
    WORDS,
    assert_descends,
    assert_differentiates,
    assert_near,
    assert_says,
    checked_gradients,
    divergence,
    json_of,
    on_ranks,
    save_files,
    save_table,
    save_teacher,
    save_tokenizer,
    sentences,
    tokens_of,
)

MODELS = ["model.onnx", "--teacher", "teacher.onnx"]
LABELLED, UNLABELLED = [*MODELS, "--data", "data.npz"], [*MODELS, "--data", "inputs.npz"]
ANSWERS = X.astype("f8") @ TEACHER_W + TEACHER_B


@pytest.fixture(autouse=True)
def _files(tmp_path):
    save_linear(tmp_path)
    save_teacher(tmp_path / "teacher.onnx")
    np.savez(tmp_path / "inputs.npz", x=X)


def distilled(temperature=1, share=1.0, x=X, answers=ANSWERS, labels=CLASSES):
    def loss(w, b):
        imitation = divergence(x @ w + b, answers, temperature).mean()
        return share * imitation + (1 - share) * cross_entropy(x @ w + b, labels)

    return loss


@pytest.mark.parametrize("temperature", [1, 3])
def test_without_labels_the_loss_is_the_divergence(temperature, ortrain, tmp_path):
    flags = ["--temperature", temperature] if temperature > 1 else []
    notes = assert_descends(ortrain, tmp_path, [*UNLABELLED, *flags], distilled(temperature), w=W, b=B)
    assert_says(notes, "teacher.onnx", "training 2 of 2")
    assert weights_of(tmp_path / "out.onnx").keys() == {"w", "b"}


@pytest.mark.parametrize("share", [None, 0, 0.2, 1])
def test_labels_take_the_rest_of_the_loss(share, ortrain, tmp_path):
    job = [*LABELLED, "--temperature", 2, *([] if share is None else ["--teacher-weight", share])]
    assert_descends(ortrain, tmp_path, job, distilled(2, 0.5 if share is None else share), w=W, b=B)


@pytest.mark.parametrize(("ranks", "parts"), [(1, 3), (3, 1)])
def test_a_divided_batch_weighs_each_loss_by_its_own_count(ranks, parts, ortrain, tmp_path):
    labels = np.where(np.arange(10) < 6, -100, CLASSES)
    save_linear(tmp_path, labels=labels)
    run = on_ranks(ranks, tmp_path) if ranks > 1 else ortrain
    job = [*LABELLED, "--batch-size", 10, "--accumulate", parts]
    assert_descends(run, tmp_path, job, distilled(share=0.5, labels=labels), w=W, b=B)


def test_validation_may_have_labels_where_training_has_none(ortrain, tmp_path):
    result = json_of(ortrain, "run", *UNLABELLED, "--val-data", "data.npz", "--lr", 0.5, "-o", "out.onnx")
    trained = weights_of(tmp_path / "out.onnx")
    logits = X @ trained["w"] + trained["b"]
    assert_near(result["loss"], distilled()(W, B))
    assert_near(result["eval"]["accuracy"], np.mean(logits.argmax(1) == CLASSES))

    (tmp_path / "teacher.onnx").unlink()
    alone = json_of(ortrain, "eval", "out.onnx", "--data", "data.npz")
    assert_near(alone["loss"], cross_entropy(logits, CLASSES))


def test_validation_without_labels_gives_the_divergence(ortrain):
    scores = json_of(ortrain, "run", *UNLABELLED, "--val-data", "inputs.npz", "--batch-size", 4)[
        "eval_before"
    ]
    assert_near(scores["loss"], distilled()(W, B))
    assert scores["accuracy"] is None


@pytest.mark.parametrize(
    "teacher", [{"name": "features"}, {"ending": "Softmax"}, {"ending": "LogSoftmax"}, {"batch": 1}], ids=str
)
def test_a_teacher_may_be_exported_otherwise(teacher, ortrain, tmp_path):
    save_teacher(tmp_path / "teacher.onnx", **teacher)
    assert_descends(ortrain, tmp_path, [*UNLABELLED, "--temperature", 2], distilled(2), w=W, b=B)


@pytest.mark.parametrize("student", [{"ending": "Softmax"}, {"batch": 1}], ids=str)
def test_so_may_the_student(student, ortrain, tmp_path):
    save_teacher(tmp_path / "model.onnx", w=W, b=B, **student)
    assert_descends(ortrain, tmp_path, [*LABELLED, "--temperature", 2], distilled(2, 0.5), w=W, b=B)


def test_the_teacher_runs_in_inference_mode(ortrain, tmp_path):
    nodes = """z = MatMul(x, w)  h, m, v = BatchNormalization<training_mode = 1>(z, scale, b, mean, variance)
        half = Constant<value_float = 0.5>()  on = Constant<value = bool {1}>()  y = Dropout(h, half, on)"""
    scale, mean, variance = normal(3, seed=1), normal(3, seed=2), 1 + B**2
    weights = {"w": TEACHER_W, "b": TEACHER_B, "scale": scale, "mean": mean, "variance": variance}
    save_model(tmp_path / "teacher.onnx", "(float[n, 4] x) => (float[n, 3] y)", nodes, **weights)
    answers = (X @ TEACHER_W - mean) / np.sqrt(variance + 1e-5) * scale + TEACHER_B
    job = [*UNLABELLED, "--batch-norm", "train"]
    assert_descends(ortrain, tmp_path, job, distilled(answers=answers), w=W, b=B)


def test_inputs_go_by_name_and_the_teacher_may_have_more(ortrain, tmp_path):
    hint = normal(10, 3, seed=5)
    signature = "(float[n, 3] hint, float[n, 4] x) => (float[n, 3] y)"
    save_model(tmp_path / "teacher.onnx", signature, "z = MatMul(x, w)  y = Add(z, hint)", w=TEACHER_W)
    assert "'hint'" in ortrain("run", *LABELLED, status=2).stderr
    np.savez(tmp_path / "inputs.npz", x=X, hint=hint)
    assert_descends(ortrain, tmp_path, UNLABELLED, distilled(answers=X @ TEACHER_W + hint), w=W, b=B)


@pytest.mark.parametrize(
    ("outputs", "ending", "flags"),
    [(1, "Identity", ["--loss", "bce-logits"]), (1, "Sigmoid", []), (3, "Sigmoid", [])],
)
def test_a_logit_that_stands_for_itself_is_two_classes(outputs, ending, flags, ortrain, tmp_path):
    weights = {"w": W[:, :outputs], "b": B[:outputs]}
    save_teacher(tmp_path / "model.onnx", **weights)
    save_teacher(tmp_path / "teacher.onnx", ending, w=TEACHER_W[:, :outputs], b=TEACHER_B[:outputs])

    def loss(w, b):
        ours, theirs = (np.stack([0 * logits, logits], -1) for logits in (X @ w + b, ANSWERS[:, :outputs]))
        return divergence(ours, theirs, 2).mean()

    assert_descends(ortrain, tmp_path, [*UNLABELLED, "--temperature", 2, *flags], loss, **weights)


@pytest.mark.parametrize(
    ("flags", "cost"),
    [
        ("--task regress", np.square),
        ("--loss l1", np.abs),
        ("--loss huber", lambda error: np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5)),
    ],
)
def test_a_regression_takes_the_teachers_output_for_labels(flags, cost, ortrain, tmp_path):
    def loss(w, b):
        return cost(X @ w + b - ANSWERS).mean()

    assert_descends(ortrain, tmp_path, [*UNLABELLED, *flags.split()], loss, w=W, b=B)


def test_labels_that_are_amounts_choose_a_regression(ortrain, tmp_path):
    amounts = normal(10, 3, seed=4)
    save_linear(tmp_path, labels=amounts)

    def loss(w, b):
        return np.mean(0.25 * (X @ w + b - ANSWERS) ** 2 + 0.75 * (X @ w + b - amounts) ** 2)

    assert_descends(ortrain, tmp_path, [*LABELLED, "--teacher-weight", 0.25], loss, w=W, b=B)


@pytest.mark.parametrize(("prompt", "share"), [(0, 1), (2, 0.3)])
def test_a_language_model_is_taught_on_the_tokens_that_count(prompt, share, ortrain, tmp_path):
    signature = f"({TOKENS}) => (float[n, t, 7] logits)"
    nodes = "h = Gather(table, input_ids)  logits = MatMul(h, unembed)"
    wide, back = normal(7, 6), normal(6, 7)
    save_model(tmp_path / "model.onnx", signature, nodes, table=TABLE, unembed=UNEMBED)
    save_model(tmp_path / "teacher.onnx", signature, nodes, table=wide, unembed=back)
    ids, mask = integers(7, 4, 6), np.arange(6) < np.array([[6], [3], [5], [4]])
    labels = np.where(mask & (np.arange(6) >= prompt), ids, -100)
    np.savez(
        tmp_path / "data.npz", input_ids=ids, attention_mask=mask, **({"labels": labels} if prompt else {})
    )

    def loss(table, unembed):
        logits, following = (table[ids] @ unembed)[:, :-1], labels[:, 1:]
        imitation = divergence(logits, (wide[ids] @ back)[:, :-1], 2)[following != -100].mean()
        return share * imitation + (1 - share) * cross_entropy(logits, following)

    job = [*LABELLED, "--task", "causal-lm", "--temperature", 2, "--teacher-weight", share]
    assert_descends(ortrain, tmp_path, job, loss, table=TABLE, unembed=UNEMBED)


def test_a_table_is_read_as_the_teacher_was_trained_to(ortrain, tmp_path):
    """The new table has other means, its columns in another order, and no labels."""
    old, new = 50 + 10 * normal(30, 4), 60 + 5 * X
    trees = np.array(["oak", "ash", "elm"])
    save_table(tmp_path / "old.csv", **dict(zip("abcd", old.T, strict=True)), label=trees[integers(3, 30)])
    save_table(tmp_path / "new.csv", **dict(zip("dcba", new.T[::-1], strict=True)))
    ortrain("run", "teacher.onnx", "--data", "old.csv", "--classes", "oak,ash,elm", "-o", "tuned.onnx")
    teacher, x = weights_of(tmp_path / "tuned.onnx"), (new - old.mean(0)) / old.std(0)
    job = ["model.onnx", "--teacher", "tuned.onnx", "--data", "new.csv"]
    assert_descends(ortrain, tmp_path, job, distilled(x=x, answers=x @ teacher["w"] + teacher["b"]), w=W, b=B)

    student = weights_of(tmp_path / "out.onnx")
    rows = csv.DictReader(ortrain("predict", "out.onnx", "--data", "new.csv").stdout.splitlines())
    assert [row["class"] for row in rows] == list(trees[(x @ student["w"] + student["b"]).argmax(1)])


@pytest.mark.parametrize("labelled", [False, True])
def test_images_are_read_as_the_teachers_folder_says(labelled, ortrain, tmp_path):
    pixels, names = integers(256, 10, 2, 2).astype("u1"), ["oak", "ash", "elm"]
    for n, image in enumerate(pixels):
        folder = tmp_path / "images" / (names[CLASSES[n]] if labelled else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{n}.png")
    scaling = {"do_normalize": True, "image_mean": [0.25], "image_std": [0.5]}
    config = {"id2label": dict(enumerate(names))}
    save_files(tmp_path / "big", {"preprocessor_config.json": scaling, "config.json": config})
    signature, nodes = "(float[n, 1, 2, 2] x) => (float[n, 3] y)", "f = Flatten(x)  y = Gemm(f, w, b)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=W, b=B)
    save_model(tmp_path / "big/model.onnx", signature, nodes, w=TEACHER_W, b=TEACHER_B)

    x = (pixels.reshape(10, 4) / 255 - 0.25) / 0.5
    loss = distilled(share=0.5 if labelled else 1, x=x, answers=x @ TEACHER_W + TEACHER_B)
    assert_descends(ortrain, tmp_path, ["model.onnx", "--teacher", "big", "--data", "images"], loss, w=W, b=B)
    record = preprocessing_of(tmp_path / "out.onnx")
    assert (record["classes"], record["image"]["mean"], record["image"]["deviation"]) == (
        names,
        [0.25],
        [0.5],
    )


def save_text_classifier(folder, table, typed=False):
    """The logits are the sum of a text's rows of the table."""
    save_tokenizer(folder)
    ids = "Add(input_ids, token_type_ids)" if typed else "Identity(input_ids)"
    nodes = f"""ids = {ids}  rows = Gather(table, ids)  mask = Cast<to = 1>(attention_mask)
        logits = Einsum<equation = "nt,ntc->nc">(mask, rows)"""
    signature = f"({TOKENS}{', int64[n, t] token_type_ids' * typed}) => (float[n, 3] logits)"
    save_model(folder / "model.onnx", signature, nodes, table=table)


def test_texts_fill_the_teachers_inputs_too_but_only_from_the_same_tokenizer(ortrain, tmp_path):
    small, big, texts = normal(12, 3), normal(12, 3, seed=1), sentences(9, 1)
    save_text_classifier(tmp_path / "small", small)
    save_text_classifier(tmp_path / "big", big, typed=True)
    save_table(tmp_path / "texts.jsonl", text=texts)
    ids, mask = tokens_of(texts).values()

    def loss(table):
        return divergence(*((each[ids] * mask[..., None]).sum(1) for each in (table, big))).mean()

    job = ["small", "--teacher", "big", "--data", "texts.jsonl"]
    assert_descends(ortrain, tmp_path, job, loss, table=small)
    assert len(ortrain("predict", "out.onnx", "--data", "texts.jsonl").stdout.splitlines()) == 10
    save_tokenizer(tmp_path / "big", [*WORDS[:2], *WORDS[:1:-1]])
    assert_says(ortrain("run", *job, status=2).stderr, "small", "big", "tokenizers")


def test_other_outputs_are_refused_until_a_new_head_matches_them(ortrain, tmp_path):
    save_teacher(tmp_path / "teacher.onnx", w=normal(4, 5), b=normal(5))
    message = ortrain("run", *UNLABELLED, "--batch-size", 2, status=2).stderr
    assert_says(message, "teacher.onnx", "'answer'", "[2, 5]", "'y'", "[2, 3]", "--new-head")
    ortrain("run", *UNLABELLED, "--new-head", 5, "--steps", 200, "--lr", 0.1, "-o", "out.onnx")
    logits = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    assert divergence(logits, X @ normal(4, 5) + normal(5)).mean() < 1e-3


@pytest.mark.parametrize(
    ("teacher", "parts"),
    [({"w": normal(6, 3)}, ["[n, 6]", "4]"]), ({"batch": 4}, ["[4, 4]", "[5, 4]", "dynamic batch"])],
)
def test_other_inputs_are_refused_with_both_shapes(teacher, parts, ortrain, tmp_path):
    save_teacher(tmp_path / "teacher.onnx", name="features", **teacher)
    message = ortrain("run", *UNLABELLED, "--batch-size", 5, status=2).stderr
    assert_says(message, "teacher.onnx", "'features'", *parts)


@pytest.mark.parametrize("flags", ["--teacher absent.onnx", "--temperature 0", "--teacher-weight 1.5"])
def test_bad_flags_are_named(flags, ortrain):
    assert flags.split()[1] in ortrain("run", *LABELLED, *flags.split(), status=2).stderr


@pytest.mark.parametrize("command", [["run", *LABELLED], ["build-grad", *MODELS]])
def test_the_teacher_is_not_overwritten(command, ortrain):
    assert "overwrite teacher.onnx" in ortrain(*command, "-o", "teacher.onnx", status=2).stderr


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_training_graph_holds_the_teacher(share, ortrain, tmp_path):
    ortrain("build-grad", *MODELS, "--temperature", 2, "--teacher-weight", share, "-o", "graph.onnx")
    outputs = run_in_onnxruntime(tmp_path / "graph.onnx", x=X, **({"labels": CLASSES} if share < 1 else {}))
    assert_differentiates(outputs, distilled(2, share), w=W, b=B)
    assert_descends(ortrain, tmp_path, ["graph.onnx", "--data", "data.npz"], distilled(2, share), w=W, b=B)


@pytest.mark.parametrize("job", [MODELS, LABELLED, UNLABELLED])
def test_check_grad_passes(job, ortrain):
    assert checked_gradients(ortrain, *job, "--temperature", 2) == {"w", "b"}


def test_a_run_resumes_to_the_bit_but_not_with_another_teacher(ortrain, tmp_path):
    job = ["run", *LABELLED, "--lr", 0.01, "--batch-size", 4]
    ortrain(*job, "--steps", 7, "-o", "whole.onnx")
    job += ["--checkpoint", "saved", "--resume", "-o", "parts.onnx"]
    ortrain(*job, "--steps", 2)
    (tmp_path / "teacher.onnx").rename(tmp_path / "moved.onnx")
    save_teacher(tmp_path / "teacher.onnx", b=B)
    assert "teacher" in ortrain(*job, "--steps", 7, status=2).stderr
    job += ["--teacher", "moved.onnx"]
    ortrain(*job, "--steps", 7)
    assert_same_weights(tmp_path / "parts.onnx", tmp_path / "whole.onnx")
    assert_says(ortrain(*job, "--steps", 8, "--temperature", 2).stderr, "warning", "--temperature")


def test_a_trained_teacher_takes_plain_lines_and_names_outputs_that_differ(ortrain, tmp_path):
    save_text_classifier(tmp_path / "small", normal(12, 3))
    save_table(tmp_path / "texts.csv", text=sentences(9, 1), label=integers(3, 9))
    ortrain("run", "small", "--data", "texts.csv", "-o", "big")
    (tmp_path / "lines.txt").write_text("\n".join(sentences(7, 2)))
    assert (
        json_of(ortrain, "run", "small", "--teacher", "big", "--data", "lines.txt", "-o", "out")["examples"]
        == 7
    )

    save_model(tmp_path / "one.onnx", "(float[n, 4] x) => (float[n, 1] y)", "y = MatMul(x, w)", w=W[:, :1])
    ortrain("run", "model.onnx", "--data", "data.npz", "-o", "three.onnx")
    refusal = ortrain("run", "one.onnx", "--teacher", "three.onnx", "--data", "inputs.npz", status=2).stderr
    assert_says(refusal, ", 3]", ", 1]", "--new-head")
