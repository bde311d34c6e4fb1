"""Whole classifiers and their presets."""

from keras_onn.models.brp_classifier import BRPClassifier
from keras_onn.models.committee import Committee
from keras_onn.models.onn import ONN
from keras_onn.models.scan_classifier import ScanClassifier

__all__ = ["ONN", "BRPClassifier", "Committee", "ScanClassifier"]
