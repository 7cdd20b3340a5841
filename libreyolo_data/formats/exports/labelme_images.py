"""Which image a labelme file labels."""

import os
from collections import defaultdict
from functools import cached_property

from ...errors import Problem
from ...io.embedded import embedded_path
from ...io.file_names import fold, is_image, may_be_image, stem_of
from ...io.listing import Listing
from ...io.locations import Location, folder_of, join, name_of, prefix_of, split_location
from .labelme_file import LabelmeFile


class Pairing:
    """Finds each file's image. Files are often moved or renamed, which leaves their `imagePath` behind."""

    def __init__(self, listing: Listing, images: list[str], label_files: list[str]) -> None:
        self._listing = listing.forgiving()
        self._images = images
        self._label_files = label_files
        self.has_embedded = False

    def image_of(self, file: LabelmeFile) -> str | Problem | None:
        """Return a file's image, why that is in doubt, or None if it has none."""
        folder, own_name = split_location(file.path)
        written = file.image_path.replace("\\", "/")
        named = join(folder, written) if "/" in written else prefix_of(folder) + written
        place, name = split_location(named)
        exists = name in self._listing.files(place) and may_be_image(name)
        stem = own_name.rpartition(".")[0]
        if exists and name.rpartition(".")[0] == stem:
            return named

        namesakes = [each for each in self._namesakes(folder, stem) if each != named]
        if exists and namesakes:
            return _in_doubt(file, [named, *namesakes])
        if exists:
            return named
        candidates = namesakes or self._unclaimed(stem) or self._unclaimed(stem_of(name))
        if len(candidates) > 1:
            candidates = _closest(candidates, folder, name)
        if len(candidates) == 1:
            return candidates[0]
        if file.has_image:
            self.has_embedded = True
            extension = os.path.splitext(name)[1] if is_image(name) else ".jpg"
            return embedded_path(file.path, "labelme", stem + extension)
        return _in_doubt(file, candidates) if candidates else None

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """The images and label files of the split by stem, in any letter case."""
        by_stem = defaultdict(list)
        folders = {folder_of(path) for path in self._label_files}
        beside = (join(folder, name) for folder in folders for name in self._listing.image_names(folder))
        for path in sorted({*self._images, *self._label_files, *beside}):
            by_stem[fold(stem_of(path))].append(path)
        return by_stem

    def _namesakes(self, folder: str, stem: str) -> list[str]:
        """Return the images of this stem in `folder`."""
        return [
            path for path in self._by_stem[fold(stem)] if may_be_image(path) and folder_of(path) == folder
        ]

    def _unclaimed(self, stem: str) -> list[str]:
        """Return the images of this stem that have no label file beside them."""
        paths = self._by_stem[fold(stem)]
        claimed = {folder_of(path) for path in paths if not may_be_image(path)}
        return [path for path in paths if folder_of(path) not in claimed]


def _closest(candidates: list[str], folder: str, name: str) -> list[str]:
    """Return those of several images that are called `name`, and lie in a folder called like `folder`."""
    candidates = [path for path in candidates if fold(name_of(path)) == fold(name)] or candidates
    mirrored = [path for path in candidates if Location(path).parent.name == name_of(folder)]
    return mirrored or candidates


def _in_doubt(file: LabelmeFile, images: list[str]) -> Problem:
    cause = f"could label {images[0]} or {images[1]}. Make its name and its `imagePath` both fit one image"
    return Problem(file.path, None, cause, "files.stray_label", True, images[1])
