"""Prepares a subset of Open Images as section 4.1 of the ONN paper does.

    python recipes/open_images.py OUT --labels LABELS.csv --classes CLASSES.csv --images IMAGES.csv
    keras-onn train OUT/manifest.csv --out run

Run it again to continue after an interruption.
"""

import argparse
import csv
import hashlib
import http.client
import io
import random
import sys
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from keras_onn.data.images import MAX_BYTES, UnreadableImage, read_image
from keras_onn.files import atomic
from keras_onn.parallel import progress

PLACEHOLDER_COPIES = 3  # One picture under this many IDs is a host's "not found" notice.


class Photo(NamedTuple):
    """An image to fetch, and the degrees by which to turn it counterclockwise."""

    id: str
    label: str
    url: str
    rotation: float


def columns(path: Path, *names: str) -> Iterator[list[str]]:
    """Streams some columns of a CSV file; the real ones have millions of rows."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file)
        header = next(rows, [])
        if missing := [name for name in names if name not in header]:
            raise ValueError(f"{path} lacks these columns: {', '.join(missing)}.")
        positions = [header.index(name) for name in names]
        for row in filter(None, rows):
            if len(row) <= max(positions):
                raise ValueError(f"{path}, line {rows.line_num}: the row is incomplete.")
            yield [row[position] for position in positions]


def verified(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each image and class where a person confirmed that the class is present."""
    rows = columns(path, "ImageID", "LabelName", "Source", "Confidence")
    for image, label, source, confidence in rows:
        if source != "machine" and float(confidence) == 1:
            yield image, label


def display_names(path: Path) -> dict[str, str]:
    """Readable class names, made distinct. The file may lack a header."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        names = {row[0]: row[1] for row in csv.reader(file) if len(row) > 1}
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def choose(args: argparse.Namespace) -> list[Photo]:
    """Draws the classes, then one of them for each image, then the images of each class."""
    rng = random.Random(args.seed)
    names = display_names(args.classes)
    sizes = Counter(label for _, label in verified(args.labels))
    eligible = sorted(key for key in names if sizes[key] >= args.min_images)
    if len(eligible) < args.num_classes:
        raise ValueError(
            f"Only {len(eligible)} classes have {args.min_images} verified images. "
            "Lower --num-classes or --min-images."
        )
    wanted = set(rng.sample(eligible, args.num_classes))
    options, members = defaultdict(set), defaultdict(list)
    for image, label in verified(args.labels):
        if label in wanted:
            options[image].add(label)
    for image in sorted(options):
        members[rng.choice(sorted(options[image]))].append(image)
    chosen = {
        image: names[label]
        for label, images in members.items()
        for image in rng.sample(images, min(len(images), args.max_images))
    }
    photos = {
        image: Photo(image, chosen[image], url, float(rotation or 0))
        for image, url, rotation in columns(args.images, "ImageID", "OriginalURL", "Rotation")
        if image in chosen and image.isalnum()  # The ID becomes a file's name.
    }
    return sorted(photos.values())


def download(url: str) -> bytes:
    """Raises `FileNotFoundError` if the image is gone for good."""
    if not url.startswith(("http://", "https://")):
        raise FileNotFoundError(url)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            if "photo_unavailable" in response.url:
                raise FileNotFoundError(url)
            data = response.read(MAX_BYTES + 1)
            if len(data) <= MAX_BYTES and response.length:  # Bytes promised, but never sent.
                raise ConnectionError(url)
            return data
    except urllib.error.HTTPError as error:
        if error.code in (404, 410):
            raise FileNotFoundError(url) from error
        raise


def prepare(photo: Photo, args: argparse.Namespace) -> str:
    """Stores one photo, upright and square, and says how that went."""
    path = args.out / "images" / f"{photo.id}.jpg"
    gone = args.out / "gone" / photo.id
    if path.exists():
        return "kept"
    if gone.exists() and not args.photos:
        return gone.read_text()
    try:
        data = (args.photos / path.name).read_bytes() if args.photos else download(photo.url)
        image = read_image(data, (args.size, args.size))
    except (FileNotFoundError, UnreadableImage) as error:
        outcome = "missing" if isinstance(error, FileNotFoundError) else "corrupt"
        if not args.photos:
            with atomic(gone) as draft:
                draft.write_text(outcome)
        return outcome
    except (OSError, http.client.HTTPException):
        return "to retry"
    image = image.resize((args.size, args.size), Image.Resampling.BICUBIC)
    if photo.rotation in (90, 180, 270) and not turned_by_exif(data):
        image = image.rotate(photo.rotation)
    with atomic(path) as draft:
        image.save(draft, quality=95)
    return "kept"


def turned_by_exif(data: bytes) -> bool:
    """Whether `read_image` has already set the photo upright."""
    return Image.open(io.BytesIO(data)).getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def build(args: argparse.Namespace) -> Counter[str]:
    """Writes the images and the manifest, and counts the outcomes."""
    photos = choose(args)
    with ThreadPoolExecutor(args.workers) as pool:
        results = pool.map(lambda photo: prepare(photo, args), photos)
        try:
            outcomes = dict(zip(photos, progress(results, "Fetching", len(photos)), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
    paths = {photo: f"images/{photo.id}.jpg" for photo in photos if outcomes[photo] == "kept"}
    digests = {p: hashlib.sha256((args.out / paths[p]).read_bytes()).digest() for p in paths}
    copies = Counter(digests.values())
    outcomes |= {p: "placeholder" for p in paths if copies[digests[p]] >= PLACEHOLDER_COPIES}
    rows = [(paths[photo], photo.label) for photo in paths if outcomes[photo] == "kept"]
    with (
        atomic(args.out / "manifest.csv") as draft,
        draft.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([("path", "label"), *rows])
    return Counter(outcomes.values())


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 once the set is complete."""
    parser = argparse.ArgumentParser(description="Prepare a subset of Open Images.")
    add = parser.add_argument
    add("out", type=Path, help="folder for the images and manifest.csv")
    add("--labels", type=Path, required=True, help="CSV of image-level labels")
    add("--classes", type=Path, required=True, help="CSV of class descriptions")
    add("--images", type=Path, required=True, help="CSV of image IDs, addresses and rotations")
    add("--photos", type=Path, help="folder of ID.jpg files, to read in place of downloading")
    add("--num-classes", type=int, default=100, help="classes to draw (100)")
    add("--min-images", type=int, default=100, help="verified images that a class needs (100)")
    add("--max-images", type=int, default=1000, help="images to take from a class (1000)")
    add("--size", type=int, default=1068, help="side of the stored images (1068)")
    add("--workers", type=int, default=8, help="downloads at a time (8)")
    add("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    try:
        outcomes = build(args)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(", ".join(f"{number:,} {outcome}" for outcome, number in sorted(outcomes.items())))
    if outcomes["to retry"] or not outcomes["kept"]:
        print("The set is incomplete. Check the source, and run this again.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
