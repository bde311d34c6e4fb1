"""Running a frozen network on crops: on LiteRT where that is faster, else on Keras."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import metadata
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.inference.backend import BACKEND, compiled, gpu_count, in_numpy
from keras_onn.inference.conversions import cache_folder, keep, kept
from keras_onn.inference.gathering import Gathering
from keras_onn.inference.litert import Engine, LiteRTEngine, joined
from keras_onn.inference.precision import replicated
from keras_onn.inference.strips import in_strips
from keras_onn.layers.resampling import Tensor
from keras_onn.parallel import batched

__all__ = ["lazy_engine", "open_engine", "to_litert"]

MOST_CONVERTED = 100_000_000  # Weights. The converter and the interpreters hold many copies.
# A GPU tunes its kernels for each shape, and JAX compiles for each, so batches are padded to these.
GPU_BATCHES = (8, 32, 128)
CPU_BATCHES = (1, 2, 4, 8, 16) if BACKEND == "jax" else tuple(range(1, 17))

logger = logging.getLogger("keras_onn")


def open_engine(network: keras.Model, name: str = "auto") -> Engine:
    """`"auto"` takes LiteRT on a CPU if the network converts; `"keras"` always takes Keras."""
    if name not in ("auto", "keras"):
        raise ValueError(f'`engine` must be "auto" or "keras". Received: engine={name!r}')
    if name == "auto" and not gpu_count() and network.count_params() <= MOST_CONVERTED:
        if content := _converted(network):
            return LiteRTEngine(content)
        if BACKEND == "tensorflow":
            logger.info("This backbone does not convert to LiteRT, so it runs on Keras.")
    return KerasEngine(network)


def lazy_engine(network: keras.Model, name: str = "auto") -> Engine:
    """`open_engine` on first use, which a training whose features are all stored never makes."""
    opened, lock = cache(partial(open_engine, network, name)), threading.Lock()

    def run(crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        with lock:
            engine = opened()
        return engine(crops)

    return run


def to_litert(function: Any, *specs: Any) -> bytes:
    import tensorflow as tf

    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()


def _outputs(network: keras.Model, crops: Tensor) -> list[Tensor]:
    outputs = network(ops.cast(crops, "float32"), training=False)
    return [ops.cast(output, "float32") for output in keras.tree.flatten(outputs)]


class KerasEngine:
    """On a GPU, it gathers the crops of all callers, and computes in float16 where that agrees.

    On a CPU each caller's crops stay apart, so that a result never depends on timing.
    """

    def __init__(self, network: keras.Model) -> None:
        gpus = gpu_count()
        self._sizes = GPU_BATCHES if gpus else CPU_BATCHES
        self._read = _reader(network)
        self._gathered = Gathering(self._rows, self._sizes[-1], gpus) if gpus else None
        if gpus:
            probe = _probe(network, self._sizes[0])
            exact, mixed = self._read, _reader(replicated(network, is_mixed=True))
            self._read = mixed if _agree(mixed(probe), exact(probe)) else exact

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._gathered:
            return [np.stack(output) for output in zip(*self._gathered(crops), strict=True)]
        return joined(map(self._padded, batched(crops, self._sizes[-1])))

    def _rows(self, crops: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        return list(zip(*self._padded(crops), strict=True))

    def _padded(self, crops: list[np.ndarray]) -> list[np.ndarray]:
        size = next(size for size in self._sizes if size >= len(crops))
        outputs = self._read(np.stack(crops + crops[-1:] * (size - len(crops))))
        return [output[: len(crops)] for output in outputs]


def _reader(network: keras.Model) -> Callable[[np.ndarray], list[np.ndarray]]:
    return in_numpy(compiled(partial(_outputs, network), network, (network.input_shape, "uint8")))


def _converted(network: keras.Model) -> bytes:
    """The network as a LiteRT model, or nothing."""
    if BACKEND != "tensorflow":  # Only TensorFlow converts, but any backend can run the result.
        paths = sorted(cache_folder().glob(f"{fingerprint(network)}-*.tflite"))
        return kept(paths[-1]) if paths else b""
    import tensorflow as tf

    versions = f"{tf.__version__}-{metadata.version('keras_onn')}"
    path = cache_folder() / f"{fingerprint(network)}-{versions}.tflite"
    if content := kept(path):
        return content
    # A failure is not kept: its cause may lie in this process, and not in the network.
    if content := _convert(network):
        keep(path, content)
    return content


def _convert(network: keras.Model) -> bytes:
    import tensorflow as tf

    probe = _probe(network, 1)
    try:
        content = to_litert(
            partial(_outputs, in_strips(network)), tf.TensorSpec(probe.shape, "float32")
        )
        outputs = LiteRTEngine(content)(list(probe))
    except MemoryError:
        raise
    except Exception:  # The converter and the interpreter raise many types for an unknown op.
        return b""
    return content if _agree(outputs, [*map(np.asarray, _outputs(network, probe))]) else b""


def _probe(network: keras.Model, crops: int) -> np.ndarray:
    return np.random.default_rng(0).integers(
        256, size=(crops, *network.input_shape[1:]), dtype="u1"
    )


def _agree(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    return all(
        ours.shape == exact.shape and np.linalg.norm(ours - exact) <= 1e-2 * np.linalg.norm(exact)
        for ours, exact in zip(outputs, expected, strict=True)
    )
