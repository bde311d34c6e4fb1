"""From any source to checked records with splits."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keras_onn.data.boxes import with_boxes
from keras_onn.data.checking import Checked, check
from keras_onn.data.depth import find_range
from keras_onn.data.layouts import Hints, read_source
from keras_onn.data.listing import Listing, count, one_spelling, some, split_named
from keras_onn.data.records import SPLITS, Record
from keras_onn.data.splitting import hold_out
from keras_onn.data.spooling import spool_streams
from keras_onn.data.streams import dataset_streams
from keras_onn.files import StrPath
from keras_onn.geometry import FULL_RANGE, Size, ValueRange

__all__ = ["Collection", "collect"]

_MAX_UNREADABLE = 0.2


@dataclass(frozen=True)
class Collection:
    """A source's readable images, each with a split.

    Attributes:
        records: One for each readable file, with its absolute path, digest and split.
        class_names: The classes of the `train` split, sorted; for evaluation, of the records.
        multi_label: Whether an image can have several labels, or none.
        skipped: The path of each unreadable file, and the cause.
        notes: Sentences about anything else that the user should know.
        sizes: Each image's upright height and width, by its digest.
        has_own_validation: Whether the source brought the `val` split.
        value_range: What is black and white in files of more than 8 bits, if there are any.
        seed: Of the splits and folds that we make, and of training.
        strangers: The `val` and `test` images of a single-label source whose class `train` lacks.
            They are not among the `records`.
        reading: The one of the `notes` that says how the source was read, if that is not plain.
    """

    records: list[Record]
    class_names: list[str]
    multi_label: bool
    skipped: list[tuple[str, str]]
    notes: list[str]
    sizes: dict[str, Size]
    has_own_validation: bool = False
    value_range: ValueRange | None = None
    seed: int = 0
    strangers: list[Record] = field(default_factory=list)
    reading: str = ""

    @property
    def strangers_note(self) -> str:
        """What to tell the user if the strangers are left out. Empty if there are none."""
        if not self.strangers:
            return ""
        return _unseen_note(_classes(self.strangers), count(len(self.strangers), "image"))

    @property
    def base_side(self) -> int:
        """The default side of the finest view: the median short side, held within 448 to 1068."""
        return min(max(statistics.median_low(map(min, self.sizes.values())), 448), 1068)

    def as_given(self, is_folded: bool) -> list[Record]:
        """The records, less our own validation split if folds take its place."""
        return [
            replace(r, split="train") if is_folded and r.split == "val" else r for r in self.records
        ]

    def with_records(self, records: list[Record]) -> "Collection":
        """With other records, and our own validation split drawn again to suit them."""
        other = replace(self, records=records)
        if self.has_own_validation:
            return other
        divided = _with_validation(other.as_given(is_folded=True), self.seed, "the data")
        return replace(other, records=divided)

    def split(self, name: str) -> list[Record]:
        """Returns the records of `train`, `val` or `test`; there may be none."""
        split = split_named(name)
        if split is None:
            raise ValueError(f"`split` must be one of {SPLITS}. Received: {name!r}")
        return [record for record in self.records if record.split == split]


def collect(
    source: Any,
    spool: Path,
    *,
    seed: int = 0,
    for_training: bool = True,
    value_range: ValueRange | None = None,
    class_names: Sequence[str] = (),
    boxes: StrPath | None = None,
    images: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> Collection:
    """Lists a source's images, checks each, and settles the splits.

    Args:
        source: A folder, a label file, `"tfds:NAME"`, a `tf.data.Dataset` of `(image, label)`,
            or a dict of such datasets by split.
        spool: Where the images of a source that has no files of its own are written.
        seed: Seeds the validation split, which is made if the source has none.
        for_training: If false, only the data to evaluate on is returned: the test split, or else
            the validation split, or else everything, marked `test`.
        value_range, class_names: For evaluation, the model's.
        boxes: A CSV file of `path,label,x0,y0,x1,y1`, for any share of the images.
        images, path_column, label_column: As for `load`.

    Raises:
        ValueError: If the source is malformed, or too little of it is usable.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the dataset"
    folder = None if images is None else Path(images).expanduser().resolve()
    hints = Hints(folder, path_column, label_column)
    records, notes, reading = _list(source, spool, for_training, hints)
    if not records:
        raise ValueError(" ".join([f"There are no labelled images in {name}.", *notes]))
    notes = [reading, *notes] if reading else notes
    records = one_spelling(records, class_names, notes)
    if boxes is not None:
        roots = [_folder_of(source), *filter(None, [folder])]
        records = with_boxes(records, Path(boxes).expanduser(), roots, notes)
    multi_label = any(len(record.labels) != 1 for record in records)
    records = (
        _for_training(records, multi_label, name) if for_training else _for_evaluation(records)
    )
    checked = check(records)
    if for_training:
        value_range = _value_range(checked, name, notes)
    checked = checked.within(value_range)
    _refuse_if_misleading(checked, name, for_training)
    records, has_own = checked.records, True
    strangers: list[Record] = []
    if for_training:
        records, strangers = _without_unseen_classes(records, multi_label, notes)
        notes += _overlaps(records)
        if not (has_own := any(record.split == "val" for record in records)):
            records = _with_validation(records, seed, name)
    skipped = [(record.path, reason) for record, reason in checked.failures]
    classes = sorted(_classes(records))
    return Collection(
        records,
        classes,
        multi_label,
        skipped,
        notes,
        checked.sizes,
        has_own,
        value_range,
        seed,
        strangers,
        reading,
    )


