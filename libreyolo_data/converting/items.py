"""A split's samples on their way out: each image under a name and in an encoding that its readers find."""

import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..errors import DataWarning
from ..formats.writing import ImageRules, Item
from ..io.file_names import NAMESAKE_MARK, portable_stem
from ..io.images import Header, Size, read_header
from ..io.images.jpeg_segments import END_BYTES
from ..io.text import printable
from ..reading.reading import Sample, cut_tile, read_info, read_sample
from ..reading.scanning import readable_samples
from ..structures.index import Index
from ..structures.prefetch import samples_ahead
from .encoding import FileBytes, can_be_copied, encode, new_format

_RESERVED_STEMS = ("classes", "labels")  # an image's label file must not pass for a list of class names


@dataclass(frozen=True, slots=True)
class WrittenImage:
    """What is remembered of an image, to know it again when it is read back."""

    name: str
    size: Size
    checksum: int
    is_reencoded: bool
    maps_checksum: int = 0


class _Picture(NamedTuple):
    """A sample's image as it is written, and its per-pixel targets."""

    data: bytes
    format: str
    size: Size
    maps: tuple[NDArray[Any], ...]
    is_reencoded: bool


def export_items(
    index: Index, rules: ImageRules, stems: set[str], written: list[WrittenImage], by_class: bool = False
) -> Iterator[Item]:
    """Yield the samples, with their own bytes where possible, and add each to `written`.

    Args:
        index: If it is tiled, it should be `in_image_order`, so that each image is decoded once.
        stems: The stems that are taken, in lower case. Those of this split are added.
        by_class: Each class gets a folder, so a stem is taken only for its own class, and `stems` is not used.
    """
    ids = _image_ids(index)
    stems_of_class: defaultdict[int, set[str]] = defaultdict(set)
    pictures = _whole_pictures(index, rules) if index.tiling is None else _tile_pictures(index, rules)
    for row, (data, format, size, maps, is_reencoded) in enumerate(pictures):
        place = "" if index.regions is None else "_{}_{}_{}_{}".format(*index.regions[row])
        objects = index.objects[row]
        taken = stems_of_class[int(objects.labels[0])] if by_class else stems
        name = _free_name(index.images.name(row), place, format, rules, taken)
        written.append(WrittenImage(name, size, google_crc32c.value(data), is_reencoded, checksum_of(maps)))
        yield Item(name, ids[row], data, format, size, objects, maps)


def in_image_order(index: Index) -> Index:
    """Return `index` with the tiles of each image next to each other."""
    if index.whole_rows is None:
        return index
    return index.take(np.argsort(index.whole_rows, kind="stable"))


def checksum_of(maps: Sequence[NDArray[Any]]) -> int:
    """Return a checksum of the values in a sample's per-pixel targets, whatever their type."""
    checksum = 0
    for values in maps:
        checksum = google_crc32c.extend(checksum, values.astype(np.float32).tobytes())
    return checksum


def _whole_pictures(index: Index, rules: ImageRules) -> Iterator[_Picture]:
    for row in samples_ahead(index, range(len(index))):
        data, header = _read_file(index, row)
        if can_be_copied(index, row, data, header, rules):
            info, view = read_info(index, row, header, detail=None)
            data = _linkable(index, row, data, header)
            yield _Picture(data, header.format, view.upright, info.maps, is_reencoded=False)
        else:
            sample = read_sample(index, row, file=(data, header))
            yield _encoded(sample, new_format(header, rules))


def _linkable(index: Index, row: int, data: bytes, header: Header) -> bytes:
    """Return an image's `data`, with its path if a link to that can stand for it."""
    spans = index.images.spans
    if spans is not None and spans[row].any():
        return data
    # Ultralytics rewrites such a JPEG in place, which through a link would change the source.
    if header.format == "JPEG" and not data.endswith(END_BYTES):
        return data
    whole_file = FileBytes(data)
    whole_file.path = index.images.paths[row]
    return whole_file


def _tile_pictures(index: Index, rules: ImageRules) -> Iterator[_Picture]:
    assert index.tiling is not None and index.whole_rows is not None
    whole = index.tiling.whole
    whole_rows = index.whole_rows.tolist()
    runs = [list(rows) for _, rows in itertools.groupby(range(len(index)), key=whole_rows.__getitem__)]
    images = [whole_rows[rows[0]] for rows in runs]
    for whole_row, rows in zip(samples_ahead(whole, images), runs):
        data, header = _read_file(whole, whole_row)
        sample = read_sample(whole, whole_row, file=(data, header))
        for row in rows:
            yield _encoded(cut_tile(sample, index, row), new_format(header, rules))
        del sample  # or two large images would be in memory while the next is decoded


def _read_file(index: Index, row: int) -> tuple[bytes, Header]:
    data = index.images.read(row)
    return data, read_header(data, index.images.name(row))


def _encoded(sample: Sample, format: str) -> _Picture:
    height, width = sample.pixels.shape[:2]
    return _Picture(encode(sample.pixels, format), format, (width, height), sample.maps, is_reencoded=True)


def without_unreadable(index: Index) -> Index:
    """Return `index` without the images that fail to decode, and warn of those."""
    is_readable, problems = readable_samples(index)
    if not problems:
        return index
    message = f"Images left out, since they cannot be read: {len(problems):,}. The first is {problems[0]}"
    warnings.warn(printable(message), DataWarning, stacklevel=3)
    return index.take(is_readable)


def _image_ids(index: Index) -> Sequence[int | str]:
    """Return the images' own ids if those tell them apart, and else count from 1."""
    recorded = index.coco_ids() if index.ids is None else index.ids.tolist()
    ids = [each for each in recorded if each is not None]
    if len(set(ids)) == len(index):
        return ids
    return range(1, len(index) + 1)


def _free_name(title: str, place: str, format: str, rules: ImageRules, stems: set[str]) -> str:
    """Return a plain file name with an extension that `rules` allow, whose stem is not yet in `stems`.

    `place` ends the stem of a tile.
    """
    extension = os.path.splitext(title)[1]
    if extension not in rules.extensions[format]:
        extension = rules.extensions[format][0]
    stem = rules.safe_stem(portable_stem(title)) + place
    while stem.lower() in stems or stem.lower() in _RESERVED_STEMS:
        stem = f"{stem}{NAMESAKE_MARK}{len(stems)}"
    stems.add(stem.lower())
    return stem + extension
