"""From the values in a target file to a map. Each dataset's conventions are the fields of its codec.

The `repr` of a codec is part of the keys in stored caches, so its class name and fields must stay as they are.

A mask that is saved as JPEG has noise, which can be taken off black and white, but not off other values.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import LabelError
from ..io.images import decode_values, jpeg_segments
from ..io.images.colours import Palette, distinct, has_colours, look_up_colours, packed_colours
from ..io.images.pillow import open_image
from ..structures.index import Objects
from ..structures.maps import IGNORE
from ..structures.outlines import rasterise, with_points

_LEVELS = 1 << 16
# What a value in a class mask may be, from best to worst.
_LISTED = 0
_UNMAPPED = 1  # ignored, with a note
_UNKNOWN = 2  # an error
_MOST_NAMED = 10  # values, colours or ids in one message

Maps = tuple[NDArray[Any], ...]  # as the schema lists them

_BLOCK = 8  # JPEG codes squares of this side one by one, so its noise stays near an edge
_REACH = 2 * _BLOCK  # of that noise in pixels, also in a mask that was saved or resized more than once
_MOST_BLOCK_ERROR = 32  # the mean distance of a block's pixels from black or white
_MOST_UNEVEN_SHARE = 0.02  # of the pixels beyond that reach, those that may differ from the rest


class Note(NamedTuple):
    """A remark about a dataset's conventions, from reading one of its targets."""

    kind: str
    cause: str


class RawTarget(NamedTuple):
    """What a codec is given."""

    values: NDArray[Any]  # (H, W) or (H, W, C), as in the file
    name: str
    mask: NDArray[np.bool_] | None  # (H, W), from the sample's second file
    objects: Objects | None  # the sample's, if the codec asks for them
    notes: list[Note]  # for remarks about the whole dataset


