"""The TensorFlow fast path of the BRP layers: small functions that XLA fuses.

It is taken only for a batch whose size is known. A graph traced for any batch size, or for one
image, keeps plain ops, because that is what gets exported and a server may have XLA turned off.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras

SMALLEST = 4096  # values; below this, compiling costs more than it ever saves
BLOCK = 640_000  # values that stay in the CPU's cache over the passes of a search


def applies(x: Any, values_per_example: int) -> bool:
    """Whether to take the fast path for the batch `x`."""
    if keras.backend.backend() != "tensorflow" or not x.shape.is_fully_defined():
        return False
    import tensorflow as tf

    batch = x.shape[0]
    return batch * values_per_example >= SMALLEST and (batch > 1 or tf.executing_eagerly())


def run(function: Callable[..., Any], *tensors: Any, **settings: Any) -> Any:
    """`function(*tensors, **settings)`, compiled."""
    import tensorflow as tf

    shapes = tuple(tuple(tensor.shape) for tensor in tensors)
    return _compile(function, shapes, **settings)(*map(tf.convert_to_tensor, tensors))


@functools.lru_cache(maxsize=64)
def _compile(function: Callable[..., Any], shapes: tuple, **settings: Any) -> Callable[..., Any]:
    import tensorflow as tf

    # One function for each of `shapes` bounds the memory, and avoids warnings about retracing.
    return tf.function(functools.partial(function, **settings), jit_compile=True, autograph=False)


def kth_largest(x: Any, k: int) -> Any:
    """The k-th largest float32 along the last axis, which is kept with length 1.

    A binary search over the 32 bits of the answer. Each step only counts, which vectorises,
    whereas the heap inside `top_k` mispredicts a branch for most values that it takes in.
    """
    import tensorflow as tf

    def ordered(bits: Any) -> Any:
        """Makes a float's bits sort as the float does, and back."""
        return tf.where(bits < 0, bits ^ 0x7FFFFFFF, bits)

    def search(block: Any) -> Any:
        keys = ordered(tf.bitcast(block, tf.int32))

        def step(bit: Any, found: Any) -> tuple[Any, Any]:
            guess = found + tf.bitwise.left_shift(1, bit)
            count = tf.reduce_sum(tf.cast(keys >= guess, tf.float32), axis=1, keepdims=True)
            return bit - 1, tf.where(count >= k, guess, found)

        lowest = tf.fill((block.shape[0], 1), tf.int32.min)
        _, found = tf.while_loop(lambda bit, _: bit >= 0, step, (31, lowest))
        return tf.bitcast(ordered(found), tf.float32)

    *leading, width = x.shape
    rows = math.prod(leading)
    blocks = min(rows, math.ceil(rows * width / BLOCK))
    padded = tf.pad(tf.reshape(x, (rows, width)), [(0, -rows % blocks), (0, 0)])
    found = tf.map_fn(search, tf.reshape(padded, (blocks, -1, width)))
    return tf.reshape(tf.reshape(found, [-1])[:rows], (*leading, 1))
