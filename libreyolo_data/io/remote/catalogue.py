"""Which files a server has. Each fact is asked for once, and then travels with the dataset.

Where a reader goes through a folder in order without requesting its files, the next ones are guessed.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from ...errors import RemoteError
from ..urls import UNLISTED_FOLDER, child, parent_and_name, without_secrets
from .client import Client, Denied, client_for, together
from .folders import FOLDER, UNKNOWN, Entry, RemoteFolder

_SINGLE_LOOKS = 8  # in one folder; after that, listing it is likely to be quicker
_GROUP = 1024

_LONGEST_STEP = 4  # files; a reader may pass over some, and several threads do not keep to the order
_SHORTEST_RUN = 3
_MOST_GUESSED = 128


class Catalogue:
    """The listings and single answers so far. URLs have no slash at their end."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._folders: dict[str, RemoteFolder | None] = {}  # None for one that the server does not list
        self._singles: dict[str, Entry | None] = {}
        self._looks: Counter[str] = Counter()
        self._runs = Runs()
        self._expected: dict[tuple[int, str], Future[Entry | None]] = {}  # by process and URL
        self.client.start_afresh()

    def __getstate__(self) -> dict[str, Any]:
        # Fetches that are under way may add to `_singles` while it is pickled.
        return {**vars(self), "_singles": self._singles.copy(), "_expected": {}}

    @property
    def client(self) -> Client:
        """This process's connections."""
        return client_for(self._options)

    def folder(self, url: str) -> RemoteFolder | None:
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
            self._folders[url] = None if entries is None else RemoteFolder(entries)
        return self._folders[url]

    def _is_withheld(self, url: str) -> bool:
        """Whether a folder that has no listing is named in the listing of the folder above it."""
        parent, name = parent_and_name(url)
        above = self.permitted_folder(parent) if parent and self.known(url) == FOLDER else None
        return above is not None and name in above.folders

    def permitted_folder(self, url: str) -> RemoteFolder | None:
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

    def pin(self, url: str, seen: Entry) -> Entry:
        """Return the entry that reads of `url` are held to: the listed one, or else the first that was seen."""
        known = self.known(url)
        if known is not None and known.size != UNKNOWN:
            return known
        parent, name = parent_and_name(url)
        folder = self._folders.get(parent)
        position = folder.position(name) if folder else None
        if folder is None or position is None or seen.is_folder:
            self._singles[url] = seen
        else:
            folder.describe(position, seen)
        return seen

    def _note(self, url: str, answer: Entry | None) -> None:
        """Keep the answer to a single look."""
        if answer is None:
            self._singles.setdefault(url, None)
        else:
            self.pin(url, answer)

    def changed_file(self, later: "Catalogue") -> str | None:
        """Return the URL of a file that both have seen, and in different states. Signatures may differ."""
        theirs = dict(later._seen_files())
        for url, entry in self._seen_files():
            if not entry.agrees_with(theirs.get(url, entry)):
                return url
        return None

    def _seen_files(self) -> Iterator[tuple[str, Entry]]:
        entries = {without_secrets(url): entry for url, entry in self._singles.copy().items()}
        for url, folder in self._folders.items():
            if folder is not None:
                place = without_secrets(url)
                entries |= {f"{place}/{name}": entry for name, entry in folder.entries()}
        return ((url, entry) for url, entry in entries.items() if entry and entry.size != UNKNOWN)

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
            self._note(url, answer.result())
        return self.known(url)

    def detailed(self, url: str) -> Entry | None:
        """Return what is at `url`, with the facts that an index page does not give."""
        entry = self.entry(url)
        if entry is None or entry.size != UNKNOWN:
            return entry
        parent = parent_and_name(url)[0]
        if self._is_worth_listing(parent):
            self._add_details(parent)
        else:
            self._note(url, self.client.start(self._look(url)).result())
        entry = self.known(url)
        return None if entry is None or entry.size == UNKNOWN else entry

    def _is_worth_listing(self, folder: str) -> bool:
        self._looks[folder] += 1
        return self._looks[folder] == _SINGLE_LOOKS and bool(folder)

    def _add_details(self, url: str) -> None:
        folder = self._folders[url]
        assert folder is not None
        names = folder.files
        for first in range(0, len(names), _GROUP):
            files = [child(url, name) for name in names[first : first + _GROUP]]
            unseen = [file for file in files if self.lacks_size(file)]
            answers = self.client.start(together(map(self._look, unseen))).result()
            for file, answer in zip(unseen, answers):
                self._note(file, answer)

    async def _look(self, url: str) -> Entry | None:
        try:
            return await self.client.ask(url, lambda driver: driver.info(url))
        except FileNotFoundError:
            return None


class Runs:
    """For each folder, how many files in a row a reader has had to wait for."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[int, range]] = {}  # its length, and the positions that would continue it

    def following(self, url: str, folder: RemoteFolder) -> list[str]:
        """Note a wait for `url`, and return what is likely to be read next. A longer run is trusted further."""
        parent, name = parent_and_name(url)
        position = folder.position(name)
        if position is None:
            return []
        length, expected = self._runs.get(parent, (0, range(0)))
        length = length + 1 if position in expected else 1
        count = min(2 ** min(length, 16), _MOST_GUESSED) if length >= _SHORTEST_RUN else 0
        self._runs[parent] = length, range(position + 1, position + 1 + count + _LONGEST_STEP)
        extension = os.path.splitext(name)[1]
        return [
            child(parent, each) for each in folder.files_after(position, count) if each.endswith(extension)
        ]
