"""A batch's table of tiles, laid out as the flat arrays that the device's render kernel reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..augment.picks import MIXED, PASTED
from ..augment.plan import Plan
from ..augment.refusals import RGB
from ..io.images import Size
from .pixels import Levels
from .tile_table import TileTable

_SAME_COLOUR = np.eye(3, 4, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class KernelInput:
    """B samples, each of up to L layers (its canvases, in order), which are made of T tiles.

    Attributes:
        size: Width and height of the output.
        pad: The grey of the padding.
        tiles: (T, 10 + 3 M): where the tile's part starts in its source, and the length of a source's row,
            in bytes; the part's width and height; its blocks, across and down; the rect; and M edges.
        matrices: (T, 9), as in `TileTable`.
        layers: (B, L, 7): the first tile and the one after the last; the xyxy frame that the layer may
            fill; and its place in `covers`, or -1 if it fills all of that frame, or -2 if it also fills
            the rest with black, as a mixup partner does.
        weights: (B, L) the share with which each layer is laid over those before it; 0 if there is none.
        covers: (K, H, W) the pixels that each pasted layer fills.
        colours: (B, C, 6) for each output channel: a row of the colour matrix, then a gain and an offset.
            The kernel takes the channels three at a time, and a row mixes the three that its own is among.
    """

    size: Size
    pad: int
    tiles: NDArray[np.int64]
    matrices: NDArray[np.float32]
    layers: NDArray[np.int32]
    weights: NDArray[np.float32]
    covers: NDArray[np.uint8]
    colours: NDArray[np.float32]


def kernel_input(
    plan: Plan,
    table: TileTable,
    source_sizes: NDArray[np.int64],
    pad: int,
    covers: Mapping[int, NDArray[np.bool_]],
    colours: NDArray[np.float32],
) -> KernelInput:
    """Lay out one batch.

    Args:
        source_sizes: (T, 2) width and height of each tile's source, as it was decoded.
        covers: For the samples that have any, which pixels are pasted.
        colours: From `output_colours`.
    """
    layers, weights = _layers(plan, list(covers))
    stacked = np.array(list(covers.values()), bool).reshape(-1, *plan.size[::-1])
    return KernelInput(
        size=plan.size,
        pad=pad,
        tiles=_tiles(table, source_sizes, channels=colours.shape[1]),
        matrices=table.matrices.reshape(-1, 9).astype(np.float32),
        layers=layers,
        weights=weights,
        covers=stacked.view(np.uint8),
        colours=colours,
    )


def output_colours(
    batch_size: int, channels: int, matrices: NDArray[np.float32] | None, levels: Levels, bgr: bool
) -> NDArray[np.float32]:
    """Return `KernelInput.colours` for the `matrices` of `Effects.colour`."""
    colours = np.empty((batch_size, channels, 6), np.float32)
    colours[..., :4] = _SAME_COLOUR[np.arange(channels) % RGB]
    if matrices is not None and channels == RGB:
        colours[..., :4] = matrices
    elif matrices is not None:
        colours[..., :3] *= matrices[..., :1]
        colours[..., 3] = matrices[..., 1]
    colours[..., 4:] = np.transpose(levels)
    return colours[:, ::-1].copy() if bgr else colours


def _tiles(table: TileTable, source_sizes: NDArray[np.int64], channels: int) -> NDArray[np.int64]:
    corners = table.parts[:, :2]
    part_sizes = np.minimum(table.parts[:, 2:], source_sizes) - corners
    row_bytes = source_sizes[:, 0] * channels
    starts = corners[:, 1] * row_bytes + corners[:, 0] * channels
    # The kernel reads by address, so a tile with nothing to read must own no pixel.
    rects = table.rects * (part_sizes > 0).all(axis=1, keepdims=True)
    edges = table.edges.reshape(len(rects), -1)
    return np.column_stack([starts, row_bytes, part_sizes, table.blocks, rects, edges])


def _layers(plan: Plan, covered: list[int]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return `KernelInput.layers` and `weights`, given the samples that have a cover."""
    cover_of_sample = np.full(plan.batch_size, -1)
    cover_of_sample[covered] = np.arange(len(covered))
    is_pasted = plan.roles == PASTED
    covers = np.where(is_pasted, cover_of_sample[plan.samples], -1)
    covers[plan.roles == MIXED] = -2

    # Each role has a layer of its own, and roles ascend in the order in which they are laid on.
    roles, depths = np.unique(plan.roles, return_inverse=True)
    layers = np.zeros((plan.batch_size, len(roles), 7), np.int32)
    layers[plan.samples, depths] = np.column_stack(
        [plan.first_tiles[:-1], plan.first_tiles[1:], plan.frames, covers]
    )
    weights = np.zeros((plan.batch_size, len(roles)), np.float32)
    shares = np.where(plan.roles == MIXED, plan.weights, 1)
    weights[plan.samples, depths] = np.where(is_pasted & (covers < 0), 0, shares)
    return layers, weights
