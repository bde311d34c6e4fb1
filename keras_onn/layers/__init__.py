"""Keras layers for every backend."""

from keras_onn.layers.binary_random_conv import BinaryRandomConv2D
from keras_onn.layers.binary_random_projection import BinaryRandomProjection
from keras_onn.layers.dense_unifier import DenseUnifier
from keras_onn.layers.focal_crop import FocalCrop
from keras_onn.layers.focal_merge import FocalMerge
from keras_onn.layers.fold_unifier import FoldUnifier
from keras_onn.layers.linear_unifier import LinearUnifier
from keras_onn.layers.top_cells import TopCells
from keras_onn.layers.winner_take_all import WinnerTakeAll
from keras_onn.layers.zoom_pyramid import ZoomPyramid

__all__ = [
    "BinaryRandomConv2D",
    "BinaryRandomProjection",
    "DenseUnifier",
    "FocalCrop",
    "FocalMerge",
    "FoldUnifier",
    "LinearUnifier",
    "TopCells",
    "WinnerTakeAll",
    "ZoomPyramid",
]
