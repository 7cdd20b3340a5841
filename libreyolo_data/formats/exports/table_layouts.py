"""Where the label files that each list many images lie, and which split each belongs to."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from ...config import Config, splits_by_name
from ...errors import DatasetNotFoundError
from ...io.file_names import stem_of
from ...io.listing import Listing
from ...io.locations import Location, folder_of, join, name_of, relative, split_location
from ...io.stores import ByteStore
from ..accounting.label_signs import is_prediction
from ..common.pairing import per_split

_LABEL_FOLDERS = ("annotations", "labels", "data")
_MOST_TABLES = 50  # a folder with more such files has one for each image
_FILES_SAMPLED = 5


@dataclass(frozen=True)
class TableLayout:
    """How to find the label files of one format."""

    format: str
    extensions: tuple[str, ...]  # how their names end, in lower case
    fits: Callable[[str, ByteStore], bool]  # judges a file by its start

    def recognise(self, path: Location, listing: Listing) -> Config | None:
        """Describe a label file, or a folder with some in itself, its split folders or its label folders."""
        if not listing.store.is_folder(path):
            return self._describe_file(path, listing)
        entries = [relative(entry, path) for entry in self.entries_below(str(path), listing)]
        if not entries:
            return None
        splits = splits_by_name(entries) or {"train": entries}
        return Config(path, path, {"format": self.format, **splits}, listing)

    def _describe_file(self, path: Location, listing: Listing) -> Config | None:
        if not path.name.lower().endswith(self.extensions) or not self.fits(str(path), listing.store):
            return None
        root = path.parent.parent if path.parent.name.lower() in _LABEL_FOLDERS else path.parent
        keys = {"format": self.format, "train": [relative(path, root)]}
        return Config(path, root, keys, listing, any_split=True)

    def entries_below(self, root: str, listing: Listing) -> list[str]:
        """Return a dataset's label files. A folder that has one for each image stands for them."""
        listing = listing.forgiving()
        folders = [root, join(root, "images")]  # TensorFlow's tutorials keep their tables there
        for parent in [root, *_subfolders(root, listing)]:
            folders += _subfolders(parent, listing)
        entries = []
        for folder in folders:
            files = self._files_in(folder, listing)
            entries += [folder] if len(files) > _MOST_TABLES else files
        # A damaged file that is named like the other splits' must be refused, and not passed over.
        names = {name_of(entry) for entry in entries}
        for folder in folders:
            entries += [join(folder, name) for name in names & listing.files(folder)]
        return sorted(set(entries))

    def _files_in(self, folder: str, listing: Listing) -> list[str]:
        names = sorted(name for name in listing.files(folder) if name.lower().endswith(self.extensions))
        files = [join(folder, name) for name in names]
        if len(files) > _MOST_TABLES:
            return files if any(self.fits(file, listing.store) for file in files[:_FILES_SAMPLED]) else []
        fitting = [
            file for file in files if not _is_foreign(file, listing) and self.fits(file, listing.store)
        ]
        if len(fitting) in (0, len(files)):
            return fitting
        # Where each image has a file, one that does not fit is damaged, and must not be passed over.
        stems = {stem_of(name) for name in listing.image_names(folder)}
        if not any(stem_of(file) in stems for file in fitting):
            return fitting
        return [file for file in files if file in fitting or stem_of(file) in stems]

    def label_files(self, config: Config, split: str) -> list[str]:
        """Return what `annotations` names for a split, or else the files that its entries name or hold."""
        named = per_split(config, "annotations", split)
        entries = [config.locate(named)] if named else config.entries(split)
        files = []
        for entry in map(str, entries):
            if not config.store.exists(entry):
                raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, which does not exist.")
            files += self._files_for(config, entry) if config.store.is_folder(entry) else [entry]
        return list(dict.fromkeys(files))

    def _files_for(self, config: Config, folder: str) -> list[str]:
        nearby = [folder, *(join(folder, name) for name in _LABEL_FOLDERS)]
        if name_of(folder).lower() == "images":
            nearby.append(folder_of(folder))
        for place in nearby:
            if files := self._files_in(place, config.listing):
                return files
        raise DatasetNotFoundError(
            f"{config.source}: {folder} holds no label file of the format {self.format!r}. "
            "Name each split's file, as in `annotations: {train: FILE, val: FILE}`."
        )


def _subfolders(folder: str, listing: Listing) -> list[str]:
    """Return the folders in `folder` that are named for a split or for labels."""
    names = [name for name in listing.folders(folder) if not is_prediction(name)]
    chosen = [name for name in names if name.lower() in _LABEL_FOLDERS or splits_by_name([name])]
    return [join(folder, name) for name in chosen]


def _is_foreign(file: str, listing: Listing) -> bool:
    """Whether a file is Hugging Face's, or a model's output. One that is named after an image is neither."""
    folder, name = split_location(file)
    if name.lower() != "metadata.csv" and not is_prediction(name):
        return False
    stem = os.path.splitext(name)[0]
    return not any(other != name and os.path.splitext(other)[0] == stem for other in listing.files(folder))
