"""Checks of polygons, keypoints and oriented boxes."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ...formats.labels.skeleton import mirror_by_name
from ...index_ops.hashes import sweep
from ...structures.geometry import Polygons, is_flat, polygon_areas, quads_as_polygons, successors
from ...structures.index import Objects
from ...structures.object_kinds import ORIENTED_BOXES
from ...structures.rectangles import fit_rectangles
from ..context import CheckContext
from ..findings import Finding, Severity
from ..registry import check, check_problems

_RINGS_AT_ONCE = 20_000
_CLEAR = 1e-7  # of the image: a crossing nearer than this to an end point is a touch

check_problems(
    "labels.unread",
    "Annotations that are not read",
    remedy="Nothing is needed for notes and the like. Export shapes that you want to train on as boxes or "
    "polygons, in the form that the format defines.",
)
check_problems(
    "labels.box_off_mask",
    "Boxes that do not fit their own segmentation",
    remedy="Export the boxes again from their masks, or redraw whichever of the two is wrong.",
)
check_problems(
    "labels.box_as_mask",
    "Label files whose boxes stand in for masks",
    remedy='Draw polygons for these objects, or train with `task="detect"`.',
)
check_problems(
    "keypoints.count",
    "Rows whose number of keypoints is not that of `kpt_shape`",
    remedy="Correct `kpt_shape` in the YAML, or give each row all its keypoints, with zeros for "
    "unlabelled ones.",
)
check_problems(
    "keypoints.visibility",
    "Objects with a visibility other than 0, 1 or 2",
    remedy="Write 0 for a point that is not labelled, 1 for a hidden one and 2 for a visible one.",
)
check_problems(
    "keypoints.outside",
    "Objects with a labelled keypoint outside the image",
    remedy="Move the points into the image, or give them the visibility 0.",
)


def _objects_with_ring(objects: Objects, test: Callable[[Polygons], NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have a ring that `test` marks. An oriented box is one ring."""
    if objects.corners is not None and objects.outlines is None:
        return test(quads_as_polygons(objects.corners))
    has_ring = np.zeros(len(objects), bool)
    if objects.outlines is not None:
        is_marked = test(objects.outlines.values.points)
        has_ring[objects.outlines.owners[is_marked]] = True
    return has_ring


@check(
    "polygons.degenerate",
    remedy="Draw these polygons again with three or more points that are not in one line, or delete them.",
)
def degenerate(context: CheckContext) -> Iterator[Finding]:
    what = "Objects with a polygon that has no area"
    for split in context.splits.values():
        has_flat_ring = _objects_with_ring(split.objects, is_flat)
        yield from context.object_findings(split, has_flat_ring, Severity.WARNING, what)


@check("polygons.self_crossing", remedy="Put the points in their order around the object, or draw it again.")
def self_crossing(context: CheckContext) -> Iterator[Finding]:
    what = "Objects whose outline crosses itself"
    for split in context.splits.values():
        has_crossing = _objects_with_ring(split.objects, _crossing_rings)
        yield from context.object_findings(split, has_crossing, Severity.WARNING, what)


def _crossing_rings(polygons: Polygons) -> NDArray[np.bool_]:
    """Return which rings cross themselves. They are taken in chunks, to bound the memory that this needs."""
    chunk_count = len(polygons) // _RINGS_AT_ONCE + 1
    chunks = np.array_split(np.arange(len(polygons)), chunk_count)
    return np.concatenate([_crosses_itself(polygons.take(chunk)) for chunk in chunks])


def _crosses_itself(polygons: Polygons) -> NDArray[np.bool_]:
    """Return which rings cross themselves. Only edges that overlap from left to right are compared."""
    # Each edge runs from a start to an end. Points are complex numbers, x + iy, so that products are short.
    starts = polygons.values.astype(np.float64) @ [1, 1j]
    ends = starts[successors(polygons)]
    rings = polygons.owners
    # The edges of a ring lie together already, so this sorting leaves `rings` as it is.
    order = np.lexsort((np.minimum(starts.real, ends.real), rings))
    starts = starts[order]
    ends = ends[order]
    lefts = np.minimum(starts.real, ends.real)
    rights = np.maximum(starts.real, ends.real)

    def may_cross(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (rings[first] == rings[second]) & (lefts[second] < rights[first])

    def separates(edges: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return where the line through an edge has the two ends of the other edge on opposite sides."""
        origins = starts[edges]
        turn = (ends[edges] - origins).conj()
        # These cross products are signed distances from the line, times the length of the edge.
        start_sides = (turn * (starts[others] - origins)).imag
        end_sides = (turn * (ends[others] - origins)).imag
        nearest = np.minimum(np.abs(start_sides), np.abs(end_sides))
        return (start_sides * end_sides < 0) & (nearest > _CLEAR * np.abs(turn))

    has_crossing = np.zeros(len(polygons), bool)
    for first, second in sweep(len(starts), may_cross):
        is_crossing = separates(first, second) & separates(second, first)
        has_crossing[rings[first[is_crossing]]] = True
    return has_crossing


@check(
    "obb.not_rectangle",
    decodes=True,
    remedy='Draw them again as rectangles, or train with `task="segment"` if they are outlines.',
)
def not_rectangle(context: CheckContext) -> Iterator[Finding]:
    what = "Oriented boxes that are far from rectangles"
    for split in context.with_kind(ORIENTED_BOXES):
        assert split.objects.corners is not None
        corners = split.objects.corners * split.image_sizes[:, None]  # right angles hold only in pixels
        areas = polygon_areas(quads_as_polygons(corners))
        rectangle_areas = fit_rectangles(corners)[:, 2:4].prod(axis=1)
        is_far = areas < context.settings.rectangle_fill * rectangle_areas - 1e-6
        yield from context.object_findings(split, is_far, Severity.WARNING, what)


@check(
    "keypoints.unlabelled",
    remedy="Label their keypoints if they show. As they are, these objects teach only their boxes.",
)
def unlabelled(context: CheckContext) -> Iterator[Finding]:
    what = "Objects with no labelled keypoint"
    for split in context.splits.values():
        if split.objects.keypoints is not None:
            visibilities = split.objects.keypoints[..., 2]
            yield from context.object_findings(split, visibilities.sum(axis=1) == 0, Severity.INFO, what)


@check(
    "keypoints.flip_idx",
    remedy="Give `flip_idx` in the YAML: for each keypoint, the index of the one that it becomes in "
    "a mirror.",
)
def flip_idx(context: CheckContext) -> Iterator[Finding]:
    first = next(iter(context.splits.values()), None)
    if first is None or first.index.schema.skeleton is None:
        return
    skeleton = first.index.schema.skeleton
    given = skeleton.flip_idx
    if given is None:
        yield context.finding(Severity.INFO, "There is no `flip_idx`, so images are never mirrored.")
        return
    mirrored_twice = [given[point] for point in given]
    if mirrored_twice != list(range(skeleton.count)):
        yield context.finding(Severity.ERROR, "Mirroring twice by `flip_idx` does not give the points back.")
        return
    by_name = mirror_by_name(skeleton.names or ())
    if by_name is not None and by_name != given:
        message = f"By the keypoints' names, `flip_idx` should be {list(by_name)}."
        yield context.finding(Severity.WARNING, message)
