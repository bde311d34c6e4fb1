from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.backbones import build_backbone
from keras_onn.backbones.variants import stack_levels
from keras_onn.files import StrPath
from keras_onn.geometry import FocalPoints, Geometry, Size, SizeLike, as_points, level_sizes
from keras_onn.layers import DenseUnifier, FocalMerge, FoldUnifier, LinearUnifier
from keras_onn.layers.advice import advised
from keras_onn.layers.extract_views import ExtractViews
from keras_onn.layers.gaze import Gaze
from keras_onn.layers.linear_unifier import POOLINGS, normalize
from keras_onn.layers.resampling import Tensor, is_large, shrink
from keras_onn.layers.verdict import Judged, judged
from keras_onn.models.classes import make_verdict, name_classes, place_of_normal
from keras_onn.models.onn_presets import onn_preset
from keras_onn.models.pixel_classifier import PixelClassifier, is_concrete

UNIFIERS = ("dense", "fold", "stacked", *POOLINGS)
DENSE_UNITS = 2048
EAGER_CROPS = 32  # At once, outside a graph, where Keras holds on to every layer's output.


@keras.saving.register_keras_serializable(package="keras_onn")
class ONN(PixelClassifier, keras.Model):
    """A foveated zoom classifier round any backbone (Fennessy and Vorobeychik).

    Each distinct view of the image passes once through one shared backbone. A unifier turns the
    views' features into estimates, and those are merged. Calling the model reads every view;
    `Predictor` and the exports stop early.

    Input shape: `(batch, height, width, 3)`, any size, pixels in 0..255.

    Output shape: probabilities, `(batch, num_classes)`.

    Args:
        backbone: A name or a Keras model; see `build_backbone`. If that is a
            classifier of as many classes, its own head is where ours starts, except for `"fold"`.
        num_classes: The number of classes. It follows from `class_names`, if they are given.
        weights: The weights of a named backbone; see `build_backbone`.
        levels: The number of zoom levels.
        crop_size: The size of a view. By default the backbone's own.
        zoom: The ratio between neighbouring levels.
        base_size: The finest level's size, in place of `zoom`. Without either, twice `crop_size`.
        focal_points: `(x, y)` pairs within [0, 1], or `"grid"` to cover every level. The default
            is the paper's five.
        unifier: `"dense"` (the paper's), `"fold"` (any number of levels), `"stacked"` (a focal
            point's levels as the channels of one pass), or a linear head that can stop early:
            `"mean"`, `"context"` or `"per_view"`; see `LinearUnifier`.
        merge: `"mean"` or `"max"`; see `FocalMerge`.
        multi_label: Whether each class has a sigmoid of its own.
        class_names: The classes' names. By default their numbers.
        feature_layer: The name of the backbone's layer to read.
        views: For a linear head: the places in `geometry.views` to read. By default all.
        normal: The name of the class that means "nothing found". `search` finds nothing in it.
        normalize: Whether a linear head normalises the features. By default it does, unless it
            starts from a classifier's own head.
        verdict_view: Adds the layer that `train` fits to tell unfamiliar photos, by the view at
            this place. With a normal class, the class `anomaly` then follows the others.

    Example:

    >>> model = ONN("MobileNetV3Small", num_classes=3, weights=None, crop_size=32)
    >>> model.passes, model.predict_on_batch(np.zeros((2, 80, 100, 3), "uint8")).shape
    (16, (2, 3))
    """

    def __init__(
        self,
        backbone: StrPath | keras.Model = "MobileNetV3Large",
        num_classes: int | None = None,
        *,
        weights: StrPath | None = "pretrained",
        levels: int = 4,
        crop_size: SizeLike | None = None,
        zoom: float | None = None,
        base_size: SizeLike | None = None,
        focal_points: FocalPoints = None,
        unifier: str = "dense",
        merge: str = "mean",
        multi_label: bool = False,
        class_names: Sequence[str] | None = None,
        feature_layer: str | None = None,
        views: Sequence[int] | None = None,
        normal: str | None = None,
        normalize: bool | None = None,
        verdict_view: int | None = None,
        trainable: bool = True,
        name: str = "onn",
    ) -> None:
        names = name_classes(num_classes, class_names)
        place_of_normal(normal, names, multi_label)
        if unifier not in UNIFIERS:
            raise ValueError(f"`unifier` must be one of {UNIFIERS}. Received: unifier={unifier!r}")
        if not (isinstance(focal_points, str) and focal_points == "grid"):
            focal_points = as_points(focal_points)

        # Layers.
        merger = FocalMerge(merge, multi_label, name="merge")
        backbone = build_backbone(backbone, weights, crop_size, feature_layer)
        geometry = Geometry.of(
            level_sizes(levels, backbone.crop_size, zoom, base_size), focal_points
        )
        places = _places(geometry, unifier, views)
        all_boxes = geometry.boxes
        boxes = [all_boxes[place] for place in places]
        own = backbone.own_head and backbone.own_head.for_classes(len(names), multi_label)
        is_full = unifier == "dense" and 2 * len(names) > DENSE_UNITS
        own = None if unifier == "fold" or is_full or (normalize and unifier != "dense") else own
        normalize = own is None if normalize is None else normalize
        if unifier == "stacked" and backbone.name != "stacked_backbone":
            backbone = stack_levels(backbone, levels)
        head = _make_unifier(unifier, len(names), normalize)
        gaze = Gaze(boxes, backbone.map_shape, multi_label, name="gaze")
        passes = len(geometry.index) if unifier == "stacked" else len(places)
        verdict, outputs = make_verdict(verdict_view is not None, names, normal)

        # Graph.
        images = keras.Input((None, None, 3), name="images")
        crops = ExtractViews(geometry.sizes, [geometry.views[p] for p in places], name="views")
        features = backbone(ops.reshape(crops(images), (-1, *geometry.crop_size, 3)))
        features = ops.reshape(features, (-1, passes, backbone.width))
        descriptor = _describe(features, verdict_view)
        if unifier in ("dense", "fold"):
            features = _by_focal_point(features, geometry)
        answers = judged(verdict, None, gaze(merger(head(features))), descriptor)
        super().__init__(inputs=images, outputs=answers.probabilities, name=name)
        if not trainable:
            self.trainable = False

        # Config.
        self.backbone, self.unifier, self.merger, self.gaze = backbone, head, merger, gaze
        self.geometry = geometry
        self.views = tuple(places)
        self.verdict, self.verdict_view = verdict, verdict_view
        self.class_names = outputs
        self.num_classes = len(outputs)
        self.multi_label = multi_label
        self.passes = passes
        self.has_linear_head = unifier in POOLINGS
        self.normal = normal
        self.is_stacked = unifier == "stacked"
        self._arguments = SimpleNamespace(  # Keras would wrap and track a dict.
            levels=levels,
            zoom=zoom,
            base_size=base_size,
            focal_points=focal_points,
            unifier=unifier,
            merge=merge,
            multi_label=multi_label,
            class_names=names,
            normal=normal,
            normalize=normalize,
            views=None if views is None or places == [*range(len(geometry.views))] else places,
        )
        if own is None:
            self._untrained = self._head_hash()
        else:
            head.start_from(own)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if is_large(inputs):  # Keras would first turn all their pixels into floats.
            inputs = shrink(ops.convert_to_tensor(inputs), self.finest_level(inputs))
        call, step = super().call, max(EAGER_CROPS // self.passes, 1)
        if training or not is_concrete(inputs) or len(inputs) <= step:
            return call(inputs, training, mask)
        parts = (inputs[start : start + step] for start in range(0, len(inputs), step))
        return ops.concatenate([call(part, training) for part in parts])

    def finest_level(self, images: Tensor) -> Size:
        """The size beyond which `images` hold nothing for this model."""
        return self.geometry.base_size

    def _head_weights(self) -> Sequence[keras.Variable]:
        return self.unifier.weights

    @property
    def boxes(self) -> tuple[tuple[float, ...], ...]:
        """Where each view that the model reads lies: left, top, right, bottom within [0, 1]."""
        return self.gaze.boxes

    def has_evidence(self) -> np.ndarray:
        """For each class, whether it is something to find: not `normal`, nor without weights."""
        has_weights = ops.convert_to_numpy(self.unifier.logits.kernel).any(axis=0)
        has_weights = np.pad(has_weights, (0, self.num_classes - len(has_weights)))
        return has_weights & [name != self.normal for name in self.class_names]

    def stops(self, passes: int | None = None) -> list[int]:
        """The counts of passes after which to ask `step`; given `passes`, that count alone."""
        if passes is not None and passes < 1:
            raise ValueError(f"`passes` must be at least 1. Received: passes={passes}")
        if passes is not None and not (self.has_linear_head or passes >= self.passes):
            raise ValueError(f"This model's unifier needs all of its {self.passes} passes.")
        last = min(passes or self.passes, self.passes)
        return [last] if passes or not self.has_linear_head else stops_within(last)

    def arrange(self, features: Tensor) -> Tensor:
        """`(batch, views, width)` features in the shape that the unifier takes."""
        return features if self.has_linear_head else _by_focal_point(features, self.geometry)

    def logits(self, features: Tensor, seen: Tensor = None) -> Tensor:
        """The merged, uncalibrated logits from `(batch, views, width)` features."""
        if not self.has_linear_head:
            return self.merger(self.unifier(self.arrange(features)))
        return self.merger(self.unifier(features, seen), seen)

    def step(self, features: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """One step of early exit: each image's probabilities so far, and whether they suffice.

        Args:
            features: `(batch, views, width)`, with any finite values for unread views.
            seen: `(batch, views)`, float: 1 where a view has been read, else 0.
        """
        passes = ops.cast(ops.sum(seen, axis=1), "int32")
        probabilities = self.gaze(self.logits(features, seen), passes)
        return probabilities, self.gaze.is_sure(probabilities, passes)

    def judge(self, probabilities: Tensor, features: Tensor, advice: Tensor = None) -> Judged:
        """The answers that follow from the last `step`, its features, and a committee's advice."""
        if advice is not None:
            probabilities = advised(probabilities, advice, self.multi_label)
        normal = place_of_normal(self.normal, self.class_names, self.multi_label)
        return judged(self.verdict, normal, probabilities, self.describe(features))

    def describe(self, features: Tensor) -> Tensor:
        """What the verdict knows of each image, from its `(views, width)` features."""
        return _describe(features, self.verdict_view)

    def view_logits(self, vectors: Tensor) -> Tensor:
        """The logits that each of `(count, width)` vectors gives when it is the only view."""
        alone = ops.expand_dims(vectors, 1)
        if not self.has_linear_head:
            alone = ops.repeat(ops.expand_dims(alone, 1), len(self.geometry.sizes), axis=2)
        return self.unifier(alone)[:, 0]

    def replace(self, **changes: Any) -> "ONN":
        """A model on the same backbone with other arguments, such as `levels`.

        It starts with this model's unifier weights where they fit, as a fold's always do. A new
        number of levels spans the same sizes. It has no verdict until one is fitted for it.
        """
        arguments = dict(vars(self._arguments))
        if "zoom" in changes:
            arguments["base_size"] = None
        elif changes.keys() & {"levels", "base_size"}:
            arguments |= {"zoom": None, "base_size": self.geometry.base_size}
        other = ONN(**{"backbone": self.backbone} | arguments | changes)
        shapes = [[tuple(w.shape) for w in model.unifier.weights] for model in (self, other)]
        if shapes[0] == shapes[1] and (self.is_trained or not other.is_trained):
            other.unifier.set_weights(self.unifier.get_weights())
            other.gaze.scales.assign(ops.ones(len(other.boxes)) * self.gaze.scales[-1])
            other._untrained = self._untrained
        other.value_range = self.value_range
        return other

    def get_config(self) -> dict[str, Any]:
        backbone = keras.saving.serialize_keras_object(self.backbone)
        config = {"backbone": backbone, "name": self.name, "trainable": self.trainable}
        return config | vars(self._arguments) | {"verdict_view": self.verdict_view} | self._state()

    @classmethod
    def from_preset(cls, preset: str, **overrides: Any) -> "ONN":
        """A preset's architecture and backbone weights, with an untrained head.

        >>> ONN.from_preset("onn_mobilenet_v3_small", num_classes=5, weights=None).passes
        16
        """
        return cls(**onn_preset(preset).arguments(**overrides))


def stops_within(passes: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, and last `passes`."""
    return sorted({1, passes, *(n for b in (2, 3) for k in range(12) if (n := b << k) < passes)})


def _places(geometry: Geometry, unifier: str, views: Sequence[int] | None) -> list[int]:
    """The views to cut, as places in `geometry.views`."""
    everything = list(range(len(geometry.views)))
    if views is None:
        return (
            [p for stack in geometry.index for p in stack] if unifier == "stacked" else everything
        )
    if unifier not in POOLINGS or not len(views) or not set(views) <= set(everything):
        raise ValueError(
            f"`views` needs a linear unifier, and places below {len(everything)}. "
            f"Received: unifier={unifier!r}, views={views}"
        )
    return [int(place) for place in views]


def _describe(features: Tensor, view: int | None) -> Tensor:
    return normalize(ops.cast(features[:, view or 0], "float32"))


def _by_focal_point(features: Tensor, geometry: Geometry) -> Tensor:
    """`(batch, views, width)` as `(batch, focal points, levels, width)`."""
    return ops.take(features, ops.convert_to_tensor(geometry.index, "int32"), axis=1)


def _make_unifier(unifier: str, num_classes: int, normalize: bool) -> keras.Layer:
    if unifier == "dense":
        return DenseUnifier(num_classes, DENSE_UNITS, name="unifier")
    if unifier == "fold":
        return FoldUnifier(num_classes, name="unifier")
    pooling = "per_view" if unifier == "stacked" else unifier
    return LinearUnifier(num_classes, pooling, normalize, name="unifier")
