"""The key under which a network's conversions and features are kept."""

import hashlib
import json
import re

import keras
import numpy as np
from keras import ops

from keras_onn.backbones.graph import leaves

__all__ = ["fingerprint"]


def fingerprint(network: keras.Model) -> str:
    """A hash of all that decides the outputs: the architecture, the weights, and users' code."""
    config = json.dumps(network.get_config(), default=str)
    # Keras numbers its layers and tensors by how many the process has made.
    config = re.sub(r'(_\d+)+"|"shared_object_id": \d+(, )?|"trainable": \w+', '"', config)
    digest = hashlib.sha256(re.sub(r"[^\w.-]", "", config).encode())
    values = list(network.weights)
    if any(map(_runs_users_code, leaves(network))):
        # No config shows that code, or what it calls in turn. What it does to a few images will.
        noise = np.random.default_rng(0).uniform(size=(3, *network.input_shape[1:]))
        probes = np.stack([255 * noise[0], 32 * noise[1], 255 - 32 * noise[2]]).astype("float32")
        values += keras.tree.flatten(network(probes, training=False))
    for value in values:
        digest.update(ops.convert_to_numpy(value).tobytes())
    return digest.hexdigest()[:32]


def _runs_users_code(layer: keras.Layer) -> bool:
    parts = [layer, getattr(layer, "activation", layer), getattr(layer, "function", layer)]
    modules = (getattr(part, "__module__", "") for part in parts)
    return not all(module.startswith(("keras.", "keras_onn.")) for module in modules)
