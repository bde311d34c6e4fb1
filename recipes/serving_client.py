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


def main(url: str, *paths: str) -> int:
    """Prints a line for each photo. As `keras-onn predict` does, it gives 1 if any failed."""
    found = [path for path in paths if Path(path).is_file()]
    answers, failed = dict(zip(found, classify(url, found) if found else [], strict=True)), False
    for path in paths:
        answer = answers.get(path, {"error": "no such file"})
        if answer["error"]:
            print(path, f"error: {answer['error']}", sep="\t")
            failed = True
        else:
            print(path, answer["label"], *["unfamiliar"] * answer["unfamiliar"], sep="\t")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
