"""Painting the tiles of a plan with OpenCV: each once, and only where it shows."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ..augment.plan import Plan
from ..io.images import shrink
from ..structures.geometry import scale_and_shift
from .tile_table import tile_table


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
        grids: np.ndarray,
        smooth: bool = True,
        finish: Callable[[int, np.ndarray], None] | None = None,
    ) -> None:
        self._is_upright = plan.upright
        self._is_projective = bool(plan.matrices[:, 2, :2].any())
        self._finish = finish
        self._flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST)

        table = tile_table(plan, grids, smooth)
        matrices = table.matrices
        ones = np.ones((len(matrices), 2))
        shifts = matrices[:, :2, 2].round()
        is_copy = np.abs(matrices - scale_and_shift(ones, shifts)).max(axis=(1, 2)) < 1e-9
        if not smooth:  # a point on the border of two pixels belongs to the second, whatever the rounding
            matrices = scale_and_shift(ones, 2e-3) @ matrices
        self._matrices = matrices if self._is_projective else np.ascontiguousarray(matrices[:, :2])

        columns = [table.rects, table.parts, table.blocks, shifts, is_copy & plan.upright]
        self._tiles = np.column_stack(columns).astype(np.int64).tolist()
        self._edges = table.edges.tolist()
        self._starts = plan.first_tiles.tolist()

    def only_copies(self, canvas: int) -> bool:
        """Return whether no tile of a canvas has to be warped."""
        return all(tile[-1] for tile in self._tiles[self._starts[canvas] : self._starts[canvas + 1]])

    def paint(self, canvas: int, sources: Sequence[np.ndarray], out: np.ndarray, fill: float) -> None:
        """Fill `out` (H, W, ...) with one canvas, given the source of every tile. RGB sources may fill RGBA."""
        out.fill(fill)
        for tile in range(self._starts[canvas], self._starts[canvas + 1]):
            x1, y1, x2, y2, left, top, right, bottom, across, down, x, y, is_copy = self._tiles[tile]
            if x2 <= x1 or y2 <= y1:
                continue
            source = shrink(sources[tile][top:bottom, left:right], across, down)
            region = out[y1:y2, x1:x2]
            painted = region if self._is_upright else np.empty_like(region)
            if is_copy and (part := source[y : y + y2 - y1, x : x + x2 - x1]).shape[:2] == region.shape[:2]:
                _copy(part, painted)
            else:
                self._warp(source, tile, painted)
            if self._finish:
                self._finish(tile, painted)
            if painted is not region:
                cv2.copyTo(painted, _inside(self._edges[tile], x2 - x1, y2 - y1), region)

    def _warp(self, source: np.ndarray, tile: int, out: np.ndarray) -> None:
        warp = cv2.warpPerspective if self._is_projective else cv2.warpAffine
        source = _copy(source, np.empty(source.shape[:2] + out.shape[2:], out.dtype))
        if out.dtype == np.int32:  # OpenCV does not warp these, but picks their bytes just as well
            source = source[..., None].view(np.uint8)
            out = out[..., None].view(np.uint8)
        # Repeating the edge keeps the padding from bleeding in as a seam.
        warp(source, self._matrices[tile], out.shape[1::-1], out, self._flags, cv2.BORDER_REPLICATE)


def _copy(source: np.ndarray, out: np.ndarray) -> np.ndarray:
    if source.shape != out.shape:
        return cv2.cvtColor(source, cv2.COLOR_RGB2RGBA, out)
    np.copyto(out, source)
    return out


def _inside(edges: list[list[int]], width: int, height: int) -> np.ndarray:
    """Return (height, width) ones where `a x + b y + c >= 0` for all `edges`, solving that for x in each row."""
    ys = np.arange(height)
    starts = np.zeros(height, np.int64)
    ends = np.full(height, width)
    for a, b, c in edges:
        if min(a * (width - 1), 0) + min(b * (height - 1), 0) + c >= 0:  # it cuts nothing off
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
    steps = np.ndarray((width + 1, width), np.uint8, ones_then_zeros, width, (-1, 1))
    return cv2.subtract(steps[np.maximum(ends, 0)], steps[np.minimum(starts, width)])
