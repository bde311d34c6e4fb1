"""Fitting the chosen model's verdict: what is familiar, what is novel, and where the alarm lies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import Source, image_size, pixels_in
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.cell_head import TOP, top_mean
from keras_onn.estimators.conformal import UsualScores
from keras_onn.estimators.folds import rarest_first
from keras_onn.estimators.fusion import (
    DEFAULT_RATE,
    GUMBEL,
    SILENT,
    Fusion,
    against_normal,
    novelty_scale,
)
from keras_onn.estimators.novelty import Gaussian, k_centres, log_nearest, unfamiliar_limit
from keras_onn.inference.backend import in_numpy
from keras_onn.inference.looks import Look
from keras_onn.inference.metrics import Answer
from keras_onn.layers.novelty import Novelty
from keras_onn.models import ONN
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.runs import Classifier
from keras_onn.training.candidates import Candidate, Problem

__all__ = ["fit_verdict", "with_verdict"]

# Of the held-out photos, and of the others: as many as take this many passes, within these bounds.
PASSES, FEWEST_PHOTOS, MOST_PHOTOS = 40_000, 300, 2000
MOST_PATCHES = 60_000  # From which the exemplars are picked.


class Survey(NamedTuple):
    """What a model's verdict sees of some photos, which are in rising order."""

    photos: np.ndarray
    descriptors: np.ndarray
    patches: Sequence[np.ndarray]
    blanks: np.ndarray  # The descriptors of a black and a white frame.


def with_verdict(model: Classifier) -> Classifier:
    """A candidate on views is assembled without one, since it judges by the view that won."""
    if not isinstance(model, ONN):
        return model
    other = model.replace(verdict_view=int(model.gaze.first()))
    other.gaze.set_weights(model.gaze.get_weights())
    return other


def fit_verdict(
    look: Look, chosen: Candidate, problem: Problem, false_alarms: float | None
) -> tuple[list[Answer], list[str]]:
    """Fits the verdict of `look`'s model. Returns its out-of-fold answers, and notes."""
    model, verdict, normal = look.model, look.model.verdict, problem.normal_place
    assert verdict is not None
    survey = _survey(look, chosen, problem)
    is_held = np.isin(survey.photos, chosen.photos)
    held, folds = survey.photos[is_held], problem.folds.fold[survey.photos]
    splits = [(folds != fold, is_held & (folds == fold)) for fold in np.unique(folds[is_held])]

    distances = np.zeros(len(folds))
    for fitted, scored in splits:
        gaussian = Gaussian.of(survey.descriptors[fitted])
        distances[scored] = gaussian.distance(survey.descriptors[scored])
    gaussian = Gaussian.of(survey.descriptors)
    limit = unfamiliar_limit(distances[is_held], gaussian.distance(survey.blanks))
    for weight, value in ((verdict.mean, gaussian.mean), (verdict.kernel, gaussian.kernel)):
        weight.assign(value)
    verdict.limit.assign(limit)

    places, notes = np.searchsorted(chosen.photos, held), []
    learnt = chosen.probabilities[places].astype("float32")
    novelty, is_good = np.full(len(held), SILENT, "float32"), problem.is_normal[held]
    layer = getattr(model, "novelty", None)
    if normal is not None and layer is not None and is_good.any():
        is_sound = problem.is_normal[survey.photos]
        novelty = _fit_novelty(layer, survey, splits, is_sound, problem.defects > 0)[is_held]
        best = against_normal(learnt, normal).max(axis=1)
        fusion = Fusion.of(best[is_good], novelty[is_good], problem.defects, not is_good.all())
        verdict.fusion.assign(list(fusion))
    elif normal is not None:
        notes.append(
            "The model finds the classes that it was shown, and unfamiliar photos, but not small "
            "defects of a new kind: that takes a scan, and held-out photos of the normal class."
        )

    def decide(unfamiliar: np.ndarray) -> tuple[np.ndarray, ...]:
        return in_numpy(verdict.decide)(learnt, unfamiliar, novelty)

    if is_good.any():
        scores, groups = decide(np.zeros(len(held), bool))[1], bundle_numbers(problem.some(held))
        verdict.remember(UsualScores(scores[is_good], groups[is_good]))
    if false_alarms is not None:
        notes += filter(None, [verdict.set_false_alarms(false_alarms)])
        notes.append(f"The threshold is set for {100 * false_alarms:.3g}% false alarms.")
    elif normal is not None and not problem.defects:
        notes.append(
            f"The threshold aims at {DEFAULT_RATE:.0%} false alarms. --false-alarms sets another "
            "rate, also in `predict` and `export`."
        )
    probabilities, *rest = decide(distances[is_held] > limit)
    rows = zip(problem.some(held), probabilities, chosen.passes[places], *rest, strict=True)
    return [Answer(*row) for row in rows], notes


