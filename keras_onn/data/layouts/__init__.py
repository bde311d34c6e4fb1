"""Labels in the files that people have: tables, YOLO and COCO."""

from keras_onn.data.layouts.hints import Hints
from keras_onn.data.layouts.sources import read_source

__all__ = ["Hints", "read_source"]
