"""Checks of objects' rows and boxes."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...errors import Problem
from ...formats.accounting.leftovers import lack_of_objects
from ...samples.sizes import image_sizes
from ...structures.object_kinds import BOXED_KINDS, BOXES
from ..context import CheckContext, Split
from ..findings import Finding, Severity
from ..registry import check, check_problems

_FEWEST_IMAGES_TO_COMPARE = 20  # fewer say too little about how many objects are usual
_SHARE_THAT_NEEDS_TILES = 0.1  # of the objects; fewer small ones are usual in everyday photos

check_problems(
    "labels.syntax",
    "Rows or files that cannot be read",
    remedy='Correct each row or file as its cause says, or leave those images out with `on_error="skip"`.',
)
check_problems(
    "labels.class_out_of_range",
    "Objects of a class that has no name",
    remedy="Add the class to `names`, or correct the ids, which count from 0.",
)
check_problems(
    "labels.zero_based",
    "VOC boxes with a coordinate of 0",
    remedy="If your tool counts pixels from 0, and not from 1 as VOC does, set `voc_origin: 0` in a YAML.",
)
check_problems(
    "labels.empty_xml",
    "VOC files with nothing in them",
    remedy="Export these files again, unless their images are background.",
)
check_problems(
    "labels.size_mismatch",
    "Label files that record another size than their image has",
    remedy="Check with `libreyolo-data show DATA --file NAME` that the labels fit, and correct the "
    "recorded size.",
)
check_problems(
    "labels.repeated_image",
    "Notes of images that several records name",
    remedy="Give each image one record that holds all of its objects.",
)
check_problems(
    "labels.inclusive_box",
    "Boxes that were one pixel short of their mask",
    Severity.INFO,
    remedy="Nothing is needed: the boxes are widened to their masks as they are read.",
)


def _is_in_range(context: CheckContext, split: Split) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have their centre and size between 0 and 1."""
    furthest = np.abs(split.xywh - 0.5).max(axis=1)
    return furthest <= 0.5 + context.settings.coord_tolerance


def _has_area(split: Split) -> NDArray[np.bool_]:
    return (split.xywh[:, 2] > 0) & (split.xywh[:, 3] > 0)


def is_sound_box(context: CheckContext, split: Split) -> NDArray[np.bool_]:
    """Return which of the (N,) boxes are in range and have an area. The rest are errors already."""
    return _is_in_range(context, split) & _has_area(split)


def _has_known_image_size(split: Split) -> NDArray[np.bool_]:
    return split.image_sizes[:, 0] > 0


def _relative_sides(split: Split) -> NDArray[np.float64]:
    """Return the boxes' (N, 2) sides as shares of their image's longer side. An unknown image is square."""
    sizes = np.where(_has_known_image_size(split)[:, None], split.image_sizes, 1)
    return split.xywh[:, 2:] * sizes / _longer_sides(split, sizes)


