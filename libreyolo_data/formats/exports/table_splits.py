"""From label files that each list many images to one split, with an account of what they do not list."""

import contextlib
import weakref
from collections.abc import Callable

from ...config import Config, split_images
from ...errors import DataError, Problem
from ...io.listing import Listing
from ...io.locations import folder_of, name_of, prefix_of
from ..common.cycle_collector import collector_paused
from ..common.label_files import other_splits
from ..common.named import Document
from .images import ImageFinder
from .records import Records
from .table_layouts import TableLayout

_ROBOFLOW_TABLE = "_annotations."

# A split must know which images the others list, and a large table is worth reading only once.
_READ: "weakref.WeakKeyDictionary[Listing, dict[str, Records]]" = weakref.WeakKeyDictionary()


class Collector:
    """Gathers rows into one document for each image."""

    def __init__(self, config: Config, split: str) -> None:
        self.config = config
        self.records = Records()
        self.label_file = ""
        folders = map(str, config.entries(split))
        self._image_folders = list(filter(config.store.is_folder, folders))
        self._finders: dict[str, ImageFinder] = {}
        self._rows: dict[str, int] = {}  # by image
        self._documents: dict[str, Document | None] = {}  # by the name in this label file

    def begin(self, label_file: str) -> None:
        """Turn to the next label file."""
        self.label_file = label_file
        self._documents = {}
        folder = folder_of(label_file)
        if folder not in self._finders:
            self._finders[folder] = ImageFinder(self.config, label_file, self._image_folders)
        self._finder = self._finders[folder]

    def document(self, written: str, line: int | None, may_be_absent: bool = False) -> Document | None:
        """Return the document of the image that a row names, or None if there is no such image."""
        if written not in self._documents:
            self._documents[written] = self._first_row(written, line, may_be_absent)
        return self._documents[written]

    def _first_row(self, written: str, line: int | None, may_be_absent: bool) -> Document | None:
        image = self._finder.find(written, line)
        if isinstance(image, Problem):
            if not may_be_absent or self._finder.is_ambiguous(written):
                self.records.problems.append(
                    Problem(self.label_file, line, image.cause, image.kind, True, image.image)
                )
            return None
        if image not in self._rows:
            self._rows[image] = len(self.records.images)
            self.records.add(image, self.label_file, Document([], [], tags=[]))
        row = self._rows[image]
        document = self.records.documents[row]
        if self.records.label_files[row] != self.label_file:
            refuse(document, None, f"{image} is labelled in {self.label_file} too. Open one of the two files")
        return document

    def count_absent(self) -> int:
        """Return how many of the images that this label file names were not found."""
        return sum(document is None for document in self._documents.values())

    def note_unread(self, cause: str) -> None:
        """Report something in this label file that is not read."""
        self.records.problems.append(Problem(self.label_file, None, cause, "labels.unread"))


Read = Callable[[Collector, list[str]], None]  # reads a split's label files


def refuse(document: Document, line: int | None, cause: str) -> None:
    """Record that one of an image's labels is malformed."""
    document.problems.append(Problem("", line, cause, "labels.syntax", fatal=True))


@collector_paused()
def read_split(config: Config, split: str, layout: TableLayout, read: Read) -> Records:
    """Return the images that a split's label files list, and account for those beside them."""
    listed = _listed(config, split, layout, read)
    records = Records(problems=list(listed.problems), names=listed.names)
    # Where `annotations` names the table, the split's entries choose among its images.
    chosen = set(split_images(config, split).images) if "annotations" in config.keys else None
    for image, label_file, document in zip(listed.images, listed.label_files, listed.documents):
        if chosen is None or image in chosen:
            records.add(image, label_file, document)
    if chosen is not None:
        records.problems += _in_no_split(config, split, listed, chosen)

    files = layout.label_files(config, split)
    folders = {folder_of(image) for image in records.images}
    roboflow_folders = {folder_of(file) for file in files if _is_roboflow_table(file)}
    present = chosen or _images_in(folders | roboflow_folders, config.listing)
    unlisted = present.difference(listed.images)
    for other in other_splits(config, split) if unlisted else ():
        with contextlib.suppress(DataError):  # reported when that split is opened
            unlisted.difference_update(_listed(config, other, layout, read).images)

    # Roboflow writes no row for an image without objects. But one may be what a row with a wrong name means.
    if not any(problem.fatal for problem in records.problems):
        backgrounds = {image for image in unlisted if folder_of(image) in roboflow_folders}
        for image in sorted(backgrounds):
            records.add(image, "", Document([], []))
        unlisted -= backgrounds
    if unlisted:
        cause = f"has no entry for {len(unlisted):,} images, such as {min(unlisted)}, so they are left out"
        records.problems.append(Problem(files[0], None, cause, "files.unused_images"))
    records.problems += _unused_tables(config, split, layout)
    return records


def _in_no_split(config: Config, split: str, listed: Records, chosen: set[str]) -> list[Problem]:
    """Report the listed images that no split's entries choose."""
    left = set(listed.images) - chosen
    for other in other_splits(config, split) if left else ():
        with contextlib.suppress(DataError):  # reported when that split is opened
            left.difference_update(split_images(config, other).images)
    if not left:
        return []
    cause = f"lists {len(left):,} images that are in no split, such as {min(left)}"
    return [Problem(listed.label_files[0], None, cause, "files.unused_images")]


def _is_roboflow_table(file: str) -> bool:
    return name_of(file).lower().startswith(_ROBOFLOW_TABLE)


def _images_in(folders: set[str], listing: Listing) -> set[str]:
    return {prefix_of(folder) + name for folder in folders for name in listing.image_names(folder)}


def _listed(config: Config, split: str, layout: TableLayout, read: Read) -> Records:
    known = _READ.setdefault(config.listing, {})
    key = repr((config.root, config.own_split(split), config.keys))
    if key not in known:
        collector = Collector(config, split)
        read(collector, layout.label_files(config, split))
        known[key] = collector.records
    return known[key]


def _unused_tables(config: Config, split: str, layout: TableLayout) -> list[Problem]:
    """Report, with the first split, the label files that splits guessed from their names leave out."""
    if config.source != config.root or config.own_split(split) != next(iter(config.splits)):
        return []
    used = {str(entry) for name in config.splits for entry in config.entries(name)}
    unused = [entry for entry in layout.entries_below(str(config.root), config.listing) if entry not in used]
    cause = "holds labels that are in no split. To use them, name every split's files in a YAML"
    return [Problem(entry, None, cause, "files.second_layout") for entry in unused]
