"""Writing files so that a crash or a full disk leaves the old content in place."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

__all__ = ["DRAFT", "StrPath", "atomic", "write_json"]

StrPath = str | os.PathLike[str]
DRAFT = ".draft-" + "[0-9a-f]" * 32 + "*"  # What a kill inside `atomic` leaves behind.


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays, because Keras and NumPy choose the format by it.
    draft = path.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
