"""Where output may go: never into a dataset, and never over a file that a source needs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from ..config import Config, is_yaml
from ..errors import ConfigError, DataError
from ..formats import describe, fitting_tasks, read_index
from ..formats.selection import parts_of
from ..io.paths import is_image, stem_of
from ..io.storage import is_empty_folder
from ..structures.index import Index
from .read_back import quietly
from .sources import filled_splits

_LABEL_FOLDER = re.compile(
    "labels|labelTxt|masks|annotations|ImageSets|Segmentation(Class|Object)", re.IGNORECASE
)
# Folders of images, and the folders beside them that show them to be part of a dataset.
_NEIGHBOURS = {"images": ("labels", "labelTxt", "masks", "annotations"), "JPEGImages": ("Annotations",)}
_FEWEST_OF_A_DATASET = 3  # labelled images in one folder; fewer may be a photo and a note that lie around


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def image_folder_around(path: Path, config: Config | None) -> Path | None:
    """Return the folder that would take an image at `path` for a sample, of `config` or of any dataset."""
    path = _real(path)
    entries = [] if config is None else [entry for split in config.splits for entry in config.entries(split)]
    for entry in entries:
        folder = Path(os.path.dirname(str(entry).partition("*")[0])) if "*" in str(entry) else entry
        is_reached = folder == entry or "**" in str(entry) or path.match(str(_real(entry)))
        if is_reached and folder.is_dir() and path.is_relative_to(_real(folder)):
            return folder
    for folder in path.parents:
        if any((folder.parent / name).is_dir() for name in _NEIGHBOURS.get(folder.name, ())):
            return folder
    return None


def has_labelled_images(folder: Path, at_least: int = 1) -> bool:
    """Whether `folder` holds so many images with a label file beside it."""
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    stems = (stem_of(name) for name in names if is_image(name))
    return sum(f"{stem}.txt" in names or f"{stem}.xml" in names for stem in stems) >= at_least


def refuse_among_labels(destination: Path) -> None:
    """Raise if `destination` lies in a folder such as `labels/train`, whose text files are a dataset's labels."""
    for folder in _real(destination).parents:
        if folder.parent.name == "labels" and (folder.parent.with_name("images") / folder.name).is_dir():
            raise ConfigError(
                f"{destination} lies in {folder}, among a dataset's labels. Choose a folder outside it."
            )


def is_in_guessed_root(path: Path, config: Config) -> bool:
    """Whether `path` lies in a dataset that has no YAML, so that any new file may change how it is read."""
    return (
        not is_yaml(config.source)
        and config.source.is_dir()
        and _real(path).is_relative_to(_real(config.source))
    )


def _is_in_label_folder(path: Path, config: Config) -> bool:
    root = _real(config.root)
    return path.is_relative_to(root) and any(map(_LABEL_FOLDER.fullmatch, path.relative_to(root).parts))


def may_be_read_with(destination: Path, config: Config) -> bool:
    """Whether opening `config` may come across label files that are written to `destination`."""
    return is_in_guessed_root(destination, config) or _is_in_label_folder(destination, config)


def with_its_sources(config: Config) -> list[Config]:
    """Return `config` and, if it is the result of a split, the datasets that hold its samples."""
    with quietly():
        return [config, *(describe(part.source) for part in parts_of(config))]


def refuse_inside_dataset(destination: Path, configs: Sequence[Config], indexes: Iterable[Index]) -> None:
    """Raise if images that are written below `destination` would become samples of a dataset."""
    around = [image_folder_around(destination / "image.jpg", config) for config in (None, *configs)]
    folder = next(filter(None, reversed(around)), None)
    if folder is None and not configs:  # open datasets have no description, so their files must tell
        folders = {os.path.dirname(path) for index in indexes for path in _files_found_by_folder(index)}
        folder = next((Path(each) for each in folders if destination.is_relative_to(_real(each))), None)
    is_own_root = any(
        destination.parent == _real(config.root) for config in configs
    )  # its own layout decides
    if folder is None and not is_own_root and has_labelled_images(destination.parent, _FEWEST_OF_A_DATASET):
        folder = destination.parent
    refuse_among_labels(destination)
    if folder is not None:
        raise ConfigError(
            f"{destination} lies in {folder}, which is part of a dataset that the copies would join. "
            "Choose a folder outside it."
        )


def _files_found_by_folder(index: Index) -> Iterator[str]:
    """Yield the images that are files of their own, and the text labels."""
    yield from filter(is_image, index.images.paths)
    yield from (path for path in index.label_files if path.endswith(".txt"))


def refuse_unless_free(
    destination: Path,
    overwrite: bool,
    origins: Iterable[str],
    configs: Iterable[Config],
    indexes: Iterable[Index],
) -> None:
    """Raise if `destination` holds something that is not to be replaced.

    Args:
        origins: The files or folders that the sources were opened from.
    """
    if not destination.is_dir() or is_empty_folder(destination):
        return
    is_needed = _holds_part_of_source(destination, origins, configs, indexes)
    if not overwrite:
        advice = "" if is_needed else ", or pass overwrite=True"
        raise FileExistsError(f"{destination} exists, and is not empty. Choose another folder{advice}.")
    if is_needed:
        raise ConfigError(
            f"{destination} holds the source's own files, which are never replaced. Choose another folder."
        )


def _holds_part_of_source(
    destination: Path, origins: Iterable[str], configs: Iterable[Config], indexes: Iterable[Index]
) -> bool:
    """Whether emptying `destination` would take away a file of the source, or a link on the way to one."""
    paths = set(origins)
    for index in indexes:
        paths.update(index.label_files)
        for files in (index.images, index.maps, index.masks, index.objects.values.mask_files):
            paths.update(() if files is None else files.paths)
    for config in configs:
        paths.update(str(entry) for split in config.splits for entry in config.entries(split))
        if _is_in_label_folder(destination, config):  # with labels that this task does not read
            return True
    real = cache(os.path.realpath)

    @cache
    def passes_through(path: str) -> bool:
        folder, name = os.path.split(path)
        if folder == path:
            return False
        if os.path.join(real(folder), name) == str(destination) or passes_through(folder):
            return True
        is_link = os.path.islink(path) and os.path.exists(path)
        return is_link and passes_through(os.path.normpath(os.path.join(real(folder), os.readlink(path))))

    return any(map(passes_through, paths - {""}))


def source_check(destination: Path, configs: Iterable[Config]) -> Callable[[], None]:
    """Return a function that raises if a source around `destination` no longer reads as it does now."""
    sources = [
        config.source
        for config in configs
        if config.source.exists() and _real(destination).is_relative_to(_real(config.root))
    ]
    before = [_summary(source) for source in sources]

    def check() -> None:
        for source, summary in zip(sources, before):
            if _summary(source) != summary:
                raise ConfigError(
                    f"What is written to {destination} would change how {source} is read. "
                    "Choose a folder outside that dataset."
                )

    return check


def _summary(source: Path) -> object:
    """Return what differs if the dataset is read in another way."""
    try:
        with quietly():
            config = describe(source)
            summary = []
            for split in filled_splits(config):
                tasks = fitting_tasks(config, split)
                index = read_index(config, split, tasks[0])
                summary.append((split, tasks, index.images.names, index.schema, index.problems))
            return summary
    except DataError as error:
        return str(error)
