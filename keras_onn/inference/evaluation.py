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
from keras_onn.data.listing import as_normal_or_anomalies, count, some
from keras_onn.data.noise import add_noise
from keras_onn.data.records import Record, held_out
from keras_onn.files import StrPath
from keras_onn.inference.figures import answer_rows, figures
from keras_onn.inference.looks import WholeLook
from keras_onn.inference.metrics import Outcomes, score
from keras_onn.inference.predictor import Passes, Predictor
from keras_onn.inference.search import search
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.runs import Run

__all__ = ["evaluate", "hit_rate", "judge"]

Noise = tuple[str, float]  # kind, intensity


def evaluate(
    run: StrPath | Run,
    data: Any = None,
    *,
    passes: Passes = None,
    noise: Noise | None = None,
    engine: str = "auto",
    false_alarms: float | None = None,
    **layout: Any,
) -> dict[str, Any]:
    """Scores a run on its own test split, or on other labelled data.

    Args:
        run: The run folder, or a `.keras` file.
        data: Any source that `train` takes. Its test split is used, or else its validation split,
            or else all of it. Images that the run was fitted on are left out.
        passes: A fixed number of views, or `"all"`, in place of early exit.
        noise: `(kind, intensity)` to add to each image; see `keras_onn.data.add_noise`.
        engine, false_alarms: As for `Predictor`.
        layout: `boxes`, `images`, `path_column` and `label_column` for `data`, as in `train`.

    Returns:
        The figures that `metrics.json` has for a model, with `split`, `notes`, the `skipped` files,
        and a row of `predictions` for each image.

    Example:

    >>> scores = keras_onn.evaluate("run")
    >>> scores["split"], scores["top1"] > 0.9
    ('test', True)
    """
    is_bare = not isinstance(run, Run) and Path(run).suffix == ".keras" and not Path(run).is_dir()
    folder = None if is_bare else run if isinstance(run, Run) else Run(run)
    fitted = folder.records if folder and folder.settings else []

    def scored(predictor: Predictor, records: list[Record]) -> dict[str, Any]:
        outcomes = judge(predictor, records, passes, noise)
        hits = {} if noise else hit_rate(predictor, records)
        return figures(outcomes) | hits | {"predictions": answer_rows(outcomes)}

    if data is None:
        if folder is None or layout:
            what = (
                f"{run} is a model alone" if folder is None else f"`{min(layout)}` describes data"
            )
            raise ValueError(f"{what}, so give labelled images to score, as DATA.")
        stored = folder.metrics
        if records := held_out(fitted):
            records, skipped = _still_there(records, folder)
            scores = scored(Predictor(run, engine, false_alarms), records)
            skipped = [*stored["skipped"], *skipped]
            notes = [n for n in stored["notes"] if false_alarms is None or "false alarms" not in n]
            return scores | {"split": stored["split"], "notes": notes, "skipped": skipped}
        if passes or noise or false_alarms is not None:
            raise ValueError(
                f"{folder.folder} has no test split, and was fitted or tuned on all its images. "
                "Trying other settings needs labelled images that it has not seen, as DATA."
            )
        note = "The run has no test split, so these are the figures that training reported."
        origin = {"split": stored["split"], "folds": stored.get("folds", 1)}
        return stored["models"][-1] | origin | {"notes": [note], "skipped": []}

    predictor = Predictor(run, engine, false_alarms)
    with tempfile.TemporaryDirectory() as spool:
        collection = collect(
            data,
            Path(spool),
            for_training=False,
            value_range=predictor.model.value_range,
            class_names=predictor.class_names,
            **layout,
        )
        records, notes = _fair(collection.records, fitted, predictor)
        notes += ["A model file does not say which images it was fitted on."] * is_bare
        scores = scored(predictor, records)
    origin = {"split": "unknown" if is_bare else "given", "notes": collection.notes + notes}
    return scores | origin | {"skipped": collection.skipped}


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
            f"{skipped[0][0]}: {skipped[0][1]}. To score them as they are now, give their "
            f"folder or label file: keras-onn evaluate {run.folder} DATA"
        )
    return same, skipped


def _fair(
    records: list[Record], fitted: list[Record], predictor: Predictor
) -> tuple[list[Record], list[str]]:
    """The records that say something about the model, and notes on the others."""
    notes: list[str] = []
    names, normal = set(predictor.class_names), predictor.model.normal
    if not predictor.multi_label and any(len(record.labels) != 1 for record in records):
        raise ValueError("The data has several labels an image, but the model gives one.")
    unknown = {label for record in records for label in record.labels} - names
    if normal is not None:
        records = as_normal_or_anomalies(records, predictor.class_names, normal, notes)
    elif unknown:
        known = [record for record in records if unknown.isdisjoint(record.labels)]
        left_out = count(len(records) - len(known), "image")
        notes.append(f"Left out {left_out} of classes that training never saw: {some(unknown)}.")
        records = known
    fresh = held_out(fitted, among=records)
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

    def answer(batch: list[tuple[int, Record]]) -> Iterator[tuple]:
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
    return score(shown, predictor.class_names, predictor.multi_label, predictor.model.normal)


def hit_rate(predictor: Predictor, records: Sequence[Record]) -> dict[str, Any]:
    """How often the centre of `search`'s first box is in a true one. No finding is a miss."""

    def is_hit(record: Record) -> bool:
        findings = search(predictor, unchanged_bytes(record), top=1, min_probability=0)
        centres = [np.reshape(finding.box, (2, 2)).mean(axis=0) for finding in findings]
        boxes = [np.reshape(box[1:], (2, 2)) for box in record.boxes]
        return any(((a <= centre) & (centre <= b)).all() for centre in centres for a, b in boxes)

    boxed = [r for r in records if r.boxes and r.labels != (predictor.model.normal,)]
    if not boxed or isinstance(predictor.look, WholeLook):
        return {}
    hits = ordered_map(is_hit, boxed, lambda record: pixels_in(record.path))
    return {"hits": float(np.mean(list(progress(hits, "Boxing", len(boxed))))), "boxed": len(boxed)}
