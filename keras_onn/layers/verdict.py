from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_onn.estimators.conformal import UsualScores
from keras_onn.estimators.fusion import SILENT, Fusion, against_normal
from keras_onn.estimators.novelty import RANK, Gaussian
from keras_onn.layers.fitted import fitted_weight
from keras_onn.layers.resampling import Tensor

MOST_USUAL = 2000
CLEAR = 1e-3  # The least gap in logits, so that rounding never ties a class with the normal one.
UNFAMILIAR = 7.0  # The least logit of an unfamiliar photo against the normal class.


class Judged(NamedTuple):
    """A batch's answers.

    Attributes:
        probabilities: `(batch, classes)`.
        score: `(batch,)`: higher is less normal. It is 0 without a normal class.
        unfamiliar: `(batch,)`, bool: whether the photo is unlike all the training photos.
    """

    probabilities: Tensor
    score: Tensor
    unfamiliar: Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class Verdict(keras.layers.Layer):
    """A model's last word: whether a photo is familiar, and whether it passes. `train` fits it.

    With a normal class, the most probable class is that one only if the photo is familiar and its
    score is at most `threshold`. Otherwise it is the head's best, or else the anomaly class.

    Attributes:
        mean, kernel, limit: A `Gaussian` of the photos' descriptors, and the familiar distance.
        fusion: The numbers of a `Fusion`.
        threshold: The highest score that passes.

    Args:
        normal: The place of the class that means "nothing found".
        anomaly: The place of the anomaly class among the outputs. It may follow the inputs' last.

    Call arguments:
        probabilities: The head's, `(batch, classes)`.
        descriptor: `(batch, width)`: a summary of the whole photo.
        novelty: Optionally a `(batch,)` logit.
    """

    def __init__(self, normal: int | None = None, anomaly: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.normal, self.anomaly = normal, anomaly

    def build(self, probabilities_shape: tuple, descriptor_shape: tuple) -> None:
        self.mean = fitted_weight(self, "mean", 0, descriptor_shape[1])
        self.kernel = fitted_weight(self, "kernel", 0, descriptor_shape[1], RANK)
        self.limit = fitted_weight(self, "limit", 1e30)
        self.fusion = fitted_weight(self, "fusion", list(Fusion()), len(Fusion()))
        self.threshold = fitted_weight(self, "threshold", 0)
        self.usual = fitted_weight(self, "usual", -1, MOST_USUAL, 2)  # A score and its group.

    def remember(self, usual: UsualScores) -> None:
        rows = np.transpose(usual)[:MOST_USUAL]
        self.usual.assign(np.pad(rows, [(0, MOST_USUAL - len(rows)), (0, 0)], constant_values=-1))

    def set_false_alarms(self, rate: float) -> str:
        """Moves the threshold. Returns why the rate is no promise, or nothing if it is one."""
        rows = ops.convert_to_numpy(self.usual)
        usual = UsualScores(*rows[rows[:, 1] >= 0].T.tolist())
        if not usual.scores:
            raise ValueError(
                "Setting the false alarms needs normal photos from two or more groups."
            )
        self.threshold.assign(usual.threshold(rate))
        return usual.caveat(rate)

    def call(self, probabilities: Tensor, descriptor: Tensor, novelty: Tensor = None) -> tuple:
        distance = Gaussian(self.mean, self.kernel).distance(descriptor, ops)
        return self.decide(probabilities, distance > self.limit, novelty)

    def decide(self, probabilities: Tensor, unfamiliar: Tensor, novelty: Tensor = None) -> tuple:
        """The fields of `Judged`."""
        nothing = ops.zeros_like(probabilities[:, 0])
        if self.normal is None:
            return probabilities, nothing, unfamiliar

        novelty = nothing + SILENT if novelty is None else novelty
        fusion = Fusion(*(self.fusion[n] for n in range(len(Fusion()))))
        is_known = np.arange(probabilities.shape[1]) != self.normal
        known = against_normal(probabilities, self.normal, ops)
        best = ops.max(known, axis=1)
        blend = fusion.blend(best, novelty)
        score = ops.maximum(blend, novelty)
        score = ops.where(unfamiliar, ops.maximum(score, self.threshold + UNFAMILIAR), score)

        # An alarm goes to the head's best class, unless novelty raises it and the head would not.
        is_new = (novelty > self.threshold) & (fusion.alone(best) <= self.threshold)
        is_new, is_alarm = is_new | unfamiliar, score > self.threshold

        def logit(own: Tensor, takes_it: Tensor) -> Tensor:
            alarm = ops.maximum(score - self.threshold, CLEAR)
            return ops.where(is_alarm & takes_it, alarm, ops.minimum(own - self.threshold, -CLEAR))

        logits = ops.where(is_known, known + (logit(blend, ~is_new) - best)[:, None], 0.0)
        logits = with_anomaly(logits, logit(novelty, is_new)[:, None], self.anomaly)
        return ops.softmax(logits), score, unfamiliar

    def compute_output_spec(self, probabilities: Tensor, *_: Any, **__: Any) -> tuple:
        batch, classes = probabilities.shape
        classes += self.normal is not None and self.anomaly == classes
        specs = ((batch, classes), "float32"), ((batch,), "float32"), ((batch,), "bool")
        return tuple(keras.KerasTensor(*spec) for spec in specs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"normal": self.normal, "anomaly": self.anomaly}


def judged(
    verdict: Verdict | None, normal: int | None, probabilities: Tensor, *evidence: Tensor
) -> Judged:
    """Without a verdict, every photo is familiar, and its score is the head's own."""
    if verdict is not None:
        return Judged(*verdict(probabilities, *evidence))
    score = nothing = ops.zeros_like(probabilities[:, 0])
    if normal is not None:
        score = ops.max(against_normal(probabilities, normal, ops), axis=1)
    return Judged(probabilities, score, nothing > 0)


def with_anomaly(logits: Tensor, anomaly: Tensor, place: int) -> Tensor:
    """`logits` with those of the anomaly class, whose last axis has one entry, at `place`."""
    if place == logits.shape[-1]:
        return ops.concatenate([logits, anomaly], axis=-1)
    return ops.where(np.arange(logits.shape[-1]) == place, ops.maximum(logits, anomaly), logits)
