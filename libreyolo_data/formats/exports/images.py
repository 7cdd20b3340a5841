"""Finding the images that a label file names, as they were called on the machine that it was made on."""

import os
import urllib.parse
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from ...config import Config, splits_by_name
from ...errors import Problem
from ...io.file_names import fold, is_image, stem_of


class ImageFinder:
    """Looks for the images of one label file: where it says, then below its folder, then below the root."""

    def __init__(self, config: Config, label_file: str, first: Sequence[str] = ()) -> None:
        """`first` has folders to try before the others."""
        self._listing = config.listing.forgiving()  # a path from another machine may lead anywhere
        self._label_file = label_file
        self._folder = os.path.dirname(label_file)
        self._root = str(config.root)
        bases = [*first, self._folder, os.path.join(self._folder, "images"), self._root]
        self._bases = list(dict.fromkeys(bases))
        self._near = tuple(os.path.join(folder, "") for folder in first or [self._folder])

    def find(self, written: str, line: int | None = None) -> str | Problem:
        """Return the path of an image, or else the fatal problem that it is missing or ambiguous.

        Args:
            written: A path, a URL whose last part is the file's name, or a name without its extension.
        """
        name = written.strip().replace("\\", "/")
        for base in self._bases:
            folder, file = base, name
            if "/" in name:
                folder, _, file = os.path.normpath(os.path.join(base, name)).rpartition(os.sep)
            if file in self._listing.files(folder):
                return folder + os.sep + file
        matches = self._by_ending(name) or self._by_ending(urllib.parse.unquote(name.partition("?")[0]))
        if len(matches) == 1:
            return matches[0]
        cause = f"the image {written[:200]!r} is not in {self._root}"
        if matches:
            cause = f"the image {written[:200]!r} could be {matches[0]} or {matches[1]}"
        return Problem(self._label_file, line, cause, "files.missing_image", fatal=True, image=written)

    def is_ambiguous(self, written: str) -> bool:
        """Whether several images have this name."""
        return len(self._by_ending(written)) > 1

    def _by_ending(self, name: str) -> list[str]:
        """Return the images that share the most folders with `name`. Those below the label file come first."""
        parts = fold(name).split("/")
        namesakes = self._by_name.get(parts[-1], [])
        if len(namesakes) < 2:
            return namesakes
        candidates = [path for path in namesakes if path.startswith(self._near)] or namesakes
        for depth in range(2, len(parts) + 1):
            closer = [path for path in candidates if fold(path).split(os.sep)[-depth:-1] == parts[-depth:-1]]
            candidates = closer or candidates
        of_split = [path for path in candidates if self._splits(os.path.dirname(path)) & self._own_splits]
        return sorted(of_split or candidates)

    def _splits(self, path: str) -> set[str]:
        """Return the split that a path below the root is named for, if there is one."""
        return set(splits_by_name([path.removeprefix(self._root)]))

    @cached_property
    def _own_splits(self) -> set[str]:
        return self._splits(self._label_file)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every image below the root, under its name and under its stem, in any letter case."""
        found = defaultdict(list)
        top = self._root if self._folder.startswith(self._root) else self._folder
        own = self._splits(self._folder)
        for folder in self._listing.tree(top):
            # Labels in one split's folder never mean a namesake in another's.
            if own and self._splits(folder) - own:
                continue
            for file in filter(is_image, self._listing.files(folder)):
                name = fold(file)
                path = folder + os.sep + file
                found[name].append(path)
                found[stem_of(name)].append(path)
        return found
