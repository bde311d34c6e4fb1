"""Runs a LiteRT export without TensorFlow: it needs only ai-edge-litert, NumPy and Pillow.

keras-onn export run mobile --format litert
python recipes/litert_predict.py mobile/1 photo.jpg
"""

import json
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.labels = json.loads((folder / "labels.json").read_bytes())
        self.model = Interpreter(str(folder / "model.tflite"))
        self.model.allocate_tensors()

    def __call__(self, path: Path) -> tuple[np.ndarray, int]:
        """The probabilities, and the passes that they took."""
        (image,) = self.model.get_input_details()
        _, height, width, _ = image["shape"]
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        photo = photo.resize((width, height), Image.Resampling.BILINEAR)
        self.model.set_tensor(image["index"], np.asarray(photo)[None])
        self.model.invoke()
        outputs = {o["dtype"]: o["index"] for o in self.model.get_output_details()}
        return tuple(self.model.get_tensor(outputs[kind])[0] for kind in (np.float32, np.int32))


if __name__ == "__main__":
    classifier = Classifier(Path(sys.argv[1]))
    for name in sys.argv[2:]:
        probabilities, passes = classifier(Path(name))
        label = classifier.labels[probabilities.argmax()]
        print(name, label, f"{probabilities.max():.3f}", passes, sep="\t")
