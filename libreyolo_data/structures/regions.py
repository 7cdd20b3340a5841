"""Regions of images, and the boxes that they meet. All are xyxy in whole pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .columns import Table, ranges

_ROUNDING = 0.01  # pixels; float32 fractions of a very large image are no more exact


@dataclass(frozen=True, eq=False)
class Regions(Table):
    """N rectangles, each on one of several images."""

    images: NDArray[np.int64]  # (N,)
    boxes: NDArray[np.int64]  # (N, 4) xyxy

    @classmethod
    def around(
        cls, images: NDArray[np.int64], boxes: NDArray[np.floating], sizes: NDArray[np.integer]
    ) -> "Regions":
        """Return the pixels that (N, 4) `boxes` touch, given as fractions of their images' (N, 2) `sizes`."""
        low = np.floor(boxes[:, :2] * sizes + _ROUNDING).clip(0, sizes - 1)
        high = np.ceil(boxes[:, 2:] * sizes - _ROUNDING).clip(low + 1, sizes)
        return cls(images, np.concatenate([low, high], axis=1).astype(np.int64))

    @classmethod
    def at(cls, images: NDArray[np.int64], origins: NDArray[np.int64], sizes: NDArray[np.int64]) -> "Regions":
        """Return the rectangles with these (N, 2) top left corners and sizes."""
        return cls(images, np.concatenate([origins, origins + sizes], axis=1))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The (N, 2) widths and heights."""
        return self.boxes[:, 2:] - self.boxes[:, :2]


def contains(outer: NDArray[np.int64], inner: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return which of the (N, 4) `inner` boxes lie wholly in their `outer` ones."""
    left, top, right, bottom = (inner - outer).T
    return (left >= 0) & (top >= 0) & (right <= 0) & (bottom <= 0)


def meetings(tiles: Regions, others: Regions) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows of every tile and every other region that share a pixel, in the order of the others.

    The tiles are sorted into bands of one tile's height, and from left to right within each. So the time grows
    with the number of pairs that are found, and not with that of all pairs.
    """
    width, height = tiles.sizes.max(axis=0, initial=1)
    reach = max(tiles.boxes.max(initial=1), others.boxes.max(initial=1)) + 1
    bands_per_image = reach // height + 1
    keys = (tiles.images * bands_per_image + tiles.boxes[:, 1] // height) * reach + tiles.boxes[:, 0]
    order = np.argsort(keys)
    keys = keys[order]

    x1, y1, x2, y2 = others.boxes.T
    first_bands = np.maximum(y1 - height + 1, 0) // height
    band_counts = (y2 - 1) // height - first_bands + 1
    bands = ranges(others.images * bands_per_image + first_bands, band_counts)
    askers = np.repeat(np.arange(len(others)), band_counts)
    starts = np.searchsorted(keys, bands * reach + np.maximum(x1 - width + 1, 0)[askers])
    ends = np.searchsorted(keys, bands * reach + x2[askers])

    tile_rows = order[ranges(starts, ends - starts)]
    other_rows = np.repeat(askers, ends - starts)
    _, top, right, bottom = tiles.boxes.T
    meets = (top[tile_rows] < y2[other_rows]) & (bottom[tile_rows] > y1[other_rows])
    meets &= right[tile_rows] > x1[other_rows]
    return tile_rows[meets], other_rows[meets]


def best_of_each(owners: NDArray[np.int64], scores: NDArray[np.floating], count: int) -> NDArray[np.int64]:
    """Return the position of the highest of the `scores` for each of `count` owners; -1 if it has none."""
    highest = np.full(count, -np.inf)
    np.maximum.at(highest, owners, scores)
    positions = np.flatnonzero(scores == highest[owners])
    best = np.full(count, -1)
    np.maximum.at(best, owners[positions], positions)
    return best
