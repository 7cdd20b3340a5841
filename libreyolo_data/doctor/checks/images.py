"""Checks of each decoded image by itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...errors import Problem
from ..context import CheckContext
from ..findings import Finding, Severity
from ..registry import CLEAN, check, check_problems

_CHECK_STORED_VIEW = (
    "Check with `libreyolo-data show DATA --file NAME` that the labels fit. If they do, nothing is needed, "
    "though other tools may turn these images."
)

check_problems(
    "images.corrupt",
    "Images that cannot be decoded",
    decodes=True,
    remedy=f"Restore the files, or run {CLEAN}, which leaves them out.",
)


@check(
    "images.exif_orientation",
    decodes=True,
    remedy="Check with `libreyolo-data show DATA --file NAME` that the labels fit. If they were drawn on "
    'the pixels as stored, pass `exif="ignore"`.',
)
def exif_orientation(context: CheckContext) -> Iterator[Finding]:
    for split, scan in context.scanned():
        what = "Images with an EXIF orientation; their labels are taken to be for the upright view"
        yield from context.image_findings(split, scan.is_turned, Severity.WARNING, what)

        is_as_stored = (scan.orientations > 1) & ~scan.is_turned
        what = (
            "Images whose EXIF orientation is not applied; their labels are taken to be for the stored pixels"
        )
        for finding in context.image_findings(split, is_as_stored, Severity.WARNING, what):
            yield replace(finding, remedy=_CHECK_STORED_VIEW)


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
    places: list[Problem] = []
    for split, scan in context.scanned():
        # An image that has the dataset's own channels is not odd, however many others are converted.
        is_converted = scan.is_decoded & (scan.bands != split.index.schema.channels)
        rows = np.flatnonzero(is_converted & (scan.bands != usual))
        odd.update(scan.modes[rows].tolist())
        places += map(split.image_place, rows[: context.settings.max_examples])
    if odd:
        what = f"Images that have not {usual} channels, as most have"
        yield context.counted_finding(Severity.WARNING, what, None, places, odd.total(), modes=dict(odd))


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
