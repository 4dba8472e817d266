"""--task detect, against plain loops in numpy."""

import csv
import json

import numpy as np
import onnx
import pytest
from data_checks import preprocessing_of, refusal
from image_checks import galleries_in, save_images
from PIL import Image
from small_models import events_in, integers, losses_in, run_in_onnxruntime, weights_of
from task_checks import assert_descends, assert_near, assert_says, checked_gradients, json_of, on_ranks
from yolo_checks import WEIGHTS, assigned, average_precision, detection_loss, detections, save_yolo

# Letterboxing puts 8 grey rows above and below each.
PHOTOS = integers(256, 3, 6, 8, 3).astype("u1").repeat(8, 1).repeat(8, 2)
IMAGES = np.pad(PHOTOS, [(0, 0), (8, 8), (0, 0), (0, 0)], constant_values=114)
BOXES = [[(0, 3, 2, 45, 39), (2, 10, 7, 61, 46), (1, 41, 1, 62, 19)], [(1, 17, 9, 50, 43)], []]
OBJECTS = [[(label, np.add(box, [0.0, 8, 0, 8])) for label, *box in own] for own in BOXES]
ASSIGNMENTS = [assigned(image, own) for image, own in zip(IMAGES, OBJECTS, strict=True)]
LOSS = detection_loss(IMAGES, ASSIGNMENTS)
CONFIG = "train: images\nval: images\nnames: [cat, dog, owl]\n"


def line_of(label, left, top, right, bottom):
    return (
        f"{label} {(left + right) / 128} {(top + bottom) / 96} {(right - left) / 64} {(bottom - top) / 48}\n"
    )


def save_data(folder, config=CONFIG, images="images", labels="labels", line=line_of, boxes=BOXES):
    save_images(folder / "data" / images, PHOTOS)
    (folder / "data" / labels).mkdir(parents=True, exist_ok=True)
    for number, own in enumerate(boxes):
        (folder / "data" / labels / f"{number}.txt").write_text("".join(line(*box) for box in own))
    if config:
        (folder / "data/data.yaml").write_text(config)


def coco_of(boxes=BOXES):
    """With ids that have gaps, and that put the classes in another order than the model's."""
    ids = [7, 2, 9]
    annotations = [
        {"image_id": 10 + i, "category_id": ids[label], "bbox": [left, top, right - left, bottom - top]}
        for i, own in enumerate(boxes)
        for label, left, top, right, bottom in own
    ]
    annotations.append({"image_id": 12, "category_id": 7, "bbox": [0, 0, 40, 40], "iscrowd": 1})
    annotations[0] |= {"image_id": "10", "bbox": list(map(str, annotations[0]["bbox"]))}
    pets = [
        {"id": id_, "name": name, "supercategory": "pets"}
        for id_, name in zip(ids, ["cat", "dog", "owl"], strict=True)
    ]
    return json.dumps(
        {
            "images": [{"id": 10 + i, "file_name": f"{i}.png", "height": 48, "width": 64} for i in range(3)],
            "annotations": [{"id": 100 + i, **each} for i, each in enumerate(annotations)],
            "categories": [{"id": 0, "name": "pets"}, *pets],
        }
    )


def outputs_of(path, images=IMAGES):
    return [
        run_in_onnxruntime(path, images=np.float32(image.transpose(2, 0, 1)[None] / 255))["output0"]
        for image in images
    ]


@pytest.fixture(autouse=True)
def model(tmp_path):
    save_yolo(tmp_path / "model.onnx")


@pytest.mark.parametrize(("joined", "flags"), [(False, []), (True, ["--accumulate", 2])])
def test_a_step_descends_the_loss(ortrain, tmp_path, joined, flags):
    save_yolo(tmp_path / "model.onnx", joined)
    save_data(tmp_path)
    arguments = ["model.onnx", "--data", "data/data.yaml", "--augment", "none", *flags]
    some = {name: WEIGHTS[name] for name in ["box_bias0", "class_bias1"]}
    notes = assert_descends(
        ortrain, tmp_path, arguments, lambda **some: detection_loss(IMAGES, ASSIGNMENTS, **some), **some
    )
    assert_says(notes, "task: detect", "freed the batch")
    assert "warning" not in notes
    np.testing.assert_equal(
        weights_of(tmp_path / "out.onnx")["bins"], weights_of(tmp_path / "model.onnx")["bins"]
    )
    assert preprocessing_of(tmp_path / "out.onnx")["image"]["framing"] == "letterbox"


def test_a_list_of_names_may_have_carriage_returns_alone(ortrain, tmp_path):
    save_data(tmp_path, config=None)
    (tmp_path / "data/classes.txt").write_bytes(b"cat\rdog\rowl\r")
    assert_near(json_of(ortrain, "eval", "model.onnx", "--data", "data")["loss"], LOSS)


def test_check_grad_holds_the_assignment_still(ortrain, tmp_path):
    save_data(tmp_path)
    assert checked_gradients(ortrain, "model.onnx", "--data", "data") == set(WEIGHTS)


