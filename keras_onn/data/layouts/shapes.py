"""From a file that names photos to a table, whatever its columns are called."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from keras_onn.data.folders import has_image_suffix
from keras_onn.data.layouts.hints import Hints
from keras_onn.data.layouts.photos import Photos
from keras_onn.data.tables import (
    DELIMITERS,
    HEADER_WITHIN,
    LABEL_NAMES,
    LABELS_NAMES,
    PATH_NAMES,
    Rows,
    Table,
    at_line,
    find_header,
    plain,
    read_lines,
    split_rows,
)

__all__ = ["NoLabels", "open_table"]


class NoLabels(ValueError):
    """A file that gives no labels for photos."""


def open_table(path: Path, photos: Photos, hints: Hints) -> Table:
    """Reads a delimited file, a list of `PATH LABEL`, or JSON Lines.

    A header is known by its names, or else as the row above those that name photos.
    """
    lines = read_lines(path)
    if path.suffix.lower() == ".jsonl":
        return _json_table(path, lines)
    patterns = [
        re.escape(plain(hints.path_column or "")) or PATH_NAMES,
        re.escape(plain(hints.label_column or "")) or f"{LABEL_NAMES}|{LABELS_NAMES}",
    ]

    def is_header(names: list[str]) -> bool:
        return all(any(re.fullmatch(pattern, name) for name in names) for pattern in patterns)

    def names_a_photo(cells: list[str]) -> bool:
        return len(cells) > 1 and any(map(photos.has, cells))

    if found := find_header(lines, is_header):
        return Table.of(path, split_rows(path, lines, *found))
    rows = _split(path, lines, names_a_photo)
    if not rows:
        raise NoLabels(
            f"{path} has no header row with a `path` and a `label` column, and no row with both a "
            f"label and a photo in or under {photos.top}. If the photos are elsewhere, give their "
            "folder as --images."
        )
    first = next(line for line, cells in rows.items() if names_a_photo(cells))
    return _under_header(path, rows, first)


def _split(path: Path, lines: list[str], names_a_photo: Callable[[list[str]], bool]) -> Rows:
    """The rows, split in the way that brings out the most photos. Empty if none does."""
    head, scores = lines[: 4 * HEADER_WITHIN], {}
    for delimiter in DELIMITERS:
        with suppress(ValueError):
            scores[delimiter] = sum(
                map(names_a_photo, split_rows(path, head, 0, delimiter).values())
            )
    scores[" "] = sum(map(names_a_photo, map(_at_space, head)))
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        return {}
    if best != " ":
        return split_rows(path, lines, 0, best)
    rows = {line: cells for line, cells in enumerate(map(_at_space, lines), 1) if cells}
    for line, cells in rows.items():
        if re.fullmatch(r"[-\d.]+[\s,][-\d.,\s]+", cells[-1]) and names_a_photo(cells):
            raise ValueError(
                f"{path}, line {line}: {cells[-1]!r} is not one label. Separate the columns with "
                "commas, under a header row."
            )
    return rows


def _at_space(line: str) -> list[str]:
    """Two cells. Either may hold spaces if the first ends in an image's extension."""
    for space in re.finditer(r"(?<=\w)\s+(?=\S)", line):
        if has_image_suffix(line[max(space.start() - 8, 0) : space.start()]):
            return [line[: space.start()].strip(), line[space.end() :].strip()]
    return line.strip().split(maxsplit=1)


def _under_header(path: Path, rows: Rows, first: int) -> Table:
    """Above the `first` row with a photo are rows of missing photos, the header and a title."""
    below = {cell for line, cells in rows.items() if line >= first for cell in enumerate(cells)}
    repeated = {tuple(cells) for line, cells in rows.items() if line >= first}
    for line in reversed([line for line in rows if line < first]):
        cells = rows[line]
        is_data = any(map(has_image_suffix, cells)) or not below.isdisjoint(enumerate(cells))
        if len(cells) < 2:
            break
        if not is_data or tuple(cells) in repeated:
            return Table.of(path, {at: row for at, row in rows.items() if at >= line})
        first = line
    rows = {line: cells for line, cells in rows.items() if line >= first}
    for line in islice((line for line, cells in rows.items() if len(cells) > 2), 1):
        raise ValueError(
            f"{path}, line {line}: {len(rows[line])} cells, and no header row to say what they are."
        )
    return Table.of(path, {0: ["first", "second"], **rows})


def _json_table(path: Path, lines: list[str]) -> Table:
    objects = {}
    for line, text in enumerate(lines, 1):
        if text.strip():
            with at_line(path, line):
                objects[line] = json.loads(text, parse_int=str, parse_float=str)
                if not isinstance(objects[line], dict):
                    raise ValueError('expected an object such as {"file_name": ..., "label": ...}.')
    values = [(key, value) for row in objects.values() for key, value in row.items()]
    nested = {key for key, value in values if _is_nested(value)}
    header = list(dict.fromkeys(key for key, _ in values if key not in nested))
    rows = {line: [_text(row.get(key)) for key in header] for line, row in objects.items()}
    lists = frozenset(key for key, value in values if isinstance(value, list))
    return Table(path, 1, header, rows, lists)


def _is_nested(value: object) -> bool:
    """Whether it is more than a label or a set of labels, as boxes and 0/1 vectors are."""
    if isinstance(value, list):
        return not all(isinstance(item, str) for item in value) or len(set(value)) < len(value)
    return isinstance(value, dict)


def _text(value: object) -> str:
    if isinstance(value, list):
        return ";".join(value)
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
