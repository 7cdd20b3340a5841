"""The keys of a description that mark unlabelled regions, and the file in which written datasets keep theirs."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..config import Config
from ..config.description import SPLITS
from ..errors import ConfigError, Problem
from ..index_ops.classes import class_ids, select, with_unlabelled, with_unused
from ..io.locations import relative, with_slashes
from ..io.text import read_text
from ..structures.columns import Ragged, to_offsets
from ..structures.index import Index
from ..structures.unlabelled import (
    as_unlabelled,
    unlabelled_classes,
    unlabelled_shapes,
    with_unlabelled_classes,
    with_unlabelled_shapes,
)
from .finding.label_files import of_other_splits
from .records.measuring import with_sizes
from .writing import REGIONS_FILE, Sink

_KEYS = ("ignore_classes", "unlabelled", "unlabelled_regions")
_VERSION = 1
_FARTHEST = 2  # image sizes; a polygon may overhang, but not by so much as one in pixels does
Classes = int | str | list[int | str]  # as a YAML may give one or several


class _Regions(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What is unlabelled in one image."""

    classes: list[int] = []  # in all of it
    polygons: list[list[tuple[float, float]]] = []  # in fractions of it; no class is labelled in them


class _RegionsFile(Struct):
    version: int
    splits: dict[str, dict[str, _Regions]]  # by the image's file name


def with_described_regions(config: Config, split: str, index: Index, read: Callable[[str], Index]) -> Index:
    """Return `index` with the regions that `config` gives it. `read` reads any other of its splits."""
    given = [key for key in _KEYS if key in config.keys]
    if not given or not index.schema.names:
        return index
    if index.schema.kind.is_whole_image:
        raise ConfigError(
            f"{config.source}: `{given[0]}` does not apply to classes of whole images. Remove it."
        )
    if "unlabelled_regions" in given and index.schema.kind.has_boxes:
        index = _with_stored_regions(config, split, index)
    for pattern, classes in config.get("unlabelled", dict[str, Classes], {}).items():
        ids = _ids(config, "unlabelled", classes, index)
        is_matched = _matches(config, pattern, index)
        if not is_matched.any():
            _check_matches_elsewhere(config, split, pattern, read)
        index = with_unlabelled(index, ids, is_matched)
    ignored = ignored_ids(config, index)
    return with_classes_ignored(index, ignored) if ignored else index


def ignored_ids(config: Config, index: Index) -> list[int]:
    """Return the classes whose shapes are regions."""
    return _ids(config, "ignore_classes", config.get("ignore_classes", Classes, []), index)


def _ids(config: Config, key: str, classes: Classes, index: Index) -> list[int]:
    names = index.schema.names
    listed = classes if isinstance(classes, list) else [classes]
    wanted = [int(each) if str(each).isdecimal() and each not in names else each for each in listed]
    try:
        return class_ids(wanted, names)
    except ConfigError as error:
        raise ConfigError(f"{config.source}: `{key}`: {error}") from None


def with_classes_ignored(index: Index, ids: list[int]) -> Index:
    """Turn the objects of some classes into regions, or their pixels into ignored ones. No id changes."""
    if not index.schema.kind.has_boxes:
        kept = [label for label in range(len(index.schema.names)) if label not in ids]
        return select(index, kept, single_cls=False)
    index = with_sizes(index)
    if index.coco is not None:
        left_out = index.coco.left_out
        index = index.replace(
            coco=index.coco.replace(left_out=left_out.filter(~np.isin(left_out.values.labels, ids)))
        )
    return with_unused(as_unlabelled(index, np.isin(index.objects.values.labels, ids)), ids)


def _matches(config: Config, pattern: str, index: Index) -> NDArray[np.bool_]:
    """Return which (n,) images have `pattern` as whole names anywhere in their path below the dataset's root."""
    written = pattern.replace("\\", "/")
    is_absolute = os.path.isabs(written)
    names = [name for name in written.split("/") if name not in ("", ".", "..")] or ["*"]
    parts = [re.escape(name).replace(r"\*\*", ".*").replace(r"\*", "[^/]*") for name in names]
    expression = re.compile(f"(^|/){'/'.join(parts)}(/|$)", re.IGNORECASE)
    paths = (name if is_absolute else relative(name, config.root) for name in index.images.names)
    return np.array([bool(expression.search(with_slashes(path))) for path in paths], bool)


