"""Tables in text files, as people and spreadsheets save them."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from keras_onn.data.listing import some

__all__ = [
    "LABEL_NAMES",
    "PATH_NAMES",
    "Table",
    "at_line",
    "find_header",
    "locate",
    "plain",
    "read_lines",
    "read_table",
]

# A column's names, as `plain` spells them.
PATH_NAMES = r"(file|image|img|photo|picture)(file|filename|name|path)?|(relative|full)?paths?"
LABEL_NAMES = r"(label|class|category)(name)?|classlabel|target"
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50


class Table(NamedTuple):
    """A file's header, the line that it is on, and by line the rows, each as wide as it."""

    path: Path
    line: int
    header: list[str]
    rows: dict[int, list[str]]

    def column(self, patterns: Mapping[str, str]) -> int | None:
        """The position of the one column whose name fits a pattern. The keys are their roles."""
        names, role = list(map(plain, self.header)), next(iter(patterns))
        # Beside a column with a role's own name, one with a synonym is just extra information.
        for pattern in ("|".join(patterns), "|".join(patterns.values())):
            found = [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]
            if len(found) > 1:
                raise ValueError(
                    f"{self.path}, line {self.line}: {some(self.header[i] for i in found)} could "
                    f"each be the {role}. Name just one `{role}`."
                )
            if found:
                return found[0]
        return None


def plain(name: str) -> str:
    """In lower case, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    """Makes the errors inside it name a file and a line."""
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {line}: {error}") from None


def read_lines(path: Path) -> list[str]:
    """A text file's lines, with their ends."""
    try:
        return io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None


def find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str] | None:
    """The index of the header, which a title may precede, and the delimiter that it uses."""
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in DELIMITERS:
            if is_header([plain(name) for name in line.split(delimiter)]):
                return index, delimiter
    return None


def read_table(path: Path, lines: Sequence[str], start: int, delimiter: str) -> Table:
    """The table whose header is `lines[start]`, without its empty rows."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    with at_line(path, start + 1):
        header = _cells(next(reader))
    rows = {}
    while (line := start + reader.line_num + 1) <= len(lines):
        with at_line(path, line):
            cells = _cells(next(reader))
            if len(cells) > len(header):
                raise ValueError(
                    f"{len(cells)} cells under {len(header)} headers. Name every column, and put "
                    "quotation marks round a cell that contains the delimiter."
                )
        if cells and cells != header:  # Joining two files repeats the header.
            rows[line] = cells + [""] * (len(header) - len(cells))
    return Table(path, start + 1, header, rows)


def locate(text: str, folder: Path) -> str:
    """The path that a cell names."""
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\|\w+://", text):
        kind = "a Windows drive" if PureWindowsPath(text).drive else "an address"
        raise ValueError(f"{text} names {kind}. Give a file's path relative to {folder}.")
    if "\\" in text and not (folder / text).exists():
        text = text.replace("\\", "/")
    return os.path.normpath(folder / text)


def _cells(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
