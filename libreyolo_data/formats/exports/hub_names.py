"""The class names that Hugging Face keeps beside its numbers: in a parquet schema, or at the top of README.md."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import yaml

from ...config import Config
from ...config.yaml_file import MAX_BYTES
from ...errors import ConfigError
from ...io.locations import Location, relative
from ...io.text import read_text

NamesByColumn = dict[str, tuple[str, ...]]  # an object's columns are called `objects.<column>`

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.S)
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


def names_in_card(config: Config, label_file: str) -> NamesByColumn:
    """Return the names in the `dataset_info` of the nearest README.md at or above a label file."""
    for folder in itertools.islice(Location(label_file).parents, _FOLDERS_UP + 1):
        card = folder / "README.md"
        if config.store.is_file(card):
            return _read_card(config, card, label_file)
    return {}


def _read_card(config: Config, card: Location, label_file: str) -> NamesByColumn:
    found = _FRONT_MATTER.match(read_text(card, MAX_BYTES, config.store))
    if found is None or "dataset_info" not in found[1]:
        return {}
    try:
        keys = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{card}: the keys at its top are not valid YAML ({error}).") from None
    info = keys.get("dataset_info") if isinstance(keys, dict) else None
    subsets = [each for each in (info if isinstance(info, list) else [info]) if isinstance(each, dict)]
    if len(subsets) > 1:  # each lies in a folder of its name
        folders = relative(label_file, card.parent).split("/")[:-1]
        named = [each for each in subsets if each.get("config_name") in folders]
        subsets = named or [each for each in subsets if each.get("config_name") == "default"]
    return names_in_features(subsets[0].get("features")) if subsets else {}
