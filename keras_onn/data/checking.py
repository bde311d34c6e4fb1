"""Opening every listed file once, to find the unreadable and the identical ones."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_onn.data.images import UnreadableImage, image_size, read_image
from keras_onn.data.records import Record
from keras_onn.geometry import Size
from keras_onn.parallel import ordered_map, progress

__all__ = ["ChangedPhoto", "Checked", "check", "digest", "unchanged_bytes"]


class Checked(NamedTuple):
    """The readable records, the others with their causes, and the sizes by digest."""

    records: list[Record]
    failures: list[tuple[Record, str]]
    sizes: dict[str, Size]


class ChangedPhoto(ValueError):
    """A file that is no longer the one that was checked."""


def digest(data: bytes) -> str:
    """Returns 128 bits of the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


def unchanged_bytes(record: Record) -> bytes:
    """The file's content. Nothing may be stored or scored under the digest of other bytes."""
    try:
        data = Path(record.path).read_bytes()
    except OSError as error:
        raise ChangedPhoto(f"{record.path} can no longer be read ({error.strerror}).") from error
    if digest(data) != record.digest:
        raise ChangedPhoto(f"{record.path} changed after it was checked.")
    return data


def check(records: list[Record]) -> Checked:
    """Decodes and hashes each record's file."""
    readable, failures, sizes = [], [], {}
    outcomes = progress(ordered_map(_inspect, records), "Checking images", len(records))
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, str):
            failures.append((record, outcome))
        else:
            readable.append(replace(record, digest=outcome[0]))
            sizes[outcome[0]] = outcome[1]
    return Checked(readable, failures, sizes)


def _inspect(record: Record) -> tuple[str, Size] | str:
    """A file's digest and size, or why it cannot be read."""
    try:
        height, width = image_size(record.path)  # First, as this applies the limit on bytes.
        data = Path(record.path).read_bytes()
        # An eighth of the size is a JPEG's cheapest decoding, and still reads the whole file.
        small = data.startswith(b"\xff\xd8") and min(height, width) >= 8
        read_image(data, (height // 8, width // 8) if small else None)
    except UnreadableImage as error:
        return error.reason
    return digest(data), (height, width)
