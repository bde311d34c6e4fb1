"""What a source says it holds, before any image has been opened."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from keras_onn.data.records import Record

__all__ = [
    "Listing",
    "as_normal_or_anomalies",
    "class_name",
    "count",
    "one_spelling",
    "some",
    "sounds_normal",
    "split_named",
]

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NORMAL_NAMES = re.compile(
    r"ok|okay|good|normal|nominal|sound|healthy|pass|passed|clean|intact|undamaged|flawless|none"
    r"|nothing|negative|background|defectfree|(no|non|not|without)(defects?|defective|findings?)"
)


class Listing(NamedTuple):
    """A source's records, sentences about what was left out, and one on how it was read."""

    records: list[Record]
    notes: list[str]
    reading: str = ""


def split_named(name: str) -> str | None:
    """Returns the split that one of its usual spellings stands for."""
    return _SPLIT_NAMES.get(name.strip().lower())


def sounds_normal(name: str) -> bool:
    """Whether a class has one of the usual names for "nothing found"."""
    return bool(_NORMAL_NAMES.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def as_normal_or_anomalies(
    records: list[Record], known: Sequence[str], normal: str, notes: list[str]
) -> list[Record]:
    """Reads an unknown class as `normal` if it has such a name. The others stay, as anomalies."""
    unknown = {record.labels[0] for record in records}.difference(known)
    if sound := set(filter(sounds_normal, unknown)):
        notes.append(f"Read {some(sound)} as the normal class, {normal!r}.")
    if unknown - sound:
        notes.append(
            "Classes that training never saw count as anomalies, for which any alarm is right: "
            f"{some(unknown - sound)}."
        )
    return [replace(r, labels=(normal,)) if r.labels[0] in sound else r for r in records]


def class_name(text: str) -> str:
    """Gives one spelling to names that look the same: spaces, and macOS's form of accents."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))


def one_spelling(records: list[Record], known: Sequence[str], notes: list[str]) -> list[Record]:
    """Joins classes that differ only in letter case, under a `known` or the commonest spelling.

    Single letters stay apart: there the case is what tells them apart.
    """

    def key(name: str) -> str:
        return name.casefold() if len(name) > 1 else name

    examples = {label: record.path for record in records for label in record.labels}
    for label, path in examples.items():
        if re.search("[\ud800-\udfff]", label):
            raise ValueError(f"The class of {path!a} has a name that is not UTF-8. Rename it.")
    sizes = Counter(label for record in records for label in record.labels)
    chosen = {key(name): name for name in [*sorted(sizes, key=lambda n: (sizes[n], n)), *known]}
    spelt = {name: name if name in known else chosen[key(name)] for name in sizes}
    if changed := [f"{name!r} as {spelt[name]!r}" for name in sorted(sizes) if spelt[name] != name]:
        notes.append(f"Letter case makes no other class, so we read {', '.join(changed[:5])}.")
    return [record.relabelled(spelt) for record in records]


def count(number: int, noun: str, plural: str = "") -> str:
    """Words such as `1 photo` and `2,000 photos`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: Iterable[str], limit: int = 5) -> str:
    """Lists the first few names, for a message."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(map(repr, ordered[:limit])) + rest
