"""Requesting files before their turn, so that a reader does not wait for each of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..io.stores import Span
from .index import HEADER_BYTES, Files, Index

T = TypeVar("T")

_GROUP = 32
_LEAD = 4 * _GROUP
_JPEG_ENDINGS = (".jpg", ".jpeg", ".jfif")


def ahead(items: Sequence[T], request: Callable[[Sequence[T]], None]) -> Iterator[T]:
    """Yield `items`, each some time after it was passed to `request`."""
    request(items[:_LEAD])
    for first in range(0, len(items), _GROUP):
        request(items[first + _LEAD : first + _LEAD + _GROUP])
        request(items[first : first + _GROUP])  # a store may have had no room for them earlier
        yield from items[first : first + _GROUP]


def request_samples(index: Index, rows: Sequence[int]) -> None:
    """Request all the files that decoding those samples reads."""
    request_targets(index, rows)
    index.images.request(rows)


def request_targets(index: Index, rows: Sequence[int]) -> None:
    """Request the files of those samples' maps and masks."""
    for files in (index.maps, index.masks):
        if files is not None:
            files.request([row for row in rows if files.paths[row]])
    masks = index.objects.values.mask_files
    if masks is not None:
        offsets = index.objects.offsets
        objects = (each for row in rows for each in range(offsets[row], offsets[row + 1]))
        masks.request([each for each in objects if masks.paths[each]])


def samples_ahead(index: Index, rows: Sequence[int]) -> Iterator[int]:
    """Yield `rows` to one who reads their samples."""
    return ahead(rows, lambda group: request_samples(index, group))


def request_following(index: Index, row: int) -> None:
    """Keep the requests ahead of threads that read all samples in order, and have come to `row`."""
    if row % _GROUP == 0:
        request_samples(index, range(row, min(row + _LEAD, len(index))))


def headers_ahead(files: Files, rows: Sequence[int]) -> Iterator[int]:
    """Yield `rows` to one who calls `files.header` for each."""

    def span(row: int) -> Span:
        path = files.paths[row]
        if files.spans is not None:
            return Span(path, *files.spans[row].tolist())
        return Span(path, 0, HEADER_BYTES if path.lower().endswith(_JPEG_ENDINGS) else 0)

    return ahead(rows, lambda group: files.store.request(map(span, group)))
