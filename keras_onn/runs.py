"""The run folder: what it holds, its format version, and who may write to it."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import keras

from keras_onn.data.records import Box, Record
from keras_onn.files import DRAFT, StrPath, atomic, write_json
from keras_onn.models import ONN, BRPClassifier, Committee, ScanClassifier

__all__ = ["FORMAT_VERSION", "Classifier", "Run", "load_classifier", "load_trained"]

FORMAT_VERSION = 5
MARKER = "keras_onn's work in progress. Safe to delete.\n"
FILES = (
    "model.keras",
    "report.html",
    "held_out.csv",
    "split.json",
    "metrics.json",
    "settings.json",
)
Classifier = ONN | ScanClassifier | Committee | BRPClassifier


class Run:
    """The folder that `train` writes. It is finished once it holds `settings.json`.

    Example:

    >>> run = keras_onn.Run("run")
    >>> run.settings["format_version"], run.load_model().class_names
    (5, ['checked', 'ribbed', 'striped'])
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).expanduser()
        self.cache = self.folder / "cache"

    @property
    def is_finished(self) -> bool:
        settings = self.folder / "settings.json"
        text = settings.read_bytes() if settings.is_file() else b""
        return b'"format_version"' in text and b'"preset"' in text

    @property
    def settings(self) -> dict[str, Any]:
        """How the run was made."""
        if not (self.folder / "settings.json").is_file():
            hint = " Run the same `train` command again to finish it." * self._is_started()
            raise FileNotFoundError(f"{self.folder} is not a finished run.{hint}")
        settings = self._read("settings.json")
        version = settings.get("format_version") if isinstance(settings, dict) else None
        if not isinstance(version, int):
            raise ValueError(f"{self.folder / 'settings.json'} is damaged: no format version.")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{self.folder} has format version {version}, but this keras_onn reads up to "
                f"{FORMAT_VERSION}. Upgrade keras_onn."
            )
        return settings

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures behind the table and the report."""
        return self._read("metrics.json")

    @property
    def records(self) -> list[Record]:
        """Every image, with its split."""
        try:
            records = []
            for saved in self._read("split.json"):
                labels = tuple(saved["labels"])
                boxes = tuple(Box(*box) for box in saved.get("boxes", ()))
                records.append(Record(**saved | {"labels": labels, "boxes": boxes}))
            return records
        except (TypeError, KeyError) as error:
            raise ValueError(f"{self.folder / 'split.json'} is damaged: {error}") from error

    def load_model(self) -> Classifier:
        """The trained model."""
        _ = self.settings  # Refuses an unfinished run, or a newer format.
        return load_classifier(self.folder / "model.keras")

    @contextmanager
    def writing(self, overwrite: bool) -> Iterator[None]:
        """Holds the run for one training. The lock dies with its process."""
        self._check_free(overwrite)
        is_new = not self.folder.exists()
        self.cache.mkdir(parents=True, exist_ok=True)
        if not self._is_started():
            (self.cache / "README.txt").write_text(MARKER)
        lock = filelock.FileLock(self.cache / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise OSError(f"Another training is writing to {self.folder}.") from None
        try:
            self._check_free(overwrite)
            for leftover in [*self.cache.glob(DRAFT), *self.cache.glob(f"finished/{DRAFT}")]:
                leftover.unlink()
            yield
        finally:
            lock.release()
            if is_new and {path.name for path in self.cache.iterdir()} <= {"README.txt", "lock"}:
                shutil.rmtree(self.cache)  # It failed before any work, so nothing stays behind.
                with suppress(OSError):
                    self.folder.rmdir()

    def finish(
        self,
        model: Classifier,
        settings: dict[str, Any],
        records: Sequence[Record],
        metrics: dict[str, Any],
        report: str,
        answers: str,
    ) -> None:
        """Writes everything in full before it replaces anything, and `settings.json` last."""
        staged = self.cache / "finished"
        with atomic(staged / "model.keras") as draft:
            model.save(draft)
        for name, text in (("report.html", report), ("held_out.csv", answers)):
            with atomic(staged / name) as draft:
                draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        write_json(staged / "split.json", [asdict(record) for record in records])
        write_json(staged / "metrics.json", metrics)
        write_json(staged / "settings.json", {"format_version": FORMAT_VERSION, **settings})
        (self.folder / "settings.json").unlink(missing_ok=True)
        for name in FILES:
            (staged / name).replace(self.folder / name)

    def _is_started(self) -> bool:
        marker = self.cache / "README.txt"
        return marker.is_file() and marker.read_text(errors="replace") == MARKER

    def _check_free(self, overwrite: bool) -> None:
        if self.is_finished:
            if not overwrite:
                raise FileExistsError(
                    f"{self.folder} holds a finished run. Use --overwrite to replace it."
                )
        elif self.folder.is_file() or (
            not self._is_started() and any(map(_holds_something, self.folder.glob("[!.]*")))
        ):
            raise FileExistsError(f"{self.folder} holds other files. Choose a new or empty folder.")
        # Without settings, these are ours only if a kill came while they were being put in place.
        elif not (overwrite or (self.cache / "finished/settings.json").exists()):
            for path in filter(Path.exists, (self.folder / name for name in FILES)):
                raise FileExistsError(f"{path} is not from a run. Move it, or use --overwrite.")

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.folder / name} is damaged: {error}") from error


def load_classifier(source: StrPath | Run | Classifier) -> Classifier:
    """Opens a run folder or a `.keras` file without running any code in it. A model passes."""
    if isinstance(source, Classifier):
        return source
    if isinstance(source, Run):
        return source.load_model()
    path = Path(source).absolute()
    if path.suffix != ".keras" or path.is_dir():
        return Run(source).load_model()
    if not path.is_file():
        raise FileNotFoundError(f"{source} is missing.")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # A damaged archive fails in zipfile, json, h5py or Keras.
        cause = str(error).strip().splitlines()[-1][-300:]
        raise ValueError(f"{source} is damaged, or needs code to load: {cause}") from error
    if not isinstance(model, Classifier):
        raise ValueError(f"{source} holds a {type(model).__name__}, not a keras_onn classifier.")
    return model


def load_trained(
    source: StrPath | Run | Classifier, false_alarms: float | None = None
) -> Classifier:
    """`load_classifier`, for a model whose answers will be believed, at a rate of false alarms."""
    model = load_classifier(source)
    if not model.is_trained:
        raise ValueError(
            "This model's head was never trained, so its answers would be random. Train it with "
            "`fit`, or use `keras_onn.train`."
        )
    if false_alarms is None:
        return model
    if model.normal is None or model.verdict is None:
        raise ValueError(
            "Setting the false alarms needs a model that was trained with a normal class, by "
            "version 0.3 or later. Train again with --normal CLASS."
        )
    if model is source:  # The caller's model keeps its own threshold.
        copy = type(model).from_config(model.get_config())
        copy.set_weights(model.get_weights())
        return _at_rate(copy, false_alarms)
    return _at_rate(model, false_alarms)


def _at_rate(model: Any, false_alarms: float) -> Classifier:
    if caveat := model.verdict.set_false_alarms(false_alarms):
        logging.getLogger("keras_onn").warning("%s", caveat)
    return model


def _holds_something(path: Path) -> bool:
    return not path.is_dir() or any(path.iterdir())
