"""Unlabelled regions moved by a plan, and laid out as the edges that `Batch.labelled_at` counts.

A layer is the polygons of one tile that have the same classes. A point lies in a layer if the weights of the edges to
its left add up to more than 0. What hides a layer, such as a labelled object, is a polygon of a large negative weight.
"""

import numpy as np
from numpy.typing import NDArray

from ..augment.picks import CUT
from ..augment.plan import Plan
from ..structures import geometry
from ..structures.columns import concat, ranges
from ..structures.geometry import Polygons
from ..structures.object_kinds import Arrays
from ..structures.unlabelled import EVERY_CLASS, Unlabelled
from .objects import Moved

_WHOLE_IMAGE = -2  # in place of a polygon's class, for a layer that has those of `Unlabelled.everywhere`
_COVER_WEIGHT = -4096  # outweighs all the polygons of a layer that overlap in one point


def unlabelled_arrays(regions: Unlabelled, moved: Moved, plan: Plan) -> Arrays:
    """Return the fields of a batch, given the regions of each tile's source. There are none if no region shows."""
    whole_tiles = np.flatnonzero(regions.everywhere.any(axis=1))
    whole_images = geometry.quads_as_polygons(geometry.box_corners(plan.crops[whole_tiles]))
    polygons = concat([whole_images, regions.polygons])
    tiles = np.concatenate([whole_tiles, regions.samples])
    labels = np.concatenate([np.full(len(whole_tiles), _WHOLE_IMAGE), regions.labels])
    polygons = geometry.clip_polygons(polygons, plan.planes[tiles])
    shown = np.flatnonzero((polygons.counts > 2) & ~plan.is_pasted[tiles])  # only objects are pasted
    if not len(shown):
        return {}
    tiles = tiles[shown]
    labels = labels[shown]
    polygons = geometry.move_polygons(polygons.take(shown), plan.matrices[tiles])

    firsts, layers = _layers(plan, tiles, labels, class_count=regions.everywhere.shape[1])
    layer_tiles = tiles[firsts]
    counts = np.bincount(plan.tile_samples[layer_tiles], minlength=plan.batch_size)
    most = counts.max()
    slots = ranges(np.arange(plan.batch_size) * most, counts)  # each sample has room for the most layers
    classes = np.zeros((plan.batch_size * most, regions.everywhere.shape[1]), bool)
    classes[slots] = _classes(labels[firsts], regions.everywhere[layer_tiles])

    covers, covered_layers = _covers(layer_tiles, moved, plan)
    weights = np.repeat([1, _COVER_WEIGHT], [len(polygons), len(covers)])
    edges = _edges(concat([polygons, covers]), weights, slots[np.concatenate([layers, covered_layers])])
    return {"unlabelled_edges": edges, "unlabelled_classes": classes.reshape(plan.batch_size, most, -1)}


def _layers(
    plan: Plan, tiles: NDArray[np.int64], labels: NDArray[np.int64], class_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the first polygon of each layer, in the order of their samples, and the layer of each polygon."""
    by_sample = plan.tile_samples[tiles] * len(plan.canvases) + tiles
    keys = by_sample * (class_count - _WHOLE_IMAGE) + (labels - _WHOLE_IMAGE)
    _, firsts, layers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, layers


def _classes(labels: NDArray[np.int64], everywhere: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the (L, classes) that are unlabelled in each layer."""
    own = labels[:, None]
    return (
        (own == np.arange(everywhere.shape[1])) | (own == EVERY_CLASS) | (everywhere & (own == _WHOLE_IMAGE))
    )


def _covers(layer_tiles: NDArray[np.int64], moved: Moved, plan: Plan) -> tuple[Polygons, NDArray[np.int64]]:
    """Return what is known to hide a part of each layer, and the layer of each such polygon.

    That is the objects of its own image, those that are pasted on its sample, and a rectangle of cutmix. An object of
    an image that mixup blends in hides nothing.
    """
    quads = geometry.box_corners(moved.boxes) if moved.corners is None else moved.corners
    hides = layer_tiles[:, None] == moved.tiles
    if (plan.roles >= CUT).any():
        cuts = np.flatnonzero(plan.roles == CUT)
        cut_tiles = plan.first_tiles[cuts]
        later_warps = plan.matrices[cut_tiles] @ plan.as_rendered().inverses[cut_tiles]
        quads = np.concatenate(
            [quads, geometry.move_points(geometry.box_corners(plan.frames[cuts]), later_warps)]
        )
        samples = plan.tile_samples[layer_tiles, None]
        hides |= (samples == plan.tile_samples[moved.tiles]) & plan.is_pasted[moved.tiles]
        is_under_cut = (samples == plan.samples[cuts]) & (plan.canvases[layer_tiles, None] != cuts)
        hides = np.concatenate([hides, is_under_cut], axis=1)
    layers, rows = np.nonzero(hides)
    return geometry.quads_as_polygons(quads[rows]), layers


def _edges(polygons: Polygons, weights: NDArray[np.int64], slots: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the edges that are not level, as `Batch.unlabelled_edges` has them."""
    owners = polygons.owners
    starts = polygons.values.astype(np.float32)
    ends = starts[geometry.successors(polygons)]
    x, y = starts.T
    across, down = (ends - starts).T
    turns = np.sign(
        np.bincount(owners, x * down, len(polygons)) - np.bincount(owners, y * across, len(polygons))
    )

    rows = np.flatnonzero(down)
    rows = rows[np.argsort(slots[owners[rows]], kind="stable")]
    owners = owners[rows]
    edges = np.empty((len(rows), 6), np.float32)
    edges[:, 0] = x[rows]
    edges[:, 1] = y[rows]
    edges[:, 2] = ends[rows, 1]
    edges[:, 3] = across[rows] / down[rows]
    # Going right, a point enters a clockwise polygon at an edge that leads up.
    edges[:, 4] = -np.sign(down[rows]) * (weights * turns)[owners]
    edges[:, 5] = slots[owners]
    return edges
