"""Requests that TensorFlow Serving replays before it takes traffic."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue

MOST_SIDE = 1100


def write_warmup(folder: Path, size: tuple[int, int]) -> None:
    pixels = np.random.default_rng(0).integers(
        256, size=(1, *np.minimum(size, MOST_SIDE), 3), dtype="uint8"
    )
    jpeg = tf.io.encode_jpeg(pixels[0]).numpy()
    (folder / "assets.extra").mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
        writer.write(_prediction_log("serving_default", "image_bytes", [jpeg]))
        writer.write(_prediction_log("serve_pixels", "images", pixels[:, :64, :64]))


def _prediction_log(signature: str, name: str, value: object) -> bytes:
    """A serialised `PredictionLog`; `tensorflow-serving-api` would pin TensorFlow and add gRPC."""
    tensor = tf.make_tensor_proto(value).SerializeToString()
    model_spec = _field(3, signature.encode())
    request = _field(1, model_spec) + _field(2, _field(1, name.encode()) + _field(2, tensor))
    return _field(6, _field(1, request))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field. `BytesValue` writes one, but always as field 1."""
    return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]
