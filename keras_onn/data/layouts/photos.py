"""Finding the photos that a label file names, with or without their folder and extension."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from keras_onn.data.folders import has_image_suffix, is_for_masks, is_junk
from keras_onn.data.layouts.hints import is_for_labels, split_in, split_of
from keras_onn.data.listing import some, split_named
from keras_onn.data.tables import locate

__all__ = ["RIVAL_SHARE", "Photos"]

# A folder or a column with this share of the best one's photos could as well be the right one.
RIVAL_SHARE = 0.8
_DEEPEST = 3

Matches = dict[str, list[str]]  # The files that each name could mean.


class Photos:
    """The photos within reach of a label file.

    Names start at `images`, or else beside the file. If no photo is there, they are sought in the
    folders below, and for a file in a folder such as `annotations` or `train`, beside that too.
    """

    def __init__(self, file: Path, images: Path | None) -> None:
        self.file, self.is_given = file, images is not None
        self.start = self.top = images or file.parent.resolve()
        if not images and (is_for_labels(self.start.name) or split_named(self.start.name)):
            self.top = self.start.parent
        self.folders: set[Path] = set()  # Where `find` has found photos.
        self._stems: dict[Path, Matches] = {}

    def has(self, name: str) -> bool:
        """Whether this text could name a photo."""
        name = name.replace("\\", "/")
        if name.rpartition("/")[2] in self._names_below:
            return True
        return has_image_suffix(name) and os.path.isfile(self.start / name)  # noqa: PTH113

    def find(self, names: Collection[tuple[str, str | None]]) -> dict[tuple[str, str | None], str]:
        """The path for each name and split. That of a missing photo leads to no file."""
        found = {key: self._at_start(key[0]) for key in names}
        if any(found.values()):
            self.folders.add(self.start)
        else:
            for split in {split for _, split in names}:
                wanted = {name for name, of in names if of == split}
                matches = self._search(wanted, split or split_of(self.file))
                found |= {(name, split): files for name, files in matches.items()}
        if names and not self.folders:
            raise ValueError(
                f"No photo that {self.file} names, such as {next(iter(names))[0]!r}, is in or "
                f"under {self.top}. Give their folder as --images."
            )
        folder = min(self.folders, default=self.start)
        for (name, _), files in found.items():
            if len(files) > 1:
                raise ValueError(f"{name!r} in {self.file} could be {some(files)}. Keep just one.")
        return {key: files[0] if files else locate(key[0], folder) for key, files in found.items()}

    def _at_start(self, name: str) -> list[str]:
        path = Path(locate(name, self.start))
        if os.path.isfile(path):  # noqa: PTH113 (`is_file` raises on text too long for a name)
            return [str(path)]
        if path.parent not in self._stems:
            stems = self._stems[path.parent] = defaultdict(list)
            for file in _images_under(path.parent, 0):
                stems[file.rpartition(os.sep)[2].rpartition(".")[0]].append(file)
        return self._stems[path.parent].get(path.name, [])

    @cached_property
    def _files_below(self) -> list[str]:
        return list(_images_under(self.top, _DEEPEST))

    @cached_property
    def _names_below(self) -> set[str]:
        names = {file.rpartition(os.sep)[2] for file in self._files_below}
        return names | {name.rpartition(".")[0] for name in names}

    def _search(self, names: set[str], split: str | None) -> Matches:
        fitting = self._by_folder(names)
        others = [
            folder for folder in fitting if split and self._split(folder) not in (split, None)
        ]
        # Splits often number their photos alike, so another split's fit by chance.
        if len(others) < len(fitting):
            fitting = {folder: fitting[folder] for folder in fitting.keys() - set(others)}
        elif others and not self.is_given:
            raise ValueError(
                f"The {split} photos of {self.file} fit only {some(others)}, which is named for "
                "another split. If that is right, give it as --images."
            )
        # Photos may be spread over several folders, as long as no name is in two.
        if sum(map(len, fitting.values())) > len(set().union(*fitting.values())):
            most = max(map(len, fitting.values()))
            rivals = [folder for folder in fitting if len(fitting[folder]) >= RIVAL_SHARE * most]
            rivals = [
                folder for folder in rivals if split and self._split(folder) == split
            ] or rivals
            if len(rivals) > 1:
                raise ValueError(
                    f"The photos of {self.file} could be those in any of {some(rivals)}. Give the "
                    "right folder as --images."
                )
            fitting = {rivals[0]: fitting[rivals[0]]}
        self.folders.update(map(Path, fitting))
        return {name: files for matches in fitting.values() for name, files in matches.items()}

    def _by_folder(self, names: set[str]) -> dict[str, Matches]:
        """For each folder that some names could start at, their files."""
        spellings = defaultdict(list)
        for name in names:
            spellings[os.path.normpath(name.replace("\\", "/"))].append(name)
        depths = {ending.count(os.sep) + 1 for ending in spellings}
        fitting: dict[str, Matches] = defaultdict(lambda: defaultdict(list))
        for file in self._files_below:
            for depth in depths:
                folder = file.rsplit(os.sep, depth)[0]
                ending = file[len(folder) + 1 :]
                for name in spellings.get(ending) or spellings.get(ending.rpartition(".")[0], []):
                    fitting[folder][name].append(file)
        return fitting

    def _split(self, folder: str) -> str | None:
        return split_in(os.path.relpath(folder, self.top))


def _images_under(folder: Path, depth: int) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except (OSError, ValueError):  # A place that is only searched need not exist, or be ours.
        return
    for entry in entries:
        if is_junk(entry.name):
            continue
        if has_image_suffix(entry.name):
            yield entry.path
        elif depth and not is_for_masks(entry.name):
            yield from _images_under(Path(entry.path), depth - 1)
