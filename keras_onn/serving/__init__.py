"""Exports that run without keras_onn, and a server. Each loads its libraries when it is used."""

import asyncio
import importlib
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

from keras_onn.files import StrPath
from keras_onn.runs import Classifier, Run, load_trained
from keras_onn.serving.answering import Answerer
from keras_onn.serving.ungrouping import ungrouped

__all__ = ["export", "serve"]

FILES = {"saved_model": "saved_model.pb", "litert": "model.tflite", "onnx": "model.onnx"}
NOT_IN_NAME = r"[^A-Za-z0-9_.-]"


def export(
    run: StrPath | Run | Classifier,
    out: StrPath,
    format: str = "saved_model",
    false_alarms: float | None = None,
) -> Path:
    """Writes a model for serving to the next numbered folder of `out`, and returns that folder.

    Args:
        run: A run folder, a `.keras` file, or a model.
        out: The folder of versions: `out/1`, then `out/2`. Each appears whole or not at all.
        format: `"saved_model"`, for TensorFlow Serving; `"litert"`; or `"onnx"`, which needs
            `keras_onn[onnx]`.
        false_alarms: As for `Predictor`.

    Example:

    >>> keras_onn.export("run", "served").name
    '1'
    """
    if format not in FILES:
        raise ValueError(f"`format` must be one of {list(FILES)}. Received: format={format!r}")
    if format == "onnx":
        _require("tf2onnx", "onnx")
    write = getattr(importlib.import_module(f"{__name__}.{format}"), f"write_{format}")
    model = ungrouped(load_trained(run, false_alarms))
    versions = Path(out).expanduser()
    # A server would try to load the newest, whatever its format.
    if any(any(versions.glob(f"[0-9]*/{FILES[other]}")) for other in FILES.keys() - {format}):
        raise FileExistsError(f"{out} holds exports in another format. Choose another folder.")
    versions.mkdir(parents=True, exist_ok=True)
    # A server polls `out` for folders with a number for a name, and passes over this one.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=versions) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        write(model, draft)
        numbers = [int(path.name) for path in versions.iterdir() if path.name.isdecimal()]
        return draft.rename(versions / str(max(numbers, default=0) + 1))


def serve(
    run: StrPath | Run | Classifier,
    host: str = "127.0.0.1",
    port: int = 8501,
    name: str | None = None,
    false_alarms: float | None = None,
) -> None:
    """Answers TensorFlow Serving's REST calls until SIGTERM or Ctrl-C. It needs `keras_onn[serve]`.

    Call it from the main thread.

    Args:
        run: A run folder, a `.keras` file, or a model.
        host: The address to listen on. By default only this machine can ask. There is no login.
        port: The port, or 0 for a free one.
        name: The model's name in `/v1/models/NAME:predict`. By default the run folder's.
        false_alarms: As for `Predictor`.

    Example:

    >>> keras_onn.serve("run", name="photos")  # doctest: +SKIP
    >>> keras_onn.serve("run", name="line/4")
    Traceback (most recent call last):
    ValueError: `name` may hold letters, digits, '_', '.' and '-'. Received: name='line/4'
    """
    if name is None:
        path = (
            run.folder if isinstance(run, Run) else run if isinstance(run, str | Path) else "model"
        )
        name = re.sub(NOT_IN_NAME, "_", Path(path).resolve().name.removesuffix(".keras"))
    if not name or re.search(NOT_IN_NAME, name):
        raise ValueError(f"`name` may hold letters, digits, '_', '.' and '-'. Received: {name=}")
    if not host.strip():  # To a socket, that means every address.
        raise ValueError("`host` is empty. For every address of this machine, give 0.0.0.0.")
    if not 0 <= port < 2**16:
        raise ValueError(f"`port` must be from 0 to 65535. Received: {port=}")
    _require("aiohttp", "serve")
    from keras_onn.serving.server import Server

    asyncio.run(Server(Answerer(run, false_alarms), name).run(host, port))


def _require(package: str, extra: str) -> None:
    if not find_spec(package):
        raise ModuleNotFoundError(
            f'This needs the extra "{extra}". In the project\'s folder: pip install ".[{extra}]"'
        )