def _list(source: Any, spool: Path, for_training: bool, hints: Hints) -> Listing:
    if _is_path(source):
        path = Path(source).expanduser()
        if not (source and path.exists()):
            raise FileNotFoundError(f"There is no folder or manifest at {os.fspath(source)!r}.")
        return read_source(path, hints)
    if any(hints):
        raise ValueError("--images, --path-column and --label-column are for a label file.")
    if not isinstance(source, str):
        return spool_streams(dataset_streams(source), spool, for_training)
    from keras_onn.data.tfds import tfds_streams  # Importing TFDS takes seconds.

    return spool_streams(tfds_streams(source.removeprefix("tfds:")), spool, for_training)


def _is_path(source: Any) -> bool:
    return (
        not source.startswith("tfds:")
        if isinstance(source, str)
        else isinstance(source, os.PathLike)
    )


def _folder_of(source: Any) -> Path:
    if not _is_path(source):
        raise ValueError("Boxes name image files, so the data must be a folder or a label file.")
    path = Path(source).expanduser()
    return (path if path.is_dir() else path.parent).resolve()


def _classes(records: list[Record], split: str | None = None) -> set[str]:
    return {label for r in records if split in (None, r.split) for label in r.labels}


def _for_training(records: list[Record], multi_label: bool, name: str) -> list[Record]:
    records = [record if record.split else replace(record, split="train") for record in records]
    kinds = {record.labels for record in records if record.split == "train"}
    if not kinds:
        splits = some({str(record.split) for record in records})
        raise ValueError(f"There is no train split with labelled images in {name}, only {splits}.")
    if multi_label and len(kinds) == 1:
        found = some(kinds.pop()) or "no label"
        raise ValueError(f"There is nothing to learn: every training image in {name} has {found}.")
    return records


def _for_evaluation(records: list[Record]) -> list[Record]:
    for split in ("test", "val"):
        if chosen := [record for record in records if record.split == split]:
            return chosen
    return [replace(record, split="test") for record in records]


