"""The outputs that the SavedModel, the ONNX export and the server share."""

from typing import Any

import numpy as np

from keras_onn.runs import Classifier

SEPARATOR = ";"  # Between the labels of a multi-label model.
UNREAD_SCORE = 1e9  # A client that looks only at scores must not pass an unreadable file.


def unread(model: Classifier) -> dict[str, Any]:
    """Each output's value for an image that has no answer."""
    return {
        "probabilities": [0.0] * len(model.class_names),
        "label": "",
        "passes": 0,
        "box": [0] * 4,
        "unfamiliar": False,
    } | ({} if model.normal is None else {"score": UNREAD_SCORE})


def has_box(model: Classifier) -> np.ndarray:
    """For each class. On views the anomaly class has no evidence: its box is the whole photo."""
    return np.array([name != model.normal for name in model.class_names])


def output_names(model: Classifier) -> list[str]:
    return list(unread(model))
