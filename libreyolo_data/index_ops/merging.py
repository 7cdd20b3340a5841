"""Joining datasets, whose classes are matched by name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..config import numbered_names
from ..errors import ConfigError, first_few
from ..structures.columns import concat
from ..structures.index import Index, Schema, Skeleton
from .classes import classes_outside, matching_ids, own_background, relabel, respelled, with_unlabelled
from .tiling import check_tiled_alike, with_joined_tilings

_MOST_SPELLINGS = 10  # that get a line each


def merge_indexes(indexes: Sequence[Index], complete: bool = False, names: Sequence[str] = ()) -> Index:
    """Join indexes of one task. Classes are matched by name, in the order in which they first appear after `names`.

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
    classes = merged_classes(schemas, names)
    things = _merged_things(schemas, classes.names)
    if any(schema.names != classes.names or schema.unused != classes.unused for schema in schemas):
        indexes = [
            with_unlabelled(
                with_classes(index, classes.names), [] if complete else unlabelled_in(index.schema, classes)
            )
            for index in indexes
        ]
    merged_schema = replace(indexes[0].schema, things=things, skeleton=skeleton, unused=classes.unused)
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


def _merged_things(schemas: Sequence[Schema], names: Sequence[str]) -> frozenset[str]:
    things: set[str] = set()
    stuff: set[str] = set()
    for schema in schemas:
        spellings = respelled(schema.names, names)
        for name in schema.names:
            (things if name in schema.things else stuff).add(spellings.get(name, name))
    both = things & stuff
    if both:
        raise ConfigError(f"{min(both)!r} is a thing in one dataset, and stuff in another.")
    return frozenset(things)


def merged_classes(schemas: Sequence[Schema], names: Sequence[str] = ()) -> Schema:
    """Return the first schema with the classes `names`, and after them those of each schema that have no match yet."""
    merged = tuple(names)
    for schema in schemas:
        merged += tuple(classes_outside(schema.names, merged))
    used = {merged[label] for schema in schemas for label in _used_ids(schema, merged)}
    return replace(schemas[0], names=merged, unused=frozenset(merged) - used)


def _used_ids(schema: Schema, names: Sequence[str]) -> set[int]:
    """Return the ids among `names` of the classes that a source with this schema labels."""
    ids = zip(schema.names, matching_ids(schema.names, names))
    return {label for name, label in ids if label is not None and name not in schema.unused}


def unlabelled_in(schema: Schema, merged: Schema) -> list[int]:
    """Return the ids of the classes that other sources label, and that one with this schema may show and does not."""
    can_hide = schema.task == "semantic" and own_background(schema.names) is not None
    if not schema.names or not (schema.kind.has_boxes or can_hide):  # one with no classes is all background
        return []
    own = (
        _used_ids(schema, merged.names)
        if schema.kind.has_boxes
        else set(matching_ids(schema.names, merged.names))
    )
    ids = [label for label, name in enumerate(merged.names) if label not in own and name not in merged.unused]
    return [label for label in ids if not can_hide or own_background([merged.names[label]]) is None]


def merging_notes(sources: Sequence[tuple[str, Schema]], merged: Schema, complete: bool) -> list[str]:
    """Return a line for each thing that merging took for granted, given what each source is called."""
    return spelling_notes(sources, merged) + ([] if complete else unlabelled_notes(sources, merged))


def spelling_notes(sources: Sequence[tuple[str, Schema]], merged: Schema) -> list[str]:
    """Return a line for each class that is matched with one of another spelling."""
    spellings = [
        f"{name!r} of {title} is taken to be {match!r}."
        for title, schema in dict.fromkeys(sources)
        for name, match in respelled(schema.names, merged.names).items()
    ]
    if len(spellings) > _MOST_SPELLINGS:
        spellings[_MOST_SPELLINGS:] = [
            f"{len(spellings) - _MOST_SPELLINGS:,} more names differ only in spelling."
        ]
    return spellings


def unlabelled_notes(sources: Sequence[tuple[str, Schema]], merged: Schema) -> list[str]:
    """Return a line for each source in which some classes are unlabelled, and what that means."""
    unlabelled = dict.fromkeys((title, tuple(unlabelled_in(schema, merged))) for title, schema in sources)
    listed = [(title, first_few([merged.names[label] for label in ids])) for title, ids in unlabelled if ids]
    lines = [f"Unlabelled in {title}: {names}." for title, names in listed]
    if not lines:
        return []
    meaning = "These are not trained or scored as background there."
    if merged.task == "semantic":
        meaning = "The background may hide these, so it is ignored there."
        if len(lines) == len(unlabelled):
            meaning += " No source is left that teaches it."
    return [*lines, f"{meaning} If they are truly absent, pass complete=True to `merge`."]


def with_classes(index: Index, names: Sequence[str]) -> Index:
    """Return `index` with the classes `names`, among which each of its own is found by name."""
    return relabel(index, np.array(matching_ids(index.schema.names, names), np.int64), names)
