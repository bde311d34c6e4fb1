"""Prediction as TensorFlow graphs: the models' own steps, with photos cut inside the graph."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_onn.geometry import Size
from keras_onn.inference.looking import Looking, Read
from keras_onn.inference.looks import fixed_input, input_size, judge_whole
from keras_onn.inference.regions import strongest_box
from keras_onn.layers.read_tiles import ReadTiles
from keras_onn.layers.resampling import Tensor, resample, shrink
from keras_onn.layers.verdict import Judged
from keras_onn.models import ONN, Committee, ScanClassifier
from keras_onn.models.view_evidence import cell_logits, paint
from keras_onn.runs import Classifier
from keras_onn.serving.outputs import SEPARATOR, has_box, output_names
from keras_onn.tiling import assemble

LUMA = [[0.299], [0.587], [0.114]]  # Pillow's conversion to grey
CROPS_AT_ONCE = 16

ImageAt = Callable[[Tensor], Tensor]
ReadSome = Callable[[ReadTiles, Tensor, Tensor], Tensor]
Resize = Callable[[Tensor, Any], Tensor]


class Outputs(NamedTuple):
    """`box` is round the strongest evidence for the answer, or zeros if there is none."""

    probabilities: Tensor
    passes: Tensor
    box: Tensor
    score: Tensor
    unfamiliar: Tensor

    @classmethod
    def of(cls, answers: Judged, passes: Tensor, box: Tensor) -> "Outputs":
        return cls(answers.probabilities, passes, box, answers.score, answers.unfamiliar)


def call_whole(model: Classifier, image_at: ImageAt, count: Tensor) -> Outputs:
    """For a model without separate views."""
    size = input_size(model)
    spec = tf.TensorSpec((*size, 3))

    def fit(n: Tensor) -> Tensor:
        return tf.ensure_shape(resample(image_at(n)[None], size)[0], spec.shape)

    is_single = isinstance(count, int) and count == 1  # LiteRT has no loops that collect tensors.
    images = (
        fit(0)[None] if is_single else tf.map_fn(fit, tf.range(count), fn_output_signature=spec)
    )
    if (fixed_input(model) or ())[2:] == (1,):
        images = tf.round(tf.tensordot(images, LUMA, 1))
    passes, boxes = tf.fill([count], model.passes), tf.zeros([count, 4], "int32")
    return Outputs.of(judge_whole(model, images), passes, boxes)


def in_turns(reader: ReadTiles, level: Tensor, tiles: Tensor) -> Tensor:
    """The maps of some tiles of one photo."""
    rows, columns = reader.axes(tf.shape(level)[1:3])
    return reader.read_in_turns(level, rows, columns, tf.size(tiles), tiles)


def one_photo(
    model: Classifier, read: ReadSome = in_turns, resize: Resize = shrink
) -> Callable[..., Outputs]:
    """What answers for one image of any shape, which stands for a photo of a given size.

    Call this before tracing: it reads the weights.
    """
    if isinstance(model, Committee):
        return partial(_consult, model, [one_photo(each, read, resize) for each in model.members])
    if isinstance(model, ScanClassifier):
        return partial(_scan, model, read, resize)
    squash = squasher(model)

    def answer(image: Tensor, size: Tensor, *advice: Tensor) -> Outputs:
        images = tf.ensure_shape(image, (None, None, 3))[None]
        small = resize(images, tf.minimum(tf.shape(image)[:2], input_size(model)))[0]
        return Outputs(*(output[0] for output in squash(small, size, *advice)))

    return answer


def usual_size(model: Classifier) -> Size:
    """The size of an image that the model reads as it is."""
    if isinstance(model, Committee):
        return max(map(usual_size, model.members), key=math.prod)
    if isinstance(model, ScanClassifier):
        return model.frame or model.reader.tiling.crop
    return input_size(model)


def _consult(
    model: Committee, members: Sequence[Callable[..., Outputs]], image: Tensor, size: Tensor
) -> Outputs:
    others = [answer(image, size) for answer in members[1:]]
    outputs = members[0](image, size, model.advice([each.probabilities[None] for each in others]))
    return outputs._replace(passes=sum(each.passes for each in (outputs, *others)))


def _scan(
    model: ScanClassifier,
    read: ReadSome,
    resize: Resize,
    image: Tensor,
    size: Tensor,
    advice: Tensor = None,
) -> Outputs:
    reader, scout = model.reader, model.scout
    images = tf.ensure_shape(image, (None, None, 3))[None]
    level = reader.level(images)

    def shrunk(images: Tensor, size: Any) -> Tensor:
        """Rounds each axis in turn, as Pillow did in training: novelty notices even that noise."""
        for step in ((tf.shape(images)[1], size[1]), size):
            images = tf.floor(tf.reshape(resize(images, step), (1, *step, 3)) + 0.5)
        return images

    images = shrunk(images, level)

    def cells_of(reader: ReadTiles, images: Tensor, level: Any, wanted: Tensor = None) -> tuple:
        """The joined map, and how many tiles were read for it."""
        tiles = tf.range(reader.tiling.count(level[0], level[1], keras.ops))
        if wanted is None:
            maps = read(reader, images, tiles)
        else:
            tiles, flags = tf.cast(tf.where(wanted)[:, 0], "int32"), tf.cast(wanted, "int32")
            maps = tf.pad(read(reader, images, tiles), [(1, 0), (0, 0), (0, 0), (0, 0)])
            maps = tf.gather(maps, tf.cumsum(flags) * flags)  # The others get the zeros.
        rows, columns = reader.axes(level)
        return assemble(maps, rows, columns, keras.ops), tf.size(tiles)

    coarse, wanted, glances = None, None, 0
    if scout is not None:
        smaller = scout.level(images)
        coarse, glances = cells_of(scout, shrunk(images, smaller), smaller)
        wanted = scout.rule.wanted(coarse[0], smaller, level, scout.tiling, scout.stride, keras.ops)
    cells, passes = cells_of(reader, images, level, wanted)
    answers, evidence = model.assess(cells, coarse, advice)
    answer = Judged(*(each[0] for each in answers))
    spanned = tf.cast(tf.shape(evidence)[1:3] * reader.stride, "float32")
    found = model.has_evidence(), model.multi_label, spanned / tf.cast(level, "float32"), size
    box = strongest_box(evidence[0], answer.probabilities, *found)
    return Outputs.of(answer, glances + passes, box)


def squasher(model: Classifier) -> Callable[..., Outputs]:
    """Gives a batch of one from an image within `input_size`, and the size of its photo."""
    if fixed_input(model):
        return lambda image, _: call_whole(model, lambda _: image, 1)
    graph = ViewGraph(model)

    def look(image: Tensor, size: Tensor, advice: Tensor = None) -> Outputs:
        answers, passes, box = graph.look(graph.one_by_one(tf.cast(image, "float32")), 1, advice)
        return Outputs.of(answers, passes, box(0, size)[None])

    return look


def is_squashed(model: Classifier) -> bool:
    """Whether it reads every photo at one size."""
    return not isinstance(model, ScanClassifier | Committee)


def photo_specs(model: Classifier) -> Outputs:
    """What one photo gives."""
    shapes = (model.num_classes,), (), (4,), (), ()
    return Outputs(*map(tf.TensorSpec, shapes, ("float32", "int32", "int32", "float32", "bool")))


def named(model: Classifier, outputs: Outputs) -> dict[str, Tensor]:
    """A batch's outputs under their public names, with its labels."""
    found = outputs._asdict() | {"label": _labels(model, outputs.probabilities)}
    return {name: found[name] for name in output_names(model)}


