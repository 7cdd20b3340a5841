"""Datasets whose YAML names the paths of another machine, and whose files lie near it on this one."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ConfigError, DataError, DataWarning
from ..io.locations import Location, absolute, has_drive, is_within, relative, shared_start
from ..io.routing import is_on_disk
from ..io.urls import is_url
from .description import BUNDLED, SPLITS, Config, is_yaml, usual_split
from .nearby import DATA_FOLDERS, datasets_dir, is_absolute, near_folders, written_parts
from .yaml_file import read_yaml

# These belong to a dataset's layout, and are no part of its root.
_LAYOUT_FOLDER = re.compile(r"(?i)(jpeg)?images|(train|val|valid|validation|test|training|testing)\d*")
# These mirror the images' folders, and would pass for a root.
_MIRROR_FOLDER = re.compile(r"(?i)labels?|masks?|annotations?|depths?|runs")
_FOLDERS_DOWN = 2
_FOLDERS_SEARCHED = 100  # a folder with more holds classes or clips, and no datasets


class _Written(NamedTuple):
    """The paths of a description that lead nowhere."""

    root: list[str]  # the parts that all start with
    entries: dict[str, str]  # by entry, the rest of it


def relocated(config: Config) -> Config:
    """Return `config` with paths that exist here, if its own do not and one root near its YAML serves them all."""
    if not config.store.is_file(config.source) or config.source.parent == str(BUNDLED):
        return config
    entries = [entry for entries in config.splits.values() for entry in entries]
    if any(_is_there(config, config.locate(entry)) for entry in entries):
        return _with_stale_entries_in_root(config)
    written = _written_paths(config)
    if not written.entries or _names_a_folder_here(config):
        return config
    roots = _likeliest_roots(config, written)
    if not roots:
        return config
    if len(roots) > 1:
        raise ConfigError(
            f"{config.source}: its paths do not exist, and several folders near it could be meant: "
            f"{', '.join(roots)}. {_how_to_name(config, written, roots[0])}"
        )
    first = next(iter(written.entries))
    has_stale_root = "path" in config.keys and not is_absolute(first)
    _warn(config, roots[0], f"`path` is {config.keys['path']}" if has_stale_root else f"it names {first}")
    keys = {
        key: _moved(config, written, value) if _names_paths(key) else value
        for key, value in config.keys.items()
    }
    return replace(config, root=roots[0], keys={**keys, "path": str(roots[0])}, is_moved=True)


def moved_hint(config: Config) -> str:
    """Say what to write if a folder that was not certain enough to be used holds the dataset."""
    written = _written_paths(config)
    if not written.entries or not config.store.is_file(config.source):
        return ""
    roots = _serving(config, written, [*_named_folders(config, written), *_other_folders(config)])
    return f" {roots[0]} has such a split. {_how_to_name(config, written, roots[0])}" if roots else ""


def _how_to_name(config: Config, written: _Written, root: Location) -> str:
    lines = [f"`path: {root}`"]
    for key, value in config.keys.items():
        if _names_paths(key) and (moved := _moved(config, written, value)) != value:
            lines.append(f"`{key}: {moved}`")
    return f"To use {root.name}, write {', '.join(lines)}."


def _warn(config: Config, root: Location, stale: str) -> None:
    place = f"beside the YAML, in {root}" if root == config.source.parent else f"in {root}"
    message = f"{config.source}: {stale}, which does not exist; using the splits {place}."
    warnings.warn(message, DataWarning, stacklevel=2)


def _names_paths(key: str) -> bool:
    return usual_split(key) in SPLITS or key.endswith(("annotations", "_dir", "label_map"))


def _is_there(config: Config, entry: Location) -> bool:
    """Whether an entry exists or, if it is a pattern, the folder that it starts in."""
    if "*" in entry:
        return config.store.is_folder(Location(entry.partition("*")[0] + "*").parent)
    return config.store.is_folder(entry) or config.store.is_file(entry)


def _names_a_folder_here(config: Config) -> bool:
    """Whether `path` names a folder of this machine. Its data is then missing, and has not moved."""
    path = config.get("path", str, "")
    return bool(written_parts(path)) and config.exists(absolute(path, config.source.parent))


def _full_parts(config: Config, entry: str) -> list[str]:
    start = "" if is_absolute(entry) else config.get("path", str, "")
    return written_parts(f"{start}/{entry}")


def _written_paths(config: Config) -> _Written:
    """Return the entries that must be found, as one root and the rest. Nobody misses a `test` split."""
    entries = [entry for split, own in config.splits.items() if split != "test" for entry in own]
    entries = entries or config.splits.get("test", [])
    annotations = config.get("annotations", str | dict[str, str], {})
    files = [annotations] if isinstance(annotations, str) else list(annotations.values())
    if any(map(is_url, [config.get("path", str, ""), *entries])):
        return _Written([], {})
    missing = [entry for entry in entries + files if entry and not _is_there(config, config.locate(entry))]
    parts = {entry: _full_parts(config, entry) for entry in missing}
    # An entry of `.` is the root itself. Any other keeps its last name, by which a root is checked.
    root = shared_start([own[:-1] if written_parts(entry) else own for entry, own in parts.items()])
    while root and (_LAYOUT_FOLDER.fullmatch(root[-1]) or any("*" in part for part in root)):
        root.pop()
    return _Written(root, {entry: "/".join(parts[entry][len(root) :]) for entry in entries if entry in parts})


def _moved(config: Config, written: _Written, value: Any) -> Any:
    """Return the value of a key as it is written from the new root."""
    if isinstance(value, list):
        return [_moved(config, written, item) for item in value]
    if isinstance(value, dict):
        return {key: _moved(config, written, item) for key, item in value.items()}
    if not isinstance(value, str) or not value or is_url(value):
        return value
    is_path = "/" in value or "." in value  # a bare `masks` stands in for `images`, wherever that is
    if is_path and _is_there(config, config.locate(value)):
        return str(config.locate(value))
    parts = _full_parts(config, value)
    if parts[: len(written.root)] != written.root:
        return value
    return "/".join(parts[len(written.root) :]) or "."


def _likeliest_roots(config: Config, written: _Written) -> list[Location]:
    """Return the roots that are named as the written one is, or else any others. The YAML's folder is both."""
    own_folder = config.source.parent
    is_here = not has_drive(config.get("path", str, ""))
    if (
        "download" in config.keys and is_here
    ):  # its data is meant to be missing, and any other is a stranger's
        return _serving(config, written, _named_folders(config, written))
    if "path" in config.keys and _lies_with_its_training_images(config):
        return [own_folder]
    if named := _serving(config, written, [own_folder, *_named_folders(config, written)]):
        return named
    others = [folder for folder in _other_folders(config) if not _is_a_sibling(config, folder)]
    return [root for root in _serving(config, written, others) if not _is_another_dataset(config, root)]


