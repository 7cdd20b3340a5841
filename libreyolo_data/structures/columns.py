"""Flat NumPy columns: many rows, and no Python object per row.

Forked workers share these pages for good, since reading a row touches no reference count.
"""

import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

T = TypeVar("T")


def to_offsets(counts: Any) -> np.ndarray:
    """Return the (N + 1,) boundaries of N runs with these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `start, start + 1, ...` for `count` steps, for each pair in turn."""
    offsets = to_offsets(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


class Table:
    """A dataclass whose fields are columns, or None where absent. Row i of each is the same thing."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def _columns(self) -> dict[str, Any]:
        kinds = (np.ndarray, Table, Ragged, Strings)
        values = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return {name: value for name, value in values if isinstance(value, kinds)}

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields."""
        return dataclasses.replace(self, **fields)

    def take(self, rows: np.ndarray) -> Self:
        """Return these rows, given as positions or as a mask."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return self.replace(**{name: _take(column, rows) for name, column in self._columns().items()})


@dataclass(frozen=True, eq=False)
class Ragged(Generic[T]):
    """Rows of varying length: row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: T  # an array or a Table
    offsets: np.ndarray  # (N + 1,) int64, from 0

    @classmethod
    def grouped(cls, values: T, owners: np.ndarray, rows: int) -> "Ragged[T]":
        """Group `values` into `rows` rows; `owners` names the row of each and is sorted."""
        return cls(values, to_offsets(np.bincount(owners, minlength=rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> T:
        return _take(self.values, np.arange(self.offsets[row], self.offsets[row + 1]))

    @property
    def counts(self) -> np.ndarray:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The row that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, rows: np.ndarray) -> "Ragged[T]":
        """Return the rows at these positions."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        return Ragged(_take(self.values, ranges(starts, counts)), to_offsets(counts))

    def filter(self, keep: np.ndarray) -> "Ragged[T]":
        """Return the same rows, holding only the values where `keep` is true."""
        return Ragged(_take(self.values, np.flatnonzero(keep)), to_offsets(keep)[self.offsets])

    def holding(self, values: Any) -> "Ragged[Any]":
        """Return the same rows over other values."""
        return Ragged(values, self.offsets)


class Strings(Sequence[str]):
    """A read-only list of strings, packed into one buffer."""

    def __init__(self, items: Iterable[str] = ()) -> None:
        data = io.BytesIO()
        sizes = np.fromiter((data.write(item.encode("utf-8", "surrogateescape")) for item in items), np.int64)
        self._data, self._offsets = data.getvalue(), to_offsets(sizes)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        at = range(len(self))[row]
        if isinstance(at, range):
            return [self[i] for i in at]
        return self._data[self._offsets[at] : self._offsets[at + 1]].decode("utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        for start, end in itertools.pairwise(self._offsets.tolist()):
            yield self._data[start:end].decode("utf-8", "surrogateescape")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Strings | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 10 else f"{self[:3]!r}"[:-1] + f", ... {len(self)} in all]"

    @property
    def filled(self) -> np.ndarray:
        """Where the string is not empty."""
        return self._offsets[1:] > self._offsets[:-1]

    def rows_without_ending(self, endings: tuple[str, ...]) -> np.ndarray:
        """Return the positions of the strings that have none of these lower-case ASCII `endings`, in any case."""
        text = np.frombuffer(self._data, np.uint8)
        rows = np.arange(len(self))
        for ending in endings:
            is_long_enough = self._offsets[rows + 1] - self._offsets[rows] >= len(ending)
            places = self._offsets[rows[is_long_enough] + 1, None] + np.arange(-len(ending), 0)
            tails = np.frombuffer(text[places].tobytes().lower(), f"S{len(ending)}")
            has_it = np.zeros(len(rows), bool)
            has_it[is_long_enough] = tails == ending.encode()
            rows = rows[~has_it]
        return rows

    def take(self, rows: np.ndarray) -> "Strings":
        """Return the strings at these positions."""
        return Strings(map(self.__getitem__, rows.tolist()))


def _take(column: Any, rows: np.ndarray) -> Any:
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)


def _blank(like: Any, rows: int) -> Any:
    """Return a column of `like`'s kind that holds zeros, empty rows or empty strings."""
    if isinstance(like, np.ndarray):
        return np.zeros((rows, *like.shape[1:]), like.dtype)
    if isinstance(like, Ragged):
        return Ragged(_blank(like.values, 0), np.zeros(rows + 1, np.int64))
    if isinstance(like, Strings):
        return Strings([""] * rows)
    return like.replace(**{name: _blank(column, rows) for name, column in like._columns().items()})


def concat(parts: Sequence[T]) -> T:
    """Join columns of one kind end to end. A table column that only some parts have is blank in the rest."""
    items: Sequence[Any] = parts
    joined: Any = items[0]
    if len(items) == 1:
        return joined
    if isinstance(joined, np.ndarray):
        joined = np.concatenate(items)
    elif isinstance(joined, Ragged):
        joined = Ragged(concat([p.values for p in items]), to_offsets(concat([p.counts for p in items])))
    elif isinstance(joined, Strings):
        joined = Strings(itertools.chain(*items))
    else:
        likes = {name: column for part in items for name, column in part._columns().items()}
        columns = {
            name: concat(
                [_blank(like, len(p)) if getattr(p, name) is None else getattr(p, name) for p in items]
            )
            for name, like in likes.items()
        }
        joined = joined.replace(**columns)
    return joined
