"""What labels mean: classes and their order, BCE's 0 and 1, and what a trained model remembers of them."""

import ast
import csv
import json

import numpy as np
import onnx
import pytest
from data_checks import assert_reads_as, preprocessing_of, refusal, save_probe, scores
from PIL import Image
from small_models import cross_entropy, normal, run_in_onnxruntime, save_model, weights_of

X = normal(8, 2).round(3)
SIGNS = np.array([1, 0, 0, 1, 1, 0, 1, 0])
THREE = np.array([2, 0, 1, 1, 2, 0, 0, 2])
TABLE = ["--data", "t.csv", "--no-standardize"]
BCE = ["--loss", "bce-logits"]


def save_table(folder, labels, header="a,b,label", name="t.csv"):
    rows = [f"{a},{b},{label}\n" for (a, b), label in zip(X, labels, strict=False)]
    (folder / name).write_text(header + "\n" + "".join(rows))


def save_scorer(folder, ending="y = Sigmoid(z)", shape="n, 1"):
    signature = f"(float[n, 2] x) => (float[{shape}] y)"
    save_model(folder / "model.onnx", signature, f"z = MatMul(x, w)  {ending}", w=normal(2, 1))


def set_metadata(folder, **entries):
    model = onnx.load(folder / "model.onnx")
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, folder / "model.onnx")


def metadata_of(path):
    return {each.key: each.value for each in onnx.load(path).metadata_props}


def predictions(ortrain, *arguments):
    return list(csv.DictReader(ortrain("predict", *arguments).stdout.splitlines()))


def bce(folder, labels, x=X):
    z = (x @ weights_of(folder / "out.onnx")["w"]).ravel()
    return pytest.approx(np.mean(np.logaddexp(0, z) - labels * z), rel=1e-5)


@pytest.mark.parametrize("names", [("1", "2"), ("-1", "1"), ("2", "10"), ("no", "yes"), ("False", "True")])
@pytest.mark.parametrize(
    ("ending", "shape", "loss"),
    [
        ("y = Sigmoid(z)", "n, 1", []),
        ("p = Sigmoid(z)  y = Squeeze(p, one)", "n", []),
        ("y = Identity(z)", "n, unknown", BCE),
    ],
)
def test_two_classes_are_0_and_1_for_bce(ortrain, tmp_path, names, ending, shape, loss):
    save_scorer(tmp_path, "one = Constant<value_ints = [1]>()  " + ending, shape)
    save_table(tmp_path, [names[sign] for sign in SIGNS])
    assert_reads_as(ortrain, tmp_path, TABLE, both=loss, x=X, labels=np.float32(SIGNS))
    z = (X @ weights_of(tmp_path / "out.onnx")["w"]).ravel()
    said = [row["class"] for row in predictions(ortrain, "out.onnx", "--data", "t.csv")]
    assert said == [names[int(score > 0)] for score in z]

    for sign, name in enumerate(names):  # a file of one class keeps its number
        save_table(tmp_path, [name] * 8)
        assert scores(ortrain, "t.csv")["loss"] == bce(tmp_path, sign)


@pytest.mark.parametrize(("values", "dtype"), [((1, 2), "i8"), ((-1, 1), "f4"), ((0, 255), "u1")])
def test_arrays_of_two_classes_are_0_and_1_for_bce(ortrain, tmp_path, values, dtype):
    save_scorer(tmp_path)
    np.savez(tmp_path / "d.npz", x=X, y=np.array(values, dtype)[SIGNS])
    assert_reads_as(ortrain, tmp_path, ["--data", "d.npz"], x=X, labels=np.float32(SIGNS))
    assert {row["class"] for row in predictions(ortrain, "out.onnx", "--data", "d.npz")} <= set(
        map(str, values)
    )
    np.savez(tmp_path / "d.npz", x=X, y=np.full(8, values[0], dtype))
    assert scores(ortrain, "d.npz")["loss"] == bce(tmp_path, 0)


