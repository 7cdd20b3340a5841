"""Accounting for the objects that reading or writing would remove or give another shape."""

from dataclasses import replace

import numpy as np

from ..config import Config
from ..errors import Problem
from ..formats import read_index
from ..formats.records.measuring import with_sizes
from ..formats.yolo.writer import is_too_far_out
from ..structures.geometry import extents
from ..structures.index import Index
from ..structures.soundness import ROUNDING
from .change_log import Cleaning

_KEEP_BOXES = '`task="detect"` writes boxes for all objects'


def with_outsiders_refused(config: Config, split: str, index: Index) -> Index:
    """Return `index` with a fatal problem for each object that lay wholly outside its image.

    Its coordinates are wrong, so the image may well show it, and would teach that it is background.
    """
    if not any(problem.kind == "labels.degenerate_box" for problem in index.problems):
        return index
    as_written = read_index(config, split, index.schema.task)  # `index` has lost these objects
    if as_written.unmeasured is not None:
        as_written = with_sizes(as_written)
    x1, y1, x2, y2 = as_written.objects.values.boxes.T
    has_area = (x2 > x1) & (y2 > y1)
    is_outside = (np.maximum(x1, y1) >= 1) | (np.minimum(x2, y2) <= 0)
    rows = np.flatnonzero(has_area & is_outside)
    cause = "the object lies wholly outside the image; correct or delete it"
    refusals = as_written.object_problems(rows, "labels.degenerate_box", cause, fatal=True)
    return index.replace(problems=(*index.problems, *refusals))


def record_rectangles(index: Index, ledger: Cleaning) -> None:
    """Record the files whose boxes are written as polygons, since the dataset has masks."""
    objects = index.objects.values
    if objects.outlines is None or objects.from_polygon is None:
        # Only the reader knows which objects had no mask.
        notes = [problem for problem in index.problems if problem.kind == "labels.box_as_mask"]
        ledger.add("rectangle", [replace(note, cause=f"{note.cause}; {_KEEP_BOXES}") for note in notes])
        return
    rows, counts = np.unique(index.objects.owners[~objects.from_polygon], return_counts=True)
    for row, count in zip(rows.tolist(), counts.tolist()):
        cause = f"boxes that are now polygons: {count:,}; {_KEEP_BOXES}"
        ledger.add("rectangle", [Problem(index.label_files[row], None, cause, image=index.images.name(row))])


def record_cut_polygons(index: Index, ledger: Cleaning) -> None:
    """Record what the YOLO writer cuts: all polygons of an image in which one reaches too far out."""
    objects = index.objects.values
    if objects.outlines is None or objects.corners is not None:
        return
    boxes = extents(objects.outlines.values.points)
    image_rows = index.objects.owners[objects.outlines.owners]
    is_in_cut_image = np.isin(image_rows, image_rows[is_too_far_out(boxes)])
    reaches_out = ((boxes < -ROUNDING) | (boxes > 1 + ROUNDING)).any(axis=1)
    rows = np.unique(objects.outlines.owners[is_in_cut_image & reaches_out])
    entries = index.object_problems(rows, "", "the polygon reaches past the edge of the image")
    ledger.add("cut_polygon", entries)
    cut_images = {entry.image for entry in entries}
    ledger.left = [
        entry for entry in ledger.left if entry.kind != "overhang" or entry.image not in cut_images
    ]
