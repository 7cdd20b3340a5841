"""Reading one sample of an index from disk."""

from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from ..errors import DataError, LabelError, Problem
from ..io.images import (
    Detail,
    Header,
    Size,
    decode_rgb,
    decode_values,
    read_header,
    reduced_origin,
    reduction,
)
from ..io.images.ranges import PixelRange
from ..structures.index import Index, trainable
from ..structures.outlines import Outlines
from .map_codecs import Note, Raw
from .masks import has_stored_masks, traced_outlines


@dataclass(frozen=True, eq=False)  # with slots, it would be slower to unpickle
class SampleInfo:
    """All of a sample but its pixels. Those may be reduced: pixel k then starts at `origin + k * step`."""

    row: int  # in the index
    name: str
    size: Size  # of the full image that the labels refer to
    step: int = 1
    origin: tuple[float, float] = (0, 0)
    maps: tuple[np.ndarray, ...] = ()  # as the schema lists them; never reduced
    notes: tuple[Note, ...] = ()  # what reading it showed about the dataset's conventions
    outlines: Outlines | None = None  # of its objects, if some had to be traced from pixels

    def without_image(self) -> "SampleInfo":
        """Return a copy that holds nothing more than this class does."""
        return SampleInfo(**{name: getattr(self, name) for name in SampleInfo.__dataclass_fields__})


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(SampleInfo):
    """One decoded sample."""

    pixels: np.ndarray  # (h, w, 3) uint8 RGB


AnySample = TypeVar("AnySample", bound=SampleInfo)


def read_info(index: Index, row: int, header: Header, detail: Detail | None) -> tuple[SampleInfo, Header]:
    """Read the targets of sample `row`, given its file's header. Also return the view that they refer to."""
    view = labelled_view(index, row, header)
    maps: tuple[np.ndarray, ...] = ()
    notes: tuple[Note, ...] = ()
    if index.codecs is not None:
        view, raw = _read_raw(index, row, view)
        maps = index.codecs[row].decode(raw)
        notes = tuple(raw.notes)
    step = 1 if detail is None else reduction(detail(*view.upright))
    origin = reduced_origin(view, step)
    return SampleInfo(row, index.images.name(row), view.upright, step, origin, maps, notes), view


def read_sample(
    index: Index, row: int, detail: Detail | None = None, file: tuple[bytes, Header] | None = None
) -> Sample:
    """Decode sample `row`, at reduced size if `detail` says that less than half its resolution is needed."""
    if file is None:
        data = index.images.read(row)
        header = read_header(data, index.images.name(row))
    else:
        data, header = file
    info, view = read_info(index, row, header, detail)
    pixels: np.ndarray = decode_rgb(data, view, info.name, info.step, pixel_range_of(index, row))
    if index.swapped is not None and index.swapped[row]:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return Sample(**vars(info), pixels=pixels)


def pixel_range_of(index: Index, row: int) -> PixelRange:
    """Return how the sample's values are mapped to 0..255."""
    if index.pixel_ranges is None:
        return PixelRange()
    low, high, is_inferred = index.pixel_ranges[row].tolist()
    return PixelRange(low, high, bool(is_inferred))


def labelled_view(index: Index, row: int, header: Header | None = None) -> Header:
    """Return the sample's header, with no orientation if its labels refer to the pixels as stored."""
    header = header or index.images.header(row)
    if index.as_stored is not None and index.as_stored[row]:
        header = replace(header, orientation=1)
    if index.sizes is not None and (recorded := tuple(index.sizes[row].tolist()))[0]:
        return _view_that_fits(
            header, recorded, 1, index.images.name(row), f"its size in {index.label_files[row]}"
        )
    return header


def _view_that_fits(header: Header, size: tuple[int, ...], scale: int, name: str, what: str) -> Header:
    """Return the upright view, or the stored one if only that is `size` / `scale`, rounded down."""
    for view in (header, replace(header, orientation=1)):
        if view.upright == (size[0] // scale, size[1] // scale):
            return view
    width, height = header.upright
    expected = (
        f", not {scale} times that. Check `scale`" if scale > 1 else ". Targets are never resized to fit"
    )
    raise LabelError(
        f"{name}: the image is {width}x{height}, but {what} is {size[0]}x{size[1]}{expected}.", "targets.size"
    )


def _read_raw(index: Index, row: int, header: Header) -> tuple[Header, Raw]:
    assert index.codecs is not None
    as_stored = index.as_stored is not None and bool(index.as_stored[row])
    name, codec, scale = index.images.name(row), index.codecs[row], index.schema.maps[0].scale
    objects = index.objects[row] if codec.needs_objects else None
    if codec.needs_objects and not codec.is_rgb:  # it is painted, and has no file
        return header, Raw(np.empty((*header.upright[::-1], 0)), name, None, objects, [])

    assert index.maps is not None
    target, data = index.maps.name(row), index.maps.read(row)
    if codec.is_rgb:
        own = read_header(data, target)
        own = replace(own, orientation=1) if as_stored else own
        pixel_range = pixel_range_of(index, row) if index.schema.maps[0].is_image else None
        values = decode_rgb(data, own, target, pixel_range=pixel_range)
    else:
        values = decode_values(data, target, as_stored)
    header = _view_that_fits(header, values.shape[1::-1], scale, name, target)
    width, height = header.upright
    values = values[: height * scale, : width * scale]

    mask = None
    if index.masks is not None and index.masks.paths[row]:
        mask = decode_values(index.masks.read(row), index.masks.name(row), as_stored)
        if mask.shape[:2] != (height, width):
            found = f"{index.masks.name(row)} is {mask.shape[1]}x{mask.shape[0]}"
            raise LabelError(f"{name}: the image is {width}x{height}, but {found}.", "targets.size")
        mask = np.isfinite(mask) & (mask > 0)
        mask = mask if mask.ndim == 2 else mask[..., :3].any(axis=2)
    return header, Raw(values, f"{target} (of {name})", mask, objects, [])


def with_outlines(sample: AnySample, index: Index) -> AnySample:
    """Return `sample` with the outlines of its training objects, if any of them is given as pixels."""
    objects = index.objects.values
    if objects.rles is None and objects.mask_files is None:
        return sample
    own = trainable(index.objects.take(np.array([sample.row]))).values
    return replace(sample, outlines=traced_outlines(own, sample.size)) if has_stored_masks(own) else sample


def unreadable(index: Index, row: int, error: DataError) -> Problem:
    """Return the record of a sample that `read_sample` refused."""
    name = index.images.name(row)
    kind = error.kind if isinstance(error, LabelError) else "images.corrupt"
    return Problem(name, None, str(error).removeprefix(f"{name}: "), kind, True, name)
