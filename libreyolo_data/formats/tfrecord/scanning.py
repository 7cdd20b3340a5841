"""Going through the records of a split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from ...config import Config
from ...errors import DataError
from ...io.stores import ByteStore
from ...structures.columns import Strings
from ...structures.index import Files
from ..finding.tfrecord_files import RECORD_FILES
from .examples import ByteRange, Record, read_example
from .framing import HEADER_BYTES, read_records
from .unpacking import RecordFile, seekable_file


@dataclass(frozen=True, slots=True)
class ScannedRecord:
    """A record and its place, or what is wrong with the record at that place."""

    file: RecordFile
    number: int  # from 1, within the file
    record: Record | None
    error: str = ""

    @property
    def image_name(self) -> str:
        """The file name that the record gives its image, without folders. It may be empty."""
        if self.record is None:
            return ""
        return self.record.name.replace("\\", "/").rpartition("/")[2]

    @property
    def title(self) -> str:
        """What the record's image is called in messages and in `dataset.files`."""
        return f"{self.file.path}#{self.number}/{self.image_name}".removesuffix("/")


def scan_split(config: Config, split: str) -> Iterator[ScannedRecord]:
    """Yield every record of a split, in order."""
    for path in RECORD_FILES.of_split(config, split):
        file = seekable_file(str(path), config.store)
        with file.open(config.store) as stream:
            for number, (offset, payload) in enumerate(read_records(stream, file.path), 1):
                try:
                    record = read_example(payload, offset)
                except (DecodeError, ValueError, DataError) as error:
                    cause = f"record {number}, at byte {offset - HEADER_BYTES}: {error}"
                    yield ScannedRecord(file, number, None, cause)
                else:
                    yield ScannedRecord(file, number, record)


def parts_of_files(
    paths: Sequence[str], byte_ranges: Sequence[ByteRange], titles: Sequence[str] | None, store: ByteStore
) -> Files:
    """Return the encoded images that lie at `byte_ranges` in the files at `paths`."""
    spans = np.array(byte_ranges, np.int64).reshape(-1, 2)
    return Files(Strings(paths), spans, None if titles is None else Strings(titles), store)
