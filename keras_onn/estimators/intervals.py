"""95% intervals for any figures of a sample whose photos come in groups."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import stats

__all__ = ["jackknife_errors", "share_interval"]


def jackknife_errors(
    figures: Callable[[np.ndarray], Mapping[str, float]], groups: np.ndarray, most_blocks: int = 50
) -> dict[str, float]:
    """Each figure's standard error, from leaving out a block of whole groups at a time.

    `figures` takes the photos to use. One that cannot do without some block gets no error.

    >>> values = np.array([0.0, 2.0, 4.0])
    >>> round(jackknife_errors(lambda some: {"mean": values[some].mean()}, np.arange(3))["mean"], 3)
    1.155
    """
    blocks = np.unique(groups, return_inverse=True)[1] % most_blocks
    if (count := int(blocks.max()) + 1) == 1:
        return {}
    rest = [figures(np.flatnonzero(blocks != block)) for block in range(count)]
    shared = set(rest[0]).intersection(*rest)
    return {key: float(np.std([r[key] for r in rest]) * np.sqrt(count - 1)) for key in shared}


def share_interval(share: float, error: float, photos: float, groups: float) -> list[float]:
    """Jeffreys's interval for the sample size that gives this `error` (Korn and Graubard, 1998).

    A perfect share has no error to go by, so then each of the `groups` counts as one photo.
    """
    size = share * (1 - share) / error**2 if error > 1e-9 and 0 < share < 1 else groups
    size = min(size, photos)
    low, high = stats.beta.ppf([0.025, 0.975], share * size + 0.5, (1 - share) * size + 0.5)
    return [min(float(low), share), max(float(high), share)]
