"""What a descent keeps on disk, so that it survives a kill."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_onn.files import atomic
from keras_onn.training.cluster import Cluster

__all__ = ["Checkpoint"]

Variables = Sequence[keras.Variable]


@dataclass(frozen=True)
class Checkpoint:
    """Two files, which every worker writes, and of which the first worker's count.

    Arrays pass one at a time, so that a large model is not held twice.

    Attributes:
        last: The losses so far, and all state after the last epoch.
        best: The weights at the lowest loss. They are written first, so `last` is never ahead.
    """

    last: Path
    best: Path
    cluster: Cluster

    @classmethod
    def of(cls, folder: Path, cluster: Cluster, inputs: object, start: keras.Model) -> "Checkpoint":
        """Named after all that decides a descent, so that no other one resumes from it."""
        key = hashlib.sha256(repr((keras.backend.backend(), inputs)).encode())
        for weight in start.weights:
            key.update(keras.ops.convert_to_numpy(weight).ravel())
        last, best = (folder / f"checkpoint-{key.hexdigest()[n : n + 24]}.npz" for n in (0, 24))
        return cls(last, best, cluster)

    def save(self, losses: Sequence[float], variables: Variables) -> None:
        _write(self.last, [losses, *variables])

    def resume(self, variables: Variables) -> list[float]:
        """Sets `variables`, and returns the losses. There are none if nothing was saved."""
        arrays = self._read(self.last)
        losses = next(arrays, np.empty(0)).tolist()
        if losses:
            _assign(variables, arrays)
        return losses

    def keep_best(self, weights: Variables) -> None:
        _write(self.best, weights)

    def restore_best(self, weights: Variables) -> None:
        _assign(weights, self._read(self.best))

    def even_out(self, variables: Variables) -> None:
        """Gives all workers the first one's state: each keeps its own BatchNorm statistics."""
        if self.cluster.workers > 1:
            np.savez(buffer := io.BytesIO(), *variables)
            _assign(variables, self._from_first(buffer.getvalue()))

    def _read(self, path: Path) -> Iterator[np.ndarray]:
        if self.cluster.workers > 1:
            yield from self._from_first(path.read_bytes() if path.exists() else b"")
        elif path.exists():
            with np.load(path) as arrays:
                yield from arrays.values()

    def _from_first(self, content: bytes) -> Iterator[np.ndarray]:
        if content := self.cluster.broadcast(content):
            yield from np.load(io.BytesIO(content)).values()


def _write(path: Path, arrays: Sequence[Any]) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, *arrays)


def _assign(variables: Variables, arrays: Iterator[np.ndarray]) -> None:
    for variable, value in zip(variables, arrays, strict=True):
        variable.assign(value)
