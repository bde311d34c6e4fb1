"""Seeded synthetic sets for `small_detail`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.data.synthetic import Rng, as_image, draw_all, random_colour, scatter_shapes
from keras_onn.geometry import Box


def _noise(rng: Rng, size: tuple[int, int], grain: tuple[float, float]) -> np.ndarray:
    """Smooth noise of `(height, width)`, whose blobs are `grain` pixels high and wide."""
    cells = np.maximum(np.divide(size, grain).astype(int), 2)
    coarse = Image.fromarray(rng.standard_normal(cells, "float32"))
    return np.asarray(coarse.resize(size[::-1], Image.Resampling.BICUBIC))


def _names(count: int, flawed: int, flaw: str) -> list[str]:
    return [f"{flaw if n < flawed else 'sound'}/{n:04}.jpg" for n in range(count)]


def draw_flaws(folder: Path, count: int, flawed: int, seed: int, side: int = 2000) -> None:
    """Speckled, glazed tiles with veins and pores, under uneven light and focus.

    A flawed one has a chip of about 20 px: a pale, jagged hollow with a shadow on one side.
    """

    def draw(path: Path, rng: Rng) -> Image.Image:
        size = side, side
        shade = 9 * _noise(rng, size, (60, 60)) + 6 * _noise(rng, size, (3, 3))
        shade += 10 * _noise(rng, size, (900, 900))
        shade -= 25 * (np.abs(_noise(rng, size, (250, 400))) < 0.008)  # veins
        glaze = rng.uniform(110, 170) + rng.uniform(-15, 15, 3).astype("float32")
        tile = as_image(shade[..., None] + glaze)
        pen = ImageDraw.Draw(tile)

        def tone(change: float) -> tuple[int, ...]:
            return tuple((glaze + change).astype(int).tolist())

        for _ in range(rng.integers(20, 60)):  # pores and grains
            centre, radii = rng.uniform(0, side, 2), rng.uniform(1.5, 6) * rng.uniform(0.7, 1.3, 2)
            pen.ellipse([*(centre - radii), *(centre + radii)], tone(rng.uniform(-70, 60)))
        if path.parent.name == "flawed":
            angles, radii = np.sort(rng.uniform(0, 2 * np.pi, 9)), rng.uniform(6, 13, (9, 1))
            outline = rng.uniform(20, side - 20, 2) + radii * np.c_[np.cos(angles), np.sin(angles)]
            pen.polygon(
                (outline + rng.choice([-2, 2], 2)).ravel().tolist(), tone(-rng.uniform(40, 70))
            )
            pen.polygon(outline.ravel().tolist(), tone(rng.uniform(30, 60)))
        return tile.filter(ImageFilter.BoxBlur(rng.uniform(0.1, 0.6)))

    draw_all([folder / name for name in _names(count, flawed, "flawed")], draw, seed)


def draw_strips(folder: Path, count: int, flawed: int, seed: int) -> None:
    """Line-scan strips of rolled steel, 200 x 5,000 px, with streaks. A pit is 7 px wide."""

    def draw(path: Path, rng: Rng) -> Image.Image:
        size, shade = (200, 5000), rng.uniform(110, 170)
        grain = 8 * _noise(rng, size, (2, 80)) + 12 * _noise(rng, size, (70, 400))
        strip = as_image(shade + grain + rng.normal(0, 6, size))
        pen = ImageDraw.Draw(strip)
        for x, y in rng.uniform(0, size[::-1], (8, 2)):
            end = x + rng.uniform(10, 80), y + rng.normal(0, 3)
            pen.line((x, y, *end), int(shade + rng.uniform(-60, 50)), 2)
        if path.parent.name == "pitted":
            pen.circle(rng.uniform(10, (4990, 190)).tolist(), 3, int(shade - rng.uniform(45, 80)))
        return strip

    draw_all([folder / name for name in _names(count, flawed, "pitted")], draw, seed)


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
        scene = Image.new("RGB", (side, side), random_colour(rng))
        scatter_shapes(scene, rng, count=120, sizes=(side // 50, side // 4))
        for donor in rng.integers(len(donors), size=40):
            left, top = rng.integers(100, size=2).tolist()
            width, height = rng.integers(side // 40, side // 14, size=2).tolist()
            scrap = donors[donor].crop((left, top, left + width, top + height))
            scene.paste(scrap, tuple(rng.integers(side, size=2).tolist()))
        record, corner = jobs[path]
        scene.paste(read_image(record.path).resize((side // 4, side // 4)), tuple(corner))
        return scene

    draw_all(paths, draw, seed)
    return {
        str(path): (x / side, y / side, x / side + 0.25, y / side + 0.25)
        for path, (x, y) in zip(paths, corners, strict=True)
    }
