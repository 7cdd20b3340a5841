"""Painting the tiles of a plan with OpenCV: each once, and only where it shows.

Channels that are not red, green and blue are rendered a few bands at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.plan import Plan
from ..io.images import shrink
from ..structures.geometry import scale_and_shift
from .tile_table import tile_table

# With nearest sampling, a point on the border of two pixels belongs to the second, whatever the rounding.
_NUDGE = 2e-3

Group = slice | int  # picks (H, W, 4) or (H, W) from the last axis of an image
_GROUP = 4


class Painter:
    """Paints sources onto canvases. All the arithmetic is done beforehand, so a tile costs one call.

    Args:
        plan: Where each tile goes.
        grids: (T, 3, 3) matrices from a source's full-size pixels to those of the array given to `paint`.
        smooth: Interpolate, and average blocks first where a tile shrinks by more than two.
        finish: Changes a tile's pixels in place, given its number.
    """

    def __init__(
        self,
        plan: Plan,
        grids: NDArray[np.float64],
        smooth: bool = True,
        finish: Callable[[int, NDArray[Any]], None] | None = None,
    ) -> None:
        self._is_upright = plan.upright
        self._has_perspective = plan.has_perspective
        self._finish = finish
        interpolation = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
        self._flags = cv2.WARP_INVERSE_MAP | interpolation

        table = tile_table(plan, grids, smooth)
        matrices = table.matrices
        ones = np.ones((len(matrices), 2))
        shifts = matrices[:, :2, 2].round()
        is_whole_shift = np.abs(matrices - scale_and_shift(ones, shifts)).max(axis=(1, 2)) < 1e-9
        if not smooth:
            matrices = scale_and_shift(ones, _NUDGE) @ matrices
        self._matrices = matrices if self._has_perspective else np.ascontiguousarray(matrices[:, :2])

        # Python's own numbers are much quicker than NumPy's to read one at a time.
        self._rects = table.rects.tolist()
        self._parts = table.parts.tolist()
        self._blocks = table.blocks.tolist()
        self._edges = table.edges.tolist()
        self._shifts = shifts.astype(np.int64).tolist()
        self._is_copy = (is_whole_shift & plan.upright).tolist()
        self._first_tiles = plan.first_tiles.tolist()

    def only_copies(self, canvas: int) -> bool:
        """Return whether no tile of a canvas has to be warped."""
        return all(self._is_copy[tile] for tile in self._tiles_of(canvas))

    def paint(self, canvas: int, sources: Sequence[NDArray[Any]], out: NDArray[Any], fill: float) -> None:
        """Fill `out` (H, W, ...) with one canvas, given the source of every tile. RGB sources may fill RGBA."""
        out.fill(fill)
        for tile in self._tiles_of(canvas):
            x1, y1, x2, y2 = self._rects[tile]
            if x2 <= x1 or y2 <= y1:
                continue
            rect = out[y1:y2, x1:x2]
            if self._is_upright:
                self._paint_tile(tile, sources[tile], rect)
            else:
                # A slanted tile owns only some pixels of its rect, and must not paint over its neighbours.
                painted = np.empty_like(rect)
                self._paint_tile(tile, sources[tile], painted)
                cv2.copyTo(painted, _inside(self._edges[tile], x2 - x1, y2 - y1), rect)

    def _tiles_of(self, canvas: int) -> range:
        return range(self._first_tiles[canvas], self._first_tiles[canvas + 1])

    def _paint_tile(self, tile: int, source: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill all of `out`, which is as large as the tile's rect."""
        left, top, right, bottom = self._parts[tile]
        across, down = self._blocks[tile]
        part = shrink(source[top:bottom, left:right], across, down)

        x, y = self._shifts[tile]
        height, width = out.shape[:2]
        shifted = part[y : y + height, x : x + width]
        if self._is_copy[tile] and shifted.shape[:2] == (height, width):
            _copy(shifted, out)
        else:
            self._warp(part, tile, out)
        if self._finish:
            self._finish(tile, out)

    def _warp(self, source: NDArray[Any], tile: int, out: NDArray[Any]) -> None:
        warp = cv2.warpPerspective if self._has_perspective else cv2.warpAffine
        # A warp is quicker from a fresh copy, which is in the processor's cache and has the output's channels.
        copy_shape = source.shape[:2] + out.shape[2:]
        source = _copy(source, np.empty(copy_shape, out.dtype))
        height, width = out.shape[:2]
        if out.dtype == np.int32:  # OpenCV does not warp these, but picks their bytes just as well
            source = source[..., None].view(np.uint8)
            out = out[..., None].view(np.uint8)
        # Repeating the edge keeps the padding from bleeding in as a seam.
        warp(source, self._matrices[tile], (width, height), out, self._flags, cv2.BORDER_REPLICATE)


