"""Fitting the chosen model's verdict: what is familiar, what is novel, and where the alarm lies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import Source, image_size, pixels_in
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.cell_head import top_mean
from keras_onn.estimators.conformal import UsualScores
from keras_onn.estimators.folds import Folds, rarest_first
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
from keras_onn.layers.verdict import Verdict
from keras_onn.models import ONN
from keras_onn.parallel import batched, ordered_map, progress
from keras_onn.runs import Classifier
from keras_onn.training.candidates import Candidate, Problem, photos_within

__all__ = ["fit_verdict", "with_verdict"]

MOST_PATCHES = 60_000  # From which the exemplars are picked.
ENOUGH_NORMAL = 99  # To promise 1% false alarms.

# For each fold: which of a survey's photos are fitted on, and which are held out.
Splits = Sequence[tuple[np.ndarray, np.ndarray]]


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
    look: Look, chosen: Candidate, problem: Problem, false_alarms: float | None, seed: int
) -> tuple[list[Answer], list[str]]:
    """Fits the verdict of `look`'s model. Returns its answers for held-out photos, and notes."""
    verdict, layer = look.model.verdict, getattr(look.model, "novelty", None)
    assert verdict is not None
    folds, answered, probabilities = _basis(chosen, problem, seed)
    probabilities = probabilities.astype("float32")
    survey = _survey(look, chosen, answered, problem)
    is_held, fold = np.isin(survey.photos, answered), folds.fold[survey.photos]
    splits = [(fold != number, is_held & (fold == number)) for number in np.unique(fold[is_held])]
    unfamiliar, notes = _fit_familiarity(verdict, survey, splits), []

    is_sound, novelty = problem.is_normal[survey.photos], np.full(len(fold), SILENT, "float32")
    if (is_usual := is_held & is_sound).any() and problem.normal_place is not None:
        rows = np.searchsorted(answered, survey.photos[is_usual])
        if chosen.in_full and problem.defects:
            probabilities[rows] = chosen.in_full(folds, survey.photos[is_usual])
        usual = probabilities[rows]
        if layer is not None:
            novelty = _fit_novelty(layer, survey, splits, is_sound, problem.defects > 0)
            learnt = against_normal(usual, problem.normal_place).max(axis=1)
            counts = problem.defects, int((is_held & ~is_sound).sum())
            verdict.fusion.assign(list(Fusion.of(learnt, novelty[is_usual], *counts)))
        scores = in_numpy(verdict.decide)(usual, np.zeros(len(usual), bool), novelty[is_usual])[1]
        groups = bundle_numbers(problem.some(survey.photos[is_usual]))
        verdict.remember(UsualScores(scores.tolist(), groups.tolist()))
    if problem.normal is not None and (layer is None or not is_usual.any()):
        notes.append(
            "The model finds the classes that it was shown, and unfamiliar photos, but not small "
            "defects of a new kind: that takes a scan, and held-out photos of the normal class."
        )
    if rate := false_alarms or (problem.normal is not None and not problem.defects) * DEFAULT_RATE:
        notes.append(
            f"The threshold is set for {100 * rate:.3g}% false alarms. --false-alarms sets another "
            "rate, also in `predict` and `export`."
        )
        notes += filter(None, [verdict.set_false_alarms(rate)])

    shown = is_held & np.isin(survey.photos, chosen.photos)
    places = np.searchsorted(chosen.photos, survey.photos[shown])
    own = probabilities if folds is problem.folds else chosen.probabilities.astype("float32")
    answers, *rest = in_numpy(verdict.decide)(own[places], unfamiliar[shown], novelty[shown])
    rows = zip(
        problem.some(survey.photos[shown]), answers, chosen.passes[places], *rest, strict=True
    )
    return [Answer(*row) for row in rows], notes


def _basis(chosen: Candidate, problem: Problem, seed: int) -> tuple[Folds, np.ndarray, np.ndarray]:
    """The folds to fit on, the photos that they hold out, and the head's answers for those.

    A threshold needs more normal photos than many a val split has, so then all are folded.
    """
    is_short = problem.is_normal[chosen.photos].sum() < ENOUGH_NORMAL and len(problem.folds) == 1
    if problem.normal is not None and is_short and chosen.cross_validate:
        folds = Folds.across(problem.targets, bundle_numbers(problem.records), seed)
        if len(folds) > 1:
            return folds, *chosen.cross_validate(folds)
    return problem.folds, chosen.photos, chosen.probabilities


def _fit_familiarity(verdict: Verdict, survey: Survey, splits: Splits) -> np.ndarray:
    """Returns which of the held-out photos were unfamiliar."""
    distances, rows = np.zeros(len(survey.photos)), survey.descriptors
    for fitted, scored in splits:
        distances[scored] = Gaussian.of(rows[fitted]).distance(rows[scored])
    gaussian = Gaussian.of(rows)
    limit = unfamiliar_limit(distances[distances > 0], gaussian.distance(survey.blanks))
    verdict.mean.assign(gaussian.mean)
    verdict.kernel.assign(gaussian.kernel)
    verdict.limit.assign(limit)
    return distances > limit


def _survey(look: Look, chosen: Candidate, answered: np.ndarray, problem: Problem) -> Survey:
    count = photos_within(1 if isinstance(look.model, ONN) else chosen.passes.mean())
    others = np.setdiff1d(np.arange(len(problem.records)), answered)
    kinds = chosen.photos, answered, others
    photos = np.unique(np.concatenate([x[rarest_first(problem.targets[x])[:count]] for x in kinds]))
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
    splits: Splits,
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
            raw[photo] = top_mean(distances)
    counts, is_usual = np.array([len(each) for each in survey.patches]), is_held & is_sound
    growth = GUMBEL * raw[is_usual].std()
    raw -= growth * np.log(counts / np.median(counts)).clip(0)
    factor, shift = novelty_scale(raw[is_usual], has_defects)
    values = exemplars(is_sound), factor, shift, growth * factor, np.median(counts)
    layer.set_weights([np.asarray(value, "float32") for value in values])
    return (raw * factor + shift).astype("float32")
