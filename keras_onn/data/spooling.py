"""Writing streamed examples to files named by their content, so that all later code reads files."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_onn.data.checking import digest
from keras_onn.data.listing import Listing, count, some, split_named
from keras_onn.data.records import Record
from keras_onn.data.streams import Stream
from keras_onn.files import atomic
from keras_onn.parallel import ordered_map, progress

__all__ = ["spool_streams"]

_SCALE = "The dataset's pixels must be on a scale of 0 to 255, before any preprocessing"


def spool_streams(streams: Mapping[str | None, Stream], spool: Path, everything: bool) -> Listing:
    """Writes every split under `spool`, or only the first that can serve for evaluation."""
    splits = {name: split_named(str(name)) for name in streams}
    unknown = [str(name) for name in streams if splits[name] is None]
    records, notes = [], []
    if len(streams) > 1 and unknown:
        notes.append(f"Splits other than train, val and test were left out: {some(unknown)}.")
        splits = {name: split for name, split in splits.items() if split}
    for name in sorted(splits, key=lambda name: ["test", "val", "train", None].index(splits[name])):
        files = ordered_map(partial(_write, spool.resolve()), streams[name].examples())
        written = list(progress(files, f"Copying {name or 'the dataset'}"))
        labelled = [file for file in written if file]
        if labelled and all(faint for *_, faint in labelled):
            raise ValueError(f"{_SCALE}, but none is above 1. Multiply them by 255.")
        if withheld := len(written) - len(labelled):
            notes.append(f"Left out {count(withheld, 'image')} with the label -1, meaning unknown.")
        # Sorted, because a shuffled dataset comes in another order each time.
        records += [Record(path, labels, splits[name]) for path, labels, _ in sorted(labelled)]
        if records and not everything:
            break
    return Listing(records, notes)


def _write(
    spool: Path, example: tuple[Any, tuple[str, ...] | None]
) -> tuple[str, tuple[str, ...], bool] | None:
    """Returns the file, its labels, and whether its pixels seem to be on a scale of 0 to 1."""
    image, labels = example
    if labels is None:
        return None
    encoded = isinstance(image, bytes)
    data = image if encoded else _png(image)
    name = digest(data) + (".image" if encoded else ".png")
    path = spool / name[:2] / name
    if not path.exists():
        with atomic(path) as draft:
            draft.write_bytes(data)
    return str(path), labels, not encoded and image.dtype.kind == "f" and image.max() <= 1.001


def _png(image: Any) -> bytes:
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or np.atleast_3d(pixels).shape[2] > 4:
        raise ValueError(
            "An image must be encoded bytes, or pixels of shape (height, width, channels). "
            f"Received: shape {pixels.shape}"
        )
    low, high = pixels.min(), pixels.max()
    if not (low > -0.5 and high < 255.5):
        raise ValueError(f"{_SCALE}. Received: values from {low} to {high}")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels).astype(np.uint8)
    file = io.BytesIO()
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
