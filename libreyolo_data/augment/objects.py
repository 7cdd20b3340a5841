"""Objects moved by a plan."""

import numpy as np

from .. import geometry
from ..columns import Ragged
from ..index import Objects
from .plan import Plan
from .recipe import Augment

_UNCUT = 1 - 1e-5  # the share left of an object that only rounding has touched


def move_objects(objects: Ragged[Objects], plan: Plan, recipe: Augment) -> dict[str, np.ndarray]:
    """Return the batch's object targets, given the objects of each tile's source."""
    tiles, source = objects.owners, objects.values
    boxes, left = _move_boxes(source.boxes * plan.sizes[tiles][:, [0, 1, 0, 1]], tiles, plan)
    sides = np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
    survives = (left >= max(recipe.min_visible, 1e-9)) & (sides >= max(recipe.min_side, 1e-3))
    kept = np.flatnonzero((left >= _UNCUT) | survives)
    samples = plan.tile_samples[tiles]
    kept = kept[np.argsort(samples[kept], kind="stable")]
    return {
        "boxes": np.clip(boxes[kept], 0, plan.size * 2).astype(np.float32),
        "labels": source.labels[kept].astype(np.int64),
        "batch_index": samples[kept],
    }


def _move_boxes(boxes: np.ndarray, tiles: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Return the output box around what is shown of each source box, and the share of it that is shown."""
    matrices = plan.matrices[tiles]
    if plan.upright:
        shown = geometry.intersect(boxes, plan.visible[tiles])
        return geometry.move_upright(shown, matrices), geometry.box_areas(shown) / geometry.box_areas(boxes)
    parts = geometry.clip_polygons(
        geometry.quads_as_polygons(geometry.box_corners(boxes)), plan.planes[tiles]
    )
    left = geometry.polygon_areas(parts) / geometry.box_areas(boxes)
    return geometry.extents(geometry.move_polygons(parts, matrices)), left
