"""YOLO's layout: a `data.yaml`, and for each photo a text file of boxes or outlines."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from keras_onn.data.folders import find_images
from keras_onn.data.layouts.detections import SHARES, Marked, Thing, list_marked
from keras_onn.data.listing import Listing, class_name, count, some, split_named
from keras_onn.data.records import SPLITS
from keras_onn.data.tables import at_line, read_lines

__all__ = ["CLASSES_FILE", "is_yolo", "read_yolo"]

CLASSES_FILE = "classes.txt"  # What labelling tools write in place of a `data.yaml`.
_NOTHING = ("", "~", "null", "None")


def is_yolo(path: Path) -> bool:
    """Whether a file describes such a data set."""
    if path.name == CLASSES_FILE:
        return all((path.parent / name).is_dir() for name in ("images", "labels"))
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    keys = {line.partition(":")[0].strip() for line in lines}
    return "names" in keys and any(map(split_named, keys))


def read_yolo(path: Path, images: Path | None) -> Listing:
    """Lists the photos of each split with their boxes. `images` stands in for the file's `path`."""
    settings = _classes_file(path) if path.name == CLASSES_FILE else _yaml_file(path)
    names, has_keypoints = _names(settings, path), "kpt_shape" in settings
    # A `path` is often from another machine, and then the file's own folder is meant.
    stated = path.parent / Path(str(settings.get("path", ""))).expanduser()
    roots = [images] if images else [stated, path.parent]
    entries = {split_named(key): value for key, value in settings.items() if value not in _NOTHING}
    marked: list[Marked] = []
    notes, missing = [], []
    for split in filter(entries.__contains__, SPLITS):
        given = entries[split] if isinstance(entries[split], list) else [entries[split]]
        photos = []
        for entry in map(str, given):
            if place := _place(entry, roots, path):
                photos += _photos_in(place, roots)
            elif split == "train":
                raise ValueError(
                    f"{path} has its training photos in {entry!r}, which is not in {roots[-1]}. "
                    "Correct it, or give the folder where it starts as --images."
                )
            else:
                notes.append(f"Left out {entry!r} of {path}, which does not exist.")
        files = {photo: _label_file(photo) for photo in photos}
        absent = {photo for photo, file in files.items() if not file.is_file()}
        if photos and len(absent) == len(files) and split != "train":
            notes.append(f"Left out the {split} photos of {path}, as none has a label file.")
            continue
        missing += sorted(absent)
        for photo, file in files.items():
            things = [] if photo in absent else _things(file, names, has_keypoints)
            marked.append(Marked(photo, split, things, SHARES))
    if missing:
        example = _label_file(missing[0])
        if len(missing) == len(marked):
            raise ValueError(f"No photo of {path} has a label file, such as {example}.")
        notes.append(
            f"Found no label file, and so no box, for {count(len(missing), 'photo')}; for example "
            f"{example} is missing."
        )
    return list_marked(marked, f"{str(path)!r} as YOLO", notes)


def _yaml_file(path: Path) -> dict[str, Any]:
    try:
        # This loader builds only text, lists and dicts, so the classes `no` and `007` stay text.
        settings = yaml.load("".join(read_lines(path)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not (isinstance(settings, dict) and any(map(split_named, settings))):
        raise ValueError(f"{path} is not a YOLO data set: it has no `train`, `val` or `test`.")
    return settings


def _classes_file(path: Path) -> dict[str, Any]:
    names = "".join(read_lines(path)).strip().splitlines()
    folders = [p.name for p in (path.parent / "images").iterdir() if split_named(p.name)]
    return {"names": names} | ({name: f"images/{name}" for name in folders} or {"train": "images"})


def _names(settings: Mapping[str, Any], path: Path) -> dict[str, str]:
    names = settings.get("names")
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not (isinstance(names, dict) and names):
        raise ValueError(f"{path} needs `names`: its classes, as a list or by number.")
    return {str(number): class_name(str(name)) for number, name in names.items()}


def _place(entry: str, roots: list[Path], path: Path) -> Path | None:
    entry = entry.replace("\\", "/")
    for root in roots:
        # Roboflow writes `../train/images` for a folder that is beside the file.
        readings = {
            os.path.normpath(root.resolve() / e) for e in (entry, entry.removeprefix("../"))
        }
        places = [place for place in readings if Path(place).exists()]
        if len(places) > 1:
            raise ValueError(f"{entry!r} in {path} could be {some(places)}. Give its full path.")
        if places:
            return Path(places[0])
    return None


def _photos_in(place: Path, roots: list[Path]) -> list[str]:
    """The photos under a folder, or those that a text file lists."""
    if place.is_dir():
        return [photo for photo in find_images([place]) if photo != str(place)]
    names = [name for line in read_lines(place) if (name := line.strip().replace("\\", "/"))]
    starts = (s for s in [place.parent, *roots] if any((s / name).is_file() for name in names))
    start = next(starts, place.parent).resolve()
    return [os.path.normpath(start / name) for name in names]


def _label_file(photo: str) -> Path:
    """The last `images` on its path becomes `labels`. With none, the file is beside the photo."""
    before, found, after = photo.rpartition(f"{os.sep}images{os.sep}")
    file = Path(before + found.replace("images", "labels") + after).with_suffix(".txt")
    beside = Path(photo).with_suffix(".txt")
    return beside if not file.is_file() and beside.is_file() else file


def _things(file: Path, names: Mapping[str, str], has_keypoints: bool) -> list[Thing]:
    things = []
    for line, text in enumerate(read_lines(file), 1):
        if cells := text.split():
            with at_line(file, line):
                number, *values = map(float, cells)
                if not (label := names.get(f"{number:g}")):
                    raise ValueError(f"the class {cells[0]} is not among the `names`.")
                things.append(Thing(label, _corners(values[:4] if has_keypoints else values)))
    return things


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if not all(-1 < value < 2 for value in values):
        raise ValueError("positions must be shares of the photo, from 0 to 1, and not pixels.")
    if len(values) in (4, 5):  # A fifth is a detector's confidence.
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError(
            "expected a class, and then a box's centre and size or an outline's points."
        )
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
