"""Checks of each decoded image by itself."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...errors import Problem
from ..context import CheckContext
from ..findings import Finding, Severity
from ..registry import CLEAN, check, check_problems

check_problems(
    "images.corrupt",
    "Images that cannot be decoded",
    decodes=True,
    remedy=f"Restore the files, or run {CLEAN}, which leaves them out.",
)


@check(
    "images.exif_orientation",
    decodes=True,
    remedy="Check with `libreyolo-data show DATA --file NAME` that the labels fit. If not, remove "
    "the EXIF orientation.",
)
def exif_orientation(context: CheckContext) -> Iterator[Finding]:
    what = "Images with an EXIF orientation; their labels are taken to be for the upright view"
    for split, scan in context.scanned():
        yield from context.image_findings(split, scan.orientations > 1, Severity.WARNING, what)


@check(
    "images.odd_mode",
    decodes=True,
    remedy="Nothing is needed if they belong here, since they are converted as they load. Otherwise "
    "remove them.",
)
def odd_mode(context: CheckContext) -> Iterator[Finding]:
    images_by_bands = Counter[int]()
    for _, scan in context.scanned():
        images_by_bands.update(scan.bands[scan.is_decoded].tolist())
    if not images_by_bands:
        return
    usual, _ = images_by_bands.most_common(1)[0]

    odd = Counter[str]()
    for _, scan in context.scanned():
        odd.update(scan.modes[scan.is_decoded & (scan.bands != usual)].tolist())
    if odd:
        what = f"Images that have not {usual} channels, as most have"
        places = _images_of_other_bands(context, usual)
        yield context.counted_finding(Severity.WARNING, what, None, places, odd.total(), modes=dict(odd))


def _images_of_other_bands(context: CheckContext, usual: int) -> Iterator[Problem]:
    for split, scan in context.scanned():
        for row in np.flatnonzero(scan.is_decoded & (scan.bands != usual)):
            yield split.image_place(row)


@check(
    "images.tiny_or_extreme",
    decodes=True,
    remedy="Replace icons and strips with the full images, or remove them.",
)
def tiny_or_extreme(context: CheckContext) -> Iterator[Finding]:
    least_side = context.settings.min_image_side
    aspect = context.settings.extreme_image_aspect
    what = f"Images with a side under {least_side} px, or over {aspect:g} times the other"
    for split, scan in context.scanned():
        short_sides = scan.sizes.min(axis=1)
        long_sides = scan.sizes.max(axis=1)
        is_odd = (short_sides < least_side) | (long_sides > aspect * short_sides)
        yield from context.image_findings(split, scan.is_decoded & is_odd, Severity.WARNING, what)


@check(
    "images.uniform",
    decodes=True,
    remedy="Replace or remove blank images, unless they are meant as background.",
)
def uniform(context: CheckContext) -> Iterator[Finding]:
    what = "Images of one flat colour"
    for split, scan in context.scanned():
        is_flat = np.ptp(scan.thumbnails, axis=(1, 2)) <= context.settings.uniform_pixel_range
        yield from context.image_findings(split, scan.is_decoded & is_flat, Severity.WARNING, what)
