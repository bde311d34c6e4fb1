"""The `keras-onn` command.

It lives beside the library, not in it, because importing `keras_onn` loads Keras, which takes
seconds. `--help` and a mistyped flag are answered before that.
"""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from keras_onn_cli.arguments import make_parser

BACKENDS = ("tensorflow", "jax", "torch")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    arguments = vars(make_parser().parse_args(argv))
    verbose, name = arguments.pop("verbose"), arguments.pop("command")
    if argv is None:
        # A command that writes files must outlive whoever reads its messages, such as `head`.
        sys.stderr = _lasting(2)
        sys.stdout = _lasting(1) if "out" in arguments else sys.stdout
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        if not verbose:
            _silence_frameworks()
    logging.getLogger("keras_onn").setLevel(logging.INFO)
    logging.getLogger("keras_onn").handlers = [logging.StreamHandler()]
    logging.getLogger("keras_onn").propagate = False
    try:
        if argv is None:
            os.environ.update(KERAS_BACKEND=_backend(), KERAS_ONN_LAZY="1")
        from keras_onn_cli import commands

        return getattr(commands, name)(**arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except (ValueError, OSError, ModuleNotFoundError) as error:
        if verbose:
            raise
        print(f"keras-onn: error: {error}", file=sys.stderr)
        return 1


def _backend() -> str:
    """The one that `KERAS_BACKEND` names, or else the first that is installed."""
    installed = [name for name in BACKENDS if find_spec(name)]
    if not installed:
        raise ValueError(f"Keras needs a backend. Install one of: {', '.join(BACKENDS)}.")
    name = os.environ.get("KERAS_BACKEND", "").strip().lower() or installed[0]
    if name not in installed:
        raise ValueError(
            f"KERAS_BACKEND is {name!r}, but the backends here are: {', '.join(installed)}."
        )
    return name


class _Lasting(io.FileIO):
    """Drops what it is given once the pipe's reader has gone."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(BrokenPipeError):
            return super().write(data)
        return len(data)


def _lasting(descriptor: int) -> io.TextIOWrapper:
    stream = io.BufferedWriter(_Lasting(os.dup(descriptor), "w"))
    return io.TextIOWrapper(stream, sys.stdout.encoding, "backslashreplace", line_buffering=True)


def _silence_frameworks() -> None:
    """TensorFlow's C++ writes straight to descriptor 2, which Python's standard error has left."""
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", HF_HUB_VERBOSITY="error")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    logging.captureWarnings(True)
    logging.basicConfig(handlers=[logging.NullHandler()])
    logging.getLogger("tensorflow").disabled = True
