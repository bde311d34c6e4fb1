"""Thread pools over long streams. Pillow, hashlib and the engines all release the GIL."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count
from tqdm.auto import tqdm

__all__ = ["CORES", "batched", "ordered_map", "progress"]

T = TypeVar("T")
R = TypeVar("R")

CORES: int = cpu_count()  # Unlike `os.cpu_count`, this respects a container's quota.


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `Executor.map`, but reads only a little ahead, so that memory stays flat."""
    pending: deque[Future[R]] = deque()
    # Two spare threads keep the cores busy while others wait for a disk or an engine.
    with ThreadPoolExecutor(CORES + 2) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * CORES + 2:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Shows a bar on standard error once a step has run for two seconds."""
    yield from tqdm(items, description, total, delay=2, mininterval=1, leave=False)
