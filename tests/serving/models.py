import numpy as np

from keras_onn import ONN, Predictor
from keras_onn.estimators.conformal import UsualScores

BLACK = np.zeros((128, 128), "uint8")


def with_verdict(model, photos, normal=None):
    """A model on views that knows most of `photos`, but no black frame. `train` prefers a scan."""
    view = int(model.gaze.first())
    other = ONN.from_config(model.get_config() | {"verdict_view": view, "normal": normal})
    for part in ("backbone", "unifier", "gaze"):
        getattr(other, part).set_weights(getattr(model, part).get_weights())
    predictor = Predictor(other, "keras")
    rows = np.concatenate(predictor.look.describe([*map(predictor.look.read, [*photos, BLACK])]))
    other.verdict.mean.assign(mean := rows[:-1].mean(axis=0))
    *own, black = np.linalg.norm(rows - mean, axis=1)
    # In a wide gap, since an export resizes a little differently.
    upper = np.sort([black, *(x for x in own if np.median(own) <= x < black)])
    widest = np.diff(upper).argmax()
    other.verdict.limit.assign(upper[widest : widest + 2].mean())
    if normal:
        scores = np.sort([result.score for result in predictor.predict(photos)])
        between = (scores[1:] + scores[:-1]) / 2  # No photo lies on a threshold.
        other.verdict.remember(UsualScores(between, range(len(between))))
    return other
