"""The exports and the server against `predict`: `python -m benchmarks.serving --run RUN`."""

import argparse
import base64
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
import tensorflow as tf

import keras_onn
from benchmarks.common import COMMAND, publish, sample, seconds
from keras_onn import Prediction, Predictor
from keras_onn.parallel import batched, ordered_map
from recipes import onnx_predict

Ask = Callable[[bytes], tuple[int, Any]]


def label_of(result: Prediction) -> str | None:
    return result.label if result.labels is None else ";".join(result.labels)


def exports(predictor: Predictor, paths: list[Path], repeats: int) -> list[dict[str, Any]]:
    """From file to label. Like `Predictor`, the ONNX recipe gets a few photos at a time."""
    with tempfile.TemporaryDirectory() as folder:
        saved = tf.saved_model.load(keras_onn.export(predictor.model, Path(folder, "saved")))
        portable = onnx_predict.Classifier(
            keras_onn.export(predictor.model, Path(folder, "onnx"), "onnx")
        )

    def from_saved_model() -> list[str]:
        parts = (tf.constant([path.read_bytes() for path in part]) for part in batched(paths, 16))
        replies = (saved.signatures["serving_default"](image_bytes=part) for part in parts)
        return [label.decode() for reply in replies for label in reply["label"].numpy()]

    ways: dict[str, Callable[[], list]] = {
        "Predictor": lambda: [label_of(result) for result in predictor.predict(paths)],
        "ONNX": lambda: [found["label"] for found in ordered_map(portable, paths)],
        "SavedModel": from_saved_model,
    }
    labels = {name: np.array(way()) for name, way in ways.items()}
    times = np.median([[seconds(way) for way in ways.values()] for _ in range(repeats)], axis=0)
    return [
        {
            "Way": name,
            "Photos": len(paths),
            "Same label, %": 100 * np.mean(labels[name] == labels["Predictor"]),
            "ms a photo": 1000 * spent / len(paths),
            "Time over Predictor's": spent / times[0],
        }
        for name, spent in zip(ways, times, strict=True)
    ]


@contextmanager
def serving(run: Path) -> Iterator[tuple[Ask, psutil.Process]]:
    """The command, on a free port of this machine."""
    command = [str(COMMAND), "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (line for line in process.stderr or () if line.startswith("Serving at"))
            url = urlsplit(next(lines).split()[-1])

            def ask(body: bytes) -> tuple[int, Any]:
                with closing(HTTPConnection(url.netloc, timeout=120)) as connection:
                    connection.request("POST", url.path, body)
                    reply = connection.getresponse()
                    return reply.status, json.load(reply)

            yield ask, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


def body_of(*files: bytes) -> bytes:
    return json.dumps(
        {"instances": [{"b64": base64.b64encode(f).decode()} for f in files]}
    ).encode()


def throughput(
    ask: Ask, predictor: Predictor, paths: list[Path], clients: int, repeats: int
) -> dict[str, Any]:
    """One photo a request. The clients share the server's cores."""
    bodies = [body_of(path.read_bytes()) for path in paths]
    with ThreadPoolExecutor(clients) as pool:

        def served() -> None:
            if {status for status, _ in pool.map(ask, bodies)} != {200}:
                raise RuntimeError("The server refused a request.")

        ways = served, lambda: predictor.predict(paths)
        times = [[seconds(way) for way in ways] for _ in range(repeats + 1)]
    ours, direct = len(paths) / np.median(times[1:], axis=0)
    return {
        "Clients": clients,
        "serve, photos/s": ours,
        "Predictor, photos/s": direct,
        "Share, %": 100 * ours / direct,
    }


def soak(
    ask: Ask, server: psutil.Process, files: Sequence[bytes], clients: int, requests: int
) -> dict[str, Any]:
    """A tenth of the requests are junk, and a tenth of the others' images."""
    files = [*files, b"", b"not an image", files[0][:200]]
    alone = [ask(body_of(file))[1]["predictions"][0] for file in files]
    chances = np.repeat([0.9 / (len(files) - 3), 0.1 / 3], [len(files) - 3, 3])
    junk = b"", b"{", b"[1]", b'{"instances": 3}', b"\xff" * 100_000

    def is_same(row: dict[str, Any], expected: dict[str, Any]) -> bool:
        exact = "label", "passes", "unfamiliar", "error"
        is_close = np.allclose(row["probabilities"], expected["probabilities"], atol=1e-4)
        return is_close and all(row[name] == expected[name] for name in exact)

    def is_right(number: int) -> bool:
        rng = np.random.default_rng(number)
        if rng.random() < 0.1:
            return ask(junk[rng.integers(len(junk))])[0] == 400
        chosen = rng.choice(len(files), rng.choice([1, 1, 1, 2, 3]), p=chances)
        status, reply = ask(body_of(*(files[n] for n in chosen)))
        pairs = itertools.zip_longest(reply.get("predictions", ()), chosen)
        return status == 200 and all(row and is_same(row, alone[n]) for row, n in pairs)

    start, wrong, memory = time.perf_counter(), 0, {}
    with ThreadPoolExecutor(clients) as pool:
        for part, numbers in enumerate(np.array_split(range(requests), 4), 1):
            wrong += sum(not right for right in pool.map(is_right, numbers))
            memory[f"MB after {25 * part}%"] = server.memory_info().rss / 1e6
    return {"Requests": requests, "Wrong": wrong, "Seconds": time.perf_counter() - start} | memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--split", default="test", help="the photos to use")
    parser.add_argument("--photos", type=int, default=500, help="at most")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--only", choices=("exports", "serve"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    records = [r for r in keras_onn.Run(options.run).records if r.split == options.split]
    if not records:
        parser.error(f"{options.run} has no {options.split} split")
    paths = [Path(record.path) for record in sample(records, options.photos)]
    predictor, stem = Predictor(options.run), f"serving-{options.run.resolve().name}"
    if options.only != "serve":
        publish(exports(predictor, paths, options.repeats), options.out / f"{stem}-exports.md", 2)
    if options.only != "exports":
        with serving(options.run) as (ask, server):
            row = throughput(ask, predictor, paths, options.clients, options.repeats)
            publish([row], options.out / f"{stem}-throughput.md")
            files = [path.read_bytes() for path in paths]
            row = soak(ask, server, files, options.clients, options.requests)
            publish([row], options.out / f"{stem}-soak.md")


if __name__ == "__main__":
    main()
