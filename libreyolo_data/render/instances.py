"""Instance masks, drawn once from outlines that have already been moved."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.picks import PASTED
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..structures.columns import Ragged
from ..structures.index import Objects
from ..structures.outlines import Patch, all_points, rasterise, with_points
from .objects import KEEP_ALL, Moved, move_objects

Covers = dict[int, NDArray[np.bool_]]  # the (h, w) pasted pixels of each sample that has any


def mask_size(plan: Plan, stride: int) -> tuple[int, int]:
    """Return the width and height of masks in which a pixel stands for `stride` x `stride` of the image."""
    return -(-plan.size[0] // stride), -(-plan.size[1] // stride)


def find_pasted(objects: Ragged[Objects], moved: Moved, plan: Plan, recipe: Augment) -> Moved:
    """Return the objects whose pixels are pasted, given the `objects` of each tile and all that survive."""
    if not plan.is_warped_again:
        return moved.take(_is_pasted(moved, plan))
    # A later warp can neither paste an object that was too small, nor take back one that it cuts down.
    rendered = move_objects(objects, plan.as_rendered(), recipe, None)
    shown = move_objects(objects, plan, KEEP_ALL, None)
    return shown.take(_is_pasted(shown, plan) & np.isin(shown.rows, rendered.rows))


def _is_pasted(moved: Moved, plan: Plan) -> NDArray[np.bool_]:
    return plan.roles[plan.canvases[moved.tiles]] == PASTED


def _draw(moved: Moved, plan: Plan, stride: int) -> list[Patch]:
    assert moved.outlines is not None
    points = moved.outlines.values.points
    outlines = with_points(moved.outlines, points.holding(points.values / stride))
    limits = None if moved.limits is None else np.floor(moved.limits / stride + 0.5).astype(np.int64)
    return rasterise(outlines, mask_size(plan, stride), limits)


def draw_covers(pasted: Moved, plan: Plan, stride: int) -> Covers:
    """Return the pasted pixels of each sample that has any."""
    covers: Covers = {}
    for sample, patch in zip(plan.tile_samples[pasted.tiles].tolist(), _draw(pasted, plan, stride)):
        if sample not in covers:
            covers[sample] = np.zeros(mask_size(plan, stride)[::-1], bool)
        covers[sample][patch.place] |= patch.pixels
    return covers


def _hide_covered(patches: list[Patch], moved: Moved, plan: Plan, covers: Covers) -> None:
    samples = plan.tile_samples[moved.tiles].tolist()
    for patch, sample, is_pasted in zip(patches, samples, _is_pasted(moved, plan)):
        if sample in covers and not is_pasted:
            patch.pixels[covers[sample][patch.place]] = False


def occlude(moved: Moved, pasted: Moved, covers: Covers, plan: Plan, recipe: Augment) -> Moved:
    """Return the objects that were `pasted`, and the others that survive under `covers`, boxed anew."""
    moved = moved.take(~_is_pasted(moved, plan) | np.isin(moved.rows, pasted.rows))
    patches = _draw(moved, plan, 1)
    full_areas = [np.count_nonzero(patch.pixels) for patch in patches]
    _hide_covered(patches, moved, plan, covers)
    boxes = moved.boxes.copy()
    left = moved.left.copy()
    for row, (patch, full_area) in enumerate(zip(patches, full_areas)):
        area = np.count_nonzero(patch.pixels)
        if area < full_area:
            left[row] = min(left[row] * area / full_area, 0.9999)
            x, y, width, height = cv2.boundingRect(patch.pixels.view(np.uint8))
            x += patch.place[1].start
            y += patch.place[0].start
            boxes[row] = x, y, x + width, y + height
    moved = moved.replace(boxes=boxes, left=left)
    return moved.take(moved.surviving(recipe))


def fill_masks(moved: Moved, covers: Covers, plan: Plan, stride: int, overlap: bool, out: np.ndarray) -> None:
    """Fill `out` with a 0/1 mask per object, or with one map per sample in which object k of it is k + 1.

    An object too thin to cover a pixel's centre still gets one pixel. In a map, smaller objects lie on top.
    `covers` are at the same `stride`.
    """
    assert moved.outlines is not None
    patches = _draw(moved, plan, stride)
    if covers:
        _hide_covered(patches, moved, plan, covers)
    areas = np.array([np.count_nonzero(patch.pixels) for patch in patches], np.int64)
    for row in np.flatnonzero(areas == 0).tolist():
        points, box = all_points(moved.outlines)[row], moved.boxes[row].reshape(2, 2)
        nearest = points[np.abs(points - box.mean(axis=0)).sum(axis=1).argmin()] if len(points) else box[0]
        x, y = np.clip(nearest // stride, 0, np.subtract(mask_size(plan, stride), 1)).astype(int)
        patches[row] = Patch((slice(y, y + 1), slice(x, x + 1)), np.ones((1, 1), bool))
    out.fill(0)
    if not overlap:
        for mask, patch in zip(out.view(bool), patches):
            mask[patch.place] = patch.pixels
        return
    samples = plan.tile_samples[moved.tiles]
    numbers = (np.arange(len(samples)) - np.searchsorted(samples, samples) + 1).tolist()
    for row in np.argsort(-areas, kind="stable").tolist():
        np.copyto(out[samples[row]][patches[row].place], numbers[row], where=patches[row].pixels)
