"""Giving the chosen scan a scout: a coarser level that says which of its tiles to read."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_onn.data.records import Box, Record
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.cell_head import TOP, top_mean
from keras_onn.estimators.folds import Folds, rarest_first
from keras_onn.estimators.fusion import SILENT
from keras_onn.estimators.scouting import Scouting, fit_scouting, is_harmless
from keras_onn.models import ScanClassifier
from keras_onn.training.boxed_cells import BoxedCells
from keras_onn.training.candidates import Candidate, photos_within
from keras_onn.training.cell_features import CellFeatures
from keras_onn.training.scans import ScanHead
from keras_onn.training.store import Store

__all__ = ["with_scout"]

WORTHWHILE = 0.7  # The most of a full scan's passes that one with a scout may take.


def with_scout(
    head: ScanHead, full: Candidate, levels: Sequence[CellFeatures], store: Store, seed: int
) -> Candidate:
    """`full`, with the scout among `levels` that saves most, if any saves enough without harm."""
    problem, folds = head.problem, head.problem.folds
    if len(folds) == 1:  # A val split seldom has photos enough.
        folds = Folds.across(problem.targets, bundle_numbers(problem.records), seed)
    photos = np.intersect1d(folds.scored, head.boxed.photos)
    order = rarest_first(problem.targets[photos])
    photos = np.sort(photos[order[: photos_within(full.passes.mean())]])
    targets, kind = problem.targets[photos], (problem.multi_label, problem.normal_place)
    if not len(photos) or not is_harmless(targets, targets, targets, *kind):
        return full  # There are too few photos to show anything.

    scan = FullScan(head, folds, photos)
    answers = scan.answers()
    best = scan.remembered(full, answers)
    # A scout learns best from the very places where the fine level found something.
    taught = replace(problem, records=scan.boxed_records)
    for level in levels:
        boxed = BoxedCells(level, taught, head.boxed.photos)
        store.fill(boxed.records, [boxed])
        scout = replace(head, problem=taught, boxed=boxed)
        hints = scan.hints(scout)
        rule = fit_scouting(
            hints, lambda tiles: is_harmless(answers, scan.answers(tiles), targets, *kind)
        )
        wanted = [rule.among(each) for each in hints]
        passes = scout.tiles(photos) + [each.sum() for each in wanted]
        if passes.mean() < min(WORTHWHILE * full.passes.mean(), best.passes.mean()):
            best = _scouted(best, scan, scout, rule, wanted, passes)
    return best


class FullScan:
    """The strongest cells in each tile of some photos, out of fold: all that an answer rests on.

    Attributes:
        boxed_records: The problem's records, with a box round each label's strongest cell.
    """

    def __init__(self, head: ScanHead, folds: Folds, photos: np.ndarray) -> None:
        self.head, self.folds, self.photos = head, folds, photos
        self.boxed_records, self._tops = list(head.problem.records), []
        maps = head.maps(folds, photos, "Scanning in full")
        for photo, level, cells in zip(photos, head.levels(photos), maps, strict=True):
            self._tops.append(self._by_tile(cells, level))
            self.boxed_records[photo] = self._boxed(self.boxed_records[photo], cells, level)

    def answers(self, wanted: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """From the `wanted` tiles of each photo, or from all."""
        tops = self._tops if wanted is None else map(np.ndarray.__getitem__, self._tops, wanted)
        scores = [top_mean(np.concatenate(each).T) for each in tops]
        return self.head.answers(self.photos, np.array(scores))

    def hints(self, scout: ScanHead) -> list[np.ndarray]:
        maps, tiling = (
            scout.maps(self.folds, self.photos, "Scouting"),
            scout.boxed.level.reader.tiling,
        )
        rows = zip(maps, scout.levels(self.photos), self.head.levels(self.photos), strict=True)
        return [
            tiling.maxima(cells[..., scout.is_found].max(axis=2), size, level, scout.stride)
            for cells, size, level in rows
        ]

    def remembered(self, full: Candidate, answers: np.ndarray) -> Candidate:
        """Spares `full` a second reading. Skipping only lowers a score, so its threshold holds."""

        def in_full(folds: Folds, photos: np.ndarray) -> np.ndarray:
            if np.array_equal(folds.fold, self.folds.fold) and np.isin(photos, self.photos).all():
                return answers[np.searchsorted(self.photos, photos)]
            return self.head.in_full(folds, photos)

        return replace(full, in_full=in_full)

    def _by_tile(self, cells: np.ndarray, level: np.ndarray) -> np.ndarray:
        """`(tiles, TOP, classes)`."""
        tiling, stride = self.head.boxed.level.reader.tiling, self.head.stride
        owners = [tiling.axis(level[n], n, stride).cells // tiling.grid(stride)[n] for n in (0, 1)]
        tiles = list(itertools.product(*(range(each.max() + 1) for each in owners)))
        tops = np.full((len(tiles), TOP, cells.shape[2]), SILENT, "float32")
        for top, (row, column) in zip(tops, tiles, strict=True):
            own = cells[np.ix_(owners[0] == row, owners[1] == column)].reshape(-1, cells.shape[2])
            top[: len(own)] = np.sort(own, axis=0)[-TOP:]
        return tops

    def _boxed(self, record: Record, cells: np.ndarray, level: np.ndarray) -> Record:
        head, boxes = self.head, list(record.boxes)
        scale = np.divide(head.sizes[record.digest], level) * head.stride
        for label in sorted(set(record.labels) - {head.problem.normal, *(b.label for b in boxes)}):
            plane = cells[..., head.problem.class_names.index(label)]
            centre = np.add(np.unravel_index(plane.argmax(), plane.shape), 0.5)
            (top, left), (bottom, right) = (((centre + n) * scale).tolist() for n in (-1, 1))
            boxes.append(Box(label, left, top, right, bottom))
        return replace(record, boxes=tuple(boxes))


def _scouted(
    full: Candidate,
    scan: FullScan,
    scout: ScanHead,
    rule: Scouting,
    wanted: Sequence[np.ndarray],
    passes: np.ndarray,
) -> Candidate:
    _, ours, theirs = np.intersect1d(full.photos, scan.photos, return_indices=True)
    probabilities, costs = full.probabilities.copy(), np.full(len(full.photos), passes.mean())
    probabilities[ours], costs[ours] = scan.answers(wanted)[theirs], passes[theirs]
    height, width = frame = scout.boxed.level.frame

    def assemble() -> ScanClassifier:
        model, head = scan.head.model(scout_frame=frame), scout.fit()
        assert model.scout is not None
        scout.assign(head, model.scout.network)
        values = rule._replace(bias=np.where(scout.is_found, head.bias, SILENT))
        for weight, value in zip(model.scout.rule, values, strict=True):
            weight.assign(value)
        return model

    name = f"{scan.head.name}, scouted at {width} x {height} px"
    return replace(full, name=name, probabilities=probabilities, passes=costs, assemble=assemble)
