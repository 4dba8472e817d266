"""A tiny YOLO, and detection's loss and scores as plain loops."""

import numpy as np
import onnx
from small_models import normal, save_model
from task_checks import log_softmax, sigmoid, softmax

SIDE, BINS, STRIDES = 64, 6, (8, 16)
ANCHORS = np.float64(
    [(s * (x + 0.5), s * (y + 0.5), s) for s in STRIDES for y, x in np.ndindex(SIDE // s, SIDE // s)]
)
WEIGHTS = {"stem": normal(5, 3, 8, 8) / 8, "places": normal(5, 8, 8) / 4}
for level in range(2):
    WEIGHTS |= {
        f"box{level}": normal(4 * BINS, 5, 1, 1, seed=level),
        f"box_bias{level}": normal(4 * BINS, seed=level),
    }
    WEIGHTS |= {
        f"class{level}": normal(3, 5, 1, 1, seed=level),
        f"class_bias{level}": normal(3, seed=level) - 1,
    }


def save_yolo(path, joined=False, names=("cat", "dog", "owl")):
    """With a batch of 1. Older exports have a level's boxes and classes `joined`, and split them later."""

    def flattened(value, channels):
        shape = f"{value}_shape = Constant<value_ints = [1, {channels}, -1]>()"
        return f"{shape}  {value}_flat = Reshape({value}, {value}_shape) "

    nodes = "s = Conv<strides = [8, 8]>(images, stem)  placed = Add(s, places)  f0 = Tanh(placed)"
    nodes += " f1 = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(f0) "
    for i in range(2):
        nodes += f"d{i} = Conv(f{i}, box{i}, box_bias{i})  c{i} = Conv(f{i}, class{i}, class_bias{i}) "
        if joined:
            nodes += f"both{i} = Concat<axis = 1>(d{i}, c{i}) " + flattened(f"both{i}", 4 * BINS + 3)
        else:
            nodes += flattened(f"d{i}", 4 * BINS) + flattened(f"c{i}", 3)
    if joined:
        nodes += f"sizes = Constant<value_ints = [{4 * BINS}, 3]>()"
        nodes += " all = Concat<axis = 2>(both0_flat, both1_flat)  d, c = Split<axis = 1>(all, sizes)"
    else:
        nodes += "d = Concat<axis = 2>(d0_flat, d1_flat)  c = Concat<axis = 2>(c0_flat, c1_flat)"
    nodes += f"""
        by_side = Constant<value_ints = [1, 4, {BINS}, 80]>()  sides = Reshape(d, by_side)
        by_bin = Transpose<perm = [0, 2, 1, 3]>(sides)  shares = Softmax<axis = 1>(by_bin)
        means = Conv(shares, bins)
        plain = Constant<value_ints = [1, 4, 80]>()  distances = Reshape(means, plain)
        before, after = Split<axis = 1, num_outputs = 2>(distances)
        low = Sub(centres, before)  high = Add(centres, after)  two = Constant<value_float = 2.0>()
        twice = Add(low, high)  middle = Div(twice, two)  size = Sub(high, low)
        cells = Concat<axis = 1>(middle, size)  boxes = Mul(cells, strides)
        probabilities = Sigmoid(c)  output0 = Concat<axis = 1>(boxes, probabilities)"""
    fixed = {
        "bins": np.arange(BINS, dtype="f4").reshape(1, BINS, 1, 1),
        "centres": np.float32(ANCHORS[:, :2] / ANCHORS[:, 2:]).T[None],
        "strides": np.float32(ANCHORS[None, :, 2]),
    }
    save_model(path, "(float[1, 3, 64, 64] images) => (float[1, 7, 80] output0)", nodes, **WEIGHTS, **fixed)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(names))), "stride": "16"})
    onnx.save(model, path)


