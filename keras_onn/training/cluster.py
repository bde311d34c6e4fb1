"""The devices and machines that share a training, by `tf.distribute` or `keras.distribution`."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import numpy as np

from keras_onn.data.listing import count
from keras_onn.inference.backend import BACKEND, gpu_count
from keras_onn.parallel import CORES, batched

if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax

__all__ = ["Cluster", "default_strategy"]

T = TypeVar("T")


@functools.cache  # A process can join a cluster only once.
def default_strategy() -> Any:
    """Several machines if `TF_CONFIG` names them, else several GPUs if there are, else one."""
    if BACKEND != "tensorflow":
        return keras.distribution.DataParallel() if BACKEND == "jax" and gpu_count() > 1 else None
    if tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().jobs:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if gpu_count() > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


class Cluster:
    """One worker's side of a strategy. Every worker must make the same calls in the same order.

    Attributes:
        devices: This worker's, if there is more than one replica.
        workers: The number of processes.
        rank: This one's place among them. Rank 0 writes the run.
    """

    def __init__(self, strategy: Any = None) -> None:
        self.strategy, self.workers, self.rank = strategy, 1, 0
        self.devices: Sequence[Any] = ()
        if BACKEND == "tensorflow":
            self.strategy = strategy or tf.distribute.get_strategy()
            if self.strategy.num_replicas_in_sync > 1:
                self.devices = self.strategy.extended.worker_devices
                self.workers = self.strategy.num_replicas_in_sync // len(self.devices)
        elif BACKEND == "jax" and isinstance(strategy, keras.distribution.DataParallel):
            self.devices = tuple(strategy.device_mesh.backend_mesh.devices.flat)
            if jax.process_count() > 1:
                raise ValueError("Training on several machines needs the TensorFlow backend.")
        elif strategy is not None:
            raise ValueError(
                "`strategy` is a `tf.distribute` strategy on TensorFlow, or `DataParallel` from "
                f"`keras.distribution` on JAX. Received on {BACKEND}: {type(strategy).__name__}"
            )
        self.replicas = self.workers * max(len(self.devices), 1)
        if self.workers > 1:
            resolver = self.strategy.cluster_resolver
            after_chief = resolver.task_type != "chief" and "chief" in resolver.cluster_spec().jobs
            self.rank = resolver.task_id + after_chief

    def scope(self) -> Any:
        """Variables that are made within it are mirrored on all devices."""
        return self.strategy.scope() if self.devices else contextlib.nullcontext()

    def describe(self) -> str:
        """What does the work, for people."""
        used = len(self.devices) or 1
        here = count(used, "GPU") if gpu_count() else count(CORES, "CPU core")
        return here if self.workers == 1 else f"{here} on each of {self.workers} machines"

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Every worker's `rows`, which have one shape, joined in the order of their ranks."""
        if self.workers == 1:
            return rows
        everyone = self.strategy.gather(self._on_replicas(lambda _: rows[None]), axis=0).numpy()
        return np.concatenate(everyone[:: len(self.devices)])

    def any(self, flags: np.ndarray) -> np.ndarray:
        """For each flag, whether any worker has it set."""
        return self.gather(flags[None].astype("float32")).sum(axis=0) > 0

    def map(
        self, compute: Callable[[Sequence[T]], Iterable[np.ndarray]], items: Sequence[T]
    ) -> Iterator[np.ndarray]:
        """`compute(items)`, with each worker doing a share and receiving all, in order."""
        if self.workers == 1:
            yield from compute(items)
            return
        # Equal shares keep the workers in step; the last few items are done twice.
        share = math.ceil(len(items) / self.workers)
        mine = [items[min(n * self.workers + self.rank, len(items) - 1)] for n in range(share)]
        remaining = len(items)
        for rows in batched(compute(mine), 16):
            everyone = self.gather(np.stack(rows)[None]).swapaxes(0, 1)
            in_order = everyone.reshape(-1, *rows[0].shape)[:remaining]
            remaining -= len(in_order)
            yield from in_order

    def device(self, turn: int) -> Any:
        """A scope that places work on this worker's devices in turn."""
        if not self.devices:
            return contextlib.nullcontext()
        place = jax.default_device if BACKEND == "jax" else tf.device
        return place(self.devices[turn % len(self.devices)])

    def broadcast(self, content: bytes) -> bytes:
        """The first worker's `content`."""
        if self.workers == 1:
            return content
        # A sum with zeros, because gathering an empty tensor crashes TensorFlow.
        length = int(self.gather(np.array([len(content)], "float64"))[0])
        if not length:
            return b""
        # Two bytes in each float32, exactly: GPUs do not sum integers across workers.
        words = np.frombuffer(content[:length].ljust(length + length % 2, b"\0"), "uint16")
        shares = self._on_replicas(lambda replica: words * np.float32(replica == 0))
        total = self.strategy.reduce("sum", shares, axis=None).numpy()
        return total.astype("uint16").tobytes()[:length]

    def distribute(self, rows: np.ndarray) -> Any:
        """This worker's rows, divided equally among its devices."""
        parts = np.split(rows, len(self.devices))
        return self._on_replicas(lambda replica: parts[replica % len(parts)])

    def _on_replicas(self, value: Callable[[int], np.ndarray]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(value(context.replica_id_in_sync_group))
        )
