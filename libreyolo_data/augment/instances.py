"""Instance masks, drawn once from outlines that have already been moved."""

import numpy as np

from ..outlines import Patch, all_points, rasterise, with_points
from .objects import Moved
from .picks import PASTED
from .plan import Plan
from .recipe import Augment


def mask_size(plan: Plan, stride: int) -> tuple[int, int]:
    """Return the width and height of masks in which a pixel stands for `stride` x `stride` of the image."""
    return -(-plan.size[0] // stride), -(-plan.size[1] // stride)


def draw_patches(moved: Moved, plan: Plan, stride: int) -> tuple[list[Patch], dict[int, np.ndarray]]:
    """Return each object's mask, less what is pasted over it; and for each sample, all that is pasted."""
    assert moved.outlines is not None
    points, size = moved.outlines.values.points, mask_size(plan, stride)
    patches = rasterise(with_points(moved.outlines, points.holding(points.values / stride)), size)
    covers: dict[int, np.ndarray] = {}
    if plan.roles[-1] == PASTED:
        samples, is_pasted = plan.tile_samples[moved.tiles], plan.roles[plan.canvases[moved.tiles]] == PASTED
        for row in np.flatnonzero(is_pasted):
            covers.setdefault(int(samples[row]), np.zeros(size[::-1], bool))[patches[row].place] |= patches[
                row
            ].pixels
        for row in np.flatnonzero(~is_pasted & np.isin(samples, list(covers))):
            patches[row].pixels[covers[samples[row]][patches[row].place]] = False
    return patches, covers


def occlude(moved: Moved, plan: Plan, recipe: Augment) -> tuple[Moved, dict[int, np.ndarray]]:
    """Return the objects that survive being pasted over, boxed anew; and each sample's pasted pixels."""
    assert moved.outlines is not None
    before, (after, covers) = rasterise(moved.outlines, plan.size), draw_patches(moved, plan, 1)
    boxes, left = moved.boxes.copy(), moved.left.copy()
    for row, (old, new) in enumerate(zip(before, after)):
        if (area := np.count_nonzero(new.pixels)) < (full := np.count_nonzero(old.pixels)):
            left[row] = min(left[row] * area / full, 0.9999)
            if area:
                ys, xs = (
                    np.flatnonzero(new.pixels.any(axis=1 - axis)) + new.place[axis].start for axis in (0, 1)
                )
                boxes[row] = xs[0], ys[0], xs[-1] + 1, ys[-1] + 1
    moved = moved.replace(boxes=boxes, left=left)
    return moved.take(moved.surviving(recipe)), covers


def fill_masks(moved: Moved, plan: Plan, stride: int, overlap: bool, out: np.ndarray) -> None:
    """Fill `out` with a 0/1 mask per object, or with one map per sample in which object k of it is k + 1.

    An object too thin to cover a pixel's centre still gets one pixel. In a map, smaller objects lie on top.
    """
    assert moved.outlines is not None
    patches, _ = draw_patches(moved, plan, stride)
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
