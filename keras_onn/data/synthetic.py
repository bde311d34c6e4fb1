"""The demo's seeded synthetic photos, whose classes a thumbnail cannot tell apart."""

import colorsys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from keras_onn.files import atomic
from keras_onn.parallel import ordered_map, progress

__all__ = ["draw_weaves"]

Rng = np.random.Generator
WEAVES = ("checked", "ribbed", "striped")


def draw_weaves(folder: Path, train: int = 30, test: int = 15, side: int = 896) -> None:
    """Cloth in three weaves, with threads two pixels wide. The counts are for each class."""
    half = side // 2

    def draw(path: Path, rng: Rng) -> Image.Image:
        y, x = np.indices((half, half)) + rng.integers(2, size=(2, 1, 1))
        threads = {"checked": x + y, "ribbed": x, "striped": y}[path.parent.name] % 2 - 0.5
        cloth = Image.new("RGB", (half, half), random_colour(rng))
        scatter_shapes(cloth, rng, count=6, sizes=(half // 10, half // 2))
        pixels = np.asarray(cloth) * 0.6 + 50 + rng.normal(0, 4, (half, half, 1))
        pixels += threads[..., None] * rng.uniform(50, 90)
        return as_image(pixels).resize((side, side), Image.Resampling.NEAREST)

    counts = {"train": train, "test": test}
    names = [f"{s}/{c}/{n:03}.png" for s in counts for c in WEAVES for n in range(counts[s])]
    draw_all([folder / name for name in names], draw, seed=0)


def draw_all(paths: list[Path], draw: Callable[[Path, Rng], Image.Image], seed: int) -> None:
    def save(number: int) -> None:
        if not paths[number].exists():
            image = draw(paths[number], np.random.default_rng([seed, number]))
            with atomic(paths[number]) as draft:
                image.save(draft, quality=90, compress_level=1)

    list(progress(ordered_map(save, range(len(paths))), "Drawing", len(paths)))


def scatter_shapes(image: Image.Image, rng: Rng, count: int, sizes: tuple[int, int]) -> None:
    pen = ImageDraw.Draw(image)
    for _ in range(count):
        centre, size = rng.uniform(0, image.width, 2), rng.uniform(*sizes, 2)
        shape = pen.ellipse if rng.random() < 0.5 else pen.rectangle
        shape([*(centre - size / 2), *(centre + size / 2)], fill=random_colour(rng))


def random_colour(rng: Rng) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.8), rng.uniform(0.3, 1))
    return tuple(round(255 * value) for value in rgb)


def as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))
