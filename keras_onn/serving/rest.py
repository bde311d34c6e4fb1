"""The bodies of TensorFlow Serving's REST predict call, for the SavedModel's two signatures."""

import base64
import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from keras_onn.data.images import UnreadableImage
from keras_onn.serving.answering import Upload

__all__ = ["Question", "parse"]

MOST_IMAGES = 256
INPUTS = {"serving_default": "image_bytes", "serve_pixels": "images"}


class Question(NamedTuple):
    uploads: list[Upload]
    is_columnar: bool

    def reply(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        """The answers, in the format of the question."""
        if self.is_columnar:
            return {"outputs": {name: [row[name] for row in rows] for name in rows[0]}}
        return {"predictions": rows}


def parse(body: bytes) -> Question:
    """Raises a `ValueError` for a fault in the whole request. One in an image stays with it."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The request is not JSON: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise ValueError('The request must be an object with either "instances" or "inputs".')
    signature = request.get("signature_name") or "serving_default"
    if signature not in list(INPUTS):
        raise ValueError(f'"signature_name" must be one of: {", ".join(INPUTS)}.')
    name, is_columnar = INPUTS[signature], "inputs" in request

    def unnamed(value: Any) -> Any:
        return value.get(name, value) if isinstance(value, dict) else value

    images = unnamed(request["inputs"]) if is_columnar else request["instances"]
    if not isinstance(images, list) or not 0 < len(images) <= MOST_IMAGES:
        raise ValueError(f'The input "{name}" must be a list of 1 to {MOST_IMAGES} images.')
    read = _file if name == "image_bytes" else _pixels
    return Question([read(unnamed(image)) for image in images], is_columnar)


def _file(value: Any) -> Upload:
    with suppress(KeyError, TypeError, ValueError):
        return base64.urlsafe_b64decode(value["b64"])  # It takes the standard alphabet too.
    return UnreadableImage("", 'an image must be {"b64": "..."}, with its file\'s bytes in base64')


def _pixels(value: Any) -> Upload:
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        numbers = np.array(value, "float32")
        if np.array_equal(pixels := numbers.astype("uint8"), numbers):
            return pixels
    return UnreadableImage("", "an image must be rows of pixels, in whole numbers from 0 to 255")
