"""Keeping, dropping, renaming and fusing classes, and matching those of two datasets by name."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..structures.columns import Ragged
from ..structures.index import CocoFile, CocoImages, Index, Objects, Schema, trainable
from ..structures.maps import WIDE_IGNORE
from ..structures.unlabelled import unlabelled_classes, with_unlabelled_classes

_DROPPED = -1  # in place of a class's new id

_INVISIBLE = re.compile("[\u034f\u115f\u1160\ufe00-\ufe0f]")  # besides control and format characters
# One at either end may be a sign, as in `A-` and `-1`.
_INNER_SEPARATORS = re.compile(r"(?<=.)[\s_\u2010-\u2015\u2212-]+(?=.)")


def class_ids(classes: Sequence[int | str], names: Sequence[str]) -> list[int]:
    """Return the ids of `classes`, given by id or by name."""
    if isinstance(classes, str):
        classes = [classes]
    ids_of: dict[Hashable, list[int]] = defaultdict(list)  # several classes may share a name
    for class_id, name in enumerate(names):
        ids_of[class_id].append(class_id)
        ids_of[name].append(class_id)
    ids = []
    for wanted in classes:
        key = wanted.item() if hasattr(wanted, "item") else wanted  # a tensor is not hashed by its value
        found = ids_of.get(key) if isinstance(key, Hashable) else None
        if not found:
            listed = ", ".join(map(repr, names[:100]))
            raise ConfigError(f"There is no class {wanted!r}. The classes are: {listed}.")
        ids += found
    return ids


def own_background(names: Sequence[str]) -> int | None:
    """Return the id of a class such as `background` or `_background_`, if there is one."""
    plain = [name.strip("_").lower() for name in names]
    return plain.index("background") if "background" in plain else None


def with_unlabelled(index: Index, ids: Sequence[int], where: NDArray[np.bool_] | None = None) -> Index:
    """Return `index` with some classes unlabelled in all its images, or in those of the (n,) `where` it is true.

    A class map ignores its background there, which may hide them. Other tasks are returned as they are.
    """
    if not len(ids):
        return index
    if index.tiling is not None:
        return index.replace(tiling=replace(index.tiling, whole=with_unlabelled(index.tiling.whole, ids)))
    rows = np.arange(len(index)) if where is None else np.flatnonzero(where)
    if index.schema.kind.has_boxes:
        is_unlabelled = unlabelled_classes(index, np.arange(len(index)))
        is_unlabelled[np.ix_(rows, np.asarray(ids))] = True
        return with_unlabelled_classes(index, is_unlabelled)
    background = own_background(index.schema.names)
    if index.schema.task != "semantic" or index.codecs is None or background is None:
        return index
    new_ids = np.arange(len(index.schema.names))
    new_ids[background] = _DROPPED
    codecs = index.codecs.copy()
    codecs[rows] = _relabelled_codecs(codecs[rows], new_ids, fill=int(index.schema.maps[0].fill))
    return index.replace(codecs=codecs)


def relabel(index: Index, ids: NDArray[np.int64], names: Sequence[str]) -> Index:
    """Give class c the id `ids[c]` among `names`, or drop it where that is -1.

    Dropped pixels become ignore or void, and an image of a dropped class leaves a classification dataset.
    """
    old = index.schema
    if not old.kind.has_labels and old.maps[0].field != "masks":
        raise ConfigError(f"A {old.task} dataset has no classes to choose from.")
    schema = _renamed(old, ids, tuple(names))
    objects = _relabelled_objects(index, ids)
    if index.tiling is not None:
        whole = index.tiling.whole
        outlined = _relabelled_objects(whole.replace(objects=index.tiling.objects), ids)
        tiling = replace(index.tiling, whole=relabel(whole, ids, names), objects=outlined)
        index = index.replace(tiling=tiling)
    if index.unlabelled_classes is not None:
        index = with_unlabelled_classes(index, _relabelled_unlabelled(index, ids, len(names)))
    index = index.replace(objects=objects, schema=schema)
    if index.coco is not None:
        index = index.replace(coco=_relabelled_coco(index, ids))
    if index.codecs is not None:
        codecs = _relabelled_codecs(index.codecs, ids, fill=int(schema.maps[0].fill))
        index = index.replace(codecs=codecs)
    if old.kind.is_whole_image:
        return index.take(objects.counts > 0)
    return index


def _relabelled_objects(index: Index, ids: NDArray[np.int64]) -> Ragged[Objects]:
    kind = index.schema.kind
    objects = index.objects.values
    labels = ids[objects.labels].astype(np.int32)
    is_dropped = labels < 0
    stand_for_pixels = kind.is_segment or (not kind.has_labels and objects.outlines is not None)
    if not stand_for_pixels:
        return index.objects.holding(objects.replace(labels=labels)).filter(~is_dropped)
    # A dropped object stays as an ignored one, since its pixels must be told from those of no object.
    ignored = is_dropped if objects.ignored is None else is_dropped | objects.ignored
    return index.objects.holding(objects.replace(labels=np.maximum(labels, 0), ignored=ignored))


def _relabelled_unlabelled(index: Index, ids: NDArray[np.int64], class_count: int) -> NDArray[np.bool_]:
    """Return (n, classes) which new classes are unlabelled in each image: those of which any part is.

    If a fused class would then be labelled nowhere, its parts are two names for one thing, and either labels it.
    """
    before = unlabelled_classes(index, np.arange(len(index)))
    after = np.zeros((len(index), class_count), bool)
    for label in np.unique(ids[before.any(axis=0) & (ids >= 0)]).tolist():
        parts = before[:, ids == label]
        lacks_any = parts.any(axis=1)
        after[:, label] = parts.all(axis=1) if lacks_any.all() else lacks_any
    return after


def _relabelled_coco(index: Index, ids: NDArray[np.int64]) -> CocoImages:
    """Return `index.coco` with the new classes of its categories, and of the objects that were left out."""
    assert index.coco is not None
    files = index.coco.files.copy()
    for file, samples in index.coco_files().items():
        files[samples] = _relabelled_file(file, ids)
    left_out = _relabelled_objects(index.replace(objects=index.coco.left_out), ids)
    return index.coco.replace(files=files, left_out=left_out)


def _relabelled_file(file: CocoFile, ids: NDArray[np.int64]) -> CocoFile:
    categories = []
    for category in file.categories:
        label = _DROPPED if category.label == _DROPPED else int(ids[category.label])
        categories.append(category._replace(label=label))
    return replace(file, categories=tuple(categories))


def _relabelled_codecs(codecs: NDArray[np.object_], ids: NDArray[np.int64], fill: int) -> NDArray[np.object_]:
    """Return the (n,) codec of each sample. Samples that shared a codec still share one."""
    distinct = {id(codec): codec for codec in codecs}
    relabelled = {key: codec.relabel(ids, fill) for key, codec in distinct.items()}
    return np.array([relabelled[id(codec)] for codec in codecs], object)


def _renamed(schema: Schema, ids: NDArray[np.int64], names: tuple[str, ...]) -> Schema:
    """Return `schema` with the classes `names`, among which its class c has the id `ids[c]`."""
    new_name = {old_name: names[new_id] for old_name, new_id in zip(schema.names, ids) if new_id >= 0}
    things = frozenset(new_name[name] for name in new_name if name in schema.things)
    stuff = frozenset(new_name[name] for name in new_name if name not in schema.things)
    both = things & stuff
    if both:
        raise ConfigError(f"{min(both)!r} would be both a thing and stuff. Fuse only classes of one kind.")
    skeleton = schema.skeleton
    if skeleton is not None:
        by_class = {new_name[name]: points for name, points in skeleton.names_by_class if name in new_name}
        skeleton = replace(skeleton, names_by_class=tuple(by_class.items()))
    maps = schema.maps
    if not schema.kind.has_labels and len(names) > maps[0].fill:
        # The value that marks ignored pixels would now be a class.
        maps = (replace(maps[0], fill=WIDE_IGNORE),)
    used = {new_name[name] for name in new_name if name not in schema.unused}
    unused = (frozenset(new_name.values()) | schema.unused.intersection(names)) - used
    return replace(schema, names=names, things=things, skeleton=skeleton, maps=maps, unused=unused)


def with_unused(index: Index, ids: Sequence[int]) -> Index:
    """Return `index`, noting that the objects of these classes have been taken out of it."""
    unused = index.schema.unused | {index.schema.names[label] for label in ids}
    return index.replace(schema=replace(index.schema, unused=unused))


def select(index: Index, classes: Sequence[int | str] | None, single_cls: bool) -> Index:
    """Apply a dataset's `classes=` and `single_cls=`."""
    if classes is None and not single_cls:
        return index
    names = index.schema.names
    ids = np.zeros(len(names), np.int64) if single_cls else np.arange(len(names))
    if classes is not None:
        unwanted = np.setdiff1d(np.arange(len(names)), class_ids(classes, names))
        ids[unwanted] = _DROPPED
    if single_cls:
        return relabel(index, ids, ("object",))
    selected = with_unused(relabel(index, ids, names), np.flatnonzero(ids == _DROPPED).tolist())
    if index.coco is None or selected.coco is None:
        return selected
    # Only objects are dropped. Each category is still its class, whatever that is renamed to later.
    return selected.replace(coco=selected.coco.replace(files=index.coco.files))