def test_finding_nothing_does_not_pay(ortrain, tmp_path):
    model = onnx.load(tmp_path / "model.onnx")
    for tensor in model.graph.initializer:
        if tensor.name.startswith("class_bias"):
            tensor.raw_data = np.float32([-500] * 3).tobytes()
    onnx.save(model, tmp_path / "model.onnx")
    save_data(tmp_path)
    assert json_of(ortrain, "eval", "model.onnx", "--data", "data")["loss"] > 250


def test_a_training_graph_has_the_loss(ortrain, tmp_path):
    ortrain("build-grad", "model.onnx", "-o", "train.onnx")
    rows = [[label, *(box[:2] + box[2:]) / 128, *(box[2:] - box[:2]) / 64] for label, box in OBJECTS[0]]
    feeds = {"images": IMAGES[:1].transpose(0, 3, 1, 2) / 255, "labels": [[*rows, [-1, 0, 0, 0, 0]]]}
    outputs = run_in_onnxruntime(
        tmp_path / "train.onnx", **{name: np.float32(x) for name, x in feeds.items()}
    )
    assert_near(outputs["loss"], detection_loss(IMAGES[:1], ASSIGNMENTS[:1]))


def test_map_is_cocos_on_any_number_of_ranks(ortrain, tmp_path):
    found = [
        [
            (p, label, np.clip(box, [0, 8, 0, 8], [64, 56, 64, 56]))
            for p, label, box in detections(output, 0.001, True)
        ]
        for output in outputs_of(tmp_path / "model.onnx")
    ]
    near = [
        [(label, (0.9 * box + 3.1)) for _, label, box in own[:40:3] if np.prod(box[2:] - box[:2]) > 9]
        for own in found
    ]
    save_data(tmp_path, boxes=[[(label, *box - [0, 8, 0, 8]) for label, box in own] for own in near])
    wanted = [
        np.mean(
            [
                average_precision(found, near, label, t)
                for label in range(3)
                if any(c == label for own in near for c, _ in own)
            ]
        )
        for t in np.arange(10) / 20 + 0.5
    ]
    assert 0.02 < np.mean(wanted) < wanted[0] < 0.9
    scores = json_of(ortrain, "eval", "model.onnx", "--data", "data", "--batch-size", 2)
    assert_near([scores["map50"], scores["map50_95"]], [wanted[0], np.mean(wanted)])
    flags = ["--data", "data", "--val-data", "data", "--batch-size", 2, "--lr", 0, "--metrics", "log.jsonl"]
    on_ranks(2, tmp_path)("run", "model.onnx", *flags)
    assert_near(events_in(tmp_path / "log.jsonl", "eval")[0]["map50_95"], np.mean(wanted))


def test_predict_gives_boxes_in_the_images_own_pixels(ortrain, tmp_path):
    photo = Image.fromarray(PHOTOS[0]).resize((128, 96))
    save_images(tmp_path / "photos", [photo])
    image = np.pad(
        np.asarray(photo.resize((64, 48), Image.BILINEAR)), [(8, 8), (0, 0), (0, 0)], constant_values=114
    )
    found = detections(outputs_of(tmp_path / "model.onnx", [image])[0], 0.6, False)
    wanted = [(p, label, np.clip(2 * (box - [0, 8, 0, 8]), 0, [128, 96, 128, 96])) for p, label, box in found]
    wanted = [each for each in wanted if np.prod(each[2][2:] - each[2][:2]) > 0]
    table = ortrain("predict", "model.onnx", "--data", "photos", "--min-probability", 0.6).stdout
    header, *rows = csv.reader(table.splitlines())
    assert header == ["example", "class", "probability", "left", "top", "right", "bottom"]
    assert len(rows) > 2
    assert [row[:2] for row in rows] == [["0.png", ["cat", "dog", "owl"][label]] for _, label, _ in wanted]
    np.testing.assert_allclose(
        np.float64([row[2:] for row in rows]), [[p, *box] for p, _, box in wanted], 1e-4, 1e-3
    )


@pytest.mark.parametrize("joined", [False, True])
def test_a_new_head_has_other_classes_and_the_same_boxes(ortrain, tmp_path, joined):
    save_yolo(tmp_path / "model.onnx", joined)
    save_data(tmp_path, "train: images\nnames:\n  0: yak\n  1: ant\n  2: it's\n  3: bee\n")
    assert "--new-head 4" in refusal(ortrain, "--data", "data")
    ortrain(
        "run",
        "model.onnx",
        "--data",
        "data",
        "--new-head",
        4,
        "--freeze",
        "*",
        "--steps",
        2,
        "-o",
        "out.onnx",
    )
    [before], [after] = (outputs_of(tmp_path / name, IMAGES[:1]) for name in ("model.onnx", "out.onnx"))
    assert after.shape == (1, 8, 80)
    assert_near(after[:, :4], before[:, :4])
    assert after[:, 4:].max() < 0.05
    metadata = {each.key: each.value for each in onnx.load(tmp_path / "out.onnx").metadata_props}
    assert (metadata["names"], metadata["stride"]) == (r"{0: 'yak', 1: 'ant', 2: 'it\'s', 3: 'bee'}", "16")


