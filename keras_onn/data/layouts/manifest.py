"""Tables with a row for each photo: our own, and those of Kaggle, Roboflow and Hugging Face."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from keras_onn.data.layouts.columns import Columns, find_columns, flag
from keras_onn.data.layouts.hints import Hints
from keras_onn.data.layouts.photos import Photos
from keras_onn.data.layouts.shapes import NoLabels, open_table
from keras_onn.data.listing import Listing, class_name, some, split_named
from keras_onn.data.records import Record
from keras_onn.data.tables import LABEL_NAMES, LABELS_NAMES, Table, at_line, locate, plain

__all__ = ["read_manifests"]


def read_manifests(files: Mapping[Path, str | None], hints: Hints) -> Listing:
    """Lists the images that some tables name.

    Args:
        files: Each table and the split of its rows, with that of `train` first.
        hints: What the user has said of the columns and the photos' folder.

    Raises:
        ValueError: If a file is malformed or ambiguous; the message names the line.
    """
    records: dict[str, Record] = {}
    notes, folders, sentence = [], set(), ""
    read: list[Path] = []
    label_names: set[str] = set()
    for path, split in files.items():
        photos = Photos(path, hints.images)
        try:
            table = open_table(path, photos, hints)
            columns = find_columns(table, photos, hints)
            names = set(map(plain, columns.label_names(table)))
            if read and split == "test" and not _has_answers(table, columns, names & label_names):
                raise NoLabels
        except NoLabels:
            if not (read and split == "test"):
                raise
            notes.append(f"Left out {path}, which has no labels like those of {read[0].name}.")
            continue
        _add_rows(records, table, columns, photos, split)
        sentence = sentence or _describe(table, columns)
        label_names |= names
        folders |= photos.folders
        read.append(path.parent.resolve() / path.name)
    listed = [records[name] for name in sorted(records)]
    if folders == {path.parent.resolve()} and len(read) == 1 and _is_plain(table, columns):
        return Listing(listed, notes)
    top = os.path.commonpath([*folders, *(path.parent for path in read)])
    tables, places = (some(os.path.relpath(p, top) for p in paths) for paths in (read, folders))
    return Listing(listed, notes, f"In {top}, read {tables}: {sentence}, and photos in {places}.")


def _has_answers(table: Table, columns: Columns, shared_names: set[str]) -> bool:
    """A competition's test file lacks the column of labels, or leaves it empty."""
    position = columns.roles.get("label", columns.roles.get("labels"))
    is_filled = position is None or any(cells[position] for cells in table.rows.values())
    return is_filled and bool(shared_names)


def _is_plain(table: Table, columns: Columns) -> bool:
    name = plain("".join(columns.label_names(table)))
    return not columns.flags and bool(re.fullmatch(f"{LABEL_NAMES}|{LABELS_NAMES}", name))


def _describe(table: Table, columns: Columns) -> str:
    if not table.line:
        return "a photo and its label on each line"
    names = some(columns.label_names(table))
    labels = f"a 0/1 column for each of {names}" if columns.flags else f"labels under {names}"
    return f"names under {table.header[columns.roles['path']]!r}, {labels}"


def _add_rows(
    records: dict[str, Record], table: Table, columns: Columns, photos: Photos, split: str | None
) -> None:
    named = {}
    for line, cells in table.rows.items():
        with at_line(table.path, line):
            named[line] = _record(cells, columns, split)
            locate(named[line].path, photos.start)  # Refuses an address while we know the line.
    paths = photos.find(dict.fromkeys((record.path, record.split) for record in named.values()))
    for line, record in named.items():
        path = paths[record.path, record.split]
        record = replace(record, path=path)
        with at_line(table.path, line):
            records[path] = _merged(records[path], record, columns) if path in records else record


def _record(cells: list[str], columns: Columns, split: str | None) -> Record:
    """A row's record, whose path is still the name in its cell."""
    row = {role: cells[i] for role, i in columns.roles.items()}
    for role, text in row.items():
        if "\n" in text:
            raise ValueError(f"the {role} cell has a line break. Is a quotation mark unclosed?")
        if not text and role in ("path", "label", "split"):
            raise ValueError(f"the {role} is empty. Fill it in, or remove the row.")
    if "split" in row and not (split := split_named(row["split"])):
        raise ValueError(f"the split {row['split']!r} is not train, val or test.")
    if "," in row.get("labels", ""):
        raise ValueError(
            f"the labels {row['labels']!r} contain a comma. Separate several labels with ; or |, "
            "or name the column `label` if each cell is one class."
        )
    names = re.split("[;|]", row["labels"]) if "labels" in row else [row.get("label", "")]
    for name, i in columns.flags.items():
        if (is_set := flag(cells[i])) is None:
            raise ValueError(f"{cells[i]!r} under {name!r} is neither 0 nor 1.")
        names += [name] * is_set
    labels = tuple(sorted({class_name(name) for name in names} - {""}))
    return Record(row["path"], labels, split, row.get("group") or None)


def _merged(earlier: Record, record: Record, columns: Columns) -> Record:
    if (earlier.split, earlier.group) != (record.split, record.group):
        raise ValueError(f"{record.path} is already listed with another split or group.")
    if earlier.labels != record.labels and "label" in columns.roles:
        raise ValueError(
            f"{record.path} is labelled {some(record.labels)} here and {some(earlier.labels)} "
            "above. If an image can have several labels, name the column `labels`."
        )
    return replace(record, labels=tuple(sorted({*earlier.labels, *record.labels})))
