"""Instance masks at an image's own size, from polygons, run lengths or image files."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import LabelError
from ..io.images import Size, decode_values
from ..io.images.colours import instance_values
from ..structures.columns import Ragged, Strings, concat, to_offsets
from ..structures.geometry import extents
from ..structures.index import Files, Objects
from ..structures.outlines import MAX_REACH, Outlines, Patch, Rings, rasterise, with_points

# A character of COCO's run-length strings, less that of "0", holds 5 bits of a number and a flag.
_DIGIT_BITS = 5
_DIGIT_MASK = 0b011111
_SIGN_BIT = 0b010000  # in the last digit of a number
_MORE_FOLLOWS = 0b100000
_MOST_DIGITS = 7


def _pixel_points(rings: Rings, size: Size) -> NDArray[np.float64]:
    """Return the (P, 2) points of `rings` in pixels."""
    # The doctor also shows objects that no dataset accepts, and drawing trusts its input.
    points = rings.points.values.astype(np.float64)
    return np.where(np.isnan(points), 0, points.clip(-MAX_REACH, MAX_REACH)) * size


def pixel_polygons(rings: Rings, size: Size) -> list[list[float]]:
    """Return flat `x, y, ...` lists in pixels. Rounding undoes float32's error, so COCO's numbers come back."""
    numbers = _pixel_points(rings, size).round(3).ravel().tolist()
    offsets = (2 * rings.points.offsets).tolist()
    return [numbers[start:end] for start, end in itertools.pairwise(offsets)]


def expand_runs(counts: str) -> NDArray[np.int64]:
    """Return the run lengths in COCO's string form: signed groups of 5 bits, as steps from two runs back."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    last_digits = np.flatnonzero((codes & _MORE_FOLLOWS) == 0)
    lengths = np.diff(last_digits, prepend=-1)
    is_complete = len(last_digits) > 0 and last_digits[-1] == len(codes) - 1
    if not is_complete or lengths.max() > _MOST_DIGITS or codes.min() < 0 or codes.max() > 63:
        raise ValueError("`counts` is not a COCO run-length string")

    # Each number is in two's complement, with its lowest digit first.
    first_digits = last_digits + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(first_digits, lengths)
    runs = np.add.reduceat((codes & _DIGIT_MASK) << (_DIGIT_BITS * places), first_digits)
    is_negative = (codes[last_digits] & _SIGN_BIT) != 0
    runs -= is_negative.astype(np.int64) << (_DIGIT_BITS * lengths)

    # The first three numbers are lengths, and each later one is the step from two runs back.
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def decode_rle(counts: str, height: int) -> Patch:
    """Return the mask of compressed COCO run lengths. pycocotools would fill and transpose the whole image."""
    runs = expand_runs(counts)  # clear and set by turns
    set_runs = 2 * np.flatnonzero(runs[1::2]) + 1
    if not len(set_runs):
        return Patch((slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool))

    # Runs go down one column after another. Only the columns from the first set pixel to the last are made.
    first = set_runs[0]
    inner_runs = runs[first : set_runs[-1] + 1]
    left, clear_above = divmod(int(runs[:first].sum()), height)
    clear_below = -(clear_above + inner_runs.sum()) % height
    runs = np.concatenate([[clear_above], inner_runs, [clear_below]])
    is_set = np.arange(len(runs)) % 2 == 1
    by_column = np.repeat(is_set, runs).view(np.uint8).reshape(-1, height)

    top, _, row_count, _ = cv2.boundingRect(by_column)  # x runs down the image here
    rows = slice(top, top + row_count)
    columns = slice(left, left + len(by_column))
    return Patch((rows, columns), cv2.transpose(by_column[:, rows]).view(bool))


def encode_rle(mask: NDArray[Any]) -> str:
    """Return the compressed COCO run-length counts of an (H, W) 0/1 mask."""
    from pycocotools import mask as coco_mask  # most datasets never need it

    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


