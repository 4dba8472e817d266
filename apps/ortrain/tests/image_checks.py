"""Sees the numbers that a model gets for an image."""

import numpy as np
from PIL import Image
from small_models import save_model

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def save_mirror(folder, shape=("h", "w", 3), dtype="float"):
    """model.onnx, which gives back its input."""
    dims = ", ".join(map(str, shape))
    signature = f"({dtype}[n, {dims}] x) => (float[n, {dims}] y)"
    save_model(folder / "model.onnx", signature, "y = Cast<to=1>(x)")


def seen(ortrain, folder, image, *flags, model="model.onnx", **options):
    """What the mirror makes of an array, a Pillow image or a file's bytes."""
    if isinstance(image, bytes):
        (folder / "image.png").write_bytes(image)
    else:
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
            folder / "image.png", **options
        )
    ortrain("predict", model, "--data", "image.png", "--loss", "mse", "-o", "seen.npz", *flags)
    return np.load(folder / "seen.npz")["y"][0]


def save_classes(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number:03}.png")
