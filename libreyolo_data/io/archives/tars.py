"""Tars, listed by `tarfile`. It takes a missing or broken header for the end, so the end is checked here."""

import posixpath
import re
import tarfile
import zlib
from typing import Any, BinaryIO

from ...errors import ArchiveError
from ..file_names import may_be_image
from .members import PLAIN, Entries, damaged, refuse_bomb, refuse_too_many

_END_BYTES = 2 * tarfile.BLOCKSIZE  # of zeros; many packers add more, to fill the last record
_SHORTEST_RECORD = tarfile.RECORDSIZE // 2  # that of pax and cpio
_ONLY_TIMES = re.compile(rb"(\d+ [acm]time=[\d.]+\n)+")
_NO_FILES = (b"V", b"D")  # GNU's label of a volume, and its record of a folder for incremental backups
_SUMMED_BYTES = 64 << 20
_TEXT_ENDINGS = (".txt", ".json", ".jsonl", ".ndjson", ".xml", ".csv", ".yaml", ".yml")


class _QuickInfo(tarfile.TarInfo):
    """Reads only the name, kind and size from the usual header. `tarfile` spends most of its time on the rest."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        has_short_name = len(buf) == tarfile.BLOCKSIZE and (not buf[345] or buf[257:265] == tarfile.GNU_MAGIC)
        if not has_short_name or buf[156:157] not in (tarfile.REGTYPE, tarfile.XHDTYPE):
            return super().frombuf(buf, encoding, errors)
        # The low half of Adler-32 is one more than the sum of the bytes, and far quicker than `sum`.
        total = (zlib.adler32(buf[:148] + b" " * 8 + buf[156:]) & 0xFFFF) - 1
        size = buf[124:136].strip(b"\0 ")
        if buf[148:156].strip(b"\0 ").lstrip(b"0") != b"%o" % total or not size.isdigit():
            return super().frombuf(buf, encoding, errors)
        info = cls(buf[:100].partition(b"\0")[0].decode(encoding, errors))
        info.type = buf[156:157]
        info.size = int(size, 8)
        return info

    def _proc_member(self, tar: Any) -> Any:
        """Pass over a pax header that has only times, as Python and macOS put before each file."""
        if self.type == tarfile.XHDTYPE and 0 < self.size <= tarfile.BLOCKSIZE:
            records = tar.fileobj.peek(self.size)[: self.size]
            if len(records) == self.size and _ONLY_TIMES.fullmatch(records):
                tar.fileobj.read(tarfile.BLOCKSIZE)
                return self.fromtarfile(tar)
        return super()._proc_member(tar)  # type: ignore[misc]


def read_entries(file: BinaryIO, archive: str, packed_size: int) -> Entries:
    """Return what a tar lists, or raise if it is damaged or past a limit. `file` is read from start to end.

    A tar has no checksums for its files. Those that may hold labels get one, which tells a later state of the
    archive from this one.
    """
    entries = Entries([], [], {})
    start = b""
    try:
        tar = tarfile.TarFile(fileobj=file, tarinfo=_QuickInfo, encoding="utf-8")
        while (member := tar.next()) is not None:
            tar.members.clear()  # type: ignore[attr-defined]
            refuse_bomb(tar.offset, packed_size, archive)
            if member.size < 0:
                raise tarfile.ReadError("a size is negative")
            may_hold_labels = member.isreg() and not may_be_image(member.name)
            start = file.read(min(member.size, _SUMMED_BYTES)) if may_hold_labels else b""
            _add(member, zlib.crc32(start), entries, archive)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise damaged(
            archive, f"there is no whole tar header and file before byte {file.tell():,} ({error})"
        ) from None
    if start.endswith(bytes(4)) and entries.names[-1].lower().endswith(_TEXT_ENDINGS):
        raise damaged(archive, f"it is all zeros from within {entries.names[-1]!r}")
    _check_end(file, tar.offset, archive)
    return entries


def _add(member: tarfile.TarInfo, crc: int, entries: Entries, archive: str) -> None:
    name = member.name
    is_given_twice = member.islnk() and member.linkname == name
    if is_given_twice or member.type in _NO_FILES:
        return
    if member.isdir():
        name += "/"
    elif member.islnk():
        entries.links[len(entries.names)] = member.linkname
    elif member.issym():
        entries.links[len(entries.names)] = posixpath.join(posixpath.dirname(name), member.linkname)
    elif not member.isreg() or member.issparse():
        raise ArchiveError(f"{archive}: {name!r} is a device or a sparse file. Pack only plain files.")
    entries.names.append(name)
    entries.rows.append((member.offset_data, member.size, member.size, PLAIN, crc))
    refuse_too_many(len(entries.names), archive)


def _check_end(file: BinaryIO, end: int, archive: str) -> None:
    """Raise unless the last member, which ends at `end`, is followed by the zeros that packers write."""
    file.seek(end)
    tail = file.read(tarfile.RECORDSIZE + _END_BYTES)
    if tail.strip(b"\0"):
        raise damaged(
            archive, f"it goes on after byte {end:,}, as if a header was wiped or two tars were joined"
        )
    if len(tail) < tarfile.BLOCKSIZE:
        raise damaged(archive, "it has no end")
    fills_record = (end + len(tail)) % _SHORTEST_RECORD == 0 and len(tail) < tarfile.RECORDSIZE + _END_BYTES
    if len(tail) > _END_BYTES and not fills_record:
        raise damaged(
            archive,
            f"it is all zeros from byte {end:,}, as a download is that was interrupted "
            "(if it only has another blocking factor, or was joined with `tar -A`, unpack it and open the folder)",
        )
