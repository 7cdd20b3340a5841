"""Single requests to repositories on the Hugging Face Hub.

Its fsspec driver searches a folder's whole listing for each file that it opens, and drops the hash that comes with
the bytes. So it only lists, and the files are fetched as from any web server.
"""

from collections.abc import Mapping
from typing import Any

from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers

from . import drivers
from .buffer import Piece
from .drivers import Details, Driver
from .folders import Entry, tag_for
from .web import WebDriver


class HubDriver(Driver):
    """The `Driver` for hf."""

    connections = 1  # each instance spends an API call on finding the repository, and the Hub counts those
    reads_need_listing = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._web = WebDriver({"headers": build_hf_headers(token=options.get("token"))})

    async def fetch(self, url: str, start: int, stop: int, listed: Entry) -> Piece:
        address = await self._call(_address_of, url, 3 * drivers.STALL_SECONDS)
        return await self._web.fetch(address, start, stop, listed)

    def start_afresh(self) -> None:
        super().start_afresh()
        self._web.start_afresh()

    async def close(self) -> None:
        await super().close()
        await self._web.close()

    def _tag_of(self, details: Details) -> int:
        # A download's ETag is the SHA-256 of a large file, and git's hash of any other.
        large_file = details.get("lfs")
        return tag_for(large_file["sha256"] if large_file else details.get("blob_id"))


def _address_of(fs: Any, path: str) -> str:
    """Return the https URL of a file."""
    file = fs.resolve_path(path)
    return hf_hub_url(
        file.repo_id,
        file.path_in_repo,
        repo_type=file.repo_type,
        revision=file.revision,
        endpoint=fs.endpoint,
    )
