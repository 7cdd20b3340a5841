"""Objects moved by a plan: boxes, oriented boxes, outlines and keypoints."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..augment.picks import PASTED
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..structures import geometry
from ..structures.columns import Ragged, Table
from ..structures.geometry import Polygons
from ..structures.index import Objects, Skeleton
from ..structures.outlines import Outlines, all_points, with_points
from ..structures.rectangles import enclose, fit_rectangles

UNCUT = 1 - 1e-5  # the share left of an object that only rounding has touched
LEAST_SIDE = 1e-3  # pixels; a cut object with a shorter side has no area, but for rounding
KEEP_ALL = Augment.none(min_side=0, min_visible=0)  # drops only objects of which nothing shows
_ON_EDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Moved(Table):
    """Objects in output pixels."""

    rows: np.ndarray  # (N,) position among the objects that were given
    tiles: np.ndarray  # (N,)
    boxes: np.ndarray  # (N, 4) xyxy around what shows
    left: np.ndarray  # (N,) the share that shows
    sides: np.ndarray | None = None  # (N,) the shorter side, where it is not that of the box
    corners: np.ndarray | None = None  # (N, 4, 2)
    outlines: Outlines | None = None
    limits: np.ndarray | None = None  # (N, 4) xyxy around its image, if its outline may reach past that
    keypoints: np.ndarray | None = None  # (N, K, 3)

    def surviving(self, recipe: Augment) -> np.ndarray:
        """Return which objects are whole, or cut and still large enough."""
        sides = (self.boxes[:, 2:] - self.boxes[:, :2]).min(axis=1) if self.sides is None else self.sides
        is_enough = (self.left >= max(recipe.min_visible, 1e-9)) & (sides >= max(recipe.min_side, LEAST_SIDE))
        return (self.left >= UNCUT) | is_enough


def move_objects(objects: Ragged[Objects], plan: Plan, recipe: Augment, skeleton: Skeleton | None) -> Moved:
    """Return the objects that survive, in the order of their samples, given those of each tile's source."""
    tiles, source = objects.owners, objects.values
    sizes = plan.sizes[tiles]
    moved = Moved(
        np.arange(len(tiles)), tiles, *_move_boxes(source.boxes * sizes[:, [0, 1, 0, 1]], tiles, plan)
    )
    if source.outlines is not None or source.corners is not None:
        shows = moved.left > 0
        if plan.roles[-1] == PASTED:
            shows &= (plan.roles[plan.canvases[tiles]] != PASTED) | (
                np.random.default_rng(plan.seed).random(len(tiles)) < 0.5
            )
        moved = moved.take(shows)
        if source.outlines is not None:
            moved = _move_outlines(moved, source.outlines.take(moved.rows), plan)
        elif source.corners is not None:
            moved = _move_corners(moved, source.corners[moved.rows] * sizes[moved.rows, None], plan)
    kept = np.flatnonzero(moved.surviving(recipe))
    moved = moved.take(kept[np.argsort(plan.tile_samples[moved.tiles[kept]], kind="stable")])
    if source.keypoints is not None and skeleton is not None:
        return moved.replace(
            keypoints=_move_keypoints(source.keypoints[moved.rows], moved.tiles, plan, skeleton)
        )
    return moved


