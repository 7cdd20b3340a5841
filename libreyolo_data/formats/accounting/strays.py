"""Labels that no reader used, although they belong to images that would be taken for background."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

from ...config import Config, splits_by_name
from ...errors import Problem
from ...io.file_names import IMAGE_EXTENSIONS, fold, stem_of
from ...io.locations import common_folder, folder_of, is_within, join, name_of, parts_of, prefix_of, relative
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
_ANY_EXTENSION = "|".join(map(re.escape, IMAGE_EXTENSIONS + TEXT_EXTENSIONS + _BINARY_EXTENSIONS))
_EXTENSIONS = re.compile(f"({_ANY_EXTENSION})+$")
_COPY_MARK = re.compile(r"(_?\(\d+\)|_copy)+$")  # what browsers and file managers add to a name that is taken
_IMAGES_SAMPLED = 50
_MOST_TABLES = 50  # a folder with more unread files has one for each image


@dataclass
class FolderImages:
    """The images that a split takes from one folder."""

    labelled: list[str] = field(default_factory=list)
    bare: list[str] = field(default_factory=list)  # those with no label file


class LabelPlaces:
    """The folders around one split. A place is a folder that may hold labels.

    Attributes:
        images: The split's images, by folder.
        used: The label files that were read.
    """

    def __init__(self, config: Config, images: list[str], label_files: list[str]) -> None:
        self.config = config
        self.listing = config.listing.forgiving()
        self.used = set(filter(None, label_files))
        by_folder: dict[str, FolderImages] = defaultdict(FolderImages)
        for image, label_file in zip(images, label_files):
            group = by_folder[folder_of(image)]
            if label_file:
                group.labelled.append(image)
            else:
                group.bare.append(image)
        self.images = dict(by_folder)
        self._image_stems: dict[str, set[str]] = {}
        self._mirrors: dict[str, list[str]] = {}
        self._coverage: dict[tuple[str, str], bool] = {}

    @cached_property
    def label_folders(self) -> set[str]:
        """The folders of the label files that were read."""
        return {folder_of(path) for path in self.used}

    @cached_property
    def searched(self) -> list[str]:
        """The places to search: the folders of the bare images, those above them, and the label trees beside these."""
        above = self._folders_above()
        below = []
        for top in sorted(self._label_trees(above)):
            for folder in self.listing.tree(top):
                names_below_top = relative(folder, top).split("/")
                if not any(map(is_prediction, names_below_top)):
                    below.append(folder)
        return list(dict.fromkeys(above + below))

    def _folders_above(self) -> list[str]:
        """Return the folders that have bare images, and those above them as far as the root."""
        root = str(self.config.root)
        found: dict[str, None] = {}  # a set that keeps its order
        for folder, group in self.images.items():
            if not group.bare:
                continue
            # Images that lie outside the root are in a dataset of unknown extent.
            is_inside = is_within(folder, root)
            top = root if is_inside else folder_of(folder)
            while folder not in found:
                found[folder] = None
                if folder != top:
                    folder = folder_of(folder)
        return list(found)

    def _label_trees(self, above: list[str]) -> set[str]:
        """Return the tops of the trees that hold labels, or are named as if they did."""
        root = str(self.config.root)
        split_names = [name for name in self.listing.folders(root) if splits_by_name([name])]
        split_folders = [join(root, name) for name in split_names]
        tops = set(self.label_folders)
        for folder in above + split_folders:
            names = filter(is_label_folder, self.listing.folders(folder))
            tops.update(join(folder, name) for name in names)
        if not self.label_folders.isdisjoint(self.images):  # labels lie beside their images, in every split
            inside = [folder for folder in self.label_folders if folder.startswith(prefix_of(root))]
            tops.update(map(folder_of, inside))
        return tops

    def is_label_tree(self, place: str) -> bool:
        """Whether `place` is in a folder that is named for labels, and has none of the split's images."""
        names = self._names_below_root(place)
        return any(map(is_label_folder, names)) and place not in self.images

    def _names_below_root(self, place: str) -> list[str]:
        """The dataset's own folder may be called `labelled`, so only the folders that lead away from it count."""
        shared = common_folder([place, self.config.root])
        return parts_of(place)[len(parts_of(shared)) :]

    def mirrors(self, place: str) -> list[str]:
        """Return the folders whose images would have their labels in `place`: itself, and those parallel to it."""
        if place not in self._mirrors:
            parallels = self._parallel_image_folders(place)
            # The PNGs in a label tree are masks, and no images that own themselves.
            holds_only_labels = bool(parallels) and place not in self.images
            self._mirrors[place] = parallels if holds_only_labels else [place, *parallels]
        return self._mirrors[place]

    def _parallel_image_folders(self, place: str) -> list[str]:
        parts = parts_of(place)
        first = max(len(parts) - len(self._names_below_root(place)), 1)
        positions = [position for position in range(first, len(parts)) if is_label_folder(parts[position])]
        if not positions:
            return []
        parallels = parallel_folders(place, positions[-1], self.listing)
        return [self.listing.find_folder(folder) for name, folder in parallels if not is_label_folder(name)]

    def claimed_stems(self, place: str) -> set[str]:
        """Return the stems of the images that `place` mirrors, except the bare ones of this split."""
        claimed: set[str] = set()
        for mirror in self.mirrors(place):
            bare = self.images[mirror].bare if mirror in self.images else []
            claimed |= self._stems_in(mirror) - {stem_of(image).lower() for image in bare}
        return claimed

    def has_own_image(self, path: str, image: str) -> bool:
        """Whether a label file that is named much like `image` belongs to another image."""
        image_folder = folder_of(image)
        place = folder_of(path)
        stem = stem_of(path).lower()
        if image_folder in self.mirrors(place):
            return False
        if any(stem in self._stems_in(mirror) for mirror in self.mirrors(place)):
            return True
        # One flat folder may hold a second set of labels for the images of some other folder.
        others = (folder for folder in self._folders_of_all_splits if folder != image_folder)
        return any(stem in self._stems_in(other) and self._covers(place, other) for other in others)

    @cached_property
    def _folders_of_all_splits(self) -> list[str]:
        """The folders that any split may take images from."""
        folders = list(self.images)
        for split in self.config.splits:
            for entry in self.config.entries(split):
                folders += self.listing.tree(entry)
        return folders

    def _covers(self, place: str, image_folder: str) -> bool:
        """Whether most images of a folder have a file of their stem in `place`."""
        if (place, image_folder) not in self._coverage:
            stems = self._stems_in(image_folder)
            shared = stems.intersection(stem_of(name).lower() for name in self.listing.files(place))
            self._coverage[place, image_folder] = 2 * len(shared) > len(stems)
        return self._coverage[place, image_folder]

    def _stems_in(self, folder: str) -> set[str]:
        """Return the stems, in lower case, of the images in a folder."""
        if folder not in self._image_stems:
            names = self.listing.image_names(folder)
            self._image_stems[folder] = {stem_of(name).lower() for name in names}
        return self._image_stems[folder]


