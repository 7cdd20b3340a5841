"""Painting the tiles of a plan with OpenCV: each once, and only where it shows."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ..geometry import move_upright, scale_and_shift
from ..images import shrink
from .plan import Plan

_SUBPIXEL_BITS = 8
_MARGINS = np.array([-2, -2, 3, 3])  # source pixels around what shows, for interpolation


class Painter:
    """Paints sources onto canvases. All the arithmetic is done here at once, so a tile costs one call.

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
        self._plan, self._finish = plan, finish
        self._flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST)
        # A tile owns the pixels whose centres it covers. Rounding first makes neighbours agree on their edge.
        rects = np.clip(np.ceil(plan.bounds.round(4) - 0.5), 0, plan.size * 2)
        to_source = grids @ plan.inverses
        blocks = _blocks(to_source, (rects[:, :2] + rects[:, 2:]) / 2) if smooth else np.ones((len(rects), 2))
        to_source = scale_and_shift(1 / blocks) @ to_source
        # A warp reads memory in an order that the processor cannot prefetch, so from a source that has left
        # the cache it runs at a quarter of its speed. The part that shows is copied out first.
        parts = move_upright(plan.visible, grids) / blocks[:, [0, 1, 0, 1]]
        parts = np.maximum(np.floor(parts) + _MARGINS, 0)
        # OpenCV puts pixel k at k, not k + 0.5; and it sees only the part and the tile's own region.
        ones = np.ones_like(blocks)
        matrices = (
            scale_and_shift(ones, -0.5 - parts[:, :2]) @ to_source @ scale_and_shift(ones, rects[:, :2] + 0.5)
        )
        shifts = matrices[:, :2, 2].round()
        is_copy = np.abs(matrices - scale_and_shift(ones, shifts)).max(axis=(1, 2)) < 1e-9
        if not smooth:  # a point on the border of two pixels belongs to the second, whatever the rounding
            matrices = scale_and_shift(ones, 2e-3) @ matrices
        self._is_projective = bool(plan.matrices[:, 2, :2].any())
        self._matrices = matrices if self._is_projective else np.ascontiguousarray(matrices[:, :2])
        columns = [rects, parts * blocks[:, [0, 1, 0, 1]], blocks, shifts, is_copy & plan.upright]
        self._tiles = np.column_stack(columns).astype(np.int64).tolist()
        self._starts = np.searchsorted(plan.canvases, np.arange(len(plan.samples) + 1)).tolist()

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
            source, region = shrink(sources[tile][top:bottom, left:right], across, down), out[y1:y2, x1:x2]
            painted = region if self._plan.upright else np.empty_like(region)
            if is_copy and (part := source[y : y + y2 - y1, x : x + x2 - x1]).shape[:2] == region.shape[:2]:
                _copy(part, painted)
            else:
                self._warp(source, tile, painted)
            if self._finish:
                self._finish(tile, painted)
            if painted is not region:
                inside = np.zeros(region.shape[:2], np.uint8)
                outline = (self._plan.outlines[tile] - (x1 + 0.5, y1 + 0.5)) * (1 << _SUBPIXEL_BITS)
                cv2.fillConvexPoly(inside, outline.round().astype(np.int32), 1, cv2.LINE_8, _SUBPIXEL_BITS)
                cv2.copyTo(painted, inside, region)

    def _warp(self, source: np.ndarray, tile: int, out: np.ndarray) -> None:
        warp = cv2.warpPerspective if self._is_projective else cv2.warpAffine
        source = _copy(source, np.empty(source.shape[:2] + out.shape[2:], out.dtype))
        if out.dtype == np.int32:  # OpenCV does not warp these, but picks their bytes just as well
            source, out = source[..., None].view(np.uint8), out[..., None].view(np.uint8)
        # Repeating the edge keeps the padding from bleeding in as a seam.
        warp(source, self._matrices[tile], out.shape[1::-1], out, self._flags, cv2.BORDER_REPLICATE)


def _copy(source: np.ndarray, out: np.ndarray) -> np.ndarray:
    if source.shape != out.shape:
        return cv2.cvtColor(source, cv2.COLOR_RGB2RGBA, out)
    np.copyto(out, source)
    return out


def _blocks(to_source: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return (T, 2) powers of two to average over, along each source axis, to leave a shrink of 2 at most."""
    depth = np.abs((to_source[:, 2, :2] * centres).sum(axis=1) + to_source[:, 2, 2])
    pixels_per_step = np.hypot(to_source[:, :2, 0], to_source[:, :2, 1]) / np.maximum(depth, 1e-3)[:, None]
    return 2 ** np.maximum(np.ceil(np.log2(pixels_per_step) - 1e-9) - 1, 0)
