"""Unlabelled regions: where the labels do not say that a class is absent, so it is no background."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import geometry
from .columns import Ragged, Rows, concat, ranges
from .geometry import Polygons
from .index import NOMINAL_SIDE, Index, Objects

EVERY_CLASS = -1  # in place of a class id


class Unlabelled(NamedTuple):
    """The unlabelled regions of n samples, in their pixels: whole samples, and Q polygons."""

    everywhere: NDArray[np.bool_]  # (n, classes) those that are unlabelled in the whole sample
    polygons: Polygons
    samples: NDArray[np.int64]  # (Q,) which of the n each polygon lies in
    labels: NDArray[np.int64]  # (Q,) the class that is unlabelled in it, or `EVERY_CLASS`


def unlabelled_regions(index: Index, rows: Rows, sizes: NDArray[Any], crowds: bool = True) -> Unlabelled:
    """Return the regions of the (n,) `rows`, whose images have these (n, 2) widths and heights.

    Args:
        crowds: Whether the box of a crowd that is not trained on is a region of its class.
    """
    scales = (
        sizes if index.unmeasured is None else np.where(index.unmeasured[rows, None], NOMINAL_SIDE, sizes)
    )
    shapes = unlabelled_shapes(index, rows)
    polygons = shapes.values
    samples = shapes.owners
    labels = np.full(len(samples), EVERY_CLASS)
    if crowds and index.crowd_regions is not None:
        starts = index.objects.offsets[rows]
        counts = index.objects.offsets[rows + 1] - starts
        positions = ranges(starts, counts)
        is_crowd = index.crowd_regions[positions]
        boxes = index.objects.values.boxes[positions[is_crowd]]
        polygons = concat([polygons, geometry.quads_as_polygons(geometry.box_corners(boxes))])
        samples = np.concatenate([samples, np.repeat(np.arange(len(rows)), counts)[is_crowd]])
        labels = np.concatenate([labels, index.objects.values.labels[positions[is_crowd]]])
    points = polygons.values * np.repeat(scales[samples], polygons.counts, axis=0).astype(np.float64)
    return Unlabelled(unlabelled_classes(index, rows), polygons.holding(points), samples, labels)


def unlabelled_classes(index: Index, rows: Rows) -> NDArray[np.bool_]:
    """Return (n, classes) which classes are unlabelled in the whole of each of these samples."""
    if index.tiling is not None and index.whole_rows is not None:
        return unlabelled_classes(index.tiling.whole, index.whole_rows[rows])
    class_count = len(index.schema.names)
    if index.unlabelled_classes is None:
        return np.zeros((len(rows), class_count), bool)
    return np.unpackbits(index.unlabelled_classes[rows], axis=1, count=class_count).view(bool)


def with_unlabelled_classes(index: Index, is_unlabelled: NDArray[np.bool_]) -> Index:
    """Return an index of whole images, with (n, classes) those that are unlabelled in each."""
    bits = np.packbits(is_unlabelled, axis=1) if is_unlabelled.any() else None
    return index.replace(unlabelled_classes=bits)


def unlabelled_shapes(index: Index, rows: Rows) -> Ragged[Polygons]:
    """Return the polygons of each of these samples in which no class is labelled, as fractions of it."""
    if index.tiling is not None and index.tiling.whole.unlabelled_shapes is not None:
        return _cut_to_tiles(index, rows)
    if index.unlabelled_shapes is None:
        no_polygons = Ragged(np.zeros((0, 2), np.float32), np.zeros(1, np.int64))
        return Ragged(no_polygons, np.zeros(len(rows) + 1, np.int64))
    return index.unlabelled_shapes.take(rows)


def with_unlabelled_shapes(index: Index, polygons: Polygons, images: Rows) -> Index:
    """Return an index of whole images with Q more polygons, each on one of the (Q,) `images`."""
    if not len(polygons):
        return index
    present = unlabelled_shapes(index, np.arange(len(index)))
    owners = np.concatenate([present.owners, images])
    order = np.argsort(owners, kind="stable")
    values = concat([present.values, polygons]).take(order)
    return index.replace(unlabelled_shapes=Ragged.grouped(values, owners[order], len(index)))


def as_unlabelled(index: Index, is_region: NDArray[np.bool_]) -> Index:
    """Return `index` with those of its (N,) objects where `is_region` is true turned into unlabelled shapes."""
    polygons, owners = _polygons_of(index.objects.values.take(is_region))
    index = with_unlabelled_shapes(index, polygons, index.objects.owners[is_region][owners])
    return index.replace(objects=index.objects.filter(~is_region))


def _polygons_of(objects: Objects) -> tuple[Polygons, Rows]:
    """Return the outlines of N objects, or else their boxes, and the object that each polygon belongs to."""
    corners = geometry.box_corners(objects.boxes) if objects.corners is None else objects.corners
    if objects.outlines is None:
        return geometry.quads_as_polygons(corners), np.arange(len(objects))
    bare = np.flatnonzero(objects.outlines.counts == 0)
    polygons = concat([objects.outlines.values.points, geometry.quads_as_polygons(corners[bare])])
    return polygons, np.concatenate([objects.outlines.owners, bare])


def _cut_to_tiles(index: Index, rows: Rows) -> Ragged[Polygons]:
    assert index.tiling is not None and index.whole_rows is not None and index.regions is not None
    whole = index.tiling.whole
    assert whole.sizes is not None
    shapes = unlabelled_shapes(whole, index.whole_rows[rows])
    tiles = rows[shapes.owners]
    origins = index.regions[tiles, :2]
    tile_sizes = index.regions[tiles, 2:] - origins
    matrices = geometry.scale_and_shift(
        whole.sizes[index.whole_rows[tiles]] / tile_sizes, -origins / tile_sizes
    )
    planes = geometry.half_planes(matrices, np.tile([0, 0, 1, 1], (len(tiles), 1)))
    pieces = geometry.move_polygons(geometry.clip_polygons(shapes.values, planes), matrices)
    return shapes.holding(pieces).filter(geometry.polygon_areas(pieces) > 0)
