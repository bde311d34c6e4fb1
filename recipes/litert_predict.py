"""Runs a LiteRT export without TensorFlow: it needs only ai-edge-litert, NumPy and Pillow.

keras-onn export run mobile --format litert
python recipes/litert_predict.py mobile/1 photo.jpg
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


class Answer(NamedTuple):
    probabilities: np.ndarray
    passes: int
    box: list[int]  # Round the strongest evidence, in the photo's pixels.
    unfamiliar: bool
    score: float | None  # Only with a normal class.


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.labels = json.loads((folder / "labels.json").read_bytes())
        self.model = Interpreter(str(folder / "model.tflite"))
        self.model.allocate_tensors()
        stated = folder / "value_range.json"
        self.value_range: list[float] = (
            json.loads(stated.read_bytes()) if stated.exists() else [0, 65536]
        )

    def read(self, path: Path) -> Image.Image:
        photo = ImageOps.exif_transpose(Image.open(path))
        if photo.mode.startswith(("I", "F")):  # Grey, with more than 8 bits.
            black, white = self.value_range
            grey = (np.asarray(photo, "float32") - black) * 256 / (white - black)
            photo = Image.fromarray(grey.clip(0, 255).astype("uint8"))
        if photo.has_transparency_data:  # Training saw it on white.
            paper = Image.new("RGBA", photo.size, "white")
            photo = Image.alpha_composite(paper, photo.convert("RGBA"))
        return photo.convert("RGB")

    def __call__(self, path: Path) -> Answer:
        (image,) = self.model.get_input_details()
        photo = original = self.read(path)
        _, height, width, _ = image["shape_signature"]
        if height < 0:  # A scan takes a photo as it is.
            self.model.resize_tensor_input(image["index"], [1, photo.height, photo.width, 3])
            self.model.allocate_tensors()
        else:
            photo = photo.resize((width, height), Image.Resampling.BILINEAR)
        self.model.set_tensor(image["index"], np.asarray(photo)[None])
        self.model.invoke()
        found = {
            o["dtype"]: self.model.get_tensor(o["index"])[0]
            for o in self.model.get_output_details()
        }
        box = found[np.int64] * np.divide(original.size * 2, photo.size * 2)
        corners, verdict = (
            box.round().astype(int).tolist(),
            (found[np.bool_], found.get(np.float64)),
        )
        return Answer(found[np.float32], found[np.int32], corners, *verdict)


if __name__ == "__main__":
    classifier, failed = Classifier(Path(sys.argv[1])), False
    for name in sys.argv[2:]:
        try:
            probabilities, passes, box, unfamiliar, score = classifier(Path(name))
        except OSError as error:
            print(name, f"error: {error}", sep="\t")
            failed = True
            continue
        label = classifier.labels[probabilities.argmax()]
        verdict = "" if score is None else f"{score:.3f}", "unfamiliar" if unfamiliar else ""
        print(name, label, f"{probabilities.max():.3f}", passes, box, *verdict, sep="\t")
    sys.exit(failed)
