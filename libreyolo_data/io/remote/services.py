"""How each service tells which version of a file a read has brought. fsspec has no common way to ask."""

import calendar
import contextlib
import ftplib
import inspect
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fsspec.asyn import sync

from ..urls import split_secrets
from .drivers import Details, Driver, span_of
from .failures import Refused
from .folders import Entry, tag_for
from .shelf import Piece


class GoogleDriver(Driver):
    """A read asks for the generation that was listed. If that has been replaced, it is not found."""

    reads_need_listing = False

    def _tag_of(self, details: Details) -> int:
        return int(details.get("generation") or 0)

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        takes_generation = "generation" in inspect.signature(fs.url).parameters  # an older gcsfs ignores it
        if not (listed.tag and takes_generation):
            return super()._read(fs, path, start, stop, listed)
        data = fs.cat_file(path, generation=str(listed.tag), **span_of(start, stop, listed))
        return Piece(start, data, listed)


class AzureDriver(Driver):
    """A download comes with its ETag, which adlfs drops. So adlfs's client is asked directly."""

    reads_need_listing = False

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        from azure.core.exceptions import ResourceNotFoundError

        container, name, version = fs.split_path(path)

        async def download() -> Piece:
            async with fs.service_client.get_blob_client(container, name) as blob:
                stream = await blob.download_blob(start, stop - start, version_id=version)
                entry = listed._replace(tag=tag_for(stream.properties.etag))
                return Piece(start, await stream.readall(), entry)

        try:
            return sync(fs.loop, download)
        except ResourceNotFoundError:
            raise FileNotFoundError(path) from None


class _LoginDriver(Driver):
    """For a URL that may hold a user and a password, whose escapes fsspec would leave in."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        url, secrets = split_secrets(url)
        if secrets.login:
            user, _, password = secrets.login.removesuffix("@").partition(":")
            options = {**options, "username": unquote(user), "password": unquote(password)}
        super().__init__(url, options)


class SftpDriver(_LoginDriver):
    """The look that follows a read is a `stat`."""

    def _disconnect(self, fs: Any) -> None:
        fs.client.close()


class FtpDriver(_LoginDriver):
    """fsspec takes any failure for a missing file or an empty folder, and looks at a file only in a listing."""

    reads_need_listing = False

    def _list(self, fs: Any, path: str) -> dict[str, Entry]:
        if not fs.ls(path) and path not in fs.dircache:  # a listing that has failed is not cached
            fs.ftp.voidcmd("TYPE I")  # raises if the connection is at fault
            raise PermissionError("the server does not list this folder")
        return super()._list(fs, path)

    def _info(self, fs: Any, path: str) -> Entry:
        try:
            return super()._info(fs, path)
        except FileNotFoundError:
            fs.ftp.voidcmd("TYPE I")  # raises if the connection is at fault
            raise

    def _read(self, fs: Any, path: str, start: int, stop: int, listed: Entry) -> Piece:
        ftp = fs.ftp
        ftp.voidcmd("TYPE I")
        try:
            connection = ftp.transfercmd(f"RETR {path}", start or None)
        except ftplib.error_perm as error:
            raise Refused(f"the server answered {error}, so it is gone or access is denied") from None
        with connection, connection.makefile("rb") as stream:
            data = stream.read(stop - start)
        with contextlib.suppress(ftplib.error_temp):  # its answer to a transfer that we have ended early
            ftp.voidresp()
        details = {"type": "file", "size": listed.size, "modify": ""}
        with contextlib.suppress(ftplib.error_perm):  # not every server knows these two
            details["size"] = ftp.size(path)
            details["modify"] = ftp.voidcmd(f"MDTM {path}").split()[1]
        return Piece(start, data, self._entry_of(details))

    def _time_of(self, details: Details) -> float:
        whole_seconds = details.get("modify", "").partition(".")[0]
        try:
            return calendar.timegm(time.strptime(whole_seconds, "%Y%m%d%H%M%S"))
        except ValueError:  # a server without MLSD lists a time for people to read
            return 0


DRIVERS: dict[str, type[Driver]] = {
    **dict.fromkeys(("gs", "gcs"), GoogleDriver),
    **dict.fromkeys(("az", "abfs", "abfss"), AzureDriver),
    **dict.fromkeys(("sftp", "ssh"), SftpDriver),
    "ftp": FtpDriver,
}
