"""Splits that are lists of samples from other datasets. `split` writes these where image lists would not do.

In version 1, which has no `version` key, a line is a sample's full name. In version 2 it is a JSON string, and
may be relative to the list. The quotes keep other tools from taking it for an image with text labels of its own.
"""

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..config import Config
from ..errors import ConfigError, DataWarning, Problem
from ..index_ops.classes import class_ids, matching_ids, with_unlabelled
from ..index_ops.merging import merge_indexes
from ..index_ops.repeats import join_repeats
from ..io.locations import Location, join, with_slashes
from ..io.text import read_lines
from ..structures.index import Index
from .describing import describe_in
from .labels.validation import validate_labels
from .pixel_ranges import with_pixel_ranges

VERSION = 2
ReadSplit = Callable[[Config, str], Index]


class Part(Struct):
    """Some splits of one source."""

    source: str
    splits: list[str]
    unlabelled: list[str] = []  # the classes of other sources that its images may show


class _Line(NamedTuple):
    """One line of a list."""

    path: Location
    number: int
    sample: str  # its full name, with slashes


def format_line(name: str) -> str:
    """Return the line of a list that names one sample."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


def parts_of(config: Config) -> list[Part]:
    """Return the `sources` of `config`, if any, with their full paths."""
    config = _past_links(config)
    parts = config.get("sources", list[Part], [])
    return [Part(str(config.locate(part.source)), part.splits, part.unlabelled) for part in parts]


def read(config: Config, split: str, read_split: ReadSplit) -> Index:
    """Merge the `sources`, and return the samples that the split's lists name."""
    version = config.get("version", int, 1)
    if not 1 <= version <= VERSION:
        raise ConfigError(f"{config.source}: `version` is {version}, and this release reads 1 to {VERSION}.")
    config = _past_links(config)
    whole = _merged_sources(config, read_split)
    lines = list(_listed_samples(config, split, version))

    listed = {line.sample for line in lines}
    problems = [problem for problem in whole.problems if with_slashes(problem.image or "") in listed]
    with_problems = {with_slashes(problem.image or "") for problem in problems}
    row_of = {with_slashes(name): row for row, name in enumerate(whole.images.names)}
    rows = []
    for path, number, sample in lines:
        if sample in row_of:
            rows.append(row_of[sample])
        elif sample not in with_problems:
            cause = f"{sample} is in none of the sources"
            problems.append(Problem(str(path), number, cause, "files.missing_image", True, sample))
    return whole.take(np.array(rows, np.int64)).replace(problems=tuple(problems))


def _past_links(config: Config) -> Config:
    """Return `config` rooted where its relative paths start, which a link to its folder may hide."""
    store = config.store
    sources = [str(config.locate(part.source)) for part in config.get("sources", list[Part], [])]
    if all(map(store.exists, sources)):
        return config
    return replace(config, root=Location(store.real_path(config.root)))


def _merged_sources(config: Config, read_split: ReadSplit) -> Index:
    """Return all samples of the `sources`, with their classes in the order of `names`."""
    indexes = []
    unlabelled = []
    for part in parts_of(config):
        source = describe_in(config.store, part.source)
        if "sources" in source.keys:
            raise ConfigError(
                f"{config.source}: {part.source} has `sources` too. Name the datasets themselves."
            )
        for split in part.splits:
            # Problems are raised later, and only for the samples that are listed.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DataWarning)
                index = validate_labels(read_split(source, split), "skip", part.source)
            overrides = {key: config.keys[key] for key in ("channels", "pixel_range") if key in config.keys}
            indexes.append(with_pixel_ranges(index, replace(source, keys={**source.keys, **overrides})))
            unlabelled.append(part.unlabelled)
    listed = config.names or ()
    whole = merge_indexes(indexes, complete=True, names=listed)
    used = {class_id for index in indexes for class_id in matching_ids(index.schema.names, listed)}
    if listed and used != set(range(len(listed))):
        raise ConfigError(
            f"{config.source}: the classes of its sources are no longer its `names`. Split them again."
        )
    entries = np.repeat(np.arange(len(indexes)), [len(index) for index in indexes])
    for number, names in enumerate(unlabelled):
        whole = with_unlabelled(whole, class_ids(names, whole.schema.names), entries == number)
    return join_repeats(whole)


def _listed_samples(config: Config, split: str, version: int) -> Iterator[_Line]:
    for path in config.entries(split):
        for number, text in read_lines(path, store=config.store):
            sample = text if version == 1 else _full_name(text, path, number)
            yield _Line(path, number, with_slashes(sample))


def _full_name(text: str, path: Location, number: int) -> str:
    """Return the sample that a line of version 2 names."""
    try:
        return join(path.parent, json.loads(text))
    except (ValueError, TypeError):
        raise ConfigError(f'{path}:{number}: expected a path in double quotes, as in "a.jpg".') from None
