"""Answering for decoded photos: one class for each way in which a model looks at them."""

from keras_onn.inference.looks.answers import Evidence
from keras_onn.inference.looks.committee import CommitteeLook
from keras_onn.inference.looks.scan import ScanLook
from keras_onn.inference.looks.squashing import fixed_input, input_size
from keras_onn.inference.looks.views import ViewLook
from keras_onn.inference.looks.whole import WholeLook, judge_whole
from keras_onn.models import Committee, ScanClassifier
from keras_onn.runs import Classifier

__all__ = [
    "CommitteeLook",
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

Look = ScanLook | ViewLook | WholeLook | CommitteeLook


def open_look(model: Classifier, engine: str) -> Look:
    if isinstance(model, Committee):
        return CommitteeLook(model, [_in_parts(member, engine) for member in model.members])
    shape = fixed_input(model)
    return WholeLook(model, shape) if shape else _in_parts(model, engine)


def _in_parts(model: Classifier, engine: str) -> ScanLook | ViewLook:
    return (ScanLook if isinstance(model, ScanClassifier) else ViewLook)(model, engine)
