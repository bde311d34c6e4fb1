"""Exports that run without keras_onn."""

import tempfile
from pathlib import Path

from keras_onn.files import StrPath
from keras_onn.runs import Classifier, Run, load_trained
from keras_onn.serving.litert import write_litert
from keras_onn.serving.saved_model import write_saved_model
from keras_onn.serving.ungrouping import ungrouped

__all__ = ["export"]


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
        format: `"saved_model"`, for TensorFlow Serving, or `"litert"`.
        false_alarms: As for `Predictor`.

    Example:

    >>> keras_onn.export("run", "served").name
    '1'
    """
    writers = {"saved_model": write_saved_model, "litert": write_litert}
    if format not in writers:
        raise ValueError(f"`format` must be one of {list(writers)}. Received: format={format!r}")
    model = ungrouped(load_trained(run, false_alarms))
    versions = Path(out).expanduser()
    other = "model.tflite" if format == "saved_model" else "saved_model.pb"
    if any(versions.glob(f"[0-9]*/{other}")):  # A server would try to load the newest of either.
        raise FileExistsError(f"{out} holds exports in another format. Choose another folder.")
    versions.mkdir(parents=True, exist_ok=True)
    # A server polls `out` for folders with a number for a name, and passes over this one.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=versions) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        writers[format](model, draft)
        numbers = [int(path.name) for path in versions.iterdir() if path.name.isdecimal()]
        return draft.rename(versions / str(max(numbers, default=0) + 1))
