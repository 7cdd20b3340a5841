"""Drawing how mixup and cutmix combine the canvases of a sample."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged
from ..structures.geometry import box_areas, intersect
from ..structures.index import Objects
from .crops import boxes_at_origin
from .overlaps import most_covered, shown_boxes
from .picks import CUT, MIXED, Picks
from .plan import Plan, Viewport
from .recipe import Augment

_CLEAR_TRIES = 3  # rectangles, of which `clear_cutmix` takes the first that hides nothing


def draw_shares(
    recipe: Augment, picks: Picks, output_size: NDArray[np.float64], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the (C, 4) xyxy frame that each canvas may fill, and (C,) the canvas's share of its sample."""
    count = len(picks.roles)
    frames = boxes_at_origin(np.tile(output_size, (count, 1)))
    weights = np.ones(count)
    if not (recipe.mixup or recipe.faint_mixup or recipe.cutmix):
        return frames, weights

    is_mixed = picks.roles == MIXED
    shares = rng.beta(recipe.mixup_alpha, recipe.mixup_alpha, is_mixed.sum())
    weights[is_mixed] = np.minimum(shares, 1 - shares) if recipe.faint_mixup else shares

    is_cut = (picks.roles == CUT) & (recipe.cutmix > 0)  # `clear_cutmix` draws its rectangles later
    frames[is_cut] = intersect(frames[is_cut], _draw_cut_outs(int(is_cut.sum()), output_size, rng))
    weights[is_cut] = box_areas(frames[is_cut]) / output_size.prod()

    is_partner = is_mixed | is_cut
    bases = picks.samples[is_partner]
    weights[bases] -= weights[is_partner]
    return frames, weights


def with_clear_cut_outs(
    plan: Plan, objects: Ragged[Objects], recipe: Augment, has_maps: bool, rng: np.random.Generator
) -> Plan:
    """Return `plan` with the rectangles of `clear_cutmix`, given the `objects` of each tile's source.

    A rectangle touches no object of its sample, and brings one of its own or a map. If none is found, it is empty.
    """
    cuts = np.flatnonzero(plan.roles == CUT)
    if not len(cuts):
        return plan
    boxes = shown_boxes(objects, plan)
    shows = box_areas(boxes) > 0
    if plan.paste_coins is not None:
        shows &= ~plan.is_pasted[objects.owners] | plan.paste_coins
    canvases = plan.canvases[objects.owners]

    frames = plan.frames.astype(np.float64)
    for cut in cuts.tolist():
        in_sample = shows & (plan.samples[canvases] == plan.samples[cut])
        below = boxes[in_sample & (canvases != cut)]
        own = boxes[in_sample & (canvases == cut)]
        tries = intersect(frames[cut], _draw_cut_outs(_CLEAR_TRIES, frames[cut, 2:], rng))
        first_clear = tries[most_covered(tries, below) == 0][:1]
        brings_object = (most_covered(first_clear, own) > recipe.min_visible).any()
        frames[cut] = first_clear[0] if len(first_clear) and (brings_object or has_maps) else 0
    return replace(plan, viewports=(Viewport(plan.matrices, frames[plan.canvases]),))


def _draw_cut_outs(
    count: int, output_size: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (count, 4) xyxy boxes of whole pixels, which may reach past the output."""
    centres = rng.random((count, 2)) * output_size
    half_sides = np.sqrt(rng.random((count, 1))) * output_size / 2
    return np.concatenate([centres - half_sides, centres + half_sides], axis=1).round()
