"""COCO's JSON files of images, annotations and categories."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_onn.data.layouts.detections import Marked, Thing, list_marked
from keras_onn.data.layouts.photos import Photos
from keras_onn.data.listing import Listing, class_name, count, some

__all__ = ["is_coco", "read_coco"]

_KEYS = ("images", "annotations", "categories")


def is_coco(path: Path) -> bool:
    """Whether a JSON file has COCO's keys, without the cost of parsing it."""
    data = path.read_bytes()
    return all(f'"{key}"'.encode() in data for key in _KEYS)


def read_coco(files: Mapping[Path, str | None], images: Path | None) -> Listing:
    """Lists the photos of each file, in its split, with their boxes."""
    marked: list[Marked] = []
    notes: list[str] = []
    for path, split in files.items():
        named = _read(path, split, notes)
        if marked and split == "test" and not any(photo.things for photo in named):
            notes.append(f"Left out {path}, which has no annotations.")
            continue
        paths = Photos(path, images).find(dict.fromkeys((photo.path, split) for photo in named))
        marked += [photo._replace(path=paths[photo.path, split]) for photo in named]
    return list_marked(marked, f"{some(map(str, files))} as COCO", notes)


def _read(path: Path, split: str | None, notes: list[str]) -> list[Marked]:
    try:
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and content.keys() >= set(_KEYS)):
            raise ValueError(f"it needs {some(_KEYS)}")
        names = {str(c["id"]): class_name(str(c["name"] or "")) for c in content["categories"]}
        things = defaultdict(list)
        for annotation in content["annotations"]:
            things[str(annotation["image_id"])].append(_thing(annotation, names))
        name_of = {str(image["id"]): str(image["file_name"]) for image in content["images"]}
        if len(name_of) < len(content["images"]):
            raise ValueError("two images have one id")
        # A file that is listed under two ids has the boxes of both.
        frames = {str(image["file_name"]): _frame(image) for image in content["images"]}
        photos = {name: Marked(name, split, [], frame) for name, frame in frames.items()}
        for key, name in name_of.items():
            photos[name].things.extend(things.pop(key, []))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} cannot be read as COCO: {cause}.") from None
    if orphans := sum(map(len, things.values())):
        if not any(photo.things for photo in photos.values()):
            raise ValueError(f"No annotation in {path} has the id of one of its images.")
        notes.append(f"Left out {count(orphans, 'annotation')} of {path} for images it lacks.")
    return list(photos.values())


def _thing(annotation: dict[str, Any], names: dict[str, str]) -> Thing:
    """A crowd counts like any other box: the class shows inside it."""
    if not (label := names.get(str(annotation["category_id"]))):
        raise ValueError(f"no category with a name has the id {annotation['category_id']}")
    if not (box := annotation.get("bbox")):
        return Thing(label, None)
    if len(box) != 4 or not all(math.isfinite(float(value)) for value in box):
        raise ValueError(f"the bbox {box} is not [left, top, width, height]")
    left, top, width, height = map(float, box)
    if 0 < max(left + width, top + height) < 1:
        raise ValueError(f"the bbox {box} lies within 0 to 1, but must be in pixels")
    return Thing(label, (left, top, left + width, top + height))


def _frame(image: dict[str, Any]) -> tuple[float, float] | None:
    height, width = (float(image.get(key) or 0) for key in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None
