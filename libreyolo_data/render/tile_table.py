"""The table of tiles: which pixels each tile of a plan owns, and where in its source each of them lies.

Both renderers read this table, which is why they agree.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..augment.plan import Plan
from ..structures.geometry import move_upright, scale_and_shift

_MARGINS = np.array([-2, -2, 3, 3])  # source pixels around what shows, for interpolation
_EDGE_SCALE = 1 << 24  # edges are whole numbers, so that every processor puts a pixel on the same side
_EDGE_OVERLAP = 1e-3  # pixels; without it, rounding could leave a gap between two neighbours
_FAR = 1e6  # pixels; an edge this far away misses every image


@dataclass(frozen=True, eq=False)
class TileTable:
    """T tiles. Pixel k is at k here, as in OpenCV, and (x, y) counts from the corner of the tile's rect.

    Attributes:
        rects: (T, 4) xyxy in the output. A tile owns those of these pixels that are inside its edges.
        edges: (T, M, 3) rows `a, b, c`; a pixel is inside if `a x + b y + c >= 0`. M is 0 for upright tiles.
        parts: (T, 4) xyxy in the decoded source, around what shows. It may reach past the right and bottom.
        blocks: (T, 2) how many pixels of the part are first averaged into one, across and down.
        matrices: (T, 3, 3) from (x, y) to the pixels of the averaged part.
    """

    rects: NDArray[np.int64]
    edges: NDArray[np.int64]
    parts: NDArray[np.int64]
    blocks: NDArray[np.int64]
    matrices: NDArray[np.float64]


def tile_table(plan: Plan, grids: NDArray[np.float64], smooth: bool = True) -> TileTable:
    """Work out the table of a plan.

    Args:
        plan: Where each tile goes.
        grids: (T, 3, 3) matrices from a source's full-size pixels to those that were decoded.
        smooth: Average blocks first where a tile shrinks by more than two.
    """
    # A tile owns the pixels whose centres it covers. Rounding first makes neighbours agree on their edge.
    rects = np.clip(np.ceil(plan.bounds.round(4) - 0.5), 0, plan.size * 2)
    ones = np.ones((len(rects), 2))
    to_output = scale_and_shift(ones, rects[:, :2] + 0.5)
    to_source = grids @ plan.inverses

    centres = (rects[:, :2] + rects[:, 2:]) / 2
    blocks = _blocks(to_source, centres) if smooth else ones
    block_sides = blocks[:, [0, 1, 0, 1]]

    # A warp reads memory in an order that the processor cannot prefetch, so from a source that has left
    # the cache it runs at a quarter of its speed. The host therefore copies out the part that shows.
    parts = move_upright(plan.visible, grids) / block_sides
    parts = np.maximum(np.floor(parts) + _MARGINS, 0)
    to_part = scale_and_shift(1 / blocks, -0.5 - parts[:, :2])

    return TileTable(
        rects=rects.astype(np.int64),
        edges=_edges(plan, to_output),
        parts=(parts * block_sides).astype(np.int64),
        blocks=blocks.astype(np.int64),
        matrices=to_part @ to_source @ to_output,
    )


def _blocks(to_source: NDArray[np.float64], centres: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (T, 2) powers of two to average over, along each source axis, to leave a shrink of 2 at most."""
    depth = np.abs((to_source[:, 2, :2] * centres).sum(axis=1) + to_source[:, 2, 2])
    pixels_per_step = np.hypot(to_source[:, :2, 0], to_source[:, :2, 1]) / np.maximum(depth, 1e-3)[:, None]
    return 2 ** np.maximum(np.ceil(np.log2(pixels_per_step) - 1e-9) - 1, 0)


def _edges(plan: Plan, to_output: NDArray[np.float64]) -> NDArray[np.int64]:
    if plan.upright:
        return np.zeros((len(to_output), 0, 3), np.int64)
    # The last viewport is the output's own frame, which a tile's rect already lies in.
    edges = plan.planes[:, :-4] @ plan.inverses @ to_output
    lengths = np.hypot(edges[..., :1], edges[..., 1:2])
    edges /= np.maximum(lengths, 1e-30)
    edges[..., 2] = np.clip(edges[..., 2] + _EDGE_OVERLAP, -_FAR, _FAR)
    return (edges * _EDGE_SCALE).round().astype(np.int64)
