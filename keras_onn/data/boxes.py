"""A file of boxes round what makes some of the photos their class."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_onn.data.images import UnreadableImage, image_size
from keras_onn.data.listing import class_name, count, some
from keras_onn.data.records import Box, Record
from keras_onn.data.tables import (
    LABEL_NAMES,
    PATH_NAMES,
    Table,
    at_line,
    find_header,
    locate,
    plain,
    read_lines,
    split_rows,
)
from keras_onn.geometry import Size

__all__ = ["box_within", "is_boxes_file", "with_boxes"]

_CORNER_NAMES = [
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("left", "top", "right", "bottom"),
]
# A hand slips past the edge by this share of a side. More means another size or rotation.
_OVERHANG = 0.05


def with_boxes(
    records: list[Record], path: Path, roots: list[Path], notes: list[str]
) -> list[Record]:
    """Gives the records the boxes of a CSV file, in place of any that they had.

    Args:
        records: All that the source lists.
        path: The file, with the columns `path,label,x0,y0,x1,y1`.
        roots: The data's folders. Paths start at the first that fits, or else beside the file.
        notes: Gains a sentence for each kind of row that is left out.
    """
    table = _read(path)
    names = list(map(plain, table.header))
    corners = [names.index(name) for name in _corner_names(names)]
    label = table.column({"label": LABEL_NAMES, "labels": "labels"})
    files = [os.path.realpath(record.path) for record in records]
    lines_of = _lines_by_photo(table, set(files), roots)
    if absent := len(table.rows) - sum(map(len, lines_of.values())):
        notes.append(f"Left out {count(absent, 'row')} of {path} for photos not in the data.")
    boxed, foreign = [], 0
    for record, file in zip(records, files, strict=True):
        rows = {line: table.rows[line] for line in lines_of.get(file, [])}
        boxes = _boxes_of(record, path, rows, label, corners) if rows else []
        own = [box for box in boxes if box.label in record.labels]
        if boxes and not own:
            raise ValueError(
                f"{path}, line {min(rows)}: the box is labelled {boxes[0].label!r}, but "
                f"{record.path} has {some(record.labels) or 'no label'}. Correct one of the two."
            )
        foreign += len(boxes) - len(own)
        boxed.append(replace(record, boxes=tuple(dict.fromkeys(own))))
    if foreign:
        others = count(foreign, "box", "boxes")
        notes.append(f"Left out {others} of {path} with a label that the photo does not have.")
    return boxed


def is_boxes_file(path: Path) -> bool:
    """Whether a table has columns for a box's corners."""
    return _find_header(read_lines(path)) is not None


def box_within(label: str, corners: Sequence[float], size: Size) -> Box | None:
    """The part of a box that is in a photo of this height and width, in whole pixels, if any."""
    height, width = size
    x0, y0, x1, y1 = (
        min(max(value, 0), side) for value, side in zip(corners, [width, height] * 2, strict=True)
    )
    if x0 >= x1 or y0 >= y1:
        return None
    left, top = min(round(x0), width - 1), min(round(y0), height - 1)
    return Box(label, left, top, max(round(x1), left + 1), max(round(y1), top + 1))


def _corner_names(names: list[str]) -> tuple[str, ...]:
    fitting = [four for four in _CORNER_NAMES if set(four) <= set(names)]
    return fitting[0] if len(fitting) == 1 else ()


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    return find_header(lines, lambda names: bool(_corner_names(names)))


def _read(path: Path) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"There is no boxes file at {os.fspath(path)!r}.")
    lines = read_lines(path)
    found = _find_header(lines)
    table = Table.of(path, split_rows(path, lines, *found)) if found else None
    if not (table and _corner_names(list(map(plain, table.header)))):
        raise ValueError(
            f"{path} has no header row such as `path,label,x0,y0,x1,y1`, which gives each box's "
            "left, top, right and bottom once."
        )
    if not table.rows:
        raise ValueError(f"{path} has a header but no boxes.")
    return table


def _lines_by_photo(table: Table, photos: set[str], roots: list[Path]) -> dict[str, list[int]]:
    column = table.column({"path": PATH_NAMES})
    if column is None:
        raise ValueError(f"{table.path} has no `path` column, only {some(table.header, 20)}.")
    for folder in (*roots, table.path.parent):
        lines = defaultdict(list)
        for line, cells in table.rows.items():
            with at_line(table.path, line):
                if not cells[column]:
                    raise ValueError("the path is empty. Fill it in, or remove the row.")
                if (file := os.path.realpath(locate(cells[column], folder))) in photos:
                    lines[file].append(line)
        if lines:
            return lines
    raise ValueError(
        f"No row of {table.path} names a photo of the data. Its paths, such as "
        f"{next(iter(table.rows.values()))[column]!r}, must be relative to {roots[0]}."
    )


def _boxes_of(
    record: Record, path: Path, rows: dict[int, list[str]], label: int | None, corners: list[int]
) -> list[Box]:
    try:
        size = image_size(record.path)
    except UnreadableImage:  # It is reported with the other unreadable files.
        return []
    boxes = []
    for line, cells in rows.items():
        if any(texts := [cells[i] for i in corners]):  # Some tools give a row to a photo with none.
            with at_line(path, line):
                name = _label("" if label is None else class_name(cells[label]), record)
                boxes.append(_box(name, list(map(_number, texts)), size, record.path))
    return boxes


def _label(given: str, record: Record) -> str:
    if not given and len(record.labels) != 1:
        has = some(record.labels) or "no label"
        raise ValueError(f"the box needs a `label`, as {record.path} has {has}.")
    same = [name for name in record.labels if not given or name.casefold() == given.casefold()]
    return same[0] if len(same) == 1 else given


def _number(text: str) -> float:
    # 1,234 could be either of two numbers.
    try:
        value = float(text if re.fullmatch(r"[1-9],\d{3}", text) else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number of pixels, such as 1234 or 12.5.")
    return value


def _box(label: str, corners: list[float], size: Size, photo: str) -> Box:
    (x0, y0, x1, y1), (height, width) = corners, size
    shown = "the box ({:g}, {:g}, {:g}, {:g})".format(*corners)
    if x0 >= x1 or y0 >= y1:
        raise ValueError(f"{shown} is empty. Give its left, top, right and bottom, not its size.")
    if min(corners) >= 0 and max(corners) <= 1:
        raise ValueError(f"{shown} lies within 0 to 1. Give pixels, not shares of the photo.")
    box = box_within(label, corners, size)
    overhang = max(-x0 / width, -y0 / height, x1 / width - 1, y1 / height - 1)
    if box is None or overhang > _OVERHANG:
        raise ValueError(
            f"{shown} is outside {photo}, which is {width} wide and {height} high when upright."
        )
    return box
