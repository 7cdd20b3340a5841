"""Labels that no reader used, although they belong to images that would be taken for background."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ...config import Config, splits_by_name
from ...errors import Problem
from ...io.paths import IMAGE_EXTENSIONS, fold, is_image, stem_of
from .label_signs import (
    TEXT_EXTENSIONS,
    holds_labels,
    holds_rows,
    is_label_folder,
    is_prediction,
    names_an_image,
    parallel_folders,
    zipped_label_stems,
)

_BINARY_EXTENSIONS = (".mat", ".png")  # whether these show any object cannot be told cheaply
_BACKUP_EXTENSIONS = (".bak", ".old", ".orig", "~")  # put aside on purpose
_EXTENSIONS = re.compile(
    f"({'|'.join(map(re.escape, IMAGE_EXTENSIONS + TEXT_EXTENSIONS + _BINARY_EXTENSIONS))})+$"
)
_COPY_MARK = re.compile(r"(_?\(\d+\)|_copy)+$")  # what browsers and file managers add to a name that is taken


@dataclass
class ImageFolder:
    """The images that a split takes from one folder."""

    labelled: list[str] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)  # those with no label file


def _loose_stem(path: str) -> str:
    """Return what is left of a name after the slips that unpair files, as in `A.jpg.txt` for `a.jpg`."""
    name = fold(unquote(path.rpartition(os.sep)[2]))
    return re.sub(r"[\s_-]+", "_", _EXTENSIONS.sub("", name).strip())


class StraySearch:
    """A search of the places in and beside a split's folders where labels are kept."""

    def __init__(self, config: Config, split: str, images: list[str], label_files: list[str]) -> None:
        self._config = config
        self._listing = config.listing.forgiving()
        self._split = config.own_split(split)
        self._used = set(label_files)
        self._extensions = TEXT_EXTENSIONS + (() if any(label_files) else _BINARY_EXTENSIONS)
        self._image_stems: dict[str, set[str]] = {}
        self._known_mirrors: dict[str, list[str]] = {}
        self._coverage: dict[tuple[str, str], bool] = {}
        self._folders: dict[str, ImageFolder] = defaultdict(ImageFolder)
        for image, label_file in zip(images, label_files):
            folder = self._folders[image.rpartition(os.sep)[0]]
            (folder.labelled if label_file else folder.bare).append(image)

    def problems(self) -> list[Problem]:
        """Return a problem for each image that has no label file, and labels that were not read."""
        found: list[Problem] = []
        for folder in self._folders.values():
            found += self._named_alike(folder)
        explained = {problem.image for problem in found}
        found += [each for each in self._with_odd_extension() if each.image not in explained]
        explained = {problem.image for problem in found}
        bare_folders = [folder for folder in self._folders.values() if not folder.labelled]
        in_bulk = [*self._in_tables(bare_folders)] or self._in_archives(bare_folders)
        return found + [each for each in in_bulk if each.image not in explained]

    @cached_property
    def _places(self) -> list[str]:
        """The folders to search: those of the bare images, those above them, and the label trees beside these."""
        above = self._folders_above()
        root = str(self._config.root)
        split_folders = [
            os.path.join(root, name) for name in self._listing.folders(root) if splits_by_name([name])
        ]
        tops = {
            os.path.join(folder, name)
            for folder in above + split_folders
            for name in self._listing.folders(folder)
            if is_label_folder(name)
        }
        label_folders = {path.rpartition(os.sep)[0] for path in self._used if path}
        tops |= label_folders
        if not label_folders.isdisjoint(self._folders):  # labels lie beside their images, in every split
            tops |= {os.path.dirname(folder) for folder in label_folders if folder.startswith(root + os.sep)}
        below = [
            folder
            for top in sorted(tops)
            for folder in self._listing.tree(top)
            if not any(map(is_prediction, folder[len(top) :].split(os.sep)))
        ]
        return list(dict.fromkeys(above + below))

    def _folders_above(self) -> list[str]:
        root = str(self._config.root)
        found: dict[str, None] = {}
        for path in (path for path, folder in self._folders.items() if folder.bare):
            # Images that lie outside the root are in a dataset of unknown extent.
            top = root if (path + os.sep).startswith(root + os.sep) else os.path.dirname(path)
            while path not in found:
                found[path] = None
                if path != top:
                    path = os.path.dirname(path)
        return list(found)

    @cached_property
    def _unused(self) -> dict[str, list[str]]:
        """The files in those places that could be labels, and that no reader or other image claims, by loose stem."""
        unused = defaultdict(list)
        for place in self._places:
            prefix = os.path.join(place, "")
            is_label_tree = any(map(is_label_folder, os.path.relpath(place, self._config.root).split(os.sep)))
            extensions = self._extensions if is_label_tree and place not in self._folders else TEXT_EXTENSIONS
            paths = set(map(prefix.__add__, self._listing.files(place))) - self._used
            paths = {path for path in paths if path.lower().endswith(extensions)}
            if paths:
                claimed = self._claimed_stems(place)
                for path in sorted(paths):
                    if stem_of(path).lower() not in claimed:
                        stem = _loose_stem(path)
                        for key in {stem, _COPY_MARK.sub("", stem)}:
                            unused[key].append(path)
        return unused

    def _mirrors(self, place: str) -> list[str]:
        """Return the folders whose images would have their labels in `place`: itself, and those parallel to it."""
        if place not in self._known_mirrors:
            parts = place.split(os.sep)
            # The dataset's own folder may be called `labelled`, with other datasets beside it.
            first = len(Path(os.path.commonpath([place, self._config.root])).parts)
            positions = [at for at in range(first, len(parts)) if is_label_folder(parts[at])]
            parallels = parallel_folders(place, positions[-1], self._listing) if positions else iter(())
            found = [self._listing.find_folder(each) for name, each in parallels if not is_label_folder(name)]
            # The PNGs in a label tree are masks, and no images that own themselves.
            self._known_mirrors[place] = found if found and place not in self._folders else [place, *found]
        return self._known_mirrors[place]

    def _claimed_stems(self, place: str) -> set[str]:
        """Return the stems of the images that `place` mirrors, except the bare ones of this split."""
        claimed: set[str] = set()
        for mirror in self._mirrors(place):
            bare = self._folders[mirror].bare if mirror in self._folders else []
            claimed |= self._stems_in(mirror) - {stem_of(image).lower() for image in bare}
        return claimed

    def _named_alike(self, folder: ImageFolder) -> Iterator[Problem]:
        is_second_set: dict[tuple[str, str], bool] = {}
        for image in folder.bare:
            for path in self._unused.get(_loose_stem(image), ()):
                if self._has_own_image(path, image):
                    continue
                if not holds_labels(path) and not path.lower().endswith(_BINARY_EXTENSIONS):
                    continue
                kind = (os.path.dirname(path), os.path.splitext(path)[1])
                if kind not in is_second_set:
                    is_second_set[kind] = self._labels_most(*kind, folder.labelled)
                if is_second_set[kind]:
                    cause = f"is in a second set of labels, which is not read; {image} has no label file"
                    yield Problem(path, None, cause, "files.second_layout", False, image)
                else:
                    yield _unread(path, image)
                break

    def _with_odd_extension(self) -> Iterator[Problem]:
        """Yield the images whose rows lie among the label files, with no extension or one such as `.txt.rtf`."""
        for place in sorted({path.rpartition(os.sep)[0] for path in self._used if path}):
            known = IMAGE_EXTENSIONS + TEXT_EXTENSIONS + _BACKUP_EXTENSIONS
            names = sorted(name for name in self._listing.files(place) if not name.lower().endswith(known))
            if place in self._folders:  # other files beside an image are its metadata or its video
                names = [name for name in names if "." not in name or ".txt." in name.lower()]
            if not names:
                continue
            folders = [self._folders[each] for each in self._mirrors(place) if each in self._folders]
            bare = {_loose_stem(image): image for folder in folders for image in folder.bare}
            for name in names:
                path = os.path.join(place, name)
                image = bare.get(_loose_stem(name)) or bare.get(_loose_stem(stem_of(name)))
                if image and holds_rows(path):
                    yield _unread(path, image)

    def _in_archives(self, bare_folders: list[ImageFolder]) -> Iterator[Problem]:
        """Yield the images of folders with no label file at all, if their labels were never unzipped."""
        if not bare_folders:
            return
        for place in self._places:
            for name in sorted(self._listing.files(place)):
                if not name.lower().endswith(".zip") or is_prediction(name):
                    continue
                path = os.path.join(place, name)
                # An archive that was unpacked may name other images alike.
                stems = zipped_label_stems(path) - self._stems_with_labels
                for folder in bare_folders:
                    for image in folder.bare:
                        if stem_of(image) in stems:
                            cause = (
                                f"holds labels of {image}, but is not read. Unzip them among the other labels"
                            )
                            yield Problem(path, None, cause, "files.stray_label", True, image)

    @cached_property
    def _stems_with_labels(self) -> set[str]:
        """The stems of the label files in the places that are searched, of whatever split."""
        names = (name for place in self._places for name in self._listing.files(place))
        return {stem_of(name) for name in names if name.lower().endswith(TEXT_EXTENSIONS)}

    def _labels_most(self, place: str, extension: str, images: list[str]) -> bool:
        """Whether `place` has unread files for most `images`, as a backup or the source of a conversion does."""
        some = images[:: len(images) // 50 + 1]
        count = 0
        for image in some:
            name = stem_of(image) + extension
            path = os.path.join(place, name)
            if name in self._listing.files(place) and path not in self._used:
                count += not self._has_own_image(path, image)
        return 2 * count > len(some)

    def _has_own_image(self, path: str, image: str) -> bool:
        """Whether a label file that is named much like `image` belongs to another image."""
        image_folder = os.path.dirname(image)
        place = os.path.dirname(path)
        stem = stem_of(path).lower()
        if image_folder in self._mirrors(place):
            return False
        if any(stem in self._stems_in(mirror) for mirror in self._mirrors(place)):
            return True
        # One flat folder may hold a second set of labels for the images of some other folder.
        others = (folder for folder in self._image_folders if folder != image_folder)
        return any(stem in self._stems_in(other) and self._covers(place, other) for other in others)

    @cached_property
    def _image_folders(self) -> list[str]:
        """The folders that any split may take images from."""
        entries = (str(entry) for split in self._config.splits for entry in self._config.entries(split))
        return [*self._folders, *(folder for entry in entries for folder in self._listing.tree(entry))]

    def _covers(self, place: str, image_folder: str) -> bool:
        """Whether most images of a folder have a file of their stem in `place`."""
        if (place, image_folder) not in self._coverage:
            stems = self._stems_in(image_folder)
            shared = stems.intersection(stem_of(name).lower() for name in self._listing.files(place))
            self._coverage[place, image_folder] = 2 * len(shared) > len(stems)
        return self._coverage[place, image_folder]

    def _stems_in(self, folder: str) -> set[str]:
        if folder not in self._image_stems:
            names = filter(is_image, self._listing.files(folder))
            self._image_stems[folder] = {stem_of(name).lower() for name in names}
        return self._image_stems[folder]

    def _in_tables(self, bare_folders: list[ImageFolder]) -> Iterator[Problem]:
        """Yield the images of folders with no label file at all, if a file for many images labels them."""
        if not bare_folders:
            return
        bare = [image for folder in bare_folders for image in folder.bare]
        labelled = [image for folder in self._folders.values() for image in folder.labelled]
        for path in self._tables():
            if holds_labels(path) and not names_an_image(path, labelled) and names_an_image(path, bare):
                for folder in bare_folders:
                    if names_an_image(path, folder.bare):
                        yield from (_unread(path, image) for image in folder.bare)
                return

    def _tables(self) -> Iterator[str]:
        """Yield the unread text files that could each label many images of this split."""
        by_place = defaultdict(set)
        for paths in self._unused.values():
            for path in paths:
                by_place[os.path.dirname(path)].add(path)
        for _, files in sorted(by_place.items()):
            if len(files) > 50:
                continue  # one file per image
            for path in sorted(files):
                splits = splits_by_name([os.path.relpath(path, self._config.root)])
                is_other_split = splits and self._split not in splits
                if not is_other_split and not is_prediction(os.path.basename(path)):
                    yield path


def _unread(path: str, image: str) -> Problem:
    cause = f"holds labels of {image}, but is not read: its place, name or form is not that of this dataset's labels"
    return Problem(path, None, cause, "files.stray_label", True, image)