def test_folders_of_two_classes_are_0_and_1_for_bce(ortrain, tmp_path):
    save_probe(tmp_path, (1, 2, 2), 1)
    for level, name in enumerate(["1", "2"]):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (2, 2), 255 * level).save(tmp_path / "images" / name / "a.png")
    x = np.float32([np.zeros((1, 2, 2)), np.ones((1, 2, 2))])
    flags = ["--data", "images", "--normalize", "none"]
    assert_reads_as(ortrain, tmp_path, flags, both=BCE, x=x, labels=np.float32([0, 1]))


def test_probabilities_and_truths_stay_as_they_are(ortrain, tmp_path):
    save_scorer(tmp_path)
    save_table(tmp_path, np.arange(8) / 8)
    assert_reads_as(ortrain, tmp_path, TABLE, x=X, labels=np.float32(np.arange(8) / 8))
    save_probe(tmp_path, (2,), 2)
    save_table(tmp_path, [f"{bool(sign)},{['yes', 'no'][sign]}" for sign in SIGNS], "a,b,p,q")
    flags = [*TABLE, "--label-column", "p", "--label-column", "q"]
    assert_reads_as(ortrain, tmp_path, flags, both=BCE, x=X, labels=np.float32([SIGNS, 1 - SIGNS]).T)


def test_other_labels_are_refused_for_bce(ortrain, tmp_path):
    save_scorer(tmp_path)
    save_table(tmp_path, THREE)
    assert "line 2: 'label' is '2', but bce-logits takes" in refusal(ortrain, *TABLE)
    np.savez(tmp_path / "d.npz", x=X, labels=THREE)
    assert "array 'labels': row 0 holds 2, but bce-logits takes" in refusal(ortrain, "--data", "d.npz")


@pytest.mark.parametrize("names", [("no", "yes"), ("0", "1"), ("-1", "1")])
def test_two_classes_choose_bce_for_one_output(ortrain, tmp_path, names):
    save_scorer(tmp_path, "y = Identity(z)")
    save_table(tmp_path, [names[sign] for sign in SIGNS])
    ortrain("run", "model.onnx", *TABLE, "-o", "out.onnx")
    assert scores(ortrain, "t.csv")["loss"] == bce(tmp_path, SIGNS)
    assert {row["class"] for row in predictions(ortrain, "out.onnx", "--data", "t.csv")} <= set(names)


def test_amounts_choose_regression(ortrain, tmp_path):
    save_scorer(tmp_path, "y = Identity(z)", "n, unknown")
    save_table(tmp_path, THREE * 10)
    ortrain("run", "model.onnx", *TABLE, "-o", "out.onnx")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"].ravel()
    assert scores(ortrain, "t.csv")["loss"] == pytest.approx(np.mean((y - THREE * 10) ** 2), rel=1e-5)


def test_several_columns_of_amounts_choose_regression(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 2)
    save_table(tmp_path, [f"{2 * a},{b - a}" for a, b in X], "a,b,p,q")
    ortrain("run", "model.onnx", *TABLE, "--label-column", "p", "--label-column", "q", "-o", "out.onnx")
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    assert scores(ortrain, "t.csv")["loss"] == pytest.approx(
        np.mean((y - X @ [[2, -1], [0, 1]]) ** 2), rel=1e-5
    )


def test_a_second_run_remembers_the_loss(ortrain, tmp_path):
    save_scorer(tmp_path, "y = Identity(z)")
    save_table(tmp_path, np.arange(8) / 8)
    ortrain("run", "model.onnx", *TABLE, *BCE, "-o", "one.onnx")
    ortrain("run", "one.onnx", "--data", "t.csv", "-o", "out.onnx")
    assert scores(ortrain, "t.csv")["loss"] == bce(tmp_path, np.arange(8) / 8)
    ortrain("run", "one.onnx", "--data", "t.csv", "--new-head", 1, "-o", "out.onnx")
    assert json.loads(metadata_of(tmp_path / "out.onnx")["ortrain.loss"])["losses"] == ["mse"]


