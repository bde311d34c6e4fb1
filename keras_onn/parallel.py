"""Thread pools over long streams. Pillow, hashlib and the engines all release the GIL."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count
from tqdm.auto import tqdm

__all__ = ["CORES", "announced", "batched", "ordered_map", "progress"]

T = TypeVar("T")
R = TypeVar("R")

CORES: int = cpu_count()  # Unlike `os.cpu_count`, this respects a container's quota.
PACE_SECONDS = 4
PIXELS_IN_FLIGHT = 200_000_000


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], pixels: Callable[[T], int] = lambda item: 0
) -> Iterator[R]:
    """Like `Executor.map`, but reads only a little ahead, so that memory stays flat.

    With `pixels`, fewer items are in flight if they are large, however many cores there are.
    """
    pending: deque[tuple[Future[R], int]] = deque()
    # Two spare threads keep the cores busy while others wait for a disk or an engine.
    with ThreadPoolExecutor(CORES + 2) as pool:
        for item in items:
            size = pixels(item)
            while pending and size + sum(n for _, n in pending) > PIXELS_IN_FLIGHT:
                yield pending.popleft()[0].result()
            pending.append((pool.submit(function, item), size))
            if len(pending) > 2 * CORES + 2:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()


def announced(items: Iterable[T], work: str, total: int, repeats: int = 1) -> Iterator[T]:
    """Logs how long `work` will take, up to `repeats` times over, once its pace is known."""
    began, is_told = 0.0, False
    for done, item in enumerate(items):
        began = began or time.monotonic()  # The first item pays for starting up.
        if not is_told and done and (spent := time.monotonic() - began) > PACE_SECONDS:
            is_told, minutes = True, spent / done * (total * repeats - done) / 60
            if minutes > 0.5:
                about = "about" if repeats == 1 else "at most about"
                logging.getLogger("keras_onn").info(
                    "%s will take %s %.0f min.", work, about, minutes
                )
        yield item


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Shows a bar on standard error once a step has run for two seconds."""
    yield from tqdm(items, description, total, delay=2, mininterval=1, leave=False)
