"""Times projection plus winner-take-all against `Dense` plus `top_k`, and against `flyhash`.

    pip install --no-deps flyhash  # It asks for NumPy 1, but runs on 2.
    python -m benchmarks.brp_speed

The contenders take turns on the same images, in a new order each round, and the median of each is
reported. `Dense` plus `top_k` only finds the winners: it neither sorts them nor writes out the
code. `flyhash` gets the same number of inputs a unit as we do. The pixels are whole numbers, except
for `_fractional`. A graph is traced for its batch size, except for `_any_batch`.
"""

import argparse
import json
import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_onn.layers.binary_random_projection import BinaryRandomProjection
from keras_onn.layers.winner_take_all import WinnerTakeAll

DENSE_LIMIT = 150_000_000  # weights; the full 224 px layer would need 30 GB
PAIRS = {
    "dense": "ours",
    "dense_any_batch": "ours_any_batch",
    "dense_xla": "ours_xla",
    "flyhash": "ours",
}


def hasher(shape: Sequence[int], units: int, wiring: str) -> keras.Model:
    projection = BinaryRandomProjection(units, patch_size=10, density=0.1, wiring=wiring, seed=0)
    return keras.Sequential([keras.Input(shape), projection, WinnerTakeAll(fraction=0.1)])


def contenders(images: np.ndarray, units: int) -> tuple[dict[str, Callable[[], Any]], dict]:
    """The functions to time, and the sizes of their weights."""
    flat = images.reshape(len(images), -1)
    x, x_flat = tf.constant(images), tf.constant(flat)
    ours, bernoulli = (hasher(images.shape[1:], units, name) for name in ("fixed", "bernoulli"))
    (indices,) = ours.get_weights()
    dense_units = min(units, DENSE_LIMIT // flat.shape[1])
    dense = keras.layers.Dense(dense_units, use_bias=False)
    dense.build(flat.shape)

    def dense_top_k(rows: Any) -> Any:
        return tf.math.top_k(dense(rows), dense_units // 10, sorted=False)

    def timed(function: Any, inputs: Any, any_batch: bool = False, xla: bool = False) -> Any:
        spec = tf.TensorSpec((None if any_batch else len(inputs), *inputs.shape[1:]))
        graph = tf.function(
            lambda batch: function(batch), input_signature=[spec], autograph=False, jit_compile=xla
        )
        return lambda: graph(inputs)

    functions = {
        "ours": timed(ours, x),
        "ours_fractional": timed(ours, x / 255),
        "ours_bernoulli": timed(bernoulli, x),
        "ours_xla": timed(ours, x, xla=True),
        "ours_any_batch": timed(ours, x, any_batch=True),
        "ours_any_batch_fractional": timed(ours, x / 255, any_batch=True),
        "dense": timed(dense_top_k, x_flat),
        "dense_xla": timed(dense_top_k, x_flat, xla=True),
        "dense_any_batch": timed(dense_top_k, x_flat, any_batch=True),
    }
    try:
        from flyhash import FlyHash
    except ImportError:
        print("flyhash is not installed, so it is left out.")
    else:
        fly = FlyHash(flat.shape[1], units, len(indices), sparsity=0.1, seed=0)
        functions["flyhash"] = lambda: fly(flat)
    return functions, {
        "dense_units": dense_units,
        "ours_mb": indices.nbytes / 1e6,
        "full_dense_mb": 4 * flat.shape[1] * units / 1e6,
    }


def race(functions: dict[str, Callable[[], Any]], seconds: float) -> tuple[dict[str, float], int]:
    """Each function's median in milliseconds, and the number of rounds."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for function in functions.values():
        function()
    order = random.Random(0)  # whoever follows `Dense` finds the cache emptied
    end = time.perf_counter() + seconds
    while len(times["ours"]) < 3 or time.perf_counter() < end:
        for name, function in order.sample(list(functions.items()), len(functions)):
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    ms = {name: 1000 * float(np.median(values)) for name, values in times.items()}
    return ms, len(times["ours"])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("results/brp_speed"))
    parser.add_argument("--units", type=int, default=5000, help="at 28 px; 224 px gets 10 times")
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 32, 1024], help="at 28 px")
    parser.add_argument("--large-batches", type=int, nargs="*", default=[32], help="at 224 px")
    parser.add_argument(
        "--seconds", type=float, default=3, help="for a small case; a large one gets 4 times"
    )
    args = parser.parse_args(argv)

    tf.get_logger().setLevel("ERROR")  # every case is traced anew on purpose
    cases = [((batch, 28, 28, 1), args.units) for batch in args.batches]
    cases += [((batch, 224, 224, 3), 10 * args.units) for batch in args.large_batches]
    rows = []
    for shape, units in cases:
        images = np.random.default_rng(0).integers(0, 256, shape).astype("float32")
        # `flyhash` has no GPU, and on a CPU a call returns only when its work is done.
        with tf.device("CPU"):
            functions, sizes = contenders(images, units)
            ms, rounds = race(functions, args.seconds * (4 if images.size > 100_000 else 1))
        speedup = {rival: ms[rival] / ms[own] for rival, own in PAIRS.items() if rival in ms}
        rows.append(
            {
                "shape": shape,
                "units": units,
                **sizes,
                "rounds": rounds,
                "ms": ms,
                "speedup": speedup,
            }
        )
        print(f"Batch {shape[0]}, {math.prod(shape[1:])} -> {units}, {rounds} rounds", end="")
        print(f" (Dense: {sizes['dense_units']} units only)" * (sizes["dense_units"] < units))
        print("  ms:", ", ".join(f"{name} {value:.2f}" for name, value in ms.items()))
        print("  speed-up over:", ", ".join(f"{name} {x:.2f}" for name, x in speedup.items()))
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
