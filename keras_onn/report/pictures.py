"""Pictures of what gave a photo its answer."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_onn.data.depth import find_range
from keras_onn.data.images import Source, inspect_image, read_image
from keras_onn.files import StrPath
from keras_onn.inference.looks import Evidence
from keras_onn.inference.predictor import Passes, Predictor, as_predictor
from keras_onn.inference.search import Finding, find
from keras_onn.report import drawing
from keras_onn.runs import Classifier, Run

__all__ = ["draw_findings", "explain"]

WIDTH, MARGIN, LINE, CLOSE_UP = 1200, 12, 30, 224
MOST_NUMBERED = 8  # Views.


def explain(
    run: StrPath | Run | Classifier | Predictor, image: Source, passes: Passes = None
) -> Image.Image:
    """Shows a photo's answer: the evidence as a heat map, its boxes, and each of them up close.

    For a model that reads views, it also outlines those that were read, numbered in order.

    Args:
        run: A run folder, a model, or a `Predictor`.
        image: The image.
        passes: Read this many views, or `"all"`, even if the model is sure sooner.

    Returns:
        A Pillow image, which a notebook displays.

    Example:

    >>> keras_onn.explain("run", "photos/test/ribbed/000.png").save("explained.png")
    """
    predictor = as_predictor(run)
    evidence = predictor.examine(image, passes)
    photo = read_image(image, None, predictor.model.value_range)
    findings = find(predictor.model, evidence, photo.size[::-1])
    return draw_evidence(predictor.model, photo, evidence, findings)


def draw_findings(image: Source, findings: Sequence[Finding]) -> Image.Image:
    """The image with the boxes that `search` found in it, in a colour for each class.

    Example:

    >>> photo = "photos/test/ribbed/000.png"
    >>> keras_onn.draw_findings(photo, keras_onn.search("run", photo)).save("found.png")
    """
    samples = inspect_image(image)  # With no model at hand, a deep image shows its own range.
    photo = read_image(image, None, find_range([samples] if samples else []))
    picture = drawing.fitted(photo, WIDTH)
    _frame_findings(picture, photo, findings, {})
    return drawing.folded(picture)


def draw_evidence(
    model: Classifier, photo: Image.Image, evidence: Evidence, findings: Sequence[Finding]
) -> Image.Image:
    names, probabilities = model.class_names, evidence.probabilities
    colours = drawing.colours_of(model, evidence)
    picture = drawing.heated(drawing.fitted(photo, WIDTH), evidence, model)
    for number, box in enumerate(evidence.views, 1):
        drawing.frame(picture, box, "white", str(number) * (number <= MOST_NUMBERED))
    _frame_findings(picture, photo, findings, {names[n]: colours[n] for n in colours})
    picture = drawing.folded(picture)

    places = [(f"{_short(f.label)} {f.probability:.0%}", f.box) for f in findings[:5]]
    places = places or [
        ("Nothing found; nearest:", drawing.strongest_place(model, evidence, photo))
    ]
    below = LINE + picture.height + 2 * MARGIN
    page = Image.new("RGB", (WIDTH + 2 * MARGIN, below + LINE + CLOSE_UP + MARGIN), "white")
    page.paste(picture, (MARGIN, LINE + MARGIN))
    pen, font = ImageDraw.Draw(page), ImageFont.truetype(drawing.FONT, 17)
    left = float(MARGIN)
    for place in np.argsort(-probabilities, kind="stable")[: drawing.MOST_SHOWN]:
        text = f"{_short(names[place], 24)} {probabilities[place]:.0%}"
        pen.rectangle((left, MARGIN, left + 18, MARGIN + 18), colours.get(place), "grey")
        pen.text((left + 25, MARGIN), text, "black", font)
        left += font.getlength(text) + 50
    if evidence.unfamiliar:
        pen.text((left, MARGIN), "Unfamiliar photo", "red", font)
    for number, (caption, box) in enumerate(places):
        left = MARGIN + number * (CLOSE_UP + 20)
        pen.text((left, below), caption, "black", font)
        page.paste(drawing.close_up(photo, box, CLOSE_UP), (left, below + LINE))
    return page


def _frame_findings(
    picture: Image.Image, photo: Image.Image, findings: Sequence[Finding], colours: dict[str, str]
) -> None:
    spare = [colour for colour in drawing.PALETTE if colour not in colours.values()]
    others = sorted({finding.label for finding in findings} - colours.keys())
    colours = colours | dict(zip(others, itertools.cycle(spare)))
    for finding in reversed(findings):  # The strongest lies on top.
        box, text = np.divide(finding.box, photo.size * 2), _short(finding.label, 40)
        drawing.frame(
            picture, box.tolist(), colours[finding.label], f"{text} {finding.probability:.0%}"
        )


def _short(name: str, length: int = 18) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"
