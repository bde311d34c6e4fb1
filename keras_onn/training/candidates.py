"""What the candidates share: the photos that they are judged on, and the form of the result."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from keras_onn.data.collection import Collection
from keras_onn.data.records import Record
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.calibration import calibrate
from keras_onn.estimators.folds import Folds
from keras_onn.estimators.losses import photo_weights, surprise
from keras_onn.estimators.selection import paired_difference, select
from keras_onn.inference.metrics import encode
from keras_onn.runs import Classifier

PASSES, FEWEST_PHOTOS, MOST_PHOTOS = 40_000, 300, 2000


def photos_within(passes: float) -> int:
    """How many photos to read once more, after the choice, if each takes `passes`."""
    return int(np.clip(PASSES / passes, FEWEST_PHOTOS, MOST_PHOTOS))


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to answer, with its out-of-fold answers.

    Attributes:
        name: What the table calls it.
        photos: The photos that it answered without being fitted on them, in rising order.
        probabilities: Its answers, as a user would get them: calibrated, and with early exit.
        passes: What each of them cost.
        assemble: Makes the Keras model, with the head fitted on all photos where that is cheap.
        from_all_views: If it can stop early, its answers without that. It is judged by these, since
            stopping hardly changes a label, but costs log loss where it leaves certainty unused.
        by_passes: What each count of passes buys, if it can stop early.
        cross_validate: If that is cheap: for other folds, the photos that it answers out of fold,
            and its answers.
        in_full: If its answers come from less than prediction reads: for folds and some photos that
            they hold out, the answers from all of it.
        seat: If it can join a committee: `assemble`, given a factor on its logits and whether it
            leads.
    """

    name: str
    photos: np.ndarray
    probabilities: np.ndarray
    passes: np.ndarray
    assemble: Callable[[], Classifier]
    from_all_views: np.ndarray | None = None
    by_passes: Sequence[dict[str, float]] = ()
    cross_validate: Callable[[Folds], tuple[np.ndarray, np.ndarray]] | None = None
    in_full: Callable[[Folds, np.ndarray], np.ndarray] | None = None
    seat: Callable[[float, bool], Classifier] | None = None

    def judged(self, photos: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The answers that it is judged by, for all of its photos or some, and those photos."""
        photos = self.photos if photos is None else photos
        answers = self.probabilities if self.from_all_views is None else self.from_all_views
        return answers[np.searchsorted(self.photos, photos)], photos


@dataclass(frozen=True)
class Problem:
    """The labelled photos outside the test split, and their folds.

    Attributes:
        records: The photos, in an order that follows from their content.
        targets: `(photos, classes)`, multi-hot.
        normal: The name of the class that means "nothing found".
        is_thrifty: Whether a cheaper candidate wins if it is about as good.
    """

    records: Sequence[Record]
    targets: np.ndarray
    folds: Folds
    class_names: Sequence[str]
    multi_label: bool
    normal: str | None
    is_thrifty: bool = True

    @classmethod
    def of(cls, data: Collection, normal: str | None = None) -> "Problem":
        """With the data's validation split as the one fold, if that is the user's own."""
        records = sorted(
            data.split("train") + data.split("val"), key=lambda r: (r.digest, r.labels)
        )
        targets = encode(records, data.class_names)
        folds = Folds.given(targets, np.array([record.split == "val" for record in records]))
        if not data.has_own_validation:
            across = Folds.across(targets, bundle_numbers(records), data.seed)
            folds = across if len(across) else folds
        return cls(records, targets, folds, data.class_names, data.multi_label, normal)

    @property
    def normal_place(self) -> int | None:
        return None if self.normal is None else self.class_names.index(self.normal)

    @property
    def is_normal(self) -> np.ndarray:
        return np.array([record.labels == (self.normal,) for record in self.records])

    @property
    def defects(self) -> int:
        """How many photos are not normal."""
        return int((~self.is_normal).sum())

    def some(self, photos: np.ndarray) -> list[Record]:
        return [self.records[photo] for photo in photos]

    def calibrate(
        self, scores: np.ndarray, may_shift: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the scored photos' `(photos, classes)` or `(photos, estimates, classes)` scores."""
        rows, targets = scores.reshape(-1, scores.shape[-1]), self.targets[self.folds.scored]
        step = max(len(rows) // len(targets) // 4, 1)  # A few estimates of a photo are enough.
        places = np.arange(0, len(rows), step + (step > 1))
        targets = targets[places * len(targets) // len(rows)]
        return calibrate(rows[places], targets, self.multi_label, self.normal_place, may_shift)

    def losses(
        self, probabilities: np.ndarray, photos: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's log loss, and its weight."""
        targets = self.targets[photos]
        losses = surprise(probabilities, targets, self.multi_label)
        return losses, photo_weights(targets, self.multi_label)

    def loss(self, probabilities: np.ndarray, photos: np.ndarray) -> float:
        return float(np.dot(*self.losses(probabilities, photos)))

    def least_loss(self, candidates: Iterable[Candidate]) -> float:
        return min((self.loss(*each.judged()) for each in candidates), default=math.inf)

    def blind_guess(self, count: int) -> np.ndarray:
        """The best probabilities without a look at the photos."""
        even = np.full(len(self.class_names), 1 / len(self.class_names))
        return np.tile(self.targets.mean(axis=0) if self.multi_label else even, (count, 1))

    def choose(self, candidates: Sequence[Candidate], holder: Candidate | None = None) -> Candidate:
        """The cheapest within a paired standard error of the best, on the photos that all share.

        Among those of equal cost, `holder` comes first.
        """
        photos = functools.reduce(np.intersect1d, (candidate.photos for candidate in candidates))
        losses, weights = zip(*(self.losses(*c.judged(photos)) for c in candidates), strict=True)
        costs = [
            self.is_thrifty * math.ceil(each.passes.mean()) - (each is holder) / 2
            for each in candidates
        ]
        return candidates[select(losses, costs, weights[0])]

    def is_clearly_better(self, challenger: Candidate, holder: Candidate) -> bool:
        """Whether its lower loss would be a surprise by chance, given how few defects show it."""
        photos = np.intersect1d(challenger.photos, holder.photos)
        (ours, weights), (theirs, _) = (
            self.losses(*c.judged(photos)) for c in (challenger, holder)
        )
        gain, defects = paired_difference(theirs, ours, weights), (~self.is_normal[photos]).sum()
        return bool(defects > 1 and gain.mean > stats.t.isf(0.025, defects - 1) * gain.error)


@dataclass
class Choice:
    """The candidate to keep, its rivals, all that were tried, and what the summary should add."""

    chosen: Candidate
    rivals: list[Candidate] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
