"""Datasets whose YAML names the paths of another machine, and whose files lie near it on this one."""

import contextlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ConfigError, DataError, DataWarning
from ..io.locations import Location, absolute, has_drive, is_within, relative, shared_start
from ..io.routing import is_on_disk
from ..io.text import read_lines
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
    if _has_a_split(config):
        return _with_stale_entries_in_root(config)
    if _names_a_folder_here(config):
        return config
    written = _written_paths(config, _needed_entries(config))
    roots = _likeliest_roots(config, written)
    has_one_root = bool(roots)
    if not has_one_root:  # on Kaggle, one split may lie in the input folder and another in the working one
        written = _written_paths(config, _needed_entries(config)[:1])
        roots = _likeliest_roots(config, written)
    if not roots:
        return config
    if len(roots) > 1:
        raise ConfigError(
            f"{config.source}: its paths do not exist, and several folders near it could be meant: "
            f"{', '.join(roots)}. {_how_to_name(config, written, roots[0])}"
        )

    (root,) = roots
    first = next(iter(written.entries))
    has_stale_root = "path" in config.keys and not is_absolute(first)
    _warn(config, root, f"`path` is {config.keys['path']}" if has_stale_root else f"it names {first}")
    keys = {**config.keys, **_moved_keys(config, written, root), "path": str(root)}
    moved = replace(config, root=root, keys=keys, is_moved=True)
    # A root that kept its name shows that a split below another name is of another dataset.
    is_renamed = [root.name] != written.root[-1:]
    all_name_it = all(root.name in _full_parts(config, entry) for entry in _needed_entries(config))
    return _with_stale_entries_in_root(moved) if (is_renamed or all_name_it) and not has_one_root else moved


def moved_hint(config: Config) -> str:
    """Say what to write if no split is there, and a folder that was not certain enough to be used holds them."""
    if _has_a_split(config) or not config.store.is_file(config.source):
        return ""
    written = _written_paths(config, _needed_entries(config))
    roots = _serving(config, written, [*_named_folders(config, written), *_other_folders(config)])
    return f" {roots[0]} has such a split. {_how_to_name(config, written, roots[0])}" if roots else ""


def _has_a_split(config: Config) -> bool:
    return any(_is_there(config, entry) for split in config.splits for entry in config.entries(split))


def _how_to_name(config: Config, written: _Written, root: Location) -> str:
    keys = {"path": root, **_moved_keys(config, written, root)}
    lines = [f"`{key}: {value}`" for key, value in keys.items() if value != config.keys.get(key)]
    return f"If {root.name} is the one that you mean, write {', '.join(lines)}."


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


def _needed_entries(config: Config) -> list[str]:
    """Return the entries that a root must serve. Nobody misses a `test` split."""
    entries = [entry for split, own in config.splits.items() if split != "test" for entry in own]
    return entries or config.splits.get("test", [])


def _written_paths(config: Config, entries: list[str]) -> _Written:
    """Return `entries` and the label files as one root and the rest."""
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


def _moved_keys(config: Config, written: _Written, root: Location) -> dict[str, Any]:
    """Return the keys that name paths, as they are written from the new `root`."""

    def moved(path: str) -> str:
        is_path = "/" in path or "." in path  # a bare `masks` stands in for `images`, wherever that is
        if is_path and _is_there(config, config.locate(path)):
            return str(config.locate(path))
        parts = _full_parts(config, path)
        if parts[: len(written.root)] != written.root:
            return path
        return relative(config.listing.as_spelled(root / "/".join(parts[len(written.root) :]), root), root)

    return _with_paths(config, moved)


def _with_paths(config: Config, change: Callable[[str], str]) -> dict[str, Any]:
    """Return the keys that name paths, with each of those changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        return change(value) if isinstance(value, str) and value and not is_url(value) else value

    return {key: changed(value) for key, value in config.keys.items() if _names_paths(key)}


def _likeliest_roots(config: Config, written: _Written) -> list[Location]:
    """Return the roots that are named as the written one is, or else any others. The YAML's folder is both."""
    own_folder = config.source.parent
    named = _without_rivals(written, _serving(config, written, _named_folders(config, written)))
    path = config.get("path", str, "")
    if "download" in config.keys and not has_drive(path):
        return named  # its data is meant to be missing, and any other is a stranger's
    from_working_directory = [root for root in named if root == absolute(path, os.getcwd())]
    if written_parts(path) and from_working_directory and _lies_with_its_training_images(config):
        return from_working_directory
    inside = [root for root in named if is_within(root, own_folder)]
    if path and _lies_with_its_training_images(config) and (own_folder in inside or not inside):
        return [own_folder]

    # Any project may have a folder called `data`, so outside this one such a name shows nothing.
    is_telling = bool(written.root) and written.root[-1].lower() not in DATA_FOLDERS
    if not is_telling:
        named = [root for root in named if root in inside or not _is_another_dataset(config, root)]
    roots = _serving(config, written, [*named, own_folder])
    if roots and (is_telling or inside or own_folder in roots):
        return roots
    others = _serving(config, written, _other_folders(config))
    others = [
        root for root in others if not _is_a_sibling(written, root) and not _is_another_dataset(config, root)
    ]
    return _serving(config, written, [*named, *others])


