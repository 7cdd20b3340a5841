"""Reading the logs of a cache's folder, to each of which one process appends records of a fixed size."""

import contextlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class LogReader:
    """Remembers how far it has read each log. A record that is still being written is left for later."""

    def __init__(self, folder: Path, record: np.dtype[np.void]) -> None:
        self._folder = folder
        self._record = record
        self._bytes_read: dict[str, int] = {}

    def read_new(self) -> dict[str, NDArray[np.void]]:
        """Return the records that were added since the last call, by the name of their writer."""
        added = {}
        for log in self._folder.glob("*.log"):
            with contextlib.suppress(OSError), log.open("rb") as file:  # the cache may be being cleared
                start = file.seek(self._bytes_read.get(log.stem, 0))
                data = file.read()
                records = np.frombuffer(data, self._record, len(data) // self._record.itemsize)
                if len(records):
                    self._bytes_read[log.stem] = start + records.nbytes
                    added[log.stem] = records
        return added
