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
from typing import Any

from keras_onn_cli.arguments import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    arguments = vars(make_parser().parse_args(argv))
    verbose, name = arguments.pop("verbose"), arguments.pop("command")
    if argv is None:
        os.environ["KERAS_BACKEND"] = "tensorflow"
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
        from keras_onn_cli import commands

        return getattr(commands, name)(**arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except (ValueError, OSError) as error:
        if verbose:
            raise
        print(f"keras-onn: error: {error}", file=sys.stderr)
        return 1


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
