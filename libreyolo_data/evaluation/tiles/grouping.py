"""What the tiles of one image saw, in pixels of that image, and which of those pieces make up each object.

Two are compared only within their window: the part of the image that both tiles show. So a piece agrees fully with
the object that it was cut from, and little with a neighbour that overlaps it. Between tiles that only meet, the
window is the seam itself.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...reading.masks import decode_rle
from ...structures import geometry
from ...structures.columns import Table, concat
from ...structures.neighbours import Boxes, Rows, touching
from ...structures.outlines import Patch
from ...structures.rectangles import fit_rectangles
from ..detections import Detections, Rle, to_xyxy

# How far a detector may be off, where it puts the side of a box on the edge of its tile.
_LEAST_SLACK = 2.0  # pixels
_SLACK_OF_TILE = 0.005
_SLACK_OF_BOX = 0.04

_LEAST_AGREEMENT = 0.4
_LEAST_NESTED_IOU = 0.2
_WEIGHT_OF_NESTING = 0.5  # so that nesting counts only where no detection agrees well
_WEIGHT_OF_BOXES = 0.6  # beside masks, which say more
_COST_OF_GAP = 0.1  # of stopping short of the window by all of the slack
_HAIR = 0.05  # pixels; gives a seam an area
_NEIGHBOURING_PIXELS = np.ones((3, 3), np.uint8)

_CLEAR_LEAD = 0.97  # A pair is beyond doubt if no rival has this share of its sureness.
_OUTWARDS = np.array([-1, -1, 1, 1])  # turns xyxy into numbers that all grow with the box


@dataclass(frozen=True, eq=False)
class TileDetections(Table):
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
    tolerance: float  # pixels by which two detections of one object may well differ


def tile_detections(
    parts: Sequence[Detections], regions: NDArray[np.integer], size: Sequence[int]
) -> TileDetections:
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
    return TileDetections(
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


def likely_pairs(seen: TileDetections) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """Return the rows of the pairs that agree, and how sure each pair is."""
    first, second = _candidates(seen)
    windows = geometry.intersect(seen.regions.take(first, axis=0), seen.regions.take(second, axis=0))
    gaps = np.maximum(_gaps(seen, first, windows), _gaps(seen, second, windows))
    is_corner = (windows[:, 2:] == windows[:, :2]).all(axis=1)
    at = np.flatnonzero((gaps <= 1) & ~is_corner)
    first = first[at]
    second = second[at]
    windows = windows[at]
    gaps = gaps[at]

    if seen.corners is None:
        shown = _clamped(seen.boxes.take(first, axis=0), windows)
        other_shown = _clamped(seen.boxes.take(second, axis=0), windows)
        weights = np.ones(len(first))
    else:
        shown, other_shown, weights = _turned_parts(seen, first, second, windows)
    margin = np.array([-1, -1, 1, 1]) * seen.tolerance / 2
    areas = geometry.box_areas(shown + margin)
    other_areas = geometry.box_areas(other_shown + margin)
    shared = geometry.box_areas(geometry.intersect(shown + margin, other_shown + margin))
    ious = shared / (areas + other_areas - shared)

    # A detector boxes what it sees, so the box of a round object's cap is narrower than that of the object.
    smaller = np.where(areas < other_areas, first, second)
    nesting = _WEIGHT_OF_NESTING * shared / np.minimum(areas, other_areas) * seen.is_cut[smaller]
    agreements = np.maximum(ious, nesting * (ious >= _LEAST_NESTED_IOU))
    if seen.patches is not None:
        of_masks = map(_mask_agreement, seen.patches[first], seen.patches[second], windows.astype(np.int64))
        agreements = np.maximum(np.fromiter(of_masks, np.float64), agreements * _WEIGHT_OF_BOXES)
    # The tip of an object has too little shape to compare, and may have no pixel in its mask.
    widths, heights = (seen.boxes[smaller, 2:] - seen.boxes[smaller, :2]).T
    is_tip = np.minimum(widths, heights) <= seen.tolerance
    agreements = np.maximum(agreements, nesting * is_tip)

    # Slivers agree with many things, so those pairs come first of which the window shows most.
    evidence = shared / (shared + seen.tolerance**2)
    sureness = agreements * weights * evidence * (1 - _COST_OF_GAP * gaps)
    likely = np.flatnonzero(agreements >= _LEAST_AGREEMENT)
    return first[likely], second[likely], sureness[likely]


def _candidates(seen: TileDetections) -> tuple[Rows, Rows]:
    """Return the pairs of one class that nearly touch, from two tiles that overlap or meet."""
    reaches = seen.boxes + np.hstack([-seen.slacks, seen.slacks])
    first, second = touching(reaches, seen.labels, reaches, seen.labels)
    is_across = seen.tiles[first] < seen.tiles[second]
    first = first[is_across]
    second = second[is_across]
    regions = seen.regions.take(first, axis=0)
    other_regions = seen.regions.take(second, axis=0)
    meet = ((regions[:, :2] <= other_regions[:, 2:]) & (other_regions[:, :2] <= regions[:, 2:])).all(axis=1)
    return first[meet], second[meet]


def _gaps(seen: TileDetections, rows: Rows, windows: Boxes) -> NDArray[np.float64]:
    """Return (P,) how far each detection stops short of its window, as a share of its slack."""
    boxes = seen.boxes.take(rows, axis=0)
    distances = np.maximum(windows[:, :2] - boxes[:, 2:], boxes[:, :2] - windows[:, 2:])
    across, down = (distances / seen.slacks.take(rows, axis=0)).T
    return np.maximum(np.maximum(across, down), 0)


def _clamped(boxes: Boxes, windows: Boxes) -> Boxes:
    """Return the part of each box in its window. Of a box beside it, that is a stretch of the window's edge."""
    return boxes.clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))