def instance_patches(objects: Objects, size: Size) -> Iterator[Patch]:
    """Yield each object's mask, within its box. Polygons are drawn as pycocotools draws them."""
    assert objects.outlines is not None
    rings = objects.outlines.values
    outlines = with_points(objects.outlines, rings.points.holding(_pixel_points(rings, size)))
    for drawn, stored in zip(rasterise(outlines, size), _stored_masks(objects, size)):
        yield drawn if stored is None else stored


def instance_masks(objects: Objects, size: Size) -> Iterator[NDArray[np.uint8]]:
    """Yield each object's (H, W) 0/1 uint8 mask."""
    for patch in instance_patches(objects, size):
        mask = np.zeros(size[::-1], np.uint8)
        mask[patch.place] = patch.pixels
        yield mask


def place_of(mask: NDArray[np.uint8]) -> tuple[slice, slice]:
    """Return the rows and columns around all that is set in an (H, W) mask."""
    set_rows = np.flatnonzero(mask.max(axis=1))  # several times as fast as OpenCV's search of the whole mask
    if not len(set_rows):
        return slice(0, 0), slice(0, 0)
    rows = slice(int(set_rows[0]), int(set_rows[-1]) + 1)
    left, _, width, _ = cv2.boundingRect(mask[rows])
    return rows, slice(left, left + width)


def stacked_masks(objects: Objects, size: Size) -> NDArray[np.uint8]:
    """Return the (N, H, W) 0/1 masks of all objects."""
    width, height = size
    masks = np.zeros((len(objects), height, width), np.uint8)
    for mask, patch in zip(masks, instance_patches(objects, size)):
        mask[patch.place] = patch.pixels
    return masks


