"""Asks `keras-onn serve` or TensorFlow Serving: `python recipes/serving_client.py URL PHOTO...`.

The URL is such as http://localhost:8501/v1/models/photos:predict. It needs no packages.
"""

import base64
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen


def classify(url: str, paths: Sequence[str]) -> list[dict[str, Any]]:
    """For each photo: `label`, `probabilities`, `passes`, `box`, `unfamiliar` and `error`.

    `error` is empty if the photo was read. A run with a normal class adds `score`.
    """
    instances = [{"b64": base64.b64encode(Path(path).read_bytes()).decode()} for path in paths]
    body = json.dumps({"signature_name": "serving_default", "instances": instances}).encode()
    with urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=60) as reply:
        return json.load(reply)["predictions"]


if __name__ == "__main__":
    url, *paths = sys.argv[1:]
    for path, answer in zip(paths, classify(url, paths), strict=True):
        print(
            path,
            answer["error"] or answer["label"],
            *["unfamiliar"] * answer["unfamiliar"],
            sep="\t",
        )
