"""Which sightings of different tiles may be one object.

Two are compared only within their window: the part of the image that both tiles show. So a piece agrees fully with
the object that it was cut from, and little with a neighbour that overlaps it. Between tiles that only meet, the
window is the seam itself.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...structures import geometry
from ...structures.neighbours import Boxes, Rows, touching
from ...structures.outlines import Patch
from ...structures.rectangles import fit_rectangles
from .sightings import Sightings

_LEAST_AGREEMENT = 0.4
_LEAST_NESTED_IOU = 0.2
_WEIGHT_OF_NESTING = 0.5  # so that nesting counts only where no sighting agrees well
_WEIGHT_OF_BOXES = 0.6  # beside masks, which say more
_COST_OF_GAP = 0.1  # of stopping short of the window by all of the slack
_HAIR = 0.05  # pixels; gives a seam an area
_NEIGHBOURING_PIXELS = np.ones((3, 3), np.uint8)


def likely_pairs(seen: Sightings) -> tuple[Rows, Rows, NDArray[np.float64]]:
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


def _candidates(seen: Sightings) -> tuple[Rows, Rows]:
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


def _gaps(seen: Sightings, rows: Rows, windows: Boxes) -> NDArray[np.float64]:
    """Return (P,) how far each sighting stops short of its window, as a share of its slack."""
    boxes = seen.boxes.take(rows, axis=0)
    distances = np.maximum(windows[:, :2] - boxes[:, 2:], boxes[:, :2] - windows[:, 2:])
    across, down = (distances / seen.slacks.take(rows, axis=0)).T
    return np.maximum(np.maximum(across, down), 0)


def _clamped(boxes: Boxes, windows: Boxes) -> Boxes:
    """Return the part of each box in its window. Of a box beside it, that is a stretch of the window's edge."""
    return boxes.clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))


def _turned_parts(
    seen: Sightings, first: Rows, second: Rows, windows: Boxes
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


def _turned_part(seen: Sightings, rows: Rows, windows: Boxes, angles: NDArray[np.float64]) -> Boxes:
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
