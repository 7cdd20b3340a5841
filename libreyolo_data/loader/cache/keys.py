"""What a decoded sample depends on: how it is read, and what its files hold."""

import hashlib
from collections.abc import Iterator
from typing import Any

from ...io.stores import Version
from ...reading.pixels import pixel_range_of
from ...structures.index import Files, Index


def _files_of(index: Index, row: int) -> Iterator[Files]:
    return (
        files for files in (index.images, index.maps, index.masks) if files is not None and files.paths[row]
    )


def sample_key(index: Index, row: int) -> bytes:
    """Return what differs for samples that are read from other files, or in another way."""
    parts: list[Any] = [index.schema.channels]
    for column in (index.as_stored, index.swapped, index.sizes):
        parts.append(None if column is None else column[row].tolist())
    if index.pixel_ranges is not None and pixel_range_of(index, row).is_given:
        parts.append(index.pixel_ranges[row].tolist())
    for files in _files_of(index, row):
        parts += [files.paths[row], None if files.spans is None else files.spans[row].tolist()]
    if index.codecs is not None:
        parts += [index.codecs[row], index.schema.maps]
        if index.codecs[row].needs_objects:
            parts += _objects_as_bytes(index, row)
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _objects_as_bytes(index: Index, row: int) -> list[bytes | None]:
    objects = index.objects[row]
    columns = [objects.labels, objects.ids, objects.boxes, objects.crowds, objects.ignored]
    if objects.outlines is not None:
        rings = objects.outlines.values
        columns += [objects.outlines.offsets, rings.points.offsets, rings.points.values, rings.holes]
    return [None if column is None else column.tobytes() for column in columns]


def files_stamp(index: Index, row: int) -> int | None:
    """Return a number for the versions of a sample's files; None if one is gone."""
    try:
        return Version.of(0, *(files.version(row) for files in _files_of(index, row))).stamp
    except OSError:
        return None


def contents_digest(index: Index, row: int, image: bytes) -> int:
    """Return a number for the bytes of a sample's files, given those of its image."""
    _, *targets = _files_of(index, row)
    digest = hashlib.sha1(image, usedforsecurity=False)
    for files in targets:
        digest.update(files.read(row))
    return int.from_bytes(digest.digest()[:8], "big", signed=True)
