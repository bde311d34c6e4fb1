"""A backbone's declaration of its feature maps: where they are, their strides, and their use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from keras import layers

from keras_onn.geometry import Size
from keras_onn.layers.resampling import Tensor
from keras_onn.layers.token_grid import TokenGrid
from keras_onn.tiling import Tiling

__all__ = ["DEPTHS", "Depth", "FeatureMap", "Maps"]


class Depth(NamedTuple):
    """Which layers a scan reads.

    Attributes:
        divisions: How many cells span the tiles' overlap: at 32 px, cells of 16 px or of 32.
        maps: How many convolutional maps are joined, from the coarsest that is as fine as a cell.
        window: The side of the square of cells that is averaged before any cell is scored.
    """

    divisions: int
    maps: int
    window: int

    def stride(self, tiling: Tiling) -> int:
        return tiling.overlap // self.divisions


# Middle layers see a thing of a few dozen pixels. The last knows objects, which span more cells.
DEPTHS = {"middle": Depth(2, 2, 1), "last": Depth(1, 1, 5)}


@dataclass(frozen=True)
class FeatureMap:
    """One layer's output, read as a vector for each place in the crop.

    Attributes:
        layer: The layer's name.
        stride: The pixels from one place to the next, to the nearest power of two.
        grid: If the layer gives tokens: the rows and columns that the last of them fill.
        normalize: Whether each vector is brought to a mean of 0 and a variance of 1.
    """

    layer: str
    stride: int
    grid: Size | None = None
    normalize: bool = False

    def read(self, outputs: dict[str, Tensor], name: str) -> Tensor:
        """`(batch, rows, columns, width)`, from the layers' outputs. New layers take `name`."""
        x = outputs[self.layer]
        if self.grid:
            x = TokenGrid(self.grid, name=f"{name}_grid")(x)
        if self.normalize:
            x = layers.LayerNormalization(-1, 1e-6, False, False, name=f"{name}_norm")(x)
        return x


@dataclass(frozen=True)
class Maps:
    """All that models need to know of a backbone's insides.

    Attributes:
        middle, last: The maps that a scan joins at each depth. None, if the backbone shows none.
        pooled: The map from which the vector is pooled, if there is one.
        is_mean: Whether the vector is that map's mean, channel by channel, up to a normalisation.
    """

    middle: tuple[FeatureMap, ...] = ()
    last: tuple[FeatureMap, ...] = ()
    pooled: FeatureMap | None = None
    is_mean: bool = True

    def moved(self, rename: Callable[[str], str]) -> "Maps":
        """The same maps in a copy of the graph, where the layers may have other names."""
        return self._each(lambda old: replace(old, layer=rename(old.layer)))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Maps":
        """The inverse of `dataclasses.asdict`."""
        return cls(**config)._each(
            lambda one: FeatureMap(**one | {"grid": one["grid"] and tuple(one["grid"])})
        )

    def _each(self, change: Callable[[Any], FeatureMap]) -> "Maps":
        middle, last = (tuple(map(change, some)) for some in (self.middle, self.last))
        return Maps(middle, last, change(self.pooled) if self.pooled else None, self.is_mean)
