"""Opening what is new for a dataset, under that dataset's task."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...config import Config, find_source, is_yaml, numbered_names, splits_by_name
from ...config.yaml_file import KEYS_OF_MAPS
from ...converting.convert import first_schema
from ...converting.sources import OpenSource, ReadOptions, has_own_mask
from ...errors import ConfigError, DataError, LabelError, Problem
from ...formats import Source, format_name, format_of, prepare
from ...formats.accounting.label_signs import RUN_FOLDERS, TEXT_EXTENSIONS, holds_labels, is_note
from ...formats.describing import StorageOptions, describe_in
from ...formats.finding.label_files import with_names_file
from ...formats.voc.reader import CLASSES as PASCAL_CLASSES
from ...formats.writing import channel_keys
from ...index_ops.classes import relabel, remap
from ...index_ops.merging import merged_classes
from ...io.file_names import may_be_image
from ...io.listing import Listing
from ...io.locations import Location, folder_of, is_within, join, relative
from ...io.paths import BESIDE
from ...io.routing import is_archive_name, store_for
from ...io.stores import ByteStore
from ...structures.columns import concat
from ...structures.index import Files, Index, Objects, Schema
from ..change_log import Cleaning
from ..clean import open_for_mending, record_omissions
from .labels_alone import LentImages, has_own_images

_ABOUT_LENT_IMAGES = ("files.unused_images", "files.moved")
_OTHER_SIZE = "labels.size_mismatch"


class _Known(NamedTuple):
    """How the dataset is read."""

    schema: Schema  # with the classes that earlier sources add
    keys: Mapping[str, Any]


def open_newer(
    source: Source,
    earlier: list[OpenSource],
    options: ReadOptions,
    format: str | None,
    allow_scripts: bool,
    storage_options: StorageOptions,
    ledger: Cleaning,
) -> OpenSource:
    """Open a source for updating the first of the `earlier` ones. If it has no images, it gets theirs, by name."""
    old = next(iter(earlier[0].indexes.values()))
    images = concat([index.images for each in earlier for index in each.indexes.values()])
    store = store_for(storage_options)
    path = find_source(source, store) if isinstance(source, str | os.PathLike) else None
    options = replace(options, on_error="skip")  # all faults are listed together later
    known = _Known(
        merged_classes([first_schema(each.indexes) for each in earlier]), earlier[0].configs[0].keys
    )
    own = Cleaning()
    try:
        try:
            config = prepare(source, None, allow_scripts, format, storage_options)
        except ConfigError:
            if not old.schema.kind.is_whole_image or (described := _class_folders(source, store)) is None:
                raise
            config = described
        opened = _opened(config, known, str(config.source), options, own)
        is_alone = path is not None and _found_only(images, opened, path, store)
    except DataError:
        if path is not None and path.name == "masks":
            raise ConfigError(
                f"{path} holds masks without images. Pass the folder that it lies in."
            ) from None
        if path is None or has_own_images(path, store):
            raise
        is_alone = True
    if path is not None and is_alone:
        own = Cleaning()
        opened = _open_labels_alone(path, LentImages(store, path, images), known, options, format, own)
    else:
        record_omissions(config, opened.indexes, True, own)
        _account_for_absent_splits(config, opened, config.store, own)
    ledger.changes += own.changes
    ledger.left += own.left
    ledger.notes += own.notes
    indexes = _with_own_classes(opened.indexes, old.schema.names)
    return replace(
        opened,
        indexes={name: _shaped_like(old.objects.values, each, opened) for name, each in indexes.items()},
    )


def _class_folders(source: Source, store: ByteStore) -> Config | None:
    """Describe a folder of classes that has too few to be recognised as one, with or without split folders."""
    if not isinstance(source, str | os.PathLike) or not store.is_folder(path := find_source(source, store)):
        return None
    listing = Listing(store)
    inner = listing.folders(path)
    while len(inner) == 1 and not splits_by_name(inner) and not listing.image_names(path / inner[0]):
        path /= inner[0]  # it only wraps the others
        inner = listing.folders(path)
    if not inner:
        raise ConfigError(
            f"{path} holds no folder of a class. If it is one, pass the folder that it lies in."
        )
    splits = splits_by_name(listing.folders(path)) or {"train": ["."]}
    return Config(path, path, {"format": "folders", **splits}, listing)


def _opened(config: Config, known: _Known, title: str, options: ReadOptions, ledger: Cleaning) -> OpenSource:
    """Open a source, which is read as the dataset is wherever it says nothing of its own."""
    schema = known.schema
    keys = dict(config.keys)
    if schema.task == "semantic" and format_name(config) == "instance_masks":
        del keys["format"]
    if schema.maps and not is_yaml(config.source) and not keys.get("names"):
        if "mapped_with" in known.keys:
            raise ConfigError(
                f"{title} does not say what its values mean. The dataset's first targets were read with "
                f"{known.keys['mapped_with']}, and this version's own are not. Give the source a YAML with `names`, "
                "and with those keys if it is drawn as the first targets were."
            )
        keys = {key: known.keys[key] for key in KEYS_OF_MAPS if key in known.keys} | keys
    has_text_rows = format_of(config).has_text_rows and not schema.kind.is_whole_image
    has_only_ids = (has_text_rows or schema.task == "semantic") and format_name(config) != "voc"
    if has_only_ids and schema.names and not keys.get("names") and "sources" not in keys:
        keys |= {"names": list(schema.names), "nc": len(schema.names)}
        if schema.names != numbered_names(len(schema.names)):
            ledger.notes.append(f"{title} has no class names, so its ids are taken to be the dataset's.")
    if schema.skeleton and has_text_rows:
        keys.setdefault("kpt_shape", [schema.skeleton.count, 3])
    config = replace(config, keys=channel_keys(schema) | keys, may_lack_objects=True)
    return open_for_mending(config, schema.task, options, ledger)


def _with_own_classes(indexes: dict[str, Index], names: tuple[str, ...]) -> dict[str, Index]:
    """Return the splits without the classes that only a reader or a tool put there: Pascal's, or Roboflow's first."""
    schema = first_schema(indexes)
    used = {label for index in indexes.values() for label in index.objects.values.labels.tolist()}
    has_placeholder = any(
        each.kind == "coco.placeholder" for index in indexes.values() for each in index.problems
    )
    doubtful = range(len(schema.names)) if schema.names == PASCAL_CLASSES else [0] * has_placeholder
    dropped = [label for label in doubtful if label not in used]
    if not dropped or not schema.kind.has_boxes:
        return indexes
    if len(dropped) == len(schema.names):  # files with no objects say that there are none of any class
        return {name: relabel(index, np.full(len(dropped), -1), names) for name, index in indexes.items()}
    return {
        name: remap(index, None, dropped, {}, None, False).replace(
            problems=tuple(each for each in index.problems if each.kind != "coco.placeholder")
        )
        for name, index in indexes.items()
    }


def _found_only(images: Files, opened: OpenSource, path: Location, store: ByteStore) -> bool:
    """Whether a label file has been given some of the dataset's `images`, which may be mere namesakes."""
    found = {name for index in opened.indexes.values() for name in index.images.names}
    return store.is_file(path) and not is_yaml(path) and found <= set(images.names)


