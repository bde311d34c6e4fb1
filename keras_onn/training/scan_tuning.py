"""Fine-tuning a scan's backbone on the few tiles of each photo that matter.

The frozen scan says where a photo's label shows, and where another class seems to. Only tiles there
get gradients, so memory does not grow with the photo. A tile has the label only if it holds that
place: the rest of the same photo counts against the class, and with it a shortcut that is
everywhere, such as general wear.
"""

from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from scipy import ndimage

from keras_onn.backbones import Backbone
from keras_onn.backbones.cells import cell_backbone
from keras_onn.backbones.graph import leaves, rewire
from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import image_size, pixels_in
from keras_onn.data.records import Record
from keras_onn.estimators.losses import activate, photo_weights, surprise
from keras_onn.geometry import Size
from keras_onn.inference.engine import KerasEngine
from keras_onn.inference.looks import ScanLook
from keras_onn.layers import TopCells
from keras_onn.parallel import ordered_map, progress
from keras_onn.tiling import cut_tile
from keras_onn.training.candidates import Problem
from keras_onn.training.paper.checkpoint import Checkpoint
from keras_onn.training.paper.loop import Recipe, Task, descend
from keras_onn.training.scans import ScanHead
from keras_onn.training.store import Store

__all__ = ["tune_scan"]

RECIPE = Recipe(optimizer="adamw", learning_rate=3e-4, batch_size=18, unfrozen=0.75)
TILES = 3  # Of a photo in a step: on its label, on a rival, and anywhere.
RIVALS = 4
MARGIN = 0.15  # The share of a tile's side within which a place is never put.
LIGHT = 0.15  # The most that brightness changes.


class Places(NamedTuple):
    """Rows and columns in a photo, as shares of its height and width.

    Attributes:
        own, labels: Where its labels show, and the class of each such place.
        rivals: Where the evidence for other classes is strongest.
    """

    own: np.ndarray
    labels: np.ndarray
    rivals: np.ndarray


def tune_scan(head: ScanHead, store: Store, epochs: int, seed: int) -> Backbone:
    """A copy of `head`'s backbone, tuned on the photos that its one fold does not hold out."""
    problem, photos, backbone = head.problem, head.boxed.photos, head.backbone
    scan = head.model_with(head.fit(is_whole=False))
    scan.value_range = store.value_range
    look = ScanLook(scan, store.engine)
    records, classes = problem.some(photos), len(problem.class_names)
    found = ordered_map(lambda r: _places(look, r, problem), records, lambda r: pixels_in(r.path))
    places = list(progress(found, "Finding the evidence", len(records)))

    def tiles(photo: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        pixels = np.asarray(look.read(unchanged_bytes(records[photo])))
        return cut_tiles(pixels, places[photo], scan.reader.tiling.crop, classes, rng)

    is_held = problem.folds.fold[photos] >= 0
    fitted, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    chances = photo_weights(problem.targets[photos[fitted]], problem.multi_label)
    # Each class takes an equal part of an epoch.
    turns = fitted[np.searchsorted(chances.cumsum(), (np.arange(len(fitted)) + 0.5) / len(fitted))]

    keras.utils.set_random_seed(seed)
    cells = cell_backbone(backbone, [scan.depth])
    assert cells is not None
    # Only the strongest cells get gradients. From positive weights, those are the liveliest.
    start = keras.initializers.RandomUniform(0, 2 / cells.output_shape[-1])
    scores = layers.Dense(classes, None, True, start, keras.initializers.Constant(-2.0))
    model = keras.Model(cells.input, TopCells()(scores(cells.output)))

    def validate() -> float:
        engine = KerasEngine(model)

        def loss(photo: int) -> float:
            crops, targets = tiles(photo, np.random.default_rng(photo))
            return surprise(activate(engine(list(crops))[0], True), targets, True).mean()

        weights = photo_weights(problem.targets[photos[held]], problem.multi_label)
        return float(np.dot(weights, list(ordered_map(loss, held.tolist()))))

    name, recipe = "Fine-tuning the scan", replace(RECIPE, epochs=epochs, patience=epochs)
    task = Task(name, model, len(turns), TILES, lambda n, rng: tiles(turns[n], rng), validate, True)
    inputs = [(r.digest, r.labels, r.boxes) for r in records], is_held.tolist(), scan.frame
    key = name, recipe, inputs, problem.normal, store.value_range, seed
    descend(
        task, recipe, Checkpoint.of(store.folder, store.cluster, key, model), store.cluster, seed
    )

    tuned = rewire(backbone)
    for layer in leaves(cells):
        if layer.weights:
            tuned.get_layer(layer.name).set_weights(layer.get_weights())
    return tuned


def _places(look: ScanLook, record: Record, problem: Problem) -> Places:
    (evidence,) = look.evidence([look.read(data := unchanged_bytes(record))])
    cells, names = evidence.cells, list(problem.class_names)
    labels = [names.index(label) for label in record.labels if label != problem.normal]
    others = [n for n, name in enumerate(names) if n not in labels and name != problem.normal]

    def peaks(plane: np.ndarray, count: int) -> np.ndarray:
        is_peak = plane == ndimage.maximum_filter(plane, 5)
        best = np.argwhere(is_peak)[np.argsort(-plane[is_peak], kind="stable")[:count]]
        return np.minimum((best + 0.5) / plane.shape * evidence.extent, 1)

    own: list[tuple[np.ndarray, int]] = []
    for label in labels:
        boxes = [box for box in record.boxes if box.label == names[label]]
        centres = [np.divide([b.y0 + b.y1, b.x0 + b.x1], image_size(data)) / 2 for b in boxes]
        own += [(place, label) for place in centres or peaks(cells[..., label], 1)]
    rivals = peaks(cells[..., others].max(axis=2), RIVALS) if others else np.zeros((0, 2))
    return Places(
        np.reshape([p for p, _ in own], (-1, 2)), np.array([n for _, n in own], int), rivals
    )


def cut_tiles(
    pixels: np.ndarray, places: Places, crop: Size, classes: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shifted and lit anew. They are not flipped, since a class may differ by its direction."""
    size, crops, targets = np.array(pixels.shape[:2]), [], np.zeros((TILES, classes), "float32")
    anywhere = rng.uniform(size=(TILES, 2))
    kinds = places.own if len(places.own) else places.rivals, places.rivals, anywhere
    for target, kind in zip(targets, kinds, strict=True):
        place = rng.choice(kind if len(kind) else anywhere) * size
        corner = place - rng.uniform(MARGIN, 1 - MARGIN, 2) * crop
        top, left = corner = np.clip(corner, 0, np.maximum(size - crop, 0)).astype(int)
        within = places.own * size - corner
        target[places.labels[((within >= 0) & (within <= crop)).all(axis=1)]] = 1
        tile = cut_tile(pixels, top, left, crop) * rng.uniform(1 - LIGHT, 1 + LIGHT)
        crops.append(tile.clip(0, 255).astype("uint8"))
    return np.stack(crops), targets
