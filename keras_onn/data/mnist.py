"""MNIST as arrays, from a folder of IDX files or from TensorFlow Datasets."""

import gzip
import math
import os
import zlib
from pathlib import Path

import numpy as np

__all__ = ["load_mnist"]

PREFIXES = {"train": "train", "test": "t10k"}


def load_mnist(
    folder: str | os.PathLike[str] | None = None, split: str = "train"
) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 images, `(n, 28, 28, 1)`, and int64 labels.

    Args:
        folder: Holds the IDX files under their usual names, gzipped or not. Without it, TensorFlow
            Datasets supplies the data, and downloads it the first time.
        split: `"train"` or `"test"`.

    Example:
        >>> import struct, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     header = struct.pack(">4i", 0x803, 1, 28, 28)
        ...     _ = Path(folder, "t10k-images-idx3-ubyte").write_bytes(header + bytes(784))
        ...     _ = Path(folder, "t10k-labels-idx1-ubyte").write_bytes(
        ...         struct.pack(">2iB", 0x801, 1, 7)
        ...     )
        ...     images, labels = load_mnist(folder, "test")
        >>> images.shape, labels.tolist()
        ((1, 28, 28, 1), [7])
    """
    if split not in PREFIXES:
        raise ValueError(f"`split` must be one of {list(PREFIXES)}. Received: split={split!r}")
    if folder is None:
        import tensorflow_datasets as tfds

        return tfds.as_numpy(tfds.load("mnist", split=split, batch_size=-1, as_supervised=True))
    images = _read_idx(Path(folder), f"{PREFIXES[split]}-images-idx3-ubyte", rank=3)
    labels = _read_idx(Path(folder), f"{PREFIXES[split]}-labels-idx1-ubyte", rank=1)
    if len(images) != len(labels):
        raise ValueError(f"{folder} has {len(images)} {split} images but {len(labels)} labels")
    return images[..., None].copy(), labels.astype("int64")


def _read_idx(folder: Path, name: str, rank: int) -> np.ndarray:
    path = next((p for p in (folder / name, folder / f"{name}.gz") if p.is_file()), None)
    if path is None:
        raise ValueError(f"`folder` must hold {name} or {name}.gz. Received: folder={folder}")
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if path.suffix == ".gz" else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from error
    start = 4 + 4 * rank
    shape = [int.from_bytes(data[i : i + 4], "big") for i in range(4, start, 4)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != start + math.prod(shape):
        raise ValueError(f"{path} is not a whole IDX file of bytes with {rank} axes")
    return np.frombuffer(data, "uint8", offset=start).reshape(shape)
