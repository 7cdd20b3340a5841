"""Opening what is new for a dataset, under that dataset's task."""

import os
from dataclasses import replace

import numpy as np

from ..config import Config, find_source, is_yaml
from ..errors import ConfigError, DataError, LabelError, list_problems
from ..formats import Source, prepare
from ..formats.describing import StorageOptions, describe_in, unwrapped
from ..io.listing import Listing
from ..io.locations import Location
from ..io.routing import is_archive_name, store_for
from ..io.stores import ByteStore
from ..structures.columns import concat
from ..structures.index import Files, Index, Objects
from ..tools.conversion import first_schema
from ..tools.sources import OpenSource, ReadOptions, has_own_mask
from .cleaning import open_for_mending, record_omissions
from .labels_alone import LentImages, has_own_images
from .ledger import Cleaning

_ABOUT_LENT_IMAGES = ("files.unused_images", "files.moved", "files.missing_labels")


def open_newer(
    source: Source,
    dataset: OpenSource,
    options: ReadOptions,
    format: str | None,
    allow_scripts: bool,
    storage_options: StorageOptions,
    ledger: Cleaning,
) -> OpenSource:
    """Open a source for updating `dataset`. If it has no images of its own, it gets the dataset's, by name."""
    task = first_schema(dataset.indexes).task
    images = concat([index.images for index in dataset.indexes.values()])
    store = store_for(storage_options)
    path = find_source(source, store) if isinstance(source, str | os.PathLike) else None
    trial = Cleaning()
    try:
        config = prepare(source, None, allow_scripts, format, storage_options)
        opened = open_for_mending(config, task, replace(options, on_error="skip"), trial)
    except DataError:
        if path is None or has_own_images(path, store):
            raise
        opened = None
    if path is not None and (opened is None or _found_only(images, opened, path, store)):
        opened = _open_labels_alone(path, store, images, task, options, format, ledger)
    else:
        assert opened is not None
        if trial.left and options.on_error == "raise":
            raise ConfigError(f"{config.source} cannot be read whole:\n{list_problems(trial.left)}")
        ledger.left += trial.left
        record_omissions(config, opened.indexes, True, ledger)
    old = next(iter(dataset.indexes.values())).objects.values
    return replace(
        opened, indexes={name: _shaped_like(old, index, opened) for name, index in opened.indexes.items()}
    )


def _found_only(images: Files, opened: OpenSource, path: Location, store: ByteStore) -> bool:
    """Whether a label file has been given some of the dataset's `images`, which may be mere namesakes."""
    found = {name for index in opened.indexes.values() for name in index.images.names}
    return store.is_file(path) and not is_yaml(path) and found <= set(images.names)


def _open_labels_alone(
    path: Location,
    store: ByteStore,
    images: Files,
    task: str,
    options: ReadOptions,
    format: str | None,
    ledger: Cleaning,
) -> OpenSource:
    top = unwrapped(path, Listing(store)) if is_archive_name(path) else path
    lent = LentImages(store, top, images)
    try:
        config: Config = describe_in(lent.as_store(), top, format)
        opened = open_for_mending(
            _with_present_splits(config), task, replace(options, on_error="skip"), ledger
        )
    except DataError as error:
        lent.refuse_ambiguous([], str(error).replace(";", " ").replace(". ", " ").split())
        raise LabelError(
            f"{path} has no images that can be opened, and its labels could not be matched by name to the "
            f"dataset's images either. {error}"
        ) from None
    problems = [problem for index in opened.indexes.values() for problem in index.problems]
    used = [name for index in opened.indexes.values() for name in index.images.names]
    lent.refuse_ambiguous(used, [problem.image for problem in problems if problem.fatal and problem.image])

    indexes = {}
    for name, index in opened.indexes.items():
        rows = np.array([lent.row_of[image] for image in index.images.paths], np.int64)
        kept = [problem for problem in index.problems if problem.kind not in _ABOUT_LENT_IMAGES]
        indexes[name] = index.replace(images=images.take(rows), problems=tuple(kept))
    return OpenSource(indexes, [Config(top, opened.configs[0].root, {}, Listing(store))], [str(path)])


def _with_present_splits(config: Config) -> Config:
    """Return `config` without the splits that a tool names in its YAML, and exports nothing for."""
    absent = [split for split in config.splits if not any(map(config.exists, config.entries(split)))]
    if len(absent) == len(config.splits):
        return config
    return replace(config, keys={key: value for key, value in config.keys.items() if key not in absent})


def _shaped_like(old: Objects, index: Index, opened: OpenSource) -> Index:
    """Return `index` with the columns that say how the dataset's objects were drawn. Raise if masks would be lost."""
    objects = index.objects.values
    if index.schema.task == "segment" and len(objects) and _has_masks(old) and not _has_masks(objects):
        raise ConfigError(
            f"{opened.origins[0]} has only boxes, and the dataset has masks. Export its masks, "
            'or pass task="detect" for a version that has boxes alone.'
        )
    from_polygon = objects.from_polygon
    if old.from_polygon is None:
        from_polygon = None
    elif from_polygon is None:
        from_polygon = np.full(len(objects), objects.outlines is not None)
    return index.replace(objects=index.objects.holding(objects.replace(from_polygon=from_polygon)))


def _has_masks(objects: Objects) -> bool:
    is_mask = has_own_mask(objects) if objects.from_polygon is None else objects.from_polygon
    return bool(is_mask.any())
