"""The BRP layers' fast path, for TensorFlow on a CPU: a cache-sized block of examples at a time.

XLA compiles it only for a batch whose size is known. A graph traced for any batch size, or for one
image, keeps plain ops, because that is what gets exported, to LiteRT or to a server without XLA.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

FEWEST_COMPILED = 4096  # values; below this, compiling costs more than it ever saves
FEWEST_LOOPED = 40_000  # values; below this, so does a loop of plain ops
HALVINGS = 3  # between attempts of a search, which cost about as much
BLOCK = 320_000  # values that stay in the CPU's cache while a loop works on them


def available() -> bool:
    """A GPU would wait for the host at every turn of these loops."""
    return keras.backend.backend() == "tensorflow" and not tf.config.get_visible_devices("GPU")


def compiles(x: Any, width: int) -> bool:
    """Whether XLA should take the matrix `x`, each of whose rows gives `width` values."""
    if not available() or (rows := x.shape[0]) is None:
        return False
    return rows * width >= FEWEST_COMPILED and (rows > 1 or tf.executing_eagerly())


def run(fast: Callable, plain: Callable, x: Any, *weights: Any, **settings: Any) -> Any:
    """`fast(x, *weights, **settings)`, compiled, with the gradient of its equal, `plain`."""
    weights = tuple(map(tf.convert_to_tensor, weights))
    compiled = _compile(fast, tuple(tuple(item.shape) for item in (x, *weights)), **settings)

    # TensorFlow cannot differentiate a compiled loop from outside it.
    @tf.custom_gradient
    def call(x: Any) -> tuple[Any, Callable]:
        def gradient(upstream: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = plain(x, *weights, **settings)
            return tape.gradient(y, x, upstream)

        return compiled(tf.stop_gradient(x), *weights), gradient

    return call(x)


@functools.lru_cache(maxsize=64)
def _compile(function: Callable, shapes: tuple, **settings: Any) -> Callable:
    # One function for each of `shapes` bounds the memory, and avoids warnings about retracing.
    return tf.function(functools.partial(function, **settings), jit_compile=True, autograph=False)


def take(x: Any, indices: Any) -> Any:
    """`x[indices]` on any backend. On TensorFlow it skips the search for negative indices."""
    if keras.backend.backend() == "tensorflow":
        return tf.gather(x, indices)
    return keras.ops.take(x, indices, axis=0)


def map_transposed(function: Callable, x: Any, width: int) -> Any:
    """`function(x.T).T`, which is `(batch, width)`, a block of examples at a time."""
    results = tf.map_fn(function, tf.transpose(_split(x, width), (0, 2, 1)))
    return tf.reshape(tf.transpose(results, (0, 2, 1)), (-1, width))[: x.shape[0]]


def count(mask: Any) -> Any:
    """The true entries of each row, `(rows, 1)`. Sums of floats vectorise best."""
    return tf.reduce_sum(tf.cast(mask, tf.float32), axis=1, keepdims=True)


def kth_largest(x: Any, k: int) -> Any:
    """The k-th largest value of each row, `(rows, 1)`, without a gradient."""
    x, rows, width = tf.stop_gradient(x), tf.shape(x)[0], x.shape[1]

    def by_top_k() -> Any:
        return tf.reduce_min(tf.math.top_k(x, k, sorted=False).values, axis=1, keepdims=True)

    def by_blocks() -> Any:
        blocks = _split(x, width)
        size = tf.shape(blocks)

        def search(i: Any, found: Any) -> tuple[Any, Any]:
            return i + 1, tf.tensor_scatter_nd_update(found, [[i]], [_bisect(blocks[i], k)[:, 0]])

        # LiteRT cannot convert `map_fn` over blocks of an unknown size.
        _, found = tf.while_loop(lambda i, _: i < size[0], search, (0, tf.zeros(size[:2])))
        return tf.reshape(found, (-1, 1))[:rows]

    if x.shape[0] is None:
        return tf.cond(rows > max(1, FEWEST_LOOPED // width), by_blocks, by_top_k)
    return by_blocks()


def _bisect(x: Any, k: int) -> Any:
    """The k-th largest value of each row, by counting.

    k values reach `low`, and fewer reach `high`. After some halvings it tries the largest value
    below `high`, which either is the answer or is ruled out, so the search always ends.
    Counting vectorises, whereas the heap inside `top_k` branches unpredictably for every value.
    """

    def narrow(low: Any, high: Any, guess: Any) -> tuple[Any, Any]:
        reached = count(x >= guess) >= k
        return (
            tf.where(reached, tf.maximum(low, guess), low),
            tf.where(reached, high, tf.minimum(high, guess)),
        )

    def halve(low: Any, high: Any, times: int) -> tuple[Any, Any]:
        for _ in range(times):
            middle = tf.maximum(low, tf.float32.min) / 2 + high / 2  # `low` may be -inf
            low, high = narrow(low, high, middle)
        return low, high

    def attempt(_: Any, low: Any, high: Any) -> tuple[Any, ...]:
        low, high = halve(low, high, HALVINGS)
        best = tf.reduce_max(tf.where(x < high, x, -np.inf), axis=1, keepdims=True)
        low, high = narrow(low, high, best)
        return tf.reduce_any(low < best), low, high

    least, most = (f(x, axis=1, keepdims=True) for f in (tf.reduce_min, tf.reduce_max))
    # Until the range has about as many parts as there are values, an attempt seldom succeeds.
    bounds = halve(*narrow(least, most, most), int(math.log2(x.shape[1])) - HALVINGS)
    return tf.while_loop(lambda unfinished, *_: unfinished, attempt, (True, *bounds))[1]


def first_true(mask: Any, wanted: Any) -> Any:
    """The first `wanted` true entries of each row: finds the last one's group, then its place."""
    width = mask.shape[1]
    size = math.ceil(math.sqrt(width))
    running_sum = np.tri(size, dtype="float32").T  # a product is much faster than `cumsum`
    padded = tf.pad(mask, [(0, 0), (0, size * size - width)])
    groups = tf.reshape(padded, (-1, size, size))
    totals = tf.reduce_sum(tf.cast(groups, tf.float32), axis=2)
    whole = totals @ running_sum < wanted
    wanted -= tf.reduce_sum(tf.where(whole, totals, 0.0), axis=1, keepdims=True)
    group = tf.minimum(count(whole), size - 1)  # a row of NaN has too few
    within = tf.gather(groups, tf.cast(group[:, 0], tf.int32), batch_dims=1)
    last = size * group + count(tf.cast(within, tf.float32) @ running_sum < wanted)
    return mask & (tf.range(width, dtype=tf.float32) <= last)


def _split(x: Any, width: int) -> Any:
    """`(blocks, rows in a block, ...)`, padded with rows of 0, for rows that cost `width` each."""
    rows = tf.shape(x)[0]
    # XLA drops a loop of one turn, and then fuses its surroundings into code that cannot vectorise.
    blocks = tf.maximum(2, (rows - 1) // max(16, BLOCK // width) + 1)
    return tf.reshape(tf.pad(x, [(0, -rows % blocks), (0, 0)]), (blocks, -1, x.shape[1]))
