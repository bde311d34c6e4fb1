"""Making a validation split that stays put as the data grows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from keras_onn.data.records import Record

__all__ = ["bundle_numbers", "hold_out"]

_SHARE = 0.2


def hold_out(records: list[Record], seed: int) -> list[Record]:
    """Moves about a fifth of each class from `train` to `val`.

    A group, or a set of copies, moves as a whole, and no class leaves `train` altogether.
    The order of choice comes from hashes of the content, so that a renamed file changes nothing
    and a new one displaces at most one other.
    """
    bundles = _bundles(records, seed)
    members = defaultdict(list)
    left = Counter(label for record in records for label in _strata(record))
    targets = {label: max(1, round(_SHARE * total)) for label, total in left.items()}
    for bundle in bundles:
        for label in {label for index in bundle for label in _strata(records[index])}:
            members[label].append(bundle)
    taken: Counter[str] = Counter()
    moved: set[int] = set()
    # Rare classes go first, while they still have a choice.
    for label in sorted(left, key=lambda label: (left[label], label)):
        for bundle in members[label]:
            missing = targets[label] - taken[label]
            if missing <= 0:
                break
            sizes = Counter(label for index in bundle for label in _strata(records[index]))
            overshoots = taken[label] and sizes[label] >= 2 * missing
            if bundle[0] in moved or overshoots or any(left[c] == sizes[c] for c in sizes):
                continue
            moved.update(bundle)
            taken.update(sizes)
            left.subtract(sizes)
    return [replace(r, split="val") if i in moved else r for i, r in enumerate(records)]


def bundle_numbers(records: Sequence[Record], by_group: bool = True) -> np.ndarray:
    """A number for each record, shared by those that must stay on one side of a split."""
    numbers = np.zeros(len(records), int)
    plain = [record if by_group else replace(record, group=None) for record in records]
    for number, bundle in enumerate(_bundles(plain, 0)):
        numbers[bundle] = number
    return numbers


def _strata(record: Record) -> tuple[str, ...]:
    return record.labels or ("",)  # Photos that show nothing are shared out like a class.


def _bundles(records: list[Record], seed: int) -> list[list[int]]:
    """The indices of records that must stay together, in a seeded order."""
    records = [replace(record, digest=record.original or record.digest) for record in records]
    groups = DisjointSet(sorted({record.group for record in records if record.group}))
    group_of: dict[str, str] = {}
    for record in records:
        if record.group:
            groups.merge(record.group, group_of.setdefault(record.digest, record.group))
    name_of = {group: min(linked) for linked in groups.subsets() for group in linked}
    bundles = defaultdict(list)
    for index, record in enumerate(records):
        name = name_of[group_of[record.digest]] if record.digest in group_of else record.digest
        bundles[hashlib.sha256(f"{seed}:{name}".encode()).digest()].append(index)
    return [bundles[key] for key in sorted(bundles)]
