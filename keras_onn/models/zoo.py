"""All presets side by side, with what `benchmarks/presets.py` measured."""

import json
from importlib import resources
from typing import Any

from keras_onn.backbones.timm import CHECKPOINTS
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.onn_presets import ONN_PRESETS

IMAGENET = (
    "* Trained on ImageNet, whose terms allow only non-commercial research. The publisher advises\n"
    "  assuming that those terms apply to the weights too."
)


def describe_presets() -> tuple[list[dict[str, Any]], str]:
    """A row for each preset, and a caption that says how the figures were measured."""
    measured = json.loads(resources.files(__package__).joinpath("measured.json").read_bytes())
    rows = []
    for name, preset in (ONN_PRESETS | BRP_PRESETS).items():
        row = {"Preset": name, "What": preset.description, "Weights' licence": _licence(name)}
        rows.append(row | measured["presets"].get(name, {}))
    return rows, f"{measured['caption']}\n{IMAGENET}"


def _licence(preset: str) -> str:
    if preset not in ONN_PRESETS:
        return ""
    names = [ONN_PRESETS[preset].backbone]
    if panel := ONN_PRESETS[preset].panel:
        names += [panel.scanner, *panel.scanners, *panel.viewers]
    checkpoints = [CHECKPOINTS[name] for name in names]
    licences = ", ".join(dict.fromkeys(each.licence for each in checkpoints))
    return licences + " *" * any(each.is_from_imagenet for each in checkpoints)
