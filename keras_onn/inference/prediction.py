from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

__all__ = ["Labeller", "Prediction"]


@dataclass(frozen=True)
class Prediction:
    """The answer for one image. If `error` says why it is unreadable, the rest is empty.

    Attributes:
        path: The file; empty for an image that came as bytes or pixels.
        label: The most probable class; `None` if a multi-label model finds no class. With a
            normal class, it is `"anomaly"` for what is neither normal nor of a known class.
        probability: Its probability.
        probabilities: Every class's probability, by name.
        passes: How many views or tiles the backbone read.
        labels: For a multi-label model, the classes with a probability of at least a half.
        error: Why there is no answer.
        unfamiliar: Whether the image is unlike all that the model was trained on.
        score: With a normal class: higher is less normal.

    Example:

    >>> Prediction("a.jpg", error="the file is empty").as_dict()
    {'path': 'a.jpg', 'error': 'the file is empty'}
    """

    path: str
    label: str | None = None
    probability: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    passes: int = 0
    labels: list[str] | None = None
    error: str | None = None
    unfamiliar: bool = False
    score: float | None = None

    def as_dict(self) -> dict[str, Any]:
        """The object that `predict --json` prints."""
        answer = ("label", "probability") if self.labels is None else ("labels",)
        rest = "probabilities", "passes", "unfamiliar", *["score"] * (self.score is not None)
        names = ("error",) if self.error else (*answer, *rest)
        return {name: getattr(self, name) for name in ("path", *names)}


class Labeller(NamedTuple):
    """Puts a model's names to its answers."""

    class_names: Sequence[str]
    multi_label: bool
    normal: str | None

    def __call__(
        self, path: str, probabilities: np.ndarray, passes: int, score: float, unfamiliar: bool
    ) -> Prediction:
        by_name = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        label = self.class_names[int(probabilities.argmax())]
        labels = [name for name in by_name if by_name[name] >= 0.5] if self.multi_label else None
        best, chance = (None, None) if labels == [] else (label, by_name[label])
        level = None if self.normal is None else float(score)
        return Prediction(
            path, best, chance, by_name, int(passes), labels, None, bool(unfamiliar), level
        )