def _value_range(checked: Checked, name: str, notes: list[str]) -> ValueRange | None:
    deep = [record for record in checked.records if record.digest in checked.samples]
    deep = [record for record in deep if record.split != "test"] or deep
    kinds = {checked.samples[record.digest].is_16_bit: record.path for record in deep}
    if len(kinds) > 1:
        raise ValueError(
            f"{name} mixes 16-bit images, such as {kinds[True]}, with signed or 32-bit ones, such "
            f"as {kinds[False]}. They share no range, so save them all in one way."
        )
    found = find_range([checked.samples[record.digest] for record in deep])
    if found not in (None, FULL_RANGE):
        notes.append("In files of more than 8 bits, {:g} is black and {:g} white.".format(*found))
    return found


def _refuse_if_misleading(checked: Checked, name: str, for_training: bool) -> None:
    records, failures = checked.records, checked.failures
    total = len(records) + len(failures)
    lost = _classes([record for record, _ in failures], "train") - _classes(records, "train")
    if not records or (for_training and len(failures) > _MAX_UNREADABLE * total):
        problem = f"{len(failures):,} of {count(total, 'image')} in {name} cannot be read"
    elif lost:
        problem = f"No training image of {some(lost)} in {name} can be read"
        failures = [failure for failure in failures if lost.intersection(failure[0].labels)]
    else:
        return
    examples = "".join(f"\n  {record.path}: {reason}" for record, reason in failures[:5])
    raise ValueError(f"{problem}. Repair or remove them, starting with:{examples}")


def _without_unseen_classes(
    records: list[Record], multi_label: bool, notes: list[str]
) -> tuple[list[Record], list[Record]]:
    """The records with only the classes of `train`, and the strangers."""
    unseen = _classes(records) - _classes(records, "train")
    affected = [record for record in records if not unseen.isdisjoint(record.labels)]
    if not (multi_label and unseen):
        return [record for record in records if unseen.isdisjoint(record.labels)], affected
    notes.append(_unseen_note(unseen, f"labels on {count(len(affected), 'image')}"))
    kept = {name: name for name in _classes(records) - unseen}
    return [record.relabelled(kept) for record in records], []


def _unseen_note(unseen: set[str], lost: str) -> str:
    return f"Left out classes that training never sees, with their {lost}: {some(unseen)}."


def _overlaps(records: list[Record]) -> list[str]:
    """Sentences about the leaks and contradictions in the user's own splits and labels."""
    notes = []
    if leaks := _disagreeing(records, lambda r: r.digest, lambda r: r.split):
        notes.append(
            f"Found {count(len(leaks), 'image')} with an identical file in another split, which "
            f"makes held-out scores optimistic; for example {leaks[0][0]} and {leaks[0][1]}."
        )
    if leaks := _disagreeing(records, lambda r: r.group, lambda r: r.split):
        notes.append(
            f"Found {count(len(leaks), 'group')} in more than one split, which makes held-out "
            f"scores optimistic; for example {leaks[0][0]} and {leaks[0][1]}."
        )
    if clashes := _disagreeing(records, lambda r: r.digest, lambda r: r.labels):
        notes.append(
            f"Found {count(len(clashes), 'image')} with an identical file that is labelled "
            f"differently; for example {clashes[0][0]} and {clashes[0][1]}."
        )
    return notes


def _disagreeing(
    records: list[Record], key: Callable[[Record], str | None], value: Callable[[Record], object]
) -> list[tuple[str, str]]:
    """Two paths for each key whose records do not all have the same value."""
    first: dict[str, Record] = {}
    pairs = {}
    for record in records:
        if (shared := key(record)) and value(first.setdefault(shared, record)) != value(record):
            pairs[shared] = first[shared].path, record.path
    return list(pairs.values())


def _with_validation(records: list[Record], seed: int, name: str) -> list[Record]:
    divided = hold_out([record for record in records if record.split == "train"], seed)
    if not any(record.split == "val" for record in divided):
        raise ValueError(
            f"No image in {name} can be spared for validation: some class needs at least two "
            "images that are neither copies nor in the same group."
        )
    return divided + [record for record in records if record.split == "test"]