def forward(image, weights):
    """By anchor, the logits of the distances and of the classes, and the corners of the box."""
    patches = np.einsum("yixjc,ocij->yxo", image.reshape(8, 8, 8, 8, 3) / 255, weights["stem"])
    fine = np.tanh(patches + weights["places"].transpose(1, 2, 0))
    levels = [fine.reshape(-1, 5), fine.reshape(4, 2, 4, 2, 5).mean((1, 3)).reshape(-1, 5)]
    distances, classes = (
        np.concatenate(
            [
                f @ weights[f"{kind}{i}"][:, :, 0, 0].T + weights[f"{kind}_bias{i}"]
                for i, f in enumerate(levels)
            ]
        )
        for kind in ("box", "class")
    )
    distances = distances.reshape(-1, 4, BINS)
    reach = softmax(distances) @ np.arange(BINS) * ANCHORS[:, 2:]
    return distances, classes, np.hstack([ANCHORS[:, :2] - reach[:, :2], ANCHORS[:, :2] + reach[:, 2:]])


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def ciou(a, b, alpha=None):
    """And its trade-off, which the gradient takes for a constant."""
    distance = np.square((a[:2] + a[2:] - b[:2] - b[2:]) / 2).sum()
    diagonal = np.square(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).sum()
    v = (2 / np.pi * (np.arctan2(*(a[2:] - a[:2])) - np.arctan2(*(b[2:] - b[:2])))) ** 2
    alpha = v / (1 - iou(a, b) + v) if alpha is None else alpha
    return iou(a, b) - distance / diagonal - alpha * v, alpha


def assigned(image, objects):
    """For each anchor that finds an object: that, its quality and its trade-off."""
    _, classes, boxes = forward(image, WEIGHTS)
    owners = {}
    for number, (label, box) in enumerate(objects):
        inside = [a for a, (x, y, _) in enumerate(ANCHORS) if box[0] < x < box[2] and box[1] < y < box[3]]
        overlaps = {a: max(ciou(boxes[a], box)[0], 0) for a in inside}
        alignments = {a: sigmoid(classes[a, label]) ** 0.5 * overlaps[a] ** 6 for a in inside}
        for a in sorted(inside, key=alignments.get)[-10:]:
            if overlaps[a] > owners.get(a, [0])[0]:
                owners[a] = overlaps[a], alignments[a], number
    found = {}
    for a, (_, alignment, number) in owners.items():
        best_overlap, best_alignment, _ = np.max([each for each in owners.values() if each[2] == number], 0)
        label, box = objects[number]
        found[a] = label, box, alignment / best_alignment * best_overlap, ciou(boxes[a], box)[1]
    return found


def detection_loss(images, assignments, **changed):
    total = divisor = 0
    for image, found in zip(images, assignments, strict=True):
        distances, classes, boxes = forward(image, WEIGHTS | changed)
        total += 0.5 * np.log1p(np.exp(classes)).sum()
        divisor += max(sum(each[2] for each in found.values()), 1 / 16)
        for a, (label, box, quality, alpha) in found.items():
            x, y, stride = ANCHORS[a]
            sides = np.minimum(abs(box - [x, y, x, y]) / stride, BINS - 1.01)
            focal = -np.mean(
                [
                    np.interp(side, range(BINS), log_softmax(row))
                    for side, row in zip(sides, distances[a], strict=True)
                ]
            )
            total += quality * (
                7.5 * (1 - ciou(boxes[a], box, alpha)[0]) + 1.5 * focal - 0.5 * classes[a, label]
            )
    return total / divisor


def detections(output, least, every_class):
    """Of the model's output for one image: (probability, class, corners), the likeliest first."""
    rows = np.float64(output[0].T)
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    pairs = [(p, c, a) for (a, c), p in np.ndenumerate(rows[:, 4:]) if every_class or p == rows[a, 4:].max()]
    kept = []
    for p, c, a in sorted(pairs, reverse=True):
        if p > least and all(label != c or iou(box, corners[a]) <= 0.7 for _, label, box in kept):
            kept.append((p, c, corners[a]))
    return kept


def average_precision(found, objects, label, threshold):
    """COCO's. `found` and `objects` have a list for each image."""
    free = [[box for c, box in own if c == label] for own in objects]
    count, hits = sum(map(len, free)), []
    ranked = sorted(
        ((p, i, box) for i, own in enumerate(found) for p, c, box in own if c == label),
        key=lambda each: -each[0],
    )
    for _, i, box in ranked:
        overlaps = [iou(box, other) for other in free[i]]
        hits.append(max(overlaps, default=0) >= threshold)
        if hits[-1]:
            del free[i][np.argmax(overlaps)]
    right = np.cumsum(hits)
    precisions = right / np.arange(1, len(hits) + 1)
    return np.mean([precisions[100 * right >= step * count].max(initial=0) for step in range(101)])
