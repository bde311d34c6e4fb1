"""Scoring a model on labelled files."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_onn.data.checking import check, unchanged_bytes
from keras_onn.data.collection import collect
from keras_onn.data.images import pixels_in
from keras_onn.data.listing import count, some
from keras_onn.data.noise import add_noise
from keras_onn.data.records import Record, held_out
from keras_onn.files import StrPath
from keras_onn.inference.looks import WholeLook
from keras_onn.inference.metrics import Outcomes, score
from keras_onn.inference.predictor import Passes, Predictor
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.runs import Run

__all__ = ["evaluate", "judge"]

Noise = tuple[str, float]  # kind, intensity


def evaluate(
    run: StrPath | Run,
    data: Any = None,
    *,
    passes: Passes = None,
    noise: Noise | None = None,
    engine: str = "auto",
) -> dict[str, Any]:
    """Scores a run on its own test split, or on other labelled data.

    Args:
        run: The run folder.
        data: Any source that `train` takes. Its test split is used, or else its validation split,
            or else all of it. Images that the run was fitted on are left out.
        passes: A fixed number of views, or `"all"`, in place of early exit.
        noise: `(kind, intensity)` to add to each image; see `keras_onn.data.add_noise`.
        engine: As for `Predictor`.

    Returns:
        The scores (`top1`, `top5`, `balanced`, `recall`, `loss`, `passes`, `images`; or for
        several labels `map` and `exact`), with `split`, `notes`, and the `skipped` files.

    Example:

    >>> scores = keras_onn.evaluate("run")
    >>> scores["split"], scores["top1"] > 0.9
    ('test', True)
    """
    run = run if isinstance(run, Run) else Run(run)
    _ = run.settings  # Refuses an unfinished run, or a newer format.
    if data is None:
        stored = run.metrics
        if records := held_out(run.records):
            records, skipped = _still_there(records, run)
            scores = judge(Predictor(run, engine), records, passes, noise).scores
            skipped = [*stored["skipped"], *skipped]
            return scores | {"split": stored["split"], "notes": stored["notes"], "skipped": skipped}
        if passes or noise:
            raise ValueError(
                f"{run.folder} has no test split, and was fitted or tuned on all its images. "
                "Trying other passes or noise needs labelled images that it has not seen, as DATA."
            )
        note = "The run has no test split, so these are the figures that training reported."
        origin = {"split": stored["split"], "folds": stored.get("folds", 1)}
        return stored["models"][-1] | origin | {"notes": [note], "skipped": []}

    predictor = Predictor(run, engine)
    with tempfile.TemporaryDirectory() as spool:
        collection = collect(
            data,
            Path(spool),
            for_training=False,
            value_range=predictor.model.value_range,
            class_names=predictor.class_names,
        )
        records, notes = _fair(collection.records, run, predictor)
        scores = judge(predictor, records, passes, noise).scores
    return scores | {
        "split": "given",
        "notes": collection.notes + notes,
        "skipped": collection.skipped,
    }


def _still_there(records: list[Record], run: Run) -> tuple[list[Record], list[tuple[str, str]]]:
    """The records whose files are as they were in training, and why each other one is not."""
    checked = check(records)
    digests = {record.path: record.digest for record in checked.records}
    causes = {record.path: reason for record, reason in checked.failures}
    same = [record for record in records if digests.get(record.path) == record.digest]
    skipped = [
        (record.path, causes.get(record.path, "the file has changed since training"))
        for record in records
        if digests.get(record.path) != record.digest
    ]
    if not same:
        raise ValueError(
            f"None of the test images of {run.folder} is as it was in training, starting with "
            f"{skipped[0][0]}: {skipped[0][1]}. To score them where and as they are now, give DATA."
        )
    return same, skipped


def _fair(records: list[Record], run: Run, predictor: Predictor) -> tuple[list[Record], list[str]]:
    """The records that say something about the model, and notes on the others."""
    notes = []
    if not predictor.multi_label and any(len(record.labels) != 1 for record in records):
        raise ValueError("The data has several labels an image, but the model gives one.")
    if unknown := {label for r in records for label in r.labels} - set(predictor.class_names):
        known = [record for record in records if unknown.isdisjoint(record.labels)]
        left_out = count(len(records) - len(known), "image")
        notes.append(f"Left out {left_out} of classes that training never saw: {some(unknown)}.")
        records = known
    fresh = held_out(run.records, among=records)
    if len(fresh) < len(records):
        notes.append(
            f"Left out {count(len(records) - len(fresh), 'image')} that the run was fitted on."
        )
    if not fresh:
        raise ValueError(" ".join(["There is nothing to evaluate on.", *notes]))
    return fresh, notes


def judge(
    predictor: Predictor,
    records: Sequence[Record],
    passes: Passes = None,
    noise: Noise | None = None,
) -> Outcomes:
    """Predicts the records as `Predictor` does, and scores the answers."""
    look, fixed = predictor.look, predictor.count(passes)

    def disturb(pixels: np.ndarray, seed: int) -> np.ndarray:
        return np.asarray(add_noise(pixels, *noise, seed=seed)) if noise else pixels

    def answer(batch: list[tuple[int, Record]]) -> Iterator[tuple[Record, np.ndarray, int]]:
        images = {n: look.read(unchanged_bytes(record)) for n, record in batch}
        if isinstance(look, WholeLook):
            answers = look.answer(np.stack([disturb(look.pixels(images[n]), n) for n in images]))
        else:
            if noise:  # Views are cut from 8-bit photos, so here the noise is clipped.
                noisy = {n: disturb(np.asarray(images[n]), n).clip(0, 255) for n in images}
                images = {n: Image.fromarray(noisy[n].round().astype("uint8")) for n in noisy}
            answers = look(list(images.values()), fixed)
        return zip((record for _, record in batch), *answers, strict=True)

    batches = batched(enumerate(records), look.batch_size)
    parts = ordered_map(answer, batches, lambda batch: pixels_in(batch[0][1].path))
    rows = (row for part in parts for row in part)
    shown = progress(rows, "Scoring", len(records))
    return score(shown, predictor.class_names, predictor.multi_label)
