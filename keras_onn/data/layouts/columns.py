"""Which of a table's columns hold the photos, the labels, the splits and the groups."""

import re
from typing import NamedTuple

from keras_onn.data.layouts.hints import Hints
from keras_onn.data.layouts.photos import RIVAL_SHARE, Photos
from keras_onn.data.layouts.shapes import NoLabels
from keras_onn.data.listing import some
from keras_onn.data.tables import LABEL_NAMES, LABELS_NAMES, PATH_NAMES, Table, plain

__all__ = ["Columns", "find_columns", "flag"]

_ROBOFLOW = "_classes.csv"  # All but its first column are classes, whatever their names.


class Columns(NamedTuple):
    """Positions in a table.

    Attributes:
        roles: Of `path` and, where there is one, of `label` or `labels`, `split` and `group`.
        flags: Of the 0/1 columns, by class, in a table with no column of labels.
    """

    roles: dict[str, int]
    flags: dict[str, int]

    def label_names(self, table: Table) -> list[str]:
        """The headers of the columns that the labels come from."""
        return [table.header[i] for role, i in self.roles.items() if "label" in role] or [
            *self.flags
        ]


def flag(cell: str) -> bool | None:
    """What a cell of a 0/1 column says, or `None` if it is no such cell."""
    found = re.fullmatch(r"(1(?:[.,]0+)?|true)|0(?:[.,]0+)?|false", cell.lower())
    return bool(found[1]) if found else None


def find_columns(table: Table, photos: Photos, hints: Hints) -> Columns:
    """Takes the columns that the user named, or that have a usual name, or that alone fit."""
    path = _path_column(table, photos, hints.path_column)
    others = [i for i, name in enumerate(table.header) if i != path and not _is_index(name)]
    if table.path.name == _ROBOFLOW and not hints.label_column:
        return Columns({"path": path}, {table.header[i]: i for i in others})
    chosen = _given_labels(table, hints.label_column) if hints.label_column else []
    optional = {
        "split": table.column({"split": r"set|subset|partition"}),
        "group": table.column({"group": r"group(id|name)"}),
    }
    roles = {role: i for role, i in optional.items() if i is not None and i not in [path, *chosen]}
    if not chosen:
        usual = table.column({"label": LABEL_NAMES, "labels": LABELS_NAMES}, "--label-column")
        chosen = [i for i in others if i not in roles.values()] if usual is None else [usual]
    roles["path"] = path
    if len(chosen) == 1:
        name = table.header[chosen[0]]
        is_plural = name in table.lists or re.search(f"({LABELS_NAMES})$", plain(name))
        return Columns(roles | {"labels" if is_plural else "label": chosen[0]}, {})
    if not chosen:
        raise NoLabels(f"{table.path} has no column of labels, only {some(table.header, 20)}.")
    unfit = (
        (line, i) for line, cells in table.rows.items() for i in chosen if flag(cells[i]) is None
    )
    for line, i in unfit:
        raise NoLabels(
            f"{table.path} could have its labels in any of "
            f"{some((table.header[i] for i in chosen), 20)}. Name one with --label-column. They "
            f"are not a 0/1 column for each class: line {line} has {table.rows[line][i]!r} under "
            f"{table.header[i]!r}."
        )
    return Columns(roles, {table.header[i]: i for i in chosen})


def _is_index(name: str) -> bool:
    """Whether it heads the row numbers that pandas writes."""
    return not name or name.startswith("Unnamed: ")


def _path_column(table: Table, photos: Photos, given: str | None) -> int:
    if given:
        if (position := _position(table, given)) is None:
            raise ValueError(_no_such_column(table, given))
        return position
    if (usual := table.column({"path": PATH_NAMES}, "--path-column")) is not None:
        return usual
    # Different photos are counted, since the labels 0 and 1 may well be photos' names too.
    fits = {
        i: sum(map(photos.has, {cells[i] for cells in table.rows.values()}))
        for i, name in enumerate(table.header)
        if not _is_index(name)
    }
    most = max(fits.values(), default=0)
    if not most:
        raise ValueError(
            f"None of the columns of {table.path}, {some(table.header, 20)}, names photos in or "
            f"under {photos.top}. Give their folder as --images, or the column as --path-column."
        )
    rivals = [i for i in fits if fits[i] >= RIVAL_SHARE * most]
    if len(rivals) > 1:
        raise ValueError(
            f"{table.path} could name its photos in any of "
            f"{some(table.header[i] for i in rivals)}. Name one with --path-column."
        )
    return rivals[0]


def _given_labels(table: Table, given: str) -> list[int]:
    names = [given] if _position(table, given) is not None else given.split(",")
    positions = [i for name in names if (i := _position(table, name)) is not None]
    if len(positions) < len(names):
        raise NoLabels(_no_such_column(table, given))
    return positions


def _position(table: Table, name: str) -> int | None:
    found = [i for i, header in enumerate(table.header) if header == name.strip()]
    found = found or [i for i, header in enumerate(table.header) if plain(header) == plain(name)]
    if len(found) > 1:
        raise ValueError(f"{table.path} has {len(found)} columns called {name!r}. Rename one.")
    return found[0] if found else None


def _no_such_column(table: Table, name: str) -> str:
    has = f"only {some(table.header, 20)}" if table.line else "and no header row"
    return f"{table.path} has no column {name!r}, {has}."
