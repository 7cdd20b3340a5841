"""Checks of objects' rows and boxes, and for labels that were written twice."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...errors import Problem
from ...formats import format_of
from ...formats.accounting.leftovers import lack_of_objects
from ...index_ops.hashes import sweep
from ...reading.sizes import image_sizes
from ...structures.geometry import box_areas, intersect
from ...structures.index import Objects
from ...structures.object_kinds import BOXED_KINDS, BOXES
from ..context import CheckContext, Split
from ..findings import Finding, Severity
from ..registry import CLEAN, check, check_problems

_FEWEST_IMAGES_TO_COMPARE = 20  # fewer say too little about how many objects are usual
_SHARE_THAT_NEEDS_TILES = 0.1  # of the objects; fewer small ones are usual in everyday photos
_DIVIDE_BY_SIZE = (
    "If these rows are in pixels, divide them by the image's width and height. Otherwise correct the "
    "value that each cause names."
)
_ALREADY_CLIPPED = (
    "Nothing is needed if the edge of the image cuts these objects, since they are clipped as they load."
)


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
    """Return which of the (N,) boxes are in range and have an area. The rest are reported already."""
    return _is_in_range(context, split) & _has_area(split) & split.is_measured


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
        has_label_file = split.index.label_files.filled
        if has_label_file.any() and split.is_refused[has_label_file].all():
            continue  # the faults of those files are reported, and are the cause
        lack = lack_of_objects(split.index, split.name, context.crowds)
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


@check("labels.coords_out_of_range", remedy="Move each object to where its image shows it, or delete it.")
def coords_out_of_range(context: CheckContext) -> Iterator[Finding]:
    for split in context.with_kind(*BOXED_KINDS):
        refused = split.problems_of_kind("labels.coords_out_of_range")
        if refused:
            what = "Rows with a value far outside 0..1, perhaps in pixels"
            yield replace(context.refusal(split, what, refused), remedy=_DIVIDE_BY_SIZE)

        reach = np.abs(split.objects.boxes - 0.5)
        is_spilling = (reach > 0.5 + context.settings.box_spill_tolerance).any(axis=1)
        is_misplaced = _is_misplaced(context, split)
        is_accepted = split.is_measured & ~_is_named_by(refused, split, is_spilling | is_misplaced)
        what = "Objects with their centre outside the image"
        yield from context.object_findings(split, is_misplaced & is_accepted, Severity.ERROR, what)

        is_clipped = is_spilling & ~is_misplaced & is_accepted
        what = "Objects that reach past the edge of the image"
        for finding in context.object_findings(split, is_clipped, Severity.WARNING, what):
            yield replace(finding, remedy=_ALREADY_CLIPPED)


def _is_misplaced(context: CheckContext, split: Split) -> NDArray[np.bool_]:
    """Return which of the (N,) objects lie too far out for clipping to be the cure."""
    from_centre = np.abs(split.xywh[:, :2] - 0.5)
    # Other tools refuse a YOLO row whose centre is outside. In other formats, as in DOTA's crops, any part may show.
    if context.config is None or not format_of(context.config).has_text_rows:
        from_centre -= np.abs(split.xywh[:, 2:]) / 2
    return from_centre.max(axis=1) > 0.5 + context.settings.coord_tolerance


def _is_named_by(problems: list[Problem], split: Split, is_asked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which of the (N,) objects are among those that `is_asked`, and on the line of a problem."""
    is_named = np.zeros(len(is_asked), bool)
    if problems:
        lines = {(problem.file, problem.line) for problem in problems}
        places = split.object_places(np.flatnonzero(is_asked))
        is_named[is_asked] = [(place.file, place.line) in lines for place in places]
    return is_named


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


@check(
    "labels.duplicate_box",
    remedy=f"{CLEAN} removes repeated rows. Where two boxes differ a little, delete one if they show one object.",
)
def duplicate_box(context: CheckContext) -> Iterator[Finding]:
    what = "Pairs of nearly equal boxes of one class"
    for split in context.with_kind(*BOXED_KINDS):
        rows = np.flatnonzero(is_sound_box(context, split))
        count = 0
        is_repeat = np.zeros(len(split.objects), bool)
        for later_rows in _repeated_boxes(split, rows, context.settings.duplicate_box_iou):
            count += len(later_rows)
            is_repeat[later_rows] = True
        if count:
            examples = np.flatnonzero(is_repeat)[: context.settings.max_examples]
            places = split.object_places(examples)
            yield context.counted_finding(Severity.WARNING, what, split.name, places, count)