def _loose_stem(path: str) -> str:
    """Return what is left of a name after the slips that unpair files, as in `A.jpg.txt` for `a.jpg`."""
    name = fold(unquote(name_of(path)))
    stem = _EXTENSIONS.sub("", name).strip()
    return re.sub(r"[\s_-]+", "_", stem)


class StraySearch:
    """A search for the labels of a split's bare images, which are those that no label file was paired with."""

    def __init__(self, config: Config, split: str, images: list[str], label_files: list[str]) -> None:
        self._root = config.root
        self._store = config.store
        self._split = config.own_split(split)
        self._places = LabelPlaces(config, images, label_files)
        self._listing = self._places.listing
        self._bare_groups = [group for group in self._places.images.values() if not group.labelled]

    def problems(self) -> list[Problem]:
        """Return a problem for each image that has no label file, and labels that were not read."""
        found: list[Problem] = []
        for group in self._places.images.values():
            found += self._named_alike(group)
        found += _about_other_images(list(self._with_odd_extension()), found)
        if self._bare_groups:
            in_bulk = list(self._in_tables()) or list(self._in_archives())
            found += _about_other_images(in_bulk, found)
        return found

    @cached_property
    def _unused(self) -> dict[str, list[str]]:
        """The files that could be labels, and that no reader or other image claims, by loose stem."""
        unused = defaultdict(list)
        for place in self._places.searched:
            paths = self._unread_files(place)
            if not paths:
                continue
            claimed = self._places.claimed_stems(place)
            for path in paths:
                if stem_of(path).lower() in claimed:
                    continue
                stem = _loose_stem(path)
                for key in {stem, _COPY_MARK.sub("", stem)}:
                    unused[key].append(path)
        return unused

    def _unread_files(self, place: str) -> list[str]:
        """Return the sorted files in `place` that were not read, and have the extension of a label file."""
        extensions: tuple[str, ...] = TEXT_EXTENSIONS
        if not self._places.used and self._places.is_label_tree(place):
            extensions += _BINARY_EXTENSIONS
        prefix = prefix_of(place)
        unread = {prefix + name for name in self._listing.files(place)} - self._places.used
        return sorted(path for path in unread if path.lower().endswith(extensions))

    def _named_alike(self, group: FolderImages) -> Iterator[Problem]:
        """Yield the bare images that have an unread label file of much the same name."""
        is_second_set: dict[tuple[str, str], bool] = {}
        for image in group.bare:
            path = self._labels_named_like(image)
            if path is None:
                continue
            place = folder_of(path)
            extension = os.path.splitext(path)[1]
            if (place, extension) not in is_second_set:
                is_second_set[place, extension] = self._labels_most(place, extension, group.labelled)
            if is_second_set[place, extension]:
                cause = f"is in a second set of labels, which is not read; {image} has no label file"
                yield Problem(path, None, cause, "files.second_layout", False, image)
            else:
                yield _unread(path, image)

    def _labels_named_like(self, image: str) -> str | None:
        for path in self._unused.get(_loose_stem(image), ()):
            if self._places.has_own_image(path, image):
                continue
            if path.lower().endswith(_BINARY_EXTENSIONS) or holds_labels(path, self._store):
                return path
        return None

    def _labels_most(self, place: str, extension: str, images: list[str]) -> bool:
        """Whether `place` has unread files for most `images`, as a backup or the source of a conversion does."""
        some = images[:: len(images) // _IMAGES_SAMPLED + 1]
        count = 0
        for image in some:
            name = stem_of(image) + extension
            path = join(place, name)
            is_unread = name in self._listing.files(place) and path not in self._places.used
            if is_unread and not self._places.has_own_image(path, image):
                count += 1
        return 2 * count > len(some)

    def _with_odd_extension(self) -> Iterator[Problem]:
        """Yield the images whose rows lie among the label files, with no extension or one such as `.txt.rtf`."""
        known = IMAGE_EXTENSIONS + TEXT_EXTENSIONS + _BACKUP_EXTENSIONS
        images = self._places.images
        for place in sorted(self._places.label_folders):
            names = sorted(name for name in self._listing.files(place) if not name.lower().endswith(known))
            if place in images:  # other files beside an image are its metadata or its video
                names = [name for name in names if "." not in name or ".txt." in name.lower()]
            if not names:
                continue
            groups = [images[mirror] for mirror in self._places.mirrors(place) if mirror in images]
            bare = {_loose_stem(image): image for group in groups for image in group.bare}
            for name in names:
                path = join(place, name)
                image = bare.get(_loose_stem(name)) or bare.get(_loose_stem(stem_of(name)))
                if image and holds_rows(path, self._store):
                    yield _unread(path, image)

    def _in_tables(self) -> Iterator[Problem]:
        """Yield the images of folders with no label file at all, if a file for many images labels them."""
        bare = [image for group in self._bare_groups for image in group.bare]
        labelled = [image for group in self._places.images.values() for image in group.labelled]
        for path in self._tables():
            if not holds_labels(path, self._store) or names_an_image(path, labelled, self._store):
                continue
            if not names_an_image(path, bare, self._store):
                continue
            for group in self._bare_groups:
                if names_an_image(path, group.bare, self._store):
                    yield from (_unread(path, image) for image in group.bare)
            return

    def _tables(self) -> Iterator[str]:
        """Yield the unread text files that could each label many images of this split."""
        by_place = defaultdict(set)
        for paths in self._unused.values():
            for path in paths:
                by_place[folder_of(path)].add(path)
        for place in sorted(by_place):
            if len(by_place[place]) > _MOST_TABLES:
                continue
            for path in sorted(by_place[place]):
                splits = splits_by_name([relative(path, self._root)])
                is_of_other_split = bool(splits) and self._split not in splits
                if not is_of_other_split and not is_prediction(name_of(path)):
                    yield path

    def _in_archives(self) -> Iterator[Problem]:
        """Yield the images of folders with no label file at all, if their labels were never unzipped."""
        bare = [image for group in self._bare_groups for image in group.bare]
        for path in self._archives():
            # An archive that was unpacked may name other images alike.
            stems = zipped_label_stems(path, self._listing) - self._stems_with_labels
            for image in bare:
                if stem_of(image) in stems:
                    cause = f"holds labels of {image}, but is not read. Unzip them among the other labels"
                    yield Problem(path, None, cause, "files.stray_label", True, image)

    def _archives(self) -> Iterator[str]:
        for place in self._places.searched:
            for name in sorted(self._listing.files(place)):
                if name.lower().endswith(".zip") and not is_prediction(name):
                    yield join(place, name)

    @cached_property
    def _stems_with_labels(self) -> set[str]:
        """The stems of the label files in the places that are searched, of whatever split."""
        names = (name for place in self._places.searched for name in self._listing.files(place))
        return {stem_of(name) for name in names if name.lower().endswith(TEXT_EXTENSIONS)}


def _about_other_images(problems: list[Problem], earlier: list[Problem]) -> list[Problem]:
    explained = {problem.image for problem in earlier}
    return [problem for problem in problems if problem.image not in explained]


def _unread(path: str, image: str) -> Problem:
    cause = f"holds labels of {image}, but is not read: its place, name or form is not that of this dataset's labels"
    return Problem(path, None, cause, "files.stray_label", True, image)
