"""Seeded synthetic photo sets whose classes a thumbnail cannot tell apart."""

import colorsys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.files import atomic
from keras_onn.geometry import Box
from keras_onn.parallel import ordered_map, progress

__all__ = ["draw_far_away", "draw_flaws", "draw_weaves"]

Rng = np.random.Generator
WEAVES = ("checked", "ribbed", "striped")


def draw_weaves(folder: Path, train: int = 30, test: int = 15, side: int = 896) -> None:
    """Cloth in three weaves, with threads two pixels wide. The counts are for each class."""
    half = side // 2

    def draw(path: Path, rng: Rng) -> Image.Image:
        y, x = np.indices((half, half)) + rng.integers(2, size=(2, 1, 1))
        threads = {"checked": x + y, "ribbed": x, "striped": y}[path.parent.name] % 2 - 0.5
        cloth = Image.new("RGB", (half, half), _colour(rng))
        _scatter_shapes(cloth, rng, count=6, sizes=(half // 10, half // 2))
        pixels = np.asarray(cloth) * 0.6 + 50 + rng.normal(0, 4, (half, half, 1))
        pixels += threads[..., None] * rng.uniform(50, 90)
        return _image(pixels).resize((side, side), Image.Resampling.NEAREST)

    counts = {"train": train, "test": test}
    names = [f"{s}/{c}/{n:03}.png" for s in counts for c in WEAVES for n in range(counts[s])]
    _draw_all([folder / name for name in names], draw, seed=0)


def draw_flaws(
    folder: Path, count: int = 800, flawed: float = 0.05, side: int = 2000, seed: int = 0
) -> None:
    """Brushed metal parts with harmless marks. The `flawed` share has a 20 px crack somewhere."""

    def draw(path: Path, rng: Rng) -> Image.Image:
        def noise(height: int, width: int, deviation: float) -> np.ndarray:
            coarse = Image.fromarray(rng.normal(0, deviation, (height, width)).astype("float32"))
            return np.asarray(coarse.resize((side, side), Image.Resampling.BILINEAR))

        shade = rng.uniform(120, 190)
        grain = noise(side // 3, side // 60, 7) + noise(side // 3, side // 3, 5) + noise(5, 5, 12)
        part = _image(shade + grain).rotate(90 * int(rng.integers(2)))
        pen = ImageDraw.Draw(part)
        for _ in range(rng.integers(10, 30) * side**2 // 2000**2 + 1):  # specks, stains and rings
            x, y = rng.uniform(0, side, 2)
            radius, tone = rng.uniform(2, 14), int(shade + rng.uniform(-80, 50))
            if rng.random() < 0.7:
                pen.circle((x, y), radius, fill=tone)
            else:
                pen.circle((x, y), 2 * radius, outline=tone, width=2)
        if path.parent.name == "flawed":
            angles = rng.uniform(0, np.pi) + rng.normal(0, 0.4, 4)
            steps = 5 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
            points = rng.uniform(25, side - 25, 2) + np.cumsum([(0, 0), *steps], axis=0)
            pen.line(points.ravel().tolist(), fill=int(shade - rng.uniform(70, 110)), width=3)
        return part

    names = [f"{'flawed' if n < flawed * count else 'sound'}/{n:04}.jpg" for n in range(count)]
    _draw_all([folder / name for name in names], draw, seed)


def draw_far_away(
    records: Sequence[Record], folder: Path, side: int = 1400, seed: int = 0
) -> dict[str, Box]:
    """Pastes each photo at a quarter of the side, somewhere on shapes and scraps of other photos.

    Returns where each photo lies, by the new file's path.
    """
    rng = np.random.default_rng(seed)
    paths = [folder / f"{r.split}/{r.labels[0]}/{n:05}.jpg" for n, r in enumerate(records)]
    corners = rng.integers(side - side // 4 + 1, size=(len(paths), 2)).tolist()
    jobs = dict(zip(paths, zip(records, corners, strict=True), strict=True))
    trained = [record for record in records if record.split == "train"]
    donors = [read_image(trained[n].path, (200, 200)) for n in rng.integers(len(trained), size=200)]

    def draw(path: Path, rng: Rng) -> Image.Image:
        scene = Image.new("RGB", (side, side), _colour(rng))
        _scatter_shapes(scene, rng, count=120, sizes=(side // 50, side // 4))
        for donor in rng.integers(len(donors), size=40):
            left, top = rng.integers(100, size=2).tolist()
            width, height = rng.integers(side // 40, side // 14, size=2).tolist()
            scrap = donors[donor].crop((left, top, left + width, top + height))
            scene.paste(scrap, tuple(rng.integers(side, size=2).tolist()))
        record, corner = jobs[path]
        scene.paste(read_image(record.path).resize((side // 4, side // 4)), tuple(corner))
        return scene

    _draw_all(paths, draw, seed)
    return {
        str(path): (x / side, y / side, x / side + 0.25, y / side + 0.25)
        for path, (x, y) in zip(paths, corners, strict=True)
    }


def _draw_all(paths: list[Path], draw: Callable[[Path, Rng], Image.Image], seed: int) -> None:
    def save(number: int) -> None:
        if not paths[number].exists():
            image = draw(paths[number], np.random.default_rng([seed, number]))
            with atomic(paths[number]) as draft:
                image.save(draft, quality=90, compress_level=1)

    list(progress(ordered_map(save, range(len(paths))), "Drawing", len(paths)))


def _scatter_shapes(image: Image.Image, rng: Rng, count: int, sizes: tuple[int, int]) -> None:
    pen = ImageDraw.Draw(image)
    for _ in range(count):
        centre, size = rng.uniform(0, image.width, 2), rng.uniform(*sizes, 2)
        shape = pen.ellipse if rng.random() < 0.5 else pen.rectangle
        shape([*(centre - size / 2), *(centre + size / 2)], fill=_colour(rng))


def _colour(rng: Rng) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.8), rng.uniform(0.3, 1))
    return tuple(round(255 * value) for value in rgb)


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))
