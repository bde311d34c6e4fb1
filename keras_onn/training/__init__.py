"""`train`, and the paper's stages one by one."""

from keras_onn.training.paper.loop import Recipe
from keras_onn.training.paper.stages import Stages
from keras_onn.training.pipeline import train

__all__ = ["Recipe", "Stages", "train"]
