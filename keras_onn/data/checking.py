"""Opening every listed file once, to find the unreadable and the identical ones."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_onn.data.depth import Samples
from keras_onn.data.images import UnreadableImage, image_size, inspect_image
from keras_onn.data.records import Record
from keras_onn.geometry import Size, ValueRange
from keras_onn.parallel import ordered_map, progress

__all__ = ["ChangedPhoto", "Checked", "check", "digest", "unchanged_bytes"]


class Checked(NamedTuple):
    """The readable records, the others with their causes, and by digest what they hold."""

    records: list[Record]
    failures: list[tuple[Record, str]]
    sizes: dict[str, Size]
    samples: dict[str, Samples]  # Of those with more than 8 bits.

    def within(self, value_range: ValueRange | None) -> "Checked":
        """With the records that `value_range` would not show among the failures."""
        causes = {key: samples.misfit(value_range) for key, samples in self.samples.items()}
        misfits = [(r, cause) for r in self.records if (cause := causes.get(r.digest))]
        records = [record for record in self.records if not causes.get(record.digest)]
        return self._replace(records=records, failures=self.failures + misfits)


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
    checked = Checked([], [], {}, {})
    outcomes = progress(ordered_map(_inspect, records), "Checking images", len(records))
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, str):
            checked.failures.append((record, outcome))
            continue
        key, checked.sizes[key], samples = outcome
        checked.records.append(replace(record, digest=key))
        checked.samples.update({key: samples} if samples else {})
    return checked


def _inspect(record: Record) -> tuple[str, Size, Samples | None] | str:
    """A file's digest, size and deep samples, or why it cannot be read."""
    try:
        image_size(record.path)  # First, as this applies the limit on bytes.
        data = Path(record.path).read_bytes()
        return digest(data), image_size(data), inspect_image(data)
    except UnreadableImage as error:
        return error.reason
    except OSError as error:  # It went away just now.
        return str(error.strerror).lower()
