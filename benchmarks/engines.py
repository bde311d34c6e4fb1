"""Crops a second on each candidate engine: `python -m benchmarks.engines`.

It needs `openvino`, which reports usage when it is imported, so
its telemetry package is blocked first.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.common import make_parser, publish, seconds
from keras_onn import build_backbone
from keras_onn.backbones import Backbone
from keras_onn.data.images import read_image
from keras_onn.data.views import cut_view
from keras_onn.inference.engine import open_engine, to_litert


def openvino(backbone: Backbone, precision: str) -> Callable[[np.ndarray], np.ndarray]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(to_litert(backbone, tf.TensorSpec((1, *backbone.crop_size, 3))))
        hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
        queue = ov.AsyncInferQueue(ov.Core().compile_model(path, "CPU", hints))

    def read(crops: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(crops), backbone.width))
        queue.set_callback(
            lambda request, n: np.copyto(vectors[n], request.get_output_tensor().data[0])
        )
        for n, crop in enumerate(crops):
            queue.start_async(crop[None].astype("float32"), n)
        queue.wait_all()
        return vectors

    return read


def main() -> None:
    args = make_parser(__doc__).parse_args()
    paths = sorted(args.data.glob("val/*/*.jpg"))[:64]
    crops = np.stack([cut_view(read_image(path), (224, 224)) for path in paths])
    rows = []
    for name in ("MobileNetV3Large", "ResNet50"):
        backbone = build_backbone(name)
        keras, litert = (open_engine(backbone, engine) for engine in ("keras", "auto"))
        engines: dict[str, Any] = {
            "Keras": lambda x: keras(x)[0],  # noqa: B023
            "LiteRT": lambda x: litert(x)[0],  # noqa: B023
            "OpenVINO float32": openvino(backbone, "f32"),
            "OpenVINO bfloat16": openvino(backbone, "bf16"),
        }
        outputs = {key: read(crops) for key, read in engines.items()}
        times = {key: seconds(lambda: read(crops)) for key, read in engines.items()}  # noqa: B023
        for key, output in outputs.items():
            error = np.linalg.norm(output - outputs["Keras"]) / np.linalg.norm(output)
            speed = {"Crops/s": len(crops) / times[key], "Times Keras": times["Keras"] / times[key]}
            rows.append(
                {"Backbone": name, "Engine": key} | speed | {"Feature error (%)": 100 * error}
            )
    publish(rows, args.out / "engines.md")


if __name__ == "__main__":
    main()