def _open_labels_alone(
    path: Location,
    lent: LentImages,
    known: _Known,
    options: ReadOptions,
    format: str | None,
    ledger: Cleaning,
) -> OpenSource:
    if not lent.label_files and not lent.may_list_images:
        raise ConfigError(
            f"{path} has no images, and no label file that is named for an image of the dataset. A folder that the "
            "dataset has too, such as a camera's, is part of that name."
        )
    config = _described_alone(path, lent, format)
    try:
        opened = _opened(config, known, path, options, ledger)
    except DataError as error:
        lent.refuse_ambiguous([], str(error).replace(";", " ").replace(". ", " ").split())
        raise LabelError(
            f"{path} has no images, so its labels were matched by name to the dataset's. {error}"
        ) from None
    _account_for_absent_splits(config, opened, lent.base, ledger)
    problems = [problem for index in opened.indexes.values() for problem in index.problems]
    used = [name for index in opened.indexes.values() for name in index.images.names]
    lent.refuse_ambiguous(used, [problem.image for problem in problems if problem.fatal and problem.image])

    indexes = {}
    for name, index in opened.indexes.items():
        # With no image to show otherwise, labels that record another size may have been drawn at that size.
        resized = [
            replace(
                each,
                fatal=True,
                cause=f"{each.cause.removesuffix(', which is used')}, so its labels may be for a resized copy",
            )
            for each in index.problems
            if each.kind == _OTHER_SIZE
        ]
        kept = [each for each in index.problems if each.kind not in (*_ABOUT_LENT_IMAGES, _OTHER_SIZE)]
        index = index.take(~np.isin(list(index.images.names), [str(each.image) for each in resized]))
        indexes[name] = index.replace(images=lent.images_at(index.images.paths), problems=(*kept, *resized))
    return OpenSource(indexes, configs=[], origins=[str(path)])


