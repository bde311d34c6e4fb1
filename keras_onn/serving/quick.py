"""Making a run's `QuickPredictor`: its engines as they are, and its head converted to LiteRT."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_onn.inference.engine import to_litert
from keras_onn.inference.litert import LiteRTEngine
from keras_onn.inference.looking import Looking
from keras_onn.inference.looks import (
    CommitteeLook,
    ScanLook,
    ViewLook,
    WholeLook,
    input_size,
    judge_whole,
)
from keras_onn.inference.prediction import Prediction
from keras_onn.inference.predictor import Predictor
from keras_onn.inference.quick import QuickPredictor
from keras_onn.layers.resampling import Tensor
from keras_onn.layers.verdict import Judged
from keras_onn.serving.litert import nudged

__all__ = ["keep_quick"]

# What gives the answers and the passes, the shapes of its inputs, and the plan for making those.
Head = tuple[Callable[..., tuple[Judged, Tensor]], list[tuple], dict[str, Any]]


def keep_quick(predictor: Predictor, answers: Sequence[Prediction], path: Path) -> None:
    """Saves it at `path`, if it converts and gives one of `predictor`'s `answers` again."""
    look, model = predictor.look, predictor.model
    if isinstance(look, CommitteeLook):  # A head and its engines are one model's.
        return
    engines = [each for each in look.engines if isinstance(each, LiteRTEngine)]
    answer = next((answer for answer in answers if not answer.error), None)
    if answer is None or len(engines) < len(look.engines):
        return
    if isinstance(look, ScanLook):
        head, shapes, plan = _scan(look)
    else:
        head, shapes, plan = _views(look) if isinstance(look, ViewLook) else _whole(look)
        plan |= {"size": input_size(model), "value_range": model.value_range}
    # Through JSON and back, so that what is checked is what will be loaded.
    text = json.dumps(plan | {"labels": predictor.label}, default=lambda array: array.tolist())

    def outputs(*inputs: Tensor) -> tuple[Tensor, ...]:
        with nudged(model):
            (probabilities, score, unfamiliar), passes = head(*inputs)
        # The cast also renames it: an input that is passed through would be out of order.
        return probabilities, tf.cast(passes, "int32"), score, unfamiliar

    specs = (tf.TensorSpec(shape, name=f"input_{n}") for n, shape in enumerate(shapes))
    try:
        models = [to_litert(outputs, *specs), *(engine.content for engine in engines)]
        quick = QuickPredictor(json.loads(text), models)
        (again,) = quick.stream([answer.path])
    except Exception:  # The converter and the interpreter raise many types for an unknown op.
        return
    ours, theirs = ([*x.probabilities.values(), x.score or 0, x.passes] for x in (again, answer))
    if len(ours) == len(theirs) and np.allclose(ours, theirs, atol=1e-3):
        quick.save(path)


def _scan(look: ScanLook) -> Head:
    def head(passes: Tensor, *cells: Tensor) -> tuple[Judged, Tensor]:
        return look.model.assess(*cells)[0], passes

    return head, [(1,), *look.cell_shapes], {"scan": astuple(look.scanner)}


def _views(look: ViewLook) -> Head:
    model, looking = look.model, Looking(look.model)
    first = int(model.gaze.first())

    def head(vectors: Tensor, maps: Tensor) -> tuple[Judged, Tensor]:
        def read(wanted: Tensor, notes: Any) -> tuple[Tensor, Tensor, Any]:
            return wanted[..., None] * vectors, maps[first : first + 1], notes

        progress = looking(read, 1)[0]
        answers = model.judge(progress.probabilities, progress.features)
        return answers, tf.reduce_sum(progress.seen, axis=1)

    shapes = [(model.passes, model.backbone.width), (model.passes, *model.backbone.map_shape)]
    return head, shapes, {"shape": model.geometry.crop_size, "boxes": model.boxes}


def _whole(look: WholeLook) -> Head:
    def head(pixels: Tensor) -> tuple[Judged, Tensor]:
        return judge_whole(look.model, pixels), tf.constant([look.model.passes])

    return head, [(1, *look.shape)], {"shape": look.shape}
