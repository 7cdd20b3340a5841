"""Drawing a plan: crop, turn, fit, mosaic, warp and flips, composed into one matrix per tile."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..io.images import Detail, Size
from ..samples.reading import SampleInfo
from ..structures.columns import Ragged
from ..structures.geometry import box_areas, intersect, move_upright, scale_and_shift
from ..structures.index import Index, Objects, trainable
from .crops import TRIES, draw_frames, least_crop_side, most_varied
from .picks import CUT, MIXED, PASTED, Picks
from .plan import Plan
from .recipe import Augment

# Where a mosaic's centre is on the tile of each quadrant, as a share of the tile's size.
_CENTRE_ON_TILE = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
_SWAP_AXES = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])
# One to three quarter turns are a swap of the axes or not, and then these mirrorings.
_TURN_FLIPS = np.array([[False, False], [False, True], [True, True], [True, False]])
_MIRRORED_PASTE_SCALE = (0.5, 1.5)


def needed_detail(recipe: Augment, size: Size | None) -> Detail | None:
    """Return how much of an image's resolution `recipe` can show at this output size; None for all of it."""
    if size is None or recipe.fit == "native":
        return None
    # A random warp may enlarge the decoded image, up to twice. Crops and resizing may not.
    zoom = max(1.0, recipe.scale[1] / 2) * recipe.resize[1] / least_crop_side(recipe)
    size = (max(recipe.multi_scale),) * 2 if recipe.multi_scale else size
    across, down = (max(size),) * 2 if recipe.rot90 else size
    choose = max if recipe.fit in ("stretch", "cover") or recipe.crop or recipe.iou_crop else min
    return lambda width, height: zoom * choose(across / width, down / height)