def _turned_parts(
    seen: TileDetections, first: Rows, second: Rows, windows: Boxes
) -> tuple[Boxes, Boxes, NDArray[np.float64]]:
    """Return the boxes around what the windows show of oriented boxes, along the axes of the longer of each pair.

    The third value is (P,) how alike their angles are. A piece may be shorter than it is wide, so a quarter turn
    makes no difference.
    """
    assert seen.corners is not None
    rows, places = np.unique(np.stack([first, second]), return_inverse=True)
    own, other = fit_rectangles(seen.corners[rows])[places.reshape(2, -1)]
    angles = np.where(own[:, 2] >= other[:, 2], own[:, 4], other[:, 4])
    likeness = 0.9 + 0.1 * np.cos(4 * (own[:, 4] - other[:, 4]))
    return _turned_part(seen, first, windows, angles), _turned_part(seen, second, windows, angles), likeness


def _turned_part(seen: TileDetections, rows: Rows, windows: Boxes, angles: NDArray[np.float64]) -> Boxes:
    assert seen.corners is not None
    quads = geometry.quads_as_polygons(seen.corners[rows])
    unmoved = np.broadcast_to(np.eye(3), (len(rows), 3, 3))

    def clipped(margins: NDArray[np.float64]) -> geometry.Polygons:
        widened = windows + np.hstack([-margins, margins])
        return geometry.clip_polygons(quads, geometry.half_planes(unmoved, widened))

    hairs = np.full((len(rows), 2), _HAIR)
    stops_short = clipped(hairs).counts == 0
    parts = clipped(np.where(stops_short[:, None], seen.slacks[rows], hairs))
    owners = parts.owners
    x, y = parts.values.clip(windows[owners, :2], windows[owners, 2:]).T
    cos = np.cos(angles)[owners]
    sin = np.sin(angles)[owners]
    boxes = geometry.extents(parts.holding(np.column_stack([x * cos + y * sin, y * cos - x * sin])))
    boxes[parts.counts == 0] = np.nan  # which agrees with nothing
    return boxes


def _mask_agreement(patch: Patch, other: Patch, window: NDArray[np.int64]) -> float:
    """Return the IoU of two masks within an xyxy window, each grown by a pixel."""
    low = window[[1, 0]]  # from here on, rows come before columns
    high = window[[3, 2]]
    is_seam = low == high
    starts = [[axis.start for axis in each.place] for each in (patch, other)]
    stops = [[axis.stop for axis in each.place] for each in (patch, other)]
    # A seam is looked at from two pixels to either side.
    low = np.maximum(low - 2 * is_seam, np.min(starts, axis=0) - 1)
    high = np.minimum(high + 2 * is_seam, np.max(stops, axis=0) + 1)
    if (high <= low).any():
        return 0.0

    grown = []
    for each, start, stop in zip((patch, other), starts, stops):
        top, left = np.clip(start, low, high) - low
        bottom, right = np.clip(stop, low, high) - low
        y, x = np.maximum(low - start, 0)
        pixels = np.zeros(high - low, np.uint8)
        pixels[top:bottom, left:right] = each.pixels[y : y + bottom - top, x : x + right - left]
        if is_seam.any():
            pixels = pixels.max(axis=is_seam.argmax(), keepdims=True)
        grown.append(cv2.dilate(pixels, _NEIGHBOURING_PIXELS) > 0)
    union = int(np.count_nonzero(grown[0] | grown[1]))
    return int(np.count_nonzero(grown[0] & grown[1])) / max(union, 1)