def remap(
    index: Index,
    keep: Sequence[int | str] | None,
    drop: Sequence[int | str],
    rename: Mapping[str, str],
    order: Sequence[str] | None,
    drop_emptied: bool,
) -> Index:
    """Keep, drop and rename classes, and number what is left from 0. See `Dataset.remap`."""
    old_names = index.schema.names
    class_ids(list(rename), old_names)  # raises for a class that does not exist
    dropped = set(class_ids(drop, old_names))
    kept = range(len(old_names)) if keep is None else class_ids(keep, old_names)
    new_name_of = {}  # by old id
    for old_id in kept:
        if old_id not in dropped:
            old_name = old_names[old_id]
            new_name_of[old_id] = rename.get(old_name, old_name)

    names = list(dict.fromkeys(new_name_of.values() if order is None else order))
    id_of = {name: new_id for new_id, name in enumerate(names)}
    ids = np.full(len(old_names), _DROPPED, np.int64)
    for old_id, name in new_name_of.items():
        if name not in id_of:
            raise ConfigError(f"The class {name!r} is not in `order`. Add it, or drop it.")
        ids[old_id] = id_of[name]
    if not names:
        raise ConfigError("No class would be left.")

    result = relabel(index, ids, names)
    if not drop_emptied or index.schema.kind.is_whole_image:
        return result
    if not index.schema.kind.has_labels:
        raise ConfigError(f'empty="drop" needs objects, and a {index.schema.task} dataset has none.')
    return result.take(_has_objects(result) | ~_has_objects(index))


