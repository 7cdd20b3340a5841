"""Instance masks, rasterised once from outlines that have already been moved."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..io.images import Size
from ..structures.columns import Ragged
from ..structures.index import Objects
from ..structures.outlines import Patch, all_points, rasterise, with_points
from .objects import KEEP_ALL, Moved, move_objects

Covers = dict[int, NDArray[np.bool_]]  # the (h, w) pasted pixels of each sample that has any

_MOST_SHOWN_IF_COVERED = 0.9999  # below `UNCUT`, so that an object that lost any pixel counts as cut


def mask_size(plan: Plan, stride: int) -> Size:
    """Return the width and height of masks in which a pixel stands for `stride` x `stride` of the image."""
    width, height = plan.size
    return (width + stride - 1) // stride, (height + stride - 1) // stride


def find_pasted(objects: Ragged[Objects], moved: Moved, plan: Plan, recipe: Augment) -> Moved:
    """Return the objects whose pixels are pasted, given the `objects` of each tile and all that survive."""
    if not plan.is_warped_again:
        return moved.take(plan.is_pasted[moved.tiles])
    # A later warp can neither paste an object that was too small, nor take back one that it cuts down.
    rendered = move_objects(objects, plan.as_rendered(), recipe, None)
    shown = move_objects(objects, plan, KEEP_ALL, None)
    was_rendered = np.isin(shown.rows, rendered.rows)
    return shown.take(plan.is_pasted[shown.tiles] & was_rendered)


def rasterise_covers(pasted: Moved, plan: Plan, stride: int) -> Covers:
    """Return the pasted pixels of each sample that has any."""
    width, height = mask_size(plan, stride)
    samples = plan.tile_samples[pasted.tiles].tolist()
    covers: Covers = {}
    for sample, patch in zip(samples, _patches(pasted, plan, stride)):
        if sample not in covers:
            covers[sample] = np.zeros((height, width), bool)
        covers[sample][patch.place] |= patch.pixels
    return covers


def occlude(moved: Moved, pasted: Moved, covers: Covers, plan: Plan, recipe: Augment) -> Moved:
    """Return the objects that were `pasted`, and the others that survive under `covers`, boxed anew."""
    lies_below = ~plan.is_pasted[moved.tiles]
    moved = moved.take(lies_below | np.isin(moved.rows, pasted.rows))
    patches = _patches(moved, plan, 1)
    full_areas = _areas(patches)
    _hide_covered(patches, moved, plan, covers)
    areas = _areas(patches)

    boxes = moved.boxes.copy()
    shown_share = moved.shown_share.copy()
    for row in np.flatnonzero(areas < full_areas).tolist():
        shown_share[row] = min(shown_share[row] * areas[row] / full_areas[row], _MOST_SHOWN_IF_COVERED)
        boxes[row] = _box_around(patches[row])
    moved = moved.replace(boxes=boxes, shown_share=shown_share)
    return moved.take(moved.surviving(recipe))


def fill_masks(
    moved: Moved, covers: Covers, plan: Plan, stride: int, overlap: bool, out: NDArray[Any]
) -> None:
    """Fill `out` with a 0/1 mask per object, or with one map per sample in which object k of it is k + 1.

    An object too thin to cover a pixel's centre still gets one pixel. In a map, smaller objects lie on top.

    Args:
        covers: At the same `stride`.
        out: (N, h, w) uint8, or with `overlap` (B, h, w) int32.
    """
    patches = _patches(moved, plan, stride)
    if covers:
        _hide_covered(patches, moved, plan, covers)
    areas = _areas(patches)
    for row in np.flatnonzero(areas == 0).tolist():
        patches[row] = _one_pixel(moved, row, plan, stride)

    out.fill(0)
    if not overlap:
        for mask, patch in zip(out.view(bool), patches):
            mask[patch.place] = patch.pixels
        return
    samples = plan.tile_samples[moved.tiles]
    first_of_sample = np.searchsorted(samples, samples)
    numbers = (np.arange(len(samples)) - first_of_sample + 1).tolist()
    largest_first = np.argsort(-areas, kind="stable")
    for row in largest_first.tolist():
        patch = patches[row]
        np.copyto(out[samples[row]][patch.place], numbers[row], where=patch.pixels)


def _patches(moved: Moved, plan: Plan, stride: int) -> list[Patch]:
    """Return the pixels of each object, in masks of this `stride`."""
    assert moved.outlines is not None
    points = moved.outlines.values.points
    outlines = with_points(moved.outlines, points.holding(points.values / stride))
    limits = None
    if moved.limits is not None:
        limits = np.floor(moved.limits / stride + 0.5).astype(np.int64)
    return rasterise(outlines, mask_size(plan, stride), limits)


def _areas(patches: list[Patch]) -> NDArray[np.int64]:
    return np.array([np.count_nonzero(patch.pixels) for patch in patches], np.int64)


def _hide_covered(patches: list[Patch], moved: Moved, plan: Plan, covers: Covers) -> None:
    """Clear, in place, the pixels of `patches` that lie under a pasted object."""
    samples = plan.tile_samples[moved.tiles].tolist()
    for patch, sample, is_pasted in zip(patches, samples, plan.is_pasted[moved.tiles]):
        if sample in covers and not is_pasted:
            is_covered = covers[sample][patch.place]
            patch.pixels[is_covered] = False


def _box_around(patch: Patch) -> tuple[int, int, int, int]:
    """Return the xyxy box around the pixels of `patch`, in its mask."""
    rows, columns = patch.place
    x, y, width, height = cv2.boundingRect(patch.pixels.view(np.uint8))
    x += columns.start
    y += rows.start
    return x, y, x + width, y + height


def _one_pixel(moved: Moved, row: int, plan: Plan, stride: int) -> Patch:
    """Return the pixel at the point of an object's outline that is nearest to the centre of its box."""
    assert moved.outlines is not None
    points = all_points(moved.outlines)[row]
    box_corners = moved.boxes[row].reshape(2, 2)
    if len(points):
        distances = np.abs(points - box_corners.mean(axis=0)).sum(axis=1)
        point = points[distances.argmin()]
    else:
        point = box_corners[0]
    width, height = mask_size(plan, stride)
    x, y = np.clip(point // stride, 0, (width - 1, height - 1)).astype(int)
    place = (slice(y, y + 1), slice(x, x + 1))
    return Patch(place, np.ones((1, 1), bool))
