from typing import Any

import keras

from keras_onn.estimators.scouting import Scouting
from keras_onn.geometry import Size
from keras_onn.layers.fitted import fitted_weight
from keras_onn.layers.read_tiles import ReadTiles, level_of
from keras_onn.layers.resampling import Tensor, shrink


@keras.saving.register_keras_serializable(package="keras_onn")
class Scout(ReadTiles):
    """Reads a scan's coarse level, which tells what to read of the fine one. `train` fits it.

    Attributes:
        rule: A `Scouting` of weights.

    Args:
        network, stride, frame: As for `ReadTiles`.
        fine_frame: The coarse level is shrunk from this one, which is cheaper than from the photo.
        num_classes: How many scores come first in a cell.
    """

    def __init__(
        self,
        network: keras.Model,
        stride: int,
        frame: Size,
        fine_frame: Size | None,
        num_classes: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, stride, frame, **kwargs)
        self.fine_frame, self.num_classes = fine_frame, num_classes
        everything = Scouting()
        self.bias = fitted_weight(self, "bias", everything.bias, num_classes)
        self.gap = fitted_weight(self, "gap", everything.gap)
        self.line = fitted_weight(self, "line", everything.line)

    @property
    def rule(self) -> Scouting:
        return Scouting(self.bias, self.gap, self.line)

    def call(self, images: Tensor) -> Tensor:
        return super().call(shrink(images, level_of(images, self.fine_frame)))

    def get_config(self) -> dict[str, Any]:
        names = "fine_frame", "num_classes"
        return super().get_config() | {name: getattr(self, name) for name in names}
