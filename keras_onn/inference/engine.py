"""Running a frozen network on crops: on LiteRT where that is faster, else on Keras."""

import contextlib
import hashlib
import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import platformdirs
from ai_edge_litert.interpreter import Interpreter
from keras import ops

from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.files import atomic
from keras_onn.inference.backend import BACKEND, compiled, gpu_count, in_numpy
from keras_onn.inference.gathering import Gathering
from keras_onn.inference.precision import replicated
from keras_onn.layers.resampling import Tensor
from keras_onn.parallel import CORES, batched

__all__ = ["Engine", "lazy_engine", "open_engine", "to_litert"]

# Crops in; each of the network's outputs out. Safe to call from several threads.
Engine = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

CACHE_BYTES = 2_000_000_000
CHECKSUM_BYTES = 32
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


def _joined(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(output) for output in zip(*parts, strict=True)]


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
        return _joined(map(self._padded, batched(crops, self._sizes[-1])))

    def _rows(self, crops: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        return list(zip(*self._padded(crops), strict=True))

    def _padded(self, crops: list[np.ndarray]) -> list[np.ndarray]:
        size = next(size for size in self._sizes if size >= len(crops))
        outputs = self._read(np.stack(crops + crops[-1:] * (size - len(crops))))
        return [output[: len(crops)] for output in outputs]


def _reader(network: keras.Model) -> Callable[[np.ndarray], list[np.ndarray]]:
    return in_numpy(compiled(partial(_outputs, network), network, (network.input_shape, "uint8")))


class LiteRTEngine:
    """One single-threaded interpreter for each core. One crop at a time stays in its cache."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(CORES)

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        return _joined(self._pool.map(self._read, crops))

    def _read(self, crop: np.ndarray) -> list[np.ndarray]:
        local = self._local
        if not hasattr(local, "interpreter"):
            local.interpreter = Interpreter(model_content=self._content, num_threads=1)
            local.interpreter.allocate_tensors()
            local.input = local.interpreter.get_input_details()[0]["index"]
            outputs = local.interpreter.get_output_details()
            local.outputs = [o["index"] for o in sorted(outputs, key=lambda o: o["name"])]
        local.interpreter.tensor(local.input)()[0] = crop
        local.interpreter.invoke()
        return [local.interpreter.get_tensor(index) for index in local.outputs]


def _converted(network: keras.Model) -> bytes:
    """The network as a LiteRT model, or nothing. A conversion is kept for the next start."""
    folder = os.environ.get("KERAS_ONN_CACHE") or platformdirs.user_cache_dir("keras_onn")
    if BACKEND != "tensorflow":  # Only TensorFlow converts, but any backend can run the result.
        kept = sorted(Path(folder).glob(f"{fingerprint(network)}-*.tflite"))
        return _stored(kept[-1]) if kept else b""
    import tensorflow as tf

    path = Path(folder, f"{fingerprint(network)}-{tf.__version__}.tflite")
    if content := _stored(path):
        return content
    # A failure is not kept: its cause may lie in this process, and not in the network.
    if content := _convert(network):
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            _prune(path.parent)
        # Without a writable cache, the only loss is converting again.
        with contextlib.suppress(OSError), atomic(path) as draft:
            draft.write_bytes(content + _checksum(content))
    return content


def _stored(path: Path) -> bytes:
    """A kept conversion, or nothing if it is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if _checksum(content) == checksum:
            return content
    return b""


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _prune(folder: Path) -> None:
    """Deletes the oldest conversions past `CACHE_BYTES`: each fine-tuning leaves one behind."""
    ours = folder.glob("[0-9a-f]" * 32 + "-[0-9]*.tflite")
    total = 0
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > CACHE_BYTES:
            path.unlink()


def _convert(network: keras.Model) -> bytes:
    import tensorflow as tf

    probe = _probe(network, 1)
    try:
        content = to_litert(partial(_outputs, network), tf.TensorSpec(probe.shape, "float32"))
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
