"""What every source becomes: one record for each image file."""

from collections.abc import Sequence
from dataclasses import dataclass

__all__ = ["SPLITS", "Record", "held_out"]

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled image file.

    Attributes:
        path: Where the file is.
        labels: Its class; or, in a multi-label source, any number of classes.
        split: One of `SPLITS`, or `None` until one is assigned.
        group: Records of one group never straddle a split that we make.
        digest: A hash of the file's bytes, once the file has been checked.
        original: One digest for it and all its near copies, once they have been sought.
    """

    path: str
    labels: tuple[str, ...]
    split: str | None = None
    group: str | None = None
    digest: str = ""
    original: str = ""


def held_out(records: Sequence[Record], among: Sequence[Record] | None = None) -> list[Record]:
    """The test records, or those `among` others, less any whose file also gets fitted."""
    fitted = {record.digest for record in records if record.split != "test"}
    return [
        record for record in (records if among is None else among) if record.digest not in fitted
    ]
