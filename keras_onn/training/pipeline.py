"""`train`: from a data source to a finished run."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_onn.data.collection import Collection, collect
from keras_onn.data.listing import count, some
from keras_onn.data.records import SPLITS, held_out
from keras_onn.files import StrPath
from keras_onn.geometry import FocalPoints, SizeLike
from keras_onn.inference.evaluation import judge
from keras_onn.inference.metrics import paired_gain
from keras_onn.inference.predictor import Predictor
from keras_onn.models import ONN
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.onn_presets import DEFAULT_PRESET, ONN_PRESETS
from keras_onn.report.html import render_report
from keras_onn.report.table import summary
from keras_onn.runs import Run
from keras_onn.training.brp import train_brp
from keras_onn.training.candidates import Result
from keras_onn.training.cluster import Cluster, default_strategy
from keras_onn.training.zoom import ZoomTrainer

__all__ = ["train"]

logger = logging.getLogger("keras_onn")


def train(
    data: Any,
    out: StrPath,
    *,
    preset: str = DEFAULT_PRESET,
    backbone: StrPath | keras.Model | None = None,
    weights: StrPath | None = "pretrained",
    feature_layer: str | None = None,
    levels: int | None = None,
    crop_size: SizeLike | None = None,
    base_size: SizeLike | None = None,
    focal_points: FocalPoints = None,
    unifier: str | None = None,
    finetune_epochs: int | None = None,
    engine: str = "auto",
    strategy: tf.distribute.Strategy | None = None,
    seed: int = 0,
    overwrite: bool = False,
    verbose: bool = True,
) -> Run:
    """Fits a classifier to labelled images, compares it with its rivals, and writes a run folder.

    If it is interrupted, the same call goes on from where it was, to the same result.

    Args:
        data: Class folders, with or without split folders; a CSV manifest; `"tfds:NAME"`; or a
            `tf.data.Dataset` of `(image, label)`, or a dict of them by split.
        out: The run folder.
        preset: See `keras-onn presets`. The arguments below override it.
        backbone, weights, feature_layer, levels, crop_size: As for `ONN`.
        base_size: By default the photos' median short side, held within 448 to 1068. If the
            evidence is small and faint there, up to 1.5 times that.
        focal_points: As for `ONN`. By default the paper's five or the grid, whichever does better.
        unifier: `"dense"` or `"fold"` to train that by gradient. By default, the best linear head.
        finetune_epochs: Epochs of focal point training. It is kept only if validation improves.
        engine: As for `Predictor`.
        strategy: A `tf.distribute` strategy. By default `TF_CONFIG`'s machines, or all GPUs.
        seed: Seeds the validation split and all of training.
        overwrite: Whether to replace a finished run. It stays whole until the new one is ready.
        verbose: Whether to print the table at the end.

    Example:

    >>> run = keras_onn.train("photos", out="small", crop_size=32, base_size=64, verbose=False)
    >>> run.metrics["models"][0]["name"]
    'Plain backbone'
    """
    given = {
        "backbone": backbone,
        "feature_layer": feature_layer,
        "levels": levels,
        "crop_size": crop_size,
        "base_size": base_size,
        "focal_points": focal_points,
        "unifier": unifier,
        "finetune_epochs": finetune_epochs,
    }
    options = {name: value for name, value in given.items() if value is not None}
    options |= {} if weights == "pretrained" else {"weights": weights}
    _check(preset, options)

    cluster = Cluster(strategy or default_strategy())
    run = Run(out)
    if cluster.rank:  # Workers may share a disk, so each of the others keeps a cache of its own.
        run = Run(run.folder / f".worker-{cluster.rank}")
    with run.writing(overwrite):
        collection = collect(data, run.cache / "images", seed=seed)
        sizes = ", ".join(f"{len(collection.split(split)):,} {split}" for split in SPLITS)
        logger.info("Images: %s. Classes: %s.", sizes, some(collection.class_names))
        for path, reason in collection.skipped:
            logger.warning("Skipping %s: %s", path, reason)
        keras.utils.set_random_seed(seed)
        if preset in BRP_PRESETS:
            result = train_brp(preset, collection, seed)
        else:
            trainer = ZoomTrainer(
                collection, run.cache, engine, cluster, seed, focal_points is None
            )
            result = _train_onn(trainer, preset, options)
        if cluster.rank == 0:
            settings = {name: _describe(value) for name, value in options.items()}
            source = str(Path(data).resolve()) if _is_file(data) else _describe(data)
            _finish(
                run,
                collection,
                result,
                engine,
                settings | {"data": source, "preset": preset, "seed": seed},
            )
        cluster.any(np.ones(1))  # The others wait: a worker that leaves brings the cluster down.
        for checkpoint in run.cache.glob("checkpoint-*"):
            checkpoint.unlink()
    if verbose and cluster.rank == 0:
        print(f"{summary(**run.metrics)}\nThe model and report.html are in {run.folder}.")
    return Run(out)


def _check(preset: str, options: dict[str, Any]) -> None:
    if preset not in ONN_PRESETS | BRP_PRESETS:
        raise ValueError(f"Unknown preset {preset!r}. Use {', '.join(ONN_PRESETS | BRP_PRESETS)}.")
    if preset in BRP_PRESETS and options:
        raise ValueError(
            f"{preset} has no backbone and no views, so it takes no {', '.join(options)}."
        )
    if options.get("unifier", "dense") not in ("dense", "fold"):
        raise ValueError(f'`unifier` must be "dense" or "fold". Received: {options["unifier"]!r}')
    if options.get("finetune_epochs", 0) < 0:
        raise ValueError(f"`finetune_epochs` must not be negative: {options['finetune_epochs']}")


def _train_onn(trainer: ZoomTrainer, name: str, options: dict[str, Any]) -> Result:
    preset, data = ONN_PRESETS[name], trainer.data
    arguments = preset.arguments(**options)
    epochs = arguments.pop("finetune_epochs", preset.finetune_epochs)
    if not arguments.keys() & {"zoom", "base_size"}:
        side, crop = data.base_side, arguments["backbone"].crop_size
        zoom = side / max(crop) if side > max(crop) else 2
        arguments["base_size"] = tuple(round(zoom * length) for length in crop)
        if data.short_side >= 1.4 * side:  # With less to spare, a closer look shows little more.
            trainer = replace(trainer, closer_zoom=min(data.short_side / side, 1.5))
    arguments |= {"class_names": data.class_names, "multi_label": data.multi_label}
    if preset.training == "paper":
        if not epochs:
            raise ValueError(f"{name} trains every stage, so `finetune_epochs` must be at least 1.")
        return trainer.follow_paper(ONN(**arguments), epochs)
    unifier = arguments.pop("unifier", None)
    return trainer.solve(ONN(**arguments, unifier="mean"), epochs, unifier, preset.early_exit)


def _finish(
    run: Run, data: Collection, result: Result, engine: str, settings: dict[str, Any]
) -> None:
    """Refits on the validation split, and scores where the heads have not been fitted."""
    chosen, val, test = result.chosen, data.split("val"), held_out(data.records)
    split, records = ("test", test) if test else ("val", val)
    rows = [*(rival for rival in result.rivals if rival is not chosen), chosen]
    if test and chosen.refit:  # The rivals get the data that the chosen model gets, and no more.
        for refit in filter(None, (row.refit for row in rows)):
            refit(val)
    outcomes = [judge(Predictor(row.model, engine), records) for row in rows]
    if not test and chosen.refit:
        chosen.refit(val)

    notes = data.notes + result.notes
    if joined := [name for name in data.class_names if ";" in name or "|" in name]:
        notes.append(f"{joined[0]!r} is one class. For several labels, name the column `labels`.")
    if copies := len(data.split("test")) - len(test):
        notes.append(f"Left {count(copies, 'test image')} unscored, as copies of fitted files.")
    if unscored := set(data.class_names).difference(*(record.labels for record in records)):
        notes.append(f"The figures say nothing of classes with no {split} image: {some(unscored)}.")
    if test and (untuned := set(data.class_names).difference(*(record.labels for record in val))):
        notes.append(f"Settings were chosen without any validation image of: {some(untuned)}.")

    names = [row.name for row in rows[:-1]]
    names.append(f"Chosen: {chosen.name}" if result.candidates else chosen.name)
    metrics = {
        "split": split,
        "models": [{"name": name} | o.scores for name, o in zip(names, outcomes, strict=True)],
        "gains": [
            {"name": name} | paired_gain(outcomes[-1].correct, outcome.correct)
            for name, outcome in zip(names[:-1], outcomes, strict=False)
        ],
        "candidates": [
            {"name": c.name, "views": c.model.passes, "loss": c.loss, "chosen": c is chosen}
            for c in result.candidates
        ],
        "by_passes": result.by_passes,
        "notes": notes,
        "skipped": data.skipped,
    }
    report = render_report(metrics, records, outcomes[-1], data.class_names)
    run.finish(chosen.model, settings, data.records, metrics, report)


def _is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).exists()


def _describe(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, keras.Model | tf.data.Dataset | dict):
        return f"a {type(value).__name__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else np.array(value).tolist()
