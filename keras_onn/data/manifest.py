"""CSV manifests, as people and spreadsheets save them."""

import re
from dataclasses import replace
from pathlib import Path

from keras_onn.data.listing import Listing, class_name, split_named
from keras_onn.data.records import Record
from keras_onn.data.tables import (
    LABEL_NAMES,
    PATH_NAMES,
    Table,
    at_line,
    find_header,
    locate,
    plain,
    read_lines,
    read_table,
)

__all__ = ["read_manifest"]

_LABELS_NAMES = r"labels|classes|categories|tags"


def read_manifest(path: Path) -> Listing:
    """Lists the images that a CSV file names.

    It needs a `path` column and either `label` (one class) or `labels` (any number, separated by
    `;` or `|`). `split` and `group` are optional.

    Raises:
        ValueError: If the file is malformed or ambiguous; the message names the line.
    """
    lines = read_lines(path)
    if not (found := find_header(lines, _is_header)):
        raise ValueError(
            f"{path} has no header row with a `path` column and a `label` or `labels` column, "
            "separated by commas, semicolons or tabs."
        )
    table = read_table(path, lines, *found)
    columns, folder = _columns(table), path.parent.resolve()
    records: dict[str, Record] = {}
    for line, cells in table.rows.items():
        with at_line(path, line):
            record = _record(_named(cells, columns), folder)
            earlier = records.get(record.path, record)
            records[record.path] = _merged(earlier, record, "labels" in columns)
    listed = [records[name] for name in sorted(records)]
    return Listing(listed, [])


def _is_header(names: list[str]) -> bool:
    patterns = PATH_NAMES, f"{LABEL_NAMES}|{_LABELS_NAMES}"
    return all(any(re.fullmatch(pattern, name) for name in names) for pattern in patterns)


def _columns(table: Table) -> dict[str, int]:
    path = table.column({"path": PATH_NAMES})
    label = table.column({"label": LABEL_NAMES, "labels": _LABELS_NAMES})
    if path is None or label is None:
        raise ValueError(f"{table.path}: quotation marks hide its `path` or `label` column.")
    columns = {
        "path": path,
        "labels" if re.fullmatch(_LABELS_NAMES, plain(table.header[label])) else "label": label,
        "split": table.column({"split": r"set|subset|partition"}),
        "group": table.column({"group": r"group(id|name)"}),
    }
    return {role: position for role, position in columns.items() if position is not None}


def _named(cells: list[str], columns: dict[str, int]) -> dict[str, str]:
    row = {role: cells[i] for role, i in columns.items()}
    for role, text in row.items():
        if "\n" in text:
            raise ValueError(f"the {role} cell has a line break. Is a quotation mark unclosed?")
        if not text and role in ("path", "label", "split"):
            raise ValueError(f"the {role} is empty. Fill it in, or remove the row.")
    return row


def _record(row: dict[str, str], folder: Path) -> Record:
    split = split_named(row.get("split", ""))
    if "split" in row and split is None:
        raise ValueError(f"the split {row['split']!r} is not train, val or test.")
    if "," in row.get("labels", ""):
        raise ValueError(
            f"the labels {row['labels']!r} contain a comma. Separate several labels with ; or |, "
            "or name the column `label` if each cell is one class."
        )
    names = re.split("[;|]", row["labels"]) if "labels" in row else [row["label"]]
    labels = tuple(sorted({class_name(name) for name in names} - {""}))
    return Record(locate(row["path"], folder), labels, split, row.get("group") or None)


def _merged(earlier: Record, record: Record, multi_label: bool) -> Record:
    if (earlier.split, earlier.group) != (record.split, record.group):
        raise ValueError(f"{record.path} is listed above with another split or group.")
    if earlier.labels != record.labels and not multi_label:
        raise ValueError(
            f"{record.path} is labelled {record.labels[0]!r} here and {earlier.labels[0]!r} above. "
            "If an image can have several labels, name the column `labels`."
        )
    return replace(record, labels=tuple(sorted({*earlier.labels, *record.labels})))