def _lies_with_its_training_images(config: Config) -> bool:
    """Whether only `path` is stale, as after a dataset was exported or moved with its YAML in it."""
    beside = replace(config, root=config.source.parent)
    entries = beside.entries("train") if "train" in config.splits else []
    return bool(entries) and all(config.exists(entry) and beside.root in entry.parents for entry in entries)


def _named_folders(config: Config, written: _Written) -> Iterator[Location]:
    """Yield the near folders whose paths end as the written root does."""
    if not written.root:
        return
    listing = config.listing.forgiving()
    folders = [*near_folders(config.source.parent, listing), *_folders_below(config, config.source.parent)]
    if is_on_disk(config.source, config.store):
        folders.append(Location(datasets_dir()))
    for folder in folders:
        if folder.name.lower() == written.root[-1].lower():
            yield folder
        names = {name.lower(): name for name in listing.folders(folder)}
        for start, part in enumerate(written.root):
            if part.lower() in names:
                yield folder / "/".join([names[part.lower()], *written.root[start + 1 :]])


def _other_folders(config: Config) -> list[Location]:
    """Return the near folders that could hold a dataset under another name."""
    own_folder = config.source.parent
    near = near_folders(own_folder, config.listing.forgiving())
    collections = [folder for folder in near if folder.name.lower() in DATA_FOLDERS]
    inner = [
        each
        for folder in collections
        if folder.parent == own_folder.parent
        for each in _inner(config, folder)
    ]
    return [*near, *_folders_below(config, own_folder), *inner]


