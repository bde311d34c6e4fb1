"""Fitting the candidates, and choosing among them on validation data."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_onn.data.collection import Collection
from keras_onn.data.records import Record
from keras_onn.geometry import Geometry
from keras_onn.models import ONN
from keras_onn.training.candidates import Candidate, Sample
from keras_onn.training.cluster import Cluster
from keras_onn.training.evidence import solve_evidence
from keras_onn.training.features import Features
from keras_onn.training.heads import solve_head
from keras_onn.training.nomination import Nominator

logger = logging.getLogger("keras_onn")

PASS_PRICE = 0.001  # Log loss that a doubling of the passes must save; it only breaks near ties.
NEAR_CHANCE = 0.75  # This share of a blind guess's log loss says that no candidate sees much.
POOLED = {
    "context": "Zoom, whole image beside the mean",
    "mean": "Zoom, mean of the features",
    "per_view": "Zoom, mean of the views' answers",
}


@dataclass
class Contest:
    """The candidates on one backbone.

    Attributes:
        plain: The backbone on the whole image.
        crops: The backbone on each centre crop.
        zooms: The heads on several views.
        notes: What the candidates' losses do not tell.
    """

    plain: Candidate
    crops: list[Candidate] = field(default_factory=list)
    zooms: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def candidates(self) -> list[Candidate]:
        return [self.plain, *self.crops, *self.zooms]

    @property
    def rivals(self) -> list[Candidate]:
        """The plain backbone, and the centre crop with the best zoom."""
        return [self.plain, *([best_of(self.crops)] if self.crops else [])]


def best_of(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda c: c.loss - c.credit + PASS_PRICE * math.log2(c.model.passes))


def hold_contest(
    model: ONN,
    data: Collection,
    cache: Path,
    engine: str,
    cluster: Cluster,
    try_grid: bool,
    closer_zoom: float | None = None,
    rivals_only: bool = False,
) -> Contest:
    """Solves every head on `model`'s views, and on the grid if that sees more.

    If faint evidence may win, or all fail, a grid `closer_zoom` times as fine is tried too.
    """
    train, val = data.split("train"), data.split("val")

    def cached(model: ONN) -> tuple[Features, Sample]:
        features = Features(model, cache)
        features.add(train + val, engine, cluster)
        return features, Sample.of(features, val)

    features, sample = cached(model)
    logger.info("Solving the heads.")
    contest = Contest(solve_head("Plain backbone", features, train, sample, views=[0]))
    if model.passes == 1:
        return contest

    # The centre crops are rivals whatever the focal points; usually they are among the views.
    centred = Geometry.of(model.geometry.sizes, [(0.5, 0.5)]).views[1:]
    centre_features, centre_sample = features, sample
    if not set(centred) <= set(model.geometry.views):
        centre_features, centre_sample = cached(model.replace(focal_points=[(0.5, 0.5)]))
    for view in centred:
        zoom = model.geometry.sizes[view.level][0] / model.geometry.crop_size[0]
        place = centre_features.model.geometry.views.index(view)
        name = f"Centre crop, zoom {zoom:.2f}"
        contest.crops.append(solve_head(name, centre_features, train, centre_sample, views=[place]))

    if rivals_only:
        return contest

    for pooling, name in POOLED.items():
        contest.zooms.append(solve_head(name, features, train, sample, pooling))
    if try_grid and not _covers(model.geometry):
        logger.info("The focal points leave part of the finest level unseen. Trying a grid too.")
        features, sample = cached(model.replace(focal_points="grid"))
        contest.zooms.append(solve_head("Grid, mean of the features", features, train, sample))
    name = "Grid" if features.model.is_grid else "Zoom"
    nominator = Nominator.fit(features, train)
    evidence = solve_evidence(f"{name}, strongest evidence", nominator, train, sample)
    contest.zooms.append(evidence)

    best = best_of(contest.candidates)
    may_win = evidence.loss < best.loss + 2 * sample.one_mistake(model.multi_label)
    is_faint = may_win and nominator.needs_closer_look
    is_blind = not model.multi_label and best.loss > NEAR_CHANCE * math.log(model.num_classes)
    if closer_zoom and features.model.is_grid and (is_faint or is_blind):
        size = [round(closer_zoom * side) for side in model.geometry.base_size]
        logger.info("The detail may be finer than these views. Trying a grid at %d px.", max(size))
        _look_closer(contest, *cached(features.model.replace(base_size=size)), train)
    return contest


def _look_closer(
    contest: Contest, features: Features, sample: Sample, train: Sequence[Record]
) -> None:
    """Enters the strongest evidence on a finer grid, in place of the last entry unless it loses."""
    side, evidence = max(features.model.geometry.base_size), contest.zooms[-1]
    name = f"Grid at {side} px, strongest evidence"
    closer = solve_evidence(name, Nominator.fit(features, train), train, sample)
    # The training images asked for it, so one unlucky validation image does not overrule them.
    if closer.loss < evidence.loss + sample.one_mistake(features.model.multi_label):
        contest.zooms.pop()
        contest.notes.append(
            f"Looking closer, at {side} px, took the validation log loss of the strongest "
            f"evidence from {evidence.loss:.3f} to {closer.loss:.3f}."
        )
    contest.zooms.append(closer)


def _covers(geometry: Geometry) -> bool:
    """Whether the views of the finest level leave none of it unseen."""
    seen = np.zeros(geometry.base_size, bool)
    height, width = geometry.crop_size
    for level, top, left in geometry.views:
        if level == len(geometry.sizes) - 1:
            seen[top : top + height, left : left + width] = True
    return bool(seen.all())
