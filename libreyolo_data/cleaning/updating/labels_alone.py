"""Opening an export that has labels and no images, by lending it the images of the dataset that it corrects."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from ...config import is_yaml, splits_by_name
from ...errors import ConfigError
from ...formats.describing import unwrapped
from ...io.file_names import NAMESAKE_MARK, fold, may_be_image, original_stem, portable_stem, stem_of
from ...io.listing import Listing
from ...io.locations import (
    Location,
    folder_of,
    is_within,
    join,
    name_of,
    relative,
    split_location,
    with_slashes,
)
from ...io.routing import is_archive_name
from ...io.stores import ByteStore, FolderContents, Span, Version
from ...structures.index import Files

# The folder of images that goes with each usual folder of label files. Other label files lie beside theirs.
_IMAGE_FOLDER_OF = {"Annotations": "JPEGImages", "label_2": "image_2"} | dict.fromkeys(
    ("labels", "Labels", "annotations", "labelTxt", "masks"), "images"
)
_UPLOAD_PREFIX = re.compile(
    r"^(?!(?:19|20)[0-9]{2}[01][0-9][0-3][0-9])[0-9a-f]{8}(-|__)"
)  # Label Studio's, and no date
_LABEL_EXTENSIONS = (".txt", ".xml", ".json", ".png")


class LentImages:
    """A `ByteStore` in which an export has some images of a dataset, at the paths where its readers look.

    Attributes:
        row_of: The sample that each of these paths stands for.
        source: What to open in this store.
        label_files: Those that are named for an image.
    """

    def __init__(self, base: ByteStore, source: Location, images: Files) -> None:
        self.base = base
        self._images = images
        self._rows_of: dict[str, list[int]] = defaultdict(list)  # by stem
        for name, row in {name: row for row, name in enumerate(images.names)}.items():
            self._rows_of[fold(stem_of(name))].append(row)
        folders = set(map(_own_folder, images.names))
        self._folders = folders if len(folders) > 1 else set()
        source = unwrapped(source, Listing(base)) if is_archive_name(source) else source
        self._file = source if base.is_file(source) and not is_yaml(source) else None
        self._top = source.parent if base.is_file(source) else source
        self.source = self._top if self._file and self._rows_named(source) else source
        self.row_of = self._places()
        self._contents: dict[str, FolderContents] = defaultdict(FolderContents)
        for path in self.row_of:
            folder, name = split_location(path)
            self._contents[folder].files.add(name)
        for folder in list(self._contents):
            while folder != self._top:
                folder, name = split_location(folder)
                self._contents[folder].folders.append(name)

    def _places(self) -> dict[str, int]:
        """Put an image where each label file expects it. If files list their images, all lie in one folder."""
        files = [str(self._file)] if self._file else sorted(Listing(self.base).walk(self._top))
        self.may_list_images = not all(
            file.lower().endswith((".txt", ".png", ".names", ".yaml")) for file in files
        )
        label_files = [
            file for file in files if file.lower().endswith(_LABEL_EXTENSIONS) and self._rows_named(file)
        ]
        self.label_files = label_files
        folders = {folder_of(file) for file in label_files}
        places = {}
        for file in label_files:
            row = self._row_of_label_file(file, knows_splits=len(folders) > 1)
            extension = os.path.splitext(self._images.name(row))[1]
            places[join(self._image_folder(folder_of(file)), stem_of(file) + extension)] = row
        lists = [name_of(file) for file in files if file.endswith(".txt") and folder_of(file) not in folders]
        if places and not splits_by_name(lists):
            return places
        homes = set(map(self._image_folder, folders)) or {
            self._top if self._file else join(self._top, "images")
        }
        unique = [rows[0] for rows in map(self._distinct, self._rows_of.values()) if len(rows) == 1]
        return {join(home, name_of(self._images.name(row))): row for home in homes for row in unique} | places

    def _image_folder(self, label_folder: str) -> str:
        parts = relative(label_folder, self._top).split("/")
        return join(self._top, *[_IMAGE_FOLDER_OF.get(part, part) for part in parts])

    def _rows_named(self, file: str) -> list[int]:
        """Return the images that have the stem of a file, and its folder if the dataset has one of that name."""
        stem = fold(stem_of(file))
        rows = self._rows_of.get(stem) or self._rows_of.get(_UPLOAD_PREFIX.sub("", stem), [])
        folder = _own_folder(file)
        if folder in self._folders and not splits_by_name([folder]):
            rows = [row for row in rows if _own_folder(self._images.name(row)) == folder]
        return self._distinct(rows)

    def _distinct(self, rows: list[int]) -> list[int]:
        """Return one of each set of images that have the same bytes."""
        return (
            list({self._images.read(row): row for row in reversed(rows)}.values()) if len(rows) > 1 else rows
        )

    def _row_of_label_file(self, label_file: str, knows_splits: bool) -> int:
        """Return the one image that a label file is named for. Its folders may tell namesakes apart."""
        rows = self._rows_named(label_file)
        split = _split_of(label_file)
        if len(rows) > 1 and split and (knows_splits or split != "train"):  # tools call any export `train`
            rows = [row for row in rows if _split_of(self._images.name(row)) == split] or rows
        if len(rows) > 1:
            raise self._ambiguity(label_file, rows)
        return rows[0]

    def images_at(self, paths: Iterable[str]) -> Files:
        """Return the dataset's images that were lent under these paths."""
        return self._images.take(np.array([self.row_of[path] for path in paths], np.int64))

    def _ambiguity(self, what: str, rows: list[int]) -> ConfigError:
        first, second = (self._images.name(row) for row in rows[:2])
        return ConfigError(
            f"{what} is ambiguous: it could label {first} or {second}. Export the labels together with their "
            "images, which are then known by their bytes."
        )

    def refuse_ambiguous(self, used: list[str], missing: list[str]) -> None:
        """Raise if an image that the export names has a namesake, be it one that got a number when it was written."""
        for image in missing:
            if len(rows := self._rows_named(image)) > 1:
                raise self._ambiguity(f"The name {name_of(image)}", rows)
        if any(NAMESAKE_MARK in name_of(image) for image in used):
            return  # the export was made from the names as they are now
        names = self._images.names
        numbered = {
            original_stem(name): row
            for row, name in enumerate(names)
            if original_stem(name) != portable_stem(name)
        }
        for image in used:
            if portable_stem(image) in numbered:
                rows = [self.row_of[image], numbered[portable_stem(image)]]
                raise self._ambiguity(f"The name {name_of(image)}", rows)

    def _is_hidden(self, path: str) -> bool:
        """Whether this is a picture, a folder or another image's labels that merely lie near an export of one file."""
        if self._file is None or path == self._file:
            return False
        is_folder_below = is_within(path, self._top) and path != self._top and self.base.is_folder(path)
        is_unasked = self.source == self._top and not name_of(path).lower().endswith(
            ("classes.txt", ".names")
        )
        return may_be_image(path) or is_folder_below or (is_unasked and self.base.is_file(path))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def may_list(self, folder: str) -> bool:
        return folder in self._contents or self.base.may_list(folder)

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.is_folder(path)

    def is_file(self, path: str) -> bool:
        return path in self.row_of or (not self._is_hidden(path) and self.base.is_file(path))

    def is_folder(self, path: str) -> bool:
        return path in self._contents or (not self._is_hidden(path) and self.base.is_folder(path))

    def size(self, path: str) -> int:
        return len(self._images.read(self.row_of[path])) if path in self.row_of else self.base.size(path)

    def version(self, path: str) -> Version:
        return self._images.version(self.row_of[path]) if path in self.row_of else self.base.version(path)

    def open(self, path: str) -> BinaryIO:
        return (
            io.BytesIO(self._images.read(self.row_of[path])) if path in self.row_of else self.base.open(path)
        )

    def request(self, spans: Iterator[Span]) -> None:
        self.base.request(span for span in spans if span.path not in self.row_of)

    def as_store(self) -> ByteStore:
        """Return this, with all that it does not define taken from the export's own store."""
        return cast(ByteStore, self)

    def list(self, folder: str) -> FolderContents:
        real = self.base.list(folder) if self.base.is_folder(folder) else FolderContents()
        lent = self._contents.get(folder, FolderContents())
        files = {name for name in real.files if not self._is_hidden(join(folder, name))}
        folders = {name for name in real.folders if not self._is_hidden(join(folder, name))}
        return FolderContents(files | lent.files, sorted(folders.union(lent.folders)))


def _own_folder(path: str) -> str:
    """Return the nearest folder above a file that is not merely called `images`, `labels` or the like."""
    usual = {*_IMAGE_FOLDER_OF, *_IMAGE_FOLDER_OF.values()}
    return next((name for name in reversed(with_slashes(path).split("/")[:-1]) if name not in usual), "")


def _split_of(path: str) -> str | None:
    """Return the split that one of the two folders above a file is named for."""
    return next(iter(splits_by_name(with_slashes(path).split("/")[-3:-1])), None)


def has_own_images(source: Location, store: ByteStore) -> bool:
    """Whether the folder of an export holds pictures other than masks."""
    if store.is_file(source) and not is_yaml(source):
        return False
    top = source.parent if store.is_file(source) else source
    pictures = filter(may_be_image, Listing(store).walk(top))
    return any("masks" not in relative(picture, top).split("/") for picture in pictures)
