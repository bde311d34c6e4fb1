"""What every source becomes: one record for each image file."""

from dataclasses import dataclass

__all__ = ["SPLITS", "Record"]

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
    """

    path: str
    labels: tuple[str, ...]
    split: str | None = None
    group: str | None = None
    digest: str = ""
