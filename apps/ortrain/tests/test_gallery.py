"""The images of a classifier in --report."""

import numpy as np
from image_checks import galleries_in, save_images
from small_models import save_model


def test_the_surest_mistakes_come_first_and_names_stay_text(ortrain, tmp_path):
    nodes = "m = GlobalAveragePool(x)  f = Flatten(m)  y = MatMul(f, w)"
    signature = "(float[n, 1, 4, 4] x) => (float[n, 2] y)"
    save_model(tmp_path / "model.onnx", signature, nodes, w=np.float32([[-1, 1]]))
    greys = {"<b>dark": [0, 255, 204], "light": [255, 102]}
    for name, levels in greys.items():
        save_images(tmp_path / "data" / name, [np.full((4, 4), level, "u1") for level in levels])
    flags = ["--normalize", "0.5:0.5", "--lr", 0, "--report", "run.html"]
    ortrain("run", "model.onnx", "--data", "data", *flags)
    worst = galleries_in(tmp_path / "run.html")["Worst mistakes"]
    assert [(verdict, name, image[0, 0]) for verdict, name, [image] in worst] == [
        ("taken for light (88%)", "&#60;b&#62;dark/1.png", 255),
        ("taken for light (77%)", "&#60;b&#62;dark/2.png", 204),
        ("taken for &#60;b&#62;dark (60%)", "light/1.png", 102),
    ]
    assert "<b>dark" not in (tmp_path / "run.html").read_text()
