"""Small text files that describe a dataset, and text that is safe to print."""

import re
from pathlib import Path

import webencodings

from ..errors import ConfigError, DatasetNotFoundError
from .stores import LOCAL, ByteStore

MAX_LIST_BYTES = 1 << 30
# Control characters other than the line end, overrides of the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")


def read_text(path: str | Path, limit: int = MAX_LIST_BYTES, store: ByteStore = LOCAL) -> str:
    """Return a file's text, with `\\n` line ends. It is UTF-8, unless a byte-order mark says UTF-16."""
    try:
        if store.size(str(path)) > limit:
            raise ConfigError(f"{path}: larger than {limit >> 20} MiB, the limit for a file of this kind.")
        text, _ = webencodings.decode(store.read(str(path), limit), "utf-8", errors="strict")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise DatasetNotFoundError(f"{path}: {error.strerror}.") from None


def read_lines(
    path: str | Path, limit: int = MAX_LIST_BYTES, store: ByteStore = LOCAL
) -> list[tuple[int, str]]:
    """Return (line number, stripped text) for each line that is neither blank nor a `#` comment."""
    text = read_text(path, limit, store)
    lines = map(str.strip, text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#")]


def printable(text: str) -> str:
    """Return `text` with control characters spelled out, so that a file's name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda found: escaped(found[0]), text)


def escaped(text: str) -> str:
    """Return `text` in printable ASCII, with Python's escapes for all else."""
    return ascii(text)[1:-1]  # without the quotes