def _check_matches_elsewhere(config: Config, split: str, pattern: str, read: Callable[[str], Index]) -> None:
    """Raise if no split has an image that fits `pattern`. Only opening the first split pays for reading the others."""
    if config.own_split(split) != next(iter(config.splits)):
        return
    if not any(_matches(config, pattern, other).any() for other in of_other_splits(config, split, read)):
        raise ConfigError(
            f"{config.source}: `unlabelled` has {pattern!r}, which fits no image. Give a folder, as in `cars` or "
            "`images/train/cars`, or a pattern, as in `cam1_*`."
        )


def _with_stored_regions(config: Config, split: str, index: Index) -> Index:
    path = config.locate(config.get("unlabelled_regions", str))
    regions_of = _read_file(path, config).splits.get(config.own_split(split), {})
    row_of = {os.path.basename(name): row for row, name in enumerate(index.images.names)}
    is_unlabelled = unlabelled_classes(index, np.arange(len(index)))
    polygons = []
    owners = []
    problems = list(index.problems)
    for name, regions in regions_of.items():
        if not all(0 <= label < len(index.schema.names) for label in regions.classes):
            raise ConfigError(
                f"{path}: {name} has the classes {regions.classes}, and `names` lacks one of them."
            )
        if any(len(polygon) < 3 or np.abs(polygon).max() > _FARTHEST for polygon in regions.polygons):
            raise ConfigError(
                f"{path}: each polygon of {name} needs 3 or more points, in fractions of the image."
            )
        if name not in row_of:
            cause = f"has regions of {name}, which is not in `{split}`"
            problems.append(Problem(str(path), None, cause, "files.orphan_label"))
            continue
        is_unlabelled[row_of[name], regions.classes] = True
        polygons += regions.polygons
        owners += [row_of[name]] * len(regions.polygons)
    points = np.array([point for polygon in polygons for point in polygon], np.float32)
    shapes = Ragged(points, to_offsets([len(polygon) for polygon in polygons]))
    index = with_unlabelled_shapes(index, shapes, np.array(owners, np.int64))
    return with_unlabelled_classes(index, is_unlabelled).replace(problems=tuple(problems))


def _read_file(path: str, config: Config) -> _RegionsFile:
    if not config.store.is_file(path):
        raise ConfigError(f"{config.source}: `unlabelled_regions` names {path}, which is missing.")
    try:
        file = msgspec.json.decode(read_text(path, store=config.store), type=_RegionsFile)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} cannot be read: {error}.") from None
    if file.version != _VERSION:
        raise ConfigError(f"{path}: `version` is {file.version}, and this release reads {_VERSION}.")
    if unknown := sorted(set(file.splits) - set(SPLITS)):
        raise ConfigError(
            f"{path} has regions of `{unknown[0]}`, which is no split. The splits are train, val and test."
        )
    return file


def write_regions(
    sink: Sink, indexes: Mapping[str, Index], names: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """Write any regions but crowds, given the file `names` of each split's images, and return the YAML's keys."""
    splits = {split: _regions_by_name(index, names[split]) for split, index in indexes.items()}
    if not any(splits.values()):
        return {}
    sink.save(REGIONS_FILE, msgspec.json.encode(_RegionsFile(_VERSION, splits)))
    has_shapes = any(regions.polygons for own in splits.values() for regions in own.values())
    ignored = {"ignore_classes": sorted(sink.schema.unused)} if has_shapes and sink.schema.unused else {}
    return {"unlabelled_regions": REGIONS_FILE} | ignored


def _regions_by_name(index: Index, names: Sequence[str]) -> dict[str, _Regions]:
    if not index.has_unlabelled:
        return {}
    rows = np.arange(len(index))
    is_unlabelled = unlabelled_classes(index, rows)
    shapes = unlabelled_shapes(index, rows)
    found = {}
    for row in np.flatnonzero(is_unlabelled.any(axis=1) | (shapes.counts > 0)).tolist():
        own = shapes[row]
        polygons = [own[at].astype(np.float64).round(7).tolist() for at in range(len(own))]
        found[names[row]] = _Regions(np.flatnonzero(is_unlabelled[row]).tolist(), polygons)
    return found
