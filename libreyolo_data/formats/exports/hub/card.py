"""What Hugging Face keeps beside its rows, in a parquet schema or at the top of README.md: classes and splits."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import yaml

from ....config import Config, splits_by_name
from ....config.description import SPLIT_ALIASES
from ....config.yaml_file import MAX_BYTES
from ....errors import ConfigError
from ....io.listing import Listing
from ....io.locations import Location, is_within, relative
from ....io.stores import ByteStore
from ....io.text import read_text

NamesByColumn = dict[str, tuple[str, ...]]  # an object's columns are called `objects.<column>`

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.S)
SPLIT_NAMES = {**SPLIT_ALIASES, "dev": "val", "eval": "test", "evaluation": "test"}
_FOLDERS_UP = 2  # as from data/train
_DEEPEST = 8
_WRAPPERS = ("feature", "sequence", "list", "large_list", "struct", "dtype", "class_label")


def names_in_features(features: Any) -> NamesByColumn:
    """Return the names of each ClassLabel among the `features` of a schema or a dataset card."""
    return dict(_class_labels(features, (), _DEEPEST, seen=set()))


def _class_labels(
    node: Any, column: tuple[str, ...], depth: int, seen: set[tuple[int, int]]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    if depth == 0 or not isinstance(node, list | dict) or (id(node), depth) in seen:
        return
    seen.add((id(node), depth))  # YAML's aliases could repeat a node without end
    if isinstance(node, list):
        for each in node:
            yield from _class_labels(each, column, depth - 1, seen)
        return
    if isinstance(node.get("name"), str):  # a card lists its columns, where a schema maps them
        column = (*column, node["name"].lower())
    if names := in_id_order(node.get("names")):
        yield ".".join(column), names
        return
    for key, value in node.items():
        inner = column if key in _WRAPPERS else (*column, key.lower())
        yield from _class_labels(value, inner, depth - 1, seen)


def in_id_order(names: Any) -> tuple[str, ...]:
    """Return a list of names, or a dict of them by number, as a tuple. Anything else gives none."""
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return tuple(names) if is_text else ()


def _card(folder: Location, listing: Listing) -> tuple[Location, dict[str, Any]]:
    """Return the folder of the nearest README.md at or above `folder`, and the keys at the top of that file."""
    for place in [folder, *itertools.islice(folder.parents, _FOLDERS_UP)]:
        card = place / "README.md"
        if listing.store.is_file(card):
            return place, listing.parsed(card, functools.partial(_front_matter, card, listing.store))
    return folder, {}


def _front_matter(card: Location, store: ByteStore) -> dict[str, Any]:
    found = _FRONT_MATTER.match(read_text(card, MAX_BYTES, store))
    if found is None or not re.search("dataset_info|data_files", found[1]):
        return {}
    try:
        keys = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{card}: the keys at its top are not valid YAML ({error}).") from None
    return keys if isinstance(keys, dict) else {}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def names_in_card(config: Config, label_file: str) -> NamesByColumn:
    """Return the names in the `dataset_info` of the card of a label file."""
    folder, keys = _card(Location(label_file).parent, config.listing)
    subsets = [each for each in _as_list(keys.get("dataset_info")) if isinstance(each, dict)]
    if len(subsets) > 1:  # each lies in a folder of its name
        folders = relative(label_file, folder).split("/")[:-1]
        named = [each for each in subsets if each.get("config_name") in folders]
        subsets = named or [each for each in subsets if each.get("config_name") == "default"]
    return names_in_features(subsets[0].get("features")) if subsets else {}


def splits_in_card(root: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the files and patterns that a card's `data_files` gives each split, if it has one set within `root`."""
    folder, keys = _card(root, listing)
    subsets = []
    for subset in _as_list(keys.get("configs")):
        splits = _data_files(subset, folder) if isinstance(subset, dict) else {}
        if splits and all(is_within(path, root) for paths in splits.values() for path in paths):
            is_default = (
                subset.get("config_name") == "default" or str(subset.get("default")).lower() == "true"
            )
            subsets.append((is_default, splits))
    chosen = [splits for is_default, splits in subsets if is_default or len(subsets) == 1]
    if not chosen:
        return {}
    names = list(chosen[0])
    usual = splits_by_name(names, SPLIT_NAMES) or {"train": names}
    entries = {}
    for split, own in usual.items():
        exact = [
            name for name in own if SPLIT_NAMES.get(name.lower(), name.lower()) == split
        ]  # not `test_hard`
        entries[split] = [relative(path, root) for name in exact or own for path in chosen[0][name]]
    return entries


def _data_files(subset: dict[str, Any], folder: Location) -> dict[str, list[Location]]:
    """Return the paths of each split of one of a card's `configs`. Those with no split are for training."""
    start = folder / str(subset.get("data_dir") or "")
    splits: dict[str, list[Location]] = {}
    for entry in _as_list(subset.get("data_files", [])):
        split, paths = (
            (entry.get("split"), entry.get("path")) if isinstance(entry, dict) else ("train", entry)
        )
        written = [path for path in _as_list(paths) if isinstance(path, str)]
        splits.setdefault(str(split), []).extend(start / path for path in written)
    return {split: paths for split, paths in splits.items() if paths}
