"""What the user says of a layout, and what the names of its files and folders say."""

import re
from pathlib import Path
from typing import NamedTuple

from keras_onn.data.listing import split_named

__all__ = ["Hints", "is_for_labels", "is_for_photos", "mentions_photos", "split_in", "split_of"]

_LABELS = re.compile(
    r"annotations?|labels?|groundtruths?|truths?|gt|meta(data)?|splits|lists|csvs?"
)
_PHOTOS = re.compile(r"images?|imgs?|photos|pics|pictures|jpe?gs?|pngs?|data(set)?")


class Hints(NamedTuple):
    """The folder of the photos, and the names of a table's columns, where the user gave them."""

    images: Path | None = None
    path_column: str | None = None
    label_column: str | None = None


def split_in(name: str) -> str | None:
    """The split that a name such as `train2017` or `b. Testing Set` mentions, if just one."""
    splits = set(filter(None, map(split_named, _words(name))))
    return splits.pop() if len(splits) == 1 else None


def split_of(file: Path) -> str | None:
    """The split that a label file is for, by its folder's name or its own."""
    return split_named(file.parent.name) or split_in(file.stem)


def is_for_labels(name: str) -> bool:
    """Whether a folder is named for label files, as `annotations` is."""
    return any(map(_LABELS.fullmatch, _words(name)))


def is_for_photos(name: str) -> bool:
    """Whether a folder is named for photos of any class, as `images` and `train2017` are."""
    words = _words(name)
    is_generic = all(_PHOTOS.fullmatch(word) or split_named(word) for word in words)
    return bool(words) and is_generic and not split_named(name)


def mentions_photos(name: str) -> bool:
    """Whether a folder's name, like `Original Images`, could be for photos of any class."""
    return any(map(is_for_photos, _words(name))) or is_for_photos(name)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
