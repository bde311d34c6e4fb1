"""Labelled images as `tf.data`, and noise to add to them."""

from keras_onn.data.loading import load
from keras_onn.data.noise import NOISE_KINDS, add_noise

__all__ = ["NOISE_KINDS", "add_noise", "load"]
