"""The rule for a classifier's class names."""

from collections.abc import Sequence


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
