"""One score from what a head has learnt and from novelty, for any number of known defects."""

from typing import Any, NamedTuple

import numpy as np

from keras_onn.estimators.conformal import UsualScores, upper_bound

__all__ = [
    "DEFAULT_RATE",
    "ENOUGH_DEFECTS",
    "GUMBEL",
    "SILENT",
    "Fusion",
    "against_normal",
    "novelty_scale",
]

DEFAULT_RATE = 0.05  # Of false alarms, while no defect says where the line should be.
NOVELTY_RATE = 0.005  # The false alarms that are kept for unknown kinds of defect, once some do.
PRIOR_DEFECTS = 4  # Novelty counts as much as a head that was fitted on this many defects.
ENOUGH_DEFECTS = 20  # From this many, held-out defects begin to give figures that hold.
STEEPNESS = 2.0  # Logits for each deviation of normal photos, where no defect calibrates them.
# The strongest of many places that show nothing follows a Gumbel distribution. With e times as many
# places, it is higher by that distribution's scale, which is this share of its deviation.
GUMBEL = np.sqrt(6) / np.pi
SILENT = -1000.0  # The logit of evidence that a model does not have.


def against_normal(probabilities: Any, normal: int, xp: Any = np) -> Any:
    """Each class's logit against the normal one, whose own is `SILENT`."""
    logs = xp.log(probabilities + 1e-30)
    return xp.where(np.arange(logs.shape[1]) != normal, logs - logs[:, normal, None], SILENT)


def novelty_scale(usual: np.ndarray, has_defects: bool) -> tuple[float, float]:
    """The factor and the shift that make novelty a logit, from that of held-out normal photos."""
    factor = STEEPNESS / _spread(usual)
    return factor, -factor * _line(usual, NOVELTY_RATE if has_defects else DEFAULT_RATE)


class Fusion(NamedTuple):
    """Weights on a photo's strongest learnt logit and on its novelty logit. Lines lie at 0.

    A head from a few defects is noisy, so its logit is blended with novelty, whose share falls as
    defects are added. Strong novelty also suffices alone, which catches unknown kinds.

    Attributes:
        factor, shift: Give the learnt logit its steepness and its line.
        learnt, novel, offset: The blend.
    """

    factor: Any = 1.0
    shift: Any = 0.0
    learnt: Any = 1.0
    novel: Any = 0.0
    offset: Any = 0.0

    @classmethod
    def of(cls, learnt: np.ndarray, novelty: np.ndarray, defects: int, held_out: int) -> "Fusion":
        """From the logits of held-out normal photos.

        Both logits are scaled to the same spread, and mixed by `share`. Steepness and line lie
        between the default's and the head's own calibration, as far as that has earned `trust`.

        Args:
            learnt, novelty: Their logits.
            defects: How many photos of defects the head is fitted on.
            held_out: How many held-out defects have calibrated it.
        """
        if not defects:
            return cls(0.0, SILENT, 0.0, 0.0, SILENT)
        share = PRIOR_DEFECTS / (PRIOR_DEFECTS + defects)
        # A line that costs more false alarms than the default rate takes more defects to believe.
        doubt = ENOUGH_DEFECTS if _line(learnt, DEFAULT_RATE) > 0 else PRIOR_DEFECTS
        trust, spread = held_out / (held_out + doubt), _spread(learnt)
        steepness = trust * spread + (1 - trust) * STEEPNESS
        # The line moves from the default rate's to the one that weighs all classes alike.
        factor = steepness / spread
        shift = -factor * (1 - trust) * _line(learnt, DEFAULT_RATE)
        novel = share * steepness / STEEPNESS
        blend = (1 - share) * (factor * learnt + shift) + novel * novelty
        calibrated = (1 - share) * shift + novel * novelty.mean()
        line = trust * calibrated + (1 - trust) * _line(blend, DEFAULT_RATE)
        return cls(factor, shift, 1 - share, novel, -line)

    def alone(self, learnt: Any) -> Any:
        """What the head says by itself."""
        return self.factor * learnt + self.shift

    def blend(self, learnt: Any, novelty: Any) -> Any:
        return self.learnt * self.alone(learnt) + self.novel * novelty + self.offset


def _spread(values: np.ndarray) -> float:
    return float(values.std()) or 1.0


def _line(values: np.ndarray, rate: float) -> float:
    conformal = UsualScores(values.tolist(), range(len(values))).threshold(rate)
    # The highest of a few dozen values is a noisy line, which a smooth tail keeps from being low.
    return max(conformal, upper_bound(values, rate)) if len(values) * rate < 2 else conformal
