"""Keeping a source whole: output neither replaces its files nor changes how it is read."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from ...config import Config
from ...errors import ConfigError, DataError
from ...formats import fitting_tasks, format_name, read_index
from ...formats.describing import describe_in
from ...io.locations import is_within
from ...io.storage import is_empty_folder
from ..read_back import quietly
from ..sources import OpenSource, filled_splits, opens_by_path_alone
from .placing import is_in_label_folder, real_path

_WINDOWS_LINK_PREFIX = "\\\\?\\"  # which `os.readlink` puts before a drive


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
