"""What a server has said about its files, in a form that is quick to send to workers and small there."""

import hashlib
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .failures import Refused

MAX_FOLDER_ENTRIES = 5_000_000
UNKNOWN = -1


class Entry(NamedTuple):
    """A file or folder."""

    size: int = UNKNOWN
    stamp: int = 0  # changes whenever the contents do
    is_folder: bool = False


FOLDER = Entry(0, is_folder=True)


def number_for(text: str) -> int:
    """Return a 63-bit hash that is the same in every process."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def check_entry_count(count: int) -> None:
    """Refuse a folder that is past the limit."""
    if count > MAX_FOLDER_ENTRIES:
        raise Refused(f"it has more than the limit of {MAX_FOLDER_ENTRIES:,} entries. Divide it into folders")


class Folder:
    """One listing. It has no Python object for each file."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        files = {name: entry for name, entry in sorted(entries.items()) if not entry.is_folder}
        self.folders = frozenset(entries.keys() - files.keys())
        self._names = "/".join(files)
        self._starts = np.cumsum([0, *(len(name) + 1 for name in files)])
        keys = np.array([number_for(name) for name in files], np.int64)
        details = np.array([(entry.size, entry.stamp) for entry in files.values()], np.int64)
        self._details = details
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    @property
    def files(self) -> list[str]:
        """The sorted names of the files."""
        return self._names.split("/") if self._names else []

    def position(self, name: str) -> int | None:
        """Return where a name is in `files`, if it is there."""
        key = number_for(name)
        row = self._keys.searchsorted(key)
        return int(self._order[row]) if row < len(self._keys) and self._keys[row] == key else None

    def files_after(self, position: int, count: int) -> list[str]:
        """Return up to `count` of the names that follow a position."""
        starts = self._starts[position + 1 : position + count + 2].tolist()
        return [self._names[start : end - 1] for start, end in itertools.pairwise(starts)]

    def get(self, name: str) -> Entry | None:
        """Return what has that name, if anything does."""
        position = self.position(name)
        if position is None:
            return FOLDER if name in self.folders else None
        return Entry(*self._details[position].tolist())
