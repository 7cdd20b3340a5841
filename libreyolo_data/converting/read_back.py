"""Reopening what was written and comparing it with its source, before it takes its place."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import google_crc32c
import numpy as np

from ..config import Config
from ..config.yaml_file import read_yaml
from ..errors import DataError, DataWarning, list_problems
from ..formats import read_index
from ..io.locations import Location
from ..structures.index import Files, Index
from .comparison import (
    compare_maps,
    compare_masks,
    compare_objects,
    compare_outlines,
    compare_regions,
    refuse,
    refuse_images,
)
from .items import WrittenImage


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings of opening data again, which the user has had from its first opening."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


def config_in(folder: Path) -> Config:
    """Return the description in `folder`, with paths that start there even if the folder is yet to move."""
    path = folder / "data.yaml"
    return Config(Location(path), Location(folder), read_yaml(path))


def reopen(config: Config, split: str, source: Index) -> Index:
    """Read the split that was written from `source`, and raise `LossError` if that fails."""
    if source.schema.kind.has_labels and not len(source.objects.values):
        config = _as_test_split(config, split)
        split = "test"
    try:
        with quietly():
            return read_index(config, split, source.schema.task)
    except DataError as error:
        refuse(str(error))


def _as_test_split(config: Config, split: str) -> Config:
    """Return `config` with `split` as its test split, the only one that opens without objects."""
    keys = dict(config.keys)
    keys["test"] = keys[split]
    if "annotations" in keys:
        keys["annotations"] = keys["annotations"] | {"test": keys["annotations"][split]}
    return replace(config, keys=keys)


def check_copy(source: Index, images: Sequence[WrittenImage], found: Index, has_boxes: bool = True) -> Index:
    """Raise `LossError` unless `found` holds the `images` that were written from `source`, and its labels.

    Return `found` in the order of `source`.

    Args:
        has_boxes: False if the format stores no box beside an outline.
    """
    written_names = [image.name for image in images]
    found_names = [os.path.basename(name) for name in found.images.names]
    if source.schema.kind.is_whole_image and len(set(written_names)) < len(written_names):
        written_names = _with_classes(written_names, source)
        found_names = _with_classes(found_names, found)
    found = _in_order(written_names, found_names, source, found)

    written_checksums = np.array([image.checksum for image in images])
    found_checksums = np.array([google_crc32c.value(data) for data in _contents(found.images)])
    refuse_images(source, found_checksums != written_checksums, "other bytes")

    sizes = np.array([image.size for image in images], np.int64).reshape(-1, 2)
    if found.sizes is not None:
        is_recorded = found.sizes.all(axis=1)
        is_different = (found.sizes != sizes).any(axis=1)
        refuse_images(source, is_recorded & is_different, "another size")

    compare_objects(source, found, sizes, has_boxes)
    compare_masks(source, found, sizes)
    if source.schema.maps:
        compare_maps(source, found, [image.maps_checksum for image in images])
    return found


def _with_classes(names: list[str], index: Index) -> list[str]:
    """Return the file names of a classification split, told apart by the class of each."""
    return [f"{label}/{name}" for label, name in zip(index.objects.values.labels.tolist(), names)]


def _contents(files: Files) -> Iterator[bytes]:
    """Yield the bytes of each image. A file that holds many is opened once."""
    paths = list(files.paths)
    spans = [(0, 0)] * len(files) if files.spans is None else files.spans.tolist()
    for path, rows in itertools.groupby(range(len(files)), key=lambda row: paths[row]):
        with files.store.open(path) as file:
            for row in rows:
                offset, length = spans[row]
                file.seek(offset)
                yield file.read(length) if length else file.read()


def check_selection(source: Index, found: Index) -> None:
    """Raise `LossError` unless `found` names the very images of `source`, with the same labels."""
    found = _in_order(list(source.images.names), list(found.images.names), source, found)
    compare_objects(source, found, sizes=None, has_boxes=True)
    compare_outlines(source, found)
    compare_regions(source, found)
    if source.pixel_ranges is not None and found.pixel_ranges is not None:
        is_given = source.pixel_ranges[:, 2] == 0
        is_different = (source.pixel_ranges != found.pixel_ranges).any(axis=1)
        refuse_images(source, is_given & is_different, "another `pixel_range`")
    if source.maps is not None and (found.maps is None or source.maps.names != found.maps.names):
        refuse("its images have other targets.")


def _in_order(expected: list[str], names: list[str], source: Index, found: Index) -> Index:
    """Return `found`, whose images are called `names`, in the order of `expected`."""
    fatal = [problem for problem in found.problems if problem.fatal]
    if fatal:
        refuse(f"\n{list_problems(fatal, 3)}")
    if names == expected:
        return found
    row_of = {name: row for row, name in enumerate(names)}
    is_missing = np.array([name not in row_of for name in expected], bool)
    refuse_images(source, is_missing, "no counterpart")
    if len(names) != len(expected):
        refuse(f"it has {len(names):,} images, not {len(expected):,}.")
    rows = np.array([row_of[name] for name in expected], np.int64)
    return found.take(rows)
