"""Where a dense or fold unifier starts: at a linear head that is solved in closed form.

From random weights, its millions of weights fit a few photos a class perfectly and do worse on new
ones than one view does. The solved head is held back by shrinkage, which held-out photos choose.
"""

import numpy as np

from keras_onn.estimators.linear import Linear, Moments
from keras_onn.estimators.losses import activate
from keras_onn.inference.backend import in_numpy
from keras_onn.layers import FoldUnifier
from keras_onn.layers.linear_unifier import normalize
from keras_onn.training.candidates import Problem
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import SHRINKAGES

__all__ = ["solved_head"]


def solved_head(problem: Problem, features: ViewFeatures) -> Linear:
    """A head on one view's features as the unifier takes them, tuned on a focal point's mean."""
    model, scored = features.model, problem.folds.scored
    prepare = in_numpy(normalize) if isinstance(model.unifier, FoldUnifier) else np.asarray
    fitted = np.flatnonzero(problem.folds.fold < 0)
    moments = Moments(model.backbone.width, model.num_classes)
    for part, batch in features.batches(problem.some(fitted)):
        targets = problem.targets[fitted[part]].repeat(model.passes, axis=0)
        moments.add(np.concatenate(prepare(batch)), targets)
    stacks = np.array(model.geometry.index)
    batches = features.batches(problem.some(scored))
    points = np.concatenate([prepare(batch)[:, stacks].mean(axis=2) for _, batch in batches])

    def calibrated(shrinkage: float) -> Linear:
        penalty = shrinkage / (1 - shrinkage)
        head = moments.ridge(penalty) if problem.multi_label else moments.lda(shrinkage)
        return head.scaled(*problem.calibrate(head(points)))

    def loss(head: Linear) -> float:
        return problem.loss(activate(head(points), problem.multi_label).mean(axis=1), scored)

    head = min(map(calibrated, SHRINKAGES), key=loss)
    if problem.multi_label:
        return head
    # It has equal priors, but gradient descent sees each class as often as it comes.
    counts = np.maximum(problem.targets[fitted].sum(axis=0), 1)
    return head.scaled(1.0, np.log(counts / counts.mean()))
