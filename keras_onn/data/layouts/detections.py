"""From the boxes of a detection format to image labels."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from keras_onn.data.boxes import box_within
from keras_onn.data.images import UnreadableImage, image_size
from keras_onn.data.listing import Listing, count
from keras_onn.data.records import Box, Record
from keras_onn.geometry import Size

__all__ = ["SHARES", "Marked", "Thing", "list_marked"]

BACKGROUND = "background"
SHARES = (1.0, 1.0)


class Thing(NamedTuple):
    """A class, and its left, top, right and bottom if the file gives them."""

    label: str
    corners: Sequence[float] | None


class Marked(NamedTuple):
    """A photo, all that is marked on it, and the height and width that the corners refer to."""

    path: str
    split: str | None
    things: list[Thing]
    frame: tuple[float, float] | None


def list_marked(photos: Sequence[Marked], source: str, notes: list[str]) -> Listing:
    """Labels each photo with the classes of its boxes. `source` names the files and format."""
    records: dict[str, Record] = {}
    multi_label = any(len({thing.label for thing in photo.things}) > 1 for photo in photos)
    misfits, empty, repeated = [], [], []
    for photo in photos:
        if photo.path in records:
            repeated += [photo.path] * (records[photo.path].split != photo.split)
            continue
        boxes: list[Box | None] = []
        with suppress(UnreadableImage):  # It is reported with the other unreadable files.
            if photo.things and _fits(photo.frame, size := image_size(photo.path)):
                boxes = [_box(thing, photo.frame or size, size) for thing in photo.things]
            elif photo.things:
                misfits.append(photo.path)
        empty += [photo.path] * boxes.count(None)
        labels = sorted({thing.label for thing in photo.things}) or [BACKGROUND] * (not multi_label)
        kept = tuple(dict.fromkeys(filter(None, boxes)))
        records[photo.path] = Record(photo.path, tuple(labels), photo.split, boxes=kept)
    if repeated:
        notes.append(
            f"Found {count(len(repeated), 'photo')} listed in two splits, such as {repeated[0]}. "
            "Each stays in the first."
        )
    if misfits:
        notes.append(
            f"Kept the labels but not the boxes of {count(len(misfits), 'photo')}, such as "
            f"{misfits[0]}: the stated width and height are not the upright photo's, so the boxes "
            "may be turned."
        )
    if empty:
        notes.append(
            f"Kept only the label of {count(len(empty), 'box', 'boxes')} with no area in the "
            f"photo, as in {empty[0]}."
        )
    unmarked = "has no label" if multi_label else f"is {BACKGROUND!r}"
    reading = f"Read {source}: a photo has the classes of its boxes, and one with none {unmarked}."
    return Listing([records[path] for path in sorted(records)], notes, reading)


def _fits(frame: tuple[float, float] | None, size: Size) -> bool:
    """Whether the frame has the photo's shape, as it still has after a resize."""
    if frame is None or frame == SHARES:
        return True
    return math.isclose(frame[0] * size[1], frame[1] * size[0], rel_tol=0.01)


def _box(thing: Thing, frame: tuple[float, float], size: Size) -> Box | None:
    if thing.corners is None:
        return None
    scales = [size[1] / frame[1], size[0] / frame[0]] * 2
    corners = [value * scale for value, scale in zip(thing.corners, scales, strict=True)]
    return box_within(thing.label, corners, size)
