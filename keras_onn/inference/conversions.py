"""The user's cache of converted models, which saves converting them again at the next start."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from keras_onn.files import atomic

__all__ = ["cache_folder", "keep", "kept"]

CACHE_BYTES = 2_000_000_000
CHECKSUM_BYTES = 32
OURS = "[0-9a-f]" * 32 + "-[0-9]*"  # A hash and a version.
SUFFIXES = (".tflite", ".quick")


def cache_folder() -> Path:
    return Path(os.environ.get("KERAS_ONN_CACHE") or platformdirs.user_cache_dir("keras_onn"))


def kept(path: Path) -> bytes:
    """A kept conversion, or nothing if it is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if _checksum(content) == checksum:
            return content
    return b""


def keep(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # Another process may be pruning too.
        _prune(path.parent)
    # Without a writable cache, the only loss is converting again.
    with contextlib.suppress(OSError), atomic(path) as draft:
        draft.write_bytes(content + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _prune(folder: Path) -> None:
    """Deletes the oldest conversions past `CACHE_BYTES`: each fine-tuning leaves one behind."""
    ours, total = (path for suffix in SUFFIXES for path in folder.glob(OURS + suffix)), 0
    for path in sorted(ours, key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > CACHE_BYTES:
            path.unlink()
