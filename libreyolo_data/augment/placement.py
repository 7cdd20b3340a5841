"""Drawing a plan: crop, turn, fit, mosaic, warp and flips, composed into one matrix per tile.

The order of the draws, here and in what this calls, is part of what a seed means.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..io.images import Detail, Size
from ..reading.reading import SampleInfo
from ..reading.scaling import training_objects
from ..structures.geometry import move_upright
from ..structures.index import Index
from .crops import boxes_at_origin, least_crop_side
from .fitting import FittedTiles, fit_tiles
from .mixing import draw_paste_coins, draw_shares, lay_flipped_pastes, mirror_pastes, with_clear_cut_outs
from .picks import PASTED, Picks
from .plan import Plan, Viewport
from .randaugment import draw_operations
from .recipe import Augment
from .warps import CanvasSteps, draw_canvas_steps, draw_warps, mirror


def needed_detail(recipe: Augment, size: Size | None) -> Detail | None:
    """Return how much of an image's resolution `recipe` can show at this output size; None for all of it."""
    if size is None or recipe.fit == "native":
        return None
    # A random warp may enlarge the decoded image, up to twice. Crops and resizing may not.
    zoom = max(1.0, recipe.scale[1] / 2) * recipe.resize[1] / least_crop_side(recipe)
    output_width, output_height = size
    if recipe.multi_scale:
        output_width = output_height = max(recipe.multi_scale)
    if recipe.rot90:
        output_width = output_height = max(output_width, output_height)
    may_fill_output = recipe.fit in ("stretch", "cover") or recipe.crop > 0 or recipe.iou_crop > 0

    def detail(width: int, height: int) -> float:
        scales = (output_width / width, output_height / height)
        scale = max(scales) if may_fill_output else min(scales)
        return zoom * scale

    return detail


def draw_plan(
    recipe: Augment,
    picks: Picks,
    sources: Sequence[SampleInfo],
    index: Index,
    size: Size | None,
    rng: np.random.Generator,
) -> Plan:
    """Draw the plan of one batch, given each tile's source. With no `size`, it fits the largest image."""
    steps = draw_canvas_steps(recipe, picks, rng)
    fitted = fit_tiles(recipe, picks, steps, sources, index, size, rng)
    output_size = np.array(fitted.output_size, np.float64)

    warps = draw_warps(recipe, picks.is_mosaic, steps.is_warped, output_size, rng)
    warps = mirror(steps.late_flips, output_size) @ warps
    frames, weights = draw_shares(recipe, picks, output_size, rng)
    if recipe.mixup_pad == "black":
        _frame_lone_partners(warps, frames, picks, steps, fitted)

    if recipe.copy_paste_mode == "mirror":
        fitted = mirror_pastes(fitted, picks)
        is_pasted = picks.roles == PASTED
        warps[is_pasted] = warps[picks.samples[is_pasted]]

    matrices = warps[picks.canvases] @ fitted.matrices
    crops = fitted.crops
    if recipe.copy_paste_mode == "flip":
        lay_flipped_pastes(matrices, crops, picks, fitted.source_sizes, rng)

    # These draws have a generator of their own, so that their number changes none of the batch's later ones.
    seed = int(rng.integers(2**63))
    plan = Plan(
        size=fitted.output_size,
        batch_size=picks.batch_size,
        samples=picks.samples,
        roles=picks.roles,
        weights=weights,
        canvases=picks.canvases,
        sizes=fitted.source_sizes,
        crops=crops,
        viewports=(Viewport(matrices, frames[picks.canvases]),),
        operations=draw_operations(recipe, picks, seed),
    )
    if PASTED not in picks.roles and not recipe.clear_cutmix:
        return plan

    rows = np.array([source.row for source in sources])
    objects = training_objects(index, rows, plan.sizes)
    mixing_rng = np.random.default_rng(seed)
    if PASTED in picks.roles:
        plan = replace(plan, paste_coins=draw_paste_coins(recipe, plan, fitted, objects, mixing_rng))
    if recipe.clear_cutmix:
        plan = with_clear_cut_outs(plan, objects, recipe, bool(index.schema.maps), mixing_rng)
    return plan


def _frame_lone_partners(
    warps: NDArray[np.float64],
    frames: NDArray[np.float64],
    picks: Picks,
    steps: CanvasSteps,
    fitted: FittedTiles,
) -> None:
    """Shrink each lone partner's frame to its image and padding. Changes (C, 3, 3) `warps` and (C, 4) `frames`."""
    partners = steps.is_lone_partner
    # The partner is mirrored with its sample, so that the black lies on either side.
    flips_of_bases = steps.flips[picks.samples[partners]]
    warps[partners] = mirror(flips_of_bases, np.array(fitted.output_size, np.float64))
    padded_boxes = boxes_at_origin(fitted.padded_sizes[picks.first_tiles[partners]])
    frames[partners] = move_upright(padded_boxes, warps[partners])