def _move_boxes(boxes: np.ndarray, tiles: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Return the output box around what is shown of each source box, and the share of it that is shown."""
    if plan.upright:
        shown = geometry.intersect(boxes, plan.visible[tiles])
        moved, areas = geometry.move_upright(shown, plan.matrices[tiles]), geometry.box_areas(shown)
    else:
        parts = geometry.clip_polygons(
            geometry.quads_as_polygons(geometry.box_corners(boxes)), plan.planes[tiles]
        )
        moved, areas = (
            geometry.extents(geometry.move_polygons(parts, plan.matrices[tiles])),
            geometry.polygon_areas(parts),
        )
    return np.clip(moved, 0, plan.size * 2), areas / np.maximum(geometry.box_areas(boxes), 1e-30)


def _share_left(before: np.ndarray, after: np.ndarray, of_box: np.ndarray) -> np.ndarray:
    """Return the share of each shape's area that shows. One whose whole box shows was not cut."""
    return np.where(of_box >= UNCUT, 1, np.divide(after, before, out=of_box.copy(), where=before > 1e-6))


def _move_corners(moved: Moved, corners: np.ndarray, plan: Plan) -> Moved:
    """A whole box keeps its corners. A cut one keeps its angle, and shrinks to what shows."""
    whole, matrices = geometry.quads_as_polygons(corners), plan.matrices[moved.tiles]
    parts = geometry.clip_polygons(whole, plan.planes[moved.tiles])
    left = _share_left(geometry.polygon_areas(whole), geometry.polygon_areas(parts), moved.left)
    corners, cut = geometry.move_points(corners, matrices), np.flatnonzero(left < UNCUT)
    shown = geometry.move_polygons(parts.take(cut), matrices[cut])
    corners[cut] = enclose(shown, fit_rectangles(corners[cut])[:, 4])
    sides = np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=2).min(axis=1)
    return moved.replace(corners=corners, left=left, sides=sides)


def _move_outlines(moved: Moved, outlines: Outlines, plan: Plan) -> Moved:
    owners, rings = outlines.owners, outlines.values
    tiles = moved.tiles[owners]
    whole = rings.points.holding(
        rings.points.values * np.repeat(plan.sizes[tiles], rings.points.counts, axis=0)
    )
    parts = geometry.clip_polygons(whole, plan.planes[tiles])
    signs = np.where(rings.holes, -1, 1)
    before, after = (
        np.bincount(owners, signs * geometry.polygon_areas(p), len(moved)) for p in (whole, parts)
    )
    outlines = with_points(outlines, geometry.move_polygons(parts, plan.matrices[tiles]))
    real = _is_real(whole, parts, plan.planes[tiles])
    boxes = geometry.extents(all_points(outlines).filter(real))
    moved = moved.replace(
        outlines=outlines, boxes=np.clip(boxes, 0, plan.size * 2), left=_share_left(before, after, moved.left)
    )
    if parts is whole or not plan.shows_all:
        return moved
    # Clipping shifts an edge on COCO's grid, so an outline that only overhangs its image is drawn as it is.
    outlines = with_points(outlines, geometry.move_polygons(whole, plan.matrices[tiles]))
    return moved.replace(outlines=outlines, limits=plan.bounds[moved.tiles])


def _is_real(whole: Polygons, parts: Polygons, planes: np.ndarray) -> np.ndarray:
    """Return which points of clipped `parts` belong to their polygon: a bridge may round a tile's corner."""
    owners, points = parts.owners, parts.values
    edges_touched = np.zeros(len(points), np.int8)
    for plane in planes.transpose(1, 2, 0):
        a, b, c = np.repeat(plane, parts.counts, axis=1)
        edges_touched += np.abs(a * points[:, 0] + b * points[:, 1] + c) < _ON_EDGE
    real = np.ones(len(points), bool)
    for at in np.flatnonzero(edges_touched > 1).tolist():
        real[at] = (
            cv2.pointPolygonTest(whole[owners[at]].astype(np.float32), points[at].tolist(), True) > -1e-2
        )
    return real


def _move_keypoints(keypoints: np.ndarray, tiles: np.ndarray, plan: Plan, skeleton: Skeleton) -> np.ndarray:
    points, planes = keypoints[..., :2] * plan.sizes[tiles, None], plan.planes[tiles]
    distances = points @ planes[..., :2].transpose(0, 2, 1) + planes[:, None, :, 2]
    shows = (distances > -1e-2).all(axis=2) & (keypoints[..., 2] > 0)
    points = np.clip(geometry.move_points(points, plan.matrices[tiles]), 0, plan.size)
    moved = np.where(shows[..., None], np.concatenate([points, keypoints[..., 2:]], axis=2), 0)
    is_mirrored = np.linalg.det(plan.matrices) < 0
    if is_mirrored.any():
        if skeleton.flip_idx is None:
            raise ValueError(
                "A transform mirrors the image, but the dataset has no `flip_idx` to swap left and right."
            )
        moved[is_mirrored[tiles]] = moved[is_mirrored[tiles]][:, skeleton.flip_idx]
    return moved
