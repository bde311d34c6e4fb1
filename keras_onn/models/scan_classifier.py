from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_onn.backbones import build_backbone
from keras_onn.backbones.cells import CELL_BACKBONE, DEPTHS, cell_backbone
from keras_onn.estimators.whitening import SKETCH
from keras_onn.files import StrPath
from keras_onn.geometry import Size, SizeLike, as_size
from keras_onn.layers import TopCells
from keras_onn.layers.evidence_map import EvidenceMap
from keras_onn.layers.novelty import Novelty, as_cells, as_patches
from keras_onn.layers.read_tiles import ReadTiles
from keras_onn.layers.resampling import Tensor, is_large, shrink
from keras_onn.layers.scout import Scout
from keras_onn.layers.verdict import Judged, Verdict, judged, with_anomaly
from keras_onn.models.classes import make_verdict, name_classes, place_of_normal
from keras_onn.models.pixel_classifier import PixelClassifier, check_pixels
from keras_onn.tiling import Tiling


@keras.saving.register_keras_serializable(package="keras_onn")
class ScanClassifier(PixelClassifier, keras.Model):
    """Finds a small thing anywhere in a large photo, and learns it from image labels alone.

    The backbone reads the photo in tiles, and gives a vector for each cell. A linear head scores
    the cells, which makes an evidence map. A class's logit is the mean of its strongest cells.

    Input shape: `(batch, height, width, 3)`, any size, pixels in 0..255.

    Output shape: probabilities, `(batch, num_classes)`.

    Args:
        backbone: A name, or a Keras model of feature maps or tokens; see `build_backbone`.
            It is copied, up to the last layer that is read.
        num_classes: The number of classes. It follows from `class_names`, if they are given.
        weights: The weights of a named backbone; see `build_backbone`.
        crop_size: A tile's size. By default the backbone's own.
        depth: `"middle"` reads the layers of strides 8 and 16, in cells of 16 px. `"last"` reads
            the last layer, averaged over 160 px, in cells of 32 px.
        frame: `(height, width)`, of a photo either way up. One that exceeds both sides is shrunk
            until one fits, and keeps its aspect ratio. By default each is read at its own size.
        normal: The name of the class that means "nothing found". It has no evidence of its own.
        multi_label: Whether each class has a sigmoid of its own.
        class_names: The classes' names. By default their numbers.
        has_verdict: Whether to add the layers that `train` fits to tell unfamiliar photos and, with
            a normal class, novelty. The class `anomaly` then follows the others.
        scout_frame: A coarser `frame` for the verdict to read. `train` fits it to say which tiles
            `Predictor` and the exports may skip; the model itself reads them all.

    Example:

    >>> model = ScanClassifier("MobileNetV3Small", class_names=["crack", "ok"], weights=None)
    >>> strip = np.zeros((1, 200, 800, 3), "uint8")
    >>> model.predict_on_batch(strip).shape, tuple(model.evidence(strip).shape)
    ((1, 2), (1, 13, 50, 2))
    """

    def __init__(
        self,
        backbone: StrPath | keras.Model = "MobileNetV3Large",
        num_classes: int | None = None,
        *,
        weights: StrPath | None = "pretrained",
        crop_size: SizeLike | None = None,
        depth: str = "middle",
        frame: SizeLike | None = None,
        normal: str | None = None,
        multi_label: bool = False,
        class_names: Sequence[str] | None = None,
        has_verdict: bool = False,
        scout_frame: SizeLike | None = None,
        trainable: bool = True,
        name: str = "scan_classifier",
    ) -> None:
        names = name_classes(num_classes, class_names)
        if depth not in DEPTHS:
            raise ValueError(f"`depth` must be one of {tuple(DEPTHS)}. Received: depth={depth!r}")
        blank = place_of_normal(normal, names, multi_label)
        size = None if frame is None else as_size(frame, "frame")
        coarse = None if scout_frame is None else as_size(scout_frame, "scout_frame")
        if coarse and not (has_verdict and depth == "middle"):
            raise ValueError('`scout_frame` needs `has_verdict=True` and `depth="middle"`.')

        # Layers.
        cells: Any = backbone
        if getattr(cells, "name", None) != CELL_BACKBONE:
            cells = cell_backbone(build_backbone(backbone, weights, crop_size), [depth])
        if cells is None:
            raise ValueError("A scan needs a backbone whose graph shows a feature map.")
        tiling = Tiling(tuple(cells.input_shape[1:3]))
        verdict, outputs = make_verdict(has_verdict, names, normal)
        novelty = Novelty(name="novelty") if has_verdict and normal is not None else None
        network = _network(cells, len(names), novelty is not None)
        stride, scout = DEPTHS[depth].stride(tiling), None
        if coarse:
            scout = Scout(network, stride, coarse, size, len(names), name="scout")
            network = _network(cells, len(names), is_brief=True)
        reader = ReadTiles(network, stride, size, name="tiles")
        mapper = EvidenceMap(len(names), blank, DEPTHS[depth].window, name="evidence")
        pool = TopCells(name="top_cells")
        squash = layers.Activation("sigmoid" if multi_label else "softmax", dtype="float32")
        head = _Head(mapper, pool, squash, novelty, verdict)

        # Graph.
        images = keras.Input((None, None, 3), name="images")
        answers = head(*(read(images) for read in (reader, scout) if read))[0]
        super().__init__(inputs=images, outputs=answers.probabilities, name=name)
        if not trainable:
            self.trainable = False

        # Config.
        self.backbone, self.scores = cells, network.get_layer("scores")
        self.reader, self.mapper, self.pool, self.squash = reader, mapper, pool, squash
        self.scout, self.novelty, self.verdict = scout, novelty, verdict
        self._head = head
        self.class_names = outputs
        self.num_classes = len(outputs)
        self.multi_label = multi_label
        self.normal = normal
        self.depth = depth
        self.frame = size
        self.scout_frame = coarse
        self._untrained = self._head_hash()

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if is_large(inputs):  # Keras would first turn all their pixels into floats.
            inputs = shrink(ops.convert_to_tensor(inputs), self.finest_level(inputs))
        return super().call(inputs, training, mask)

    def finest_level(self, images: Tensor) -> Size:
        """The size beyond which `images` hold nothing for this model."""
        return self.reader.level(images)

    def _head_weights(self) -> Sequence[keras.Variable]:
        return self.scores.weights

    def evidence(self, images: Tensor) -> Tensor:
        """Each cell's logits, `(batch, rows, columns, classes)`, counted from the top left."""
        check_pixels(images)
        return self.assess(*(read(images) for read in (self.reader, self.scout) if read))[1]

    def assess(
        self, cells: Tensor, coarse: Tensor = None, advice: Tensor = None
    ) -> tuple[Judged, Tensor]:
        """The answers and their evidence maps, from the cells of `reader` and of any `scout`.

        A committee's `advice` is added to every cell, so the answers still follow from the maps.
        """
        answers, evidence, novelty = self._head(cells, coarse, advice)
        if novelty is not None and self.verdict is not None:
            novelty = as_cells(novelty, cells if coarse is None else coarse, evidence)
            evidence = with_anomaly(evidence, novelty, self.verdict.anomaly)
        return answers, evidence

    def describe(self, cells: Tensor) -> tuple[Tensor, ...]:
        """What `train` fits the verdict on: the descriptors and, for novelty, the patches."""
        _, descriptor, projected = self._head.split(cells)
        return (descriptor,) if self.novelty is None else (descriptor, as_patches(projected))

    def answer(self, evidence: Tensor) -> Tensor:
        """The probabilities that follow from an evidence map, before any verdict."""
        return self.squash(self.pool(evidence))

    def has_evidence(self) -> np.ndarray:
        """For each class, whether it is something to find: every one but `normal`."""
        return np.array([name != self.normal for name in self.class_names])

    def get_config(self) -> dict[str, Any]:
        names = ("depth", "frame", "scout_frame", "normal", "multi_label", "name", "trainable")
        config = {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "class_names": list(self.class_names)[: self.mapper.num_classes],
            "has_verdict": self.verdict is not None,
        }
        return config | {name: getattr(self, name) for name in names} | self._state()


