"""Where a file or folder is: a path as this system writes it, or a URL.

`os.path` and `Path` would spoil a URL, by folding its `//` or, on Windows, by turning its slashes. So whatever
may be one is joined and split here. The functions take plain strings, since an object for each image would cost
more than reading its labels does. A description holds its few places as `Location`s.
"""

import itertools
import os
import posixpath
from collections.abc import Iterator
from pathlib import PurePath

from .urls import is_url, origin_of


def separator_of(location: str) -> str:
    """Return what stands between the folders of `location`."""
    return "/" if "://" in location else os.sep


def prefix_of(folder: str) -> str:
    """Return how the locations of all that lies in `folder` start."""
    separator = separator_of(folder)
    return folder if folder.endswith(separator) else folder + separator


def split_location(location: str) -> tuple[str, str]:
    """Return the folder that `location` lies in, and its name there. A drive, host or bucket lies in itself."""
    folder, _, name = location.rpartition("/" if "://" in location else os.sep)
    if folder and folder[-1] not in ":/":
        return folder, name
    return (location, "") if is_url(location) else os.path.split(location)


def folder_of(location: str) -> str:
    """Return the folder that `location` lies in."""
    return split_location(location)[0]


def name_of(location: str) -> str:
    """Return the name that `location` has in its folder."""
    return split_location(location)[1]


def parts_of(location: str) -> list[str]:
    """Return the drive, host or bucket of `location`, if it has one, and then the name of each step."""
    if not is_url(location):
        return list(PurePath(location).parts)
    origin = origin_of(location)
    return [origin, *filter(None, location[len(origin) :].split("/"))]


def join(start: str, *steps: str) -> str:
    """Return the location that `steps` lead to, with no `.` or `..` left. An absolute step starts anew."""
    for step in steps:
        if is_url(step):
            start = step
        elif os.path.isabs(step) or step.startswith(("/", os.sep)):
            start = os.path.join(start, step)  # on Windows, `/data` is on the drive of `start`
        elif step:
            start = prefix_of(start) + step if start else step
    if not is_url(start):
        return os.path.normpath(start)
    scheme, _, rest = start.partition("://")
    host, _, path = rest.lstrip("/").partition("/")
    return f"{scheme}://{host}{posixpath.normpath('/' + path.lstrip('/')).rstrip('/')}"


def is_within(location: str, folder: str) -> bool:
    """Whether `location` is `folder`, or lies anywhere below it."""
    return location == folder or location.startswith(prefix_of(folder))


def relative(location: str, folder: str) -> str:
    """Return the way from `folder` to a `location` within it, as a YAML writes it. Any other is returned whole."""
    if not is_within(location, folder):
        return str(location)
    return with_slashes(location[len(prefix_of(folder)) :]) or "."


def with_slashes(location: str) -> str:
    """Return `location` as a list or a YAML writes it, which every system reads."""
    return location.replace(os.sep, "/")


def common_folder(locations: list[str]) -> str:
    """Return the deepest folder that all `locations` are within, or "" if there is none."""
    shared = shared_start([parts_of(location) for location in locations])
    return join(*shared) if shared else ""


def shared_start(paths: list[list[str]]) -> list[str]:
    """Return the parts that all `paths` start with."""
    alike = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths))
    return [parts[0] for parts in alike]


def absolute(written: str, base: str) -> "Location":
    """Return what a user means by `written`: a URL, or a path from `base`, from `~` or in Windows' spelling."""
    if written[:7].lower() == "file://":
        written = written[8:] if has_drive(written[8:]) else written[7:]
    path = os.path.expanduser(written.replace("\\", "/"))
    return Location(join(path) if has_drive(path) else join(base, path))


def has_drive(path: str) -> bool:
    """Whether `path` starts at a Windows drive. On other systems it then leads nowhere, and to no local folder."""
    return path[1:3] in (":/", ":\\")


class Location(str):
    """An absolute path or a URL, with the names that `Path` has for moving about."""

    __slots__ = ()

    def __truediv__(self, step: str) -> "Location":
        return Location(join(self, step))

    @property
    def parent(self) -> "Location":
        """The folder that it lies in."""
        return Location(folder_of(self))

    @property
    def parents(self) -> Iterator["Location"]:
        """The folders above it, the nearest first."""
        location = self
        while location.parent != location:
            location = location.parent
            yield location

    @property
    def name(self) -> str:
        """Its name in its folder."""
        return name_of(self)

    @property
    def stem(self) -> str:
        """Its name without the extension."""
        return os.path.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        """Its extension, with the dot."""
        return os.path.splitext(self.name)[1]

    @property
    def parts(self) -> list[str]:
        """What `parts_of` returns."""
        return parts_of(self)
