"""Where output may go: never among the images or labels of a dataset, which would then read it too."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...config import Config, is_yaml
from ...errors import ConfigError
from ...io.file_names import is_image, stem_of
from ...io.locations import Location
from ...io.stores import LOCAL, ByteStore
from ...io.urls import is_url
from ...structures.index import Index
from ..sources import OpenSource

_LABEL_FOLDER = re.compile(
    "labels|labelTxt|masks|annotations|ImageSets|Segmentation(Class|Object)", re.IGNORECASE
)
# Folders of images, and the folders beside them that show them to be part of a dataset.
_NEIGHBOURS = {"images": ("labels", "labelTxt", "masks", "annotations"), "JPEGImages": ("Annotations",)}
_FEWEST_OF_A_DATASET = 3  # labelled images in one folder; fewer may be a photo and a note that lie around


def real_path(path: str | Path, store: ByteStore = LOCAL) -> Path:
    """Return `path` with its links followed. Output always goes to the local disk, which is the default."""
    return Path(store.real_path(str(path)))


def refuse_url(destination: str | os.PathLike[str]) -> None:
    """Raise if output is to go to a URL, which would otherwise become a local folder called `s3:`."""
    if is_url(os.fspath(destination)):
        raise ConfigError(f"{destination} is a URL. Write to a local folder, and upload that.")


def image_folder_around(path: Path, config: Config | None) -> Path | None:
    """Return the folder that would take an image at `path` for a sample, of `config` or of any dataset."""
    path = real_path(path)
    if config is not None:
        for split in config.splits:
            for entry in config.entries(split):
                folder = _folder_that_reaches(path, entry, config.store)
                if folder is not None:
                    return folder
    for folder in path.parents:
        for neighbour in _NEIGHBOURS.get(folder.name, ()):
            if (folder.parent / neighbour).is_dir():
                return folder
    return None


def _folder_that_reaches(path: Path, entry: Location, store: ByteStore) -> Path | None:
    """Return the folder of a split's `entry`, which is a folder or a pattern, if that takes in `path`."""
    folder = Path(entry)
    if is_url(entry):
        return None
    if "*" in str(entry):
        is_recursive = "**" in str(entry)
        if not is_recursive and not path.match(str(real_path(entry, store))):
            return None
        fixed_start = str(entry).partition("*")[0]
        folder = Path(os.path.dirname(fixed_start))
    if store.is_folder(str(folder)) and path.is_relative_to(real_path(folder, store)):
        return folder
    return None


def has_labelled_images(folder: Path, at_least: int = 1) -> bool:
    """Whether `folder` holds so many images with a label file beside it."""
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    stems = [stem_of(name) for name in names if is_image(name)]
    labelled = [stem for stem in stems if f"{stem}.txt" in names or f"{stem}.xml" in names]
    return len(labelled) >= at_least


def refuse_among_labels(destination: Path) -> None:
    """Raise if `destination` lies in a folder such as `labels/train`, whose text files are a dataset's labels."""
    for folder in real_path(destination).parents:
        if folder.parent.name != "labels":
            continue
        image_folder = folder.parent.with_name("images") / folder.name
        if image_folder.is_dir():
            raise ConfigError(
                f"{destination} lies in {folder}, among a dataset's labels. Choose a folder outside it."
            )


def is_in_guessed_root(path: Path, config: Config) -> bool:
    """Whether `path` lies in a dataset that has no YAML, so that any new file may change how it is read."""
    if is_yaml(config.source) or not config.store.is_folder(str(config.source)):
        return False
    return real_path(path).is_relative_to(real_path(config.source, config.store))


def is_in_label_folder(path: Path, config: Config) -> bool:
    """Whether the real `path` lies in the dataset, in a folder whose name is a usual one for labels."""
    root = real_path(config.root, config.store)
    if not path.is_relative_to(root):
        return False
    return any(_LABEL_FOLDER.fullmatch(name) for name in path.relative_to(root).parts)


def may_be_read_with(destination: Path, config: Config) -> bool:
    """Whether opening `config` may come across label files that are written to `destination`."""
    return is_in_guessed_root(destination, config) or is_in_label_folder(destination, config)


def refuse_inside_dataset(destination: Path, source: OpenSource) -> None:
    """Raise if images that are written below `destination` would become samples of a dataset."""
    folder = _dataset_folder_around(destination, source)
    refuse_among_labels(destination)
    if folder is not None:
        raise ConfigError(
            f"{destination} lies in {folder}, which is part of a dataset that the copies would join. "
            "Choose a folder outside it."
        )


def _dataset_folder_around(destination: Path, source: OpenSource) -> Path | None:
    """Return a folder, of the source or of any dataset, that would take in images below `destination`."""
    image = destination / "image.jpg"
    for config in reversed(source.configs):
        folder = image_folder_around(image, config)
        if folder is not None:
            return folder
    if not source.configs:  # open datasets have no description, so their files must tell
        folder = image_folder_around(image, None) or _sample_folder_around(
            destination, source.indexes.values()
        )
        if folder is not None:
            return folder

    parent = destination.parent
    if any(parent == real_path(config.root, config.store) for config in source.configs):
        return None  # the source's own layout decides what is read in its root
    if has_labelled_images(parent, _FEWEST_OF_A_DATASET):
        return parent
    return None


def _sample_folder_around(destination: Path, indexes: Iterable[Index]) -> Path | None:
    """Return a folder that holds both `destination` and images or text labels of `indexes`."""
    for index in indexes:
        for folder in {os.path.dirname(path) for path in _files_found_by_folder(index)}:
            if destination.is_relative_to(real_path(folder, index.images.store)):
                return Path(folder)
    return None


def _files_found_by_folder(index: Index) -> Iterator[str]:
    """Yield the images that are files of their own, and the text labels."""
    yield from filter(is_image, index.images.paths)
    yield from (path for path in index.label_files if path.endswith(".txt"))
