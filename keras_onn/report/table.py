"""The summary that `train` and `evaluate` print."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from keras_onn.data.listing import count

COLUMNS = {"top1": "Top-1", "top5": "Top-5", "balanced": "Balanced", "map": "mAP", "exact": "Exact"}
COLUMNS |= {"auc": "AUC", "ap": "AP", "caught": "Caught", "false_alarms": "False alarms"}
OPTIMISTIC = ". They also chose the model, so its figures lean high. Add a test split for fair ones"
SPLITS = {
    "test": "Test split: {images}, held out from all fitting and choosing",
    "val": "Validation split: {images}. These figures come from before any refit on it"
    + OPTIMISTIC,
    "folds": "Cross-validation: {images}, each answered by a head that had not seen it"
    + OPTIMISTIC,
    "given": "Given data: {images} that the run was not fitted on",
    "unknown": "Given data: {images}",
}
DIGITS = {"loss": ".3f", "passes": ".1f"}
MOST_SKIPPED = 10


def split_caption(split: str, images: int, folds: int = 1) -> str:
    kind = "folds" if split == "val" and folds > 1 else split
    return SPLITS[kind].format(images=count(images, "image"))


def columns_of(scores: dict[str, Any]) -> dict[str, str]:
    """The titles of the scores to show. Among five classes, top-5 says nothing."""
    is_trivial = len(worst_classes(scores)) <= 5 and scores.get("top5") == 1
    return {k: v for k, v in COLUMNS.items() if k in scores and not (k == "top5" and is_trivial)}


def worst_classes(scores: dict[str, Any]) -> list[tuple[str, float]]:
    """Classes by rising recall or, for several labels, by rising average precision."""
    by_class = scores.get("recall") or scores.get("average_precision") or {}
    return sorted(by_class.items(), key=lambda item: item[1])


def summary(
    models: Sequence[dict[str, Any]],
    split: str,
    notes: Sequence[str],
    skipped: Sequence[Sequence[str]],
    gains: Sequence[dict[str, Any]] = (),
    folds: int = 1,
    earlier: dict[str, Any] | None = None,
    doubtful: Sequence[Any] = (),
    **_: Any,
) -> str:
    """A row for each of `models`. The last is ours, and its weakest classes follow."""
    ours = models[-1]
    columns = columns_of(ours)
    others = {
        key: title for key, title in (("loss", "Log loss"), ("passes", "Passes")) if key in ours
    }
    rows = [
        [model["name"], *(f"{100 * model[key]:.1f}" if key in model else "" for key in columns)]
        + [format(model[key], DIGITS[key]) if key in model else "" for key in others]
        for model in (
            *models,
            *([earlier | {"name": _earlier_name(earlier, ours, split)}] if earlier else []),
        )
    ]
    if intervals := ours.get("intervals"):
        spans = ["-".join(f"{100 * end:.0f}" for end in intervals.get(key, ())) for key in columns]
        rows.insert(len(models), ["(95% interval)", *spans])
    titles = ["", *columns.values(), *others.values()]
    aligns = ["left", *["right"] * (len(titles) - 1)]
    table = tabulate(rows, titles, disable_numparse=True, colalign=aligns)
    lines = [split_caption(split, ours["images"], folds) + ".", "", table, ""]
    if unsure := [gain["name"] for gain in gains if gain["low"] <= 0 <= gain["high"]]:
        lines.append(f"Within noise of the chosen model, in log loss: {'; '.join(unsure)}.")
    if worst := [f"{name} {value:.0%}" for name, value in worst_classes(ours)[:5] if value < 1]:
        measure = "recall" if "recall" in ours else "average precision"
        lines.append(f"Worst {measure}: {', '.join(worst)}.")
    lines += remarks(ours)
    if doubtful:
        lines.append(
            "The report lists the most doubtful of the training labels, and held_out.csv all."
        )
    lines += notes
    if skipped:
        lines.append(f"Skipped {count(len(skipped), 'file')}:")
        lines += [f"  {path}: {reason}" for path, reason in skipped[:MOST_SKIPPED]]
    return "\n".join(lines).rstrip()


def remarks(scores: dict[str, Any]) -> list[str]:
    lines = []
    if "false_alarms" in scores and "caught" not in scores:
        lines.append("No defect was among these images, so how many it catches is not known.")
    if "hits" in scores:
        boxed = count(scores["boxed"], "image")
        lines.append(f"The first box is on a true one in {scores['hits']:.0%} of {boxed}.")
    if unfamiliar := round(scores.get("unfamiliar", 0) * scores["images"]):
        lines.append(f"Unfamiliar to the model: {count(unfamiliar, 'image')}.")
    return lines


def _earlier_name(earlier: dict[str, Any], ours: dict[str, Any], split: str) -> str:
    is_alike = (earlier["split"], earlier.get("images")) == (split, ours["images"])
    kind = "test" if earlier["split"] == "test" else "held-out"
    where = "" if is_alike else f", on {earlier.get('images', 0):,} {kind} images"
    return f"Replaced: {earlier['name']}{where}"


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    table = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    table.writeheader()
    table.writerows({k: inert(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows)
    return text.getvalue()


def inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it is text."""
    text = text.replace("\r", " ")  # `csv` does not quote it, and it would start a new row.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
