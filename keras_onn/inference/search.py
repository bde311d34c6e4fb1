"""Hierarchical object search (ONN paper, section 5)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.special import log_softmax

from keras_onn.data.images import read_image
from keras_onn.data.views import cut_view
from keras_onn.files import StrPath
from keras_onn.inference.looking import ZoomLook
from keras_onn.inference.predictor import Predictor
from keras_onn.models import ONN
from keras_onn.runs import Classifier, Run

__all__ = ["Finding", "search", "zoom_look"]

ZOOM = 0.7  # The side of a closer look, as a share of the one before.
NEARLY = 0.4  # A wider box that lacks at most this share of a find's strength shows more of it.


@dataclass(frozen=True)
class Finding:
    """One thing that `search` found.

    Attributes:
        label: Its class.
        probability: The model's probability of that class, from the best look within this box.
        box: Left, top, right and bottom, in the pixels of the upright original.

    Example:

    >>> Finding("crack", 0.9, (10, 10, 50, 50)).box
    (10, 10, 50, 50)
    """

    label: str
    probability: float
    box: tuple[int, ...]


def zoom_look(run: StrPath | Run | Classifier | Predictor) -> ZoomLook:
    look = (run if isinstance(run, Predictor) else Predictor(run)).look
    if not isinstance(look, ZoomLook):
        raise ValueError("This needs a model that reads views one by one: not BRP, nor stacked.")
    return look


def search(
    run: StrPath | Run | Classifier | Predictor,
    image: StrPath,
    *,
    top: int = 5,
    min_probability: float = 0.5,
) -> list[Finding]:
    """Finds and labels things in an image of any size, strongest first.

    The views of the model's geometry are the first hot spots. Each round zooms into the strongest
    ones, as one batch, until none improves or the image has no more detail. A finding's box is
    the widest one that is nearly as strong.

    Args:
        run: A run folder, a model, or a `Predictor`, which saves loading it for each image.
        image: The image file.
        top: The most findings to return, and the number of hot spots followed in a round.
        min_probability: What a finding needs. The first is exempt if every image has some
            class: not with several labels, nor with a class such as "sound".

    Example:

    >>> strongest, *others = keras_onn.search("run", "photos/test/ribbed/000.png")
    >>> strongest.label
    'ribbed'
    """
    if top < 1:
        raise ValueError(f"`top` must be at least 1. Received: top={top}")
    look = zoom_look(run)
    model = look.model
    original = read_image(image)
    pyramid = [original]  # Halved copies, so that a wide view does not touch every pixel.
    while min(pyramid[-1].size) >= 2 * max(model.geometry.crop_size):
        pyramid.append(pyramid[-1].reduce(2))

    def measure(boxes: np.ndarray) -> np.ndarray:
        crops = [_cut(pyramid, box, model.geometry.crop_size) for box in boxes]
        return np.column_stack([boxes, *_evidence(model, look.engine(crops)[0])])

    found = measure(np.array(model.geometry.boxes))  # rows of box, strength, class, probability
    fresh = _strongest(found, top)
    while len(fresh := fresh[_has_detail(fresh, original, model.geometry.crop_size)]):
        closer = measure(np.concatenate([_closer(row[:4]) for row in fresh]))
        found = np.concatenate([found, closer])
        best = _strongest(found, top)
        fresh = best[np.isin(best[:, 4], closer[:, 4]) & (_width(best) < _width(fresh).max())]

    whole = np.array([_widen(row, found) for row in _strongest(found, top)])
    pixels = np.tile(original.size, 2)
    always_finds = model.has_evidence().all() and not model.multi_label
    return [
        Finding(model.class_names[int(row[5])], row[6].item(), tuple(map(round, row[:4] * pixels)))
        for rank, row in enumerate(_strongest(whole, top))
        if (rank == 0 and always_finds) or row[6] >= min_probability
    ]


def _evidence(model: ONN, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each view: how strongly it shows a class, which class, and with what probability."""
    logits = np.asarray(model.view_logits(vectors))
    probabilities = np.asarray(model.gaze(logits))
    if model.merger.mode == "mean" and not model.multi_label:
        logits = log_softmax(logits.astype("float64"), axis=1)
    logits = np.where(model.has_evidence(), logits, -np.inf)  # "Sound" has no place.
    best = logits.argmax(axis=1)
    return logits.max(axis=1), best, probabilities[np.arange(len(best)), best]


def _widen(row: np.ndarray, found: np.ndarray) -> np.ndarray:
    """`row` with the widest box that says nearly as much: the strongest is often a mere part."""
    centre = (row[:2] + row[2:4]) / 2
    around = ((found[:, :2] < centre) & (centre < found[:, 2:4])).all(axis=1)
    kin = found[around & (found[:, 5] == row[5]) & (found[:, 4] >= row[4] - NEARLY * abs(row[4]))]
    widest = max(kin, key=lambda other: (round(other[2] - other[0], 6), other[4]))
    return np.concatenate([widest[:4], row[4:]])


def _cut(pyramid: Sequence[Image.Image], box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    needed = np.array(size[::-1]) / (box[2:] - box[:2])
    level = next((im for im in reversed(pyramid) if (im.size >= needed).all()), pyramid[0])
    return cut_view(level, size, box.clip(0, 1).tolist())


def _width(rows: np.ndarray) -> np.ndarray:
    return rows[:, 2] - rows[:, 0]


def _has_detail(rows: np.ndarray, image: Image.Image, crop: tuple[int, int]) -> np.ndarray:
    """Whether a closer look would still be enlarged less than twofold."""
    return ZOOM * _width(rows) * max(image.size) >= max(crop) / 2


def _closer(box: np.ndarray) -> np.ndarray:
    """Nine smaller boxes that cover `box`."""
    side = box[2:] - box[:2]
    corners = box[:2] + np.array(list(itertools.product((0, 0.5, 1), repeat=2))) * (1 - ZOOM) * side
    return np.hstack([corners, corners + ZOOM * side])


def _strongest(rows: np.ndarray, count: int) -> np.ndarray:
    """The strongest rows, less those that overlap a stronger one: at all, if of the same class."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    kept: list[np.ndarray] = []
    while len(rows) and len(kept) < count:
        kept.append(rows[0])
        areas = (rows[:, 2:4] - rows[:, :2]).prod(axis=1)
        shared = np.minimum(rows[:, 2:4], rows[0, 2:4]) - np.maximum(rows[:, :2], rows[0, :2])
        allowed = np.where(rows[:, 5] == rows[0, 5], 1e-6, 0.3) * np.minimum(areas, areas[0])
        rows = rows[shared.clip(0).prod(axis=1) < allowed]
    return np.array(kept)
