"""Points, boxes and polygons under 3x3 matrices, many at a time. Pixel k spans [k, k + 1)."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .columns import Ragged, to_offsets

Coordinates = NDArray[Any]  # float32 from an index, float64 once moved, or whole pixels
Polygons = Ragged[Coordinates]  # each row is a closed ring of (x, y) points

MAX_COORDINATE = 1e9  # readers clip coordinates to this, so that they stay finite as float32
TOLERANCE = 1e-2  # pixels; a point this little outside a shape counts as inside
_ON_EDGE = 1e-6  # a point this near a tile's edge was put there by clipping
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])

# For each row of a matrix, the effect across the whole image below which an entry is only float32's noise.
_NOISE = np.array([[2e-3], [2e-3], [1e-5]])


def scale_and_shift(scale: Coordinates, shift: Coordinates | float = 0.0) -> NDArray[np.float64]:
    """Return the (N, 3, 3) matrices of `point * scale + shift`, from (N, 2) arrays."""
    matrices = np.zeros((len(scale), 3, 3))
    matrices[:, 0, 0] = scale[:, 0]
    matrices[:, 1, 1] = scale[:, 1]
    matrices[:, :2, 2] = shift
    matrices[:, 2, 2] = 1
    return matrices


def move_points(points: Coordinates, matrices: NDArray[np.floating]) -> Coordinates:
    """Return `points` (N, K, 2), with row i moved by `matrices[i]` (N, 3, 3)."""
    # For many points, about twice as fast as a stack of tiny matrix products.
    x, y = np.ascontiguousarray(points.T)  # (K, N) each
    entries = matrices.transpose(1, 2, 0)  # (3, 3, N)
    across, down, depth = [a * x + b * y + c for a, b, c in entries]
    depth = np.where(depth > 1e-9, depth, 1e-9)  # beyond the horizon is far away
    return np.stack([(across / depth).T, (down / depth).T], axis=2)


def move_polygons(polygons: Polygons, matrices: NDArray[np.floating]) -> Polygons:
    """Return `polygons`, with row i moved by `matrices[i]`."""
    moved = move_points(polygons.values[:, None], matrices[polygons.owners])  # (P, 1, 2)
    return polygons.holding(moved[:, 0])


def box_corners(boxes: Coordinates) -> Coordinates:
    """Return the (N, 4, 2) corners of xyxy `boxes`, clockwise on screen from the top left."""
    return boxes[:, _CORNERS]


def enclosing_boxes(points: Coordinates) -> Coordinates:
    """Return the (N, 4) xyxy boxes around (N, K, 2) points."""
    return np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)


def move_upright(boxes: Coordinates, matrices: NDArray[np.floating]) -> Coordinates:
    """Return xyxy `boxes` moved by `matrices` that keep sides parallel to the axes."""
    corners = move_points(boxes.reshape(-1, 2, 2), matrices)
    first = corners[:, 0]
    second = corners[:, 1]
    # Mirroring or a quarter turn changes which of the two corners is the top left one.
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=1)


def intersect(a: Coordinates, b: Coordinates) -> Coordinates:
    """Return the overlap of xyxy boxes; it has no area where there is none."""
    low = np.maximum(a[..., :2], b[..., :2])
    high = np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([low, np.maximum(low, high)], axis=-1)


def box_areas(boxes: Coordinates) -> Coordinates:
    """Return the areas of xyxy `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def quads_as_polygons(corners: Coordinates) -> Polygons:
    """Return (N, 4, 2) `corners` as polygons."""
    return Ragged(corners.reshape(-1, 2), np.arange(len(corners) + 1) * 4)


def extents(polygons: Polygons) -> Coordinates:
    """Return the xyxy box around each polygon; zeros for an empty one."""
    boxes = np.zeros((len(polygons), 4), polygons.values.dtype)
    filled = polygons.counts > 0
    starts = polygons.offsets[:-1][filled]
    boxes[filled, :2] = np.minimum.reduceat(polygons.values, starts)
    boxes[filled, 2:] = np.maximum.reduceat(polygons.values, starts)
    return boxes


def successors(polygons: Polygons) -> NDArray[np.int64]:
    """Return the position of the next point around its ring, for every point."""
    following = np.arange(1, len(polygons.values) + 1)
    filled = polygons.counts > 0
    first_points = polygons.offsets[:-1][filled]
    last_points = polygons.offsets[1:][filled] - 1
    following[last_points] = first_points
    return following


def _edge_products(points: Coordinates, polygons: Polygons) -> Coordinates:
    """Return twice the signed area between the origin and each edge, given the (P, 2) `points` of `polygons`."""
    following = points[successors(polygons)]
    return points[:, 0] * following[:, 1] - points[:, 1] * following[:, 0]


def polygon_areas(polygons: Polygons) -> NDArray[np.float64]:
    """Return the area of each polygon."""
    products = _edge_products(polygons.values.astype(np.float64, copy=False), polygons)
    return np.abs(np.bincount(polygons.owners, products, len(polygons))) / 2


def is_flat(polygons: Polygons) -> NDArray[np.bool_]:
    """Return which polygons lie on one line. Unlike an area of zero, this is not true of a bow tie."""
    owners = polygons.owners
    from_first_point = polygons.values - polygons.values[polygons.offsets[owners]]
    products = _edge_products(from_first_point, polygons)
    swept = np.bincount(owners, np.abs(products), len(polygons))
    return swept <= 1e-5 * box_areas(extents(polygons))


def half_planes(matrices: NDArray[np.floating], boxes: Coordinates) -> Coordinates:
    """Return (N, 4, 3) rows `a, b, c`: `a x + b y + c >= 0` on all four where the moved point is in its box.

    The test is linear in the unmoved point, so it also holds under perspective, past the horizon too.
    """
    axes = matrices[:, :2]
    depth = matrices[:, 2:]
    left_and_top = axes - boxes[:, :2, None] * depth
    right_and_bottom = boxes[:, 2:, None] * depth - axes
    return np.concatenate([left_and_top, right_and_bottom], axis=1)


def clip_polygons(polygons: Polygons, planes: NDArray[np.floating]) -> Polygons:
    """Return the part of each polygon inside all of its `planes` (N, M, 3), by Sutherland and Hodgman.

    A concave polygon that falls apart stays one ring, joined along the cut by bridges of no width.
    """
    for plane in planes.transpose(1, 0, 2):
        polygons = _clip_by_plane(polygons, plane)
    return polygons


def _clip_by_plane(polygons: Polygons, plane: NDArray[np.floating]) -> Polygons:
    """Return the part of each polygon inside its own half plane, of (N, 3)."""
    points = polygons.values
    lines = np.repeat(plane, polygons.counts, axis=0)
    distances = points[:, 0] * lines[:, 0] + points[:, 1] * lines[:, 1] + lines[:, 2]
    inside = distances >= 0
    if inside.all():
        return polygons

    # Each point gives itself if it is inside, and then the crossing if its edge to the next point has one.
    following = successors(polygons)
    crosses = inside != inside[following]
    slots = to_offsets(inside.view(np.int8) + crosses.view(np.int8))
    clipped = np.empty((slots[-1], 2))
    clipped[slots[:-1][inside]] = points[inside]

    starts = np.flatnonzero(crosses)
    ends = following[starts]
    along = distances[starts] / (distances[starts] - distances[ends])
    crossings = points[starts] + along[:, None] * (points[ends] - points[starts])
    clipped[slots[starts + 1] - 1] = crossings
    return Ragged(clipped, slots[polygons.offsets])


def lies_on_polygon(whole: Polygons, clipped: Polygons, planes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which points of the `clipped` polygons belong to the `whole` ones.

    Clipping joins the pieces of a polygon along the tile's edges, and such a bridge may round a corner of the
    tile that the polygon does not cover.
    """
    points = clipped.values
    point_counts = clipped.counts
    edges_touched = np.zeros(len(points), np.int8)
    for plane in planes.transpose(1, 2, 0):
        a, b, c = np.repeat(plane, point_counts, axis=1)
        edges_touched += np.abs(a * points[:, 0] + b * points[:, 1] + c) < _ON_EDGE

    owners = clipped.owners
    is_on_polygon = np.ones(len(points), bool)
    for corner in np.flatnonzero(edges_touched > 1).tolist():
        polygon = whole[owners[corner]].astype(np.float32)
        depth = cv2.pointPolygonTest(polygon, points[corner].tolist(), measureDist=True)
        is_on_polygon[corner] = depth > -TOLERANCE
    return is_on_polygon


def without_noise(matrices: NDArray[np.floating], size: tuple[int, int]) -> NDArray[np.float64]:
    """Return (..., 3, 3) `matrices` for an image of this width and height, with 0 for what is only noise.

    That noise would make a plain crop or resize look like a slight rotation or perspective.
    """
    width, height = size
    is_noise = np.abs(matrices * (width, height, 1)) < _NOISE
    return np.where(is_noise, 0.0, matrices)
