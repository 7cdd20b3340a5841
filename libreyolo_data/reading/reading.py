"""Reading one sample of an index from disk."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, LabelError, Problem, SourceLostError
from ..io.images import (
    Detail,
    Header,
    Size,
    decode_image,
    decode_rgb,
    decode_values,
    for_channels,
    read_header,
    reduced_origin,
    reduction,
)
from ..io.images.geometry import PICKED_ORIGIN, pick
from ..io.images.ranges import PixelRange
from ..structures.index import Index
from ..structures.outlines import Outlines
from .map_codecs import Codec, Note, RawTarget
from .masks import has_stored_masks, traced_outlines
from .scaling import NOTE_KINDS, notes_of_objects, objects_of


@dataclass(frozen=True, eq=False)  # with slots, it would be slower to unpickle
class SampleInfo:
    """All of a sample but its pixels. Those may be reduced: pixel k then starts at `origin + k * step`."""

    row: int  # in the index
    name: str
    size: Size  # of the full image that the labels refer to
    step: int = 1
    origin: tuple[float, float] = (0, 0)
    maps: tuple[NDArray[Any], ...] = ()  # as the schema lists them; never reduced
    notes: tuple[Note, ...] = ()  # what reading it showed about the dataset's conventions
    outlines: Outlines | None = None  # of its objects, if some had to be traced from pixels
    is_unmeasured: bool = False  # in the index, so its objects are still to be scaled to `size`

    def without_image(self) -> "SampleInfo":
        """Return a copy that holds nothing more than this class does."""
        values = {name: getattr(self, name) for name in SampleInfo.__dataclass_fields__}
        return SampleInfo(**values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(SampleInfo):
    """One decoded sample."""

    pixels: NDArray[np.uint8]  # (h, w, C)


AnySample = TypeVar("AnySample", bound=SampleInfo)

# Tiles are mostly read in order, so each index of whole images keeps the last that tiles were cut from.
_last_wholes: WeakKeyDictionary[Index, Sample] = WeakKeyDictionary()


def read_info(index: Index, row: int, header: Header, detail: Detail | None) -> tuple[SampleInfo, Header]:
    """Read the targets of sample `row`, given its file's header. Also return the view that they refer to."""
    view = labelled_view(index, row, header)
    maps: tuple[NDArray[Any], ...] = ()
    notes: tuple[Note, ...] = ()
    if index.codecs is not None:
        view, raw = _read_raw(index, row, view)
        maps = index.codecs[row].decode(raw)
        notes = tuple(raw.notes)
    step = 1 if detail is None else reduction(detail(*view.upright))
    origin = PICKED_ORIGIN if step > 1 and index.schema.keeps_noise else reduced_origin(view, step)
    info = SampleInfo(row, index.images.name(row), view.upright, step, origin, maps, notes)
    return _with_checked_objects(info, index), view


def _with_checked_objects(sample: AnySample, index: Index) -> AnySample:
    """Return `sample` with the notes of its objects, if only its size can show what is wrong with them."""
    if sample.is_unmeasured or not index.is_unmeasured(sample.row):
        return sample
    # A sample from a cache has the notes of whatever labels its image had then.
    others = tuple(note for note in sample.notes if note.kind not in NOTE_KINDS)
    notes = others + notes_of_objects(index, sample.row, sample.size)
    return replace(sample, notes=notes, is_unmeasured=True)


def read_sample(
    index: Index, row: int, detail: Detail | None = None, file: tuple[bytes, Header] | None = None
) -> Sample:
    """Decode sample `row`, at reduced size if `detail` says that less than half its resolution is needed.

    `file` is the image's bytes and header, if they have been read already. A tile is never reduced.
    """
    if index.tiling is not None:
        return _read_tile(index, row, file)
    if file is None:
        data = index.images.read(row)
        header = read_header(data, index.images.name(row))
    else:
        data, header = file
    info, view = read_info(index, row, header, detail)
    pixels = decode_pixels(index, row, data, view, info.step)
    return Sample(**vars(info), pixels=pixels)


def eighth_size(*_: object) -> float:
    """Ask `read_sample` for an eighth of an image's size, at which a JPEG decodes quickest."""
    return 1 / 8


