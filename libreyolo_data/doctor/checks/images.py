"""Checks of each decoded image, of its per-pixel targets, and of the size that its labels were made for."""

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

_OTHER_UNIT = 100  # a depth that is this many times off is probably in another unit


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


check_problems(
    "targets.missing",
    "Images with no target file",
    remedy="Add a target file with the stem of each image, or remove those images.",
)
check_problems(
    "targets.ambiguous",
    "Images with several possible target files",
    remedy="Keep one target file for each image, and remove the others.",
)
check_problems(
    "targets.cropped",
    "Targets that are cropped to fit their input",
    Severity.INFO,
    remedy="Nothing is needed if the few pixels that are cut off do not matter. Otherwise correct "
    "the targets' size.",
)
check_problems(
    "targets.size",
    "Images whose target or recorded size does not fit them",
    decodes=True,
    remedy="Export the target or the recorded size again at the size of the image.",
)
check_problems(
    "targets.invalid",
    "Targets that cannot be used",
    decodes=True,
    remedy="Export these targets again in the form that each cause names.",
)
check_problems(
    "masks.unknown_values",
    "Masks with values that are no class",
    decodes=True,
    remedy="Add the values' classes to `names`, or map the values with `label_mapping` in the YAML.",
)
check_problems(
    "masks.unnamed_classes",
    "Masks whose class names are assumed",
    remedy="List the classes under `names` in a YAML, in the order of their values.",
)
check_problems(
    "normals.not_unit",
    "Normal maps with vectors far from unit length",
    decodes=True,
    remedy="Check how the maps encode their vectors, and export them again at unit length.",
)
check_problems(
    "edges.binary",
    "Edge maps that hold only 0 and 1",
    Severity.INFO,
    decodes=True,
    remedy="Nothing is needed if 1 marks an edge. Otherwise save the maps with values from 0 to 255.",
)


@check(
    "depth.scale",
    decodes=True,
    remedy="Set `depth_scale` in the YAML to the stored units per metre, such as 1000, and store all"
    " maps in one unit.",
)
def depth_scale(context: CheckContext) -> Iterator[Finding]:
    what = "Whole-number depth maps read without a `depth_scale`"
    yield from context.problem_findings("depth.scale", what)

    lowest, highest = context.settings.depth_range
    for split, scan in context.scanned():
        if not np.isfinite(scan.depths).any():
            continue
        typical = float(np.nanmedian(scan.depths))
        if not lowest <= typical <= highest:
            message = (
                f"The typical depth is {typical:.3g}, which is no likely number of metres. "
                "Check `depth_scale`."
            )
            yield context.finding(Severity.WARNING, message, split.name, median=typical)
        is_odd = (scan.depths > _OTHER_UNIT * typical) | (scan.depths < typical / _OTHER_UNIT)
        what = f"Images whose depth is {_OTHER_UNIT} times off the others', as if in another unit"
        yield from context.image_findings(split, is_odd, Severity.WARNING, what)
