"""Opening an export that has labels and no images, by lending it the images of the dataset that it corrects."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from ..config import is_yaml, splits_by_name
from ..errors import ConfigError
from ..io.file_names import NAMESAKE_MARK, fold, may_be_image, original_stem, portable_stem, stem_of
from ..io.listing import Listing
from ..io.locations import Location, folder_of, is_within, join, name_of, relative, split_location
from ..io.stores import ByteStore, FolderContents, Span, Version
from ..structures.index import Files

# The folder of images that goes with each usual folder of label files. Other label files lie beside theirs.
_IMAGE_FOLDER_OF = {"Annotations": "JPEGImages", "label_2": "image_2"} | dict.fromkeys(
    ("labels", "Labels", "annotations", "labelTxt", "masks"), "images"
)
_LABEL_EXTENSIONS = (".txt", ".xml", ".json", ".png")


class LentImages:
    """A `ByteStore` in which an export has some images of a dataset, at the paths where its readers look.

    Attributes:
        row_of: The sample that each of these paths stands for.
    """

    def __init__(self, base: ByteStore, source: Location, images: Files) -> None:
        self._base = base
        self._images = images
        self._is_one_file = base.is_file(source) and not is_yaml(source)
        self._top = source.parent if base.is_file(source) else source
        self._rows_of: dict[str, list[int]] = defaultdict(list)  # by stem
        names = list(images.names)
        for row in {name: row for row, name in enumerate(names)}.values():
            self._rows_of[fold(stem_of(names[row]))].append(row)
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
        files = [] if self._is_one_file else sorted(Listing(self._base).walk(self._top))
        label_files = [file for file in files if file.lower().endswith(_LABEL_EXTENSIONS)]
        label_files = [file for file in label_files if fold(stem_of(file)) in self._rows_of]
        folders = {folder_of(file) for file in label_files}
        places = {}
        for file in label_files:
            row = self._row_named(file, knows_splits=len(folders) > 1)
            places[join(self._image_folder(folder_of(file)), name_of(self._images.name(row)))] = row
        lists = [name_of(file) for file in files if file.endswith(".txt") and folder_of(file) not in folders]
        if places and not splits_by_name(lists):
            return places
        homes = set(map(self._image_folder, folders)) or {
            join(self._top, "" if self._is_one_file else "images")
        }
        unique = [rows[0] for rows in self._rows_of.values() if len(rows) == 1]
        return {join(home, name_of(self._images.name(row))): row for home in homes for row in unique} | places

    def _image_folder(self, label_folder: str) -> str:
        parts = relative(label_folder, self._top).split("/")
        return join(self._top, *[_IMAGE_FOLDER_OF.get(part, part) for part in parts])

    def _row_named(self, label_file: str, knows_splits: bool) -> int:
        """Return the one image that a label file is named for. Its folder may tell namesakes apart."""
        rows = self._rows_of[fold(stem_of(label_file))]
        folder = name_of(folder_of(label_file))
        if len(rows) > 1 and (knows_splits or folder.lower() != "train"):  # tools call any export `train`
            rows = [row for row in rows if name_of(folder_of(self._images.name(row))) == folder] or rows
        if len(rows) > 1:
            raise self._ambiguity(label_file, rows)
        return rows[0]

    def _ambiguity(self, what: str, rows: list[int]) -> ConfigError:
        first, second = (self._images.name(row) for row in rows[:2])
        return ConfigError(
            f"{what} is ambiguous: it could label {first} or {second}. Export the labels together with their "
            "images, which are then known by their bytes."
        )

    def refuse_ambiguous(self, used: list[str], missing: list[str]) -> None:
        """Raise if an image that the export names has a namesake, be it one that got a number when it was written."""
        for image in missing:
            if len(rows := self._rows_of.get(fold(stem_of(image)), [])) > 1:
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
        """Whether this is a picture or a folder that merely lies near an export of one file."""
        is_below = is_within(path, self._top) and path != self._top
        return self._is_one_file and (may_be_image(path) or (is_below and self._base.is_folder(path)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def may_list(self, folder: str) -> bool:
        return folder in self._contents or self._base.may_list(folder)

    def exists(self, path: str) -> bool:
        return self.is_file(path) or self.is_folder(path)

    def is_file(self, path: str) -> bool:
        return path in self.row_of or (not self._is_hidden(path) and self._base.is_file(path))

    def is_folder(self, path: str) -> bool:
        return path in self._contents or (not self._is_hidden(path) and self._base.is_folder(path))

    def size(self, path: str) -> int:
        return len(self._images.read(self.row_of[path])) if path in self.row_of else self._base.size(path)

    def version(self, path: str) -> Version:
        return self._images.version(self.row_of[path]) if path in self.row_of else self._base.version(path)

    def open(self, path: str) -> BinaryIO:
        return (
            io.BytesIO(self._images.read(self.row_of[path])) if path in self.row_of else self._base.open(path)
        )

    def request(self, spans: Iterator[Span]) -> None:
        self._base.request(span for span in spans if span.path not in self.row_of)

    def as_store(self) -> ByteStore:
        """Return this, with all that it does not define taken from the export's own store."""
        return cast(ByteStore, self)

    def list(self, folder: str) -> FolderContents:
        real = self._base.list(folder) if self._base.is_folder(folder) else FolderContents()
        lent = self._contents.get(folder, FolderContents())
        files = {name for name in real.files if not self._is_hidden(join(folder, name))}
        folders = {name for name in real.folders if not self._is_hidden(join(folder, name))}
        return FolderContents(files | lent.files, sorted(folders.union(lent.folders)))


def has_own_images(source: Location, store: ByteStore) -> bool:
    """Whether the folder of an export holds pictures other than masks."""
    if store.is_file(source) and not is_yaml(source):
        return False
    top = source.parent if store.is_file(source) else source
    pictures = filter(may_be_image, Listing(store).walk(top))
    return any("masks" not in relative(picture, top).split("/") for picture in pictures)
