"""Where `explain` and `search` put their pictures, without ever replacing a user's file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from keras_onn.files import atomic

MARK = "Drawn by keras_onn"
SUFFIXES = (".png", ".jpg", ".jpeg")


def picture_paths(images: Sequence[str], out: str, overwrite: bool) -> dict[str, Path]:
    """`out` itself for one image, or else the images' own folders and names under `out`."""
    if out.lower().endswith(SUFFIXES) and not Path(out).is_dir():
        if len(images) > 1:
            raise ValueError(f"{len(images)} images need a folder for --out, not {out}.")
        paths = {images[0]: Path(out)}
    else:
        places = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100
        root = os.path.commonpath([place.parent for place in places])
        names = (f"{place.relative_to(root)}.png" for place in places)
        paths = {image: Path(out, name) for image, name in zip(images, names, strict=True)}
    for image, path in paths.items():
        check_free(path, image, overwrite)
    return paths


def check_free(path: Path, image: str, overwrite: bool) -> None:
    """A shell turns `--out *.jpg` into a photo's name, so only our own pictures may go unasked."""
    if not path.exists():
        return
    if Path(image).exists() and path.samefile(image):
        raise FileExistsError(f"{path} is the input image. Choose another name for the picture.")
    if not (overwrite or _is_ours(path)):
        raise FileExistsError(
            f"{path} exists, and keras-onn did not draw it. Choose another name or use --overwrite."
        )


def save_picture(picture: Image.Image, path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("comment", f"{MARK} {picture.size}")
    with atomic(path) as draft:
        picture.save(draft, comment=f"{MARK} {picture.size}", pnginfo=notes, compress_level=1)


def _is_ours(path: Path) -> bool:
    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(path, formats=("PNG", "JPEG")) as image,
    ):
        mark = f"{MARK} {image.size}"
        return image.info.get("comment") in (mark, mark.encode())
    return False
