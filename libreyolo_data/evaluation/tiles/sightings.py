"""What the tiles of one image saw, in pixels of that image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...reading.masks import decode_rle
from ...structures.columns import Table, concat
from ...structures.outlines import Patch
from ..records import Detections, Rle, to_xyxy

# How far a detector may be off, where it puts the side of a box on the edge of its tile.
_LEAST_SLACK = 2.0  # pixels
_SLACK_OF_TILE = 0.005
_SLACK_OF_BOX = 0.04


@dataclass(frozen=True, eq=False)
class Sightings(Table):
    """N predictions, each of one tile. An object that several tiles show has several."""

    labels: NDArray[np.int64]  # (N,)
    scores: NDArray[np.float64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4) xyxy
    tiles: NDArray[np.int64]  # (N,) counted from 0 within the image
    regions: NDArray[np.float64]  # (N, 4) xyxy of that tile
    slacks: NDArray[np.float64]  # (N, 2) pixels across and down, within which it counts as reaching a seam
    is_cut: NDArray[np.bool_]  # (N,) it reaches an edge of its tile that is not the image's
    corners: NDArray[np.float64] | None  # (N, 4, 2)
    keypoints: NDArray[np.float32] | None  # (N, K, 3)
    patches: NDArray[np.object_] | None  # (N,) a `Patch` each
    tolerance: float  # pixels by which two sightings of one object may well differ


def sightings_of(parts: Sequence[Detections], regions: NDArray[np.integer], size: Sequence[int]) -> Sightings:
    """Return the predictions of some tiles, none of them empty, in pixels of their image.

    Args:
        parts: Each in pixels of its own tile.
        regions: (T, 4) xyxy of the tiles.
        size: The width and height of the image.
    """
    found = concat(parts)
    tiles = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
    own_regions = regions.astype(np.float64).take(tiles, axis=0)
    origins = own_regions[:, :2]
    boxes = to_xyxy(found.boxes) + np.tile(origins, 2)

    tolerance = max(_LEAST_SLACK, _SLACK_OF_TILE * float((regions[:, 2:] - regions[:, :2]).max()))
    slacks = tolerance + _SLACK_OF_BOX * found.boxes[:, 2:]
    is_cut_before = (boxes[:, :2] <= origins + slacks) & (origins > 0)
    is_cut_after = (boxes[:, 2:] >= own_regions[:, 2:] - slacks) & (own_regions[:, 2:] < size)
    is_cut = is_cut_before | is_cut_after

    keypoints = None
    if found.keypoints is not None:
        keypoints = found.keypoints.copy()
        keypoints[..., :2] += origins[:, None]
    patches = None
    if found.masks is not None:
        placed = map(_placed, found.masks, origins.astype(np.int64).tolist())
        patches = np.fromiter(placed, object, len(tiles))
    return Sightings(
        labels=found.labels,
        scores=found.scores,
        boxes=boxes,
        tiles=tiles,
        regions=own_regions,
        slacks=slacks,
        is_cut=is_cut[:, 0] | is_cut[:, 1],
        corners=None if found.corners is None else found.corners + origins[:, None],
        keypoints=keypoints,
        patches=patches,
        tolerance=tolerance,
    )


def _placed(mask: Rle, origin: list[int]) -> Patch:
    """Return a tile's mask as a patch of the whole image, given the tile's top left corner."""
    x, y = origin
    patch = decode_rle(mask["counts"].decode(), height=mask["size"][0])
    rows, columns = patch.place
    place = (slice(rows.start + y, rows.stop + y), slice(columns.start + x, columns.stop + x))
    return Patch(place, patch.pixels.copy())
