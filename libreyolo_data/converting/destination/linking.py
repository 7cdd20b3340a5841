"""Writing an image as a hard link to its source, which takes no space and outlives that file's name."""

import os
import sys
from dataclasses import dataclass, field

from ...formats.writing import Sink


class FileBytes(bytes):
    """All the bytes of the file at `path`."""

    path: str


@dataclass(frozen=True)
class LinkingSink(Sink):
    """A folder in which `FileBytes` become links where the disk allows, and copies elsewhere."""

    links: set[str] = field(default_factory=set)  # the names that share their bytes with a source's file

    def save(self, name: str, content: bytes | str) -> None:
        if name in self.links:  # writing to it would change the source
            raise FileExistsError(f"{self.path(name)} was to be written twice.")
        if not isinstance(content, FileBytes) or not self._link(name, content.path):
            super().save(name, content)

    def _link(self, name: str, source: str) -> bool:
        if sys.platform == "win32" and not os.access(source, os.W_OK):
            return False  # the link would be read-only too, and Windows deletes no such file
        if os.path.islink(source):  # a link to a relative link would lead nowhere
            source = os.path.realpath(source)
        try:
            os.link(source, self.path(name))
        except FileExistsError:
            raise
        except OSError:  # it is on another disk, in an archive or on a server
            return False
        self.links.add(name)
        return True
