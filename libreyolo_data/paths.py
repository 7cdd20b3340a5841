"""From an image's path to the paths of its targets: the one derivation, for every task and format.

Paths are plain strings, absolute and with symlinks unresolved: `Path` objects would cost more than
reading the labels does.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

# HEIF and DNG are listed so that such a file is decoded by a Pillow plug-in or refused, never passed over.
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".pfm", ".ppm", ".pgm", ".heic", ".heif", ".dng"),
)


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
        padded = image_folder + os.sep
        found = [(padded.rfind(os.sep + source.strip(os.sep) + os.sep), source) for source in self.sources]
        at, source = max(found, default=(-1, ""))
        if at < 0:
            return image_folder if self.beside else None
        rest = padded[at + len(source.strip(os.sep)) + 2 :]
        return os.path.normpath(os.path.join(padded[: at + 1], self.target, rest))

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


class Listing:
    """Folder contents, each read from disk once. Hidden files and folders are not part of a dataset."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[set[str], list[str]]] = {}

    def _scan(self, folder: str) -> tuple[set[str], list[str]]:
        if folder not in self._folders:
            files, folders = set(), []
            if os.path.isdir(folder):
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if entry.name.startswith(".") or entry.name == "__MACOSX":
                            continue
                        # A link that loops or dangles counts as a file, which then fails when it is read.
                        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                            folders.append(entry.name)
                        else:
                            files.add(entry.name)
            self._folders[folder] = files, sorted(folders)
        return self._folders[folder]

    def files(self, folder: str) -> set[str]:
        """Return the names of the files in `folder`; none if it does not exist."""
        return self._scan(folder)[0]

    def folders(self, folder: str) -> list[str]:
        """Return the sorted names of the folders in `folder`."""
        return self._scan(folder)[1]

    def exists(self, path: str) -> bool:
        """Whether `path` is a file."""
        folder, _, name = path.rpartition(os.sep)
        return name in self.files(folder) or os.path.isfile(path)

    def walk(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        """Yield every file below `folder`. Links are followed, except those that lead back up."""
        real = os.path.realpath(folder)
        if any((ancestor + os.sep).startswith(real + os.sep) for ancestor in above):
            return
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in self.files(folder))
        for name in self.folders(folder):
            yield from self.walk(prefix + name, above | {real})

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
    found = []
    for image in images:
        image_folder = image.rpartition(os.sep)[0]
        if image_folder not in places:
            folder = layout.folder(image_folder)
            places[image_folder] = ("", set()) if folder is None else (folder + os.sep, listing.files(folder))
        prefix, files = places[image_folder]
        paths: tuple[str, ...] = ()
        for name in layout.names(image):
            if name in files and (path := prefix + name) != image:
                paths += (path,)
        if not paths and files:
            if image_folder not in strays:
                strays[image_folder] = _unowned(files, listing.files(image_folder), layout)
            names = (
                name for key in layout.names(image) for name in strays[image_folder].get(key.lower(), ())
            )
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
        groups.setdefault(name.lower(), []).append(name)
    return groups


def find_orphans(images: Sequence[str], used: set[str], layout: Layout, listing: Listing) -> list[str]:
    """Return the target files, in the folders of those `used` by `images`, that belong to no image on disk."""
    neighbours: dict[str, list[str]] = {}
    for image_folder in {image.rpartition(os.sep)[0] for image in images}:
        if folder := layout.folder(image_folder):
            neighbours.setdefault(folder, []).append(image_folder)
    if len(used) == sum(len(listing.files(folder)) for folder in neighbours):
        return []
    orphans = []
    for folder, image_folders in neighbours.items():
        paths = map((folder + os.sep).__add__, listing.files(folder))
        if spare := [path for path in paths if path not in used and path.lower().endswith(layout.extensions)]:
            # These may still belong to images that another split lists.
            others = (name for f in image_folders for name in listing.files(f) if is_image(name))
            owned = {name.lower() for image in others for name in layout.names(image)}
            orphans += [path for path in spare if path.rpartition(os.sep)[2].lower() not in owned]
    return sorted(orphans)
