"""Scans, zoom classifiers (ONN) and binary random projections (BRP) for Keras.

It runs on TensorFlow, JAX and PyTorch. All but the layers and models loads on first use.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_onn import data, layers, training
    from keras_onn.backbones import build_backbone
    from keras_onn.inference.embedding import embed
    from keras_onn.inference.evaluation import evaluate
    from keras_onn.inference.prediction import Prediction
    from keras_onn.inference.predictor import Predictor
    from keras_onn.inference.search import Finding, search
    from keras_onn.models import ONN, BRPClassifier, Committee, ScanClassifier
    from keras_onn.report.pictures import draw_findings, explain
    from keras_onn.runs import Run
    from keras_onn.serving import export, serve
    from keras_onn.training import train

__version__ = "0.5.0"
__all__ = [
    "ONN",
    "BRPClassifier",
    "Committee",
    "Finding",
    "Prediction",
    "Predictor",
    "Run",
    "ScanClassifier",
    "build_backbone",
    "data",
    "draw_findings",
    "embed",
    "evaluate",
    "explain",
    "export",
    "layers",
    "search",
    "serve",
    "train",
    "training",
]

_HOMES = {
    "BRPClassifier": "models",
    "Committee": "models",
    "Finding": "inference.search",
    "ONN": "models",
    "Prediction": "inference.prediction",
    "Predictor": "inference.predictor",
    "Run": "runs",
    "ScanClassifier": "models",
    "build_backbone": "backbones",
    "draw_findings": "report.pictures",
    "embed": "inference.embedding",
    "evaluate": "inference.evaluation",
    "explain": "report.pictures",
    "export": "serving",
    "search": "inference.search",
    "serve": "serving",
    "train": "training",
}

# This registers the layers and models, so that Keras can load saved ones. The command puts it off,
# since `predict` can often answer without Keras.
if not os.environ.get("KERAS_ONN_LAZY"):
    importlib.import_module("keras_onn.models")


def _cannot_export(*arguments: Any, **options: Any) -> None:
    raise ValueError(
        "Exporting needs TensorFlow as the backend: install it, and set KERAS_BACKEND=tensorflow. "
        "A run from any backend opens there."
    )


def __getattr__(name: str) -> Any:
    if name == "export" and importlib.import_module("keras").backend.backend() != "tensorflow":
        return _cannot_export
    if name in _HOMES:
        return getattr(importlib.import_module(f"keras_onn.{_HOMES[name]}"), name)
    if name in ("data", "layers", "training"):
        return importlib.import_module(f"keras_onn.{name}")
    raise AttributeError(f"module 'keras_onn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