def _read_tile(index: Index, row: int, file: tuple[bytes, Header] | None) -> Sample:
    """Return a tile with pixels and maps of its own, which may be changed and keep no large image alive."""
    assert index.tiling is not None and index.whole_rows is not None
    images = index.tiling.whole
    whole_row = int(index.whole_rows[row])
    whole = _last_wholes.get(images)
    if whole is None or whole.row != whole_row:
        del whole  # two large images are never held at once
        _last_wholes.pop(images, None)
        whole = read_sample(images, whole_row, file=file)
        _last_wholes[images] = whole
    tile = cut_tile(whole, index, row)
    return replace(tile, pixels=tile.pixels.copy(), maps=tuple(values.copy() for values in tile.maps))


def labelled_view(index: Index, row: int, header: Header | None = None) -> Header:
    """Return the sample's header, with no orientation if its labels refer to the pixels as stored.

    That of a tile has the tile's size, and is upright.
    """
    if index.tiling is not None:
        assert index.whole_rows is not None and index.sizes is not None
        view = labelled_view(index.tiling.whole, int(index.whole_rows[row]), header)
        width, height = index.sizes[row].tolist()
        return replace(view, stored=(width, height), orientation=1)
    header = for_channels(header or index.images.header(row), index.schema.channels)
    if _is_labelled_as_stored(index, row):
        header = replace(header, orientation=1)
    if index.sizes is None:
        return header
    width, height = index.sizes[row].tolist()
    if not width:
        return header
    what = f"its size in {index.label_files[row]}"
    return _view_that_fits(header, (width, height), 1, index.images.name(row), what)


def _is_labelled_as_stored(index: Index, row: int) -> bool:
    return index.as_stored is not None and bool(index.as_stored[row])


