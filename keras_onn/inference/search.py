"""Where things are: boxes from the evidence map that gave the answer."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from keras_onn.data.images import Source, image_size
from keras_onn.estimators.cell_head import TOP
from keras_onn.estimators.losses import activate
from keras_onn.files import StrPath
from keras_onn.geometry import Size
from keras_onn.inference.looks import Evidence
from keras_onn.inference.predictor import Predictor, as_predictor
from keras_onn.inference.regions import LEVEL, box_of, region_round_peak, widened
from keras_onn.runs import Classifier, Run

__all__ = ["Finding", "find", "search"]

TRIES = 4  # Peaks that are examined for each finding that is asked for.


@dataclass(frozen=True)
class Finding:
    """One thing that `search` found.

    Attributes:
        label: Its class.
        probability: For the first finding, the photo's probability of that class. For a further
            one, the probability from the cells in and next to its box alone.
        box: Left, top, right and bottom, in the pixels of the upright original.

    Example:

    >>> Finding("crack", 0.9, (10, 10, 50, 50)).box
    (10, 10, 50, 50)
    """

    label: str
    probability: float
    box: tuple[int, ...]


def search(
    run: StrPath | Run | Classifier | Predictor,
    image: Source,
    *,
    top: int = 5,
    min_probability: float = 0.5,
) -> list[Finding]:
    """Boxes round the evidence that gave an image its label, strongest first.

    The first has the label that `predict` gives. A photo of the normal class, or with none of
    several labels, has no finding.

    Args:
        run: A run folder, a model, or a `Predictor`, which saves loading it for each image.
        image: The image.
        top: The most findings to return.
        min_probability: What a finding needs. The first is exempt if every image has some class;
            with a normal class, it is enough that the photo is this likely not to be normal.

    Example:

    >>> strongest, *others = keras_onn.search("run", "photos/test/ribbed/000.png")
    >>> strongest.label
    'ribbed'
    """
    predictor = as_predictor(run)
    return find(predictor.model, predictor.examine(image), image_size(image), top, min_probability)


def find(
    model: Classifier, evidence: Evidence, size: Size, top: int = 5, min_probability: float = 0.5
) -> list[Finding]:
    """The findings in the `evidence` of a photo of `size`."""
    if top < 1 or not 0 <= min_probability <= 1:
        raise ValueError(
            "`top` must be at least 1, and `min_probability` within [0, 1]. "
            f"Received: top={top}, min_probability={min_probability}"
        )
    probabilities, cells = evidence.probabilities, evidence.cells
    is_thing = probabilities >= 0.5 if model.multi_label else model.has_evidence()
    answers = [n for n in np.argsort(-probabilities, kind="stable") if is_thing[n]]
    if model.multi_label:
        answers = [n for n in answers if probabilities[n] >= min_probability]
    elif is_thing[probabilities.argmax()] and (
        is_thing.all() or probabilities[is_thing].sum() >= min_probability
    ):
        answers = answers[:1]
    else:
        answers = []
    if not answers:
        best = int(probabilities.argmax())
        if evidence.unfamiliar and model.normal is not None:  # Views give it no place.
            return [
                Finding(model.class_names[best], float(probabilities[best]), (0, 0, *size[::-1]))
            ]
        return []

    backgrounds, findings = cells.mean(axis=(0, 1)), []
    cells = np.where(model.has_evidence() & ~evidence.things(model), -np.inf, cells)
    left = np.where(is_thing, cells, -np.inf)  # The evidence that no box has claimed.

    def claim(label: int, plane: np.ndarray) -> tuple[tuple[int, ...], np.ndarray, bool]:
        region = region_round_peak(ops.convert_to_tensor(plane), float(backgrounds[label]))
        around = ops.convert_to_numpy(widened(region)) > 0
        is_apart = bool(np.isfinite(left[around, label]).all())
        left[around] = -np.inf
        box = ops.convert_to_numpy(box_of(region, evidence.extent, size))
        return tuple(box.tolist()), around, is_apart

    for label in answers:
        box = claim(label, cells[..., label])[0]
        findings.append(Finding(model.class_names[label], float(probabilities[label]), box))
    weakest = min(answers, key=lambda label: cells[..., label].max())
    least = LEVEL * cells[..., weakest].max() + (1 - LEVEL) * backgrounds[weakest]
    further = []
    for _ in range(TRIES * top):
        if not left.max() > least:
            break
        label = int(left.max(axis=(0, 1)).argmax())
        box, around, is_apart = claim(label, left[..., label])
        logits = np.sort(cells[around], axis=0)[-TOP:].mean(axis=0)
        probability = float(activate(logits, model.multi_label)[label])
        if is_apart and probability >= min_probability:  # Else it is a box's fringe, or weak.
            further.append(Finding(model.class_names[label], probability, box))
    return (findings + further)[:top]
