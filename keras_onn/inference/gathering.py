"""Batches across photos: a GPU takes hardly longer for many crops than for a few."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

__all__ = ["Gathering"]

T = TypeVar("T")
R = TypeVar("R")


class Gathering(Generic[T, R]):
    """Maps items for several threads. What comes while the devices are busy goes as one batch.

    Nobody waits for a batch to fill, and there is no thread to stop: the callers do the work.

    Args:
        function: Gives a result for each item of a batch.
        size: The most items in a batch.
        devices: How many batches may run at once.
    """

    def __init__(self, function: Callable[[list[T]], Sequence[R]], size: int, devices: int) -> None:
        self._function, self._size, self._idle = function, size, devices
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._changed = threading.Condition()

    def __call__(self, items: Sequence[T]) -> list[R]:
        results: list[Future[R]] = [Future() for _ in items]
        with self._changed:
            self._waiting.extend(zip(items, results, strict=True))
        while results and (batch := self._take(results[-1])):
            self._run(batch)
        return [result.result() for result in results]

    def _take(self, last: Future[R]) -> list[tuple[T, Future[R]]]:
        """The next batch once a device is idle, or none if somebody has taken `last`."""

        def is_taken() -> bool:
            return last.running() or last.done()

        with self._changed:
            self._changed.wait_for(lambda: self._idle or is_taken())
            if is_taken():
                return []
            batch = [self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))]
            for _, result in batch:
                result.set_running_or_notify_cancel()
            self._idle -= 1
            return batch

    def _run(self, batch: list[tuple[T, Future[R]]]) -> None:
        try:
            values = self._function([item for item, _ in batch])
        except BaseException as error:  # Or those who share the batch would wait for ever.
            for _, result in batch:
                result.set_exception(error)
            raise
        else:
            for (_, result), value in zip(batch, values, strict=True):
                result.set_result(value)
        finally:
            with self._changed:
                self._idle += 1
                self._changed.notify_all()
