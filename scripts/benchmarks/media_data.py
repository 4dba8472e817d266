"""Images with boxes and masks, and speech with transcripts.

The scenes are Fashion-MNIST's garments (Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research),
pasted on scikit-learn's two photographs (by danielbuechele and vultilion, CC BY 2.0). The speech is
Asterisk's Italian prompts, as Debian ships them (CC BY-SA 3.0).
"""

import gzip
import random
import re
import shutil
from pathlib import Path

import numpy as np
import soundfile
from job_files import GARMENTS, debian_package, write_csv
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images

SIDE = 128
Bytes = NDArray[np.uint8]


def garments(stem: str, classes: range) -> list[tuple[Bytes, int]]:
    with debian_package("dataset-fashion-mnist") as share:
        images, labels = (
            gzip.decompress((share / f"datasets/fashion-mnist/{stem}-{kind}-ubyte.gz").read_bytes())
            for kind in ("images-idx3", "labels-idx1")
        )
    pairs = zip(np.frombuffer(images[16:], "u1").reshape(-1, 28, 28), labels[8:], strict=True)
    return [(image, classes.index(label)) for image, label in pairs if label in classes]


def scene(
    objects: list[tuple[Bytes, int]], photo: Bytes, chance: random.Random
) -> tuple[Image.Image, Image.Image, str]:
    """The image, its mask with 0 for the ground, and YOLO's lines. Each object has a quarter to itself."""
    top, left = (chance.randrange(extent - 2 * SIDE) for extent in photo.shape[:2])
    image = Image.fromarray(photo[top : top + 2 * SIDE, left : left + 2 * SIDE]).reduce(2)
    mask, lines, half = Image.new("L", image.size), "", SIDE // 2
    for quarter, (pixels, label) in zip(chance.sample(range(4), len(objects)), objects, strict=True):
        size = chance.randint(36, half)
        x, y = (corner * half + chance.randint(0, half - size) for corner in divmod(quarter, 2))
        grey = Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR)
        shape = grey.point(lambda level: 255 * (level > 24))
        tinted = np.asarray(grey)[..., None] * np.array([chance.uniform(0.4, 1) for _ in range(3)])
        image.paste(Image.fromarray(tinted.astype("u1")), (x, y), shape)
        mask.paste(label + 1, (x, y), shape)
        x0, y0, x1, y1 = shape.getbbox() or (0, 0, size, size)
        box = (x + (x0 + x1) / 2, y + (y0 + y1) / 2, x1 - x0, y1 - y0)
        lines += f"{label} {' '.join(str(each / SIDE) for each in box)}\n"
    return image, mask, lines


def write_scenes(classes: range, counts: tuple[int, int], with_masks: bool = False) -> None:
    """train/ and val/, each with images/ and either labels/ or masks/."""
    chance, photos = random.Random(0), load_sample_images().images
    for part, stem, count in zip(("train", "val"), ("train", "t10k"), counts, strict=True):
        objects = garments(stem, classes)
        for folder in ("images", "masks" if with_masks else "labels"):
            Path(part, folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, mask, lines = scene(
                chance.sample(objects, chance.randint(1, 4)), chance.choice(photos), chance
            )
            image.save(f"{part}/images/{number}.png")
            if with_masks:
                mask.save(f"{part}/masks/{number}.png")
            else:
                Path(f"{part}/labels/{number}.txt").write_text(lines)
    if not with_masks:
        names = ", ".join(GARMENTS[each] for each in classes)
        Path("data.yaml").write_text(f"train: train/images\nval: val/images\nnames: [{names}]\n")


def write_prompts(counts: tuple[int, int]) -> None:
    """train/ and test/, each with clips of a sentence or so and a metadata.csv."""
    with debian_package("asterisk-core-sounds-it") as share:
        script = gzip.decompress(
            (share / "doc/asterisk-core-sounds-it/core-sounds-it.txt.gz").read_bytes()
        ).decode()
    names = {text.strip(): name for name, text in re.findall(r"^([\w-]+): ([\w ,.']{20,120})$", script, re.M)}
    with debian_package("asterisk-core-sounds-it-wav") as share:
        (sounds,) = (share / "asterisk/sounds").glob("it_IT_*")
        clips = [(f"{name}.wav", text) for text, name in names.items() if (sounds / f"{name}.wav").exists()]
        clips = [clip for clip in clips if soundfile.info(sounds / clip[0]).duration < 30]
        clips = random.Random(0).sample(clips, sum(counts))
        for part, some in {"train": clips[: counts[0]], "test": clips[counts[0] :]}.items():
            Path(part).mkdir(exist_ok=True)
            for name, _ in some:
                shutil.copy(sounds / name, part)
            write_csv(Path(part, "metadata.csv"), ["file_name", "text"], some)
