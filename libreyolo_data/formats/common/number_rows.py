"""Rows of numbers from many small text files, parsed in bulk."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import webencodings

from ...structures.columns import Ragged, Table, to_offsets

MAX_LABEL_BYTES = 64 << 20
_FIRST_READ = 1 << 14
_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r\v\f"))


@dataclass(frozen=True, eq=False)
class Rows(Table):
    """The lines that hold anything."""

    files: np.ndarray  # (R,) position in the list of files
    lines: np.ndarray  # (R,) from 1
    fields: Ragged[np.ndarray]  # float64; NaN for what is not a number


def read_bytes(path: str) -> bytes:
    """Return a label file's text as UTF-8 with no byte-order mark. `open()` would take twice as long."""
    descriptor = os.open(path, _FLAGS)
    try:
        data = os.read(descriptor, _FIRST_READ)
        while more := os.read(descriptor, max(_FIRST_READ, len(data))):
            data += more
            if len(data) > MAX_LABEL_BYTES:
                raise OSError(0, f"larger than the limit of {MAX_LABEL_BYTES >> 20} MiB")
    finally:
        os.close(descriptor)
    return data if data.isascii() else webencodings.decode(data, "utf-8")[0].encode()


def parse_rows(contents: Sequence[bytes]) -> Rows:
    """Split each file into lines, and each line into numbers at white space."""
    # The space keeps a file's last "\r" from pairing with the "\n" that separates files.
    text = b" \n".join(contents) + b" \n"
    codes = np.frombuffer(text, np.uint8)
    is_space = _IS_SPACE.take(codes)
    is_start = ~is_space
    is_start[1:] &= is_space[:-1]
    starts = np.flatnonzero(is_start)
    is_end = codes == 10
    if b"\r" in text:
        is_end[:-1] |= (codes[:-1] == 13) & ~is_end[1:]
    ends = np.flatnonzero(is_end)

    counts = np.diff(np.searchsorted(starts, ends), prepend=0)
    filled = np.flatnonzero(counts)
    file_starts = to_offsets(np.fromiter(map(len, contents), np.int64, len(contents)) + 2)
    files = np.searchsorted(file_starts, ends[filled], "right") - 1
    lines = filled - np.searchsorted(ends, file_starts)[files] + 1

    tokens = text.replace(b"_", b"?").split()  # Python's float() would read 1_0 as 10
    try:
        values = np.fromiter(map(float, tokens), np.float64, len(tokens))
    except ValueError:
        values = np.fromiter(map(number_or_nan, tokens), np.float64, len(tokens))
    return Rows(files, lines, Ragged(values, to_offsets(counts[filled])))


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
    bad = next((t for t in line.split() if b"_" in t or not np.isfinite(number_or_nan(t))), line)
    hint = "; separate fields with spaces and write decimals with a point" if {44, 59} & set(bad) else ""
    return f"{bad[:40].decode(errors='replace')!r} is not a finite number{hint}"
