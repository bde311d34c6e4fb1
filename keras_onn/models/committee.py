from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.geometry import ValueRange
from keras_onn.layers.advice import Advice, advised
from keras_onn.layers.resampling import Tensor, is_large, shrink
from keras_onn.layers.verdict import judged
from keras_onn.models.classes import place_of_normal
from keras_onn.models.onn import ONN
from keras_onn.models.pixel_classifier import PixelClassifier
from keras_onn.models.scan_classifier import ScanClassifier

Member = ONN | ScanClassifier


@keras.saving.register_keras_serializable(package="keras_onn")
class Committee(PixelClassifier, keras.Model):
    """Several classifiers whose logits add up. `train` fits one for the preset `onn_accurate`.

    The first member leads: the evidence map, the boxes, the embedding and any verdict are its own.

    Input shape: `(batch, height, width, 3)`, any size, pixels in 0..255.

    Output shape: probabilities, `(batch, num_classes)`.

    Args:
        members: Two or more `ONN`s or `ScanClassifier`s, with the same classes. None may be
            stacked, and only the first may have a verdict.

    Example:

    >>> options = {"num_classes": 3, "weights": None, "crop_size": 32}
    >>> kinds = keras_onn.ScanClassifier, keras_onn.ONN
    >>> model = Committee([kind("MobileNetV3Small", **options) for kind in kinds])
    >>> model.output_shape, len(model.members)
    ((None, 3), 2)
    """

    def __init__(
        self, members: Sequence[Member], *, trainable: bool = True, name: str = "committee"
    ) -> None:
        _check(members)
        lead, *advisers = members
        normal = place_of_normal(lead.normal, lead.class_names, lead.multi_label)
        advice = Advice(normal, lead.multi_label, name="advice")

        # Graph. Members may share a name, so each gets a model round it.
        images = keras.Input((None, None, 3), name="images")
        before_verdict = lead.verdict.input if lead.verdict else lead.output
        own, *evidence = keras.tree.flatten(
            keras.Model(lead.input, before_verdict, name="lead")(images)
        )
        others = [
            keras.Model(each.input, each.output, name=f"adviser_{n}")(images)
            for n, each in enumerate(advisers, 1)
        ]
        pooled = advised(own, advice(others), lead.multi_label)
        answers = judged(lead.verdict, None, pooled, *evidence)
        super().__init__(inputs=images, outputs=answers.probabilities, name=name)
        if not trainable:
            self.trainable = False

        # Config.
        self.members, self.advice = list(members), advice
        self.verdict, self.novelty = lead.verdict, getattr(lead, "novelty", None)
        self.class_names, self.num_classes = lead.class_names, lead.num_classes
        self.multi_label, self.normal = lead.multi_label, lead.normal

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if is_large(inputs):  # Keras would first turn all their pixels into floats.
            sizes = [each.finest_level(inputs) for each in self.members]
            finest = [max(sides) for sides in zip(*sizes, strict=True)]
            inputs = shrink(ops.convert_to_tensor(inputs), finest)
        return super().call(inputs, training, mask)

    @property
    def value_range(self) -> ValueRange | None:
        return self.members[0].value_range

    @value_range.setter
    def value_range(self, value_range: ValueRange | None) -> None:
        for member in self.members:
            member.value_range = value_range

    @property
    def is_trained(self) -> bool:
        return all(member.is_trained for member in self.members)

    def has_evidence(self) -> np.ndarray:
        """For each class, whether the lead can find it."""
        return self.members[0].has_evidence()

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"members": members, "name": self.name, "trainable": self.trainable} | self._state()


def _check(members: Sequence[Member]) -> None:
    if len(members) < 2 or not all(
        isinstance(each, Member) and not getattr(each, "is_stacked", False) for each in members
    ):
        raise ValueError("`members` must be two or more `ScanClassifier`s or unstacked `ONN`s.")
    if any(each.verdict for each in members[1:]):
        raise ValueError("Only the first of `members` may have a verdict.")
    kinds = {(*each.get_config()["class_names"], each.normal, each.multi_label) for each in members}
    if len(kinds) > 1:
        raise ValueError("`members` must agree in `class_names`, `normal` and `multi_label`.")
