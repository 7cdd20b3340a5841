"""Drawing how the canvases of a sample are combined: mixup, cutmix and copy-paste."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..samples.reading import SampleInfo
from ..structures.geometry import box_areas, intersect, move_upright, scale_and_shift
from ..structures.index import Index
from .crops import boxes_at_origin
from .picks import CUT, MIXED, PASTED, Picks
from .recipe import Augment
from .warps import mirror

_PASTE_CHANCE = 0.5  # of each instance of a pasted canvas
_MIRRORED_PASTE_SCALE = (0.5, 1.5)


def draw_shares(
    recipe: Augment, picks: Picks, output_size: NDArray[np.float64], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the (C, 4) xyxy frame that each canvas may fill, and (C,) the canvas's share of its sample."""
    count = len(picks.roles)
    frames = boxes_at_origin(np.tile(output_size, (count, 1)))
    weights = np.ones(count)
    if not (recipe.mixup or recipe.cutmix):
        return frames, weights

    is_mixed = picks.roles == MIXED
    weights[is_mixed] = rng.beta(recipe.mixup_alpha, recipe.mixup_alpha, is_mixed.sum())

    is_cut = picks.roles == CUT
    frames[is_cut] = intersect(frames[is_cut], _draw_cut_outs(int(is_cut.sum()), output_size, rng))
    weights[is_cut] = box_areas(frames[is_cut]) / output_size.prod()

    is_partner = is_mixed | is_cut
    bases = picks.samples[is_partner]
    weights[bases] -= weights[is_partner]
    return frames, weights


def _draw_cut_outs(
    count: int, output_size: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (count, 4) xyxy boxes of whole pixels, which may reach past the output."""
    centres = rng.random((count, 2)) * output_size
    half_sides = np.sqrt(rng.random((count, 1))) * output_size / 2
    return np.concatenate([centres - half_sides, centres + half_sides], axis=1).round()


def draw_mirrored_pastes(
    sizes: NDArray[np.float64], crops: NDArray[np.float64], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return (N, 3, 3) matrices that lay each image over itself, and the (N, 4) part that lands in its crop."""
    count = len(sizes)
    low, high = _MIRRORED_PASTE_SCALE
    scales = np.ones_like(sizes) * rng.uniform(low, high, (count, 1))
    flips = np.tile([True, False], (count, 1))
    matrices = scale_and_shift(scales) @ mirror(flips, sizes)
    landing_in_crop = move_upright(crops, np.linalg.inv(matrices))
    return matrices, intersect(boxes_at_origin(sizes), landing_in_crop)


def draw_paste_coins(
    picks: Picks, sources: Sequence[SampleInfo], index: Index, seed: int
) -> NDArray[np.bool_] | None:
    """Return `Plan.paste_coins`."""
    if PASTED not in picks.roles:
        return None
    rows = np.array([source.row for source in sources])
    offsets = index.objects.offsets
    object_count = (offsets[rows + 1] - offsets[rows]).sum()
    return np.random.default_rng(seed).random(object_count) < _PASTE_CHANCE
