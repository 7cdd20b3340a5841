"""From an image's path to the paths of its targets: the one derivation, for every task and format.

Paths are absolute, with symlinks unresolved.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .file_names import fold, stem_of
from .listing import Listing
from .locations import common_folder, folder_of, join, parts_of, prefix_of


@dataclass(frozen=True)
class TargetLayout:
    """Where the targets of an image lie."""

    sources: tuple[str, ...]  # the last folder with one of these names ...
    target: str  # ... is replaced by this one
    extensions: tuple[str, ...]  # lower case
    suffixes: tuple[str, ...] = ("",)  # added to the stem
    image_suffix: str = ""  # taken off the stem first
    beside: bool = False  # with no source folder in the path, targets lie beside the image

    def folder(self, image_folder: str) -> str | None:
        """Return the folder with the targets of `image_folder`, or None if the layout does not apply."""
        replaced = self._replace_source(image_folder)
        if replaced is None and self.beside:
            return image_folder
        return replaced

    def _replace_source(self, image_folder: str, ignore_case: bool = False) -> str | None:
        """Return `image_folder` with `target` in place of its last source folder, or None if it has none."""
        spelled = str.lower if ignore_case else str
        parts = parts_of(image_folder)
        searched = parts_of(spelled(image_folder))
        sources = sorted((parts_of(spelled(source)) for source in self.sources), key=len, reverse=True)
        for start in reversed(range(len(parts))):
            for source in sources:
                end = start + len(source)
                if searched[start:end] == source:
                    return join(*parts[:start], self.target, *parts[end:])
        return None

    def find_folder(self, image_folder: str, listing: Listing) -> str | None:
        """Return `folder` as it is spelled on disk. Another letter case matches only if none matches exactly."""
        exact = self.folder(image_folder)
        if exact == image_folder:
            names = listing.files(image_folder)
            if not self.sources or any(map(self.has_extension, names)):
                return exact
        elif exact and listing.store.is_folder(exact):
            return listing.as_spelled(exact, common_folder([exact, image_folder]))

        in_any_case = self._replace_source(image_folder, ignore_case=True)
        if in_any_case is None:
            return exact
        found = listing.find_folder(in_any_case)
        belongs_to_a_twin = any(self.folder(twin) == found for twin in listing.case_twins(image_folder))
        if listing.store.is_folder(found) and not belongs_to_a_twin:
            return found
        return exact

    def has_extension(self, name: str) -> bool:
        """Whether a file name has the extension of a target, in any letter case."""
        return name.lower().endswith(self.extensions)

    @cached_property
    def _endings(self) -> list[str]:
        return [suffix + extension for suffix in self.suffixes for extension in self.extensions]

    def names(self, image: str) -> Iterator[str]:
        """Yield the file names that a target of `image` may have, in order of preference."""
        stem = stem_of(image).removesuffix(self.image_suffix)
        for ending in self._endings:
            yield stem + ending

    def expected(self, image: str) -> str | None:
        """Return the first path where a target of `image` is looked for."""
        folder = self.folder(folder_of(image))
        if folder is None:
            return None
        return join(folder, next(self.names(image)))


YOLO = TargetLayout(sources=("images",), target="labels", extensions=(".txt",), beside=True)
BESIDE = TargetLayout(sources=(), target="", extensions=(".txt",), beside=True)


def find_targets(images: Sequence[str], layout: TargetLayout, listing: Listing) -> list[tuple[str, ...]]:
    """Return, for each image, the existing files that `layout` pairs with it, best first.

    A name in another letter case matches only when no name matches exactly and no other image owns it,
    so a dataset made on Windows pairs up on Linux as it did there. An image is never its own target.
    """
    target_folders: dict[str, _TargetFolder | None] = {}  # by image folder
    folded_files: dict[str, set[str]] = {}
    found = []
    for image in images:
        image_folder = folder_of(image)
        if image_folder not in target_folders:
            path = layout.find_folder(image_folder, listing)
            if path is None:
                target_folders[image_folder] = None
            else:
                target_folders[image_folder] = _TargetFolder(
                    path, image_folder, layout, listing, folded_files
                )
        folder = target_folders[image_folder]
        found.append(() if folder is None else folder.targets(image))
    return found


class _TargetFolder:
    """The folder that holds the targets of one folder of images."""

    def __init__(
        self,
        path: str,
        image_folder: str,
        layout: TargetLayout,
        listing: Listing,
        folded_files: dict[str, set[str]],
    ) -> None:
        self._prefix = prefix_of(path)
        self._files = listing.files(path)
        self._image_folder = image_folder
        self._layout = layout
        self._listing = listing
        # By target folder. It is shared, since many image folders can have one large target folder.
        self._folded_files = folded_files

    def targets(self, image: str) -> tuple[str, ...]:
        """Return the paths of the targets of `image`, best first."""
        paths: tuple[str, ...] = ()
        for name in self._layout.names(image):
            if name in self._files:
                path = self._prefix + name
                if path != image:
                    paths += (path,)
        return paths or self._hidden_targets(image) or self._targets_in_another_case(image)

    def _hidden_targets(self, image: str) -> tuple[str, ...]:
        """A list may name a hidden image. Its targets are hidden too, so the listing leaves them out."""
        is_hidden = image.startswith(".", len(self._image_folder) + 1)
        if not is_hidden:
            return ()
        paths = self._paths(self._layout.names(image), image)
        return tuple(filter(self._listing.store.is_file, paths))

    def _targets_in_another_case(self, image: str) -> tuple[str, ...]:
        if not self._files:
            return ()
        if self._prefix not in self._folded_files:
            self._folded_files[self._prefix] = set(map(fold, self._files))
        folded_files = self._folded_files[self._prefix]
        names: list[str] = []
        for folded in map(fold, self._layout.names(image)):
            if folded in folded_files:  # this spares most datasets the cost of `_unowned`
                names += self._unowned.get(folded, ())
        return self._paths(names, image) if names else ()

    def _paths(self, names: Iterable[str], image: str) -> tuple[str, ...]:
        """Return the paths of these files, other than `image` itself."""
        paths = [self._prefix + name for name in names]
        return tuple(path for path in paths if path != image)

    @cached_property
    def _unowned(self) -> dict[str, list[str]]:
        """The targets that no image in the image folder pairs with exactly, by their folded name."""
        neighbours = self._listing.image_names(self._image_folder)
        names = set(filter(self._layout.has_extension, self._files))
        if names:
            names -= set(_target_names(neighbours, self._layout))
        groups: dict[str, list[str]] = {}
        for name in sorted(names):
            groups.setdefault(fold(name), []).append(name)
        return groups


def _target_names(images: Iterable[str], layout: TargetLayout) -> Iterator[str]:
    """Yield every name that a target of these images may have."""
    for image in images:
        yield from layout.names(image)


def find_orphans(images: Sequence[str], used: set[str], layout: TargetLayout, listing: Listing) -> list[str]:
    """Return the target files, in the folders of those `used` by `images`, that belong to no image on disk."""
    image_folders_of: dict[str, list[str]] = {}  # by target folder
    for image_folder in {folder_of(image) for image in images}:
        folder = layout.find_folder(image_folder, listing)
        if folder:
            image_folders_of.setdefault(folder, []).append(image_folder)
    file_count = sum(len(listing.files(folder)) for folder in image_folders_of)
    if len(used) == file_count:
        return []

    orphans = []
    for folder, image_folders in image_folders_of.items():
        prefix = prefix_of(folder)
        unused = [name for name in listing.files(folder) if prefix + name not in used]
        unused_targets = [name for name in unused if name.lower().endswith(layout.extensions)]
        if not unused_targets:
            continue
        # These may still belong to images that another split lists.
        owned: set[str] = set()
        for image_folder in image_folders:
            owned.update(map(fold, _target_names(listing.image_names(image_folder), layout)))
        orphans += [prefix + name for name in unused_targets if fold(name) not in owned]
    return sorted(orphans)
