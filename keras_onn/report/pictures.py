"""Pictures of where a model looked, and of what it found."""

import io
import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from scipy.special import log_softmax

from keras_onn.data.images import image_size, read_image
from keras_onn.data.views import cut_view
from keras_onn.files import StrPath
from keras_onn.inference.looking import input_size
from keras_onn.inference.predictor import Passes, Predictor
from keras_onn.inference.search import Finding, zoom_look
from keras_onn.runs import Classifier, Run

__all__ = ["draw_findings", "explain"]

MOST_CROPS, MOST_TAGS = 8, 4
GREEN = "#00e050"


def explain(
    run: StrPath | Run | Classifier | Predictor, image: StrPath, passes: Passes = None
) -> Image.Image:
    """Shows where the model looked in a photo, in what order, and how its answer moved.

    Args:
        run: A run folder, a model, or a `Predictor`.
        image: The image file.
        passes: Read this many views, or `"all"`, even if the model is sure sooner.

    Returns:
        A Pillow image, which a notebook displays.

    Example:

    >>> keras_onn.explain("run", "photos/test/ribbed/000.png").save("explained.png")
    """
    look = zoom_look(run)
    model, size = look.model, look.model.geometry.crop_size
    photo = read_image(image, input_size(model))
    last = model.stops(None if passes == "all" else passes)[-1]
    stops = [stop for stop in model.stops() if stop < last] + [last]
    history, order = look.steps([photo], stops, stop_early=passes is None)
    counts = [int(answers.passes[0]) for answers in history]
    probabilities = np.array([answers.probabilities[0] for answers in history])
    boxes = [model.boxes[view] for view in order[0, : counts[-1]]]

    figure = Figure(figsize=(11, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=(2.6, 1)).flat
    whole, seen, curve = top.subplots(1, 3)
    aspect = np.divide(*image_size(image))
    _show(whole, photo, aspect, "Where it looked, in order")
    # Of many passes, show the first, and those that speak most for the answer.
    crops = [cut_view(photo, size, box) for box in boxes]
    logits = np.asarray(model.view_logits(look.engine(crops)[0]))
    support = logits if model.multi_label else log_softmax(logits, axis=1)
    telling = 1 + np.argsort(-support[1:, probabilities[-1].argmax()])
    shown = [0, *sorted(telling[: MOST_CROPS - 1].tolist())]
    for box in boxes:
        _frame(whole, box)
    for number in [0, *telling[:MOST_TAGS][::-1]]:  # The most telling tag lies on top.
        _frame(whole, boxes[number], str(number + 1))
    _show(seen, _foveate(photo, boxes, size), aspect, "What it saw")

    for place in np.argsort(-probabilities[-1])[:3]:
        colour = f"C{place}" if model.num_classes <= 10 else None  # The same in every picture.
        name = " " + model.class_names[place]
        curve.plot(counts, probabilities[:, place], "o-", color=colour, label=name)
    curve.set(xlabel="Passes", ylabel="Probability", ylim=(-0.02, 1.02))
    curve.locator_params("x", integer=True, min_n_ticks=1)
    answer = f"{model.class_names[probabilities[-1].argmax()]}: {probabilities[-1].max():.0%}"
    curve.set_title(answer, parse_math=False)
    for text in curve.legend(fontsize=8).get_texts():
        text.set_parse_math(False)

    for number, axes in itertools.zip_longest(shown, bottom.subplots(1, MOST_CROPS)):
        axes.axis("off")
        if number is not None:
            axes.imshow(crops[number])
            is_best = number in telling[:1]
            axes.set_title(f"Pass {number + 1}" + " (strongest)" * is_best, fontsize=9)
    return _render(figure)


def draw_findings(image: StrPath, findings: Sequence[Finding]) -> Image.Image:
    """The image with the boxes that `search` found in it.

    Example:

    >>> photo = "photos/test/ribbed/000.png"
    >>> keras_onn.draw_findings(photo, keras_onn.search("run", photo)).save("found.png")
    """
    height, width = image_size(image)
    figure = Figure(figsize=(9, np.clip(9 * height / width, 2, 18)), layout="constrained")
    axes = figure.subplots()
    _show(axes, read_image(image, (1600, 1600)), height / width, "")
    for finding in findings:
        box = np.divide(finding.box, (width, height, width, height))
        _frame(axes, box.tolist(), f"{finding.label} {finding.probability:.0%}")
    return _render(figure)


def _foveate(
    photo: Image.Image, boxes: Sequence[Sequence[float]], size: tuple[int, int]
) -> Image.Image:
    """Each view pasted back at its place, the finest on top, as in the paper's Figure 1."""
    canvas = Image.new("RGB", (800, 800), "lightgrey")
    for box in sorted(boxes, key=lambda box: box[0] - box[2]):
        left, top, right, bottom = (round(800 * value) for value in box)
        view = Image.fromarray(cut_view(photo, size, box))
        canvas.paste(view.resize((right - left, bottom - top)), (left, top))
    return canvas


def _show(axes: Axes, image: Image.Image, aspect: float, title: str) -> None:
    axes.imshow(image, extent=(0, 1, 1, 0), aspect=aspect)
    axes.set_title(title)
    axes.axis("off")


def _frame(axes: Axes, box: Sequence[float], text: str = "") -> None:
    left, top, right, bottom = box
    line = {"edgecolor": GREEN, "fill": False} | ({"lw": 2} if text else {"lw": 0.5, "alpha": 0.25})
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, **line))  # type: ignore[arg-type]
    tag = {"facecolor": GREEN, "edgecolor": "none", "pad": 1.5}
    axes.text(left + 0.008, top + 0.008, text, va="top", bbox=tag, fontsize=9, parse_math=False)


def _render(figure: Figure) -> Image.Image:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return Image.open(buffer).convert("RGB")
