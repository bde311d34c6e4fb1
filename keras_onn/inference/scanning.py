"""From a photo to its cells, on engines. It needs no Keras."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_onn.data.images import Source, image_size, read_image, shrink_image
from keras_onn.estimators.scouting import Scouting
from keras_onn.geometry import Size, ValueRange
from keras_onn.inference.litert import Engine
from keras_onn.parallel import batched
from keras_onn.tiling import Axis, Tiling, assemble, cut_tile, level_size

__all__ = ["HEADROOM", "Scanned", "Scanner", "decoding_size", "read_bands"]

# A JPEG is decoded at no less than this many times a scan's level. Its own shrinking is sharper
# than ours, and a photo must give the same cells whatever its format.
HEADROOM = 1.5
TILES_AT_ONCE = 16


def decoding_size(size: Size, frame: Size | None) -> Size:
    """The least at which to decode a photo of `size` for a scan at `frame`."""
    height, width = level_size(*size, frame)
    return int(HEADROOM * height), int(HEADROOM * width)


class Scanned(NamedTuple):
    """One photo's maps, each as a batch of one.

    Attributes:
        maps: One for each of the engine's outputs. A tile that was skipped holds zeros, which are
            the scores of a usual cell.
        coarse: The scout's cells, if there is one.
        passes: How many tiles were read.
    """

    maps: list[np.ndarray]
    coarse: list[np.ndarray]
    passes: int


@dataclass(frozen=True)
class Scanner:
    """How a `ScanClassifier` reads a photo. Its engines are the reader's and then any scout's."""

    crop: Size
    stride: int
    frame: Size | None
    value_range: ValueRange | None
    scout_frame: Size | None = None
    rule: Sequence = ()  # The fields of a `Scouting`.

    def read(self, source: Source) -> Image.Image:
        size = image_size(source)
        level, least = level_size(*size, self.frame), decoding_size(size, self.frame)
        return read_image(source, level, self.value_range, least)

    def scan(self, image: Image.Image, engines: Sequence[Engine], may_skip: bool = True) -> Scanned:
        tiling, level = Tiling(self.crop), image.size[::-1]
        wanted, coarse, passes = np.ones(tiling.count(*level), bool), [], 0
        if self.scout_frame:
            size = level_size(*level, self.scout_frame)
            coarse, passes = [self.overview(image, engines)], tiling.count(*size)
            if may_skip:
                wanted = Scouting(*self.rule).wanted(coarse[0][0], size, level, tiling, self.stride)
        return Scanned(self._maps(image, engines[0], wanted), coarse, passes + int(wanted.sum()))

    def overview(self, image: Image.Image, engines: Sequence[Engine]) -> np.ndarray:
        """The cells that the verdict reads: all of the coarsest level's."""
        size = level_size(*image.size[::-1], self.scout_frame)
        return self._maps(shrink_image(image, size), engines[-1])[0]

    def _maps(
        self, image: Image.Image, engine: Engine, wanted: np.ndarray | None = None
    ) -> list[np.ndarray]:
        bands = read_bands(image, engine, Tiling(self.crop), [self.stride], wanted)
        return [np.concatenate(output)[None] for output in zip(*bands, strict=True)]


def read_bands(
    image: Image.Image,
    engine: Engine,
    tiling: Tiling,
    strides: Sequence[int],
    wanted: np.ndarray | None = None,
) -> Iterator[list[np.ndarray]]:
    """For each row of tiles, its part of each of the engine's maps, which have `strides` in turn.

    Tiles that are not `wanted` give zeros.
    """
    axes = [(tiling.axis(image.height, 0, s), tiling.axis(image.width, 1, s)) for s in strides]
    tops, lefts = (axis.starts.tolist() for axis in axes[0])
    wanted = np.ones(len(tops) * len(lefts), bool) if wanted is None else wanted

    def cut(top: int, left: int) -> np.ndarray:
        right = min(left + tiling.crop[1], image.width)
        bottom = min(top + tiling.crop[0], image.height)
        return cut_tile(np.asarray(image.crop((left, top, right, bottom))), 0, 0, tiling.crop)

    # Batches run across rows, so that even a narrow photo keeps every core busy.
    crops = itertools.starmap(cut, itertools.compress(itertools.product(tops, lefts), wanted))
    results = (
        each for some in batched(crops, TILES_AT_ONCE) for each in zip(*engine(some), strict=True)
    )
    first = next(results)
    stream, blank = itertools.chain([first], results), tuple(map(np.zeros_like, first))
    for number, flags in enumerate(wanted.reshape(len(tops), -1)):
        outputs, bands = zip(*[next(stream) if flag else blank for flag in flags], strict=True), []
        for maps, (rows, columns) in zip(outputs, itertools.cycle(axes)):
            tile, within = np.divmod(rows.cells, len(maps[0]))
            bands.append(assemble(np.stack(maps), Axis([0], within[tile == number]), columns)[0])
        yield bands
