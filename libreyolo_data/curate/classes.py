"""Keeping, dropping, renaming and fusing classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import ConfigError
from ..index import Index, Schema
from ..maps import WIDE_IGNORE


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
    if old.shape is None and old.maps[0].field != "masks":
        raise ConfigError(f"A {old.task} dataset has no classes to choose from.")
    schema = _renamed(old, ids, tuple(names))
    objects = index.objects.values
    labels = ids[objects.labels].astype(np.int32)
    if old.shape == "segment" or (old.shape is None and objects.outlines is not None):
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
    return index.take(changed.counts > 0) if old.shape == "whole" else index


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
    if schema.shape is None and len(names) > maps[0].fill:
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
