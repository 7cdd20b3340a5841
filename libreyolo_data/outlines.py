"""Objects' outlines, and how they turn into pixels and back."""

from dataclasses import dataclass

import cv2
import numpy as np

from .columns import Ragged, Table, concat, ranges, to_offsets
from .geometry import Polygons, box_corners, extents, quads_as_polygons, successors

MAX_REACH = 10  # in image sizes; drawing a polygon takes memory in proportion to its length


@dataclass(frozen=True, eq=False)
class Rings(Table):
    """Closed polygons. An object is the union of its rings, less those that are holes."""

    points: Polygons
    holes: np.ndarray  # (R,) bool


Outlines = Ragged[Rings]  # each row is one object


def single_rings(polygons: Polygons) -> Outlines:
    """Return one object per polygon."""
    return Ragged(Rings(polygons, np.zeros(len(polygons), bool)), np.arange(len(polygons) + 1))


def no_outlines(count: int) -> Outlines:
    """Return `count` objects without rings."""
    rings = Rings(Ragged(np.zeros((0, 2), np.float32), np.zeros(1, np.int64)), np.zeros(0, bool))
    return Ragged(rings, np.zeros(count + 1, np.int64))


def or_rectangles(outlines: Outlines, boxes: np.ndarray, where: np.ndarray) -> Outlines:
    """Return `outlines`, with the rectangle of its box for each object `where` is true."""
    return with_quads(outlines, box_corners(boxes[where]), where)


def with_quads(outlines: Outlines, corners: np.ndarray, where: np.ndarray) -> Outlines:
    """Return `outlines`, with the (M, 4, 2) `corners` for the M objects `where` is true."""
    if not where.any():
        return outlines
    rows = np.arange(len(outlines))
    rows[where] = len(outlines) + np.arange(len(corners))
    return concat([outlines, single_rings(quads_as_polygons(corners))]).take(rows)


def all_points(outlines: Outlines) -> Polygons:
    """Return the points of all rings of each object as one row."""
    points = outlines.values.points
    return Ragged(points.values, points.offsets[outlines.offsets])


def with_points(outlines: Outlines, points: Polygons) -> Outlines:
    """Return the same objects, with other points in their rings."""
    return outlines.holding(Rings(points, outlines.values.holes))


def trace(mask: np.ndarray) -> Rings:
    """Return rings along the edges of the set pixels of a 0/1 uint8 `mask`. Drawing them gives it back."""
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return no_outlines(0).values
    # OpenCV traces through the centres of border pixels. At twice the size, each rounds to a pixel's corner.
    doubled = cv2.resize(
        mask[y : y + height, x : x + width], None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST
    )
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    points = ((np.concatenate(contours)[:, 0] + 1) // 2 + (x, y)).astype(np.float32)
    polygons = Ragged(points, to_offsets([len(contour) for contour in contours]))
    return Rings(polygons.filter((points != points[successors(polygons)]).any(axis=1)), tree[0, :, 3] >= 0)


@dataclass(frozen=True, eq=False)
class Patch:
    """An object's mask, within its own box."""

    place: tuple[slice, slice]  # rows and columns of the whole mask
    pixels: np.ndarray  # bool

    def traced(self) -> Rings:
        """Return rings along its edges, in pixels of the whole mask."""
        rings, corner = trace(self.pixels.view(np.uint8)), (self.place[1].start, self.place[0].start)
        return rings.replace(points=rings.points.holding(rings.points.values + np.array(corner, np.float32)))


def rasterise(outlines: Outlines, size: tuple[int, int]) -> list[Patch]:
    """Draw all objects at once. A pixel is set if its centre is inside; OpenCV's fill would add a rim."""
    polygons, owners = outlines.values.points, outlines.owners
    grid = np.clip(np.ceil(polygons.values - 0.5), 0, size).astype(np.int64)
    boxes = extents(all_points(outlines).holding(grid))
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    starts = to_offsets(widths * heights)

    # Each edge crosses the centre lines of some rows. A crossing is a position in the patches laid end to end.
    following = successors(polygons)
    first, last = grid[:, 1], grid[following, 1]
    counts = np.abs(last - first)
    edges, rows = np.repeat(np.arange(len(grid)), counts), ranges(np.minimum(first, last), counts)
    (x, y), (dx, dy) = polygons.values.T, (polygons.values[following] - polygons.values).T
    crossings = x[edges] + (rows + 0.5 - y[edges]) * (dx / np.where(dy == 0, 1, dy))[edges]
    rings = polygons.owners[edges]
    objects = owners[rings]
    left = boxes[objects, 0]
    columns = np.clip(np.ceil(crossings - 0.5).astype(np.int64) - left, 0, widths[objects])
    positions = starts[objects] + (rows - boxes[objects, 1]) * widths[objects] + columns

    # Within a ring, crossings lead in and out by turns. A pixel is set where parts outnumber holes.
    rings, positions = np.divmod(np.sort(rings * (starts[-1] + 1) + positions), starts[-1] + 1)
    steps = np.where((np.arange(len(rings)) % 2 == 1) == outlines.values.holes[rings], 1, -1)
    order = np.argsort(positions, kind="stable")
    is_inside = np.concatenate([[False], np.cumsum(steps[order]) > 0])
    pixels = np.repeat(is_inside, np.diff(positions[order], prepend=0, append=starts[-1]))
    return [
        Patch((slice(y1, y2), slice(x1, x2)), pixels[start:end].reshape(y2 - y1, x2 - x1))
        for (x1, y1, x2, y2), start, end in zip(boxes.tolist(), starts.tolist(), starts[1:].tolist())
    ]
