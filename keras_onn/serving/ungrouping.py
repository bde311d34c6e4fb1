"""Grouped convolutions as plain ones. Keras compiles them with XLA, which servers leave off."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_onn.backbones.graph import Tensor, altered, leaves, rewire
from keras_onn.models import Committee
from keras_onn.runs import Classifier

__all__ = ["ungrouped"]


def ungrouped(model: Classifier) -> Classifier:
    """`model`, or an equal one whose backbone has no grouped convolution."""
    if isinstance(model, Committee):
        committee = Committee([ungrouped(member) for member in model.members])
        committee.advice.set_weights(model.advice.get_weights())
        return committee
    if not any(
        getattr(layer, "groups", 1) > 1 for layer in leaves(getattr(model, "backbone", model))
    ):
        return model
    plain = rewire(model.backbone, _ungroup)
    backbone = keras.saving.serialize_keras_object(plain)
    other = type(model).from_config(model.get_config() | {"backbone": backbone})
    other.backbone.set_weights(plain.get_weights())
    for ours, theirs in zip(_others(other), _others(model), strict=True):
        ours.assign(theirs)
    return other


def _others(model: Classifier) -> list[keras.Variable]:
    of_backbone = {id(weight) for weight in model.backbone.weights}
    return [weight for weight in model.weights if id(weight) not in of_backbone]


def _ungroup(layer: Any, x: Tensor) -> Tensor | None:
    if not isinstance(layer, layers.Conv2D) or layer.groups == 1:
        return None
    (kernel, *bias), groups = layer.get_weights(), layer.groups
    if kernel.shape[2] == 1:
        names = (
            "kernel_size",
            "strides",
            "padding",
            "dilation_rate",
            "activation",
            "use_bias",
            "name",
        )
        options = {name: getattr(layer, name) for name in names}
        depthwise = layers.DepthwiseConv2D(depth_multiplier=layer.filters // groups, **options)
        x = depthwise(x)
        depthwise.set_weights([kernel.reshape(depthwise.kernel.shape), *bias])
        return x
    outputs = []
    for n, part in enumerate(ops.split(x, groups, axis=-1)):
        plain = altered(layer, groups=1, filters=layer.filters // groups, name=f"{layer.name}_{n}")
        outputs.append(plain(part))
        plain.set_weights([np.split(weight, groups, axis=-1)[n] for weight in (kernel, *bias)])
    return ops.concatenate(outputs, axis=-1)
