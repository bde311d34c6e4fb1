"""`train`, and the paper's stages one by one."""

from keras_onn.training.loop import Recipe
from keras_onn.training.pipeline import train
from keras_onn.training.stages import Stages

__all__ = ["Recipe", "Stages", "train"]