def draw_plan(
    recipe: Augment,
    picks: Picks,
    sources: Sequence[SampleInfo],
    index: Index,
    size: Size | None,
    rng: np.random.Generator,
) -> Plan:
    """Draw the geometry of one batch, given each tile's source. With no `size`, it fits the largest image."""
    count, of_tile = len(picks.samples), picks.canvases
    sizes, in_mosaic = (
        np.array([source.size for source in sources], np.float64),
        picks.is_mosaic[of_tile, None],
    )
    is_plain = (picks.roles == MIXED) & (recipe.mixup_partner == "lone")
    flips = rng.random((count, 2)) < (recipe.hflip, recipe.vflip)
    is_warped = picks.is_mosaic | ((rng.random(count) < recipe.affine) & ~is_plain)
    # Most lone images are mirrored before they are fitted, so that their padding stays where `fit` says.
    flips_last = (picks.is_mosaic | (is_warped & (recipe.pivot == "corner")))[:, None]

    def objects() -> Ragged[Objects]:
        return trainable(index.objects.take(np.array([source.row for source in sources])))

    frames = draw_frames(recipe, sizes, objects, ~in_mosaic[:, 0], rng)
    matrices, shown = _orient(recipe, frames, (flips & ~flips_last)[of_tile], rng)
    if recipe.multi_scale:
        size = (int(rng.choice(recipe.multi_scale)),) * 2
    size = size or (int(shown[:, 0].max()), int(shown[:, 1].max()))
    out = np.array(size, np.float64)
    fitted, partner_scales = _fitted_sizes(recipe, shown, out, is_plain[of_tile], rng)
    rooms = np.tile(out, (len(fitted), 1))  # how much of the output each tile and its padding fill
    if recipe.mixup_pad == "black":
        rooms = np.clip(np.round(out * partner_scales), 1, out)
    matrices = scale_and_shift(fitted / shown) @ matrices

    corners = _lone_corners(recipe, rooms - fitted, is_plain[of_tile], rng)
    if recipe.max_class_share < 1:
        tries = np.stack(
            [_lone_corners(recipe, rooms - fitted, is_plain[of_tile], rng) for _ in range(TRIES)], axis=1
        )
        choices = zip(
            (source.maps[0] for source in sources), np.linalg.inv(matrices), tries, np.minimum(out, fitted)
        )
        corners = np.array(
            [most_varied(*choice, recipe.max_class_share, index.schema.maps[0].fill) for choice in choices]
        )
    if recipe.mosaic:
        centres = np.floor((1 + rng.uniform(-1, 1, (count, 2)) * recipe.mosaic_shift) * out)
        corners = np.where(in_mosaic, centres[of_tile] - fitted * _CENTRE_ON_TILE[picks.quadrants], corners)
    matrices[:, :2, 2] += corners
    crops = intersect(frames, np.concatenate([np.zeros_like(sizes), sizes], axis=1))
    if recipe.mosaic:
        canvas = move_upright(np.tile([0, 0, *2 * out], (len(crops), 1)), np.linalg.inv(matrices))
        crops = np.where(in_mosaic, intersect(crops, canvas), crops)

    warps = _mirror(flips & flips_last, out) @ _draw_warps(recipe, picks.is_mosaic, is_warped, out, rng)
    parts, weights = _draw_shares(recipe, picks, out, rng)
    first_tiles = np.searchsorted(of_tile, np.arange(count))
    if recipe.mixup_pad == "black":
        # The partner is mirrored with its sample, so that the black lies on either side.
        warps[is_plain] = _mirror(flips[picks.samples[is_plain]], out)
        corner_rooms = np.concatenate([np.zeros_like(rooms), rooms], axis=1)[first_tiles[is_plain]]
        parts[is_plain] = move_upright(corner_rooms, warps[is_plain])
    matrices = warps[of_tile] @ matrices
    if recipe.copy_paste_mode == "flip":
        pasted = picks.roles == PASTED
        tiles = first_tiles[pasted]
        main_tiles = first_tiles[picks.samples[pasted]]
        onto_main, crops[tiles] = _draw_mirrored_pastes(sizes[tiles], crops[main_tiles], rng)
        matrices[tiles] = matrices[main_tiles] @ onto_main
    window = (matrices, parts[of_tile])
    seed = int(rng.integers(2**63))
    return Plan(
        size, picks.batch_size, picks.samples, picks.roles, weights, of_tile, sizes, crops, (window,), seed
    )


