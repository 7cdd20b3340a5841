"""Finding the images that a label file names, as they were called on the machine that it was made on."""

import os
import posixpath
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from ...config import Config, splits_by_name
from ...errors import Problem
from ...io.file_names import fold, stem_of
from ...io.locations import folder_of, join, name_of, parts_of, prefix_of, split_location

_NUMBERED = re.compile(r"(\D+)\d+")


class ImageFinder:
    """Looks for the images of one label file: where it says, then below its folder, then below the root."""

    def __init__(self, config: Config, label_file: str, first: Sequence[str] = ()) -> None:
        """`first` has folders to try before the others."""
        self._listing = config.listing.forgiving()  # a path from another machine may lead anywhere
        self._label_file = label_file
        self._folder = folder_of(label_file)
        self._root = str(config.root)
        bases = [*first, self._folder, join(self._folder, "images"), self._root]
        self._bases = list(dict.fromkeys(bases))
        self._near = tuple(prefix_of(folder) for folder in first or [self._folder])
        self._claims: dict[
            str, tuple[str, bool]
        ] = {}  # by image: its first name, and whether that led right to it
        self._contradictions: dict[tuple[str, str], bool] = {}
        self._respelled: dict[Callable[[str], str], dict[str, list[str]]] = {}

    def find(self, written: str, line: int | None = None) -> str | Problem:
        """Return the path of an image, or else the fatal problem that it is missing or ambiguous.

        Args:
            written: A path, a URL whose last part is the file's name, or a name without its extension.
        """
        name = written.strip().replace("\\", "/")
        for base in self._bases:
            folder, file = base, name
            if "/" in name:
                folder, file = split_location(join(base, name))
            if file in self._listing.files(folder):
                image = prefix_of(folder) + file
                claim = name, True
                if self._claims.setdefault(image, claim)[1]:
                    return image
                return self._claim(image, name, line)
        matches = self._by_ending(name)
        if not matches:
            name = urllib.parse.unquote(name.partition("?")[0])
            matches = self._by_ending(name)
        if len(matches) == 1:
            return self._claim(matches[0], name, line)
        cause = f"the image {written[:200]!r} is not in {self._root}"
        if matches:
            cause = f"the image {written[:200]!r} could be {matches[0]} or {matches[1]}"
        return Problem(self._label_file, line, cause, "files.missing_image", fatal=True, image=written)

    def _claim(self, image: str, name: str, line: int | None) -> str | Problem:
        """Return `image`, unless another name has led to it. Then one of the two means a missing namesake."""
        first, is_certain = self._claims.setdefault(image, (name, False))
        if first == name or fold(posixpath.normpath(first)) == fold(posixpath.normpath(name)):
            return image
        cause = f"{first[:200]!r} and {name[:200]!r} both lead to {image}, so one of these images is missing"
        # If the first name was a guess too, the labels that it gave the image cannot be trusted.
        return Problem(
            self._label_file, line, cause, "files.missing_image", True, name if is_certain else image
        )

    def names_before(self, name: str, respell: Callable[[str], str]) -> list[str]:
        """Return the file names of the images that a tool's `respell` would have turned into `name`."""
        if respell not in self._respelled:
            self._respelled[respell] = defaultdict(list)
            for own in self._by_name:
                self._respelled[respell][respell(own)].append(own)
        return self._respelled[respell][fold(name)]

    def is_ambiguous(self, written: str) -> bool:
        """Whether several images have this name."""
        return len(self._by_ending(written)) > 1

    def _by_ending(self, name: str) -> list[str]:
        """Return the images that share the most folders with `name`. Those below the label file come first."""
        parts = fold(name).split("/")
        namesakes = self._by_name.get(parts[-1], [])
        if len(parts) > 1:
            folder = name.rpartition("/")[0]
            namesakes = [path for path in namesakes if not self._contradicts(folder, path)]
        if len(namesakes) < 2:
            return namesakes
        candidates = [path for path in namesakes if path.startswith(self._near)] or namesakes
        for depth in range(2, len(parts) + 1):
            closer = [path for path in candidates if parts_of(fold(path))[-depth:-1] == parts[-depth:-1]]
            candidates = closer or candidates
        of_split = [path for path in candidates if self._splits(folder_of(path)) & self._own_splits]
        return sorted(of_split or candidates)

    def _contradicts(self, written_folder: str, image: str) -> bool:
        key = written_folder, folder_of(image)
        if key not in self._contradictions:
            self._contradictions[key] = self._is_other_folder(*key)
        return self._contradictions[key]

    def _is_other_folder(self, written: str, folder: str) -> bool:
        """Whether `written` means another folder of this dataset than `folder`, and not one of another machine."""
        parts = fold(written).split("/")
        place = folder
        while parts and place not in (self._root, os.sep) and fold(name_of(place)) == parts[-1]:
            parts.pop()
            place = folder_of(place)
        if not parts or parts[-1] in (".", ".."):
            return False
        if parts[-1] in fold(place.removeprefix(self._root)).split(os.sep):
            return False  # the images have been sorted into folders below the written one
        # `place` is where the two paths part ways.
        above = [] if place == self._root else [folder_of(place)]
        for parent in [place, *above, *self._bases]:
            if parts[-1] in map(fold, self._listing.folders(parent)):
                return True
        numbered = [_NUMBERED.fullmatch(name) for name in (parts[-1], fold(name_of(place)))]
        if above and numbered[0] and numbered[1] and numbered[0][1] == numbered[1][1]:
            return True  # two of a series, such as cam1 and cam2
        written_splits = set(splits_by_name([parts[-1]]))
        return bool(written_splits and self._splits(folder) - written_splits - self._own_splits)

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
            for file in self._listing.image_names(folder):
                name = fold(file)
                path = prefix_of(folder) + file
                found[name].append(path)
                found[stem_of(name)].append(path)
        return found
