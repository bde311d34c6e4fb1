"""Model selection on a frozen backbone: which candidates are tried, and which is kept."""

from collections.abc import Sequence

from keras_onn.backbones.cells import DEPTHS, cell_backbone
from keras_onn.data.collection import Collection
from keras_onn.geometry import Size
from keras_onn.models import ONN
from keras_onn.parallel import progress
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.cell_features import CellFeatures, CellReader
from keras_onn.training.scans import MOST_PHOTOS, plan_frames, scan_candidate, scanned_photos
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import POOLED, ViewHead

__all__ = ["Scans", "Views"]

# A log loss above this share of a blind guess's makes a costly level worth its time. Below this
# share of the best single view's, it is out of reach of more views.
POOR = 0.5
COSTLY = 20_000  # Passes.


class Views:
    """The candidates on `model`'s views: its rivals, which read one each, and its linear heads."""

    def __init__(self, model: ONN, store: Store) -> None:
        self.everywhere = ViewFeatures(model, store)
        # The centre crops are rivals whatever the focal points; usually they are among the views.
        self.centred = ViewFeatures(model.replace(focal_points=[(0.5, 0.5)], views=None), store)

    def rivals(self, problem: Problem) -> Choice:
        """The choice among the plain backbone and the centre crops."""
        self.centred.store.fill(problem.records, [self.centred])
        plain = ViewHead(problem, self.centred, [0]).candidate("Plain backbone")
        (side, _), *sizes = self.centred.model.geometry.sizes
        crops = [
            ViewHead(problem, self.centred, [n]).candidate(
                f"Centre crop, zoom {size[0] / side:.2f}"
            )
            for n, size in enumerate(sizes, 1)
        ]
        rivals = [plain, *([problem.choose(crops)] if crops else [])]
        return Choice(problem.choose([plain, *crops]), rivals, [plain, *crops])

    def are_costly(self, photos: int) -> bool:
        return photos * (len(self.everywhere.keys) - len(self.centred.keys)) > COSTLY

    def challenge(self, problem: Problem, choice: Choice, may_stop: bool = True) -> None:
        """Adds the heads on all views to `choice`, and chooses again."""
        views = range(self.everywhere.model.passes)
        ours, theirs = (
            min(problem.loss(*each.judged()) for each in some)
            for some in (choice.candidates, choice.rivals)
        )
        if self.are_costly(len(problem.records)) and ours < POOR * theirs:
            choice.notes.append("A scan beat single views by so much that no others were read.")
        elif len(views) > 1:
            self.everywhere.store.fill(problem.records, [self.everywhere])
            for pooling, name in POOLED.items():
                head = ViewHead(problem, self.everywhere, views, pooling)
                choice.candidates.append(head.candidate(name, may_stop))
            choice.chosen = problem.choose(choice.candidates)


class Scans:
    """The candidates on cells. There are none if the backbone shows no feature map.

    Args:
        model: Gives the backbone.
        data: The photos.
        store: Where their cells are kept.
        short_side: Of the finest level, if the user has set it.
    """

    def __init__(self, model: ONN, data: Collection, store: Store, short_side: int | None) -> None:
        self._backbone, self._sizes, self._store = model.backbone, data.sizes, store
        self._records = sorted(data.split("train") + data.split("val"), key=lambda r: r.digest)
        self._records = self._records[:MOST_PHOTOS]
        self.levels: list[CellFeatures] = []
        self._dearer: list[Size] = []
        if network := cell_backbone(model.backbone, list(DEPTHS)):
            self._reader = CellReader(network, store.engine)
            sizes = [data.sizes[record.digest] for record in self._records]
            frames, self._dearer = plan_frames(sizes, self._reader.tiling, short_side)
            self.levels = [self._level(frame) for frame in reversed(frames)]

    def challenge(self, problem: Problem, choice: Choice) -> None:
        """Adds the scans to `choice`, and chooses again."""
        levels, dearer, scored = self.levels, list(self._dearer), problem.folds.scored
        keys = []
        while levels:
            self._store.fill(problem.some(scanned_photos(problem)), levels)
            keys += [key for level in levels for key in (level.key, *level.windows)]
            choice.candidates += self._candidates(problem, levels)
            best = min(problem.loss(*each.judged()) for each in choice.candidates)
            is_poor = best > POOR * problem.loss(problem.blind_guess(len(scored)), scored)
            levels = [self._level(dearer.pop(0))] if dearer and is_poor else []
        self._store.keep_only("cells", keys)
        choice.chosen = problem.choose(choice.candidates)
        if dearer:
            choice.notes.append(
                "To save time, no scan read the photos at their full size. "
                f"--base-size {max(min(dearer[-1]), *self._backbone.crop_size)} does."
            )

    def _level(self, frame: Size) -> CellFeatures:
        return CellFeatures(self._reader, frame, self._records, self._store)

    def _candidates(self, problem: Problem, levels: Sequence[CellFeatures]) -> list[Candidate]:
        jobs = [(level, depth) for level in levels for depth in DEPTHS]
        return [
            scan_candidate(problem, level, depth, self._backbone, self._sizes)
            for level, depth in progress(jobs, "Fitting the scans", len(jobs))
        ]
