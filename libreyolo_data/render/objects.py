"""Objects moved by a plan: boxes, oriented boxes, outlines and keypoints."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..augment.refusals import check_mirroring
from ..structures import geometry
from ..structures.columns import Ragged, Table
from ..structures.index import Objects, Skeleton
from ..structures.outlines import Outlines, all_points, with_points
from ..structures.rectangles import enclose, fit_rectangles

UNCUT = 1 - 1e-5  # the shown share of an object that only rounding has touched
LEAST_SIDE = 1e-3  # pixels; a cut object with a shorter side has no area, but for rounding
KEEP_ALL = Augment.none(min_side=0, min_visible=0)  # drops only objects of which nothing shows
_LEAST_SHARE = 1e-9  # of an object that shows at all


@dataclass(frozen=True, eq=False)
class Moved(Table):
    """N objects in output pixels."""

    rows: NDArray[np.int64]  # (N,) position among the objects that were given
    tiles: NDArray[np.int64]  # (N,)
    boxes: NDArray[np.float64]  # (N, 4) xyxy around what shows
    shown_share: NDArray[np.float64]  # (N,) of its area, from 0 to 1
    sides: NDArray[np.float64] | None = None  # (N,) the shorter side, where it is not that of the box
    corners: NDArray[np.float64] | None = None  # (N, 4, 2)
    outlines: Outlines | None = None
    # (N, 4) xyxy around its image, if its outline may reach past it
    limits: NDArray[np.float64] | None = None
    keypoints: NDArray[np.float64] | None = None  # (N, K, 3) x, y and visibility

    def surviving(self, recipe: Augment) -> NDArray[np.bool_]:
        """Return (N,) which objects are whole, or cut and still large enough, and not too tiny for the recipe."""
        box_sides = (self.boxes[:, 2:] - self.boxes[:, :2]).min(axis=1)
        sides = box_sides if self.sides is None else self.sides
        is_whole = self.shown_share >= UNCUT
        shows_enough = self.shown_share >= max(recipe.min_visible, _LEAST_SHARE)
        is_thick_enough = sides >= max(recipe.min_side, LEAST_SIDE)
        survives = is_whole | (shows_enough & is_thick_enough)
        if recipe.min_box_side:
            survives &= box_sides >= recipe.min_box_side
        return survives


def move_objects(objects: Ragged[Objects], plan: Plan, recipe: Augment, skeleton: Skeleton | None) -> Moved:
    """Return the objects that survive, in the order of their samples, given those of each tile's source."""
    source = objects.values
    moved = _move_boxes(source.boxes, objects.owners, plan)
    if source.outlines is not None:
        moved = _showing(moved, plan)
        moved = _move_outlines(moved, source.outlines.take(moved.rows), plan)
    elif source.corners is not None:
        moved = _showing(moved, plan)
        moved = _move_corners(moved, source.corners[moved.rows], plan)
    elif recipe.turned_boxes == "loose" and not plan.upright:
        moved = _loosen(moved, source.boxes, plan)

    survivors = np.flatnonzero(moved.surviving(recipe))
    samples = plan.tile_samples[moved.tiles[survivors]]
    moved = moved.take(survivors[np.argsort(samples, kind="stable")])

    if source.keypoints is not None and skeleton is not None:
        keypoints = _move_keypoints(source.keypoints[moved.rows], moved.tiles, plan, skeleton)
        moved = moved.replace(keypoints=keypoints)
    return moved


def _showing(moved: Moved, plan: Plan) -> Moved:
    """Return the objects whose box shows at all, without those that copy-paste passes over."""
    shows = moved.shown_share > 0
    if plan.paste_coins is not None:
        shows &= ~plan.is_pasted[moved.tiles] | plan.paste_coins[moved.rows]
    return moved.take(shows)


def _move_boxes(boxes: NDArray[np.floating], tiles: NDArray[np.int64], plan: Plan) -> Moved:
    """Move (N, 4) xyxy `boxes`, given as shares of their images, to the box around what shows of each."""
    boxes = boxes * plan.sizes[tiles][:, [0, 1, 0, 1]]
    matrices = plan.matrices[tiles]
    if plan.upright:
        shown_boxes = geometry.intersect(boxes, plan.visible[tiles])
        shown_areas = geometry.box_areas(shown_boxes)
        moved_boxes = geometry.move_upright(shown_boxes, matrices)
    else:
        whole = geometry.quads_as_polygons(geometry.box_corners(boxes))
        shown = geometry.clip_polygons(whole, plan.planes[tiles])
        shown_areas = geometry.polygon_areas(shown)
        moved_boxes = geometry.extents(geometry.move_polygons(shown, matrices))
    return Moved(
        rows=np.arange(len(tiles)),
        tiles=tiles,
        boxes=_clip_to_output(moved_boxes, plan),
        shown_share=shown_areas / np.maximum(geometry.box_areas(boxes), 1e-30),
    )


