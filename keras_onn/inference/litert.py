"""Running a converted network on LiteRT. It needs no Keras."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_onn.parallel import CORES

__all__ = ["Engine", "LiteRTEngine", "in_order", "joined"]

# Crops in; each of the network's outputs out. Safe to call from several threads.
Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class LiteRTEngine:
    """One single-threaded interpreter for each core. One crop at a time stays in its cache."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(CORES)

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        return joined(self._pool.map(self._read, crops))

    def _read(self, crop: np.ndarray) -> list[np.ndarray]:
        local = self._local
        if not hasattr(local, "interpreter"):
            local.interpreter = Interpreter(model_content=self.content, num_threads=1)
            local.interpreter.allocate_tensors()
            (local.input,) = in_order(local.interpreter.get_input_details())
            local.outputs = in_order(local.interpreter.get_output_details())
        local.interpreter.tensor(local.input)()[0] = crop
        local.interpreter.invoke()
        return [local.interpreter.get_tensor(index) for index in local.outputs]


def in_order(details: list[dict[str, Any]]) -> list[int]:
    """The converter may shuffle a function's inputs and outputs, but their names are numbered."""
    return [each["index"] for each in sorted(details, key=lambda each: each["name"])]


def joined(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(output) for output in zip(*parts, strict=True)]
