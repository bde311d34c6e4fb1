"""`report.html`: one file, with no script and no request."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from keras_onn.data.checking import unchanged_bytes
from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.inference.looks import WholeLook
from keras_onn.inference.metrics import Outcomes
from keras_onn.inference.predictor import Predictor
from keras_onn.report import drawing
from keras_onn.report.table import columns_of, remarks, split_caption, worst_classes

MOST_CONFUSIONS = 15
MOST_MISTAKES, MOST_DOUBTFUL = 12, 6
MOST_RIGHT, RIGHT_OF_A_CLASS = 12, 3
SIDE = 200


def render_report(
    metrics: dict[str, Any], outcomes: Outcomes, out_of_fold: Outcomes, predictor: Predictor
) -> str:
    """`outcomes` are behind the final model's figures; `out_of_fold`, behind doubtful labels."""
    ours, names, records = metrics["models"][-1], outcomes.names, outcomes.records
    wrong = np.flatnonzero(~outcomes.correct).tolist()
    pairs = Counter((records[n].labels, names[outcomes.predicted[n]]) for n in wrong)

    def card(n: int, source: Outcomes = outcomes) -> dict[str, Any]:
        record, is_blank = source.records[n], predictor.multi_label and source.confidence[n] < 0.5
        return {
            "record": record,
            "name": Path(record.path).name,
            "predicted": "no label" if is_blank else source.names[source.predicted[n]],
            "confidence": abs(is_blank - source.confidence[n]),
            "pictures": [_jpeg(picture) for picture in _pictures(record, predictor)],
        }

    mistakes = sorted(wrong, key=lambda n: -outcomes.confidence[n])[:MOST_MISTAKES]
    right = [] if isinstance(predictor.look, WholeLook) else _some_right(records, outcomes)
    # Without a test split, the doubtful labels are the mistakes that are already shown.
    doubts = np.argsort(-out_of_fold.doubt, kind="stable")[
        : MOST_DOUBTFUL * (metrics["split"] == "test")
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_onn.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda value: f"{100 * value:.1f}"
    return environment.get_template("report.html").render(
        metrics,
        ours=ours,
        caption=split_caption(metrics["split"], ours["images"], metrics["folds"]),
        columns=columns_of(ours),
        classes=worst_classes(ours),
        confusions=pairs.most_common(MOST_CONFUSIONS) if "recall" in ours else [],
        mistakes=[card(n) for n in mistakes],
        right=[card(n) for n in right],
        doubts=[card(n, out_of_fold) for n in doubts if not out_of_fold.correct[n]],
        remarks=remarks(ours),
        curve=_plot_curve(ours) if "curve" in ours else None,
        plot=_plot_passes(metrics["by_passes"]) if len(metrics["by_passes"]) > 1 else None,
    )


def _some_right(records: Sequence[Record], outcomes: Outcomes) -> list[int]:
    """Right answers of each class in turn, by hash: the surest ones would flatter the model."""
    by_class: dict[tuple[str, ...], list[int]] = {}
    for n in sorted(np.flatnonzero(outcomes.correct).tolist(), key=lambda n: records[n].digest):
        by_class.setdefault(records[n].labels, []).append(n)
    turns = [
        n for turn in range(RIGHT_OF_A_CLASS) for ns in by_class.values() for n in ns[turn:][:1]
    ]
    return sorted(turns[:MOST_RIGHT], key=lambda n: records[n].labels)


def _pictures(record: Record, predictor: Predictor) -> list[Image.Image]:
    """The photo under its heat map, and its strongest place up close."""
    photo = read_image(data := unchanged_bytes(record), None, predictor.model.value_range)
    small = drawing.fitted(photo, SIDE + SIDE // 4)
    if isinstance(predictor.look, WholeLook):
        return [drawing.folded(small)]
    model, evidence = predictor.model, predictor.examine(data)
    small, box = (
        drawing.heated(small, evidence, model),
        drawing.strongest_place(model, evidence, photo),
    )
    drawing.frame(small, np.divide(box, photo.size * 2).tolist(), "white")
    return [drawing.folded(small), drawing.close_up(photo, box, SIDE)]


def _jpeg(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return _data_url(buffer, "jpeg")


def _plot_passes(rows: Sequence[dict[str, float]]) -> str:
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    passes = [row["passes"] for row in rows]
    titles = {"balanced": "Balanced accuracy (%)", "stopped": "Images finished (%)"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot(passes, [100 * row[key] for row in rows], "o-")
        axes.set(xscale="log", xlabel="Passes", title=title)
        axes.set_xticks(passes, map(str, passes), fontsize=8)
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    return _png(figure)


def _plot_curve(scores: dict[str, Any]) -> str:
    figure = Figure(figsize=(6, 3), layout="constrained")
    keys = "false_alarms", "caught", "low", "high"
    rates, caught, low, high = ([100 * row[key] for row in scores["curve"]] for key in keys)
    axes = figure.subplots()
    axes.fill_between(rates, low, high, alpha=0.2, label="95% interval")
    axes.plot(rates, caught, ".-")
    axes.plot(100 * scores["false_alarms"], 100 * scores["caught"], "ko", label="This threshold")
    axes.set(xlabel="False alarms (%)", ylabel="Defects caught (%)", ylim=(0, 103))
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    return _png(figure)


def _png(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return _data_url(buffer, "png")


def _data_url(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
