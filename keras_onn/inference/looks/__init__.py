"""Answering for decoded photos: one class for each way in which a model looks at them."""

from keras_onn.inference.looks.answers import Evidence
from keras_onn.inference.looks.scan import ScanLook
from keras_onn.inference.looks.squashing import fixed_input, input_size
from keras_onn.inference.looks.views import ViewLook
from keras_onn.inference.looks.whole import WholeLook, judge_whole
from keras_onn.models import ScanClassifier
from keras_onn.runs import Classifier

__all__ = [
    "Evidence",
    "Look",
    "ScanLook",
    "ViewLook",
    "WholeLook",
    "fixed_input",
    "input_size",
    "judge_whole",
    "open_look",
]

Look = ScanLook | ViewLook | WholeLook


def open_look(model: Classifier, engine: str) -> Look:
    if isinstance(model, ScanClassifier):
        return ScanLook(model, engine)
    shape = fixed_input(model)
    return WholeLook(model, shape) if shape else ViewLook(model, engine)