def _labels(model: Classifier, probabilities: Tensor) -> Tensor:
    names = list(model.class_names)
    if not model.multi_label:
        return tf.gather(names, tf.argmax(probabilities, axis=1))
    width = 2 ** len(names).bit_length()
    is_chosen = tf.pad(tf.cast(probabilities >= 0.5, "int32"), [(0, 0), (0, width - len(names))])
    forms = [form for name in names for form in ("", name, SEPARATOR + name)]
    form = tf.minimum(tf.cumsum(is_chosen, axis=1), 2)
    pieces = tf.gather(forms, is_chosen * (3 * tf.range(width) + form))
    while width := width // 2:  # ONNX joins only two strings at a time.
        pieces = tf.strings.join([pieces[:, ::2], pieces[:, 1::2]])
    return pieces[:, 0]


class ViewGraph:
    """Early exit for a model with separate views. Make it before tracing: it reads the weights."""

    def __init__(self, model: ONN) -> None:
        self.model, self._looking, self._has_evidence = model, Looking(model), model.has_evidence()

    def look(
        self, read: Read, count: Tensor, advice: Tensor = None
    ) -> tuple[Judged, Tensor, Callable[..., Tensor]]:
        """Answers, passes, and what gives the box of a photo, by its number and its size."""
        model = self.model
        shape = model.passes, *model.backbone.map_shape[:2], model.unifier.num_classes
        progress, cells = self._looking(read, count, tf.zeros([count, *shape]))
        answers = model.judge(progress.probabilities, progress.features, advice)

        def box(n: Tensor, size: Tensor) -> Tensor:
            evidence = paint(model, cells[n], progress.seen[n], self._has_evidence)
            answer = answers.probabilities[n], has_box(model), model.multi_label
            return strongest_box(evidence, *answer, (1.0, 1.0), size)

        return answers, tf.cast(tf.reduce_sum(progress.seen, axis=1), "int32"), box

    def cut(self, image: Tensor, view: Tensor) -> Tensor:
        size, boxes = self.model.geometry.crop_size, np.array(self.model.boxes, "float32")
        crop = resample(image[None], size, tf.unstack(tf.gather(boxes, view)))
        return tf.ensure_shape(crop[0], (*size, 3))

    def run(self, crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The crops' vectors, maps and cell logits."""
        vectors, maps = (tf.cast(x, "float32") for x in self.model.backbone.read(crops))
        return vectors, maps, cell_logits(self.model, vectors, maps)

    def in_batches(self, image_at: ImageAt) -> Read:
        """Reads the wanted views of many photos together."""
        model = self.model
        spec = tf.TensorSpec((*model.geometry.crop_size, 3))

        def read(wanted: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            pairs, count = tf.cast(tf.where(wanted > 0), "int32"), tf.shape(wanted)[0]

            def next_part(start: Tensor, features: Tensor, maps: Tensor, cells: Tensor) -> tuple:
                part = pairs[start : start + CROPS_AT_ONCE]
                crops = tf.map_fn(
                    lambda p: self.cut(image_at(p[0]), p[1]), part, fn_output_signature=spec
                )
                vectors, more_maps, logits = self.run(crops)
                return (
                    start + CROPS_AT_ONCE,
                    tf.tensor_scatter_nd_update(features, part, vectors),
                    tf.tensor_scatter_nd_update(maps, part[:, :1], more_maps),
                    tf.tensor_scatter_nd_update(cells, part, logits),
                )

            features = tf.zeros([count, model.passes, model.backbone.width])
            state = 0, features, tf.zeros([count, *model.backbone.map_shape]), cells
            return tf.while_loop(
                lambda start, *_: start < tf.shape(pairs)[0],
                next_part,
                state,
                parallel_iterations=1,
            )[1:]

        return read

    def one_by_one(self, image: Tensor) -> Read:
        """Reads one photo's wanted views, with every shape fixed."""
        model = self.model

        def next_view(left: Tensor, features: Tensor, _: Tensor, cells: Tensor) -> tuple:
            view = tf.argmax(left[0], output_type="int32")
            vectors, maps, logits = self.run(self.cut(image, view)[None])
            this = tf.one_hot(view, model.passes)
            features += (this[:, None] * vectors)[None]
            return left - this, features, maps, cells + (this[:, None, None, None] * logits)[None]

        def read(wanted: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            features = tf.zeros([1, model.passes, model.backbone.width])
            state = wanted, features, tf.zeros([1, *model.backbone.map_shape]), cells
            return tf.while_loop(lambda left, *_: tf.reduce_max(left) > 0, next_view, state)[1:]

        return read
