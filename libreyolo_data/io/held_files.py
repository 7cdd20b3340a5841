"""A local file that is read at offsets which were noted when its labels were read."""

from collections.abc import Callable
from typing import BinaryIO, Generic, TypeVar

from ..errors import DataError, SourceLostError
from .stores import LOCAL, Version

T = TypeVar("T")


class PinnedFile(Generic[T]):
    """Refuses to be read once it holds something else. A new hard link, say, changes only its version.

    Args:
        list_contents: Given the path and its version, returns what differs whenever the offsets or the labels do.
    """

    def __init__(self, path: str, list_contents: Callable[[str, Version], T]) -> None:
        self.source = self.path = path
        self._list_contents = list_contents
        self._version = LOCAL.version(path)
        self.contents = list_contents(path, self._version)

    @property
    def version(self) -> Version:
        """Its present version. Raises `SourceLostError` if it has other contents."""
        try:
            version = LOCAL.version(self.path)
            if version == self._version or self._list_contents(self.path, version) == self.contents:
                self._version = version
                return version
        except (FileNotFoundError, DataError):
            pass
        raise SourceLostError(f"{self.path} has changed or gone since it was opened. Open the dataset again.")

    def open(self, buffering: int = 0) -> BinaryIO:
        """Open it for reading."""
        _ = self.version
        return open(self.path, "rb", buffering)
