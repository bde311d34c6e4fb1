"""Running a frozen backbone: on LiteRT where that is faster, else on Keras."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_onn.backbones import Backbone
from keras_onn.files import atomic
from keras_onn.parallel import CORES, batched

__all__ = ["Engine", "open_engine", "to_litert"]

# Crops in; each crop's vector and feature map out. Safe to call from several threads.
Engine = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, np.ndarray]]

CACHE_BYTES = 2_000_000_000

logger = logging.getLogger("keras_onn")


def open_engine(backbone: Backbone, name: str = "auto") -> Engine:
    """`"auto"` takes LiteRT on a CPU if the backbone converts; `"keras"` always takes Keras."""
    if name not in ("auto", "keras"):
        raise ValueError(f'`engine` must be "auto" or "keras". Received: engine={name!r}')
    if name == "auto" and not tf.config.get_visible_devices("GPU"):
        if content := _converted(backbone):
            return LiteRTEngine(content)
        logger.info("This backbone does not convert to LiteRT, so it runs on Keras.")
    return KerasEngine(backbone)


def to_litert(function: Any, *specs: tf.TensorSpec) -> bytes:
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()


class KerasEngine:
    def __init__(self, backbone: Backbone) -> None:
        def read(crops: tf.Tensor) -> list[tf.Tensor]:
            return [tf.cast(x, "float32") for x in backbone.read(tf.cast(crops, "float32"))]

        spec = tf.TensorSpec((None, *backbone.crop_size, 3), "uint8")
        self._read = tf.function(read, autograph=False).get_concrete_function(spec)
        self._batch = 128 if tf.config.get_visible_devices("GPU") else 16

    def __call__(self, crops: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        parts = [self._read(tf.constant(np.stack(part))) for part in batched(crops, self._batch)]
        vectors, maps = zip(*parts, strict=True)
        return np.concatenate(vectors), np.concatenate(maps)


class LiteRTEngine:
    """One single-threaded interpreter for each core. One crop at a time stays in its cache."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(CORES)

    def __call__(self, crops: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        vectors, maps = zip(*self._pool.map(self._read, crops), strict=True)
        return np.concatenate(vectors), np.concatenate(maps)

    def _read(self, crop: np.ndarray) -> list[np.ndarray]:
        local = self._local
        if not hasattr(local, "interpreter"):
            local.interpreter = Interpreter(model_content=self._content, num_threads=1)
            local.interpreter.allocate_tensors()
            local.input = local.interpreter.get_input_details()[0]["index"]
            outputs = local.interpreter.get_output_details()
            local.outputs = [o["index"] for o in sorted(outputs, key=lambda o: len(o["shape"]))]
        local.interpreter.tensor(local.input)()[0] = crop
        local.interpreter.invoke()
        return [local.interpreter.get_tensor(index) for index in local.outputs]


def _converted(backbone: Backbone) -> bytes:
    """The backbone as a LiteRT model, or nothing. Either answer is kept for the next start."""
    folder = os.environ.get("KERAS_ONN_CACHE") or platformdirs.user_cache_dir("keras_onn")
    path = Path(folder, f"{backbone.fingerprint()}-{tf.__version__}.tflite")
    with contextlib.suppress(OSError):
        return path.read_bytes()
    content = _convert(backbone)
    with contextlib.suppress(OSError):  # Another process may be pruning too.
        _prune(path.parent)
    # Without a writable cache, the only loss is converting again.
    with contextlib.suppress(OSError), atomic(path) as draft:
        draft.write_bytes(content)
    return content


def _prune(folder: Path) -> None:
    """Deletes the oldest conversions past `CACHE_BYTES`: each fine-tuning leaves one behind."""
    ours = folder.glob("[0-9a-f]" * 32 + "-[0-9]*.tflite")
    total = 0
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > CACHE_BYTES:
            path.unlink()


def _convert(backbone: Backbone) -> bytes:
    probe = np.random.default_rng(0).integers(256, size=(1, *backbone.crop_size, 3), dtype="uint8")
    try:
        content = to_litert(backbone.read, tf.TensorSpec(probe.shape, "float32"))
        actual, _ = LiteRTEngine(content)(list(probe))
    except (OSError, MemoryError):  # These pass, so they must not be remembered as a failure.
        raise
    except Exception:  # The converter and the interpreter raise many types for an unknown op.
        return b""
    expected = np.asarray(backbone.read(tf.cast(probe, "float32"))[0], "float32")
    return content if np.linalg.norm(actual - expected) <= 1e-2 * np.linalg.norm(expected) else b""
