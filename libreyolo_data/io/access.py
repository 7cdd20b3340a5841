"""How a dataset's URLs are reached: its `storage_options`, and the secrets that were taken out of its URLs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, BinaryIO

from ..errors import ConfigError, RemoteError
from .stores import ByteStore, FolderContents, Span, Version
from .urls import Secrets, origin_of, split_secrets, with_secrets, without_secrets


class Access:
    """A `ByteStore` of URLs. It puts their secrets back, and hands them to a `RemoteStore`."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self.storage_options = dict(storage_options or {})
        self.origins: set[str] = set()  # the hosts and buckets that it was asked about
        self.secrets: dict[str, Secrets] = {}  # by file or folder

    @cached_property
    def remote(self) -> ByteStore:
        """The store that fetches."""
        from .remote import RemoteStore  # imports fsspec

        return RemoteStore(self.storage_options)

    def admit(self, written: str) -> str:
        """Return a URL without its secrets, which from now on go with it and with the files near it."""
        url, secrets = split_secrets(written)
        if not any(secrets):
            return url
        place = url.rstrip("/")
        if self.secrets.setdefault(place, secrets) != secrets:
            raise ConfigError(
                f"{url} is named twice, with different logins or queries. Give each file its own path, "
                "or fetch the images yourself with `read=` of `from_records`."
            )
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
        return with_secrets(url, self.secrets[url[: self.nearness(url)]])

    def nearness(self, url: str) -> int:
        """Return the length of the longest start of `url` that has secrets, or 0."""
        while url and url not in self.secrets:
            url = url.rpartition("/")[0]
        return len(url)

    def reaches(self, url: str) -> bool:
        """Whether there is a file at `url` for these options. If so, its origin counts as one of this access."""
        with contextlib.suppress(OSError, RemoteError):
            if self.remote.is_file(url):
                self.origins.add(origin_of(url))
                return True
        return False

    def list(self, folder: str) -> FolderContents:
        return self.remote.list(self.full_url(folder))

    def may_list(self, folder: str) -> bool:
        return self.remote.may_list(self.full_url(folder))

    def match(self, pattern: str) -> Sequence[str]:
        return [without_secrets(url) for url in self.remote.match(self.full_url(pattern))]

    def exists(self, path: str) -> bool:
        return self.remote.exists(self.full_url(path))

    def is_file(self, path: str) -> bool:
        return self.remote.is_file(self.full_url(path))

    def is_folder(self, path: str) -> bool:
        return self.remote.is_folder(self.full_url(path))

    def real_path(self, path: str) -> str:
        return path

    def size(self, path: str) -> int:
        return self.remote.size(self.full_url(path))

    def version(self, path: str) -> Version:
        return self.remote.version(self.full_url(path))

    def open(self, path: str) -> BinaryIO:
        return self.remote.open(self.full_url(path))

    def read(self, path: str, limit: int) -> bytes:
        return self.remote.read(self.full_url(path), limit)

    def read_many(self, paths: Sequence[str], limit: int) -> Iterator[bytes | OSError]:
        return self.remote.read_many([self.full_url(path) for path in paths], limit)

    def request(self, spans: Iterator[Span]) -> None:
        self.remote.request(span._replace(path=self.full_url(span.path)) for span in spans)
