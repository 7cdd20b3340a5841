"""Noticing a reader that goes through a folder in order without requesting its files, and guessing the next."""

import os

from .addresses import child, parent_and_name
from .folders import Folder

_LONGEST_STEP = 4  # files; a reader may pass over some, and several threads do not keep to the order
_SHORTEST_RUN = 3
_MOST_GUESSED = 128


class Runs:
    """For each folder, how many files in a row a reader has had to wait for."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[int, range]] = {}  # its length, and the positions that would continue it

    def following(self, url: str, folder: Folder) -> list[str]:
        """Note a wait for `url`, and return what is likely to be read next. A longer run is trusted further."""
        parent, name = parent_and_name(url)
        position = folder.position(name)
        if position is None:
            return []
        length, expected = self._runs.get(parent, (0, range(0)))
        length = length + 1 if position in expected else 1
        count = min(2 ** min(length, 16), _MOST_GUESSED) if length >= _SHORTEST_RUN else 0
        self._runs[parent] = length, range(position + 1, position + 1 + count + _LONGEST_STEP)
        extension = os.path.splitext(name)[1]
        return [
            child(parent, each) for each in folder.files_after(position, count) if each.endswith(extension)
        ]