def _survey(look: Look, chosen: Candidate, problem: Problem) -> Survey:
    passes = 1 if isinstance(look.model, ONN) else chosen.passes.mean()
    count = int(np.clip(PASSES / passes, FEWEST_PHOTOS, MOST_PHOTOS))
    others = np.setdiff1d(np.arange(len(problem.records)), chosen.photos)
    parts = [some[rarest_first(problem.targets[some])[:count]] for some in (chosen.photos, others)]
    photos = np.union1d(*parts)
    records = problem.some(photos)

    def describe(sources: Sequence[Source]) -> list[tuple[np.ndarray, ...]]:
        rows = look.describe([look.read(source) for source in sources])
        return [(first, *(x.astype("float16") for x in rest)) for first, *rest in rows]

    batches = ordered_map(
        lambda batch: describe([unchanged_bytes(record) for record in batch]),
        batched(records, look.batch_size),
        lambda batch: pixels_in(batch[0].path),
    )
    with threadpool_limits(1):
        rows = (row for batch in batches for row in batch)
        descriptors, *patches = zip(
            *progress(rows, "Fitting the verdict", len(photos)), strict=True
        )
    size = image_size(unchanged_bytes(records[0]))[::-1]
    blanks = describe([Image.new("L", size, shade) for shade in (0, 255)])
    return Survey(
        photos,
        np.stack(descriptors),
        patches[0] if patches else [],
        np.stack([b[0] for b in blanks]),
    )


def _fit_novelty(
    layer: Novelty,
    survey: Survey,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    is_sound: np.ndarray,
    has_defects: bool,
) -> np.ndarray:
    """Fits `layer` on the sound photos, and returns the held-out photos' novelty logits."""

    def exemplars(is_fitted: np.ndarray) -> np.ndarray:
        photos, rng = np.flatnonzero(is_fitted & is_sound).tolist(), np.random.default_rng(0)
        each = -(-MOST_PATCHES // len(photos))
        rows = [rng.permutation(survey.patches[photo])[:each] for photo in photos]
        return k_centres(np.concatenate(rows, dtype="float32"))

    raw, is_held = np.zeros(len(is_sound)), np.any([scored for _, scored in splits], axis=0)
    for fitted, scored in progress(splits, "Fitting the novelty", len(splits)):
        known = exemplars(fitted)
        for photo in np.flatnonzero(scored).tolist():
            distances = log_nearest(survey.patches[photo].astype("float32"), known)
            raw[photo] = top_mean(np.append(distances, [distances.min()] * (TOP - 1)))
    counts, is_usual = np.array([len(each) for each in survey.patches]), is_held & is_sound
    growth = GUMBEL * raw[is_usual].std()
    raw -= growth * np.log(counts / np.median(counts)).clip(0)
    factor, shift = novelty_scale(raw[is_usual], has_defects)
    values = exemplars(is_sound), factor, shift, growth * factor, np.median(counts)
    layer.set_weights([np.asarray(value, "float32") for value in values])
    return (raw * factor + shift).astype("float32")
