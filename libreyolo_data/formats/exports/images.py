"""Finding the images that a label file names, as they were called on the machine that it was made on."""

import os
import urllib.parse
from collections import defaultdict
from functools import cached_property

from ...config import Config
from ...errors import Problem
from ...io.file_names import fold, is_image, stem_of


class ImageFinder:
    """Looks for the images of one label file: where it says, then below its folder, then below the root."""

    def __init__(self, config: Config, label_file: str) -> None:
        self._listing = config.listing
        self._label_file = label_file
        self._folder = os.path.dirname(label_file)
        self._root = str(config.root)
        self._bases = list(dict.fromkeys([self._folder, os.path.join(self._folder, "images"), self._root]))

    def find(self, written: str, line: int | None = None) -> str | Problem:
        """Return the path of an image, or else the fatal problem that it is missing or ambiguous.

        Args:
            written: A path, a URL whose last part is the file's name, or a name without its extension.
        """
        name = written.strip().replace("\\", "/")
        for base in self._bases:
            path = os.path.normpath(f"{base}/{name}") if not name.startswith("/") else name
            folder, _, file = path.rpartition(os.sep)
            if file in self._listing.files(folder):
                return path
        matches = self._by_ending(name) or self._by_ending(urllib.parse.unquote(name.partition("?")[0]))
        if len(matches) == 1:
            return matches[0]
        cause = f"the image {written[:200]!r} is not in {self._root}"
        if matches:
            cause = f"the image {written[:200]!r} could be {matches[0]} or {matches[1]}"
        return Problem(self._label_file, line, cause, "files.missing_image", fatal=True, image=written)

    def _by_ending(self, name: str) -> list[str]:
        """Return the images that share the most folders with `name`. Those below the label file come first."""
        parts = fold(name).split("/")
        namesakes = self._by_name.get(parts[-1], [])
        nearby = [path for path in namesakes if path.startswith(self._folder + os.sep)]
        candidates = nearby or namesakes
        for depth in range(2, len(parts) + 1):
            closer = [path for path in candidates if fold(path).split(os.sep)[-depth:-1] == parts[-depth:-1]]
            candidates = closer or candidates
        return sorted(candidates)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every image below the root, under its name and under its stem, in any letter case."""
        found = defaultdict(list)
        top = self._root if self._folder.startswith(self._root) else self._folder
        for path in filter(is_image, self._listing.forgiving().walk(top)):
            name = fold(os.path.basename(path))
            found[name].append(path)
            found[stem_of(name)].append(path)
        return found