def test_a_new_label_column_has_its_own_classes(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 2)
    save_table(tmp_path, [f"{['cat', 'dog'][sign]},{1 - sign}" for sign in SIGNS], "a,b,label,asleep")
    ortrain("run", "model.onnx", *TABLE, "--ignore-column", "asleep", "-o", "one.onnx")
    ortrain("run", "one.onnx", "--data", "t.csv", "--label-column", "asleep", "-o", "out.onnx")
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == ["0", "1"]


ORDER = ["owl", "cat", "emu"]
PUBLISHED = {
    "id2label": {"id2label": {"2": "EMU", "0": "Owl", "1": "CAT"}},
    "synonyms": {"id2label": {"0": "owl, Strix", "1": "Felis catus, cat", "2": "emu"}},
    "timm": {"label_names": ORDER, "limits": [-np.inf, np.nan, '"NaN']},
    "ultralytics": "{0: 'owl', 1: \"cat\", 2: 'emu'}",
    "a json list": json.dumps(ORDER),
    "plain text": "owl,cat,emu",
}


def publish(folder, form):
    save_probe(folder, (2,), 3)
    if isinstance(form, dict):
        (folder / "config.json").write_text(json.dumps(form))
    else:
        set_metadata(folder, names=form)


@pytest.mark.parametrize("form", PUBLISHED)
def test_classes_go_in_the_models_order(ortrain, tmp_path, form):
    publish(tmp_path, PUBLISHED[form])
    save_table(tmp_path, [ORDER[number] for number in THREE])
    assert_reads_as(ortrain, tmp_path, TABLE, x=X, labels=THREE)
    assert preprocessing_of(tmp_path / "out.onnx")["classes"] == ORDER

    save_table(tmp_path, ["cat"] * 8)
    y = run_in_onnxruntime(tmp_path / "model.onnx", x=X)["y"]
    loss = json.loads(ortrain("eval", "model.onnx", "--data", "t.csv", "--json").stdout)["loss"]
    assert loss == pytest.approx(cross_entropy(y, np.full(8, 1)), rel=1e-5)


def test_class_numbers_and_arrays_get_the_models_names(ortrain, tmp_path):
    publish(tmp_path, PUBLISHED["timm"])
    save_table(tmp_path, THREE)
    assert_reads_as(ortrain, tmp_path, TABLE, x=X, labels=THREE)
    for model, data in [("out.onnx", "t.csv"), ("wanted.onnx", "wanted.npz"), ("model.onnx", "wanted.npz")]:
        best = run_in_onnxruntime(tmp_path / model, x=X)["y"].argmax(1)
        assert [row["class"] for row in predictions(ortrain, model, "--data", data)] == [
            ORDER[n] for n in best
        ]


def test_folders_go_in_the_models_order(ortrain, tmp_path):
    save_probe(tmp_path, (1, 2, 2), 3)
    set_metadata(tmp_path, names=PUBLISHED["ultralytics"])
    for level, name in enumerate(["owl", "cat"]):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (2, 2), 255 * level).save(tmp_path / "images" / name / "a.png")
    x = np.float32([np.zeros((1, 2, 2)), np.ones((1, 2, 2))])
    assert_reads_as(ortrain, tmp_path, ["--data", "images", "--normalize", "none"], x=x, labels=[0, 1])


