"""Objects' outlines, and how they turn into pixels and back."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .columns import Ragged, Table, concat, ranges, to_offsets
from .geometry import Coordinates, Polygons, box_corners, extents, quads_as_polygons, successors

MAX_REACH = 10  # in image sizes; drawing a polygon takes memory in proportion to its length
_FINE = 5  # COCO draws outlines on a grid with this many steps to a pixel


@dataclass(frozen=True, eq=False)
class Rings(Table):
    """Closed polygons. An object is the union of its rings, less those that are holes."""

    points: Polygons
    holes: NDArray[np.bool_]  # (R,)


Outlines = Ragged[Rings]  # each row is one object


def single_rings(polygons: Polygons) -> Outlines:
    """Return one object per polygon."""
    rings = Rings(polygons, holes=np.zeros(len(polygons), bool))
    return Ragged(rings, np.arange(len(polygons) + 1))


def no_outlines(count: int) -> Outlines:
    """Return `count` objects without rings."""
    no_polygons = Ragged(np.zeros((0, 2), np.float32), np.zeros(1, np.int64))
    rings = Rings(no_polygons, holes=np.zeros(0, bool))
    return Ragged(rings, np.zeros(count + 1, np.int64))


def with_rectangles(outlines: Outlines, boxes: Coordinates, where: NDArray[np.bool_]) -> Outlines:
    """Return `outlines`, with the rectangle of its box for each object `where` is true."""
    return with_quads(outlines, box_corners(boxes[where]), where)


def with_quads(outlines: Outlines, corners: Coordinates, where: NDArray[np.bool_]) -> Outlines:
    """Return `outlines`, with the (M, 4, 2) `corners` for the M objects `where` is true."""
    if not where.any():
        return outlines
    quads = single_rings(quads_as_polygons(corners))
    rows = np.arange(len(outlines))
    rows[where] = len(outlines) + np.arange(len(corners))
    return concat([outlines, quads]).take(rows)


def all_points(outlines: Outlines) -> Polygons:
    """Return the points of all rings of each object as one row."""
    points = outlines.values.points
    return Ragged(points.values, points.offsets[outlines.offsets])


def with_points(outlines: Outlines, points: Polygons) -> Outlines:
    """Return the same objects, with other points in their rings."""
    return outlines.holding(Rings(points, outlines.values.holes))


def trace(mask: NDArray[np.uint8]) -> Rings:
    """Return rings along the edges of the set pixels of a 0/1 uint8 `mask`. Drawing them gives it back."""
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return no_outlines(0).values
    # OpenCV traces through the centres of border pixels. At twice the size, each rounds to a pixel's corner.
    cropped = mask[y : y + height, x : x + width]
    doubled = cv2.resize(cropped, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    corners = (np.concatenate(contours)[:, 0] + 1) // 2
    points = (corners + np.array([x, y])).astype(np.float32)
    polygons = Ragged(points, to_offsets([len(contour) for contour in contours]))
    differs_from_next = (points != points[successors(polygons)]).any(axis=1)
    has_parent = hierarchy[0, :, 3] >= 0
    return Rings(polygons.filter(differs_from_next), holes=has_parent)


@dataclass(frozen=True, eq=False)
class Patch:
    """An object's mask, within its own box."""

    place: tuple[slice, slice]  # rows and columns of the whole mask
    pixels: NDArray[np.bool_]  # (h, w)

    def traced(self) -> Rings:
        """Return rings along its edges, in pixels of the whole mask."""
        rows, columns = self.place
        rings = trace(self.pixels.view(np.uint8))
        points = rings.points.values + np.array([columns.start, rows.start], np.float32)
        return rings.replace(points=rings.points.holding(points))


