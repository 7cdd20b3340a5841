"""Joining datasets, whose classes are matched by name."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..config import numbered_names
from ..errors import ConfigError
from ..structures.columns import concat
from ..structures.index import Index, Schema, Skeleton
from .classes import own_background, relabel, with_unlabelled
from .tiled_images import check_tiled_alike, with_joined_tilings

_MOST_NAMED = 10  # classes in one line


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name with its count so far, which keeps two classes of one name apart."""
    seen = Counter[str]()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys


def merge_indexes(indexes: Sequence[Index], complete: bool = False) -> Index:
    """Join indexes of one task. Classes are matched by name, in the order in which they first appear.

    Unless they are `complete`, the classes that an index lacks are unlabelled in its images.
    """
    check_tiled_alike(indexes)
    schemas = [index.schema for index in indexes]
    first = schemas[0]
    skeleton = _merged_skeleton(schemas)
    for schema in schemas:
        _check_same_task(first, schema)
        _check_same_channels(first, schema)
        _check_same_keypoints(skeleton, schema.skeleton)
        _check_classes_have_names(first, schema)
    things = _merged_things(schemas)
    if any(schema.names != first.names for schema in schemas):
        indexes = _with_the_same_classes(indexes, complete)
    merged_schema = replace(indexes[0].schema, things=things, skeleton=skeleton)
    problems = tuple(problem for index in indexes for problem in index.problems)
    merged = concat(indexes).replace(schema=merged_schema, problems=problems)
    return merged if merged.tiling is None else with_joined_tilings(merged, indexes)


def _merged_skeleton(schemas: Sequence[Schema]) -> Skeleton | None:
    """Return the first skeleton that can be mirrored, or else that of the first schema."""
    for schema in schemas:
        if schema.skeleton is not None and schema.skeleton.flip_idx:
            return schema.skeleton
    return schemas[0].skeleton


def _check_same_task(first: Schema, other: Schema) -> None:
    first_scales = [kind.scale for kind in first.maps]
    other_scales = [kind.scale for kind in other.maps]
    if other.task != first.task or other_scales != first_scales:
        raise ConfigError(
            f"Only datasets of one task and scale can be merged, not {first.task} and {other.task}."
        )


def _check_same_channels(first: Schema, other: Schema) -> None:
    if other.channels != first.channels:
        raise ConfigError(
            f"These datasets' images have {first.channels} and {other.channels} channels, so they cannot be merged."
        )


def _check_same_keypoints(merged: Skeleton | None, other: Skeleton | None) -> None:
    if merged is None or other is None:
        return
    if (
        _contradict(merged.count, other.count)
        or _contradict(merged.flip_idx, other.flip_idx)
        or _contradict(merged.names, other.names)
    ):
        raise ConfigError(
            "These datasets' keypoints differ in number, names or `flip_idx`, so they cannot be merged."
        )


def _contradict(one: object, other: object) -> bool:
    """Whether both values are given, and they differ."""
    return bool(one) and bool(other) and one != other


def _check_classes_have_names(first: Schema, other: Schema) -> None:
    if other.names == first.names:
        return
    for names in (first.names, other.names):
        if names == numbered_names(len(names)):
            raise ConfigError(
                "Classes are matched by name, and one of these datasets has only numbers. Give it `names`."
            )


def _merged_things(schemas: Sequence[Schema]) -> frozenset[str]:
    things: set[str] = set()
    stuff: set[str] = set()
    for schema in schemas:
        things |= schema.things
        stuff |= set(schema.names) - schema.things
    both = things & stuff
    if both:
        raise ConfigError(f"{min(both)!r} is a thing in one dataset, and stuff in another.")
    return frozenset(things)


def _with_the_same_classes(indexes: Sequence[Index], complete: bool) -> list[Index]:
    """Return the indexes, each relabelled to have the classes of all."""
    classes_of_each = [_numbered(index.schema.names) for index in indexes]
    all_classes = dict.fromkeys(itertools.chain.from_iterable(classes_of_each))
    names = [name for name, _ in all_classes]
    return [
        with_unlabelled(with_classes(index, names), [] if complete else unlabelled_in(index.schema, names))
        for index in indexes
    ]


def unlabelled_in(schema: Schema, names: Sequence[str]) -> list[int]:
    """Return the ids of those `names` that a source with this schema may show, and does not label."""
    can_hide = schema.task == "semantic" and own_background(schema.names) is not None
    if not schema.names or not (schema.kind.has_boxes or can_hide):  # one with no classes is all background
        return []
    own = set(_numbered(schema.names))
    ids = [label for label, key in enumerate(_numbered(names)) if key not in own]
    return [label for label in ids if not can_hide or own_background([names[label]]) is None]


def merging_notes(sources: Sequence[tuple[str, Schema]], merged: Schema, complete: bool) -> list[str]:
    """Return a line for each thing that merging took for granted, given what each source is called."""
    if complete:
        return []
    unlabelled = [(title, unlabelled_in(schema, merged.names)) for title, schema in dict.fromkeys(sources)]
    lines = [f"Unlabelled in {title}: {_listed(ids, merged.names)}." for title, ids in unlabelled if ids]
    if not lines:
        return []
    meaning = "These are not trained or scored as background there."
    if merged.task == "semantic":
        meaning = "The background may hide these, so it is ignored there."
        if len(lines) == len(unlabelled):
            meaning += " No source is left that teaches it."
    return [*lines, f"{meaning} If they are truly absent, pass complete=True to `merge`."]


def _listed(ids: Sequence[int], names: Sequence[str]) -> str:
    listed = ", ".join(names[label] for label in ids[:_MOST_NAMED])
    return listed if len(ids) <= _MOST_NAMED else f"{listed} and {len(ids) - _MOST_NAMED:,} more classes"


def classes_outside(index: Index, names: Sequence[str]) -> list[str]:
    """Return the classes of `index` that have no match among `names`."""
    matches = set(_numbered(names))
    return [name for name, count in _numbered(index.schema.names) if (name, count) not in matches]


def with_classes(index: Index, names: Sequence[str]) -> Index:
    """Return `index` with the classes `names`, among which each of its own is found by name."""
    id_of = {key: class_id for class_id, key in enumerate(_numbered(names))}
    ids = np.array([id_of[key] for key in _numbered(index.schema.names)], np.int64)
    return relabel(index, ids, names)
