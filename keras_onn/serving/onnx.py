"""The ONNX export: pixels in, with early exit or the whole scan inside the model.

It never imports ONNX Runtime, whose official builds report their use to their maker.
"""

import json
from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf

from keras_onn.layers.resampling import Tensor
from keras_onn.runs import Classifier
from keras_onn.serving.graph import Outputs, named, one_photo, photo_specs
from keras_onn.serving.onnx_converter import resized, to_onnx


def write_onnx(model: Classifier, folder: Path) -> None:
    photo = one_photo(model, resize=resized)

    def answer(image: Tensor) -> Outputs:
        return photo(image, tf.shape(image)[:2])

    def serve(images: Tensor) -> dict[str, Tensor]:
        return named(model, tf.map_fn(answer, images, fn_output_signature=photo_specs(model)))

    try:
        proto = to_onnx(serve, tf.TensorSpec([None, None, None, 3], "uint8", "images"), model)
        onnx.checker.check_model(proto)  # The converter leaves an op that it does not know.
    except Exception as error:  # It raises many types.
        cause = str(error).strip().partition("\n")[0][-300:]
        raise ValueError(f"This model does not convert to ONNX: {cause}") from error
    onnx.helper.set_model_props(proto, {k: json.dumps(v) for k, v in _metadata(model).items()})
    onnx.save(proto, folder / "model.onnx")


def _metadata(model: Classifier) -> dict[str, Any]:
    verdict = None if model.normal is None else model.verdict
    return {
        "labels": list(model.class_names),
        "multi_label": model.multi_label,
        "normal": model.normal,
        "threshold": None if verdict is None else float(verdict.threshold.numpy()),
        "value_range": model.value_range,
    }
