"""Writes `api.md` from the docstrings: `python docs/make_api.py`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_onn

MODULES = (keras_onn, keras_onn.layers, keras_onn.data, keras_onn.training)
PLUMBING = {
    "build",
    "call",
    "get_config",
    "from_config",
    "compute_output_shape",
    "compute_output_spec",
}


def public() -> Iterator[tuple[str, Any]]:
    for module in MODULES:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def describe(name: str, value: Any) -> str:
    arguments = ""
    if callable(value):
        parameters = inspect.signature(
            value.__init__ if inspect.isclass(value) else value
        ).parameters
        bare = [p.replace(annotation=p.empty) for p in parameters.values() if p.name != "self"]
        arguments = str(inspect.Signature(bare))
    return f"```text\n{name.split('.')[-1]}{arguments}\n\n{inspect.getdoc(value)}\n```\n"


def render() -> str:
    parts = [
        "# API reference\n\nMade from the docstrings by `python docs/make_api.py`.\n"
        "Each example takes `np`, `keras`, `keras_onn` and the name above it as imported.\n"
    ]
    for name, value in public():
        parts += [f"## `{name}`\n", describe(name, value)]
        for member in vars(value) if inspect.isclass(value) else ():
            method = getattr(value, member)
            is_ours = inspect.isroutine(method) or isinstance(method, property)
            if is_ours and member[0] != "_" and member not in PLUMBING and method.__doc__:
                parts.append(describe(member, method))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render(), encoding="utf-8")