def _without_rivals(written: _Written, roots: list[Location]) -> list[Location]:
    """Leave out `cars/yolo` beside `pets/yolo`, if the written root ends as the latter does."""
    closer = [root for root in roots if root.parts[-2:] == written.root[-2:]]
    if not closer or closer[0].parent.name.lower() in DATA_FOLDERS:
        return roots
    return [root for root in roots if root in closer or root.parent.parent != closer[0].parent.parent]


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
        far = near_folders(config.source.parent.parent.parent, listing)  # a fork keeps its YAMLs far down
        is_telling = written.root[-1].lower() not in DATA_FOLDERS
        folders += [folder for folder in far if is_telling or folder.parts[-2:] == written.root[-2:]]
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
    if not is_within(own_folder, os.getcwd()):  # the working directory may be any project
        near = [folder for folder in near if is_within(folder, own_folder.parent.parent)]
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


def _is_a_sibling(written: _Written, folder: Location) -> bool:
    """Whether `folder` is another of a kind: `fold1` for `fold2`, a bundled dataset, or `voc` beside `coco`.

    One that only adds to the written name, as `Bolts-3` does to `bolts`, is another download of it.
    """
    if not written.root or folder.name.lower() in DATA_FOLDERS:
        return False
    own_words, words = (
        set(re.findall("[a-z]+|[0-9]+", name.lower())) for name in (written.root[-1], folder.name)
    )
    if own_words <= words:
        return False
    is_in_series = all(map(str.isdecimal, own_words ^ words)) and not words <= own_words
    is_beside = written.root[-2:-1] == [folder.parent.name]
    return is_in_series or is_beside or (BUNDLED / f"{folder.name}.yaml").is_file()


def _is_another_dataset(config: Config, folder: Location) -> bool:
    """Whether other classes are listed in `folder`, or in a YAML beside this one whose `path` ends in it."""
    listing = config.listing.forgiving()
    files = [folder / name for name in listing.files(folder)]
    files += [config.source.parent / name for name in filter(is_yaml, listing.files(config.source.parent))]
    for file in files:
        names = None
        with contextlib.suppress(DataError):
            if is_yaml(file):
                other = replace(config, keys=read_yaml(file, config.store))
                is_about_it = file.parent == folder or written_parts(other.get("path", str, ""))[-1:] == [
                    folder.name
                ]
                names = other.listed_names if is_about_it else None
            elif file.name in ("classes.txt", "obj.names"):
                names = tuple(line for _, line in read_lines(file, store=config.store))
        if names and config.listed_names and names != config.listed_names:
            return True
    return False


def _serving(config: Config, written: _Written, folders: Iterable[Location]) -> list[Location]:
    """Return those of `folders` that hold all the entries, or else those that hold the first. Links count once."""
    if not written.entries:
        return []
    distinct: dict[str, Location] = {}
    for folder in folders:
        distinct.setdefault(config.store.real_path(folder), folder)
    rests = list(written.entries.values())
    with_first = [folder for folder in distinct.values() if _holds_files(config, folder / rests[0])]
    with_all = [folder for folder in with_first if all(_holds_files(config, folder / rest) for rest in rests)]
    return with_all or with_first


def _holds_files(config: Config, entry: Location) -> bool:
    """Whether an entry is there, and is more than the empty folder that a repository keeps in its place."""
    folder = config.listing.find_folder(entry)  # Windows takes any letter case
    if config.store.is_folder(folder):
        return any(config.listing.forgiving().walk(folder))
    return _is_there(config, entry)


def _with_stale_entries_in_root(config: Config) -> Config:
    """Return `config`, some of whose splits exist, with each stale entry as the end of it that the root has."""
    tail_of: dict[str, str] = {}

    def note_tail(entry: str) -> str:
        if tail := _tail_in_root(config, entry):
            tail_of[entry] = tail
        return entry

    _with_paths(config, note_tail)
    # Two entries that end alike are two folders, and no other split may become the training images.
    counts = Counter(tail_of.values())
    taken = set(map(config.locate, config.splits.get("train", [])))
    tail_of = {
        old: new for old, new in tail_of.items() if counts[new] == 1 and config.root / new not in taken
    }
    if not tail_of:
        return config
    if not config.is_moved:
        _warn(config, config.root, f"it names {next(iter(tail_of))}")
    keys = _with_paths(config, lambda entry: tail_of.get(entry, entry))
    return replace(config, keys={**config.keys, **keys}, is_moved=True)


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
    found = next((tail for tail in tails if _holds_files(config, tail)), None)
    return found and relative(config.listing.as_spelled(found, config.root), config.root)
