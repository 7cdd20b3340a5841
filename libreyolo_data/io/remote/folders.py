"""What a server has said about its files, in a form that is quick to send to workers and small there."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..stores import number_for
from .failures import Refused

MAX_FOLDER_ENTRIES = 5_000_000
UNKNOWN = -1


class Entry(NamedTuple):
    """A file or folder, as a listing or the answer to a read describes it. A fact that was not given is 0."""

    size: int = UNKNOWN
    tag: int = 0  # stands for an ETag, a hash or a generation
    modified: int = 0  # microseconds since 1970
    is_sure: bool = False  # whether these facts change whenever the contents do
    is_folder: bool = False

    @property
    def row(self) -> tuple[int, int, int, int]:
        """A file's facts, for an array."""
        return self.size, self.tag, self.modified, self.is_sure

    @classmethod
    def of_row(cls, row: list[int]) -> "Entry":
        """Undo `row`."""
        size, tag, modified, is_sure = row
        return cls(size, tag, modified, bool(is_sure))

    def agrees_with(self, later: "Entry") -> bool:
        """Whether nothing shows that the file has changed."""
        if self.size != later.size:
            return False
        has_times = self.modified != 0 and later.modified != 0
        is_same_time = self.modified == later.modified
        if self.tag and later.tag:
            # The machines of one site may each have their own tag for a file, so a sure time also counts.
            return self.tag == later.tag or (self.is_sure and has_times and is_same_time)
        return is_same_time or not has_times


FOLDER = Entry(0, is_folder=True)


def tag_for(etag: str | None) -> int:
    """Return the `Entry.tag` of an ETag, which one answer may quote or mark as weak and another not."""
    return number_for(etag.removeprefix("W/").strip('"')) if etag else 0


def check_entry_count(count: int) -> None:
    """Refuse a folder that is past the limit."""
    if count > MAX_FOLDER_ENTRIES:
        raise Refused(f"it has more than the limit of {MAX_FOLDER_ENTRIES:,} entries. Divide it into folders")


class RemoteFolder:
    """One listing. It has no Python object for each file."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        files = {name: entry for name, entry in sorted(entries.items()) if not entry.is_folder}
        self.folders = frozenset(entries.keys() - files.keys())
        self._names = "/".join(files)
        self._starts = np.cumsum([0, *(len(name) + 1 for name in files)])
        keys = np.array([number_for(name) for name in files], np.int64)
        self._details = np.array([entry.row for entry in files.values()], np.int64)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    @property
    def files(self) -> list[str]:
        """The sorted names of the files."""
        return self._names.split("/") if self._names else []

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """Yield each file's name and entry."""
        return zip(self.files, map(Entry.of_row, self._details.tolist()))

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
        return Entry.of_row(self._details[position].tolist())

    def describe(self, position: int, entry: Entry) -> None:
        """Fill in a file of which the listing gave only the name."""
        if not self._details.flags.writeable:  # as it may reach a worker
            self._details = self._details.copy()
        self._details[position] = entry.row
