"""Decoded samples, kept from one epoch to the next.

`"ram"` and `"disk"` are one mechanism: files that every rank reads, so the system keeps one copy in memory.
A RAM cache is held to what fits in memory.

An entry serves if its files have the versions that they had, or else, once they are read, the same bytes.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL
import simplejpeg

from ...io.cache import PIXELS
from ...io.images import Detail, read_header, reduction
from ...io.memory import Budget
from ...io.storage import cache_dir, digest
from ...io.stores import Version
from ...reading.map_codecs import Note
from ...reading.reading import Sample, pixel_range_of, read_sample
from ...structures.index import Files, Index
from ..window import Reserve
from .store import Store

_DECODERS = (simplejpeg.__version__, cv2.__version__, PIL.__version__)  # another may round otherwise
_STAMPS_MADE_EARLY = 256


def _needed_step(detail: Detail | None, width: int, height: int) -> int:
    return 1 if detail is None else reduction(detail(width, height))


def _once(read: Callable[[int], bytes], row: int) -> Callable[[], bytes]:
    """Return a function that gives `read(row)`, and calls it the first time only."""
    kept: list[bytes] = []

    def contents() -> bytes:
        if not kept:
            kept.append(read(row))
        return kept[0]

    return contents


class CacheUse(NamedTuple):
    """How one pass uses the cache."""

    fills: bool  # else it only reads what is there
    budget: Budget


class Cache:
    """Reads samples through a store, which fills as they are first read.

    Attributes:
        trouble: Why nothing more is added, once that is so.
    """

    def __init__(self, index: Index, budget: Budget) -> None:
        self.folder = budget.folder
        self.budget = budget
        self._index = index
        self._store = Store(budget.folder)
        self.keep_notes_in(lambda size: np.zeros(size, np.uint8))
        self._pass = 0
        self._is_filled = True
        self.trouble: str | None = None

    @classmethod
    def of(cls, index: Index, source: str, mode: str) -> "Cache":
        """Return the cache that all readers of `source` share, in the mode "auto", "ram" or "disk"."""
        kind = "disk" if mode == "disk" else "ram"
        return cls(index, Budget.of(mode, cache_dir(PIXELS, f"{kind}-{digest(source, _DECODERS)}")))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._index, self.budget)

    def ask_for_versions(self) -> None:
        """Have a web server state the versions of whole folders, as it is asked to once several are wanted."""
        for row in range(0, len(self._index), len(self._index) // _STAMPS_MADE_EARLY + 1):
            files_stamp(self._index, row)

    def keep_notes_in(self, zeros: Callable[[int], Any]) -> None:
        """Take the memory for what is known of each row from `zeros`, which gives at least that many bytes.

        Workers share it, so that not each of them checks an entry, or adds one that a sampler repeats.
        """
        count = len(self._index)
        notes = np.frombuffer(zeros(8 * 7 * count), np.int64, 7 * count).reshape(count, 7)
        self._checked = notes[:, 0]  # the mark of each row's entry that was last found whole
        self._added = notes[:, 1]  # what was last added for each row, and in which pass
        self._digests = notes[:, 2]  # of each row's files, when they were last read
        self._digested = notes[:, 3]  # the hash of that digest with the stamp that they had
        self._shapes = notes[:, 4:]  # the width, height and step of the entry

    def refresh(self, number: int, use: CacheUse) -> None:
        """Get ready for the pass of this `number`, taking in what other processes have added."""
        self._store.refresh()
        self._pass = number
        self._is_filled = use.fills
        if self.budget.is_shared:  # memory may have been freed, or taken
            self.budget = use.budget
            self.trouble = None

    def has(self, row: int, detail: Detail | None) -> bool:
        """Whether `read` is likely to need none of the sample's files."""
        width, height, step = self._shapes[row].tolist()
        if step and step == _needed_step(detail, width, height):
            return True
        stamp = files_stamp(self._index, row)
        for description in self._store.descriptions(sample_key(self._index, row)):
            with contextlib.suppress(TypeError, ValueError, ArithmeticError):  # it is torn
                size, step, _, _, its_stamp, _ = description
                if its_stamp == stamp and step == _needed_step(detail, *size):
                    self._shapes[row] = (*size, step)
                    return True
        return False

    def read(self, row: int, detail: Detail | None, reserve: Reserve) -> tuple[Sample, bool]:
        """Return what `read_sample` would, and whether it had to be decoded."""
        index = self._index
        key = sample_key(index, row)
        stamp = files_stamp(index, row)
        if stamp is None:
            return read_sample(index, row, detail), True
        image = _once(index.images.read, row)
        sample = self._find(key, stamp, image, row, detail, reserve)
        if sample is not None:
            return sample, False

        sample = read_sample(index, row, detail, (image(), read_header(image(), index.images.name(row))))
        addition = hash((stamp, sample.step, self._pass))
        if self._is_filled and self.trouble is None and self._added[row] != addition:
            contents = contents_digest(index, row, image())
            # A file that changed while it was read may have given either version.
            if stamp == files_stamp(index, row):
                self._added[row] = addition
                self._add(key, stamp, contents, sample)
        return sample, True

    def mapped(self, row: int) -> Sample | None:
        """Return a sample at full size if it is here. Only the parts of its arrays that are used get read."""
        stamp = files_stamp(self._index, row)
        if stamp is None:
            return None
        image = _once(self._index.images.read, row)
        return self._find(sample_key(self._index, row), stamp, image, row, None, None)

    def _digest(self, row: int, stamp: int, image: Callable[[], bytes]) -> int:
        """Return the digest of a row's files, which are read only once while they have this stamp."""
        digest = int(self._digests[row])
        if self._digested[row] != hash((stamp, digest)):
            digest = contents_digest(self._index, row, image())
            self._digests[row] = digest
            self._digested[row] = hash((stamp, digest))
        return digest

    def _find(
        self,
        key: bytes,
        stamp: int,
        image: Callable[[], bytes],
        row: int,
        detail: Detail | None,
        reserve: Reserve | None,
    ) -> Sample | None:
        def fits(description: Any) -> bool:
            size, step, _, _, its_stamp, digest = description
            if step != _needed_step(detail, *size):
                return False
            return bool(its_stamp == stamp or digest == self._digest(row, stamp, image))

        entry = self._store.get(key, fits, reserve, int(self._checked[row]))
        if entry is None:
            return None
        self._checked[row] = entry.mark
        size, step, origin, notes, *_ = entry.description
        self._shapes[row] = (*size, step)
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

    def _add(self, key: bytes, stamp: int, digest: int, sample: Sample) -> None:
        arrays = (sample.pixels, *sample.maps)
        description = (sample.size, sample.step, sample.origin, sample.notes, stamp, digest)
        try:
            if trouble := self.budget.shortage(sum(array.nbytes for array in arrays)):
                self.trouble = trouble
            else:
                self._checked[sample.row] = self._store.put(key, description, arrays)
                self._shapes[sample.row] = (*sample.size, sample.step)
        except OSError as error:
            self.trouble = f"{self.folder} cannot be written ({error.strerror})"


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
    if index.schema.keeps_noise:
        parts.append("picked")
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
