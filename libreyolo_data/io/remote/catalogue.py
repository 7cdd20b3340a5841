"""Which files a server has. Each fact is asked for once, and then travels with the dataset."""

import os
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from ...errors import RemoteError
from ..urls import UNLISTED_FOLDER
from .addresses import child, parent_and_name
from .client import Client, Denied, client_for, together
from .folders import FOLDER, UNKNOWN, Entry, Folder
from .runs import Runs

_SINGLE_LOOKS = 8  # in one folder; after that, listing it is likely to be quicker
_GROUP = 1024


class Catalogue:
    """The listings and single answers so far. URLs have no slash at their end."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._folders: dict[str, Folder | None] = {}  # None for one that the server does not list
        self._singles: dict[str, Entry | None] = {}
        self._looks: Counter[str] = Counter()
        self._runs = Runs()
        self._expected: dict[tuple[int, str], Future[Entry | None]] = {}  # by process and URL

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_expected": {}}

    @property
    def client(self) -> Client:
        """This process's connections."""
        return client_for(self._options)

    def folder(self, url: str) -> Folder | None:
        """Return a folder's listing; None if the server gives none."""
        if url not in self._folders:
            client = self.client
            try:
                entries = client.start(client.ask(url, lambda driver: driver.list(url))).result()
            except FileNotFoundError:
                if self.known(url) == FOLDER:
                    raise RemoteError(client.shown(f"{url} is gone from the server.")) from None
                entries = {}
            if entries is None and self._is_withheld(url):
                # Were it taken to be empty, the images whose labels it holds would pass for background.
                raise Denied(client.shown(f"{url} {UNLISTED_FOLDER}"))
            self._folders[url] = None if entries is None else Folder(entries)
        return self._folders[url]

    def _is_withheld(self, url: str) -> bool:
        """Whether a folder that has no listing is named in the listing of the folder above it."""
        parent, name = parent_and_name(url)
        above = self.permitted_folder(parent) if parent and self.known(url) == FOLDER else None
        return above is not None and name in above.folders

    def permitted_folder(self, url: str) -> Folder | None:
        """Return a folder's listing; None also if that is denied."""
        try:
            return self.folder(url)
        except Denied:
            return None

    def known(self, url: str) -> Entry | None:
        """Return what is known to be at `url`, without a request."""
        parent, name = parent_and_name(url)
        folder = self._folders.get(parent)
        return self._singles.get(url) or (folder.get(name) if folder else None)

    def likely_after(self, url: str) -> list[str]:
        """Note that a reader has to wait for `url`, and return the files that it seems about to read."""
        folder = self._folders.get(parent_and_name(url)[0])
        return self._runs.following(url, folder) if folder else []

    def lacks_size(self, url: str) -> bool:
        """Whether `url` may be a file whose size only a request can tell."""
        entry = self.known(url)
        return not self._is_settled(url) if entry is None else entry.size == UNKNOWN

    def expect(self, url: str) -> None:
        """Begin to find out what `entry` will soon be asked."""
        if not self._is_settled(url) and (os.getpid(), url) not in self._expected:
            self._expected[os.getpid(), url] = self.client.start(self._look(url))

    def _is_settled(self, url: str) -> bool:
        return url in self._singles or self._folders.get(parent_and_name(url)[0]) is not None

    def entry(self, url: str) -> Entry | None:
        """Return what is at `url`, if anything is. Its size may be `UNKNOWN`."""
        parent = parent_and_name(url)[0]
        if not self._is_settled(url) and self._is_worth_listing(parent):
            self.permitted_folder(parent)
        if not self._is_settled(url):
            answer = self._expected.pop((os.getpid(), url), None) or self.client.start(self._look(url))
            self._singles[url] = answer.result()
        return self.known(url)

    def detailed(self, url: str) -> Entry | None:
        """Return what is at `url`, with its size and stamp. An index page has neither."""
        entry = self.entry(url)
        if entry is None or entry.size != UNKNOWN:
            return entry
        parent = parent_and_name(url)[0]
        if self._is_worth_listing(parent):
            self._add_details(parent)
        else:
            self._singles[url] = self.client.start(self._look(url)).result()
        entry = self.known(url)
        return None if entry is None or entry.size == UNKNOWN else entry

    def _is_worth_listing(self, folder: str) -> bool:
        self._looks[folder] += 1
        return self._looks[folder] == _SINGLE_LOOKS and bool(folder)

    def _add_details(self, url: str) -> None:
        folder = self._folders[url]
        assert folder is not None
        names = folder.files
        entries = dict.fromkeys(folder.folders, FOLDER)
        for first in range(0, len(names), _GROUP):
            group = names[first : first + _GROUP]
            found = self.client.start(together(self._look(child(url, name)) for name in group)).result()
            entries |= {name: entry or Entry() for name, entry in zip(group, found)}
        self._folders[url] = Folder(entries)

    async def _look(self, url: str) -> Entry | None:
        try:
            return await self.client.ask(url, lambda driver: driver.info(url))
        except FileNotFoundError:
            return None
