"""CSV manifests, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from keras_onn.data.listing import Listing, class_name, some, split_named
from keras_onn.data.records import Record

__all__ = ["read_manifest"]

# Each column's names, in lower case and without spaces or punctuation.
_COLUMNS = {
    "path": r"(file|image|img|photo|picture)(file|filename|name|path)?|(relative|full)?paths?",
    "label": r"(label|class|category)(name)?|classlabel|target",
    "labels": r"labels|classes|categories|tags",
    "split": r"split|set|subset|partition",
    "group": r"group(id|name)?",
}
_HEADER_WITHIN = 50


def read_manifest(path: Path) -> Listing:
    """Lists the images that a CSV file names.

    It needs a `path` column and either `label` (one class) or `labels` (any number, separated by
    `;` or `|`). `split` and `group` are optional.

    Raises:
        ValueError: If the file is malformed or ambiguous; the message names the line.
    """
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    start, delimiter = _find_header(lines, path)
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    folder = path.parent.resolve()
    records: dict[str, Record] = {}
    line = start + 1
    try:
        header = _cells(next(rows))
        columns = _columns(header)
        line += 1
        for cells in map(_cells, rows):
            if cells and cells != header:  # Joining two files repeats the header.
                record = _record(_named(cells, columns, len(header)), folder)
                earlier = records.get(record.path, record)
                records[record.path] = _merged(earlier, record, "labels" in columns)
            line = start + rows.line_num + 1
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {line}: {error}") from None
    listed = [records[name] for name in sorted(records)]
    return Listing(listed, [])


def _cells(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _roles(header: list[str]) -> dict[str, list[int]]:
    """The positions of the columns that could play each role."""
    roles = defaultdict(list)
    for position, name in enumerate(header):
        for role, pattern in _COLUMNS.items():
            if re.fullmatch(pattern, _plain(name)):
                roles[role].append(position)
    return dict(roles)


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The header's line, which a title may precede, and the delimiter that it uses."""
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t|":
            roles = _roles(line.split(delimiter))
            if "path" in roles and roles.keys() & {"label", "labels"}:
                return index, delimiter
    raise ValueError(
        f"{path} has no header row with a `path` column and a `label` or `labels` column, "
        "separated by commas, semicolons or tabs."
    )


def _columns(header: list[str]) -> dict[str, int]:
    roles = _roles(header)
    # Beside a column with the role's own name, one with a synonym is just extra information.
    exact = {role: [i for i in roles[role] if _plain(header[i]) == role] for role in roles}
    columns: dict[str, int] = {}
    for rivals in (["path"], ["label", "labels"], ["split"], ["group"]):
        found = [(role, i) for role in rivals for i in exact.get(role, [])]
        found = found or [(role, i) for role in rivals for i in roles.get(role, [])]
        if len(found) > 1:
            names = some(header[i] for _, i in found)
            raise ValueError(f"{names} could each be the {rivals[0]}. Name just one `{rivals[0]}`.")
        columns.update(found)
    if "path" not in columns or not columns.keys() & {"label", "labels"}:
        raise ValueError("the header's quotation marks hide its `path` or `label` column.")
    return columns


def _named(cells: list[str], columns: dict[str, int], width: int) -> dict[str, str]:
    if len(cells) > width:
        raise ValueError(
            f"{len(cells)} cells under {width} headers. Name every column, and put quotation "
            "marks round a cell that contains the delimiter."
        )
    row = {role: cells[i] if i < len(cells) else "" for role, i in columns.items()}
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
    return Record(_locate(row["path"], folder), labels, split, row.get("group") or None)


def _locate(text: str, folder: Path) -> str:
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\|\w+://", text):
        kind = "a Windows drive" if PureWindowsPath(text).drive else "an address"
        raise ValueError(f"{text} names {kind}. Give a file's path relative to the manifest.")
    if "\\" in text and not (folder / text).exists():
        text = text.replace("\\", "/")
    return os.path.normpath(folder / text)


def _merged(earlier: Record, record: Record, multi_label: bool) -> Record:
    if (earlier.split, earlier.group) != (record.split, record.group):
        raise ValueError(f"{record.path} is listed above with another split or group.")
    if earlier.labels != record.labels and not multi_label:
        raise ValueError(
            f"{record.path} is labelled {record.labels[0]!r} here and {earlier.labels[0]!r} above. "
            "If an image can have several labels, name the column `labels`."
        )
    return replace(record, labels=tuple(sorted({*earlier.labels, *record.labels})))
