"""What cannot be read in place is copied once, into the cache."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..storage import ARCHIVES, cache_dir, digest, locked, require_space


def cached_copy(source: str, version: object, pieces: Iterable[bytes]) -> Path:
    """Return the file that holds `pieces`, which are asked for only if the cache lacks this version of `source`."""
    folder = cache_dir(ARCHIVES, digest(source))
    copy = folder / f"{digest(version)}.copy"
    if copy.exists():
        return copy
    with locked(folder / "lock"):
        if not copy.exists():  # another process may have written it while this one waited
            for stale_copy in folder.glob("*.copy"):
                stale_copy.unlink()
            (folder / "source").write_bytes(os.fsencode(source))
            _write_whole(copy, pieces, source)
    return copy


def _write_whole(copy: Path, pieces: Iterable[bytes], source: str) -> None:
    partial = copy.with_name("partial")
    try:
        with partial.open("wb") as file:
            for piece in pieces:
                require_space(copy.parent, len(piece), f"The copy of {source}")
                file.write(piece)
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
