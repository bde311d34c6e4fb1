"""Runs an ONNX export: it needs only onnxruntime, NumPy and Pillow.

keras-onn export run portable --format onnx
python recipes/onnx_predict.py portable/1 photo.jpg
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or it reports its use to its maker, from the import on.
import onnxruntime


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(value) for key, value in stored.items()}

    def __call__(self, path: Path) -> dict[str, Any]:
        """Each of the model's outputs, by name."""
        photo = ImageOps.exif_transpose(Image.open(path))
        if photo.mode.startswith(("I", "F")):  # Grey, with more than 8 bits.
            black_and_white = self.metadata["value_range"] or (0, 65536)
            levels = np.interp(np.asarray(photo), black_and_white, (0, 256))
            photo = Image.fromarray(levels.clip(0, 255).astype("uint8"))
        if photo.has_transparency_data:  # Training saw it on white.
            paper = Image.new("RGBA", photo.size, "white")
            photo = Image.alpha_composite(paper, photo.convert("RGBA"))
        values = self.session.run(None, {"images": np.asarray(photo.convert("RGB"))[None]})
        return {o.name: v[0] for o, v in zip(self.session.get_outputs(), values, strict=True)}


if __name__ == "__main__":
    classifier, failed = Classifier(Path(sys.argv[1])), False
    for name in sys.argv[2:]:
        try:
            found = classifier(Path(name))
        except OSError as error:
            print(name, f"error: {error}", sep="\t")
            failed = True
            continue
        score = f"{found['score']:.3f}" if "score" in found else ""
        doubt = "unfamiliar" if found["unfamiliar"] else ""
        print(name, found["label"], found["box"].tolist(), score, doubt, sep="\t")
    sys.exit(failed)