def _longer_sides(split: Split, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the (N, 1) side that is scaled to `imgsz`, for images of (N, 2) `sizes`. It may be a tile's."""
    shown_sizes = sizes if split.tile is None else np.minimum(sizes, split.tile)
    return np.maximum(shown_sizes[:, :1], shown_sizes[:, 1:])


@check(
    "labels.no_objects",
    remedy="Put the labels where the message says that they are looked for, or name the right `task`.",
)
def no_objects(context: CheckContext) -> Iterator[Finding]:
    if context.config is None:  # the dataset is open already
        return
    for split in context.splits.values():
        lack = lack_of_objects(split.index, split.name)
        if lack:
            yield context.finding(Severity.ERROR, f"The split does not open: {lack}.", split.name)


@check(
    "labels.polygon_line",
    remedy='Nothing is needed for detection. To train on the polygons, pass `task="segment"`.',
)
def polygon_line(context: CheckContext) -> Iterator[Finding]:
    what = "Polygon rows, whose extent is used as the box"
    for split in context.with_kind(BOXES):
        if split.objects.from_polygon is not None:
            yield from context.object_findings(split, split.objects.from_polygon, Severity.INFO, what)


@check(
    "labels.coords_out_of_range",
    remedy="Move each object into its image, or delete it; what only reaches past an edge is clipped for you. "
    "Only YOLO text labels hold fractions, so if those are in pixels, divide them by the image's size.",
)
def coords_out_of_range(context: CheckContext) -> Iterator[Finding]:
    for split in context.with_kind(*BOXED_KINDS):
        is_in_range = _is_in_range(context, split)
        places = _places_out_of_range(split, is_in_range)
        if places:
            what = "Objects with their centre outside the image, or larger than it"
            if places[0].file.lower().endswith(".txt"):
                what = "Objects with a centre or size outside 0..1, perhaps in pixels"
            yield context.counted_finding(Severity.ERROR, what, split.name, places, len(places))

        reach = np.abs(split.objects.boxes - 0.5)
        is_spilling = (reach > 0.5 + context.settings.box_spill_tolerance).any(axis=1)
        what = "Objects that reach past the edge of the image"
        yield from context.object_findings(split, is_spilling & is_in_range, Severity.WARNING, what)


def _places_out_of_range(split: Split, is_in_range: NDArray[np.bool_]) -> list[Problem]:
    """Return the objects that are out of range by their box or by the reader's word, each of them once."""
    places: dict[tuple[str, int | str | None], Problem] = {}
    for place in split.object_places(np.flatnonzero(~is_in_range)):
        # In a format without lines, only the cause tells the objects of a file apart.
        places[place.file, place.line or place.cause] = place
    # The reader refuses more than a box can show: a stray keypoint, or a single corner.
    for problem in split.problems_of_kind("labels.coords_out_of_range"):
        places[problem.file, problem.line] = problem
    return list(places.values())


@check("labels.degenerate_box", remedy="Draw these boxes again, or delete their rows.")
def degenerate_box(context: CheckContext) -> Iterator[Finding]:
    what = "Boxes with a width or height of 0 or less"
    for split in context.with_kind(*BOXED_KINDS):
        yield from context.object_findings(split, ~_has_area(split), Severity.ERROR, what)


@check(
    "labels.tiny_object",
    remedy="Delete those that are stray clicks. For real objects, train at a larger `imgsz`.",
)
def tiny_object(context: CheckContext) -> Iterator[Finding]:
    imgsz = context.settings.imgsz
    least = context.settings.tiny_box_px
    what = f"Boxes under {least:g} px at imgsz {imgsz}"
    for split in context.with_kind(*BOXED_KINDS):
        short_sides = _relative_sides(split).min(axis=1) * imgsz
        is_tiny = (short_sides < least) & is_sound_box(context, split)
        if "labels.needs_tiles" in context.check_ids:  # that check reports these, with a better remedy
            is_tiny &= ~_would_gain_from_tiles(context, split)
        yield from context.object_findings(
            split, is_tiny, Severity.WARNING, what, imgsz=imgsz, threshold_px=least
        )


@check(
    "labels.needs_tiles",
    remedy="Train on tiles, or at a larger `imgsz`. `libreyolo-data show DATA --tile SIZE` draws the tiles.",
)
def needs_tiles(context: CheckContext) -> Iterator[Finding]:
    imgsz = context.settings.imgsz
    least = context.settings.tile_below_px
    for split in context.with_kind(*BOXED_KINDS):
        would_gain = _would_gain_from_tiles(context, split)
        if not would_gain.any():
            continue
        share = would_gain.mean()
        severity = Severity.WARNING if share >= _SHARE_THAT_NEEDS_TILES else Severity.INFO
        advice = f"`dataset.tiled({imgsz})` keeps their size"
        what = f"Objects that shrink to under {least:g} px at imgsz {imgsz} ({advice})"
        yield from context.object_findings(split, would_gain, severity, what, imgsz=imgsz, threshold_px=least)


def _would_gain_from_tiles(context: CheckContext, split: Split) -> NDArray[np.bool_]:
    """Return which of the (N,) objects are too small at `imgsz`, but large enough in their own images."""
    least = context.settings.tile_below_px
    short_sides = _relative_sides(split).min(axis=1) * context.settings.imgsz
    is_small = (short_sides < least) & is_sound_box(context, split)
    own_sides = np.zeros(len(is_small))
    own_sides[is_small] = (split.xywh[is_small, 2:] * _sizes_of_images(split, is_small)).min(axis=1)
    return own_sides >= least


def _sizes_of_images(split: Split, is_asked: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the size of the image of each object that `is_asked`. Without a scan, their headers are read."""
    if split.scan is not None:
        return split.image_sizes[is_asked]
    rows, positions = np.unique(split.index.objects.owners[is_asked], return_inverse=True)
    return image_sizes(split.index.take(rows), if_unreadable=(0, 0))[positions]


@check(
    "labels.huge_box",
    remedy="Look at them with `libreyolo-data show DATA --file NAME`, and redraw those that do not "
    "fit an object.",
)
def huge_box(context: CheckContext) -> Iterator[Finding]:
    limit = context.settings.huge_box_area
    what = f"Boxes that cover over {limit:.0%} of their image"
    for split in context.with_kind(*BOXED_KINDS):
        areas = split.xywh[:, 2] * split.xywh[:, 3]
        is_huge = (areas > limit) & _is_in_range(context, split)
        yield from context.object_findings(split, is_huge, Severity.WARNING, what)


@check(
    "labels.extreme_aspect",
    remedy="Look at them with `libreyolo-data show DATA --file NAME`, and delete those that are "
    "slips of the mouse.",
)
def extreme_aspect(context: CheckContext) -> Iterator[Finding]:
    aspect = context.settings.extreme_box_aspect
    for split in context.with_kind(*BOXED_KINDS):
        sides = _relative_sides(split)
        # An image that was not decoded may be oblong, which makes a box seem thinner than it is.
        allowance = np.where(_has_known_image_size(split), 1, 2)
        is_thin = sides.max(axis=1) > sides.min(axis=1) * aspect * allowance
        is_thin &= is_sound_box(context, split)
        yield from context.object_findings(split, is_thin, Severity.WARNING, "Boxes that are extremely thin")


@check(
    "labels.crowded_image",
    remedy="Check that the objects are real, and that your model's limit of detections per image is "
    "high enough.",
)
def crowded_image(context: CheckContext) -> Iterator[Finding]:
    for split in context.with_kind(*BOXED_KINDS):
        counts = split.index.objects.counts
        if len(counts) < _FEWEST_IMAGES_TO_COMPARE:
            continue
        limit = max(3 * np.percentile(counts, 99), context.settings.crowded_min_objects)
        what = f"Images with more than {limit:.0f} objects"
        yield from context.image_findings(split, counts > limit, Severity.INFO, what)
