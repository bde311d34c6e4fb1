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