def _has_objects(index: Index) -> NDArray[np.bool_]:
    """Return which of the (n,) samples have a training object; for a tile, anywhere in its image."""
    if index.tiling is not None:
        return _has_objects(index.tiling.whole)[index.whole_rows]
    return trainable(index.objects).counts > 0


def plain_spelling(name: str) -> str:
    """Return a name in one Unicode form and in lower case, without separators and invisible characters."""
    name = unicodedata.normalize("NFKD", name).casefold()
    name = "".join(letter for letter in name if unicodedata.category(letter) not in ("Cc", "Cf"))
    name = _INVISIBLE.sub("", name).strip()
    return _INNER_SEPARATORS.sub(_kept_between_digits, name)


def _kept_between_digits(separators: re.Match[str]) -> str:
    """Return what stands for some separators: nothing, unless that would make `1-12` and `11-2` one."""
    neighbours = separators.string[separators.start() - 1] + separators.string[separators.end()]
    return " " if neighbours.isdigit() else ""


def matching_ids(own: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the id among `names` of each of a dataset's `own` classes, or None if it has no match.

    The very name comes first, and then one that is only spelled otherwise. No two classes get one id.
    """
    ids: list[int | None] = [None] * len(own)
    spellings: list[Callable[[str], str]] = [str, plain_spelling]
    for spelled in spellings:
        if None not in ids:
            break
        taken = set(ids)
        free: defaultdict[str, deque[int]] = defaultdict(deque)
        for class_id, name in enumerate(names):
            if class_id not in taken:
                free[spelled(name)].append(class_id)
        for own_id, name in enumerate(own):
            if ids[own_id] is None and free[spelled(name)]:
                ids[own_id] = free[spelled(name)].popleft()
    return ids


def classes_outside(own: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return those of a dataset's `own` classes that have no match among `names`."""
    return [name for name, class_id in zip(own, matching_ids(own, names)) if class_id is None]


def respelled(own: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the name among `names` of each of a dataset's `own` classes that is spelled otherwise there."""
    matches = [(name, names[at]) for name, at in zip(own, matching_ids(own, names)) if at is not None]
    return {name: match for name, match in matches if name != match}
