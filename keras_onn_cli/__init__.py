"""The `keras-onn` command.

It lives beside the library, not in it, because importing `keras_onn` loads Keras, which takes
seconds. `--help` and a mistyped flag are answered before that.
"""

import logging
import os
import sys
from collections.abc import Sequence

from keras_onn_cli.arguments import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    arguments = vars(make_parser().parse_args(argv))
    verbose, name = arguments.pop("verbose"), arguments.pop("command")
    if argv is None and not verbose:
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


def _silence_frameworks() -> None:
    """TensorFlow's C++ writes straight to descriptor 2, so Python's standard error moves off it."""
    os.environ.update(
        KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3", HF_HUB_VERBOSITY="error"
    )
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    logging.captureWarnings(True)
    logging.basicConfig(handlers=[logging.NullHandler()])
    logging.getLogger("tensorflow").disabled = True
