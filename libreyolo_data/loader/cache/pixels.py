"""Decoded samples, kept from one epoch to the next.

`"ram"` and `"disk"` are one mechanism: files that every rank reads, so the system keeps one copy in memory.
A RAM cache is held to what fits in memory.
"""

import hashlib
import io
import mmap
import pickle
import re
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import PIL
import simplejpeg

from ...io.budget import available_memory, shortage
from ...io.images import Detail, reduction
from ...io.storage import PIXELS, cache_dir, digest
from ...samples.map_codecs import Note
from ...samples.reading import Sample, pixel_range_of, read_sample
from ...structures.index import Index
from ..window import Reserve
from .store import Store

_DECODERS = (simplejpeg.__version__, cv2.__version__, PIL.__version__)  # another may round otherwise
_RULES = 1  # ends the description of each entry that was decoded with XMP's orientation ignored
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(="|>)[2-8]')
_UNREAD, _UPRIGHT, _TURNED = range(3)


class _StablePickler(pickle.Pickler):
    """Gives equal bytes in every process. A pickle shows which dtypes are one object, and a worker's are copies."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 4)

    def reducer_override(self, value: Any) -> Any:
        return value.view(value.dtype.str).__reduce__() if isinstance(value, np.ndarray) else NotImplemented


class Cache:
    """Reads samples through a store, which fills as they are first read.

    Attributes:
        trouble: Why nothing more is added, once that is so.
    """

    def __init__(self, index: Index, folder: Path, memory: int | None) -> None:
        self._index, self.folder, self._memory, self._store = index, folder, memory, Store(folder)
        # For each row: the entry last found whole, the one last added, and what its XMP says. Forked workers
        # share these, so that not each of them checks an entry, or adds one that a sampler repeats.
        marks = np.frombuffer(mmap.mmap(-1, 24 * len(index) + 24), np.int64)
        self._checked, self._added, self._xmp = marks.reshape(3, -1)
        self._pass = 0
        self.trouble: str | None = None

    @classmethod
    def of(cls, index: Index, source: str, mode: Literal["ram", "disk"]) -> "Cache":
        """Return the cache that all readers of `source` share."""
        folder = cache_dir(PIXELS, f"{mode}-{digest(source, _DECODERS)}")
        return cls(index, folder, available_memory() if mode == "ram" else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._index, self.folder, self._memory)

    def refresh(self, number: int) -> None:
        """Get ready for the pass of this `number`, taking in what other processes have added."""
        self._store.refresh()
        self._pass = number

    def read(self, row: int, detail: Detail | None, reserve: Reserve) -> tuple[Sample, bool]:
        """Return what `read_sample` would, and whether it had to be decoded."""

        def fits(description: Any) -> bool:
            size, step, _, _, *rules = description
            if not rules and self._has_xmp_orientation(row):
                return False
            return step == (1 if detail is None else reduction(detail(*size)))

        key = self._key(row)
        if found := self._store.get(key, fits, reserve, int(self._checked[row])):
            (size, step, origin, notes, *_), (pixels, *maps), self._checked[row] = found
            name, notes = self._index.images.name(row), tuple(Note(*note) for note in notes)
            return Sample(
                row, name, tuple(size), step, tuple(origin), tuple(maps), notes, pixels=pixels
            ), False
        sample = read_sample(self._index, row, detail)
        mark = hash((key, sample.step, self._pass))
        # A file that changed while it was read may have given either version.
        if key and self.trouble is None and self._added[row] != mark and key == self._key(row):
            self._added[row] = mark
            self._add(key, sample)
        return sample, True

    def _has_xmp_orientation(self, row: int) -> bool:
        """Whether an entry without `_RULES` may have been turned by an orientation that no longer counts."""
        if self._xmp[row] == _UNREAD:
            sources = (self._index.images, self._index.maps, self._index.masks)
            contents = (files.read(row) for files in sources if files is not None and files.paths[row])
            self._xmp[row] = _TURNED if any(map(_XMP_ORIENTATION.search, contents)) else _UPRIGHT
        return bool(self._xmp[row] == _TURNED)

    def _add(self, key: bytes, sample: Sample) -> None:
        arrays, description = (
            (sample.pixels, *sample.maps),
            (sample.size, sample.step, sample.origin, sample.notes, _RULES),
        )
        try:
            size = self._store.size() + sum(array.nbytes for array in arrays)
            if trouble := shortage(self.folder, size, self._memory):
                self.trouble = trouble
            else:
                self._checked[sample.row] = self._store.put(key, description, arrays)
        except OSError as error:
            self.trouble = f"{self.folder} cannot be written ({error.strerror})"

    def _key(self, row: int) -> bytes:
        """Return what differs whenever the decoded sample would; empty if a file is gone."""
        index = self._index
        parts: list[Any] = [
            None if column is None else column[row].tolist()
            for column in (index.as_stored, index.swapped, index.sizes)
        ]
        if index.pixel_ranges is not None and pixel_range_of(index, row).is_given:
            parts.append(index.pixel_ranges[row].tolist())
        for files in (index.images, index.maps, index.masks):
            if files is not None and (path := files.paths[row]):
                try:
                    parts += [
                        path,
                        files.version(row),
                        None if files.spans is None else files.spans[row].tolist(),
                    ]
                except OSError:
                    return b""
        if index.codecs is not None:
            parts += [index.codecs[row], index.schema.maps]
            if index.codecs[row].needs_objects:
                _StablePickler(objects := io.BytesIO()).dump(index.objects.take(np.array([row])))
                parts.append(objects.getvalue())
        return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