def _mirror(flips: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return scale_and_shift(1.0 - 2 * flips, flips * sizes)


def _draw_mirrored_pastes(
    sizes: NDArray[np.float64], crops: NDArray[np.float64], rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return (N, 3, 3) matrices that lay each image over itself, and the (N, 4) part that lands in its crop."""
    scales = np.ones_like(sizes) * rng.uniform(*_MIRRORED_PASTE_SCALE, (len(sizes), 1))
    matrices = scale_and_shift(scales) @ _mirror(np.tile([True, False], (len(sizes), 1)), sizes)
    whole = np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    return matrices, intersect(whole, move_upright(crops, np.linalg.inv(matrices)))


def _orient(
    recipe: Augment, crops: np.ndarray, flips: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices that put each crop, turned and mirrored, at the origin; and its size there."""
    shown = crops[:, 2:] - crops[:, :2]
    matrices = scale_and_shift(np.ones_like(shown), -crops[:, :2])
    if recipe.rot90:
        turns = rng.integers(1, 4, len(crops)) * (rng.random(len(crops)) < recipe.rot90)
        if recipe.rot90_turns == "one":
            turns = np.minimum(turns, 1)
        odd = turns % 2 == 1
        matrices[odd], shown[odd] = _SWAP_AXES @ matrices[odd], shown[odd, ::-1]
        flips = flips ^ _TURN_FLIPS[turns]
    return _mirror(flips, shown) @ matrices, shown


def _fitted_sizes(
    recipe: Augment, sizes: np.ndarray, out: np.ndarray, is_plain: np.ndarray, rng: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each image's (T, 2) size once fitted, and the (T, 1) factor that `mixup_scale` had in that.

    Sizes are whole pixels, so that an image's edges lie between pixels.
    """
    ratios = np.ones_like(sizes) if recipe.fit == "native" else out / sizes
    if recipe.fit != "stretch":
        ratios = (np.max if recipe.fit == "cover" else np.min)(ratios, axis=1, keepdims=True)
    if recipe.resize != (1, 1):
        ratios = ratios * rng.uniform(*recipe.resize, (len(sizes), 1))
    partner_scales = np.ones((len(sizes), 1))
    if is_plain.any():
        partner_scales[is_plain] = rng.uniform(*recipe.mixup_scale, (is_plain.sum(), 1))
        ratios = ratios * partner_scales
    return np.maximum(np.round(sizes * ratios), 1), partner_scales


def _lone_corners(
    recipe: Augment, spare: np.ndarray, is_plain: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return where an image that is no mosaic's starts, given how much smaller than the output it is."""
    corners = np.where(spare < 0, np.round(spare / 2), spare // 2 if recipe.fit == "letterbox" else 0)
    if recipe.random_place or is_plain.any():
        corners = np.where(
            (spare < 0) & (is_plain[:, None] | recipe.random_place),
            -np.floor(rng.random(spare.shape) * (1 - spare)),
            corners,
        )
    return corners


def _draw_warps(
    recipe: Augment, is_mosaic: np.ndarray, applies: np.ndarray, out: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (C, 3, 3) matrices from each canvas to the output. A mosaic's canvas is twice as large."""
    count = len(is_mosaic)
    draws = rng.uniform(-1, 1, (count, 7)) * applies[:, None]
    zoom = np.where(applies, rng.uniform(*recipe.scale, count), 1.0)
    pivot = out / 2 if recipe.pivot == "center" else np.zeros(2)
    ones = np.ones((count, 2))
    offsets = applies[:, None] * np.array(recipe.warp_offset)  # (C, 3) degrees, shear and translate

    warps = scale_and_shift(ones, -pivot * (1 + is_mosaic[:, None]))
    if recipe.perspective:
        tilt = scale_and_shift(ones)
        tilt[:, 2, :2] = draws[:, :2] * recipe.perspective
        warps = tilt @ warps
    if recipe.degrees or recipe.shear or any(recipe.warp_offset[:2]):
        angle = np.radians(draws[:, 2] * recipe.degrees + offsets[:, 0])
        turn, shear = scale_and_shift(ones * np.cos(angle)[:, None]), scale_and_shift(ones)
        turn[:, 0, 1], turn[:, 1, 0] = np.sin(angle), -np.sin(angle)
        shear[:, 0, 1], shear[:, 1, 0] = np.tan(np.radians(draws[:, 3:5] * recipe.shear + offsets[:, 1:2])).T
        warps = shear @ turn @ warps
    shifts = (draws[:, 5:] * recipe.translate + offsets[:, 2:]) * out
    return scale_and_shift(ones * zoom[:, None], pivot + shifts) @ warps


def _draw_shares(
    recipe: Augment, picks: Picks, out: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of the output that each canvas may fill, and the canvas's share of its sample."""
    frames, weights = np.tile([0, 0, *out], (len(picks.roles), 1)), np.ones(len(picks.roles))
    if recipe.mixup or recipe.cutmix:
        mixed, cut = picks.roles == MIXED, picks.roles == CUT
        weights[mixed] = rng.beta(recipe.mixup_alpha, recipe.mixup_alpha, mixed.sum())
        centres, halves = rng.random((cut.sum(), 2)) * out, np.sqrt(rng.random((cut.sum(), 1))) * out / 2
        frames[cut] = intersect(
            frames[cut], np.concatenate([centres - halves, centres + halves], axis=1).round()
        )
        weights[cut] = box_areas(frames[cut]) / out.prod()
        weights[picks.samples[mixed | cut]] -= weights[mixed | cut]
    return frames, weights
