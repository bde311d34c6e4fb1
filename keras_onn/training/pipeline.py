"""`train`: from a data source to a finished run."""

import logging
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_onn.data.checking import ChangedPhoto
from keras_onn.data.collection import Collection, collect
from keras_onn.data.listing import count, some
from keras_onn.data.records import SPLITS
from keras_onn.estimators.conformal import check_rate
from keras_onn.files import StrPath
from keras_onn.geometry import FocalPoints, SizeLike
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.onn_presets import DEFAULT_PRESET, ONN_PRESETS
from keras_onn.report.html import render_report
from keras_onn.report.table import as_csv, summary
from keras_onn.runs import Run
from keras_onn.training.brp import train_brp
from keras_onn.training.choosing import choose_model
from keras_onn.training.cluster import Cluster, default_strategy
from keras_onn.training.normal import find_normal, with_strangers
from keras_onn.training.scoring import score_choice
from keras_onn.training.store import Store

__all__ = ["train"]

logger = logging.getLogger("keras_onn")

MOST_LEVELS = 32
MOST_RESTARTS = 3  # Past these, something keeps changing the photos.


def train(
    data: Any,
    out: StrPath,
    *,
    normal: str | None = "auto",
    false_alarms: float | None = None,
    boxes: StrPath | None = None,
    images: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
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
    strategy: Any = None,
    seed: int = 0,
    overwrite: bool = False,
    verbose: bool = True,
) -> Run:
    """Fits a classifier to labelled images, compares it with its rivals, and writes a run folder.

    If it is interrupted, the same call goes on from where it was, to the same result.

    Args:
        data: Class folders, with or without split folders; a label file; `"tfds:NAME"`; or a
            `tf.data.Dataset` of `(image, label)`, or a dict of them by split. If it trains on one
            class alone, the model tells that class from `"anomaly"`.
        out: The run folder.
        normal: The class that means "nothing found", or `None` or `"none"` for no such class. By
            default, a single class with a name such as ok, good, normal, sound or healthy.
        false_alarms: The share of normal photos that may get another label, such as 0.05.
        boxes: A CSV file of `path,label,x0,y0,x1,y1`, for any share of the photos.
        images, path_column, label_column: As for `data.load`.
        preset: See `keras-onn presets`. The arguments below override it.
        backbone, weights, feature_layer, levels, crop_size: As for `ONN`.
        base_size: The finest level's side. By default the views have the photos' median short
            side, held within 448 to 1068, and the scans go up to the photos' own size.
        focal_points: As for `ONN`. By default the paper's five.
        unifier: `"dense"` or `"fold"` to also train that by gradient. It is kept if it is chosen.
        finetune_epochs: Epochs of focal point training. The result is kept if it is chosen.
        engine: As for `Predictor`.
        strategy: A `tf.distribute` strategy or, on JAX, a `keras.distribution.DataParallel`.
            By default `TF_CONFIG`'s machines, or all GPUs.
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
    options |= {} if false_alarms is None else {"false_alarms": false_alarms}
    _check(preset, options)
    layout: dict[str, Any] = {
        "boxes": boxes,
        "images": images,
        "path_column": path_column,
        "label_column": label_column,
    }
    layout = {name: value for name, value in layout.items() if value is not None}

    cluster = Cluster(strategy or default_strategy())
    run = Run(out)
    if cluster.rank:  # Workers may share a disk, so each of the others keeps a cache of its own.
        run = Run(run.folder / f".worker-{cluster.rank}")
    settings = {name: _describe(value) for name, value in (options | layout).items()}
    places = {"data": data, "images": images, "boxes": boxes}
    settings |= {"data": _describe(data), "preset": preset, "seed": seed}
    settings |= {name: str(Path(x).resolve()) for name, x in places.items() if _is_file(x)}
    with run.writing(overwrite):
        notes: list[str] = []
        earlier = _headline(run)
        while True:
            try:
                collection = collect(data, run.cache / "images", seed=seed, **layout)
                collection.notes.extend(notes)
                store = Store(run.cache, engine, cluster, collection.value_range)
                _train(run, collection, store, dict(options), settings, earlier)
                break
            except ChangedPhoto as error:  # The store keeps all that was read of the others.
                if len(notes) == MOST_RESTARTS or cluster.workers > 1:
                    raise
                notes.append(f"{error} Training went on with the files as they were then.")
                logger.warning("%s Listing the images again.", error)
        cluster.any(np.ones(1))  # The others wait: a worker that leaves brings the cluster down.
        for checkpoint in run.cache.glob(f"checkpoint-{'[0-9a-f]' * 24}.npz"):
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
    check_rate(options.get("false_alarms", 0.5))
    if options.get("unifier", "dense") not in ("dense", "fold"):
        raise ValueError(f'`unifier` must be "dense" or "fold". Received: {options["unifier"]!r}')
    if options.get("levels", 1) > MOST_LEVELS:
        raise ValueError(f"`levels` must be at most {MOST_LEVELS}. Received: {options['levels']}")
    if options.get("finetune_epochs", 0) < 0:
        raise ValueError(f"`finetune_epochs` must not be negative: {options['finetune_epochs']}")


def _train(
    run: Run,
    data: Collection,
    store: Store,
    options: dict[str, Any],
    settings: dict[str, Any],
    earlier: dict[str, Any] | None,
) -> None:
    preset, seed = settings["preset"], settings["seed"]
    given, false_alarms = options.pop("normal", "auto"), options.pop("false_alarms", None)
    is_solved = preset in ONN_PRESETS and ONN_PRESETS[preset].training == "solve"
    if len(data.class_names) == 1 and not (is_solved or data.multi_label):
        raise ValueError(f"{preset} needs at least two classes, not only {data.class_names[0]!r}.")
    normal, notes = (
        find_normal(given, data.class_names, data.multi_label)
        if preset in ONN_PRESETS
        else (None, [])
    )
    if false_alarms is not None and normal is None:
        raise ValueError("--false-alarms needs a normal class. Name it with --normal CLASS.")
    data.notes.extend(notes)
    data = with_strangers(data, normal)
    if data.has_own_validation and len({record.labels for record in data.split("val")}) <= 1:
        # A model that always gave that answer would look perfect.
        data.notes.append("The val split shows one class only, so it joins the training images.")
        data = replace(data, has_own_validation=False).with_records(data.records)
    is_folded = preset not in BRP_PRESETS and not data.has_own_validation
    sizes = Counter(record.split for record in data.as_given(is_folded))
    counts = ", ".join(f"{sizes[split]:,} {split}" for split in SPLITS)
    logger.info("Images: %s. Classes: %s.", counts, some(data.class_names))
    boxed = sum(bool(record.boxes) for record in data.records if record.split != "test")
    if boxed and is_solved:
        data.notes.append(f"The scans were given the boxes of {count(boxed, 'image')}.")
    for path, reason in data.skipped:
        logger.warning("Skipping %s: %s", path, reason)
    logger.info("Training on %s.", store.cluster.describe())
    keras.utils.set_random_seed(seed)
    if preset in BRP_PRESETS:
        choice, problem = train_brp(preset, data, seed)
    else:
        choice, problem, data = choose_model(ONN_PRESETS[preset], data, normal, store, options)
    if store.cluster.rank == 0:
        scored = score_choice(choice, problem, data, store, false_alarms)
        metrics = scored.metrics | ({"earlier": earlier} if earlier else {})
        report = render_report(metrics, scored.outcomes, scored.out_of_fold, scored.predictor)
        files = report, as_csv(scored.rows)
        run.finish(scored.predictor.model, settings, data.as_given(is_folded), metrics, *files)


def _headline(run: Run) -> dict[str, Any] | None:
    """The figures of the model that is about to be replaced, if they can still be read."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        model = run.metrics["models"][-1]
        numbers = {key: value for key, value in model.items() if isinstance(value, int | float)}
        return numbers | {
            "name": model["name"].removeprefix("Chosen: "),
            "split": run.metrics["split"],
        }
    return None


def _is_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).exists()


def _describe(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, keras.Model | dict) or hasattr(value, "element_spec"):  # A dataset.
        return f"a {type(value).__name__}"
    return os.fspath(value) if isinstance(value, os.PathLike) else np.array(value).tolist()