def _folders_below(config: Config, folder: Location, depth: int = _FOLDERS_DOWN) -> Iterator[Location]:
    for inner in _inner(config, folder) if depth else ():
        yield inner
        yield from _folders_below(config, inner, depth - 1)


def _inner(config: Config, folder: Location) -> list[Location]:
    names = config.listing.forgiving().folders(folder)
    if len(names) > _FOLDERS_SEARCHED:
        return []
    return [folder / name for name in names if not _MIRROR_FOLDER.fullmatch(name)]


def _is_a_sibling(config: Config, folder: Location) -> bool:
    """Whether `folder` lies beside the one that `path` names, as `datasets/voc` does beside `datasets/coco`."""
    path = config.get("path", str, "")
    if len(written_parts(path)) < 2 or folder.name.lower() in DATA_FOLDERS or folder == config.source.parent:
        return False
    return folder.parent == absolute(path, config.source.parent).parent


def _is_another_dataset(config: Config, folder: Location) -> bool:
    """Whether `folder` has a YAML of its own, with other classes."""
    for name in filter(is_yaml, config.listing.forgiving().files(folder)):
        try:
            names = replace(config, keys=read_yaml(folder / name, config.store)).listed_names
        except DataError:
            continue
        if names and names != config.listed_names:
            return True
    return False


def _serving(config: Config, written: _Written, folders: Iterable[Location]) -> list[Location]:
    """Return those of `folders` that hold all the entries, or else those that hold the first. Links count once."""
    distinct: dict[str, Location] = {}
    for folder in folders:
        distinct.setdefault(config.store.real_path(folder), folder)
    rests = list(written.entries.values())
    with_first = [folder for folder in distinct.values() if _holds_files(config, folder / rests[0])]
    with_all = [folder for folder in with_first if all(_holds_files(config, folder / rest) for rest in rests)]
    return with_all or with_first


def _holds_files(config: Config, entry: Location) -> bool:
    """Whether an entry is there, and is more than the empty folder that a repository keeps in its place."""
    if config.store.is_folder(entry):
        return any(config.listing.forgiving().walk(entry))
    return _is_there(config, entry)


def _with_stale_entries_in_root(config: Config) -> Config:
    """Return `config`, some of whose splits exist, with each stale entry as the end of it that the root has."""
    new_of = {}
    for key, value in config.keys.items():
        values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        for entry in values if _names_paths(key) else ():
            if isinstance(entry, str) and (tail := _tail_in_root(config, entry)):
                new_of[entry] = tail
    taken = set(map(config.locate, config.splits.get("train", [])))
    tails = list(new_of.values())
    new_of = {
        old: new for old, new in new_of.items() if tails.count(new) == 1 and config.root / new not in taken
    }
    if not new_of:
        return config
    _warn(config, config.root, f"it names {next(iter(new_of))}")
    return replace(
        config, keys={key: _replaced(value, new_of) for key, value in config.keys.items()}, is_moved=True
    )


def _tail_in_root(config: Config, entry: str) -> str | None:
    located = config.locate(entry)
    if not is_absolute(entry) or is_within(located, config.root) or _is_there(config, located):
        return None
    parts = written_parts(entry)
    # A tail keeps all of the layout's folders, so that `valid/images` never becomes `images`.
    shortest = len(parts) - 1
    while shortest > 0 and _LAYOUT_FOLDER.fullmatch(parts[shortest - 1]):
        shortest -= 1
    tails = (config.root / "/".join(parts[start:]) for start in range(shortest + 1))
    return next((relative(tail, config.root) for tail in tails if _holds_files(config, tail)), None)


def _replaced(value: Any, new_of: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_replaced(item, new_of) for item in value]
    if isinstance(value, dict):
        return {key: _replaced(item, new_of) for key, item in value.items()}
    return new_of.get(value, value) if isinstance(value, str) else value
