"""The summary that `train` and `evaluate` print."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from keras_onn.data.listing import count

COLUMNS = {"top1": "Top-1", "top5": "Top-5", "balanced": "Balanced", "map": "mAP", "exact": "Exact"}
OPTIMISTIC = (
    ". They also chose the model, so they are optimistic. Add a test split for held-out figures"
)
SPLITS = {
    "test": "Test split: {images}, held out from all fitting and choosing",
    "val": "Validation split: {images}. These figures come from before any refit on it"
    + OPTIMISTIC,
    "folds": "Cross-validation: {images}, each answered by a head that had not seen it"
    + OPTIMISTIC,
    "given": "Given data: {images} that the run was not fitted on",
}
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
    **_: Any,
) -> str:
    """A row for each of `models`. The last is ours, and its weakest classes follow."""
    ours = models[-1]
    columns = columns_of(ours)
    others = {
        key: title for key, title in (("loss", "Log loss"), ("passes", "Passes")) if key in ours
    }
    rows = [[m["name"], *(100 * m[k] for k in columns), *(m[k] for k in others)] for m in models]
    digits = ["", *[".1f"] * len(columns), *[".3f", ".1f"][-len(others) :]]
    table = tabulate(rows, ["", *columns.values(), *others.values()], floatfmt=digits)
    lines = [split_caption(split, ours["images"], folds) + ".", "", table, ""]
    if unsure := [gain["name"] for gain in gains if gain["low"] <= 0 <= gain["high"]]:
        lines.append(f"Within noise of the chosen model, in log loss: {'; '.join(unsure)}.")
    if worst := [f"{name} {value:.0%}" for name, value in worst_classes(ours)[:5] if value < 1]:
        measure = "recall" if "recall" in ours else "average precision"
        lines.append(f"Worst {measure}: {', '.join(worst)}.")
    lines += notes
    if skipped:
        lines.append(f"Skipped {count(len(skipped), 'file')}:")
        lines += [f"  {path}: {reason}" for path, reason in skipped[:MOST_SKIPPED]]
    return "\n".join(lines).rstrip()
