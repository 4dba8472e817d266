"""Sees the numbers that a model gets for an image."""

import base64
import io
import re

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


def over(image, background):
    rgba = Image.fromarray(image).convert("RGBA")
    canvas = Image.new("RGBA", rgba.size, (background, background, background, 255))
    return np.float32(Image.alpha_composite(canvas, rgba))[..., :3] / 255


def save_images(folder, images, name="{}.png", **options):
    """Arrays or Pillow images, numbered from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(folder / name.format(number), **options)


def galleries_in(page):
    """By each gallery's title, its items: the caption's words, the example's name, and the pictures."""
    galleries = {}
    for section in page.read_text().split("<h2>")[1:]:
        for item in section.split('<figure class="item">')[1:]:
            verdict, name = re.search("<figcaption>(.*?)<small>(.*?)</small>", item).groups()
            files = [io.BytesIO(base64.b64decode(text)) for text in re.findall('base64,(.*?)"', item)]
            pictures = [np.asarray(Image.open(file)) for file in files]
            galleries.setdefault(section.split("<")[0], []).append((verdict, name, pictures))
    return galleries


def save_classes(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number:03}.png")
