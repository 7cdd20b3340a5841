"""Seeing through torch's `Subset` and `ConcatDataset`. They are known by their attributes, so torch is not imported."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..index_ops.merging import merge_indexes
from ..structures.index import Index


@runtime_checkable
class Opened(Protocol):
    """A dataset of this package."""

    index: Index
    split: str
    source: str


@runtime_checkable
class Subset(Protocol):
    """Some samples of a dataset."""

    dataset: Any
    indices: Sequence[int]


@runtime_checkable
class Concatenation(Protocol):
    """Several datasets, end to end."""

    datasets: list[Any]


AnyDataset = Opened | Subset | Concatenation


class Samples(NamedTuple):
    """What a dataset holds, however it is wrapped."""

    selected: Index
    members: list[Opened]  # the datasets that the samples come from

    @property
    def split(self) -> str:
        """The split of the first member, as with `merge`."""
        return self.members[0].split


def samples_of(dataset: object) -> Samples:
    """Return the samples of a dataset. Members of a `ConcatDataset` have their classes matched by name."""
    if isinstance(dataset, Opened):
        return Samples(dataset.index, [dataset])
    if isinstance(dataset, Subset):
        whole, members = samples_of(dataset.dataset)
        rows = np.arange(len(whole))[np.asarray(dataset.indices, np.int64)]  # an index may be negative
        return Samples(whole.take(rows), members)
    if isinstance(dataset, Concatenation):
        parts = [samples_of(part) for part in dataset.datasets]
        members = [member for part in parts for member in part.members]
        return Samples(merge_indexes([part.selected for part in parts]), members)
    raise TypeError(
        "Expected datasets from lyd.load, lyd.merge or lyd.split, or a Subset or ConcatDataset of them, "
        f"and got a {type(dataset).__name__}."
    )
