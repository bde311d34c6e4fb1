"""The rule for a classifier's class names."""

from collections.abc import Sequence

from keras_onn.layers.verdict import Verdict

ANOMALY = "anomaly"


def name_classes(count: int | None, names: Sequence[str] | None, fewest: int = 1) -> list[str]:
    """The given names as text, or else the classes' numbers."""
    result = [str(name) for name in (range(count or 0) if names is None else names)]
    if len(result) < fewest or count not in (None, len(result)) or len(set(result)) < len(result):
        raise ValueError(
            f"Give a `num_classes` of at least {fewest}, or one distinct name for each class in "
            f"`class_names`. Received: num_classes={count}, class_names={names}"
        )
    return result


def place_of_normal(normal: str | None, names: Sequence[str], multi_label: bool) -> int | None:
    """Where the class that means "nothing found" stands among `names`."""
    if normal is not None and (multi_label or normal not in names):
        raise ValueError(
            "`normal` must be one of `class_names`, in a model that gives one label. "
            f"Received: normal={normal!r}"
        )
    return None if normal is None else list(names).index(normal)


def place_of_anomaly(names: Sequence[str]) -> int:
    """Where the user's own class of that name stands, or else the place after the last."""
    return [*(name.casefold() for name in names), ANOMALY].index(ANOMALY)


def make_verdict(
    is_wanted: bool, names: list[str], normal: str | None
) -> tuple[Verdict | None, list[str]]:
    """The layer, and the classes that come out of it: with a normal one, `ANOMALY` too."""
    if not is_wanted:
        return None, names
    if normal is None:
        return Verdict(name="verdict"), names
    place = place_of_anomaly(names)
    verdict = Verdict(names.index(normal), place, name="verdict")
    return verdict, names + [ANOMALY] * (place == len(names))
