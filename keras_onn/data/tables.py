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
    "DELIMITERS",
    "HEADER_WITHIN",
    "LABELS_NAMES",
    "LABEL_NAMES",
    "PATH_NAMES",
    "Rows",
    "Table",
    "at_line",
    "find_header",
    "locate",
    "plain",
    "read_lines",
    "split_rows",
]

# A column's names, as `plain` spells them.
PATH_NAMES = r"(file|image|img|photo|picture)(file|filename|name|path)?|(relative|full)?paths?"
LABEL_NAMES = r"(label|class|category)(name)?|classlabel|target"
LABELS_NAMES = r"labels|classes|categories|tags"
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50

Rows = dict[int, list[str]]  # The cells of each row that has any, by its line.


class Table(NamedTuple):
    """A file's header, and its rows, each as wide as the header.

    Attributes:
        line: Where the header is, or 0 if the file has none of its own.
        lists: The columns whose cells were lists, now joined by `;`.
    """

    path: Path
    line: int
    header: list[str]
    rows: Rows
    lists: frozenset[str] = frozenset()

    @classmethod
    def of(cls, path: Path, rows: Rows) -> "Table":
        """The table whose header is the first of `rows`."""
        start, header = next(iter(rows.items()))
        for line, cells in rows.items():
            if len(cells) > len(header):
                raise ValueError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} headers. Name "
                    "every column, and put quotation marks round a cell that contains the "
                    "delimiter."
                )
        body = {
            line: cells + [""] * (len(header) - len(cells))
            for line, cells in rows.items()
            if cells != header  # Joining two files repeats it.
        }
        return cls(path, start, header, body)

    def column(self, patterns: Mapping[str, str], option: str = "") -> int | None:
        """The position of the one column with a fitting name.

        Args:
            patterns: For each of the names that we use, its synonyms.
            option: The flag that chooses among several.
        """
        names, role = list(map(plain, self.header)), next(iter(patterns))
        # Beside a column with a role's own name, one with a synonym is just extra information.
        for pattern in ("|".join(patterns), "|".join(patterns.values())):
            found = [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]
            if len(found) > 1:
                raise ValueError(
                    f"{self.path}, line {self.line}: {some(self.header[i] for i in found)} could "
                    f"each be the {role}. Name just one `{role}`{option and f', or give {option}'}."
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


def split_rows(path: Path, lines: Sequence[str], start: int, delimiter: str) -> Rows:
    """The rows from `lines[start]` on."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    while (line := start + reader.line_num + 1) <= len(lines):
        with at_line(path, line):
            if cells := _cells(next(reader)):
                rows[line] = cells
    return rows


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