class Codec:
    """Reads one kind of target file."""

    is_rgb = False  # decode the file as an image, not as raw values
    needs_objects = False

    def read_values(self, data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
        """Return the (H, W) or (H, W, C) values in a target file."""
        return decode_values(data, name, as_stored)

    def decode(self, raw: RawTarget) -> Maps:
        """Return the sample's maps."""
        raise NotImplementedError

    def relabel(self, ids: NDArray[np.integer], ignore: int) -> "Codec":
        """Return the codec that gives class `ids[c]` for class c, and `ignore` where that is -1."""
        return self


def one_channel(values: NDArray[Any], name: str, what: str) -> NDArray[Any]:
    """Return the (H, W) values, which may have been saved as equal colour channels."""
    if values.ndim == 2:
        return values
    if values.shape[2] > 2 and _channels_differ(values):
        raise LabelError(f"{name}: {what} has one channel, but this is a colour image.")
    return np.ascontiguousarray(values[..., 0])


def _channels_differ(values: NDArray[Any]) -> bool:
    return bool((values[..., :3] != values[..., :1]).any())


def is_float(values: NDArray[Any]) -> bool:
    """Whether a file held floating-point values."""
    return values.dtype.kind == "f"


def _class_dtype(ignore: int) -> type[np.integer]:
    """Return the dtype of a class map with this ignore value."""
    return np.uint8 if ignore == IGNORE else np.int32


def _look_up(values: NDArray[np.integer], table: NDArray[Any]) -> NDArray[Any]:
    """Return `table[values]`. OpenCV is quicker at that, but takes only 8-bit values."""
    return cv2.LUT(values, table[:256]) if values.dtype == np.uint8 else table[values]


@dataclass(frozen=True)
class ClassCodec(Codec):
    """Pixel values to class ids."""

    classes: tuple[tuple[int, int], ...]  # pixel value, and its class or -1 for ignore
    ignore: int = IGNORE
    ignores_others: bool = False  # a value not in `classes` is ignored, and not an error
    palette: Palette = ()  # for masks saved in colour
    advice: str = "Add them to `names`, or set `ignore_index` or `label_mapping`."  # for other values

    @cached_property
    def _class_of_value(self) -> NDArray[np.integer]:
        table = np.full(_LEVELS, self.ignore, _class_dtype(self.ignore))
        values, classes = np.array(self.classes, np.int64).reshape(-1, 2).T
        table[values] = np.where(classes < 0, self.ignore, classes)
        return table

    @cached_property
    def _status_of_value(self) -> NDArray[np.uint8]:
        table = np.full(_LEVELS, _UNMAPPED if self.ignores_others else _UNKNOWN, np.uint8)
        table[[value for value, _ in self.classes]] = _LISTED
        return table

    def read_values(self, data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
        return decode_mask(data, name, as_stored)

    def mask_values(self, stored: NDArray[Any], name: str) -> NDArray[Any]:
        """Return the (H, W) values that a mask file's pixels stand for."""
        if self.palette and has_colours(stored):
            values = look_up_colours(stored, self.palette)
            if values.min() >= 0:
                return values
            if _channels_differ(stored):  # otherwise it holds values, saved as equal channels
                # A colour that is not in the palette is given as -1 less its packed channels.
                packed = -1 - np.unique(values[values < 0])[:_MOST_NAMED]
                unknown = [tuple(colour.to_bytes(3, "little")) for colour in packed.tolist()]
                raise LabelError(
                    f"{name}: the colours {unknown} belong to no class. List each class as `name:R,G,B` in "
                    "`labelmap.txt`, in the dataset's folder.",
                    "masks.unknown_values",
                )
        return one_channel(stored, name, "a class mask")

    def decode(self, raw: RawTarget) -> Maps:
        values = self.mask_values(raw.values, raw.name)
        may_be_too_large = values.itemsize > 2
        if is_float(values) or (may_be_too_large and not 0 <= values.min() <= values.max() < _LEVELS):
            raise LabelError(f"{raw.name}: a class mask holds whole numbers from 0 to {_LEVELS - 1}.")
        self._check_values(values, raw)
        return (_look_up(values, self._class_of_value),)

    def _check_values(self, values: NDArray[np.integer], raw: RawTarget) -> None:
        """Raise for values that are not in `classes`, or note them if they are to be ignored."""
        statuses = _look_up(values, self._status_of_value)
        worst = statuses.max()
        if worst == _LISTED:
            return
        unlisted = np.flatnonzero(np.bincount(values[statuses != _LISTED])).tolist()
        if worst == _UNKNOWN:
            cause = f"the values {unlisted[:_MOST_NAMED]} are neither a class nor the ignore value"
            raise LabelError(f"{raw.name}: {cause}. {self.advice}", "masks.unknown_values")
        for value in unlisted:
            cause = f"mask value {value} is not in `label_mapping`, so it is ignored"
            raw.notes.append(Note("masks.unknown_values", cause))

    def relabel(self, ids: NDArray[np.integer], ignore: int) -> "ClassCodec":
        classes = tuple((value, -1 if old < 0 else int(ids[old])) for value, old in self.classes)
        return replace(self, classes=classes, ignore=ignore)


@dataclass(frozen=True)
class PaintedCodec(Codec):
    """No file: the sample's polygons, painted in order over a background class."""

    background: int  # -1 for ignore
    ignore: int = IGNORE
    needs_objects = True

    def decode(self, raw: RawTarget) -> Maps:
        objects = raw.objects
        assert objects is not None and objects.outlines is not None
        height, width = raw.values.shape[:2]
        size = (width, height)
        background = self.ignore if self.background < 0 else self.background
        classes = np.full((height, width), background, _class_dtype(self.ignore))
        points = objects.outlines.values.points
        in_pixels = with_points(objects.outlines, points.holding(points.values * size))
        patches = rasterise(in_pixels, size)
        labels = objects.labels
        if objects.ignored is not None:
            labels = np.where(objects.ignored, self.ignore, labels)
        for patch, label in zip(patches, labels.tolist()):
            classes[patch.place][patch.pixels] = label
        return (classes,)

    def relabel(self, ids: NDArray[np.integer], ignore: int) -> "PaintedCodec":
        return PaintedCodec(-1 if self.background < 0 else int(ids[self.background]), ignore)


@dataclass(frozen=True)
class SegmentCodec(Codec):
    """Colours to segment ids: R + 256 G + 65536 B. Segments that are not trained on become void."""

    is_rgb = True
    needs_objects = True
    picture = "the PNG"  # what messages call the two places that hold ids
    listing = "the JSON"

    def decode(self, raw: RawTarget) -> Maps:
        assert raw.objects is not None and raw.objects.ids is not None
        ids = packed_colours(raw.values)
        present = set(distinct(ids).tolist()) - {0}
        listed = set(raw.objects.ids.tolist())
        if present != listed:
            if present - listed:
                unmatched = present - listed
                where = f"{self.picture} but not {self.listing}"
            else:
                unmatched = listed - present
                where = f"{self.listing} but not {self.picture}"
            raise LabelError(f"{raw.name}: the segment ids {sorted(unmatched)[:_MOST_NAMED]} are in {where}.")
        if raw.objects.ignored is not None:
            for segment in raw.objects.ids[raw.objects.ignored]:
                ids[ids == segment] = 0
        return (ids,)


@dataclass(frozen=True)
class RecordSegmentCodec(SegmentCodec):
    """The same for records, which have fields in place of files."""

    picture = "`segments`"
    listing = "`segment_ids`"


@dataclass(frozen=True)
class CleanCodec(Codec):
    """A clean image, and any inpainting mask."""

    is_rgb = True

    def decode(self, raw: RawTarget) -> Maps:
        return (raw.values,) if raw.mask is None else (raw.values, raw.mask.view(np.uint8))


def decode_mask(data: bytes, name: str, as_stored: bool = False) -> NDArray[Any]:
    """Return what `decode_values` does. A JPEG gives (H, W) values of 0 and 255, and raises if it shows others."""
    values = decode_values(data, name, as_stored)
    if data.startswith(b"GIF8"):
        return _shades_of_gif(data, values)
    if not data.startswith(jpeg_segments.START_BYTES):
        return values
    grey = values if values.ndim == 2 else cv2.cvtColor(values[..., :3], cv2.COLOR_RGB2GRAY)
    _, mask = cv2.threshold(grey, 127, 255, cv2.THRESH_BINARY)
    if not _is_only_noise(cv2.absdiff(grey, mask), mask):
        raise LabelError(
            f"{name}: a JPEG mask can only be black and white, and this one has other values or colours, which "
            "JPEG does not keep exactly. Export the masks as PNG."
        )
    return mask


def _shades_of_gif(data: bytes, indices: NDArray[Any]) -> NDArray[Any]:
    """Return the shades of a GIF that has only greys. Every GIF has a palette, in whatever order its writer chose."""
    palette = open_image(data).getpalette()
    if palette is None or indices.ndim != 2:
        return indices
    colours = np.array(palette, np.uint8).reshape(-1, 3).take(indices, axis=0, mode="clip")
    is_grey = (colours == colours[..., :1]).all()
    return np.ascontiguousarray(colours[..., 0]) if is_grey else indices


def _is_only_noise(errors: NDArray[Any], mask: NDArray[Any]) -> bool:
    """Whether JPEG explains the (H, W) `errors`, which are how far a file's pixels are from those of `mask`."""
    if not mask.any():
        return bool(errors.min() == errors.max() <= _BLOCK)  # with no edge, there is no noise
    if cv2.blur(errors, (_BLOCK, _BLOCK)).max() > _MOST_BLOCK_ERROR:
        return False
    # Class ids such as 1 and 2 are as dark as noise, but they also lie far from anything white.
    is_near_white = cv2.dilate(mask, np.ones((2 * _REACH + 1,) * 2, np.uint8)) > 0
    far_errors = errors[~is_near_white]
    uneven_count = np.count_nonzero(far_errors != far_errors.min(initial=255))
    return bool(uneven_count <= _MOST_UNEVEN_SHARE * len(far_errors))
