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

from keras_onn.data.images import read_image
from keras_onn.data.records import Record
from keras_onn.inference.metrics import Outcomes
from keras_onn.report.table import columns_of, split_caption, worst_classes

MOST_CONFUSIONS = 15
MOST_MISTAKES = 18


def render_report(
    metrics: dict[str, Any], records: Sequence[Record], outcomes: Outcomes, names: Sequence[str]
) -> str:
    """`outcomes` holds the final model's answers for `records`."""
    ours = metrics["models"][-1]
    wrong = np.flatnonzero(~outcomes.correct).tolist()
    pairs = Counter((records[n].labels, names[outcomes.predicted[n]]) for n in wrong)
    mistakes = [
        {
            "record": records[n],
            "name": Path(records[n].path).name,
            "predicted": names[outcomes.predicted[n]],
            "confidence": outcomes.confidence[n],
            "picture": _thumbnail(records[n].path),
        }
        for n in sorted(wrong, key=lambda n: -outcomes.confidence[n])[:MOST_MISTAKES]
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_onn.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda value: f"{100 * value:.1f}"
    environment.filters["points"] = lambda value: f"{100 * value:+.1f}"
    return environment.get_template("report.html").render(
        metrics,
        ours=ours,
        caption=split_caption(metrics["split"], ours["images"]),
        columns=columns_of(ours),
        classes=worst_classes(ours),
        confusions=pairs.most_common(MOST_CONFUSIONS) if "recall" in ours else [],
        mistakes=mistakes,
        plot=_plot_passes(metrics["by_passes"]) if len(metrics["by_passes"]) > 1 else None,
    )


def _thumbnail(path: str) -> str:
    image = read_image(path)
    image.thumbnail((200, 200))
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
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
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return _data_url(buffer, "png")


def _data_url(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