def outline_of(label, left, top, right, bottom):
    return f"{label}\t{left / 64} {top / 48} {right / 64} {top / 48} {(left + 1) / 64} {bottom / 48}\r\n\r\n"


LAYOUTS = {
    "Roboflow": {
        "config": "train: ../train/images\nval: ../valid/images\nnc: 3\nnames: ['cat', 'dog', 'owl']",
        "images": "valid/images",
        "labels": "valid/labels",
    },
    "moved": {
        "config": "path: ../datasets/pets # root\nval: images\\val\ntest:\nnames: {0: cat, 1: dog, 2: owl}",
        "images": "images/val",
        "labels": "labels/val",
    },
    "list": {"config": "val: [val.txt]"},
    "no config": {"config": None},
    "beside": {"config": None, "images": ".", "labels": "."},
    "outlines": {"line": outline_of},
    "twice": {"line": lambda *box: 2 * line_of(*box).replace(".", ",")},
    "other order": {
        "config": "val: images\nnames: [Owl, Dog, Cat]",
        "line": lambda label, *box: line_of(2 - label, *box),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_yolos_layouts_read_alike(ortrain, tmp_path, layout):
    save_data(tmp_path, **LAYOUTS[layout])
    (tmp_path / "data/val.txt").write_text("".join(f"./images/{i}.png\n" for i in range(3)))
    assert_near(json_of(ortrain, "eval", "model.onnx", "--data", "data")["loss"], LOSS)


@pytest.mark.parametrize(
    ("file", "images", "data"),
    [
        ("annotations/instances_val2017.json", "val2017", "annotations/instances_val2017.json"),
        ("pets/_annotations.coco.json", "pets", "pets"),
    ],
)
def test_cocos_json_reads_alike(ortrain, tmp_path, file, images, data):
    save_images(tmp_path / images, PHOTOS)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(coco_of())
    assert_near(json_of(ortrain, "eval", "model.onnx", "--data", data)["loss"], LOSS)
    (tmp_path / file).write_text(coco_of([BOXES[0], [(1, 50, 9, 90, 43)]]))
    assert_says(refusal(ortrain, "--data", data), "id 103, of 1.png", "outside the image")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 0.9 0.5 0.4 0.2", "outside the image, from 70% to 110% across"),
        ("1 20 30 10 10", "looks like pixels"),
        ("cat 0.5 0.5 0.2 0.2", "'cat' is not a number"),
        ("1 0.5 0.5 0.2", "it has 4 numbers"),
        ("1 0.5 0.5 -0.2 0.2", "below zero"),
        ("3 0.5 0.5 0.2 0.2", "it has the class 3"),
    ],
)
def test_a_bad_box_names_its_file_and_line(ortrain, tmp_path, line, cause):
    save_data(tmp_path)
    (tmp_path / "data/labels/1.txt").write_text(f"0 0.9 0.5 0.21 0.2\n\n{line}\n")
    assert_says(refusal(ortrain, "--data", "data/data.yaml"), "data/labels/1.txt: line 3: ", cause)


def test_arrays_have_rows_as_yolos_files_do(ortrain, tmp_path):
    labels = np.full((3, 3, 5), -1.0)
    for rows, own in zip(labels, OBJECTS, strict=True):
        for row, (label, box) in zip(rows, own, strict=False):
            row[:] = label, *(box[:2] + box[2:]) / 128, *(box[2:] - box[:2]) / 64
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=labels)
    assert_near(json_of(ortrain, "eval", "model.onnx", "--data", "data.npz")["loss"], LOSS)
    labels[1, 0, 1:] *= 64
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=labels)
    assert "row 1 has a bad box" in refusal(ortrain, "--data", "data.npz")


def test_another_kind_of_model_is_refused(ortrain, tmp_path):
    assert "YOLOv8" in refusal(ortrain, "--task", "detect", "--target", "boxes", status=3)


def test_augmentation_is_the_default_and_the_report_draws_boxes(ortrain, tmp_path):
    save_data(tmp_path, CONFIG.replace("cat", "<i>"))
    flags = ["--new-head", 3, "--epochs", 3, "--lr", 0, "--metrics", "log.jsonl", "--report", "run.html"]
    assert "chose --augment" in ortrain("run", "model.onnx", "--data", "data", *flags).stderr
    assert len(set(losses_in(tmp_path / "log.jsonl"))) == 3
    worst = galleries_in(tmp_path / "run.html")["Worst mistakes"]
    assert [item[:2] for item in worst] == [
        ("0 of 3 found, and 0 wrong", "0.png"),
        ("0 of 1 found, and 0 wrong", "1.png"),
    ]
    np.testing.assert_equal(worst[0][2][0], IMAGES[0])
    assert_says(
        (tmp_path / "run.html").read_text(),
        '<rect x="28" y="94" width="394" height="347"',
        ">&#60;i&#62;</text>",
    )
