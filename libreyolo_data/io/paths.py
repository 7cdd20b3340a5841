"""From an image's path to the paths of its targets: the one derivation, for every task and format.

Paths are plain strings, absolute and with symlinks unresolved: `Path` objects would cost more than
reading the labels does.
"""

import copy
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .stores import LOCAL, ByteStore

# HEIF and DNG are listed so that such a file is decoded by a Pillow plug-in or refused, never passed over.
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".pfm", ".ppm", ".pgm", ".heic", ".heif", ".dng"),
)
# What macOS, Windows and network drives add. Some hold thumbnails or deleted images.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", "System Volume Information"}


def fold(name: str) -> str:
    """Return a name as Windows and macOS compare it: in one letter case, and with accents composed."""
    return unicodedata.normalize("NFC", name).lower()


def is_image(name: str) -> bool:
    """Whether a file name has an image extension, in any letter case."""
    return name.lower().endswith(IMAGE_EXTENSIONS)


def stem_of(path: str) -> str:
    """Return the file name without its final extension."""
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


@dataclass(frozen=True)
class Layout:
    """Where the targets of an image lie."""

    sources: tuple[str, ...]  # the last folder with one of these names ...
    target: str  # ... is replaced by this one
    extensions: tuple[str, ...]  # lower case
    suffixes: tuple[str, ...] = ("",)  # added to the stem
    image_suffix: str = ""  # taken off the stem first
    beside: bool = False  # with no source folder in the path, targets lie beside the image

    def folder(self, image_folder: str) -> str | None:
        """Return the folder with the targets of `image_folder`, or None if the layout does not apply."""
        return self._replace_source(image_folder, str) or (image_folder if self.beside else None)

    def _replace_source(self, image_folder: str, spell: Callable[[str], str]) -> str | None:
        padded = spell(image_folder) + os.sep
        sources = [spell(source).strip(os.sep) for source in self.sources]
        at, source = max(((padded.rfind(os.sep + each + os.sep), each) for each in sources), default=(-1, ""))
        if at < 0:
            return None
        parts = image_folder.split(os.sep)
        start = padded.count(os.sep, 0, at + 1)
        above = os.sep.join(parts[:start]) + os.sep
        below = os.sep.join(parts[start + source.count(os.sep) + 1 :])
        return os.path.normpath(os.path.join(above, self.target, below))

    def find_folder(self, image_folder: str, listing: "Listing") -> str | None:
        """Return `folder` as it is spelled on disk. Another letter case matches only if none matches exactly."""
        exact = self.folder(image_folder)
        if exact == image_folder:
            names = listing.files(image_folder)
            if not self.sources or any(name.lower().endswith(self.extensions) for name in names):
                return exact
        elif exact and os.path.isdir(exact):
            return exact
        loose = self._replace_source(image_folder, str.lower)
        if loose is None:
            return exact
        found = listing.find_folder(loose)
        is_owned = any(self.folder(twin) == found for twin in listing.case_twins(image_folder))
        return found if os.path.isdir(found) and not is_owned else exact

    @cached_property
    def _endings(self) -> list[str]:
        return [suffix + extension for suffix in self.suffixes for extension in self.extensions]

    def names(self, image: str) -> Iterator[str]:
        """Yield the file names that a target of `image` may have, in order of preference."""
        return map(stem_of(image).removesuffix(self.image_suffix).__add__, self._endings)

    def expected(self, image: str) -> str | None:
        """Return the first path where a target of `image` is looked for."""
        folder = self.folder(os.path.dirname(image))
        return None if folder is None else os.path.join(folder, next(self.names(image)))


YOLO = Layout(("images",), "labels", (".txt",), beside=True)
BESIDE = Layout((), "", (".txt",), beside=True)


@dataclass
class _Contents:
    files: set[str] = field(default_factory=set)
    folders: list[str] = field(default_factory=list)
    linked_files: set[str] = field(default_factory=set)  # those of `files` that are links
    linked_folders: set[str] = field(default_factory=set)


