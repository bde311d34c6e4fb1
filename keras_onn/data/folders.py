"""Finding images in folders, and reading classes and splits from the folders' names."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_onn.data.images import looks_like_image
from keras_onn.data.listing import Listing, class_name, count, some, split_named
from keras_onn.data.records import Record
from keras_onn.data.tables import plain
from keras_onn.files import StrPath

__all__ = ["find_images", "has_image_suffix", "is_for_masks", "is_junk", "read_folder"]

_JUNK = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
# A file with such a name is meant as an image, so it is reported if it turns out not to be one.
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp"}
_IMAGE_SUFFIXES |= {".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".jxl"}
# These start like images, but only a thumbnail could be read.
_CAMERA_SUFFIXES = {".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".sr2", ".srw", ".thm"}
_GROUND_TRUTH = re.compile(r"groundtruths?(masks?)?")
# These could also be classes, as `mask` is beside `no_mask`.
_MASKS = re.compile(
    rf"{_GROUND_TRUTH.pattern}|gts?|(gt|segmentation|train|val|test)?masks?|annotations?"
)


def find_images(paths: Iterable[StrPath]) -> Iterator[str]:
    """Yields each path in turn, with every folder replaced by the images under it, sorted.

    A folder that holds none, or cannot be listed, stands for itself: reading it tells why.
    """
    for path in (os.fspath(given) for given in paths):
        images = _walk(Path(path), is_lenient=True) if path and Path(path).is_dir() else iter(())
        yield next(images, path)
        yield from images


def has_image_suffix(name: str) -> bool:
    """Whether a file's name says that it is an image."""
    return name[name.rfind(".") :].lower() in _IMAGE_SUFFIXES


def is_junk(name: str) -> bool:
    """Whether a file or a folder is hidden, or the system's own."""
    return name.startswith(".") or name.lower() in _JUNK


def is_for_masks(name: str) -> bool:
    """Whether a folder is named as those of masks are."""
    return bool(_MASKS.fullmatch(plain(name)))


def read_folder(root: Path) -> Listing:
    """Lists a folder of class folders, or a folder of splits that each hold class folders."""
    folders, loose = _contents(root)
    filled = [folder for folder in folders if any(_walk(folder, (root,)))]
    named = [folder for folder in filled if split_named(folder.name)]
    if any(_contents(folder)[0] for folder in named):
        filled = [folder for folder in filled if not is_for_masks(folder.name)]
    # One such name among others is a class: "train" beside "bus", "valid" beside "invalid".
    if not named or len(named) == 1 < len(filled):
        listing = _read_classes(root, None, ())
        for folder in named:
            if _contents(folder)[0]:
                listing.notes.append(f"{folder} was read as a class, as no other split is there.")
        return listing
    listing = Listing([], _loose_note(root, loose))
    for folder in named:
        records, notes, _ = _read_classes(folder, split_named(folder.name), (root,))
        listing.records.extend(records)
        listing.notes.extend(notes)
    if others := [folder.name for folder in filled if folder not in named]:
        listing.notes.append(f"Folders beside the splits were left out: {some(others)}.")
    return listing


def _read_classes(parent: Path, split: str | None, above: tuple[Path, ...]) -> Listing:
    folders, loose = _contents(parent, above)
    masks = _MASKS if any(plain(folder.name) == "images" for folder in folders) else _GROUND_TRUTH
    records, empty, left_out = [], [], 0
    for folder in folders:
        labels = (class_name(folder.name),)
        found = list(_walk(folder, (*above, parent)))
        for path in found:
            steps = Path(path).parts[len(parent.parts) : -1]
            if masks.fullmatch(plain(folder.name)) or any(
                map(_GROUND_TRUTH.fullmatch, map(plain, steps))
            ):
                left_out += 1
            else:
                records.append(Record(path, labels, split))
        if not found:
            empty.append(folder.name)
    notes = _loose_note(parent, loose)
    if left_out:
        notes.append(f"Left out {count(left_out, 'mask')} under {parent}.")
    if not records:
        advice = " If they all show good parts, put them into a folder such as `good/`."
        notes.append(
            f"Expected {parent} to hold a folder of images for each class.{advice * bool(loose)}"
        )
    elif empty:
        notes.append(f"Folders in {parent} that hold no images were left out: {some(empty)}.")
    return Listing(records, notes)


def _loose_note(folder: Path, loose: list[Path]) -> list[str]:
    if not loose:
        return []
    return [f"Left out {count(len(loose), 'image')} lying in {folder} outside any class folder."]


def _walk(folder: Path, above: tuple[Path, ...] = (), is_lenient: bool = False) -> Iterator[str]:
    try:
        entries = list(_entries(folder, above))
    except OSError:
        if not is_lenient:
            raise
        entries = [(folder, False)]
    for path, is_folder in entries:
        if is_folder:
            yield from _walk(path, (*above, folder), is_lenient)
        else:
            yield str(path)


def _contents(folder: Path, above: tuple[Path, ...] = ()) -> tuple[list[Path], list[Path]]:
    """The folders and the images directly in `folder`."""
    entries = dict(_entries(folder, above))
    return [path for path in entries if entries[path]], [p for p in entries if not entries[p]]


def _entries(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[Path, bool]]:
    """Yields each image and folder in `folder`, and whether it is a folder."""
    trail = [step.resolve() for step in (*above, folder)]
    for name in sorted(entry.name for entry in folder.iterdir()):
        if is_junk(name):
            continue
        path = folder / name
        if path.is_dir():
            # A link to a folder that we are inside would loop, or give one class another's photos.
            target = path.resolve()
            if not any(step.is_relative_to(target) for step in trail):
                yield path, True
        elif _is_image(path):
            yield path, False


def _is_image(path: Path) -> bool:
    if has_image_suffix(path.name):
        return True
    return path.suffix.lower() not in _CAMERA_SUFFIXES and path.is_file() and looks_like_image(path)
