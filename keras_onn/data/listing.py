"""What a source says it holds, before any image has been opened."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from keras_onn.data.records import Record

__all__ = ["Listing", "class_name", "count", "some", "split_named"]

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Listing(NamedTuple):
    """A source's records, and sentences about what was left out of them."""

    records: list[Record]
    notes: list[str]


def split_named(name: str) -> str | None:
    """Returns the split that one of its usual spellings stands for."""
    return _SPLIT_NAMES.get(name.strip().lower())


def class_name(text: str) -> str:
    """Gives one spelling to names that look the same: spaces, and macOS's form of accents."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))


def count(number: int, noun: str) -> str:
    """Words such as `1 photo` and `2,000 photos`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], limit: int = 5) -> str:
    """Lists the first few names, for a message."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(map(repr, ordered[:limit])) + rest
