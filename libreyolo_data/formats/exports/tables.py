"""CSV tables, row by row, however they were saved."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...config import Config
from ...errors import ConfigError, DatasetNotFoundError
from ...io.stores import ByteStore
from ...io.text import encoding_of, explain_too_large, peek_text
from ..accounting.unread import ignored_keys, names_a_shape, names_a_turn, shape_cause, turn_cause
from ..labels.annotations import ImageAnnotation
from ..text import number_or_nan
from .listed import LabelFile

Row = tuple[int, list[str]]  # its line, from 1, and its cells

MAX_TABLE_BYTES = 4 << 30  # Open Images' own table for training has 2.1 GiB
_BUFFER_BYTES = 1 << 20
_HEAD_LINES = 10
_SEPARATORS = "\t;|,"  # a comma loses a tie, since it may be part of a number
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


class CsvTable(NamedTuple):
    """A table with a header."""

    header: list[str]  # as written
    rows: Iterator[Row]  # those below the header

    @property
    def keys(self) -> list[str]:
        """The header as `column_key` spells it."""
        return [column_key(name) for name in self.header]


def column_key(name: str) -> str:
    """Return a column's name without letter case or punctuation, so that `X_Min` is `xmin`."""
    return re.sub(r"[\W_]", "", name.lower())


def read_table(path: str, store: ByteStore) -> CsvTable:
    """Return a table whose first row with several cells is its header. What stands above that is a title."""
    return _with_header(read_rows(path, store))


def peek_table(path: str, store: ByteStore) -> CsvTable:
    """Return the start of a table, as `peek_rows` does."""
    return _with_header(iter(peek_rows(path, store)))


def _with_header(rows: Iterator[Row]) -> CsvTable:
    for _, cells in rows:
        if sum(map(bool, cells)) > 1:
            return CsvTable(cells, rows)
    return CsvTable([], rows)


def read_rows(path: str, store: ByteStore) -> Iterator[Row]:
    """Yield the rows that are not blank, with their cells stripped. The file is never held whole."""
    try:
        if store.size(path) > MAX_TABLE_BYTES:
            raise ConfigError(f"{path}: {explain_too_large(MAX_TABLE_BYTES)}")
        with store.open(path) as file:
            buffered = io.BufferedReader(file, _BUFFER_BYTES)  # type: ignore[type-var]
            with io.TextIOWrapper(buffered, encoding_of(buffered.peek(2))) as text:
                yield from _rows(path, text, strict=True)
    except UnicodeError:
        raise ConfigError(f"{path}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise DatasetNotFoundError(f"{path}: {error.strerror or error}.") from None


def peek_rows(path: str, store: ByteStore) -> list[Row]:
    """Return the first few rows, for telling a file's format. One that is no table has none."""
    try:
        return list(itertools.islice(_rows(path, io.StringIO(peek_text(path, store), None)), _HEAD_LINES))
    except ConfigError:
        return []


def _rows(path: str, lines: Iterator[str], strict: bool = False) -> Iterator[Row]:
    """`strict` refuses a quote that is never closed, which would swallow the rows after it."""
    lines, ahead = itertools.tee(lines)
    first_lines = list(itertools.islice(filter(str.strip, ahead), _HEAD_LINES))
    del ahead  # or else every line would be kept for it
    line = 1
    try:
        separator = max(_SEPARATORS, key=lambda each: _count_cells(first_lines, each))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        for cells in reader:
            cells = list(map(str.strip, cells))
            is_excel_hint = line == 1 and cells and cells[0].startswith("sep=")
            if any(cells) and not is_excel_hint:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(f"{path}:{line}: {error}. Check that its quotes are closed.") from None


def _count_cells(lines: list[str], separator: str) -> int:
    return sum(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))


class Numbers:
    """Reads the numbers of one file, with a decimal point or a decimal comma."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._doubt = ""
        self._has_decimal_commas = False

    def read(self, cells: Sequence[str], line: int) -> list[float] | None:
        """Return the numbers in `cells`, or None if one of them is no finite number."""
        try:
            numbers = list(map(float, cells))
        except ValueError:
            numbers = [self._with_comma(cell, line) for cell in cells]
        return numbers if math.isfinite(sum(numbers)) else None

    def _with_comma(self, cell: str, line: int) -> float:
        number = number_or_nan(cell.replace(",", "."))
        if _LIKE_THOUSANDS.fullmatch(cell):
            self._doubt = self._doubt or f"{self._path}:{line}: {cell!r}"
        elif "," in cell and math.isfinite(number):
            self._has_decimal_commas = True
        return number

    def confirm(self) -> None:
        """Raise if the file's commas, which were read as decimal ones, may all mark thousands."""
        if self._doubt and not self._has_decimal_commas:
            raise ConfigError(
                f"{self._doubt} may have a decimal comma, or one that marks thousands. "
                "Save the numbers with a decimal point, and with no mark for thousands."
            )


class OtherFields:
    """Accounts for the fields beside a box that may say more of where its object is."""

    def __init__(self, config: Config, file: LabelFile) -> None:
        self._file = file
        self._ignored = set(ignored_keys(config))

    def matters(self, key: str) -> bool:
        """Whether a field is named like an angle or a shape."""
        return key.lower() not in self._ignored and (names_a_turn(key) or names_a_shape(key))

    def account(self, key: str, value: object, annotation: ImageAnnotation, line: int | None) -> None:
        """Refuse a box that the field turns, and report once that a shape is not read."""
        if not value or not self.matters(key):
            return
        if not names_a_turn(key):
            self._file.pass_over(shape_cause(key))
            self._ignored.add(key.lower())
        elif str(value).strip("-0.,"):
            annotation.refuse(turn_cause(key), line)
