"""Keeping, dropping, renaming and fusing classes."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..config import numbered_names
from ..errors import ConfigError
from ..structures.columns import concat
from ..structures.index import Index, Schema, trainable
from ..structures.maps import WIDE_IGNORE


def class_ids(classes: Sequence[int | str], names: Sequence[str]) -> list[int]:
    """Return the ids of `classes`, given by id or by name."""
    ids = []
    for wanted in [classes] if isinstance(classes, str) else classes:
        found = [i for i, name in enumerate(names) if wanted in (i, name)]
        if not found:
            raise ConfigError(f"There is no class {wanted!r}. The classes are: {', '.join(names[:100])}.")
        ids += found
    return ids


def relabel(index: Index, ids: np.ndarray, names: Sequence[str]) -> Index:
    """Give class c the id `ids[c]` among `names`, or drop it where that is -1.

    Dropped pixels become ignore or void, and an image of a dropped class leaves a classification dataset.
    """
    old = index.schema
    if not old.kind.has_labels and old.maps[0].field != "masks":
        raise ConfigError(f"A {old.task} dataset has no classes to choose from.")
    schema = _renamed(old, ids, tuple(names))
    objects = index.objects.values
    labels = ids[objects.labels].astype(np.int32)
    if old.kind.is_segment or (not old.kind.has_labels and objects.outlines is not None):
        # These objects stand for pixels, which must be told from those of no object.
        ignored = (labels < 0) | (False if objects.ignored is None else objects.ignored)
        changed = index.objects.holding(objects.replace(labels=np.maximum(labels, 0), ignored=ignored))
    else:
        changed = index.objects.holding(objects.replace(labels=labels)).filter(labels >= 0)
    index = index.replace(objects=changed, schema=schema)
    if index.codecs is not None:
        distinct = {id(codec): codec for codec in index.codecs}
        by_identity = {key: codec.relabel(ids, int(schema.maps[0].fill)) for key, codec in distinct.items()}
        index = index.replace(codecs=np.array([by_identity[id(codec)] for codec in index.codecs], object))
    return index.take(changed.counts > 0) if old.kind.is_whole_image else index


def _renamed(schema: Schema, ids: np.ndarray, names: tuple[str, ...]) -> Schema:
    new_name = {old: names[new] for old, new in zip(schema.names, ids) if new >= 0}
    things = frozenset(new_name[name] for name in schema.things if name in new_name)
    if fused := things & {new for old, new in new_name.items() if old not in schema.things}:
        raise ConfigError(f"{min(fused)!r} would be both a thing and stuff. Fuse only classes of one kind.")
    skeleton = schema.skeleton
    if skeleton is not None:
        by_class = {new_name[name]: points for name, points in skeleton.names_by_class if name in new_name}
        skeleton = replace(skeleton, names_by_class=tuple(by_class.items()))
    maps = schema.maps
    if not schema.kind.has_labels and len(names) > maps[0].fill:
        maps = (replace(maps[0], fill=WIDE_IGNORE),)
    return replace(schema, names=names, things=things, skeleton=skeleton, maps=maps)


def select(index: Index, classes: Sequence[int | str] | None, single_cls: bool) -> Index:
    """Apply a dataset's `classes=` and `single_cls=`."""
    if classes is None and not single_cls:
        return index
    names = index.schema.names
    ids = np.zeros(len(names), np.int64) if single_cls else np.arange(len(names))
    if classes is not None:
        ids[np.setdiff1d(np.arange(len(names)), class_ids(classes, names))] = -1
    return relabel(index, ids, ("object",) if single_cls else names)


def remap(
    index: Index,
    keep: Sequence[int | str] | None,
    drop: Sequence[int | str],
    rename: Mapping[str, str],
    order: Sequence[str] | None,
    drop_emptied: bool,
) -> Index:
    """Keep, drop and rename classes, and number what is left from 0. See `Dataset.remap`."""
    old = index.schema.names
    class_ids(list(rename), old)
    dropped = set(class_ids(drop, old))
    kept = [i for i in (range(len(old)) if keep is None else class_ids(keep, old)) if i not in dropped]
    renamed = {i: rename.get(old[i], old[i]) for i in kept}
    names = list(dict.fromkeys(renamed.values() if order is None else order))
    number = {name: at for at, name in enumerate(names)}
    if missing := [name for name in renamed.values() if name not in number]:
        raise ConfigError(f"The class {missing[0]!r} is not in `order`. Add it, or drop it.")
    if not names:
        raise ConfigError("No class would be left.")
    result = relabel(
        index, np.array([number[renamed[i]] if i in renamed else -1 for i in range(len(old))]), names
    )
    if not drop_emptied or index.schema.kind.is_whole_image:
        return result
    if not index.schema.kind.has_labels:
        raise ConfigError(f'empty="drop" needs objects, and a {index.schema.task} dataset has none.')
    return result.take((trainable(result.objects).counts > 0) | (trainable(index.objects).counts == 0))


def _numbered(names: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name with its count so far, which keeps two classes of one name apart."""
    seen = Counter[str]()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys


def merge_indexes(indexes: Sequence[Index]) -> Index:
    """Join indexes of one task. Classes are matched by name, in the order in which they first appear."""
    first = indexes[0].schema
    skeleton = next(
        (i.schema.skeleton for i in indexes if i.schema.skeleton and i.schema.skeleton.flip_idx),
        first.skeleton,
    )
    for schema in (index.schema for index in indexes):
        if schema.task != first.task or [kind.scale for kind in schema.maps] != [
            kind.scale for kind in first.maps
        ]:
            raise ConfigError(
                f"Only datasets of one task and scale can be merged, not {first.task} and {schema.task}."
            )
        if skeleton and (own := schema.skeleton):
            pairs = (
                (own.count, skeleton.count),
                (own.flip_idx, skeleton.flip_idx),
                (own.names, skeleton.names),
            )
            if any(a and b and a != b for a, b in pairs):
                raise ConfigError(
                    "These datasets' keypoints differ in number, names or `flip_idx`, so they cannot be merged."
                )
        if schema.names != first.names and any(
            each.names == numbered_names(len(each.names)) for each in (schema, first)
        ):
            raise ConfigError(
                "Classes are matched by name, and one of these datasets has only numbers. Give it `names`."
            )
    things = frozenset[str]().union(*(index.schema.things for index in indexes))
    if both := things & {name for index in indexes for name in set(index.schema.names) - index.schema.things}:
        raise ConfigError(f"{min(both)!r} is a thing in one dataset, and stuff in another.")
    if any(index.schema.names != first.names for index in indexes):
        classes = [_numbered(index.schema.names) for index in indexes]
        ids = {key: number for number, key in enumerate(dict.fromkeys(itertools.chain(*classes)))}
        names = [name for name, _ in ids]
        indexes = [
            relabel(index, np.array([ids[key] for key in own]), names) for index, own in zip(indexes, classes)
        ]
    problems = tuple(problem for index in indexes for problem in index.problems)
    return concat(indexes).replace(
        schema=replace(indexes[0].schema, things=things, skeleton=skeleton), problems=problems
    )