def _network(
    cells: keras.Model, classes: int, has_novelty: bool = False, is_brief: bool = False
) -> keras.Model:
    """From a tile to each cell's scores, its sketch (in brief, its length) and its projection."""
    tiles = keras.Input(cells.input_shape[1:])
    features, fixed = cells(tiles), {"trainable": False, "dtype": "float32"}
    # Only the strongest cells get gradients. From positive weights, those are the liveliest.
    start = keras.initializers.RandomUniform(0, 2 / cells.output_shape[-1])
    scores = layers.Dense(classes, kernel_initializer=start, name="scores")(features)
    # Until `train` has seen what is usual, no cell counts as more unusual than another.
    sketch = layers.Dense(SKETCH, None, True, "zeros", "ones", name="sketch", **fixed)(features)
    if is_brief:
        sketch = ops.sqrt(ops.mean(ops.square(sketch), axis=-1, keepdims=True))
    rest = [layers.Dense(SKETCH, name="projection", **fixed)(features)] if has_novelty else []
    return keras.Model(tiles, ops.concatenate([scores, sketch, *rest], -1))


@dataclass(frozen=True)
class _Head:
    """From cells to answers. It is no layer, since the model itself holds the parts."""

    mapper: EvidenceMap
    pool: TopCells
    squash: keras.Layer
    novelty: Novelty | None
    verdict: Verdict | None

    def split(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What the mapper reads, the photo's mean sketch, and what novelty reads."""
        start, stop = self.mapper.num_classes, self.mapper.num_classes + SKETCH
        descriptor = ops.mean(ops.cast(cells[..., start:stop], "float32"), axis=(1, 2))
        return cells[..., :stop], descriptor, cells[..., stop:]

    def __call__(
        self, cells: Tensor, coarse: Tensor = None, advice: Tensor = None
    ) -> tuple[Judged, Tensor, Tensor | None]:
        learnt, descriptor, projected = self.split(cells if coarse is None else coarse)
        evidence = self.mapper(learnt if self.novelty and coarse is None else cells)
        evidence = evidence if advice is None else evidence + advice[:, None, None]
        probabilities = self.squash(self.pool(evidence))
        if self.novelty is None:
            return (
                judged(self.verdict, self.mapper.normal, probabilities, descriptor),
                evidence,
                None,
            )
        novelty = self.novelty(projected)
        answers = judged(
            self.verdict, self.mapper.normal, probabilities, descriptor, self.pool(novelty)[:, 0]
        )
        return answers, evidence, novelty
