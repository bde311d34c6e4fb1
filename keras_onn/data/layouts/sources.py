"""Telling which layout a file or a folder has."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from keras_onn.data.boxes import is_boxes_file
from keras_onn.data.folders import is_for_masks, is_junk, read_folder
from keras_onn.data.layouts.coco import is_coco, read_coco
from keras_onn.data.layouts.hints import (
    Hints,
    is_for_labels,
    is_for_photos,
    mentions_photos,
    split_in,
    split_of,
)
from keras_onn.data.layouts.manifest import read_manifests
from keras_onn.data.layouts.photos import Photos
from keras_onn.data.layouts.shapes import NoLabels, open_table
from keras_onn.data.layouts.yolo import is_yolo, read_yolo
from keras_onn.data.listing import Listing, some, split_named
from keras_onn.data.records import SPLITS

__all__ = ["read_source"]

_TABLES = (".csv", ".tsv", ".jsonl")
_MOST_LISTS = 20  # More text files in a folder are one for each photo.


def read_source(path: Path, hints: Hints) -> Listing:
    """Lists a label file, a folder that holds label files, or class folders."""
    if hints.images and not hints.images.is_dir():
        raise FileNotFoundError(f"There is no folder of images at {str(hints.images)!r}.")
    if not path.is_dir():
        return _read_files({path: None}, hints)
    root = path.resolve()
    by_folders = Listing([], []) if any(hints) else read_folder(root)
    classes = {record.labels[0] for record in by_folders.records}
    unmasked = {name for name in classes if not is_for_masks(name)}
    if not all(map(is_for_photos, unmasked)):
        return _unless_contradicted(by_folders, unmasked, root)
    if files := _label_files(root, hints):
        return _read_files(files, hints)
    if any(hints):
        raise ValueError(
            f"--images, --path-column and --label-column are for a label file, but we found none "
            f"in {root}. Give that file as the data."
        )
    if len(classes) == 1:
        raise ValueError(
            f"{root} has photos in {some(classes)}, but no class folders and no label file that we "
            "can read. If they all show good parts, put them into a folder such as `good/`."
        )
    return by_folders


def _read_files(files: Mapping[Path, str | None], hints: Hints) -> Listing:
    first = next(iter(files))
    if (kind := _kind(first)) == "table":
        return read_manifests(files, hints)
    if hints.path_column or hints.label_column:
        raise ValueError(f"{first} has no columns. Drop --path-column and --label-column.")
    return read_coco(files, hints.images) if kind == "COCO" else read_yolo(first, hints.images)


def _kind(file: Path) -> str:
    if file.suffix.lower() in (".yaml", ".yml") or is_yolo(file):
        return "YOLO"
    return "COCO" if file.suffix.lower() == ".json" else "table"


def _unless_contradicted(by_folders: Listing, classes: set[str], root: Path) -> Listing:
    """Folders that look like classes, set against any label file that lies beside them."""
    is_generic = any(map(mentions_photos, classes))
    is_doubtful = is_generic or len(classes) == 1
    try:
        files = _label_files(root, Hints())
        by_files = _read_files(files, Hints()) if files else by_folders
    except (ValueError, OSError) as error:
        if is_doubtful:
            raise ValueError(
                f"{error} To take the folders {some(classes)} as the classes, move the label files "
                f"out of {root}."
            ) from error
        return by_folders
    folder_of = {record.path: record.labels for record in by_folders.records}
    pairs = {(folder_of[r.path], r.labels) for r in by_files.records if r.path in folder_of}
    if len(pairs) == len(dict(pairs)) == len({labels for _, labels in pairs}):
        return by_folders
    if is_generic and len(classes) == 1:
        return by_files
    clash = f"{some(map(str, files))} sorts the photos in another way than the folders"
    if is_doubtful:
        raise ValueError(f"{clash}. Give the label file as the data, or move it out of {root}.")
    by_folders.notes.append(f"{clash}, which were used. To use the file, give it as the data.")
    return by_folders


def _label_files(root: Path, hints: Hints) -> dict[Path, str | None]:
    """The label files nearest to `root`, with their splits: just one, or one for each split."""
    for folders in _levels(root):
        candidates = [file for folder in folders for file in _candidates(folder)]
        files = [] if hints.path_column or hints.label_column else [*filter(is_yolo, candidates)]
        if files := files or [file for file in candidates if _is_label_file(file, hints)]:
            break
    splits = {
        file: split_of(file) if file.parent != root else split_in(file.stem) for file in files
    }
    is_one_each = None not in splits.values() and len(set(splits.values())) == len(files)
    if len(files) > 1 and not (is_one_each and {*map(_kind, files)} in ({"table"}, {"COCO"})):
        names = some((str(file.relative_to(root)) for file in files), 10)
        raise ValueError(f"{root} holds several label files: {names}. Give one as the data.")
    return dict(sorted(splits.items(), key=lambda item: (None, *SPLITS).index(item[1])))


def _levels(root: Path) -> Iterator[list[Path]]:
    """`root`, then its folders for splits, labels or photos, then theirs."""
    folders = [root]
    for _ in range(3):
        yield folders
        folders = [
            path
            for folder in folders
            for path in sorted(folder.iterdir())
            if not is_junk(path.name)
            and (split_named(path.name) or is_for_labels(path.name) or is_for_photos(path.name))
            and path.is_dir()
        ]


def _candidates(folder: Path) -> list[Path]:
    suffixes = (*_TABLES, ".txt", ".json", ".yaml", ".yml")
    files = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in suffixes and p.is_file()]
    files = [f for f in files if not is_junk(f.name) and "submission" not in f.name.lower()]
    lists = [file for file in files if file.suffix.lower() == ".txt"]
    return [f for f in files if len(lists) <= _MOST_LISTS or f.suffix.lower() != ".txt"]


def _is_label_file(file: Path, hints: Hints) -> bool:
    if (kind := _kind(file)) != "table":
        return kind == "COCO" and is_coco(file)
    is_table = file.suffix.lower() in _TABLES
    try:
        if is_boxes_file(file):
            return False
        photos = Photos(file, hints.images)
        rows = open_table(file, photos, hints).rows.values()
    except NoLabels:
        return is_table and bool(split_of(file))  # A split must not go missing unnoticed.
    except ValueError:
        return is_table  # Reading it says what is wrong.
    # A line of a README may start with a photo's number by chance.
    return is_table or 2 * sum(any(map(photos.has, cells)) for cells in rows) > len(rows)