class Listing:
    """Folder contents, each read from disk once. Hidden files and folders are not part of a dataset."""

    def __init__(self, store: ByteStore = LOCAL) -> None:
        self.store = store
        self._folders: dict[str, _Contents] = {}
        self._is_forgiving = False

    def forgiving(self) -> "Listing":
        """Return a view for looking around the splits, to which a folder that may not be read is empty."""
        view = copy.copy(self)
        view._is_forgiving = True
        return view

    def _scan(self, folder: str) -> _Contents:
        if folder in self._folders:
            return self._folders[folder]
        contents = _Contents()
        if self._is_forgiving and not os.access(folder, os.R_OK | os.X_OK):
            return contents
        if os.path.isdir(folder):
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                        continue
                    is_link = entry.is_symlink()
                    # A link that loops or dangles counts as a file, which then fails when it is read.
                    if os.path.isdir(entry) if is_link else entry.is_dir():
                        contents.folders.append(entry.name)
                        if is_link:
                            contents.linked_folders.add(entry.name)
                    else:
                        contents.files.add(entry.name)
                        if is_link:
                            contents.linked_files.add(entry.name)
        contents.folders.sort()
        self._folders[folder] = contents
        return contents

    def files(self, folder: str) -> set[str]:
        """Return the names of the files in `folder`; none if it does not exist."""
        return self._scan(folder).files

    def linked_files(self, folder: str) -> set[str]:
        """Return the names of the files in `folder` that are symbolic links."""
        return self._scan(folder).linked_files

    def folders(self, folder: str) -> list[str]:
        """Return the sorted names of the folders in `folder`."""
        return self._scan(folder).folders

    def find_folder(self, folder: str) -> str:
        """Return the one folder on disk whose path is `folder` in some letter case, or else `folder`."""
        parent, name = os.path.split(folder)
        if not name or os.path.isdir(folder):
            return folder
        parent = self.find_folder(parent)
        matches = [each for each in self.forgiving().folders(parent) if fold(each) == fold(name)]
        if name in matches:
            return os.path.join(parent, name)
        return os.path.join(parent, matches[0]) if len(matches) == 1 else folder

    def case_twins(self, folder: str) -> list[str]:
        """Return the folders beside `folder` whose names differ from its own only in letter case."""
        parent, name = os.path.split(folder)
        twins = [each for each in self.forgiving().folders(parent) if fold(each) == fold(name)]
        return [os.path.join(parent, each) for each in twins if each != name]

    def exists(self, path: str) -> bool:
        """Whether `path` is a file."""
        folder, _, name = path.rpartition(os.sep)
        return name in self.files(folder) or os.path.isfile(path)

    def tree(self, folder: str) -> Iterator[str]:
        """Yield `folder` and every folder below it. Links are followed, except those that lead back up."""
        return self._tree(folder, os.path.realpath(folder), ())

    def _tree(self, folder: str, real: str, above: tuple[str, ...]) -> Iterator[str]:
        if any((ancestor + os.sep).startswith(real + os.sep) for ancestor in above):
            return
        yield folder
        contents = self._scan(folder)
        for name in contents.folders:
            below = os.path.join(folder, name)
            real_below = (
                os.path.realpath(below) if name in contents.linked_folders else os.path.join(real, name)
            )
            yield from self._tree(below, real_below, (*above, real))

    def walk(self, folder: str) -> Iterator[str]:
        """Yield every file in the `tree` of `folder`."""
        for each in self.tree(folder):
            yield from map(os.path.join(each, "").__add__, self.files(each))

    def images(self, folder: str) -> list[str]:
        """Return every image below `folder`, sorted."""
        return sorted(filter(is_image, self.walk(folder)))


def find_targets(images: Sequence[str], layout: Layout, listing: Listing) -> list[tuple[str, ...]]:
    """Return, for each image, the existing files that `layout` pairs with it, best first.

    A name in another letter case matches only when no name matches exactly and no other image owns it,
    so a dataset made on Windows pairs up on Linux as it did there. An image is never its own target.
    """
    places: dict[str, tuple[str, set[str]]] = {}
    strays: dict[str, dict[str, list[str]]] = {}
    lower_case: dict[str, set[str]] = {}
    found = []
    for image in images:
        image_folder = image.rpartition(os.sep)[0]
        if image_folder not in places:
            folder = layout.find_folder(image_folder, listing)
            places[image_folder] = ("", set()) if folder is None else (folder + os.sep, listing.files(folder))
        prefix, files = places[image_folder]
        paths: tuple[str, ...] = ()
        for name in layout.names(image):
            if name in files and (path := prefix + name) != image:
                paths += (path,)
        if not paths and prefix and image.startswith(".", len(image_folder) + 1):
            # A list may name a hidden image, whose targets are hidden too.
            candidates = (prefix + name for name in layout.names(image))
            paths = tuple(path for path in candidates if path != image and os.path.isfile(path))
        if not paths and files:
            if prefix not in lower_case:
                lower_case[prefix] = set(map(fold, files))
            keys = [key for key in map(fold, layout.names(image)) if key in lower_case[prefix]]
            if keys and image_folder not in strays:
                strays[image_folder] = _unowned(files, listing.files(image_folder), layout)
            names = (name for key in keys for name in strays[image_folder].get(key, ()))
            paths = tuple(path for name in names if (path := prefix + name) != image)
        found.append(paths)
    return found


def _unowned(files: set[str], neighbours: set[str], layout: Layout) -> dict[str, list[str]]:
    """Group by lower-case name the `files` that no image among `neighbours` pairs with exactly."""
    candidates = {name for name in files if name.lower().endswith(layout.extensions)}
    if candidates:
        candidates -= {name for image in neighbours if is_image(image) for name in layout.names(image)}
    groups: dict[str, list[str]] = {}
    for name in sorted(candidates):
        groups.setdefault(fold(name), []).append(name)
    return groups


def find_orphans(images: Sequence[str], used: set[str], layout: Layout, listing: Listing) -> list[str]:
    """Return the target files, in the folders of those `used` by `images`, that belong to no image on disk."""
    neighbours: dict[str, list[str]] = {}
    for image_folder in {image.rpartition(os.sep)[0] for image in images}:
        if folder := layout.find_folder(image_folder, listing):
            neighbours.setdefault(folder, []).append(image_folder)
    if len(used) == sum(len(listing.files(folder)) for folder in neighbours):
        return []
    orphans = []
    for folder, image_folders in neighbours.items():
        paths = map((folder + os.sep).__add__, listing.files(folder))
        if spare := [path for path in paths if path not in used and path.lower().endswith(layout.extensions)]:
            # These may still belong to images that another split lists.
            others = (name for f in image_folders for name in listing.files(f) if is_image(name))
            owned = {fold(name) for image in others for name in layout.names(image)}
            orphans += [path for path in spare if fold(path.rpartition(os.sep)[2]) not in owned]
    return sorted(orphans)