def leaders_of(seen: TileDetections) -> NDArray[np.int64]:
    """Return (N,) a row that stands for the object of each detection. No object has two detections of one tile."""
    first, second, sureness = likely_pairs(seen)
    rivals = _best_rivals(seen, first, second, sureness)
    # Pieces that look alike come last, when the groups around them can tell them apart.
    order = np.lexsort((-sureness, rivals >= _CLEAR_LEAD * sureness))

    groups = _Groups(seen)
    put_off = []
    for pair in zip(first[order].tolist(), second[order].tolist()):
        if groups.make_one_box(*pair):
            groups.join(*pair)
        else:
            put_off.append(pair)
    # The pieces of a round or slanted object end in different places, and so do those of a sloppy detector.
    for pair in put_off:
        groups.join(*pair)
    return np.array([groups.leader(row) for row in range(len(seen))])


def _best_rivals(
    seen: TileDetections, first: Rows, second: Rows, sureness: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (P,) the sureness of the best other pair that offers either detection a partner in the same tile."""
    rows = np.concatenate([first, second])
    partner_tiles = seen.tiles[np.concatenate([second, first])]
    _, contests = np.unique(rows * (seen.tiles.max() + 1) + partner_tiles, return_inverse=True)
    entries = np.tile(sureness, 2)
    order = np.lexsort((-entries, contests))
    _, starts, counts = np.unique(contests[order], return_index=True, return_counts=True)

    winners = order[starts]
    rivals = entries[winners][contests]
    rivals[winners] = 0
    is_contested = counts > 1
    rivals[winners[is_contested]] = entries[order[starts[is_contested] + 1]]
    return np.maximum(rivals[: len(first)], rivals[len(first) :])


class _Groups:
    """Tile detections in groups, each alone at first. What is known of a group is kept in the row of its leader."""

    def __init__(self, seen: TileDetections) -> None:
        self._leaders = list(range(len(seen)))
        bits = [1 << tile for tile in range(seen.tiles.max() + 1)]
        self._tile_sets = [bits[tile] for tile in seen.tiles.tolist()]

        # On each of its four sides, a group goes as far as `_reaches`, and some tile saw it end by `_limits`.
        reaches = seen.boxes * _OUTWARDS
        limits = reaches + np.tile(seen.slacks, 2)
        limits[limits >= seen.regions * _OUTWARDS] = np.inf  # It may go on in the next tile.
        if seen.corners is not None or seen.patches is not None:
            limits[:] = np.inf  # The box around a piece of such a shape does not show where the whole ends.
        self._reaches = reaches.tolist()
        self._limits = limits.tolist()

    def leader(self, row: int) -> int:
        leaders = self._leaders
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]  # shortens the way for next time
            row = leaders[row]
        return row

    def make_one_box(self, first: int, second: int) -> bool:
        """Return whether the group of neither detection goes on where the other's was seen to end."""
        first = self.leader(first)
        second = self.leader(second)
        reaches = self._reaches[first] + self._reaches[second]
        limits = self._limits[second] + self._limits[first]
        return all(map(operator.le, reaches, limits))

    def join(self, first: int, second: int) -> None:
        """Make one group of those of two detections, unless some tile has a detection in both."""
        first = self.leader(first)
        second = self.leader(second)
        if self._tile_sets[first] & self._tile_sets[second]:
            return
        self._leaders[second] = first
        self._tile_sets[first] |= self._tile_sets[second]
        self._reaches[first] = list(map(max, self._reaches[first], self._reaches[second]))
        self._limits[first] = list(map(min, self._limits[first], self._limits[second]))