def _loosen(moved: Moved, boxes: NDArray[np.floating], plan: Plan) -> Moved:
    """Box each cut object by what shows of the box around all of it, given the (N, 4) `boxes` that were moved."""
    tiles = moved.tiles
    boxes = geometry.intersect(boxes * np.tile(plan.sizes[tiles], 2), plan.crops[tiles])
    corners = geometry.move_points(geometry.box_corners(boxes), plan.matrices[tiles])
    loose = geometry.intersect(geometry.enclosing_boxes(corners), plan.viewports[-1].boxes[tiles])
    whole_areas = geometry.polygon_areas(geometry.quads_as_polygons(corners))
    # The share stays below `UNCUT`, though a loose box may be larger than the whole object.
    shares = np.minimum(geometry.box_areas(loose) / np.maximum(whole_areas, 1e-30), UNCUT**2)
    is_cut = (moved.shown_share > _LEAST_SHARE) & (moved.shown_share < UNCUT)
    return moved.replace(
        boxes=np.where(is_cut[:, None], loose, moved.boxes),
        shown_share=np.where(is_cut, shares, moved.shown_share),
    )


def _clip_to_output(boxes: NDArray[np.float64], plan: Plan) -> NDArray[np.float64]:
    width, height = plan.size
    return np.clip(boxes, 0, (width, height, width, height))


def _shown_share(
    whole_areas: NDArray[np.number], shown_areas: NDArray[np.number], share_of_box: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (N,) the share of each shape's area that shows. One with no area takes that of its box."""
    shares = np.divide(shown_areas, whole_areas, out=share_of_box.copy(), where=whole_areas > 1e-6)
    # A shape whose whole box shows was not cut.
    return np.where(share_of_box >= UNCUT, 1, shares)


def _move_corners(moved: Moved, corners: NDArray[np.floating], plan: Plan) -> Moved:
    """Add oriented boxes, given their (N, 4, 2) `corners` as shares of their images.

    A whole box keeps its corners. A cut one keeps its angle, and shrinks to what shows.
    """
    corners = corners * plan.sizes[moved.tiles, None]
    matrices = plan.matrices[moved.tiles]
    whole = geometry.quads_as_polygons(corners)
    shown = geometry.clip_polygons(whole, plan.planes[moved.tiles])
    whole_areas = geometry.polygon_areas(whole)
    shown_areas = geometry.polygon_areas(shown)
    shown_share = _shown_share(whole_areas, shown_areas, moved.shown_share)

    moved_corners = geometry.move_points(corners, matrices)
    cut = np.flatnonzero(shown_share < UNCUT)
    angles = fit_rectangles(moved_corners[cut])[:, 4]
    moved_corners[cut] = enclose(geometry.move_polygons(shown.take(cut), matrices[cut]), angles)

    first_two_edges = moved_corners[:, 1:3] - moved_corners[:, :2]
    sides = np.linalg.norm(first_two_edges, axis=2).min(axis=1)
    return moved.replace(corners=moved_corners, shown_share=shown_share, sides=sides)


def _move_outlines(moved: Moved, outlines: Outlines, plan: Plan) -> Moved:
    """Add `outlines`, given as shares of their images, and box each object by what shows of its outline."""
    ring_owners = outlines.owners
    ring_tiles = moved.tiles[ring_owners]
    matrices = plan.matrices[ring_tiles]
    planes = plan.planes[ring_tiles]

    points = outlines.values.points
    image_sizes = np.repeat(plan.sizes[ring_tiles], points.counts, axis=0)
    whole = points.holding(points.values * image_sizes)
    shown = geometry.clip_polygons(whole, planes)

    signs = np.where(outlines.values.holes, -1, 1)
    whole_areas = np.bincount(ring_owners, signs * geometry.polygon_areas(whole), len(moved))
    shown_areas = np.bincount(ring_owners, signs * geometry.polygon_areas(shown), len(moved))

    shown_outlines = with_points(outlines, geometry.move_polygons(shown, matrices))
    own_points = all_points(shown_outlines).filter(geometry.lies_on_polygon(whole, shown, planes))
    moved = moved.replace(
        outlines=shown_outlines,
        boxes=_clip_to_output(geometry.extents(own_points), plan),
        shown_share=_shown_share(whole_areas, shown_areas, moved.shown_share),
    )
    if shown is whole or not plan.shows_all:
        return moved
    # Clipping shifts an edge on COCO's grid, so an outline that only overhangs its image is drawn as it is.
    whole_outlines = with_points(outlines, geometry.move_polygons(whole, matrices))
    return moved.replace(outlines=whole_outlines, limits=plan.bounds[moved.tiles])


def _move_keypoints(
    keypoints: NDArray[np.floating], tiles: NDArray[np.int64], plan: Plan, skeleton: Skeleton
) -> NDArray[np.float64]:
    """Move (N, K, 3) `keypoints`, given as shares of their images. One that does not show becomes zeros."""
    points = keypoints[..., :2] * plan.sizes[tiles, None]
    visibility = keypoints[..., 2:]
    planes = plan.planes[tiles]
    depths = points @ planes[..., :2].transpose(0, 2, 1) + planes[:, None, :, 2]  # (N, K, M)
    shows = (depths > -geometry.TOLERANCE).all(axis=2, keepdims=True) & (visibility > 0)

    points = np.clip(geometry.move_points(points, plan.matrices[tiles]), 0, plan.size)
    moved = np.where(shows, np.concatenate([points, visibility], axis=2), 0)

    tile_is_mirrored = np.linalg.det(plan.matrices) < 0
    if tile_is_mirrored.any():
        check_mirroring(skeleton)
        is_mirrored = tile_is_mirrored[tiles]
        moved[is_mirrored] = moved[is_mirrored][:, skeleton.flip_idx]
    return moved
