"""The feature store: what a frozen backbone sees in each window of each photo, kept on disk."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
from ml_dtypes import bfloat16
from PIL import Image
from threadpoolctl import threadpool_limits

from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import decode_image, image_size, pixels_in
from keras_onn.data.records import Record
from keras_onn.geometry import Size, ValueRange
from keras_onn.parallel import announced, batched, ordered_map, progress
from keras_onn.training.cluster import Cluster

__all__ = ["Reader", "Store", "key_of"]


def key_of(kind: str, *parts: object) -> str:
    return f"{kind}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:20]}"


class Reader(Protocol):
    """Turns a photo into the features of some windows."""

    @property
    def windows(self) -> dict[str, int]:
        """How many numbers each window has, by a key that covers the backbone too."""

    def least_size(self, size: Size) -> Size:
        """How large a photo of `size` must be decoded."""

    def read(
        self, record: Record, image: Image.Image, size: Size, keys: set[str]
    ) -> dict[str, np.ndarray]:
        """The features of at least those of its windows that are in `keys`."""


class Store:
    """Features by photo, backbone and window. None is computed twice, and no stale one is found.

    Entries are bfloat16: half of the disk, with float32's range.

    Args:
        folder: Where the store lives.
        engine: What runs the backbone, as for `Predictor`.
        cluster: The workers that share the reading.
        value_range: As for `read_image`.
    """

    def __init__(
        self,
        folder: Path,
        engine: str = "auto",
        cluster: Cluster | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        self.folder, self.engine, self.cluster = folder, engine, cluster or Cluster()
        self.value_range, self.path = value_range, folder / "features.db"

    def alone(self) -> "Store":
        """The same store, for work that the first worker does while the others wait."""
        return Store(self.folder, self.engine, None, self.value_range)

    def fill(self, records: Sequence[Record], readers: Sequence[Reader]) -> int:
        """Computes the missing windows, from one decoding of a photo, and returns their number."""
        if not records:
            return 0
        lengths = {key: length for reader in readers for key, length in reader.windows.items()}
        keys, ends = np.array(list(lengths)), np.cumsum(list(lengths.values()))
        distinct = list({record.digest: record for record in records}.values())
        with self._open() as database:

            def lacks(record: Record) -> np.ndarray:
                rows = database.execute("SELECT key FROM entries WHERE photo = ?", [record.digest])
                return ~np.isin(keys, [key for (key,) in rows])

            lacking = self.cluster.any(np.array([lacks(record) for record in distinct]))
            jobs = [job for job in zip(distinct, lacking, strict=True) if job[1].any()]

            def compute(job: tuple[int, tuple[Record, np.ndarray]]) -> np.ndarray:
                turn, (record, is_lacking) = job
                wanted, data = set(keys[is_lacking].tolist()), unchanged_bytes(record)
                # All readers decide, so that a window does not depend on which others are missing.
                size = image_size(data)
                found: dict[str, np.ndarray] = {}
                image = decode_image(
                    data, tuple(np.max([r.least_size(size) for r in readers], 0)), self.value_range
                )
                for reader in readers:
                    if rest := (wanted & reader.windows.keys()) - found.keys():
                        with self.cluster.device(turn):
                            found |= reader.read(record, image, size, rest)
                row = [np.ravel(found.get(key, np.zeros(n, "f4"))) for key, n in lengths.items()]
                return np.concatenate(row, dtype="float32")

            def compute_all(share: Sequence[tuple[Record, np.ndarray]]) -> Iterator[np.ndarray]:
                return ordered_map(compute, enumerate(share), lambda job: pixels_in(job[1][0].path))

            rows = self.cluster.map(compute_all, jobs)
            entries = (
                [
                    (record.digest, key, value.astype(bfloat16).tobytes())
                    for key, value, is_new in zip(lengths, np.split(row, ends), new, strict=False)
                    if is_new
                ]
                for row, (record, new) in zip(rows, jobs, strict=True)
            )
            with threadpool_limits(1):  # Each core is busy with a photo of its own.
                for batch in batched(
                    progress(
                        announced(entries, "Reading the photos", len(jobs)),
                        "Reading photos",
                        len(jobs),
                    ),
                    8,
                ):
                    with database:
                        for photo in batch:
                            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", photo)
        return int(lacking.sum())

    def read(self, records: Sequence[Record], keys: Sequence[str], length: int) -> np.ndarray:
        """`(records, keys, length)`, in bfloat16."""
        values = np.empty((len(records), len(keys), length), bfloat16)
        query = "SELECT value FROM entries WHERE photo = ? AND key = ?"
        with self._open() as database:
            for row, record in zip(values, records, strict=True):
                blobs = (database.execute(query, (record.digest, key)).fetchone() for key in keys)
                content = b"".join(blob for (blob,) in blobs)
                row[:] = np.frombuffer(content, bfloat16).reshape(row.shape)
        return values

    def remember(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """What `compute` gave the first worker when it was first asked for `key`."""
        with self._open() as database, database:
            found = database.execute(
                "SELECT value FROM entries WHERE photo = '' AND key = ?", [key]
            )
            (value,) = found.fetchone() or [b"" if self.cluster.rank else compute()]
            value = self.cluster.broadcast(value)
            database.execute("INSERT OR IGNORE INTO entries VALUES ('', ?, ?)", (key, value))
        return value

    def keep_only(self, kind: str, keys: Sequence[str]) -> None:
        """Frees the room of the other entries of this kind."""
        with self._open() as database, database:
            query = (
                f"DELETE FROM entries WHERE key LIKE ? AND key NOT IN ({','.join('?' * len(keys))})"
            )
            database.execute(query, [f"{kind}-%", *keys])

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path)) as database:
                database.execute("PRAGMA page_size = 16384")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS entries (photo, key, value, UNIQUE (photo, key))"
                )
                yield database
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot write the feature cache {self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self.path} is damaged ({error}). Delete it.") from error
