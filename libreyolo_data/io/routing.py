"""The store that sends each path to where it lies: this machine's folders, an archive or a URL.

URLs are reached with a dataset's `storage_options`, and with the secrets that were taken out of them.
"""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO

from ..errors import DOUBTFUL_LOGIN, ConfigError, changed_between_openings, shown
from .file_names import is_image, may_be_image
from .locations import folder_of
from .stores import LOCAL, ByteStore, FolderContents, Span, Version, unescaped
from .urls import Secrets, is_url, origin_of, split_secrets, with_secrets, without_secrets

if TYPE_CHECKING:
    from .remote.store import RemoteStore

_OWN_PATHS = "Give each file its own path, or fetch the images yourself with `read=` of `from_records`."

_ARCHIVE_NAME = re.compile(r"\.(?i:zip|tar|tar\.gz|tgz|tar\.bz2|tbz2|tar\.xz|txz)(?=[/\\]|$)")


class Access:
    """A `ByteStore` of URLs. It puts their secrets back, and hands them to a `RemoteStore`."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self.storage_options = dict(storage_options or {})
        self.origins: set[str] = set()  # the hosts and buckets that it was asked about
        self.secrets: dict[str, Secrets] = {}  # by file or folder
        # What its dataset uses, which tells the parts of a merged one apart. A folder stands for its images.
        self.used_files: set[str] = set()
        self.used_folders: set[str] = set()

    @cached_property
    def remote(self) -> "RemoteStore":
        """The store that fetches."""
        from .remote.store import RemoteStore  # imports fsspec

        return RemoteStore(self.storage_options)

    def admit(self, written: str) -> str:
        """Return a URL without its secrets, which from now on go with it and with the files near it."""
        if DOUBTFUL_LOGIN.match(written, written.index("://") + len("://")):
            raise ConfigError(
                f"In {written}, a password cannot be told from a host and a path. In a password, write /, ?, # "
                "and @ as %2F, %3F, %23 and %40. In a path, write @ as %40, or give the host's full name."
            )
        url, secrets = split_secrets(written)
        if not any(secrets):
            return url
        place = url.rstrip("/")
        if not _ask_for_the_same(self.secrets.setdefault(place, secrets), secrets):
            raise ConfigError(f"{url} is named twice, with different logins or queries. {_OWN_PATHS}")
        while place != origin_of(place):
            place = place.rpartition("/")[0]
            self.secrets.setdefault(place, secrets)
        return url

    def full_url(self, url: str) -> str:
        """Return the URL to ask for, with the secrets of the nearest place that has any."""
        origin = origin_of(url)
        self.origins.add(origin)
        if origin not in self.secrets or "?" in url:
            return url
        return with_secrets(url, self._secrets_of(url))

    def _secrets_of(self, url: str) -> Secrets:
        return self.secrets.get(url[: self.nearness(url)], Secrets())

    def nearness(self, url: str) -> int:
        """Return the length of the longest start of `url` that has secrets, or 0."""
        while url and url not in self.secrets:
            url = url.rpartition("/")[0]
        return len(url)

    def use_image(self, url: str) -> None:
        """Note that the dataset has the image at `url`."""
        if url in self.secrets:
            self.used_files.add(url)
        else:
            self.used_folders.add(_folder_of(url))

    def _use_file(self, url: str) -> None:
        if is_image(url):
            self.use_image(url)
        elif not self.may_use(url):
            self.used_files.add(url)

    def may_use(self, url: str) -> bool:
        """Whether the dataset has the file at `url`, or has images in its folder."""
        return url in self.used_files or _folder_of(url) in self.used_folders

    def check_joinable(self, other: "Access") -> None:
        """Raise if a URL could mean one file to this access and another file to `other`."""
        shared = self.used_folders & other.used_folders
        shared.update(url for url in self.used_files if other.may_use(url))
        shared.update(url for url in other.used_files if self.may_use(url))
        places = shared | (self.origins & other.origins)
        if places and self.storage_options != other.storage_options:
            raise ConfigError(
                f"These datasets both lie in {min(places)}, but have different storage_options, so one URL "
                "could mean two files. Open them with the same options."
            )
        for url in sorted(shared):
            if not _ask_for_the_same(self._secrets_of(url), other._secrets_of(url)):
                raise ConfigError(
                    f"These datasets both use {url}, but with different logins or queries, so one URL could "
                    f"mean two files. If they are the same files, open both with the same URL. {_OWN_PATHS}"
                )
        if shared and (changed := self.remote.changed_file(other.remote)):
            raise changed_between_openings(changed)

    def identity(self, url: str) -> str:
        """Return `url` with the part of its query that may choose a file. It must not be shown."""
        return url + self._secrets_of(url).without_signature().query

    def list(self, folder: str) -> FolderContents:
        contents = self.remote.list(self.full_url(folder))
        if any(map(is_image, contents.files)):
            self.used_folders.add(folder.rstrip("/"))
        return contents

    def may_list(self, folder: str) -> bool:
        return self.remote.may_list(self.full_url(folder))

    def match(self, pattern: str) -> Sequence[str]:
        urls = [without_secrets(url) for url in self.remote.match(self.full_url(pattern))]
        self.used_folders.update(_folder_of(url) for url in urls if is_image(url))
        return urls

    def exists(self, path: str) -> bool:
        return self.remote.exists(self.full_url(path))

    def is_file(self, path: str) -> bool:
        is_file = self.remote.is_file(self.full_url(path))
        if is_file:
            self._use_file(path)
        return is_file

    def is_folder(self, path: str) -> bool:
        return self.remote.is_folder(self.full_url(path))

    def real_path(self, path: str) -> str:
        return path

    def size(self, path: str) -> int:
        return self.remote.size(self.full_url(path))

    def version(self, path: str) -> Version:
        return self.remote.version(self.full_url(path))

    def open(self, path: str) -> BinaryIO:
        self._use_file(path)
        return self.remote.open(self.full_url(path))

    def read(self, path: str, limit: int) -> bytes:
        return self.remote.read(self.full_url(path), limit)

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        return self.remote.read_many([self.full_url(path) for path in paths], limit)

    def request(self, spans: Iterator[Span]) -> None:
        self.remote.request(span._replace(path=self.full_url(span.path)) for span in spans)


def _folder_of(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[0]


def _ask_for_the_same(first: Secrets, second: Secrets) -> bool:
    return first == second or first.without_signature() == second.without_signature()


def store_for(storage_options: Mapping[str, Any] | None = None) -> "RoutingStore":
    """Return a store of local paths, paths inside archives, and URLs. `storage_options` go to fsspec."""
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")
    return RoutingStore([Access(storage_options)])


def is_archive_name(path: str) -> bool:
    """Whether `path` ends as a zip or tar archive does."""
    return any(found.end() == len(path) for found in _ARCHIVE_NAME.finditer(path))


def admit(text: str, store: ByteStore) -> str:
    """Return what a user wrote without the secrets of a URL, which `store` keeps for its requests."""
    if is_url(text) and isinstance(store, RoutingStore):
        return store.accesses[0].admit(text)
    return text


def place_of_url(url: str, name: str, store: ByteStore) -> tuple[str, str]:
    """Return the path under which `store` has the image at `url`, and a title ending in `name` if that is secret."""
    if "?" not in url or may_be_image(url.partition("?")[0]):
        path, title = admit(url, store), ""
    else:
        # The query may be all that tells two images apart, so it stays in the path, which is never shown.
        path, title = url, f"{shown(url).partition('?')[0]}/{name}"
    if isinstance(store, RoutingStore):
        store.accesses[0].use_image(path)
    return path, title


def is_on_disk(path: str, store: ByteStore) -> bool:
    """Whether other programs find `path` too: it is no URL, and lies in no archive."""
    return not is_url(path) and (not isinstance(store, RoutingStore) or store.route(path) is LOCAL)


class RoutingStore:
    """A `ByteStore` to which an archive is a folder and a URL is a path. Its `repr` shows no secret."""

    def __init__(self, accesses: Sequence[Access]) -> None:
        self.accesses = accesses  # several only for a dataset that was merged
        self._archives: dict[str, Any] = {}  # by real URL or path
        self._real_folders: dict[str, str] = {}
        self._folders_named_like_archives: set[str] = set()

    def __repr__(self) -> str:
        return "RoutingStore()"

    @classmethod
    def joined(cls, stores: Sequence["RoutingStore"]) -> "RoutingStore":
        """Return a store that reaches each URL as the one of `stores` did that it came from."""
        accesses = list(dict.fromkeys(access for store in stores for access in store.accesses))
        for first, second in itertools.combinations(accesses, 2):
            first.check_joinable(second)
        joined = cls(accesses)
        for store in stores:
            for path, archive in store._archives.items():
                if joined._archives.setdefault(path, archive).members != archive.members:
                    raise changed_between_openings(path)
        return joined

    def route(self, path: str) -> ByteStore:
        """Return the store that has `path`. An archive on the way is opened when it is first met."""
        if _ARCHIVE_NAME.search(path) is None:
            return self._outer(path)
        for found in _ARCHIVE_NAME.finditer(path):
            archive = self._archive(path[: found.end()])
            if archive is not None:
                return archive
        return self._outer(path)

    def _outer(self, path: str) -> ByteStore:
        """Return the store that has `path`, or the archive that holds it."""
        if not is_url(path):
            return LOCAL
        if len(self.accesses) == 1:
            return self.accesses[0]
        return self._access_to(path)

    def _access_to(self, url: str) -> Access:
        """Return the access of that part of a merged dataset which `url` belongs to."""
        origin = origin_of(url)

        def claim(access: Access) -> tuple[bool, bool, bool, int]:
            is_named = url in access.used_files
            return is_named, access.may_use(url), origin in access.origins, access.nearness(url)

        return max(self.accesses, key=claim)

    def _archive(self, path: str) -> ByteStore | None:
        if path in self._archives:
            return self._archives[path]
        if path in self._folders_named_like_archives:
            return None
        outer = self._outer(path)
        if outer.is_file(path):
            from .archives import ArchiveStore

            self._archives[path] = ArchiveStore(path, outer)
        elif outer.is_folder(path):
            self._folders_named_like_archives.add(path)
        return self._archives.get(path)

    @property
    def has_urls(self) -> bool:
        """Whether it was ever asked about a URL."""
        return any(access.origins for access in self.accesses)

    def _is_all_local(self, sample: str) -> bool:
        """Whether all that was asked for so far was local, as `sample` is. Routing each of many files takes long."""
        is_local = self.route(sample) is LOCAL
        return is_local and not self._archives and not self.has_urls

    def list(self, folder: str) -> FolderContents:
        return self.route(folder).list(folder)

    def may_list(self, folder: str) -> bool:
        return self.route(folder).may_list(folder)

    def match(self, pattern: str) -> Sequence[str]:
        fixed_start = unescaped(pattern).partition("*")[0]
        return self.route(fixed_start).match(pattern)

    def exists(self, path: str) -> bool:
        return self.route(path).exists(path)

    def is_file(self, path: str) -> bool:
        return self.route(path).is_file(path)

    def is_folder(self, path: str) -> bool:
        return self.route(path).is_folder(path)

    def real_path(self, path: str) -> str:
        # The links on the way to an archive are followed too, and it holds none that is left to follow.
        return path if is_url(path) else LOCAL.real_path(path)

    def identity(self, path: str) -> str:
        """Return what is the same for all spellings of a file's place, and for no other file. It may be secret."""
        if is_url(path):
            return self._access_to(path).identity(path)
        if not os.path.isabs(path):  # it is in memory
            return path
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def size(self, path: str) -> int:
        return self.route(path).size(path)

    def version(self, path: str) -> Version:
        return self.route(path).version(path)

    def open(self, path: str) -> BinaryIO:
        return self.route(path).open(path)

    def read(self, path: str, limit: int) -> bytes:
        return self.route(path).read(path, limit)

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        if not paths or self._is_all_local(paths[0]):
            return LOCAL.read_many(paths, limit)
        return self._read_from_each(paths, limit)

    def _read_from_each(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        # The files of one folder lie in one store, unless they belong to several parts of a merged dataset.
        places = paths if len(self.accesses) > 1 and self.has_urls else [folder_of(path) for path in paths]
        routes = {place: self.route(place) for place in set(places)}
        start = 0
        for store, run in itertools.groupby(map(routes.__getitem__, places)):
            end = start + len(tuple(run))
            yield from store.read_many(paths[start:end], limit)
            start = end

    def request(self, spans: Iterator[Span]) -> None:
        first = next(spans, None)
        if first is None:
            return
        spans = itertools.chain([first], spans)
        if self._is_all_local(first.path):
            LOCAL.request(spans)
            return
        for store, run in itertools.groupby(spans, lambda span: self.route(span.path)):
            store.request(iter(tuple(run)))
