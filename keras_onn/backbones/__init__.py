"""Networks that read one crop: 0..255 pixels in, one vector out."""

from keras_onn.backbones.backbone import Backbone
from keras_onn.backbones.build import build_backbone

__all__ = ["Backbone", "build_backbone"]
