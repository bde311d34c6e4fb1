"""One vector for each image, as an array or as a file."""

import logging
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from tqdm.auto import tqdm

from keras_onn.data.images import Source
from keras_onn.files import StrPath, atomic
from keras_onn.inference.predictor import Embedding, Predictor
from keras_onn.models import BRPClassifier, Committee
from keras_onn.parallel import progress
from keras_onn.runs import Classifier, Run

__all__ = ["embed", "embeddings", "save_vectors"]

MARK = b"Written by keras_onn"  # The archive's comment, which `np.savez` never sets.
MEMBERS = ["paths.npy", "vectors.npy"]


def embed(
    run: StrPath | Run | Classifier | Predictor,
    images: Source | Iterable[Source],
    *,
    out: StrPath | None = None,
    overwrite: bool = False,
    engine: str = "auto",
) -> np.ndarray:
    """One vector of length 1 for each image, so that a dot product says how alike two are.

    A model on views gives the mean of all its views; a scan, the backbone's cells where the
    evidence is strongest; BRP, its code. `Predictor.embed` is the same for a stream of any length.

    Args:
        run: A run folder, a `.keras` file, a model, or a `Predictor`.
        images: One image or many, as for `Predictor`. A folder stands for its images, sorted.
        out: Also write this `.npz` file, with the `paths` and `vectors` of the readable images.
        overwrite: Whether `out` may replace a file that `embed` did not write.
        engine: As for `Predictor`. One that is given as `run` keeps its own.

    Returns:
        float32, `(images, width)`. An unreadable image gets a warning, and a row of NaN.

    Example:

    >>> vectors = keras_onn.embed("run", "photos/test/ribbed")
    >>> len(vectors), int((vectors @ vectors[2]).argmax())
    (4, 2)
    """
    if out is not None:
        _check_free(out, overwrite)
    predictor = _open(run, engine)
    results = list(embeddings(predictor, images))
    if out is not None:
        save_vectors(results, out, overwrite)
    vectors = np.full((len(results), _width(predictor.model)), np.nan, "float32")
    for row, result in enumerate(results):
        if not result.error:
            vectors[row] = result.vector
    return vectors


def embeddings(
    run: StrPath | Run | Classifier | Predictor,
    images: Source | Iterable[Source],
    engine: str = "auto",
) -> Iterator[Embedding]:
    """`Predictor.embed`, with a progress bar, and a warning for each unreadable image."""
    for number, result in enumerate(progress(_open(run, engine).embed(images), "Embedding")):
        if result.error:
            name = result.path or f"image {number}"
            with tqdm.external_write_mode():  # Or it would go on the bar's line.
                logging.getLogger("keras_onn").warning("Cannot read %s: %s", name, result.error)
        yield result


def save_vectors(results: Iterable[Embedding], out: StrPath, overwrite: bool) -> tuple[int, int]:
    """Writes the vectors as they come. Returns how many images had one, and how many had none."""
    path, paths, width, failed = _check_free(out, overwrite), [], 0, 0
    # An array's header holds its length, so the rows wait on disk until that is known.
    with atomic(path) as draft, tempfile.TemporaryFile(dir=path.parent) as rows:
        for result in results:
            if result.vector is None:
                failed += 1
                continue
            paths.append(result.path)
            width = len(result.vector)
            rows.write(result.vector.astype("<f4").tobytes())
        if not paths:
            raise ValueError(f"No image could be read, so {out} was not written.")
        rows.seek(0)
        with zipfile.ZipFile(draft, "w") as archive:
            archive.comment = MARK
            with archive.open("paths.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(paths, str))
            with archive.open("vectors.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), width)}
                npy.write_array_header_1_0(member, header)
                shutil.copyfileobj(rows, member)
        _check_free(out, overwrite)  # Hours may have passed.
    return len(paths), failed


def _open(run: StrPath | Run | Classifier | Predictor, engine: str) -> Predictor:
    return run if isinstance(run, Predictor) else Predictor(run, engine)


def _width(model: Classifier) -> int:
    if isinstance(model, BRPClassifier):
        return model.readout.kernel.shape[0]
    if isinstance(model, Committee):
        return _width(model.members[0])
    return model.backbone.output_shape[-1]


def _check_free(out: StrPath, overwrite: bool) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() != ".npz" or path.is_dir():
        raise ValueError(f"`out` must name a file that ends in .npz. Received: {out}")
    if path.exists() and not (overwrite or _is_ours(path)):
        raise FileExistsError(
            f"{out} exists, and `embed` did not write it. Choose another name or use --overwrite."
        )
    return path


def _is_ours(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == MARK and archive.namelist() == MEMBERS
    return False
