"""Decoded samples, kept from one epoch to the next.

`"ram"` and `"disk"` are one mechanism: files that every rank reads, so the system keeps one copy in memory.
A RAM cache is held to what fits in memory.
"""

import contextlib
import mmap
import re
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import PIL
import simplejpeg
from numpy.typing import NDArray

from ...io.budget import available_memory, shortage
from ...io.images import Detail, read_header, reduction
from ...io.storage import PIXELS, cache_dir, digest
from ...samples.map_codecs import Note
from ...samples.reading import Sample, read_sample
from ...structures.index import Files, Index
from ..window import Reserve
from .keys import first_release_key, sample_key
from .store import Store

_DECODERS = (simplejpeg.__version__, cv2.__version__, PIL.__version__)  # another may round otherwise
# The last part of an entry's description. From 1, XMP's orientation is ignored; from 2, all TIFFs decode rightly.
_RULES = 2
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(="|>)[2-8]')
_KEYS_MADE_EARLY = 256
_UNREAD, _UNAFFECTED, _AFFECTED = range(3)  # whether a later rule changes how a sample is decoded


def _shared_zeros(count: int) -> NDArray[np.int64]:
    """Return (count,) zeros that this process shares with those it forks."""
    return np.frombuffer(mmap.mmap(-1, 8 * max(count, 1)), np.int64)


def _needed_step(detail: Detail | None, width: int, height: int) -> int:
    return 1 if detail is None else reduction(detail(width, height))


def _is_unusual_tiff(files: Files, row: int) -> bool:
    path = files.paths[row]
    if not path.lower().endswith((".tif", ".tiff")):
        return False
    header = read_header(files.read(row), path)
    return header.is_deep or header.is_rare or len(header.pages) > 1


class Cache:
    """Reads samples through a store, which fills as they are first read.

    Attributes:
        trouble: Why nothing more is added, once that is so.
    """

    def __init__(self, index: Index, folder: Path, memory: int | None) -> None:
        self.folder = folder
        self._index = index
        self._memory = memory
        self._store = Store(folder)
        # Forked workers share these, so that not each of them checks an entry, or adds one that a sampler repeats.
        self._checked = _shared_zeros(len(index))  # the mark of each row's entry that was last found whole
        self._added = _shared_zeros(len(index))  # what was last added for each row, and in which pass
        self._xmp = _shared_zeros(len(index))  # `_UNREAD`, `_UNAFFECTED` or `_AFFECTED`
        self._tiff = _shared_zeros(len(index))  # the same
        self._shapes = _shared_zeros(3 * max(len(index), 1)).reshape(
            -1, 3
        )  # width, height and step of that entry
        self._pass = 0
        self.trouble: str | None = None

    @classmethod
    def of(cls, index: Index, source: str, mode: Literal["ram", "disk"]) -> "Cache":
        """Return the cache that all readers of `source` share."""
        # A web server is asked for a whole folder's versions once several are wanted. Workers inherit them.
        for row in range(0, len(index), len(index) // _KEYS_MADE_EARLY + 1):
            sample_key(index, row)
        folder = cache_dir(PIXELS, f"{mode}-{digest(source, _DECODERS)}")
        return cls(index, folder, available_memory() if mode == "ram" else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._index, self.folder, self._memory)

    def refresh(self, number: int) -> None:
        """Get ready for the pass of this `number`, taking in what other processes have added."""
        self._store.refresh()
        self._pass = number

    def has(self, row: int, detail: Detail | None) -> bool:
        """Whether `read` is likely to need none of the sample's files."""
        width, height, step = self._shapes[row].tolist()
        if step and step == _needed_step(detail, width, height):
            return True
        key = sample_key(self._index, row)
        for description in self._store.descriptions(key) if key else ():
            with contextlib.suppress(TypeError, ValueError, ArithmeticError):  # it is torn
                size, step, *_ = description
                if step == _needed_step(detail, *size):
                    self._shapes[row] = (*size, step)
                    return True
        return False

    def read(self, row: int, detail: Detail | None, reserve: Reserve) -> tuple[Sample, bool]:
        """Return what `read_sample` would, and whether it had to be decoded."""
        key = sample_key(self._index, row)
        sample = self._find(key, row, detail, reserve)
        if sample is None:
            sample = self._find(first_release_key(self._index, row), row, detail, reserve)
        if sample is not None:
            return sample, False

        sample = read_sample(self._index, row, detail)
        addition = hash((key, sample.step, self._pass))
        is_wanted = key and self.trouble is None and self._added[row] != addition
        # A file that changed while it was read may have given either version.
        if is_wanted and key == sample_key(self._index, row):
            self._added[row] = addition
            self._add(key, sample)
        return sample, True

    def mapped(self, row: int) -> Sample | None:
        """Return a sample at full size if it is here. Only the parts of its arrays that are used get read."""
        return self._find(sample_key(self._index, row), row, None, None)

    def _find(self, key: bytes, row: int, detail: Detail | None, reserve: Reserve | None) -> Sample | None:
        def fits(description: Any) -> bool:
            size, step, _, _, *rules = description
            if not rules and self._has_xmp_orientation(row):
                return False
            if rules != [_RULES] and self._has_unusual_tiff(row):
                return False
            return step == _needed_step(detail, *size)

        entry = self._store.get(key, fits, reserve, int(self._checked[row])) if key else None
        if entry is None:
            return None
        self._checked[row] = entry.mark
        size, step, origin, notes, *_ = entry.description
        pixels, *maps = entry.arrays
        return Sample(
            row=row,
            name=self._index.images.name(row),
            size=tuple(size),
            step=step,
            origin=tuple(origin),
            maps=tuple(maps),
            notes=tuple(Note(*note) for note in notes),
            pixels=pixels,
        )

    def _has_xmp_orientation(self, row: int) -> bool:
        """Whether an entry without `_RULES` may have been turned by an orientation that no longer counts."""
        if self._xmp[row] == _UNREAD:
            sources = (self._index.images, self._index.maps, self._index.masks)
            contents = (files.read(row) for files in sources if files is not None and files.paths[row])
            self._xmp[row] = _AFFECTED if any(map(_XMP_ORIENTATION.search, contents)) else _UNAFFECTED
        return bool(self._xmp[row] == _AFFECTED)

    def _has_unusual_tiff(self, row: int) -> bool:
        """Whether an entry from before rule 2 may hold wrong pixels, since a TIFF is no plain 8-bit picture."""
        if self._tiff[row] == _UNREAD:
            sources = (self._index.images, self._index.maps, self._index.masks)
            is_unusual = any(_is_unusual_tiff(files, row) for files in sources if files is not None)
            self._tiff[row] = _AFFECTED if is_unusual else _UNAFFECTED
        return bool(self._tiff[row] == _AFFECTED)

    def _add(self, key: bytes, sample: Sample) -> None:
        arrays = (sample.pixels, *sample.maps)
        description = (sample.size, sample.step, sample.origin, sample.notes, _RULES)
        try:
            size = self._store.size() + sum(array.nbytes for array in arrays)
            if trouble := shortage(self.folder, size, self._memory):
                self.trouble = trouble
            else:
                self._checked[sample.row] = self._store.put(key, description, arrays)
                self._shapes[sample.row] = (*sample.size, sample.step)
        except OSError as error:
            self.trouble = f"{self.folder} cannot be written ({error.strerror})"
