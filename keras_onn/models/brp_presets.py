"""Named settings of `BRPClassifier`."""

from typing import Any, Literal, NamedTuple

__all__ = ["BRP_PRESETS", "BRPPreset"]


class BRPPreset(NamedTuple):
    """An architecture, and whether `fit` ("gradient") or `fit_readout` is meant to train it.

    Example:
        >>> BRP_PRESETS["brp_paper"].training
        'gradient'
    """

    description: str
    training: Literal["gradient", "readout"]
    config: dict[str, Any]


BRP_PRESETS: dict[str, BRPPreset] = {
    "brp_paper": BRPPreset(
        "The paper's network: 5,000 Bernoulli-wired units on 28 px grey images, trained by Adam",
        "gradient",
        {"units": 5000, "patch_size": 10, "density": 0.1, "wiring": "bernoulli", "fraction": 0.1},
    ),
    "brp_mnist": BRPPreset(
        "Binary random projection for noisy 28 px grey images, solved in closed form",
        "readout",
        {
            "units": 8000,
            "patch_size": 10,
            "density": 0.1,
            "fraction": 0.45,
            "mode": "margin",
            "center_surround": (1.1, 3.0),
            "normalize": True,
        },
    ),
    "brp_conv": BRPPreset(
        "Convolutional binary random projection for 28 px grey images, solved in closed form",
        "readout",
        {
            "units": 256,
            "patch_size": 6,
            "density": 0.17,
            "fraction": 0.25,
            "mode": "margin",
            "center_surround": (1.0, 3.0),
            "pool_size": 7,
            "pool_stride": 4,
            "normalize": True,
        },
    ),
}
