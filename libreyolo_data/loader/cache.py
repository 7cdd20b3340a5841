"""Decoded samples, kept from one epoch to the next.

`"ram"` and `"disk"` are one mechanism: files that every rank maps, so the system keeps one copy in memory.
A RAM cache is held to what fits in memory, and is deleted with its last user.
"""

import hashlib
import os
import pickle
import shutil
import uuid
import weakref
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import PIL
import simplejpeg
from filelock import FileLock, Timeout

from ..images import Detail, reduction
from ..index import Index
from ..map_codecs import Note
from ..samples import Sample, read_sample
from ..storage import PIXELS, cache_dir, digest, fingerprint, locked
from .budget import available_memory, shortage
from .store import Store

_DECODERS = (simplejpeg.__version__, cv2.__version__, PIL.__version__)  # another may round otherwise


class Cache:
    """Reads samples through a store, which fills as they are first read.

    Attributes:
        trouble: Why nothing more is added, once that is so.
    """

    def __init__(self, index: Index, source: str, mode: Literal["ram", "disk"]) -> None:
        if mode not in ("ram", "disk"):
            raise ValueError(f'cache must be "ram", "disk" or None, not {mode!r}.')
        self._index, self._source, self._mode = index, source, mode
        self._store = Store(cache_dir(PIXELS, f"{mode}-{digest(source, _DECODERS)}"))
        self._added: set[tuple[bytes, int]] = set()
        self._memory: int | None = None
        self._lease: Any = None
        self.trouble: str | None = None

    def refresh(self) -> None:
        """Get ready for an epoch, taking in what other ranks have added."""
        folder = self._store.folder
        try:
            if self._mode == "ram" and self._lease is None:
                self._memory = available_memory()
                self._lease = weakref.finalize(self, _leave, _join(folder), os.getpid())
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "source").write_bytes(os.fsencode(self._source))
        except OSError as error:
            self.trouble = f"{folder} cannot be written ({error.strerror})"
        self._store.refresh()
        self._added = set()

    def read(self, row: int, detail: Detail | None) -> tuple[Sample, bool]:
        """Return what `read_sample` would, and whether it had to be decoded."""
        key = self._key(row)
        for (size, step, origin, notes), (pixels, *maps) in self._store.get(key):
            if step == (1 if detail is None else reduction(detail(*size))):
                name, notes = self._index.images.name(row), tuple(Note(*note) for note in notes)
                return Sample(row, name, tuple(size), pixels, step, tuple(origin), tuple(maps), notes), False
        sample = read_sample(self._index, row, detail)
        # A file that changed while it was read may have given either version.
        if key and self.trouble is None and (key, sample.step) not in self._added and key == self._key(row):
            self._added.add((key, sample.step))
            self._add(key, sample)
        return sample, True

    def _add(self, key: bytes, sample: Sample) -> None:
        arrays = (sample.pixels, *sample.maps)
        try:
            size = self._store.size() + sum(array.nbytes for array in arrays)
            if trouble := shortage(self._store.folder, size, self._memory):
                self.trouble = trouble
            else:
                self._store.put(key, (sample.size, sample.step, sample.origin, sample.notes), arrays)
        except OSError as error:
            self.trouble = f"{self._store.folder} cannot be written ({error.strerror})"

    def _key(self, row: int) -> bytes:
        """Return what differs whenever the decoded sample would; empty if a file is gone."""
        index = self._index
        parts: list[Any] = [
            None if column is None else column[row].tolist()
            for column in (index.as_stored, index.swapped, index.sizes)
        ]
        for files in (index.images, index.maps, index.masks):
            if files is not None and (path := files.paths[row]):
                try:
                    parts += [
                        path,
                        fingerprint(path),
                        None if files.spans is None else files.spans[row].tolist(),
                    ]
                except OSError:
                    return b""
        if index.codecs is not None:
            parts += [index.codecs[row], index.schema.maps]
            if index.codecs[row].needs_objects:
                parts.append(pickle.dumps(index.objects.take(np.array([row]))))
        return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _join(folder: Path) -> FileLock:
    """Become a user of a RAM cache. The lock dies with the process, so a killed run's cache is swept here."""
    with locked(cache_dir("locks", "ram")):
        _sweep(folder.parent)
        folder.mkdir(parents=True, exist_ok=True)
        lease = FileLock(folder / f"{uuid.uuid4().hex}.user", thread_local=False)
        lease.acquire()
    return lease


def _leave(lease: FileLock, process: int) -> None:
    if os.getpid() == process:
        lease.release()
        root = Path(lease.lock_file).parents[1]
        if root.exists():
            try:
                with FileLock(
                    root.parent / "locks" / "ram", timeout=0
                ):  # this may run inside `_join`, by the collector
                    _sweep(root)
            except Timeout:
                pass  # whoever holds it sweeps


def _sweep(root: Path) -> None:
    for folder in root.glob("ram-*"):
        try:
            for user in folder.glob("*.user"):
                with FileLock(user, timeout=0):
                    pass
        except Timeout:
            continue
        shutil.rmtree(folder, ignore_errors=True)
