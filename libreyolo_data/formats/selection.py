"""Splits that are lists of samples from other datasets. `split` writes these where image lists would not do.

In version 1, which has no `version` key, a line is a sample's full name. In version 2 it is a JSON string, and
may be relative to the list. The quotes keep other tools from taking it for an image with text labels of its own.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ..config import Config
from ..curate.classes import merge_indexes, remap
from ..curate.repeats import join_repeats
from ..errors import ConfigError, DataWarning, Problem
from ..io.text import read_lines
from ..structures.index import Index
from .common.pixel_ranges import with_pixel_ranges
from .common.validation import validate_labels

VERSION = 2


class Part(Struct):
    """Some splits of one source."""

    source: str
    splits: list[str]


def format_line(name: str) -> str:
    """Return the line of a list that names one sample."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _listed(path: Path, version: int) -> Iterator[tuple[int, str]]:
    """Yield the number of each line of a list, and the full name of its sample."""
    for number, line in read_lines(path):
        if version == 1:
            yield number, line
            continue
        try:
            yield number, os.path.normpath(os.path.join(path.parent, json.loads(line)))
        except (ValueError, TypeError):
            raise ConfigError(f'{path}:{number}: expected a path in double quotes, as in "a.jpg".') from None


def _past_links(config: Config) -> Config:
    """Return `config` rooted where its relative paths start, which a link to its folder may hide."""
    if all(config.locate(part.source).exists() for part in config.get("sources", list[Part], [])):
        return config
    return replace(config, root=config.root.resolve())


def parts_of(config: Config) -> list[Part]:
    """Return the `sources` of `config`, if any, with their full paths."""
    config = _past_links(config)
    parts = config.get("sources", list[Part], [])
    return [Part(str(config.locate(part.source)), part.splits) for part in parts]


def read(
    config: Config, split: str, describe: Callable[[str], Config], read_split: Callable[[Config, str], Index]
) -> Index:
    """Merge the `sources`, and return the samples that the split's lists name."""
    version = config.get("version", int, 1)
    if not 1 <= version <= VERSION:
        raise ConfigError(f"{config.source}: `version` is {version}, and this release reads 1 to {VERSION}.")
    config = _past_links(config)
    parts = []
    for part in parts_of(config):
        source = describe(part.source)
        if "sources" in source.keys:
            raise ConfigError(
                f"{config.source}: {part.source} has `sources` too. Name the datasets themselves."
            )
        for name in part.splits:
            # Problems are raised below, for the samples that are listed.
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                index = validate_labels(read_split(source, name), "skip", part.source)
            parts.append(with_pixel_ranges(index, config if "pixel_range" in config.keys else source))
    whole = join_repeats(merge_indexes(parts))
    if config.names and config.names != whole.schema.names:
        if set(config.names) != set(whole.schema.names):
            raise ConfigError(
                f"{config.source}: the classes of its sources are no longer its `names`. Split them again."
            )
        whole = remap(whole, None, (), {}, config.names, False)
    row_of = {name: row for row, name in enumerate(whole.images.names)}
    listed = [
        (path, number, name) for path in config.entries(split) for number, name in _listed(path, version)
    ]
    names = {name for *_, name in listed}
    problems = [problem for problem in whole.problems if problem.image in names]
    known = row_of.keys() | {problem.image for problem in problems}
    problems += [
        Problem(str(path), number, f"{name} is in none of the sources", "files.missing_image", True, name)
        for path, number, name in listed
        if name not in known
    ]
    rows = np.array([row_of[name] for *_, name in listed if name in row_of], np.int64)
    return whole.take(rows).replace(problems=tuple(problems))
