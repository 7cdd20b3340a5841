"""The `categories` of COCO files, as class names and a skeleton."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...io.locations import Location
from ...structures.index import Schema, Skeleton
from ...structures.maps import MapKind
from ..labels.skeleton import mirror_by_name, read_skeleton
from .layouts import annotations_key
from .parsing import ParsedFile, categories_in
from .structure import Category


def read_schema(config: Config, task: str, parsed: ParsedFile, problems: list[Problem]) -> Schema:
    """Return the schema of one file, and add what is odd about its categories to `problems`."""
    categories = parsed.coco.categories
    if config.listed_names and config.names:
        names = config.names
    else:
        names = _names_of_all_splits(config, task, parsed.path)
        problems += _naming_problems(categories, str(parsed.path))

    ids = {category.id for category in categories}
    if len(ids) < len({(category.id, category.name) for category in categories}):
        raise ConfigError(f"{parsed.path}: two categories have the same id.")

    schema = Schema(task, names)
    if task == "panoptic":
        things = frozenset(str(category.name) for category in categories if category.isthing)
        return replace(schema, maps=(MapKind("segments"),), things=things)
    if task == "pose":
        return replace(schema, skeleton=read_skeleton(config, _skeleton(categories)))
    return schema


def _names_of_all_splits(config: Config, task: str, own_path: Location) -> tuple[str, ...]:
    """Return one list of classes for all splits: matched by name, and in the order of their ids."""
    entries = config.get(annotations_key(config, task), dict[str, str] | str)
    paths = [own_path]
    if isinstance(entries, dict):
        paths = [config.locate(entry) for entry in entries.values() if entry]

    id_of_name: dict[str, int] = {}
    for path in paths:
        with contextlib.suppress(DataError):  # raised when that split is opened
            for category in categories_in(config, path):
                id_of_name.setdefault(str(category.name), category.id)
    return tuple(sorted(id_of_name, key=lambda name: id_of_name[name]))


def _naming_problems(categories: list[Category], file: str) -> Iterable[Problem]:
    if len({category.name for category in categories}) < len({category.id for category in categories}):
        yield Problem(file, None, "categories that share a name are one class", "config.duplicate_names")
    if _starts_with_a_placeholder(categories):
        name = categories[0].name
        cause = (
            f"class 0, {name!r}, looks like Roboflow's placeholder; "
            f"`dataset.remap(drop=[{name!r}])` leaves it out"
        )
        yield Problem(file, None, cause, "coco.placeholder")


def _starts_with_a_placeholder(categories: list[Category]) -> bool:
    """Whether category 0 is only the supercategory of all the others, as in Roboflow's exports."""
    if not categories:
        return False
    first, *others = categories
    is_parent_of_all = {category.supercategory for category in others} == {first.name}
    is_a_class_too = any(category.name == first.name for category in others)
    return first.id == 0 and is_parent_of_all and not is_a_class_too


def _skeleton(categories: list[Category]) -> Skeleton | None:
    """Return the skeleton that the categories list, or one with room for each class's own keypoints."""
    names_by_class = {str(each.name): tuple(map(str, each.keypoints or ())) for each in categories}
    name_lists = set(names_by_class.values()) - {()}
    if not name_lists:
        return None
    if len(name_lists) > 1:
        return Skeleton(max(map(len, name_lists)), names_by_class=tuple(names_by_class.items()))
    names = name_lists.pop()
    limbs = next((each.skeleton for each in categories if each.keypoints and each.skeleton), ())
    return Skeleton(len(names), mirror_by_name(names), names, limbs)
