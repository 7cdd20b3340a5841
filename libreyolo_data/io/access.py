"""How a dataset's URLs are reached: its `storage_options`, and the secrets that were taken out of its URLs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO

from ..errors import DOUBTFUL_LOGIN, ConfigError, changed_between_openings
from .file_names import is_image
from .stores import FolderContents, Span, Version
from .urls import Secrets, origin_of, split_secrets, with_secrets, without_secrets

if TYPE_CHECKING:
    from .remote.store import RemoteStore

_OWN_PATHS = "Give each file its own path, or fetch the images yourself with `read=` of `from_records`."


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
