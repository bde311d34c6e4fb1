"""The feature cache: what the frozen backbone sees in each view of each image, kept on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.data.views import cut_view
from keras_onn.inference.engine import open_engine
from keras_onn.models import ONN
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.training.cluster import Cluster

__all__ = ["Features"]

BATCH_VIEWS = 2048  # How many views' features are in memory at once.


class Features:
    """One model's features for any records. Missing ones are computed by `add`.

    An entry's key covers the file's bytes, the backbone and the views, so a stale one is never
    found. Entries are bfloat16: half of the disk, with float32's range.

    Args:
        model: Gives the backbone and the views.
        folder: Where the cache lives.
    """

    def __init__(self, model: ONN, folder: Path) -> None:
        self.model = model
        self.with_maps = with_maps = model.is_grid  # They teach a grid model where to look.
        recipe = (model.backbone.fingerprint(), model.geometry.base_size, model.boxes, with_maps)
        self.path = folder / f"features-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:24]}.db"

    def add(
        self, records: Sequence[Record], engine: str = "auto", cluster: Cluster | None = None
    ) -> int:
        """Computes the entries that are missing, and returns how many that was."""
        cluster = cluster or Cluster()
        with self._open() as database:
            known = {digest for (digest,) in database.execute("SELECT digest FROM features")}
            distinct = list({record.digest: record for record in records}.values())
            needed = cluster.any(np.array([record.digest not in known for record in distinct]))
            missing = [record for record, need in zip(distinct, needed, strict=True) if need]
            if not missing:
                return 0
            geometry, boxes = self.model.geometry, self.model.boxes
            read = open_engine(self.model.backbone, engine)

            def compute(job: tuple[int, Record]) -> np.ndarray:
                image = read_image(job[1].path, geometry.base_size)
                crops = [cut_view(image, geometry.crop_size, box) for box in boxes]
                with cluster.device(job[0]):
                    vectors, maps = read(crops)
                return np.append(vectors, maps[0] if self.with_maps else []).astype("float32")

            rows = cluster.map(lambda jobs: ordered_map(compute, enumerate(jobs)), missing)
            done = zip(missing, progress(rows, "Reading views", len(missing)), strict=True)
            for batch in batched(done, 32):
                entries = [(r.digest, row.astype(bfloat16).tobytes()) for r, row in batch]
                with database:
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)
        return len(missing)

    def read(self, records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
        """`(records, views, width)` features, and each record's feature map, flat, if kept."""
        with self._open() as database:
            query = "SELECT value FROM features WHERE digest = ?"
            blobs = [database.execute(query, (record.digest,)).fetchone()[0] for record in records]
        rows = np.frombuffer(b"".join(blobs), bfloat16).reshape(len(records), -1)
        views, width = len(self.model.boxes), self.model.backbone.width
        vectors = rows[:, : views * width].astype("float32").reshape(-1, views, width)
        return vectors, rows[:, views * width :].copy()

    def batches(self, records: Sequence[Record]) -> Iterator[tuple[slice, np.ndarray]]:
        """The records' features a part at a time, each with its place in `records`."""
        size = max(BATCH_VIEWS // len(self.model.boxes), 1)
        for start in range(0, len(records), size):
            part = slice(start, start + size)
            yield part, self.read(records[part])[0]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path)) as database:
                database.execute("PRAGMA page_size = 16384")
                database.execute("CREATE TABLE IF NOT EXISTS features (digest PRIMARY KEY, value)")
                yield database
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot write the feature cache {self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self.path} is damaged ({error}). Delete it.") from error
