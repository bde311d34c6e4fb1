"""Heat maps, boxes and close-ups, drawn on a photo."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from keras import ops
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from keras_onn.inference.looks import Evidence
from keras_onn.inference.regions import box_of, region_round_peak
from keras_onn.runs import Classifier

PALETTE = (
    *("#ff2d2d", "#00c8ff", "#ffd400", "#e040fb", "#00e050"),
    *("#ff8c00", "#4060ff", "#00e0c0", "#ff80b0", "#b0e000"),
)
MOST_SHOWN = 4  # Classes in one heat map.
WIDEST = 4  # A picture with a longer side than this many short ones is cut into rows.
FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")  # Pillow's own has few letters.


def colours_of(model: Classifier, evidence: Evidence) -> dict[int, str]:
    """The likeliest classes with evidence. While there are colours enough, each keeps its own."""
    things = np.flatnonzero(model.has_evidence()).tolist()
    shown = sorted(
        np.flatnonzero(evidence.things(model)).tolist(),
        key=lambda place: -evidence.probabilities[place],
    )[:MOST_SHOWN]
    order = things if len(things) <= len(PALETTE) else shown
    return {place: PALETTE[order.index(place)] for place in shown}


def fitted(photo: Image.Image, side: int) -> Image.Image:
    """The photo at the scale at which, once `folded`, it fills a square of `side`."""
    long, short = max(photo.size), min(photo.size)
    rows = _rows(photo)
    scale = side / max(long / rows, short * rows)
    size = (max(round(scale * photo.width), 1), max(round(scale * photo.height), 1))
    return photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def folded(picture: Image.Image) -> Image.Image:
    """A strip as pieces side by side, so that it need not shrink to a line."""
    rows, axis = _rows(picture), int(picture.width > picture.height)
    if rows == 1:
        return picture
    pixels = np.asarray(picture).swapaxes(0, 1 - axis)
    spare = -pixels.shape[1] % rows
    pieces = np.split(np.pad(pixels, [(0, 6), (0, spare), (0, 0)], constant_values=255), rows, 1)
    return Image.fromarray(np.concatenate(pieces).swapaxes(0, 1 - axis))


def _rows(photo: Image.Image) -> int:
    aspect = max(photo.size) / min(photo.size)
    return math.ceil(math.sqrt(aspect / 2)) if aspect > WIDEST else 1


def heated(picture: Image.Image, evidence: Evidence, model: Classifier) -> Image.Image:
    """The picture, greyed, under each class's colour where its evidence is strong."""
    colours = colours_of(model, evidence)
    cells = evidence.cells[..., list(colours)]
    floor, peak = cells.mean(axis=(0, 1)).max(), cells.max()
    if model.multi_label or not model.has_evidence().all():
        peak = max(peak, 0)  # Evidence that falls short of a find stays faint.
    strengths = ((cells - floor) / max(peak - floor, 1e-6)).clip(0, 1) ** 3
    rows, columns, _ = cells.shape
    box = (0, 0, columns / evidence.extent[1], rows / evidence.extent[0])
    result = Image.blend(picture, ImageOps.grayscale(picture).convert("RGB"), 0.6)
    for n, colour in enumerate(colours.values()):
        mask = Image.fromarray((200 * strengths[..., n] * (cells.argmax(2) == n)).astype("uint8"))
        mask = mask.resize(picture.size, Image.Resampling.BILINEAR, box)
        result.paste(ImageColor.getrgb(colour), mask=mask)
    return result


def frame(picture: Image.Image, box: Sequence[float], colour: str, text: str = "") -> None:
    """Draws round `box`, which is within [0, 1], and tags it outside so that nothing is hidden."""
    pen, font = ImageDraw.Draw(picture), ImageFont.truetype(FONT, 15)
    left, top, right, bottom = np.multiply(box, picture.size * 2) + np.array([-3, -3, 3, 3])
    inside = np.clip([left, top, right, bottom], 0, np.array(picture.size * 2) - 1)
    pen.rectangle(inside.tolist(), outline=colour, width=2)
    if text:
        x = max(min(left, picture.width - font.getlength(text) - 6), 0)
        y = top - 20 if top >= 20 else min(bottom, picture.height - 20)
        pen.rectangle((x, y, x + font.getlength(text) + 6, y + 20), fill=colour)
        pen.text((x + 3, y + 1), text, "black", font)


def strongest_place(model: Classifier, evidence: Evidence, photo: Image.Image) -> tuple[int, ...]:
    """The box of the likeliest class with evidence, whether or not that was the answer."""
    plane = ops.convert_to_tensor(evidence.cells[..., next(iter(colours_of(model, evidence)))])
    box = box_of(region_round_peak(plane, ops.mean(plane)), evidence.extent, photo.size[::-1])
    return tuple(ops.convert_to_numpy(box).tolist())


def close_up(photo: Image.Image, box: Sequence[int], side: int) -> Image.Image:
    """A square round `box`, pixel for pixel unless the box needs more room."""
    centre, size = np.add(box[:2], box[2:]) / 2, np.array(photo.size)
    extent = np.minimum(max(side, 1.2 * np.subtract(box[2:], box[:2]).max()), size).astype(int)
    corner = np.clip(centre - extent / 2, 0, size - extent).astype(int)
    crop = photo.crop((*corner.tolist(), *(corner + extent).tolist()))
    crop.thumbnail((side, side))
    return crop
