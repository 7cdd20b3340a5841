"""Small text files that describe a dataset, and text that is safe to print."""

import codecs
import re
from pathlib import Path

import webencodings

from ..errors import ConfigError, DatasetNotFoundError
from .stores import LOCAL, ByteStore

Lines = list[tuple[int, str]]  # each line's number, from 1, and its stripped text

MAX_LIST_BYTES = 1 << 30
_HEAD_BYTES = 1 << 16
# Control characters other than the line end, overrides of the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")


def decode_text(content: bytes) -> str:
    """Return text with `\\n` line ends. It is UTF-8, unless a byte-order mark says UTF-16."""
    text, _ = webencodings.decode(content, "utf-8", errors="strict")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def explain_undecodable(error: UnicodeDecodeError) -> str:
    """Return the number of the line at which `decode_text` failed, and what to do."""
    line = error.object[: error.start].count(b"\n") + 1
    return f"{line}: not UTF-8 text. Save the file as UTF-8."


def explain_too_large(limit: int) -> str:
    """Return why a file of more than `limit` bytes is refused."""
    return f"larger than {limit >> 20} MiB, the limit for a file of this kind."


def read_text(path: str | Path, limit: int = MAX_LIST_BYTES, store: ByteStore = LOCAL) -> str:
    """Return a file's text, as `decode_text` gives it."""
    try:
        if store.size(str(path)) > limit:
            raise ConfigError(f"{path}: {explain_too_large(limit)}")
        return decode_text(store.read(str(path), limit))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}:{explain_undecodable(error)}") from None
    except OSError as error:
        raise DatasetNotFoundError(f"{path}: {error.strerror}.") from None


def read_lines(path: str | Path, limit: int = MAX_LIST_BYTES, store: ByteStore = LOCAL) -> Lines:
    """Return a file's lines, as `numbered_lines` gives them."""
    return numbered_lines(read_text(path, limit, store))


def numbered_lines(text: str) -> Lines:
    """Return each line that is neither blank nor a `#` comment."""
    lines = map(str.strip, text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#")]


def printable(text: str) -> str:
    """Return `text` with control characters spelled out, so that a file's name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda found: escaped(found[0]), text)


def escaped(text: str) -> str:
    """Return `text` in printable ASCII, with Python's escapes for all else."""
    return ascii(text)[1:-1]  # without the quotes


def peek_text(path: str, store: ByteStore) -> str:
    """Return the start of a text file, or nothing if it cannot be read."""
    try:
        with store.open(path) as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return ""
    return head.decode(encoding_of(head), errors="replace")


def encoding_of(head: bytes) -> str:
    """Return the encoding of a text file that starts with `head`."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
