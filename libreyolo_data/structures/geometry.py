"""Points, boxes and polygons under 3x3 matrices, many at a time. Pixel k spans [k, k + 1)."""

import numpy as np

from .columns import Ragged, to_offsets

Polygons = Ragged[np.ndarray]  # each row is a closed ring of (x, y) points

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def scale_and_shift(scale: np.ndarray, shift: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the (N, 3, 3) matrices of `point * scale + shift`, from (N, 2) arrays."""
    matrices = np.zeros((len(scale), 3, 3))
    matrices[:, 0, 0], matrices[:, 1, 1] = scale.T
    matrices[:, :2, 2] = shift
    matrices[:, 2, 2] = 1
    return matrices


def move_points(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return `points` (N, K, 2), with row i moved by `matrices[i]` (N, 3, 3)."""
    # For many points, about twice as fast as a stack of tiny matrix products.
    x, y = np.ascontiguousarray(points.T)
    across, down, depth = (a * x + b * y + c for a, b, c in matrices.transpose(1, 2, 0))
    depth = np.where(depth > 1e-9, depth, 1e-9)  # beyond the horizon is far away
    return np.stack([(across / depth).T, (down / depth).T], axis=2)


def move_polygons(polygons: Polygons, matrices: np.ndarray) -> Polygons:
    """Return `polygons`, with row i moved by `matrices[i]`."""
    return polygons.holding(move_points(polygons.values[:, None], matrices[polygons.owners])[:, 0])


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 2) corners of xyxy `boxes`, clockwise on screen from the top left."""
    return boxes[:, _CORNERS]


def move_upright(boxes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return xyxy `boxes` moved by `matrices` that keep sides parallel to the axes."""
    a, b = move_points(boxes.reshape(-1, 2, 2), matrices).transpose(1, 0, 2)
    return np.concatenate([np.minimum(a, b), np.maximum(a, b)], axis=1)


def intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the overlap of xyxy boxes; it has no area where there is none."""
    low = np.maximum(a[..., :2], b[..., :2])
    return np.concatenate([low, np.maximum(low, np.minimum(a[..., 2:], b[..., 2:]))], axis=-1)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas of xyxy `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def quads_as_polygons(corners: np.ndarray) -> Polygons:
    """Return (N, 4, 2) `corners` as polygons."""
    return Ragged(corners.reshape(-1, 2), np.arange(len(corners) + 1) * 4)


def extents(polygons: Polygons) -> np.ndarray:
    """Return the xyxy box around each polygon; zeros for an empty one."""
    boxes = np.zeros((len(polygons), 4), polygons.values.dtype)
    filled = polygons.counts > 0
    starts = polygons.offsets[:-1][filled]
    boxes[filled, :2] = np.minimum.reduceat(polygons.values, starts)
    boxes[filled, 2:] = np.maximum.reduceat(polygons.values, starts)
    return boxes


def successors(polygons: Polygons) -> np.ndarray:
    """Return the position of the next point around its ring, for every point."""
    following = np.arange(1, len(polygons.values) + 1)
    filled = polygons.counts > 0
    following[polygons.offsets[1:][filled] - 1] = polygons.offsets[:-1][filled]
    return following


def polygon_areas(polygons: Polygons) -> np.ndarray:
    """Return the area of each polygon."""
    here = polygons.values.astype(np.float64, copy=False)
    there = here[successors(polygons)]
    crossed = here[:, 0] * there[:, 1] - here[:, 1] * there[:, 0]
    return np.abs(np.bincount(polygons.owners, crossed, len(polygons))) / 2


def is_flat(polygons: Polygons) -> np.ndarray:
    """Return which polygons lie on one line. Unlike an area of zero, this is not true of a bow tie."""
    here = polygons.values - polygons.values[polygons.offsets[polygons.owners]]
    there = here[successors(polygons)]
    swept = np.bincount(
        polygons.owners, np.abs(here[:, 0] * there[:, 1] - here[:, 1] * there[:, 0]), len(polygons)
    )
    return swept <= 1e-5 * box_areas(extents(polygons))


def half_planes(matrices: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (N, 4, 3) rows `a, b, c`: `a x + b y + c >= 0` on all four where the moved point is in its box.

    The test is linear in the unmoved point, so it also holds under perspective, past the horizon too.
    """
    axes, depth = matrices[:, :2], matrices[:, 2:]
    return np.concatenate([axes - boxes[:, :2, None] * depth, boxes[:, 2:, None] * depth - axes], axis=1)


def clip_polygons(polygons: Polygons, planes: np.ndarray) -> Polygons:
    """Return the part of each polygon inside all of its `planes` (N, M, 3), by Sutherland and Hodgman.

    A concave polygon that falls apart stays one ring, joined along the cut by bridges of no width.
    """
    for plane in planes.transpose(1, 0, 2):
        points, line = polygons.values, np.repeat(plane, polygons.counts, axis=0)
        distance = points[:, 0] * line[:, 0] + points[:, 1] * line[:, 1] + line[:, 2]
        inside = distance >= 0
        if inside.all():
            continue
        following = successors(polygons)
        crosses = inside != inside[following]
        slots = to_offsets(inside.view(np.int8) + crosses.view(np.int8))
        clipped = np.empty((slots[-1], 2))
        clipped[slots[:-1][inside]] = points[inside]
        a = np.flatnonzero(crosses)
        b = following[a]
        along = distance[a] / (distance[a] - distance[b])
        clipped[slots[a + 1] - 1] = points[a] + along[:, None] * (points[b] - points[a])
        polygons = Ragged(clipped, slots[polygons.offsets])
    return polygons
