"""The folder of a loader's cache."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Lease:
    """Keeps the folder of the cache of `source` in being."""

    folder: Path
    source: str

    def renew(self) -> str | None:
        """Make the folder, which may have been cleared since the last pass. Return what went wrong, if anything."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / "source").write_bytes(os.fsencode(self.source))
        except OSError as error:
            return f"{self.folder} cannot be written ({error.strerror})"
        return None
