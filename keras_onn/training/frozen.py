"""Model selection on a frozen backbone: which candidates are tried, and which is kept."""

from collections.abc import Sequence
from dataclasses import replace

from keras_onn.backbones import Backbone
from keras_onn.backbones.cells import DEPTHS, cell_backbone
from keras_onn.data.collection import Collection
from keras_onn.estimators.fusion import ENOUGH_DEFECTS
from keras_onn.geometry import Size
from keras_onn.models import ONN
from keras_onn.parallel import progress
from keras_onn.training.boxed_cells import BoxedCells
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.cell_features import CellFeatures, CellReader
from keras_onn.training.levels import MOST_PHOTOS, plan_frames, scanned_photos
from keras_onn.training.scans import ScanHead
from keras_onn.training.scouts import with_scout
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
    """The candidates on cells. There are none if no backbone shows a feature map.

    Args:
        backbones: By the title of their scans, each with its `all_tiles` for `plan_frames`.
        data: The photos.
        store: Where their cells are kept.
        short_side: As for `plan_frames`.
        may_choose: Whether the labels can tell scans apart. If not, there is only `default`.

    Attributes:
        default: The candidate to take without evidence: the first backbone's middle layers, at the
            user's level or else at the finest below the photos' own, whose last octave is mostly
            grain.
    """

    def __init__(
        self,
        backbones: dict[str, tuple[Backbone, int]],
        data: Collection,
        store: Store,
        short_side: int | None,
        may_choose: bool,
    ) -> None:
        self._sizes, self._store = data.sizes, store
        self._records = sorted(data.split("train") + data.split("val"), key=lambda r: r.digest)
        self._records = self._records[:MOST_PHOTOS]
        self._depths = list(DEPTHS) if may_choose else ["middle"]
        self._is_given = bool(short_side)
        self._backbones: dict[CellReader, tuple[Backbone, str]] = {}
        self._dearer: list[Size] = []
        self.levels: list[CellFeatures] = []
        self.heads: dict[Candidate, ScanHead] = {}
        self.default: Candidate | None = None
        sizes = [data.sizes[record.digest] for record in self._records]
        for title, (backbone, all_tiles) in list(backbones.items())[: None if may_choose else 1]:
            if not (network := cell_backbone(backbone, list(DEPTHS))):
                continue
            reader = CellReader(network, store.engine)
            frames, dearer = plan_frames(sizes, reader.tiling, all_tiles, short_side)
            if not self._backbones:  # The others are too slow to go beyond their tiles.
                self._usual = reader, frames[0] if short_side or dearer else frames[:2][-1]
                frames, self._dearer = (frames, dearer) if may_choose else ([self._usual[1]], [])
            self._backbones[reader] = backbone, title
            self.levels += [self._level(reader, frame) for frame in reversed(frames)]

    def fit(self, problem: Problem, others: Sequence[Candidate] = ()) -> list[str]:
        """Fills `heads`, and returns notes. Costly levels are read only if all do poorly."""
        levels, dearer, scored = self.levels, list(self._dearer), problem.folds.scored
        keys: list[str] = []
        while levels:
            boxed = self._read(levels, problem)
            keys += [
                key
                for each in boxed
                for key in (each.level.key, *each.level.windows, *each.windows)
            ]
            jobs = [(each, depth) for each in boxed for depth in self._depths]
            for each, depth in progress(jobs, "Fitting the scans", len(jobs)):
                backbone, title = self._backbones[each.level.reader]
                head = ScanHead(problem, each, depth, backbone, self._sizes, title)
                self.heads[candidate := head.candidate()] = head
                if (each.level.reader, each.level.frame, depth) == (*self._usual, "middle"):
                    self.default = candidate
            best = min(problem.loss(*each.judged()) for each in (*others, *self.heads))
            is_poor = best > POOR * problem.loss(problem.blind_guess(len(scored)), scored)
            levels = [self._level(self._usual[0], dearer.pop(0))] if dearer and is_poor else []
        self._store.keep_only("cells", keys)
        if not dearer:
            return []
        side = max(min(dearer[-1]), *self._usual[0].tiling.crop)
        return [
            f"To save time, no scan read the photos at their full size. --base-size {side} does."
        ]

    def challenge(self, problem: Problem, choice: Choice) -> None:
        """Adds the scans to `choice`, and chooses again."""
        choice.notes += self.fit(problem, choice.candidates)
        choice.candidates += self.heads
        choice.chosen = problem.choose(choice.candidates)

    def favour(self, problem: Problem, choice: Choice) -> None:
        """With a normal class, only clear evidence unseats a scan, which alone sees novelty.

        The same holds for the default scan, while there are too few defects to compare levels by.
        """
        if problem.normal is None or self.default is None:
            return
        holder, best = self.default, problem.choose(list(self.heads))
        is_enough = (~problem.is_normal[problem.folds.scored]).sum() >= ENOUGH_DEFECTS
        if is_enough or problem.is_clearly_better(best, holder):
            holder = best
        if choice.chosen in self.heads or not problem.is_clearly_better(choice.chosen, holder):
            choice.chosen = holder

    def scout(self, choice: Choice, seed: int) -> None:
        """Lets a chosen scan skip the tiles that a coarser level shows to be of no account."""
        head = self.heads.get(choice.chosen)
        if head is None or head.depth != "middle" or self._store.cluster.rank:
            return
        kin = (each for each in self.heads.values() if each.backbone is head.backbone)
        levels = [each.boxed.level for each in kin if each.depth == head.depth]
        coarser = [level for level in levels if min(level.frame) < min(head.boxed.level.frame)]
        if head.problem.normal is not None:  # Novelty is read at the scout's level.
            coarser = [] if self._is_given else coarser[-1:]
        if coarser:
            scouted = with_scout(head, choice.chosen, coarser, self._store.alone(), seed)
            is_new = scouted.name != choice.chosen.name
            choice.candidates = [c for c in choice.candidates if is_new or c is not choice.chosen]
            choice.candidates.append(scouted)
            choice.chosen = scouted

    def again(self, head: ScanHead, backbone: Backbone) -> Candidate:
        """`head`'s candidate on another backbone."""
        reader = CellReader(cell_backbone(backbone, list(DEPTHS)), self._store.engine)
        (boxed,) = self._read([self._level(reader, head.boxed.level.frame)], head.problem)
        return replace(head, boxed=boxed, backbone=backbone).candidate()

    def _read(self, levels: Sequence[CellFeatures], problem: Problem) -> list[BoxedCells]:
        photos = scanned_photos(problem)
        boxed = [BoxedCells(level, problem, photos) for level in levels]
        if problem.defects:
            self._store.fill(problem.some(photos), levels)
            self._store.fill(boxed[0].records, boxed)
        return boxed

    def _level(self, reader: CellReader, frame: Size) -> CellFeatures:
        return CellFeatures(reader, frame, self._records, self._store)
