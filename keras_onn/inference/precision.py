"""Copies of a network in the precision that suits the device."""

import itertools

import keras

from keras_onn.backbones.graph import altered, copied, leaves
from keras_onn.layers import DenseUnifier, FoldUnifier, LinearUnifier

__all__ = ["replicated"]

HEADS = keras.layers.Dense | DenseUnifier | FoldUnifier | LinearUnifier


def replicated(network: keras.Model, is_mixed: bool) -> keras.Model:
    """A copy of a Functional `network`. If `is_mixed`, all but its heads compute in float16."""
    from_the_end = reversed([layer for layer in leaves(network) if layer.weights])
    heads = list(itertools.takewhile(lambda layer: isinstance(layer, HEADS), from_the_end))

    def clone(layer: keras.Layer) -> keras.Layer:
        if not is_mixed or layer in heads or copied(layer) is layer:
            return copied(layer)
        return altered(layer, dtype="mixed_float16")

    plain = keras.Model(network.inputs[0], network.output)
    replica = keras.models.clone_model(plain, clone_function=clone, recursive=True)
    for ours, theirs in zip(replica.weights, plain.weights, strict=True):
        ours.assign(keras.ops.copy(theirs))  # JAX would share the buffer, and training frees it.
    return replica
