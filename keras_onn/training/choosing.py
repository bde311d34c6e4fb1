"""From a preset and the user's options to the candidate that a run keeps."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from keras_onn.backbones import build_backbone
from keras_onn.backbones.own_head import OwnHead
from keras_onn.data.collection import Collection
from keras_onn.estimators.losses import activate
from keras_onn.geometry import as_size
from keras_onn.models import ONN
from keras_onn.models.onn_presets import BACKBONE_OPTIONS, ONNPreset, Panel
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.committees import convene
from keras_onn.training.copies import with_copies_marked
from keras_onn.training.frozen import Scans, Views, is_outclassed
from keras_onn.training.gradient import GradientTrainer
from keras_onn.training.levels import MOST_PHOTOS
from keras_onn.training.scan_tuning import tune_scan
from keras_onn.training.store import Reader, Store
from keras_onn.training.view_features import ViewFeatures

__all__ = ["choose_model"]

logger = logging.getLogger("keras_onn")

MOST_VIEWS, MOST_WIDTH = 4096, 8192
MOST_ENLARGED = 4  # Times the photos' longest side.
ALWAYS_ALLOWED = 1100  # Pixels: the paper enlarges any photo to 1068.


def choose_model(
    preset: ONNPreset, data: Collection, normal: str | None, store: Store, options: dict[str, Any]
) -> tuple[Choice, Problem, Collection]:
    """The choice, what it was made on, and `data` with its near copies marked."""
    epochs = options.pop("finetune_epochs", preset.finetune_epochs)
    if preset.training == "paper":
        return _follow_paper(preset.arguments(**options, normal=normal), data, store, epochs)
    unifier = options.pop("unifier", None)
    arguments = preset.arguments(**options, unifier="mean", normal=normal)
    own_head = arguments["backbone"].take_own_head()
    model, fitted = _on_views(arguments, data), data.split("train") + data.split("val")
    short_side = options.get("base_size") and min(as_size(options["base_size"], "base_size"))
    defects = sum(record.labels != (normal,) for record in fitted)
    panel = preset.panel if options.keys().isdisjoint(BACKBONE_OPTIONS) else None
    views, scanner = Views(model, store), (model.backbone, "Scan")
    if panel:
        scanner = build_backbone(panel.scanner), f"{panel.scanner} scan"
    # One defect cannot be both fitted on and held out, so it says nothing of any candidate.
    scans = Scans(*scanner, data, store, short_side, defects > 1)
    is_settled = defects <= 1 and bool(scans.levels)
    if not defects and not is_settled:
        raise ValueError("Learning from good parts alone needs a backbone with a feature map.")

    # One decoding serves all that is sure to be needed. Of many photos, scans take only some.
    readers: list[Reader] = [views.centred]
    if defects and len(fitted) <= MOST_PHOTOS:
        readers += scans.levels
    if not is_settled and not views.are_costly(len(fitted)):
        readers.append(views.everywhere)
    store.fill(fitted, readers)
    data = with_copies_marked(data, views.centred)
    problem = replace(Problem.of(data, normal), is_thrifty=preset.is_thrifty)

    logger.info("Fitting the heads.")
    if is_settled:
        scans.fit(problem)
        scans.tidy()
        ignored = (
            "With under two defects there is nothing to train by gradient, so that was left out."
        )
        notes = [ignored] * bool(epochs or unifier)
        return Choice(next(iter(scans.heads)), notes=notes), problem, data
    choice = views.rivals(problem)
    scans.challenge(problem, choice)
    views.challenge(problem, choice)
    families = _widen(panel, problem, choice, views, scans) if panel else []
    scans.tidy()
    scans.favour(problem, choice)
    choice.rivals += _own_classifier(own_head, views.centred, problem)
    trainer, single = GradientTrainer(problem, data, store), choice.chosen
    convene(problem, choice, families)
    frozen = choice.chosen
    if epochs and single in scans.heads:
        head = replace(scans.heads[single], problem=trainer.problem)
        backbone = tune_scan(head, store, epochs, data.seed)
        tuned_scan = replace(scans.again(head, backbone), name=f"{single.name}, fine-tuned")
        trainer.challenge(choice, [tuned_scan], "Fine-tuning")
    elif epochs:
        tuned = trainer.finetune(model, epochs)
        again = (views := Views(tuned, store)).rivals(trainer.problem)
        views.challenge(trainer.problem, again)
        newcomers = [replace(each, name=f"{each.name}, fine-tuned") for each in again.candidates]
        trainer.challenge(choice, newcomers, "Fine-tuning")
        model = model if choice.chosen is frozen else tuned
    if choice.chosen is not frozen:
        choice.notes.append("The rivals in this table use the frozen backbone.")
    if unifier:
        unified = trainer.unify(model.replace(unifier=unifier), f"Zoom, {unifier} unifier")
        trainer.challenge(
            choice,
            [unified],
            f"The {unifier} unifier",
            normal is not None and single in scans.heads,
        )
    if choice.chosen is not frozen:
        problem = trainer.problem  # It has seen the other folds.
    elif preset.is_thrifty:
        scans.scout(choice, data.seed)
    by_passes = choice.chosen.by_passes
    if preset.is_thrifty and by_passes and not by_passes[-2]["stopped"]:
        choice.notes.append(
            "Images seldom or never stop early: the held-out ones could not show that this is "
            "safe. It needs more images, above all of rare classes."
        )
    return choice, problem, data


def _widen(
    panel: Panel, problem: Problem, choice: Choice, views: Views, scans: Scans
) -> list[list[Candidate]]:
    """Tries the other backbones on each method that is in the running. Returns who tried what."""
    families, model = [views.candidates], views.everywhere.model
    if not is_outclassed(problem, scans.heads, views.candidates):
        scans.widen(problem, choice, panel.scanners)
    if not is_outclassed(problem, views.candidates, scans.heads):
        for name in panel.viewers:
            more = Views(model.replace(backbone=build_backbone(name)), views.everywhere.store)
            more.challenge(problem, choice, f"{name} zoom")
            families.append(more.candidates)
    return [*families, *scans.by_backbone()]


def _follow_paper(
    arguments: dict[str, Any], data: Collection, store: Store, epochs: int
) -> tuple[Choice, Problem, Collection]:
    if not epochs:
        raise ValueError("The paper trains every stage, so `finetune_epochs` must be at least 1.")
    arguments["backbone"].take_own_head()
    model = _on_views(arguments, data)
    data = with_copies_marked(data, Views(model.replace(unifier="mean"), store).centred)
    problem = Problem.of(data, model.normal)
    trainer = GradientTrainer(problem, data, store)
    return trainer.follow_paper(model, epochs), trainer.problem, data


def _on_views(arguments: dict[str, Any], data: Collection) -> ONN:
    crop, longest = arguments["backbone"].crop_size, max(map(max, data.sizes.values()))
    if not arguments.keys() & {"zoom", "base_size"}:
        zoom = data.base_side / max(crop) if data.base_side > max(crop) else 2
        arguments["base_size"] = tuple(round(zoom * length) for length in crop)
    elif np.max(arguments.get("base_size", 0)) > max(MOST_ENLARGED * longest, ALWAYS_ALLOWED):
        raise ValueError(
            f"`base_size` is {arguments['base_size']}, but no photo has a side over {longest} px. "
            "Enlarging them that much adds work and no detail."
        )
    if (width := arguments["backbone"].width) > MOST_WIDTH:
        raise ValueError(
            f"The backbone gives {width:,} features, over {MOST_WIDTH:,}. If it flattens a feature "
            "map, name that map's layer in --feature-layer."
        )
    model = ONN(**arguments, class_names=data.class_names, multi_label=data.multi_label)
    if model.passes > MOST_VIEWS:
        raise ValueError(f"These options give {model.passes:,} views a photo, over {MOST_VIEWS:,}.")
    return model


def _own_classifier(
    head: OwnHead | None, centred: ViewFeatures, problem: Problem
) -> list[Candidate]:
    """The classifier that the backbone came from. It may know these photos, so it is only shown."""
    linear = head and head.for_classes(len(problem.class_names), problem.multi_label)
    if linear is None:
        return []
    model, scored = centred.model.replace(views=[0], normalize=False), problem.folds.scored
    model.unifier.start_from(linear)
    answers = activate(linear(centred.load(problem.some(scored), [0])[:, 0]), problem.multi_label)
    return [Candidate("Your classifier", scored, answers, np.ones(len(scored)), lambda: model)]
