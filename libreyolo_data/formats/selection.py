"""Splits that are lists of samples from other datasets. `split` writes these where image lists would not do."""

import warnings
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from ..config import Config
from ..curate.classes import merge_indexes
from ..errors import ConfigError, DataWarning, Problem
from ..index import Index
from ..text import read_lines
from .settle import settle


class Part(Struct):
    """Some splits of one source."""

    source: str
    splits: list[str]


def read(
    config: Config, split: str, describe: Callable[[str], Config], read_split: Callable[[Config, str], Index]
) -> Index:
    """Merge the `sources`, and return the samples that the split's lists name."""
    parts = []
    for part in config.get("sources", list[Part]):
        source = describe(str(config.locate(part.source)))
        if "sources" in source.keys:
            raise ConfigError(
                f"{config.source}: {part.source} has `sources` too. Name the datasets themselves."
            )
        with warnings.catch_warnings(
            action="ignore", category=DataWarning
        ):  # raised below, for what is listed
            parts += [settle(read_split(source, name), "skip", part.source) for name in part.splits]
    whole = merge_indexes(parts)
    if config.names not in (None, whole.schema.names):
        raise ConfigError(
            f"{config.source}: the classes of its sources are no longer its `names`. Split them again."
        )
    row_of = {name: row for row, name in enumerate(whole.images.names)}
    listed = [(path, number, name) for path in config.entries(split) for number, name in read_lines(path)]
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
