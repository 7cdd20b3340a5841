"""Drawing how mixup, cutmix and copy-paste combine the canvases of a sample."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..structures.columns import Ragged
from ..structures.geometry import box_areas, intersect, move_upright, scale_and_shift
from ..structures.index import Objects
from .crops import boxes_at_origin
from .fitting import FittedTiles
from .picks import CUT, MIXED, PASTED, Picks
from .plan import Plan, Viewport, most_covered, shown_boxes, source_boxes
from .recipe import Augment
from .warps import mirror

_CLEAR_TRIES = 3  # rectangles, of which `clear_cutmix` takes the first that hides nothing

_FLIPPED_PASTE_SCALE = (0.5, 1.5)
_MOST_COVERED = 0.3  # of any box below, by the box of an instance that hides little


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


def lay_flipped_pastes(
    matrices: NDArray[np.float64],
    crops: NDArray[np.float64],
    picks: Picks,
    source_sizes: NDArray[np.float64],
    rng: np.random.Generator,
) -> None:
    """Make each pasted tile a mirrored, resized copy of its main image. Changes `matrices` and `crops`.

    Args:
        matrices: (T, 3, 3) from source pixels to the output.
        crops: (T, 4) xyxy in source pixels.
    """
    pasted, main_tiles = picks.twins
    sizes = source_sizes[pasted]
    low, high = _FLIPPED_PASTE_SCALE
    scales = np.ones_like(sizes) * rng.uniform(low, high, (len(sizes), 1))
    onto_main = scale_and_shift(scales) @ _mirror_across(sizes[:, 0])
    landing_in_crop = move_upright(crops[main_tiles], np.linalg.inv(onto_main))
    matrices[pasted] = matrices[main_tiles] @ onto_main
    crops[pasted] = intersect(boxes_at_origin(sizes), landing_in_crop)


def mirror_pastes(fitted: FittedTiles, picks: Picks) -> FittedTiles:
    """Return `fitted` with each pasted canvas as its base, mirrored about the middle of its image or mosaic."""
    pasted, repeated = picks.twins
    images = move_upright(fitted.crops[repeated], fitted.matrices[repeated])
    mosaic_width = 2 * fitted.output_size[0]
    widths = np.where(picks.is_mosaic[picks.canvases[pasted]], mosaic_width, images[:, 0] + images[:, 2])

    matrices = fitted.matrices.copy()
    matrices[pasted] = _mirror_across(widths) @ matrices[repeated]
    crops = fitted.crops.copy()
    crops[pasted] = crops[repeated]
    return replace(fitted, matrices=matrices, crops=crops)


def _mirror_across(widths: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (N, 3, 3) matrices that take x to `width - x`."""
    flips = np.tile([True, False], (len(widths), 1))
    return mirror(flips, widths[:, None])


def draw_paste_coins(
    recipe: Augment, plan: Plan, fitted: FittedTiles, objects: Ragged[Objects], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return `Plan.paste_coins`, given the `objects` of each tile's source."""
    tiles = objects.owners
    if recipe.copy_paste_mode == "mirror":
        # Both canvases take the same warp, so they are compared before it, whatever it leaves in view.
        on_canvas = intersect(source_boxes(objects, plan.sizes), fitted.crops[tiles])
        boxes = move_upright(on_canvas, fitted.matrices[tiles])
    elif recipe.copy_paste_mode == "sample":
        boxes = shown_boxes(objects, plan)
    else:
        return rng.random(len(tiles)) < recipe.copy_paste_share
    return _hiding_least(plan, boxes, plan.canvases[tiles], recipe.copy_paste_share)


def _hiding_least(
    plan: Plan, boxes: NDArray[np.float64], canvases: NDArray[np.int64], share: float
) -> NDArray[np.bool_]:
    """Return which of (N, 4) `boxes` are pasted: a `share` of those that hide little, the least hiding first."""
    shows = box_areas(boxes) > 0
    has_mixup = np.isin(np.arange(plan.batch_size), plan.samples[plan.roles == MIXED])
    is_chosen = np.zeros(len(boxes), bool)
    for canvas in np.flatnonzero(plan.roles == PASTED).tolist():
        base = plan.samples[canvas]
        candidates = np.flatnonzero(shows & (canvases == canvas))
        hidden = most_covered(boxes[candidates], boxes[shows & (canvases == base)])
        # A mixup partner gets no instances of its own, so its base takes a share for each of the two.
        base_share = min(2 * share, 1) if has_mixup[base] else share
        count = round(base_share * np.count_nonzero(hidden < _MOST_COVERED))
        is_chosen[candidates[np.argsort(hidden, kind="stable")[:count]]] = True
    return is_chosen
