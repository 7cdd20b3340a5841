"""Flat NumPy columns: many rows, and no Python object per row.

Forked workers share these pages for good, since reading a row touches no reference count.
"""

import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

T = TypeVar("T")
Rows = NDArray[np.int64]  # positions in a table


def to_offsets(counts: Any) -> NDArray[np.int64]:
    """Return the (N + 1,) boundaries of N runs with these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: NDArray[np.integer], counts: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return `start, start + 1, ...` for `count` steps, for each pair in turn."""
    offsets = to_offsets(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


class Table:
    """A dataclass whose fields are columns, or None where absent. Row i of each is the same thing."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def _columns(self) -> dict[str, Any]:
        """Return the fields that have a value for each row."""
        column_types = (np.ndarray, Table, Ragged, Strings)
        columns = {}
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, column_types):
                columns[name] = value
        return columns

    def __len__(self) -> int:
        first_column = next(iter(vars(self).values()))
        return len(first_column)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields."""
        return dataclasses.replace(self, **fields)

    def take(self, rows: NDArray[Any]) -> Self:
        """Return these rows, given as positions or as a mask."""
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        taken = {name: _take(column, rows) for name, column in self._columns().items()}
        return self.replace(**taken)

    def joined_with(self, others: Sequence[Self]) -> Self:
        """Return the table whose other fields serve the rows of `others` too. `concat` then sets its columns."""
        return self

    def between(self, start: int, end: int) -> Self:
        """Return a copy of consecutive rows. For the few of one image, this is much faster than `take`."""
        fields = {}
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            fields[name] = None if value is None else _between(value, start, end)
        return type(self)(**fields)


@dataclass(frozen=True, eq=False)
class Ragged(Generic[T]):
    """Rows of varying length: row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: T  # an array or a Table
    offsets: NDArray[np.int64]  # (N + 1,), from 0

    @classmethod
    def grouped(cls, values: T, owners: NDArray[np.integer], rows: int) -> "Ragged[T]":
        """Group `values` into `rows` rows; `owners` names the row of each and is sorted."""
        return cls(values, to_offsets(np.bincount(owners, minlength=rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> T:
        return _between(self.values, self.offsets[row], self.offsets[row + 1])

    @property
    def counts(self) -> NDArray[np.int64]:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> NDArray[np.int64]:
        """The row that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, rows: NDArray[np.integer]) -> "Ragged[T]":
        """Return the rows at these positions."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        return Ragged(_take(self.values, ranges(starts, counts)), to_offsets(counts))

    def filter(self, keep: NDArray[np.bool_]) -> "Ragged[T]":
        """Return the same rows, holding only the values where `keep` is true."""
        kept_before = to_offsets(keep)  # how many values are kept before each position
        return Ragged(_take(self.values, np.flatnonzero(keep)), kept_before[self.offsets])

    def holding(self, values: Any) -> "Ragged[Any]":
        """Return the same rows over other values."""
        return Ragged(values, self.offsets)


class Strings(Sequence[str]):
    """A read-only list of strings, packed into one buffer."""

    def __init__(self, items: Iterable[str] = ()) -> None:
        # The items are written as they come, so that no list of them all is ever held.
        buffer = io.BytesIO()
        sizes = (buffer.write(item.encode("utf-8", "surrogateescape")) for item in items)
        self._offsets = to_offsets(np.fromiter(sizes, np.int64))
        self._data = buffer.getvalue()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        at = range(len(self))[row]  # a range resolves negative rows and slices, and checks the bounds
        if isinstance(at, range):
            return [self[i] for i in at]
        offsets = self._offsets
        return self._data[offsets.item(at) : offsets.item(at + 1)].decode("utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        for start, end in itertools.pairwise(self._offsets.tolist()):
            yield self._data[start:end].decode("utf-8", "surrogateescape")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Strings | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        if len(self) <= 10:
            return repr(self[:])
        first = ", ".join(repr(item) for item in self[:3])
        return f"[{first}, ... {len(self)} in all]"

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Where the string is not empty."""
        return self._offsets[1:] > self._offsets[:-1]

    def rows_without_ending(self, endings: tuple[str, ...]) -> NDArray[np.int64]:
        """Return the positions of the strings that have none of these lower-case ASCII `endings`, in any case."""
        text = np.frombuffer(self._data, np.uint8)
        rows = np.arange(len(self))
        for ending in endings:
            is_long_enough = self._offsets[rows + 1] - self._offsets[rows] >= len(ending)
            places = self._offsets[rows[is_long_enough] + 1, None] + np.arange(-len(ending), 0)
            lower_case = text[places].tobytes().lower()
            tails = np.frombuffer(lower_case, f"S{len(ending)}")
            has_it = np.zeros(len(rows), bool)
            has_it[is_long_enough] = tails == ending.encode()
            rows = rows[~has_it]
        return rows

    def take(self, rows: NDArray[np.integer]) -> "Strings":
        """Return the strings at these positions."""
        return Strings(map(self.__getitem__, rows.tolist()))


def _between(value: Any, start: int, end: int) -> Any:
    """Return a copy of some rows of a column. Anything else is returned as it is."""
    if isinstance(value, np.ndarray):
        return value[start:end].copy()
    if isinstance(value, Table):
        return value.between(start, end)
    if isinstance(value, Ragged | Strings):
        return value.take(np.arange(start, end))
    return value


def _take(column: Any, rows: NDArray[np.integer]) -> Any:
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)


def _blank(like: Any, rows: int) -> Any:
    """Return a column of `like`'s kind that holds zeros, empty rows or empty strings."""
    if isinstance(like, np.ndarray):
        return np.zeros((rows, *like.shape[1:]), like.dtype)
    if isinstance(like, Ragged):
        return Ragged(_blank(like.values, 0), np.zeros(rows + 1, np.int64))
    if isinstance(like, Strings):
        return Strings([""] * rows)
    blanks = {name: _blank(column, rows) for name, column in like._columns().items()}
    return like.replace(**blanks)


def concat(parts: Sequence[T]) -> T:
    """Join columns of one kind end to end. A table column that only some parts have is blank in the rest."""
    return parts[0] if len(parts) == 1 else _concat_several(parts)


def _concat_several(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, Ragged):
        values = concat([part.values for part in parts])
        counts = concat([part.counts for part in parts])
        return Ragged(values, to_offsets(counts))
    if isinstance(first, Strings):
        return Strings(itertools.chain.from_iterable(parts))
    return _concat_tables(parts)


def _concat_tables(tables: Sequence[Table]) -> Table:
    examples: dict[str, Any] = {}  # one column of each name that any of the tables has
    for table in tables:
        examples.update(table._columns())
    joined = {}
    for name, example in examples.items():
        columns = []
        for table in tables:
            column = getattr(table, name)
            columns.append(_blank(example, len(table)) if column is None else column)
        joined[name] = concat(columns)
    return tables[0].joined_with(tables[1:]).replace(**joined)