def _copy(source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Copy `source` into `out` and return that. An RGB source gains an alpha channel if `out` has one."""
    if source.shape != out.shape:
        return cv2.cvtColor(source, cv2.COLOR_RGB2RGBA, out)
    copy_pixels(source, out)
    return out


def _inside(edges: list[list[int]], width: int, height: int) -> NDArray[np.uint8]:
    """Return (height, width) ones where `a x + b y + c >= 0` for all `edges`, solving that for x in each row."""
    ys = np.arange(height)
    starts = np.zeros(height, np.int64)
    ends = np.full(height, width)
    for a, b, c in edges:
        lowest = min(a * (width - 1), 0) + min(b * (height - 1), 0) + c
        if lowest >= 0:  # this edge cuts nothing off
            continue
        rest = b * ys + c
        if a > 0:
            np.maximum(starts, -(rest // a), out=starts)
        elif a < 0:
            np.minimum(ends, rest // -a + 1, out=ends)
        else:
            ends[rest < 0] = 0
    # Row k of `steps` has k ones and then zeros. Copying such rows is faster than comparing each pixel.
    ones_then_zeros = np.repeat(np.array([1, 0], np.uint8), width)
    steps = np.ndarray((width + 1, width), np.uint8, buffer=ones_then_zeros, offset=width, strides=(-1, 1))
    before_end = steps[np.maximum(ends, 0)]
    before_start = steps[np.minimum(starts, width)]
    return np.asarray(cv2.subtract(before_end, before_start), np.uint8)


def band_groups(channels: int) -> list[Group]:
    """Return groups of four bands, and then the rest one by one. OpenCV's exact and fast warps take those."""
    grouped = channels - channels % _GROUP
    fours = [slice(first, first + _GROUP) for first in range(0, grouped, _GROUP)]
    return [*fours, *range(grouped, channels)]


def copy_pixels(source: NDArray[Any], out: NDArray[Any]) -> None:
    """Copy `source` into `out`, either of which may be a group of an image with more bands."""
    is_four_bytes = source.dtype == np.uint8 and source.shape[2:] == (_GROUP,)
    if is_four_bytes and source.strides[2] == 1:
        # NumPy copies one word per pixel many times faster than four separate bytes.
        source = source.view(np.uint32)
        out = out.view(np.uint32)
    np.copyto(out, source)


def join_groups(
    groups: Sequence[Iterator[NDArray[np.uint8]]], shape: tuple[int, int, int]
) -> Iterator[NDArray[np.uint8]]:
    """Yield (H, W, C) images, given those of each of their `band_groups`. Each overwrites the last."""
    joined = np.empty(shape, np.uint8)
    for parts in zip(*groups):
        if len(parts) == 1:
            yield parts[0].reshape(shape)
            continue
        for group, part in zip(band_groups(shape[2]), parts):
            copy_pixels(part, joined[..., group])
        yield joined


def split_bands(image: NDArray[np.uint8], planes: NDArray[np.uint8]) -> None:
    """Copy an (H, W, C) `image` into (C, H, W) `planes`."""
    for group in band_groups(len(planes)):
        part = image[..., group]
        if isinstance(group, int):
            planes[group] = part
            continue
        if not part.flags.c_contiguous:
            part = np.empty_like(part)
            copy_pixels(image[..., group], part)
        cv2.split(part, list(planes[group]))