def _repeated_boxes(split: Split, rows: NDArray[np.int64], least_iou: float) -> Iterator[NDArray[np.int64]]:
    """Yield, some at a time, the later object of each nearly equal pair among the objects at `rows`."""
    objects = split.objects
    # One number stands for an object's image and class together. Each group is sorted from left to right.
    image_rows = split.index.objects.owners[rows]
    groups = (image_rows << 32) | objects.labels[rows].view(np.uint32)
    order = np.lexsort((objects.boxes[rows, 0], groups))
    rows = rows[order]
    groups = groups[order]
    boxes = objects.boxes[rows].astype(np.float64)

    # A box that starts further right than this cannot overlap enough, and so is never compared.
    widths = boxes[:, 2] - boxes[:, 0]
    latest_starts = boxes[:, 0] + widths * (1 - least_iou)

    def may_pair(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (groups[first] == groups[second]) & (boxes[second, 0] <= latest_starts[first])

    for first, second in sweep(len(rows), may_pair):
        overlaps = box_areas(intersect(boxes[first], boxes[second]))
        unions = box_areas(boxes[first]) + box_areas(boxes[second]) - overlaps
        is_same = overlaps > least_iou * unions
        if objects.corners is not None:  # two oriented boxes that cross can have the same upright box
            gaps = _corner_gaps(objects.corners[rows[first]], objects.corners[rows[second]])
            long_sides = (boxes[first, 2:] - boxes[first, :2]).max(axis=1)
            is_same &= gaps <= 2 * (1 - least_iou) * long_sides
        later_rows = np.maximum(rows[first], rows[second])
        yield later_rows[is_same]


def _corner_gaps(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return how far, at most, a corner of `first` lies from the nearest of `second`. Both are (N, 4, 2)."""
    distances = np.abs(first[:, :, None] - second[:, None]).max(axis=3)  # (N, 4, 4)
    return distances.min(axis=2).max(axis=1)


@check(
    "labels.identical_files",
    remedy="Check whether one label file was copied by mistake, and label those images again if so.",
)
def identical_files(context: CheckContext) -> Iterator[Finding]:
    what = "Images whose labels are the same as several others'"
    least = context.settings.identical_label_files
    for split in context.with_kind(*BOXED_KINDS):
        index = split.index
        rows = []
        for candidates in _images_by_boxes(split):
            if len(candidates) < least:
                continue
            for group in _images_by_shapes(split, candidates):
                if len(group) >= least:
                    rows += group
        if rows:
            places = (Problem(index.label_files[row], None, "", image=index.images.name(row)) for row in rows)
            yield context.counted_finding(Severity.WARNING, what, split.name, places, len(rows))


def _images_by_boxes(split: Split) -> list[list[int]]:
    """Return the rows of the images that have objects, grouped by their exact boxes and classes."""
    table = np.column_stack([split.objects.boxes.view(np.int32), split.objects.labels])  # (N, 5)
    data = table.tobytes()
    bytes_per_object = table.shape[1] * table.itemsize
    offsets = (split.index.objects.offsets * bytes_per_object).tolist()
    groups: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(split.index.objects.counts).tolist():
        labels = data[offsets[row] : offsets[row + 1]]
        groups.setdefault(labels, []).append(row)
    return list(groups.values())


def _images_by_shapes(split: Split, rows: list[int]) -> list[list[int]]:
    """Return the images at `rows`, grouped by all that their objects have besides a box."""
    groups: dict[bytes, list[int]] = {}
    for row in rows:
        groups.setdefault(_digest_of_shapes(split.index.objects[row]), []).append(row)
    return list(groups.values())


def _digest_of_shapes(objects: Objects) -> bytes:
    digest = hashlib.sha1()
    for column in (objects.corners, objects.keypoints, objects.mask_values):
        if column is not None:
            digest.update(column.tobytes())
    if objects.outlines is not None:
        digest.update(objects.outlines.values.points.values.tobytes())
    if objects.rles is not None:
        digest.update(" ".join(objects.rles).encode())
    if objects.mask_files is not None:
        for row, path in enumerate(objects.mask_files.paths):
            if path:
                digest.update(objects.mask_files.read(row))
    return digest.digest()
