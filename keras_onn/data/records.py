"""What every source becomes: one record for each image file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

__all__ = ["SPLITS", "Box", "Record", "held_out"]

SPLITS = ("train", "val", "test")


class Box(NamedTuple):
    """Where a label shows: left, top, right and bottom, in the upright photo's pixels."""

    label: str
    x0: int
    y0: int
    x1: int
    y1: int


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
        boxes: Where its labels show, if the user has marked that.
    """

    path: str
    labels: tuple[str, ...]
    split: str | None = None
    group: str | None = None
    digest: str = ""
    original: str = ""
    boxes: tuple[Box, ...] = ()

    def relabelled(self, names: Mapping[str, str]) -> "Record":
        """With its labels and boxes renamed, less those that `names` lacks."""
        labels = tuple(sorted({names[label] for label in self.labels if label in names}))
        boxes = tuple(b._replace(label=names[b.label]) for b in self.boxes if b.label in names)
        return replace(self, labels=labels, boxes=boxes)


def held_out(records: Sequence[Record], among: Sequence[Record] | None = None) -> list[Record]:
    """The test records, or those `among` others, less any whose file also gets fitted."""
    fitted = {record.digest for record in records if record.split != "test"}
    return [
        record for record in (records if among is None else among) if record.digest not in fitted
    ]
