"""Where output may go. It never lies among a dataset's files, replaces one, or changes how they are read."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from ..config import Config, is_yaml
from ..errors import ConfigError, DataError
from ..formats import fitting_tasks, format_name, read_index
from ..formats.describing import describe_in
from ..io.file_names import is_image, stem_of
from ..io.locations import Location, is_within
from ..io.storage import is_empty_folder
from ..io.stores import LOCAL, ByteStore
from ..io.urls import is_url
from ..structures.index import Index
from .read_back import quietly
from .sources import OpenSource, filled_splits, opens_by_path_alone

_LABEL_FOLDER = re.compile(
    "labels|labelTxt|masks|annotations|ImageSets|Segmentation(Class|Object)", re.IGNORECASE
)
# Folders of images, and the folders beside them that show them to be part of a dataset.
_NEIGHBOURS = {"images": ("labels", "labelTxt", "masks", "annotations"), "JPEGImages": ("Annotations",)}
_FEWEST_OF_A_DATASET = 3  # labelled images in one folder; fewer may be a photo and a note that lie around

_WINDOWS_LINK_PREFIX = "\\\\?\\"  # which `os.readlink` puts before a drive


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


def refuse_unless_free(destination: Path, overwrite: bool, source: OpenSource) -> None:
    """Raise if `destination` holds something that is not to be replaced."""
    if not destination.is_dir() or is_empty_folder(destination):
        return
    is_needed = _holds_part_of_source(destination, source)
    if not overwrite:
        advice = "" if is_needed else ", or pass overwrite=True to delete all that it holds"
        raise FileExistsError(f"{destination} exists, and is not empty. Choose another folder{advice}.")
    if is_needed:
        raise ConfigError(
            f"{destination} holds the source's own files, which are never replaced. Choose another folder."
        )


def _holds_part_of_source(destination: Path, source: OpenSource) -> bool:
    """Whether emptying `destination` would take away a file of the source, or a link on the way to one."""
    # A label folder may hold labels that this task does not read, and so that no index names.
    if any(is_in_label_folder(destination, config) for config in source.configs):
        return True
    return _any_leads_through(_paths_of(source), str(destination))


def _paths_of(source: OpenSource) -> set[str]:
    """Return every file and folder that the source is known to use."""
    paths = set(source.origins)
    for index in source.indexes.values():
        paths.update(index.label_files)
        for problem in index.problems:  # the files of skipped samples are named only here
            paths.update([problem.file, problem.image or ""])
        for files in (index.images, index.maps, index.masks, index.objects.values.mask_files):
            if files is not None:
                paths.update(files.paths)
    for config in source.configs:
        for split in config.splits:
            paths.update(str(entry) for entry in config.entries(split))
    paths.discard("")  # stands for a sample that has no such file
    return paths


def _any_leads_through(paths: Iterable[str], destination: str) -> bool:
    """Whether the way to any of `paths` enters `destination`, which is a real path on the local disk."""
    real_folder = cache(os.path.realpath)

    @cache
    def leads_through(path: str) -> bool:
        folder, name = os.path.split(path)
        if folder == path:  # the root of the disk
            return False
        if is_within(os.path.join(real_folder(folder), name), destination) or leads_through(folder):
            return True
        if not os.path.islink(path) or not os.path.exists(path):
            return False
        # Links are followed one at a time, since a chain of them may enter `destination` and leave it again.
        target = os.path.join(real_folder(folder), os.readlink(path).removeprefix(_WINDOWS_LINK_PREFIX))
        return leads_through(os.path.normpath(target))

    return any(leads_through(path) for path in paths)


def source_check(destination: Path, configs: Iterable[Config]) -> Callable[[], None]:
    """Return a function that raises if a source around `destination` no longer reads as it does now."""
    summaries: dict[tuple[Config, str | None], object] = {}
    for config in configs:
        can_be_reopened = config.store.exists(str(config.source))  # keys that were passed as a mapping cannot
        if can_be_reopened and real_path(destination).is_relative_to(real_path(config.root, config.store)):
            format = None if opens_by_path_alone(config) else format_name(config)
            summaries[config, format] = _summary(config, format)

    def check() -> None:
        for (config, format), summary in summaries.items():
            if _summary(config, format) != summary:
                raise ConfigError(
                    f"What is written to {destination} would change how {config.source} is read. "
                    "Choose a folder outside that dataset."
                )

    return check


def _summary(source: Config, format: str | None) -> object:
    """Return what differs if the dataset is read in another way."""
    try:
        with quietly():
            config = describe_in(source.store, source.source, format)
            return {split: _summary_of_split(config, split) for split in filled_splits(config)}
    except DataError as error:
        return str(error)


def _summary_of_split(config: Config, split: str) -> object:
    try:
        tasks = fitting_tasks(config, split)
        index = read_index(config, split, tasks[0])
    except DataError as error:
        return str(error)
    return tasks, index.images.names, index.schema, index.problems