def test_a_zip_map_names_the_classes(ortrain, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[n, 2] x) => (seq(map(string, float)) y) { z = MatMul(x, w)  p = Softmax(z)
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["owl", "cat", "emu"]>(p) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(2, 3), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    save_table(tmp_path, [ORDER[number] for number in THREE])
    assert_reads_as(ortrain, tmp_path, TABLE, x=X, labels=THREE)


@pytest.mark.parametrize(
    ("config", "flags", "classes"),
    [
        ({"id2label": {str(n): f"LABEL_{n}" for n in range(3)}}, [], sorted(ORDER)),
        ({"id2label": {"0": "owl", "1": "cat"}}, [], sorted(ORDER)),
        (PUBLISHED["id2label"], ["--new-head", 3], sorted(ORDER)),
        (PUBLISHED["id2label"], ["--classes", "emu, owl,cat"], ["emu", "owl", "cat"]),
        ({}, ["--classes", "emu,owl,cat,yak", "--new-head", 4], ["emu", "owl", "cat", "yak"]),
    ],
)
def test_what_outranks_the_configuration(ortrain, tmp_path, config, flags, classes):
    publish(tmp_path, config)
    save_table(tmp_path, [ORDER[number] for number in THREE])
    labels = np.array([classes.index(ORDER[number]) for number in THREE])
    assert_reads_as(ortrain, tmp_path, TABLE, both=flags, x=X, labels=labels)
    y = run_in_onnxruntime(tmp_path / "out.onnx", x=X)["y"]
    assert scores(ortrain, "t.csv")["loss"] == pytest.approx(cross_entropy(y, labels), rel=1e-5)


def test_a_model_of_several_labels_orders_their_columns(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 2)
    config = {"problem_type": "multi_label_classification", "id2label": {"0": "q", "1": "p"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_table(tmp_path, [f"{sign},{1 - sign}" for sign in SIGNS], "a,b,p,q")
    flags = [*TABLE, "--label-column", "p", "--label-column", "q"]
    assert_reads_as(ortrain, tmp_path, flags, both=BCE, x=X, labels=np.float32([1 - SIGNS, SIGNS]).T)
    y = run_in_onnxruntime(tmp_path / "model.onnx", x=X)["y"]
    rows = predictions(ortrain, "model.onnx", "--data", "wanted.npz")
    assert [float(row["p"]) for row in rows] == pytest.approx(1 / (1 + np.exp(-y[:, 1])), rel=1e-5)


def test_a_new_head_rewrites_the_metadata_of_classes(ortrain, tmp_path):
    save_probe(tmp_path, (2,), 3)
    set_metadata(
        tmp_path,
        names=PUBLISHED["ultralytics"],
        id2label=json.dumps(dict(enumerate(ORDER))),
        label2id=json.dumps({name: n for n, name in enumerate(ORDER)}),
        classes=str(ORDER),
        labels="owl\ncat\nemu",
        num_classes="3",
        config=json.dumps({"id2label": dict(enumerate(ORDER)), "hidden_size": 3}),
        stride="3",
    )
    new = ["bolt", "it's"]
    save_table(tmp_path, [new[sign] for sign in SIGNS])
    ortrain("run", "model.onnx", *TABLE, "--new-head", 2, "-o", "out.onnx")
    got = metadata_of(tmp_path / "out.onnx")
    assert ast.literal_eval(got["names"]) == dict(enumerate(new))
    assert ast.literal_eval(got["classes"]) == got["labels"].split("\n") == new
    assert json.loads(got["label2id"]) == {"bolt": 0, "it's": 1}
    assert json.loads(got["config"]) == {"id2label": json.loads(got["id2label"]), "hidden_size": 3}
    assert json.loads(got["id2label"]) == {"0": "bolt", "1": "it's"}
    assert (got["num_classes"], got["stride"]) == ("2", "3")

    np.savez(tmp_path / "d.npz", x=X, labels=SIGNS)
    ortrain("run", "model.onnx", "--data", "d.npz", "--new-head", 2, "-o", "out.onnx")
    assert metadata_of(tmp_path / "out.onnx").keys() == {"num_classes", "config", "stride", "ortrain.loss"}
    ortrain("run", "model.onnx", "--data", "d.npz", "-o", "out.onnx")
    assert metadata_of(tmp_path / "out.onnx").items() >= metadata_of(tmp_path / "model.onnx").items()


@pytest.mark.parametrize(("outputs", "loss"), [(3, "cross-entropy"), (1, "bce-logits"), (1, "mse")])
def test_nan_is_no_prediction(ortrain, tmp_path, outputs, loss):
    signature = f"(float[n, 2] x) => (float[n, {outputs}] y)"
    save_model(tmp_path / "model.onnx", signature, "r = Sqrt(x)  y = MatMul(r, w)", w=normal(2, outputs))
    (tmp_path / "t.csv").write_text("a,b\n1,2\n-1,2\n")
    done = ortrain("predict", "model.onnx", "--data", "t.csv", "--loss", loss, status=1)
    assert "t.csv: line 3: the model's 'y' is NaN" in done.stderr
    assert not done.stdout
