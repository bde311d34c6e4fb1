"""`train`: from a data source to a finished run."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_onn.data.checking import ChangedPhoto
from keras_onn.data.collection import Collection, collect
from keras_onn.data.listing import some
from keras_onn.data.records import SPLITS
from keras_onn.files import StrPath
from keras_onn.geometry import FocalPoints, SizeLike
from keras_onn.models import ONN
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.onn_presets import DEFAULT_PRESET, ONN_PRESETS, ONNPreset
from keras_onn.report.html import render_report
from keras_onn.report.table import summary
from keras_onn.runs import Run
from keras_onn.training.brp import train_brp
from keras_onn.training.candidates import Choice, Problem
from keras_onn.training.cluster import Cluster, default_strategy
from keras_onn.training.frozen import Scans, Views
from keras_onn.training.gradient import GradientTrainer
from keras_onn.training.normal import find_normal
from keras_onn.training.scans import MOST_PHOTOS
from keras_onn.training.scoring import score_choice
from keras_onn.training.store import Reader, Store

__all__ = ["train"]

logger = logging.getLogger("keras_onn")

MOST_RESTARTS = 3  # Past these, something keeps changing the photos.


def train(
    data: Any,
    out: StrPath,
    *,
    normal: str | None = "auto",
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
        normal: The class that means "nothing found", or `None` or `"none"` for no such class. By
            default, a single class with a name such as ok, good, normal, sound or healthy.
        preset: See `keras-onn presets`. The arguments below override it.
        backbone, weights, feature_layer, levels, crop_size: As for `ONN`.
        base_size: The finest level's side. By default the views have the photos' median short
            side, held within 448 to 1068, and the scans go up to the photos' own size.
        focal_points: As for `ONN`. By default the paper's five.
        unifier: `"dense"` or `"fold"` to also train that by gradient. It is kept if it is chosen.
        finetune_epochs: Epochs of focal point training. The result is kept if it is chosen.
        engine: As for `Predictor`.
        strategy: A `tf.distribute` strategy. By default `TF_CONFIG`'s machines, or all GPUs.
        seed: Seeds the folds and all of training.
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
    options |= {} if normal == "auto" else {"normal": normal}
    _check(preset, options)

    cluster = Cluster(strategy or default_strategy())
    run = Run(out)
    if cluster.rank:  # Workers may share a disk, so each of the others keeps a cache of its own.
        run = Run(run.folder / f".worker-{cluster.rank}")
    settings = {name: _describe(value) for name, value in options.items()}
    source = str(Path(data).resolve()) if _is_file(data) else _describe(data)
    settings |= {"data": source, "preset": preset, "seed": seed}
    with run.writing(overwrite):
        notes: list[str] = []
        while True:
            try:
                collection = collect(data, run.cache / "images", seed=seed)
                collection.notes.extend(notes)
                _train(run, collection, Store(run.cache, engine, cluster), options, settings)
                break
            except ChangedPhoto as error:  # The store keeps all that was read of the others.
                if len(notes) == MOST_RESTARTS or cluster.workers > 1:
                    raise
                notes.append(f"{error} Training went on with the files as they were then.")
                logger.warning("%s Listing the images again.", error)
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
            f"{preset} has no backbone and finds no evidence, so it takes no {', '.join(options)}."
        )
    if options.get("unifier", "dense") not in ("dense", "fold"):
        raise ValueError(f'`unifier` must be "dense" or "fold". Received: {options["unifier"]!r}')
    if options.get("finetune_epochs", 0) < 0:
        raise ValueError(f"`finetune_epochs` must not be negative: {options['finetune_epochs']}")


def _train(
    run: Run, data: Collection, store: Store, options: dict[str, Any], settings: dict[str, Any]
) -> None:
    preset, seed = settings["preset"], settings["seed"]
    is_folded = preset not in BRP_PRESETS and not data.has_own_validation
    sizes = Counter(record.split for record in data.as_given(is_folded))
    counts = ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS)
    logger.info("Images: %s. Classes: %s.", counts, some(data.class_names))
    for path, reason in data.skipped:
        logger.warning("Skipping %s: %s", path, reason)
    keras.utils.set_random_seed(seed)
    if preset in BRP_PRESETS:
        choice, problem = train_brp(preset, data, seed)
    else:
        choice, problem = _choose(ONN_PRESETS[preset], data, store, dict(options), seed)
    if store.cluster.rank == 0:
        predictor, metrics, records, outcomes = score_choice(choice, problem, data, store.engine)
        report = render_report(metrics, records, outcomes, predictor)
        run.finish(predictor.model, settings, data.as_given(is_folded), metrics, report)


def _choose(
    preset: ONNPreset, data: Collection, store: Store, options: dict[str, Any], seed: int
) -> tuple[Choice, Problem]:
    normal, notes = find_normal(options.pop("normal", "auto"), data.class_names, data.multi_label)
    data.notes.extend(notes)
    arguments = preset.arguments(**options)
    epochs = arguments.pop("finetune_epochs", preset.finetune_epochs)
    if not arguments.keys() & {"zoom", "base_size"}:
        side, crop = data.base_side, arguments["backbone"].crop_size
        zoom = side / max(crop) if side > max(crop) else 2
        arguments["base_size"] = tuple(round(zoom * length) for length in crop)
    arguments |= {
        "class_names": data.class_names,
        "multi_label": data.multi_label,
        "normal": normal,
    }
    if preset.training == "paper":
        if not epochs:
            raise ValueError(
                "The paper trains every stage, so `finetune_epochs` must be at least 1."
            )
        problem = Problem.of(data, normal, seed)
        trainer = GradientTrainer(problem, data, store, seed)
        return trainer.follow_paper(ONN(**arguments), epochs), problem

    unifier = arguments.pop("unifier", None)
    model = ONN(**arguments, unifier="mean")
    short_side = min(model.geometry.base_size) if "base_size" in options else None
    views, scans = Views(model, store), Scans(model, data, store, short_side)
    fitted = data.split("train") + data.split("val")
    # One decoding serves all that is sure to be needed. Of very many photos, scans take only some.
    readers: list[Reader] = [views.centred, *scans.levels * (len(fitted) <= MOST_PHOTOS)]
    store.fill(fitted, readers if views.are_costly(len(fitted)) else [views.everywhere, *readers])
    problem = Problem.of(data, normal, seed)
    logger.info("Fitting the heads.")
    choice = views.rivals(problem)
    scans.challenge(problem, choice)
    views.challenge(problem, choice, preset.early_exit)

    trainer = GradientTrainer(problem, data, store, seed)
    if epochs:
        frozen, tuned = choice.chosen, trainer.finetune(model, epochs)
        again = (views := Views(tuned, store)).rivals(trainer.problem)
        views.challenge(trainer.problem, again, preset.early_exit)
        newcomers = [replace(each, name=f"{each.name}, fine-tuned") for each in again.candidates]
        trainer.challenge(choice, newcomers, "Fine-tuning")
        if choice.chosen is not frozen:
            model = tuned
            choice.notes.append("The rivals in this table use the frozen backbone.")
    if unifier:
        unified = trainer.unify(model.replace(unifier=unifier), f"Zoom, {unifier} unifier")
        trainer.challenge(choice, [unified], f"The {unifier} unifier")
    by_passes = choice.chosen.by_passes
    if preset.early_exit and by_passes and not by_passes[-2]["stopped"]:
        choice.notes.append(
            "Images seldom or never stop early: the held-out ones could not show that this is "
            "safe. It needs more images, above all of rare classes."
        )
    return choice, problem


def _is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).exists()


def _describe(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, keras.Model | tf.data.Dataset | dict):
        return f"a {type(value).__name__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else np.array(value).tolist()
