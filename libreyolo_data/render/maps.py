"""Per-pixel targets moved by a plan."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..augment.plan import Plan
from ..structures.geometry import move_points, scale_and_shift
from ..structures.maps import MapKind, squared_lengths, to_unit
from .tiles import Painter


def magnified(plan: Plan, scale: int) -> tuple[Plan, np.ndarray]:
    """Return the plan and the tiles' grids for maps with `scale` pixels per image pixel."""
    grids = scale_and_shift(np.full((len(plan.canvases), 2), scale))
    if scale == 1:
        return plan, grids
    return plan.then(grids[: plan.batch_size], (plan.size[0] * scale, plan.size[1] * scale)), grids


def move_maps(plan: Plan, sources: Sequence[np.ndarray], kind: MapKind) -> Iterator[np.ndarray]:
    """Yield each sample's map, given that of each tile's source. Each overwrites the one before."""
    plan, grids = magnified(plan, kind.scale)
    if kind.is_vectors and plan.matrices[:, 2, :2].any():
        raise ValueError("Normals cannot follow a perspective warp, which turns each of them differently.")

    def turn(tile: int, vectors: np.ndarray) -> None:
        # As the normals of a relief whose height grows with the mean zoom. A blend with invalid pixels,
        # which are zero, is only shorter; it is valid if mostly valid pixels went into it.
        linear, turned = plan.matrices[tile, :2, :2], np.eye(3)
        turned[:2, :2] = np.linalg.inv(linear).T * np.sqrt(abs(np.linalg.det(linear)))
        squared = squared_lengths(vectors)
        valid, result = squared >= 0.5**2, cv2.transform(vectors, turned)
        is_rigid = np.allclose(turned @ turned.T, np.eye(3), rtol=0, atol=1e-6)
        vectors[...] = to_unit(result, squared if is_rigid else squared_lengths(result), valid)

    painter = Painter(plan, grids, smooth=kind.sampling == "smooth", finish=turn if kind.is_vectors else None)
    canvas = np.empty((*plan.size[::-1], *sources[0].shape[2:]), sources[0].dtype)
    for sample in range(plan.batch_size):
        painter.paint(sample, sources, canvas, kind.fill)
        if kind.sampling == "peak":
            for tile in np.flatnonzero(plan.canvases == sample).tolist():
                _keep_peaks(plan, tile, sources[tile], canvas)
        yield canvas


def _keep_peaks(plan: Plan, tile: int, source: np.ndarray, canvas: np.ndarray) -> None:
    """Send each positive pixel to where it lands. Sampling the other way round would step over thin lines."""
    if plan.upright and np.abs(plan.inverses[tile, :2, :2]).max() <= 1:
        return
    at = np.flatnonzero(source > 0)
    centres = np.column_stack(np.divmod(at, source.shape[1])[::-1]) + 0.5
    shows = (centres @ plan.planes[tile, :, :2].T + plan.planes[tile, :, 2] > 0).all(axis=1)
    x, y = (
        np.minimum(move_points(centres[None, shows], plan.matrices[[tile]])[0], np.subtract(plan.size, 1))
        .astype(int)
        .T
    )
    valid = canvas[y, x] >= 0
    np.maximum.at(canvas.reshape(-1), (y * plan.size[0] + x)[valid], source.reshape(-1)[at[shows][valid]])