def _view_that_fits(
    header: Header, size: Size, scale: int, name: str, what: str, may_scale: bool = False
) -> Header:
    """Return the upright view, or the stored one if only that is `size` / `scale`, rounded down.

    The error for a size that fits neither calls the image `name`, and the thing of that size `what`.
    """
    for view in (header, replace(header, orientation=1)):
        if view.upright == (size[0] // scale, size[1] // scale):
            return view
    width, height = header.upright
    mismatch = f"{name}: the image is {width}x{height}, but {what} is {size[0]}x{size[1]}"
    if scale > 1:
        raise LabelError(f"{mismatch}, not {scale} times that. Check `scale`.", "targets.size")
    advice = "Targets are never resized to fit."
    factor = size[0] // width
    if may_scale and factor > 1 and (size[0] // factor, size[1] // factor) == (width, height):
        advice += (
            f" For super-resolution, pass scale={factor} with records, or set `scale: {factor}` in a YAML."
        )
    raise LabelError(f"{mismatch}. {advice}", "targets.size")


def _read_raw(index: Index, row: int, header: Header) -> tuple[Header, RawTarget]:
    """Return the view of the image that the sample's target fits, and what its codec is to be given."""
    assert index.codecs is not None
    codec = index.codecs[row]
    name = index.images.name(row)
    objects = objects_of(index, row, header.upright) if codec.needs_objects else None
    if codec.needs_objects and not codec.is_rgb:  # it is painted, and has no file
        width, height = header.upright
        return header, RawTarget(np.empty((height, width, 0)), name, None, objects, [])

    assert index.maps is not None
    target_name = index.maps.name(row)
    values = _read_target_values(index, row, target_name, codec)
    target_height, target_width = values.shape[:2]
    scale = index.schema.maps[0].scale
    view = _view_that_fits(
        header, (target_width, target_height), scale, name, target_name, index.schema.maps[0].is_image
    )
    width, height = view.upright
    values = values[: height * scale, : width * scale]
    mask = _read_mask(index, row, view.upright)
    return view, RawTarget(values, f"{target_name} (of {name})", mask, objects, [])


def _read_target_values(index: Index, row: int, name: str, codec: Codec) -> NDArray[Any]:
    """Return the (H, W) or (H, W, C) values in the sample's target file, which is called `name`."""
    assert index.maps is not None
    data = index.maps.read(row)
    as_stored = _is_labelled_as_stored(index, row)
    if not codec.is_rgb:
        return codec.read_values(data, name, as_stored)
    header = read_header(data, name)
    if as_stored:
        header = replace(header, orientation=1)
    pixel_range = pixel_range_of(index, row) if index.schema.maps[0].is_image else None
    return decode_rgb(data, header, name, pixel_range=pixel_range)


def _read_mask(index: Index, row: int, size: Size) -> NDArray[np.bool_] | None:
    """Return (H, W) where the sample's second target file is set, if it has one."""
    if index.masks is None or not index.masks.paths[row]:
        return None
    name = index.masks.name(row)
    values = decode_values(index.masks.read(row), name, _is_labelled_as_stored(index, row))
    width, height = size
    if values.shape[:2] != (height, width):
        found = f"{name} is {values.shape[1]}x{values.shape[0]}"
        raise LabelError(
            f"{index.images.name(row)}: the image is {width}x{height}, but {found}.", "targets.size"
        )
    is_set = np.isfinite(values) & (values > 0)
    return is_set if is_set.ndim == 2 else is_set[..., :3].any(axis=2)


def with_outlines(sample: AnySample, index: Index) -> AnySample:
    """Return `sample` with the outlines of its training objects, if any of them is given as pixels."""
    sample = _with_checked_objects(sample, index)
    all_objects = index.objects.values
    if all_objects.rles is None and all_objects.mask_files is None:
        return sample
    objects = index.training_objects(sample.row)
    if not has_stored_masks(objects):
        return sample
    return replace(sample, outlines=traced_outlines(objects, sample.size))


def unreadable(index: Index, row: int, error: DataError) -> Problem:
    """Return the record of a sample that `read_sample` refused. An error that is not the sample's is raised."""
    if isinstance(error, SourceLostError):
        raise error
    name = index.images.name(row)
    kind = error.kind if isinstance(error, LabelError) else "images.corrupt"
    cause = str(error).removeprefix(f"{name}: ")
    return Problem(name, None, cause, kind, fatal=True, image=name)


def decode_pixels(index: Index, row: int, data: bytes, view: Header, step: int = 1) -> NDArray[np.uint8]:
    """Return the (h, w, C) pixels of sample `row`, given its file, at 1 / `step` of their size."""
    if step > 1 and index.schema.keeps_noise:
        return pick(decode_pixels(index, row, data, view), step)
    name = index.images.name(row)
    channels = index.schema.channels
    pixel_range = pixel_range_of(index, row)
    if index.swapped is None or not index.swapped[row] or channels not in (1, 3):
        return decode_image(data, view, name, channels, step, pixel_range)
    bgr = decode_image(data, view, name, 3, step, pixel_range)
    conversion = cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY
    return np.atleast_3d(np.asarray(cv2.cvtColor(bgr, conversion), np.uint8))


def pixel_range_of(index: Index, row: int) -> PixelRange:
    """Return how the sample's values are mapped to 0..255."""
    if index.pixel_ranges is None:
        return PixelRange()
    return PixelRange.of_row(index.pixel_ranges[row])


def cut_tile(whole: "Sample", index: Index, row: int) -> "Sample":
    """Return sample `row` of a tiled index, given its whole image at full size. Pixels and maps are views."""
    assert index.tiling is not None and index.whole_rows is not None and index.regions is not None
    assert index.tiling.whole.sizes is not None and whole.step == 1
    width, height = index.tiling.whole.sizes[index.whole_rows[row]].tolist()
    if whole.size != (width, height):
        raise LabelError(
            f"{whole.name}: its tiles were laid out on {width}x{height} pixels, but its labels are for "
            f'{whole.size[0]}x{whole.size[1]}. If they ignore its EXIF orientation, pass exif="ignore".',
            "targets.size",
        )
    x1, y1, x2, y2 = index.regions[row].tolist()
    return replace(
        whole,
        row=row,
        size=(x2 - x1, y2 - y1),
        pixels=whole.pixels[y1:y2, x1:x2],
        maps=tuple(values[y1:y2, x1:x2] for values in whole.maps),
        outlines=None,
    )