def rasterise(
    outlines: Outlines, size: tuple[int, int], limits: NDArray[np.int64] | None = None
) -> list[Patch]:
    """Draw all objects at once, with the pixels that pycocotools would set.

    Those are the pixels whose centres are inside, to a fifth of a pixel. OpenCV's fill would add a rim.

    Args:
        outlines: In pixels.
        size: The width and height of the whole mask.
        limits: (N, 4) xyxy, the part of it in which each object is drawn; by default all.
    """
    polygons = outlines.values.points
    # Rounding undoes float32's error, so that the numbers of a COCO file come back.
    points = np.trunc(polygons.values.astype(np.float64).round(3) * _FINE + 0.5)
    grid = np.minimum(np.maximum(_next_centre(points), 0), size)
    if limits is not None:
        own = limits[all_points(outlines).owners]
        grid = grid.clip(own[:, :2], own[:, 2:])
    boxes = extents(all_points(outlines).holding(grid))
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    starts = to_offsets(widths * heights)

    # Each edge crosses the centre lines of some columns.
    following = successors(polygons)
    counts = np.abs(grid[following, 0] - grid[:, 0])
    columns = ranges(np.minimum(grid[:, 0], grid[following, 0]), counts)
    rows = _crossing_rows(points, points[following], counts, columns)

    # A crossing is a position in the patches laid end to end, each column by column.
    rings = np.repeat(polygons.owners, counts)
    objects = outlines.owners[rings]
    own_heights = heights[objects]
    rows = np.minimum(np.maximum(rows - boxes[:, 1][objects], 0), own_heights)
    origins = starts[:-1] - boxes[:, 0] * heights
    positions = origins[objects] + columns * own_heights + rows
    pixels = _fill(positions, rings, outlines.values.holes, starts[-1])
    return _cut_patches(pixels, boxes, starts)


def _cut_patches(
    pixels: NDArray[np.uint8], boxes: NDArray[np.int64], starts: NDArray[np.int64]
) -> list[Patch]:
    """Return a patch for each of (N, 4) xyxy `boxes`, whose `pixels` lie column by column from its start."""
    patches = []
    for (x1, y1, x2, y2), start, end in zip(boxes.tolist(), starts.tolist(), starts[1:].tolist()):
        by_column = pixels[start:end].reshape(x2 - x1, y2 - y1)
        by_row = cv2.transpose(by_column) if end > start else by_column.T
        patches.append(Patch((slice(y1, y2), slice(x1, x2)), by_row.view(bool)))
    return patches


def _next_centre(fine: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the first pixel whose centre lies past each whole coordinate of the fine grid."""
    return (fine.astype(np.int64) + _FINE // 2) // _FINE


def _crossing_rows(
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    counts: NDArray[np.int64],
    columns: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Return the first row below each place where an edge crosses the centre line of a column.

    COCO makes an edge a staircase on the fine grid, with a step for each unit along its longer axis. Of the two
    steps on either side of a centre line, the upper one counts. Only those two are worked out here.

    Args:
        starts: (E, 2) one end of each edge, on the fine grid.
        ends: (E, 2) the other end.
        counts: (E,) how many of `columns` each edge crosses.
        columns: (C,) in pixels.
    """
    dx, dy = (ends - starts).T
    is_steep = np.abs(dy) > np.abs(dx)
    along = np.where(is_steep, dy, dx)
    slopes = np.where(is_steep, dx, dy) / np.where(along == 0, 1, along)
    origins = np.where(along[:, None] < 0, ends, starts)

    x = np.repeat(origins[:, 0], counts)
    y = np.repeat(origins[:, 1], counts)
    slopes = np.repeat(slopes, counts)
    past_centre = columns * float(_FINE) + (_FINE + 1) // 2

    # A flat edge takes its steps to the right, so the upper one is the second if it rises.
    steps = past_centre - x - (slopes >= 0)
    fine_rows = y + slopes * steps + 0.5

    # A steep edge takes them downwards, so the upper one is the last before it crosses.
    steep = np.flatnonzero(np.repeat(is_steep, counts))
    x = x[steep]
    slopes = slopes[steep]
    past_centre = past_centre[steep]
    steps = np.rint((past_centre - 0.5 - x) / slopes)
    has_crossed = (x + slopes * steps + 0.5 >= past_centre) == (slopes > 0)
    fine_rows[steep] = y[steep] + steps - has_crossed
    return _next_centre(fine_rows)


def _fill(
    positions: NDArray[np.int64], rings: NDArray[np.int64], holes: NDArray[np.bool_], length: int
) -> NDArray[np.uint8]:
    """Return `length` pixels, set where parts outnumber holes. A ring's crossings lead in and out by turns."""
    offsets = rings * (length + 1)  # `rings` is ascending, so sorting keeps each crossing with its ring
    positions = np.sort(offsets + positions) - offsets
    steps = np.where(holes[rings], -1, 1)
    steps[1::2] *= -1  # every second crossing leads out
    order = np.argsort(positions, kind="stable")
    is_inside = np.concatenate([[False], np.cumsum(steps[order]) > 0])
    bounds = np.concatenate([[0], positions[order], [length]])
    return np.repeat(is_inside.view(np.uint8), bounds[1:] - bounds[:-1])
