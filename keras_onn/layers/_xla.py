"""The TensorFlow fast path of the BRP layers: small functions that XLA fuses.

It is taken only for a batch whose size is known. A graph traced for any batch size, or for one
image, keeps plain ops, because that is what gets exported and a server may have XLA turned off.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

SMALLEST = 4096  # values; below this, compiling costs more than it ever saves
BLOCK = 640_000  # values that stay in the CPU's cache while a loop works on them


def applies(x: Any, values_per_example: int) -> bool:
    """Whether to take the fast path for the batch `x`."""
    if keras.backend.backend() != "tensorflow" or not x.shape.is_fully_defined():
        return False
    batch = x.shape[0]
    return batch * values_per_example >= SMALLEST and (batch > 1 or tf.executing_eagerly())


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
    """`function(x.T).T`, which is `(batch, width)`, a block of examples at a time.

    The loop also keeps XLA from fusing the transposes into `function`, which would not vectorise.
    """
    results = tf.map_fn(function, tf.transpose(_split(x, width), (0, 2, 1)))
    return tf.reshape(tf.transpose(results, (0, 2, 1)), (-1, width))[: x.shape[0]]


def kth_largest(x: Any, k: int) -> Any:
    """The k-th largest float32 along the last axis, which is kept with length 1.

    A binary search over the 32 bits of the answer. Each step only counts, which vectorises,
    whereas the heap inside `top_k` branches unpredictably for every value that it takes in.
    """

    def ordered(bits: Any) -> Any:
        """Makes a float's bits sort as the float does, and back."""
        return tf.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

    def search(block: Any) -> Any:
        keys = ordered(tf.bitcast(block, tf.int32))

        def step(bit: Any, found: Any) -> tuple[Any, Any]:
            guess = found + tf.bitwise.left_shift(1, bit)
            count = tf.reduce_sum(tf.cast(keys >= guess, tf.float32), axis=1, keepdims=True)
            return bit - 1, tf.where(count >= k, guess, found)

        # Low bits that are 0 in every value, as in sums of whole pixels, need no search.
        marked = keys | 1 << 30
        finest = tf.cast(tf.reduce_min(tf.cast(marked & -marked, tf.float32)), tf.int32)
        last = tf.cast(tf.raw_ops.PopulationCount(x=finest - 1), tf.int32)
        lowest = tf.fill((block.shape[0], 1), tf.int32.min)
        _, found = tf.while_loop(lambda bit, _: bit >= last, step, (31, lowest))
        return tf.bitcast(ordered(found), tf.float32)

    *leading, width = x.shape
    found = tf.map_fn(search, _split(tf.reshape(x, (-1, width)), width))
    return tf.reshape(tf.reshape(found, [-1])[: math.prod(leading)], (*leading, 1))


def first_true(mask: Any, count: Any) -> Any:
    """The first `count` true entries along the last axis, without a slow running sum over it."""
    *leading, width = mask.shape
    size = min(width, 64)
    padded = tf.pad(tf.cast(mask, tf.float32), [(0, 0)] * len(leading) + [(0, -width % size)])
    groups = tf.reshape(padded, (*leading, -1, size))
    totals = tf.reduce_sum(groups, axis=-1)
    whole = tf.cumsum(totals, axis=-1) < count
    count -= tf.reduce_sum(tf.where(whole, totals, 0.0), axis=-1, keepdims=True)
    group = tf.reduce_sum(tf.cast(whole, tf.int32), axis=-1)
    within = tf.cumsum(tf.gather(groups, group, batch_dims=len(leading)), axis=-1) < count
    last = size * group + tf.reduce_sum(tf.cast(within, tf.int32), axis=-1)
    return mask & (tf.range(width) <= last[..., None])


def _split(rows: Any, width: int) -> Any:
    """`(blocks, rows in a block, ...)`, padded with rows of 0, for rows that cost `width` each."""
    count = rows.shape[0]
    blocks = math.ceil(count / max(16, BLOCK // width))
    return tf.reshape(tf.pad(rows, [(0, -count % blocks), (0, 0)]), (blocks, -1, rows.shape[1]))
