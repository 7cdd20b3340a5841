"""Per-pixel targets moved by a plan."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..augment.picks import CUT
from ..augment.plan import Plan
from ..augment.refusals import check_perspective
from ..structures.geometry import move_points, scale_and_shift
from ..structures.maps import MapKind, squared_lengths, to_unit
from .tiles import Painter

# A blend with invalid pixels, which are zero, is only shorter. It is valid if mostly valid pixels went into it.
_LEAST_VALID_LENGTH = 0.5


def magnified(plan: Plan, scale: int) -> tuple[Plan, NDArray[np.float64]]:
    """Return the plan and the tiles' (T, 3, 3) grids for maps with `scale` pixels per image pixel."""
    grids = scale_and_shift(np.full((len(plan.canvases), 2), scale))
    if scale == 1:
        return plan, grids
    width, height = plan.size
    return plan.then(grids[: plan.batch_size], (width * scale, height * scale)), grids


def move_maps(plan: Plan, sources: Sequence[NDArray[Any]], kind: MapKind) -> Iterator[NDArray[Any]]:
    """Yield each sample's (H, W, ...) map, given that of each tile's source. Each overwrites the one before."""
    plan, grids = magnified(plan, kind.scale)
    if plan.has_perspective:
        check_perspective(kind)
    finish = partial(_turn_normals, plan) if kind.is_vectors else None
    painter = Painter(plan, grids, smooth=kind.sampling == "smooth", finish=finish)

    width, height = plan.size
    channels = sources[0].shape[2:]
    canvas = np.empty((height, width, *channels), sources[0].dtype)
    layer = np.empty_like(canvas)
    cuts = np.flatnonzero(plan.roles == CUT)
    for sample in range(plan.batch_size):
        painter.paint(sample, sources, canvas, kind.fill)
        for cut in cuts[plan.samples[cuts] == sample].tolist():
            painter.paint(cut, sources, layer, kind.fill)
            np.copyto(canvas, layer, where=_frame_pixels(plan, cut))
        if kind.sampling == "peak":
            for tile in np.flatnonzero(plan.canvases == sample).tolist():
                _keep_peaks(plan, tile, sources[tile], canvas)
        yield canvas


def _frame_pixels(plan: Plan, canvas: int) -> NDArray[np.bool_]:
    """Return (H, W) which pixels of the output lie in a canvas's frame, after any later warps."""
    unmoved = scale_and_shift(np.ones((len(plan.samples), 2)))
    warps = plan.then(unmoved, plan.size).later_warps()
    ones = np.ones(plan.as_rendered().size[::-1], np.uint8)
    inside = np.empty(plan.size[::-1], np.uint8)
    Painter(warps, unmoved, smooth=False).paint(canvas, [ones] * len(unmoved), inside, 0)
    return inside.view(bool)


def _turn_normals(plan: Plan, tile: int, normals: NDArray[np.float32]) -> None:
    """Turn a tile's (h, w, 3) `normals` in place, as those of a relief whose height grows with the mean zoom."""
    linear = plan.matrices[tile, :2, :2]
    mean_zoom = np.sqrt(abs(np.linalg.det(linear)))
    turn = np.eye(3)
    turn[:2, :2] = np.linalg.inv(linear).T * mean_zoom

    squared = squared_lengths(normals)
    is_valid = squared >= _LEAST_VALID_LENGTH**2
    turned = cv2.transform(normals, turn)
    keeps_lengths = np.allclose(turn @ turn.T, np.eye(3), rtol=0, atol=1e-6)
    if not keeps_lengths:
        squared = squared_lengths(turned)
    normals[...] = to_unit(turned, squared, is_valid)


def _keep_peaks(plan: Plan, tile: int, source: NDArray[Any], canvas: NDArray[Any]) -> None:
    """Send each positive pixel to where it lands. Sampling the other way round would step over thin lines."""
    source_pixels_per_step = np.abs(plan.inverses[tile, :2, :2]).max()
    if plan.upright and source_pixels_per_step <= 1:
        return
    positives = np.flatnonzero(source > 0)
    source_ys, source_xs = np.divmod(positives, source.shape[1])
    centres = np.column_stack([source_xs, source_ys]) + 0.5
    planes = plan.planes[tile]
    shows = (centres @ planes[:, :2].T + planes[:, 2] > 0).all(axis=1)
    values = source.reshape(-1)[positives[shows]]

    width, height = plan.size
    landed = move_points(centres[None, shows], plan.matrices[[tile]])[0]
    xs, ys = np.minimum(landed, (width - 1, height - 1)).astype(int).T
    is_valid = canvas[ys, xs] >= 0
    flat_places = ys * width + xs
    np.maximum.at(canvas.reshape(-1), flat_places[is_valid], values[is_valid])
