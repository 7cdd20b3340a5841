"""What checking each JPEG found, remembered by the file's version so that it is checked only once.

Each process appends fixed-size records to a file of its own, so writers need no lock and a kill tears nothing.
"""

import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from ...io.cache import VERDICTS
from ...io.storage import cache_dir, digest
from ...io.stores import Version
from ...render.device_work import NO_VERSION
from ...structures.index import Files
from .store import LogReader

_RECORD = np.dtype(
    [
        ("version", "<i8"),
        ("width", "<u2"),
        ("height", "<u2"),
        ("orientation", "u1"),
        ("is_sound", "?"),
        ("has_exif", "?"),
        ("length", "<u4"),
    ]
)


class Verdict(NamedTuple):
    """What is known of a JPEG."""

    width: int  # as stored
    height: int
    orientation: int  # by our rule
    is_sound: bool  # the device may decode it
    has_exif: bool
    length: int  # in bytes


def file_version(files: Files, row: int) -> int:
    """Return a number that changes whenever the file does; `NO_VERSION` if it is gone."""
    span = (0, 0) if files.spans is None else files.spans[row].tolist()
    try:
        return Version.of(0, files.version(row), *span).stamp
    except OSError:
        return NO_VERSION


class Verdicts:
    """The verdicts in one folder. What has been added shows after the next `refresh`.

    Attributes:
        trouble: Why verdicts cannot be kept, once that is so.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.trouble: str | None = None
        self._logs = LogReader(folder, _RECORD)
        self._sorted = np.zeros(0, np.int64), np.zeros(0, _RECORD)  # versions and records, replaced as one
        self._writer = uuid.uuid4().hex

    @classmethod
    def of(cls, source: str) -> "Verdicts":
        """Return the verdicts that all readers of `source` share."""
        return cls(cache_dir(VERDICTS, digest(source, simplejpeg.__version__)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Verdicts, (self.folder,)

    def refresh(self) -> None:
        """Take in what any process has added."""
        if added := self._logs.read_new():
            _, known = self._sorted
            records = np.concatenate([known, *added.values()])
            records = records[np.argsort(records["version"])]
            self._sorted = records["version"].copy(), records

    def get(self, version: int) -> Verdict | None:
        """Return the verdict on this version of a file, if there is one."""
        versions, records = self._sorted
        at = versions.searchsorted(version)
        if version == NO_VERSION or at == len(versions):
            return None
        found, *fields = records[at].item()
        return Verdict(*fields) if found == version else None

    def add(self, version: int, verdict: Verdict) -> None:
        """Remember a verdict."""
        if version == NO_VERSION or self.trouble:
            return
        try:
            with open(self.folder / f"{self._writer}-{os.getpid()}.log", "ab") as log:
                log.write(np.array((version, *verdict), _RECORD).tobytes())
        except OSError as error:
            self.trouble = f"{self.folder} cannot be written ({error.strerror})"
