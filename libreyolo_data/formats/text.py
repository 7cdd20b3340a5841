"""Label files with one object on each line. Rows of numbers are parsed in bulk, and a bad file is only a problem."""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import webencodings
from numpy.typing import NDArray

from ..errors import Problem
from ..io.stores import ByteStore
from ..io.text import Lines, decode_text, explain_too_large, explain_undecodable, numbered_lines
from ..structures.columns import Ragged, Table, to_offsets
from .labels.annotations import EMPTY, ImageAnnotation

MAX_LABEL_BYTES = 64 << 20
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r\v\f"))  # by byte value
# The space keeps a file's last "\r" from pairing with the "\n" that separates files.
_END_OF_FILE = b" \n"

Parser = Callable[[str, Lines], ImageAnnotation]  # given a file's path and its lines


@dataclass(frozen=True, eq=False)
class Rows(Table):
    """The lines that hold anything."""

    files: NDArray[np.intp]  # (R,) position in the list of files
    lines: NDArray[np.intp]  # (R,) from 1
    fields: Ragged[NDArray[np.float64]]  # NaN for what is not a number


def as_utf8(data: bytes) -> bytes:
    """Return a text file's bytes as UTF-8 with no byte-order mark."""
    if data.isascii():
        return data
    text, _ = webencodings.decode(data, "utf-8")
    return text.encode()


def parse_rows(contents: Sequence[bytes]) -> Rows:
    """Split each file into lines, and each line into numbers at white space."""
    text = _END_OF_FILE.join(contents) + _END_OF_FILE
    line_ends = _line_ends(text)
    field_starts = _field_starts(text)
    fields_before_end = np.searchsorted(field_starts, line_ends)
    field_counts = np.diff(fields_before_end, prepend=0)
    filled = np.flatnonzero(field_counts)  # the lines that hold anything, counted through all files

    file_lengths = np.fromiter(map(len, contents), np.int64, len(contents))
    file_starts = to_offsets(file_lengths + len(_END_OF_FILE))
    files = np.searchsorted(file_starts, line_ends[filled], "right") - 1
    first_lines = np.searchsorted(line_ends, file_starts)
    lines = filled - first_lines[files] + 1
    return Rows(files, lines, Ragged(_numbers(text, field_starts), to_offsets(field_counts[filled])))


def _field_starts(text: bytes) -> NDArray[np.intp]:
    """Return the position of the first byte of each field."""
    is_space = _IS_SPACE.take(np.frombuffer(text, np.uint8))
    is_start = ~is_space
    is_start[1:] &= is_space[:-1]
    return np.flatnonzero(is_start)


def _line_ends(text: bytes) -> NDArray[np.intp]:
    """Return the position of each line feed, and of each carriage return that none follows."""
    codes = np.frombuffer(text, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in text:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
    return np.flatnonzero(is_end)


def _numbers(text: bytes, field_starts: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the value of each field. Most files spell numbers as JSON does, whose parser is the fastest."""
    listed = np.frombuffer(bytearray(b"[" + text + b"]"), np.uint8)
    listed[field_starts[1:]] = ord(",")  # after the bracket, that is the space before each field
    try:
        values = msgspec.json.decode(listed.data, type=list[float])
    except msgspec.DecodeError:
        return _numbers_of_any_spelling(text)
    if len(values) != len(field_starts):  # a field has a comma of its own
        return _numbers_of_any_spelling(text)
    return np.fromiter(values, np.float64, len(values))


def _numbers_of_any_spelling(text: bytes) -> NDArray[np.float64]:
    tokens = text.replace(b"_", b"?").split()  # Python's float() would read 1_0 as 10
    try:
        return np.fromiter(map(float, tokens), np.float64, len(tokens))
    except ValueError:
        return np.fromiter(map(number_or_nan, tokens), np.float64, len(tokens))


def number_or_nan(token: bytes | str) -> float:
    """Return the number that `token` spells, or NaN."""
    try:
        return float(token)
    except ValueError:
        return np.nan


def explain_non_number(line: bytes) -> str:
    """Say why `line` is not a row of finite numbers."""
    if b"\0" in line:
        return "this is not UTF-8 text; save the file as UTF-8"
    bad = next(filter(_is_no_number, line.split()), line)
    cause = f"{bad[:40].decode(errors='replace')!r} is not a finite number"
    if b"," in bad or b";" in bad:
        cause += "; separate fields with spaces and write decimals with a point"
    return cause


def _is_no_number(token: bytes) -> bool:
    return b"_" in token or not np.isfinite(number_or_nan(token))


def read_annotations(label_files: list[str], store: ByteStore, parse: Parser) -> list[ImageAnnotation]:
    """Return what each label file ("" for none) says."""
    contents = store.read_many([path for path in label_files if path], MAX_LABEL_BYTES)
    return [_annotation(path, next(contents), parse) if path else EMPTY for path in label_files]


def _annotation(path: str, content: bytes | OSError, parse: Parser) -> ImageAnnotation:
    if isinstance(content, OSError):
        if content.errno == errno.EFBIG:
            return _unreadable(path, explain_too_large(MAX_LABEL_BYTES))
        return _unreadable(path, f"{content.strerror}.")
    try:
        text = decode_text(content)
    except UnicodeDecodeError as error:
        return _unreadable(path, explain_undecodable(error))
    return parse(path, numbered_lines(text))


def _unreadable(path: str, cause: str) -> ImageAnnotation:
    return ImageAnnotation(objects=[], problems=[Problem(path, None, cause, "labels.syntax", fatal=True)])
