"""Model selection on a frozen backbone: which candidates are tried, and which is kept."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras_onn.backbones import Backbone, build_backbone
from keras_onn.backbones.cells import DEPTHS, cell_backbone
from keras_onn.data.collection import Collection
from keras_onn.estimators.fusion import ENOUGH_DEFECTS
from keras_onn.geometry import Size
from keras_onn.models import ONN
from keras_onn.parallel import progress
from keras_onn.training.boxed_cells import BoxedCells
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.cell_features import CellFeatures, CellReader
from keras_onn.training.levels import ALL_TILES, MOST_PHOTOS, plan_frames, scanned_photos
from keras_onn.training.scans import ScanHead
from keras_onn.training.scouts import with_scout
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import POOLED, ViewHead

__all__ = ["Scans", "Views", "is_outclassed"]

# A log loss above this share of a blind guess's makes a costly level worth its time. Below this
# share of another method's, it is out of reach of more views or backbones.
POOR = 0.5
COSTLY = 20_000  # Passes.


def is_outclassed(problem: Problem, some: Iterable[Candidate], others: Iterable[Candidate]) -> bool:
    """Whether `some` lie so far behind that more work of their kind would be wasted."""
    return problem.least_loss(others) < POOR * problem.least_loss(some)


class Views:
    """The candidates on `model`'s views: its rivals, which read one each, and its linear heads.

    Attributes:
        candidates: Those that have been fitted.
    """

    def __init__(self, model: ONN, store: Store) -> None:
        self.everywhere = ViewFeatures(model, store)
        # The centre crops are rivals whatever the focal points; usually they are among the views.
        self.centred = ViewFeatures(model.replace(focal_points=[(0.5, 0.5)], views=None), store)
        self.candidates: list[Candidate] = []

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
        self.candidates += [plain, *crops]
        rivals = [plain, *([problem.choose(crops)] if crops else [])]
        return Choice(problem.choose([plain, *crops]), rivals, [plain, *crops])

    def are_costly(self, photos: int) -> bool:
        return photos * (len(self.everywhere.keys) - len(self.centred.keys)) > COSTLY

    def challenge(self, problem: Problem, choice: Choice, title: str = "Zoom") -> None:
        """Adds the heads on all views to `choice`, and chooses again."""
        views = range(self.everywhere.model.passes)
        is_behind = is_outclassed(problem, choice.rivals, choice.candidates)
        if self.are_costly(len(problem.records)) and is_behind:
            choice.notes.append("A scan beat single views by so much that no others were read.")
        elif len(views) > 1:
            self.everywhere.store.fill(problem.records, [self.everywhere])
            for pooling, what in POOLED.items():
                head = ViewHead(problem, self.everywhere, views, pooling)
                self.candidates.append(head.candidate(f"{title}, {what}", problem.is_thrifty))
                choice.candidates.append(self.candidates[-1])
            choice.chosen = problem.choose(choice.candidates)


class Scans:
    """The candidates on cells. There are none if `backbone` shows no feature map.

    Args:
        backbone: The first backbone. It alone may go on to levels beyond `ALL_TILES`.
        title: What its scans' names start with.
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
        backbone: Backbone,
        title: str,
        data: Collection,
        store: Store,
        short_side: int | None,
        may_choose: bool,
    ) -> None:
        self._sizes, self._store, self._short_side = data.sizes, store, short_side
        self._records = sorted(data.split("train") + data.split("val"), key=lambda r: r.digest)
        self._records = self._records[:MOST_PHOTOS]
        self._depths = list(DEPTHS) if may_choose else ["middle"]
        self._backbones: dict[CellReader, tuple[Backbone, str]] = {}
        self._dearer: list[Size] = []
        self.levels: list[CellFeatures] = []
        self.heads: dict[Candidate, ScanHead] = {}
        self.default: Candidate | None = None
        if reader := self._reader(backbone, title):
            frames, dearer = self._frames(reader, ALL_TILES)
            self._usual = reader, frames[0] if short_side or dearer else frames[:2][-1]
            frames, self._dearer = (frames, dearer) if may_choose else ([self._usual[1]], [])
            self.levels = [self._level(reader, frame) for frame in reversed(frames)]

    def fit(self, problem: Problem, others: Sequence[Candidate] = ()) -> list[str]:
        """Fills `heads`, and returns notes. Costly levels are read only if all do poorly."""
        levels, dearer, scored = self.levels, list(self._dearer), problem.folds.scored
        while levels:
            self._fit(levels, problem)
            best = problem.least_loss([*others, *self.heads])
            is_poor = best > POOR * problem.loss(problem.blind_guess(len(scored)), scored)
            levels = [self._level(self._usual[0], dearer.pop(0))] if dearer and is_poor else []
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

    def widen(self, problem: Problem, choice: Choice, backbones: dict[str, int]) -> None:
        """`challenge` with slower backbones, by name, each with its `all_tiles`.

        They read only the level at which the first did best, or their finest if that is coarser.
        """
        best, levels = self.heads[problem.choose(list(self.heads))].boxed.level.frame, []
        for name, all_tiles in backbones.items():
            reader = self._reader(build_backbone(name), f"{name} scan")
            assert reader is not None
            finest = self._frames(reader, all_tiles)[0][0]
            levels.append(self._level(reader, min(best, finest, key=min)))
        choice.candidates += self._fit(levels, problem)
        choice.chosen = problem.choose(choice.candidates)

    def by_backbone(self) -> list[list[Candidate]]:
        return [
            [each for each, head in self.heads.items() if head.backbone is backbone]
            for backbone, _ in self._backbones.values()
        ]

    def tidy(self) -> None:
        """Frees the room of the stored cells that no scan has read."""
        boxed = [head.boxed for head in self.heads.values()]
        keys = {key for x in boxed for key in (x.level.key, *x.level.windows, *x.windows)}
        self._store.keep_only("cells", list(keys))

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
            coarser = [] if self._short_side else coarser[-1:]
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

    def _reader(self, backbone: Backbone, title: str) -> CellReader | None:
        if not (network := cell_backbone(backbone, list(DEPTHS))):
            return None
        reader = CellReader(network, self._store.engine)
        self._backbones[reader] = backbone, title
        return reader

    def _frames(self, reader: CellReader, all_tiles: int) -> tuple[list[Size], list[Size]]:
        sizes = [self._sizes[record.digest] for record in self._records]
        return plan_frames(sizes, reader.tiling, all_tiles, self._short_side)

    def _fit(self, levels: Sequence[CellFeatures], problem: Problem) -> list[Candidate]:
        jobs = [(each, depth) for each in self._read(levels, problem) for depth in self._depths]
        candidates = []
        for each, depth in progress(jobs, "Fitting the scans", len(jobs)):
            backbone, title = self._backbones[each.level.reader]
            head = ScanHead(problem, each, depth, backbone, self._sizes, title)
            candidates.append(candidate := head.candidate())
            self.heads[candidate] = head
            if (each.level.reader, each.level.frame, depth) == (*self._usual, "middle"):
                self.default = candidate
        return candidates

    def _read(self, levels: Sequence[CellFeatures], problem: Problem) -> list[BoxedCells]:
        photos = scanned_photos(problem)
        boxed = [BoxedCells(level, problem, photos) for level in levels]
        if problem.defects:
            self._store.fill(problem.some(photos), levels)
            self._store.fill(boxed[0].records, boxed)
        return boxed

    def _level(self, reader: CellReader, frame: Size) -> CellFeatures:
        return CellFeatures(reader, frame, self._records, self._store)