def value_boxes(values: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the sorted values above 0 of an (H, W) map, and the xyxy box of each, in one pass."""
    # Each row is cut into runs of one value. The box of a value is the extent of its runs.
    is_start = np.ones(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=values.size)
    ys, xs = np.divmod(starts, values.shape[1])
    run_boxes = np.stack([xs, ys, xs + lengths, ys + 1], axis=1)

    found, owners = np.unique(values.ravel()[starts], return_inverse=True)
    corners = run_boxes[np.argsort(owners)].reshape(-1, 2)
    boxes = extents(Ragged(corners, 2 * to_offsets(np.bincount(owners))))
    is_object = found > 0
    return found[is_object].astype(np.int64), boxes[is_object]


def connected_regions(is_set: NDArray[np.bool_]) -> tuple[NDArray[np.int64], list[str]]:
    """Return the (N, 4) xyxy boxes and the run lengths of the regions in an (H, W) mask, from the top down.

    Pixels that touch at a corner are connected.
    """
    from pycocotools import mask as coco_mask  # most datasets never need it

    _, numbers = cv2.connectedComponents(is_set.view(np.uint8), connectivity=8)
    _, boxes = value_boxes(numbers)

    # COCO's runs go down one column after another. One pass finds those of all regions.
    by_column = cv2.transpose(numbers).ravel()
    starts = np.flatnonzero(np.diff(by_column, prepend=-1))
    runs = np.column_stack([starts, np.append(starts[1:], by_column.size)])
    owners = by_column[starts]
    runs_of = Ragged.grouped(runs[np.argsort(owners, kind="stable")], np.sort(owners), len(boxes) + 1)

    height, width = is_set.shape
    order = np.lexsort((boxes[:, 0], boxes[:, 1]))
    rles = []
    for number in (order + 1).tolist():
        lengths = np.diff(runs_of[number].ravel(), prepend=0, append=by_column.size)
        plain = {"counts": np.trim_zeros(lengths, "b").tolist(), "size": [height, width]}
        rles.append(coco_mask.frPyObjects(plain, height, width)["counts"].decode())
    return boxes[order], rles


def has_stored_masks(objects: Objects) -> bool:
    """Whether any object is given as pixels, and not as polygons."""
    if objects.rles is not None and objects.rles.filled.any():
        return True
    return objects.mask_files is not None and bool(objects.mask_files.paths.filled.any())


def traced_outlines(objects: Objects, size: Size) -> Outlines:
    """Return every object's outline, tracing those that are given as pixels, so that all move alike."""
    assert objects.outlines is not None
    parts = []
    for row, stored in enumerate(_stored_masks(objects, size)):
        if stored is None:
            parts.append(objects.outlines[row])
            continue
        rings = stored.traced()
        points = (rings.points.values / size).astype(np.float32)
        parts.append(rings.replace(points=rings.points.holding(points)))
    return Ragged(concat(parts), to_offsets([len(part) for part in parts]))


def with_traced_masks(objects: Ragged[Objects], sizes: NDArray[Any]) -> Ragged[Objects]:
    """Return the objects of images of (n, 2) `sizes`, with every mask as an outline and none as pixels."""
    values = objects.values
    if values.outlines is not None and has_stored_masks(values):
        own_outlines = [
            traced_outlines(objects[row], tuple(sizes[row].tolist()))
            for row in np.flatnonzero(objects.counts).tolist()
        ]
        values = values.replace(outlines=concat(own_outlines))
    return objects.holding(values.replace(rles=None, mask_files=None, mask_values=None))


def with_holes_as_rles(objects: Ragged[Objects], sizes: NDArray[Any]) -> Ragged[Objects]:
    """Return the objects of images of (n, 2) `sizes`, with run lengths for those that no polygon can store."""
    values = objects.values
    outlines = values.outlines
    if outlines is None or not outlines.values.holes.any():
        return objects
    has_holes = np.bincount(outlines.owners[outlines.values.holes], minlength=len(values)) > 0
    owners = objects.owners
    rles = [""] * len(values)
    for row in np.flatnonzero(has_holes).tolist():
        (mask,) = instance_masks(values.between(row, row + 1), tuple(sizes[owners[row]].tolist()))
        rles[row] = encode_rle(mask)
    outlines = outlines.filter(~has_holes[outlines.owners])
    return objects.holding(values.replace(outlines=outlines, rles=Strings(rles)))


@dataclass(frozen=True, eq=False)
class _MaskFile:
    """The decoded pixels of a file that holds one instance or several."""

    values: NDArray[Any]  # (H, W)
    boxes: dict[int, list[int]]  # xyxy around the pixels of each value, if values tell instances apart

    @classmethod
    def read(cls, files: Files, row: int, size: Size, has_instance_values: bool) -> "_MaskFile":
        """Read a file, which must have the `size` of its image."""
        name = files.name(row)
        stored = decode_values(files.read(row), name)
        values = instance_values(stored) if has_instance_values else np.atleast_3d(stored)[..., 0]
        width, height = size
        if values.shape != (height, width):
            raise LabelError(
                f"{name}: {values.shape[1]}x{values.shape[0]}, but its image is {width}x{height}."
            )
        if not has_instance_values:
            return cls(values, {})
        found, boxes = value_boxes(values)
        return cls(values, dict(zip(found.tolist(), boxes.tolist())))

    def patch(self, value: int) -> Patch:
        """Return the pixels of this value; for 0, all those above 0."""
        if not value:
            is_set = self.values > 0
            place = place_of(is_set.view(np.uint8))
            return Patch(place, is_set[place].copy())
        height, width = self.values.shape
        x1, y1, x2, y2 = self.boxes.get(value, (0, 0, width, height))
        place = (slice(y1, y2), slice(x1, x2))
        return Patch(place, self.values[place] == value)


def _stored_masks(objects: Objects, size: Size) -> Iterator[Patch | None]:
    """Yield the part of each object's mask that may be set; None for one of polygons."""
    files = objects.mask_files
    values = objects.mask_values
    last_location = None
    for row in range(len(objects)):
        counts = "" if objects.rles is None else objects.rles[row]
        if counts:
            yield decode_rle(counts, height=size[1])
        elif files is not None and files.paths[row]:
            # The instances of one file follow each other, so each file is decoded once.
            offset = 0 if files.spans is None else files.spans[row, 0]
            location = (files.paths[row], offset)
            if location != last_location:
                mask_file = _MaskFile.read(files, row, size, has_instance_values=values is not None)
                last_location = location
            yield mask_file.patch(0 if values is None else int(values[row]))
        else:
            yield None
