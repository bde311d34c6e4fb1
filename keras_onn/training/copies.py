"""Keeping near copies on one side of our folds, and telling of those that cross the user's."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from keras import ops

from keras_onn.data.collection import Collection
from keras_onn.data.listing import count
from keras_onn.data.records import SPLITS
from keras_onn.estimators.copies import near_copies
from keras_onn.layers.linear_unifier import normalize
from keras_onn.training.view_features import ViewFeatures

__all__ = ["with_copies_marked"]

WIDTH = 128  # Random directions, which keep distances to within 6%.


def with_copies_marked(data: Collection, centred: ViewFeatures) -> Collection:
    """`data` with each record's `original`, from the whole image and centre crops of `centred`."""
    records = sorted({r.digest: r for r in data.records}.values(), key=lambda r: r.digest)
    centred.store.fill(records, [centred])
    # The whole image shows the border that a shift leaves, so it counts only if it is alone.
    views = range(len(centred.keys))[1:] or [0]
    shape = len(views) * centred.model.backbone.width, WIDTH
    directions = np.random.default_rng(0).standard_normal(shape, "float32")
    parts = (ops.convert_to_numpy(normalize(batch)) for _, batch in centred.batches(records, views))
    features = np.concatenate([part.reshape(len(part), -1) @ directions for part in parts])
    labels = np.array([record.labels[0] if not data.multi_label else "" for record in records])
    first: dict[int, str] = {}
    originals = {
        record.digest: first.setdefault(number, record.digest)
        for record, number in zip(records, near_copies(features, labels).tolist(), strict=True)
    }
    marked = data.with_records([replace(r, original=originals[r.digest]) for r in data.records])

    families = defaultdict(list)
    for record in marked.as_given(is_folded=not data.has_own_validation):
        families[record.original].append(record)
    if extra := len(records) - len(first):
        marked.notes.append(
            f"Found {count(extra, 'near copy', 'near copies')}, such as burst shots. Each stays "
            "with its like in the folds that we make."
        )
    crossing = [
        (record, earlier)
        for family in families.values()
        for earlier in [min(family, key=lambda record: SPLITS.index(str(record.split)))]
        for record in family
        if record.split != earlier.split and record.digest != earlier.digest
    ]
    if crossing:
        marked.notes.append(
            f"Found {count(len(crossing), 'held-out image')} with a near copy across your splits, "
            f"which makes held-out scores optimistic; for example {crossing[0][0].path} and "
            f"{crossing[0][1].path}."
        )
    return marked
