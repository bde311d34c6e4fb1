"""Learning, from image-level labels alone, which views hold the evidence for a class.

This is multiple-instance learning in closed form. Each labelled image nominates its most telling
view. A head then learns those views against the background, and an image's logit for a class is
that of its strongest view. The same nominations teach the model where to look first.
"""

from collections.abc import Sequence

import numpy as np

from keras_onn.data.records import Record
from keras_onn.layers.linear_unifier import normalize
from keras_onn.models import ONN
from keras_onn.readout import Linear, Moments
from keras_onn.training.calibration import balanced_scale, blur, label_scales, presence_scales
from keras_onn.training.candidates import Candidate, Sample
from keras_onn.training.heads import SHRINKAGES, calibrate
from keras_onn.training.nomination import Nominator


def solve_evidence(
    name: str, nominator: Nominator, train: Sequence[Record], sample: Sample
) -> Candidate:
    """A `"per_view"` head with the `"max"` merge."""
    features, is_present = nominator.features, nominator.is_present
    model = features.model.replace(unifier="per_view", merge="max")
    classes = model.num_classes
    # Whether the nominated views should shape the covariance as much as the background does.
    moments = {repeats: Moments(model.backbone.width, classes + 1) for repeats in (1, model.passes)}

    def add(records: Sequence[Record], are_known: bool) -> None:
        for _, views, images, labels, scores in nominator.score(records, are_known):
            present = is_present[labels]
            images, labels, picks = images[present], labels[present], scores[present].argmax(axis=1)
            is_background = np.ones(views.shape[:2], bool)
            is_background[images, picks] = False
            one_hot = np.eye(classes + 1, dtype="float32")
            for repeats, sums in moments.items():
                rows = np.concatenate(
                    [views[is_background], views[images, picks].repeat(repeats, 0)]
                )
                kinds = np.append(np.full(is_background.sum(), classes), labels.repeat(repeats))
                sums.add(rows, one_hot[kinds])

    def solve(repeats: int, shrinkage: float) -> Linear:
        """Each class's log odds against the background."""
        kernel, bias = moments[repeats].lda(shrinkage)
        odds = Linear(kernel[:, :-1] - kernel[:, -1:], bias[:-1] - bias[-1])
        return odds.scaled(is_present)

    rows = np.asarray(normalize(sample.features))

    def tune(repeats: int, shrinkage: float) -> tuple[float, tuple, tuple]:
        strongest, targets = solve(repeats, shrinkage)(rows).max(axis=1), sample.targets
        scale: float | np.ndarray
        shift: float | np.ndarray = 0.0
        if model.multi_label:
            scale, shift = label_scales(strongest, targets)
        elif is_present.all():
            scale = balanced_scale(strongest, targets)
        else:
            strongest, targets = blur(strongest, targets, is_present)
            scale, shift = presence_scales(strongest, targets, is_present)
        loss = calibrate(model, strongest * scale + shift, targets)
        return loss, (repeats, shrinkage), (scale, shift)

    add(train, are_known=True)
    trials = [tune(repeats, shrinkage) for repeats in moments for shrinkage in SHRINKAGES]
    _, setting, scaling = min(trials, key=lambda trial: trial[0])

    def refit(records: Sequence[Record]) -> None:
        add(records, are_known=False)
        model.unifier.set_weights(solve(*setting).scaled(*scaling))

    refit([])
    if features.with_maps:
        _fit_saliency(model, nominator, train)
    loss = calibrate(model, np.asarray(model.logits(sample.features)), sample.targets)
    if is_present.all():
        return Candidate(name, model, loss, sample, refit)
    # The line between evidence and none lies close above the background, and a refit would move it.
    # On a handful of flaws a blind head can be lucky, whereas nominees that agree are no accident.
    return Candidate(name, model, loss, sample, credit=min(sample.one_mistake(False), loss / 2))


def _fit_saliency(model: ONN, nominator: Nominator, records: Sequence[Record]) -> None:
    """Regresses each view's evidence on the whole image's feature map under that view."""
    coverage, channels = model.gaze.coverage(), model.backbone.map_shape[2]
    moments = Moments(channels + model.passes, 1)
    for some, _, images, labels, scores in nominator.score(records):
        present = nominator.is_present[labels]
        if not present.any():
            continue
        maps = nominator.features.read([some[image] for image in images[present]])[1]
        under = coverage @ np.asarray(model.gaze.cells(maps.astype("float32")))
        places = np.tile(np.eye(model.passes) * np.sqrt(model.passes), (len(under), 1, 1))
        shares = scores[present].clip(0) / scores[present].max(axis=1, keepdims=True).clip(1e-6)
        rows = np.concatenate([under, places], axis=2)
        moments.add(rows.reshape(-1, rows.shape[2]), shares.reshape(-1, 1) ** 2)
    kernel = moments.ridge(0.1).kernel[:, 0]
    prior = kernel[channels:] * np.sqrt(model.passes)
    prior[0] = prior.max() + 1  # The whole image comes first, for its map.
    model.gaze.saliency.assign(kernel[:channels])
    model.gaze.prior.assign(prior)
