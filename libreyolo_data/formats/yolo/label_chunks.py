"""Reading many label files, in chunks that are each parsed at once."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...io.stores import ByteStore
from ...structures.columns import concat
from ..text.number_rows import MAX_LABEL_BYTES, Rows, as_utf8, parse_rows

_CHUNK_BYTES = 1 << 20  # bounds the memory that parsing takes, and stays in the processor's cache
_MOST_CHUNKS_KEPT = 16


@dataclass(frozen=True)
class LabelChunk:
    """The label files of consecutive images."""

    first_image: int
    texts: list[bytes] = field(default_factory=list)  # UTF-8; empty if there is no file or it cannot be read
    errors: dict[int, OSError] = field(default_factory=dict)  # by position in `texts`

    @cached_property
    def rows(self) -> Rows:
        """The rows of `texts`."""
        return parse_rows(self.texts)


class LabelFiles:
    """The label file of each image ("" for none). Up to `most_kept` are read once, and more whenever needed."""

    def __init__(self, paths: Sequence[str], store: ByteStore, most_kept: int) -> None:
        self.paths = paths
        self._store = store
        self._kept: list[LabelChunk] = []
        if sum(map(bool, paths)) < most_kept:
            chunks = list(itertools.islice(read_chunks(paths, store), _MOST_CHUNKS_KEPT + 1))
            self._kept = chunks if len(chunks) <= _MOST_CHUNKS_KEPT else []

    def chunks(self) -> Iterable[LabelChunk]:
        """Return all the files."""
        return self._kept or read_chunks(self.paths, self._store)

    def sample(self, images: Sequence[int], limit: int) -> Rows:
        """Return the rows of at most `limit` of these sorted `images`, evenly spread. Each image is one file."""
        chosen = images[:: len(images) // limit + 1]
        if not self._kept:
            return _all_rows(read_chunks([self.paths[image] for image in chosen], self._store))
        rows = _all_rows(self._kept)
        return rows.take(np.isin(rows.files, chosen))


def _all_rows(chunks: Iterable[LabelChunk]) -> Rows:
    return concat([chunk.rows.replace(files=chunk.rows.files + chunk.first_image) for chunk in chunks])


def read_chunks(label_files: Sequence[str], store: ByteStore) -> Iterator[LabelChunk]:
    """Yield the text of each image's label file ("" for none), in at least one chunk."""
    results = store.read_many([path for path in label_files if path], MAX_LABEL_BYTES)
    chunk = LabelChunk(first_image=0)
    size = 0
    for image, path in enumerate(label_files):
        result = next(results) if path else b""
        if isinstance(result, OSError):
            chunk.errors[len(chunk.texts)] = result
            text = b""
        else:
            text = as_utf8(result)
        chunk.texts.append(text)
        size += len(text)
        if size > _CHUNK_BYTES:
            yield chunk
            chunk = LabelChunk(first_image=image + 1)
            size = 0
    yield chunk