def _described_alone(path: Location, lent: LentImages, format: str | None) -> Config:
    try:
        return describe_in(lent.as_store(), lent.source, format)
    except DataError as error:
        if "known layout" not in str(error):
            raise
    if not lent.label_files:
        raise ConfigError(
            f"{path} has no images, and no label file that is named for an image of the dataset."
        )
    if not all(file.lower().endswith(".txt") for file in lent.label_files):
        raise ConfigError(
            f"{path} has no images. Put its label files in a folder called `annotations`, or masks in `masks`."
        )
    listing = Listing(lent.as_store())
    folders = sorted({folder_of(image) for image in lent.row_of})
    return with_names_file(
        Config(lent.source, lent.source, {"format": "darknet", "train": folders}, listing), BESIDE
    )


def _account_for_absent_splits(
    config: Config, opened: OpenSource, store: ByteStore, ledger: Cleaning
) -> None:
    """Make a split that did not open a fault if the export holds a file that could be its own, and else a note.

    Tools name splits in their YAML for which they export nothing.
    """
    absent = [split for split in config.splits if split not in opened.indexes]
    if not absent:
        return
    failed = [entry for entry in ledger.left if entry.kind == "unread_split"]
    ledger.left = [entry for entry in ledger.left if entry not in failed]
    for path in _unread_files(config, opened, store):
        named = splits_by_name(relative(path, config.root).split("/")).keys()
        if named & absent or (failed and not named and _looks_like_data(path, config.root, store)):
            failed = failed or [Problem(str(config.source), None, f"`{absent[0]}` is left out.")]
            advice = f"{path} is not read. If that is meant, take the split out of the YAML."
            ledger.add("unread_split", [replace(each, cause=f"{each.cause} {advice}") for each in failed])
            return
    ledger.add("note", failed)


def _unread_files(config: Config, opened: OpenSource, store: ByteStore) -> Iterator[str]:
    """Yield the export's pictures, texts and archives that no split has used, but no notes, runs or other datasets."""
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    used = {entry for entry in entries if entry.lower().endswith(".txt")}  # lists, which may be empty
    for index in opened.indexes.values():
        used.update(index.label_files)
        for files in (index.images, index.maps, index.objects.values.mask_files):
            used.update(() if files is None else files.paths)
    paths = sorted(Listing(store).walk(config.root))
    others = {folder_of(path) for path in paths if is_yaml(path)} - {str(config.root)}
    others.update(join(config.root, name) for name in RUN_FOLDERS)
    for path in paths:
        is_data = may_be_image(path) or is_archive_name(path) or path.lower().endswith(TEXT_EXTENSIONS)
        if path in used or not is_data:
            continue
        is_own = not any(is_within(path, other) for other in others)
        if is_own and not is_note(path, store):
            yield path


def _looks_like_data(path: str, root: Location, store: ByteStore) -> bool:
    if may_be_image(path):
        return folder_of(path) != str(root)  # a picture beside the YAML is a preview
    return is_archive_name(path) or holds_labels(path, store)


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
