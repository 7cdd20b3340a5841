"""Decoding every sample once, for the checks that need pixels."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, Problem
from ..index_ops.hashes import MINIATURE_SIDE, THUMBNAIL_DETAIL, miniature, thumbnail
from ..io.images import for_channels, read_header
from ..io.images.colours import distinct
from ..io.progress import progress_bar
from ..reading.reading import read_info, read_sample, unreadable, with_outlines
from ..reading.scanning import Allowance
from ..structures.index import Index
from ..structures.maps import Depth
from ..structures.prefetch import request_following

UNREADABLE = ("images.corrupt", "files.missing_image")  # the problems of an image's own file
_ROWS_PER_CHUNK = 64
_DEPTH_STRIDE = 4  # the median depth is taken from every fourth pixel of every fourth row


@dataclass(eq=False)
class Scan:
    """What each of n images turned out to be. Of one that was not decoded, only the digest may be set."""

    is_decoded: NDArray[np.bool_]  # (n,)
    digests: NDArray[np.bytes_]  # (n,) SHA-1; empty if the file cannot be read or is empty
    sizes: NDArray[np.int64]  # (n, 2) width and height in pixels
    modes: NDArray[np.str_]  # (n,) Pillow's names, such as "RGB"
    bands: NDArray[np.int64]  # (n,) in the file, with alpha
    orientations: NDArray[np.uint8]  # (n,) as EXIF numbers them; 1 is upright
    is_turned: NDArray[np.bool_]  # (n,) the loader applies that orientation
    thumbnails: NDArray[np.uint8]  # (n, 8, 9) grey
    miniatures: NDArray[np.uint8]  # (n, 40, 40) grey
    depths: NDArray[np.float64]  # (n,) the median valid depth, or NaN
    has_pixels: NDArray[np.bool_] | None = None  # (classes,) for class masks: some mask has the class
    problems: list[Problem] = field(default_factory=list)


def scan_images(index: Index, title: str, workers: int | None, progress: bool) -> Scan:
    """Read every sample as the loader would."""
    scanner = _Scanner(index)
    chunk_starts = range(0, len(index), _ROWS_PER_CHUNK)
    pool = ThreadPoolExecutor(workers or os.cpu_count())
    try:
        with progress_bar(title, len(index), progress) as advance:
            for problems in pool.map(scanner.read_chunk, chunk_starts):
                scanner.scan.problems += problems
                advance(_ROWS_PER_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)
    return scanner.scan


def _empty_scan(index: Index) -> Scan:
    count = len(index)
    scan = Scan(
        is_decoded=np.zeros(count, bool),
        digests=np.zeros(count, "S20"),
        sizes=np.zeros((count, 2), np.int64),
        modes=np.zeros(count, "U6"),
        bands=np.zeros(count, np.int64),
        orientations=np.zeros(count, np.uint8),
        is_turned=np.zeros(count, bool),
        thumbnails=np.zeros((count, 8, 9), np.uint8),
        miniatures=np.zeros((count, MINIATURE_SIDE, MINIATURE_SIDE), np.uint8),
        depths=np.full(count, np.nan),
    )
    schema = index.schema
    if not schema.kind.has_labels and schema.maps[0].field == "masks":
        scan.has_pixels = np.zeros(len(schema.names), bool)
    return scan


class _Scanner:
    """Fills a `Scan`. Several threads may use it at once, each for rows of its own."""

    def __init__(self, index: Index) -> None:
        self.scan = _empty_scan(index)
        self._index = index
        self._allowance = Allowance()
        self._has_depth = any(type(kind) is Depth for kind in index.schema.maps)
        # The reader has reported the targets that are missing; their images are still worth a look.
        self._images_without_target = {
            problem.image for problem in index.problems if problem.kind == "targets.missing"
        }
        self._reported_images = {problem.image for problem in index.problems if problem.kind in UNREADABLE}
        self._index_without_targets = index.replace(codecs=None)

    def read_chunk(self, start: int) -> list[Problem]:
        """Scan the rows of one chunk, and return their problems."""
        end = min(start + _ROWS_PER_CHUNK, len(self._index))
        problems = []
        for row in range(start, end):
            request_following(self._index, row)
            problems += self._read_row(row)
        return problems

    def _read_row(self, row: int) -> list[Problem]:
        index = self._index
        scan = self.scan
        name = index.images.name(row)
        readable = self._index_without_targets if name in self._images_without_target else index
        try:
            data = index.images.read(row)
            if data:
                scan.digests[row] = hashlib.sha1(data).digest()
            header = for_channels(read_header(data, name), index.schema.channels)
            with self._allowance.for_image(header):
                sample = read_sample(readable, row, THUMBNAIL_DETAIL, (data, header))
            sample = with_outlines(sample, index)
            if header.orientation > 1:
                _, view = read_info(readable, row, header, detail=None)
                scan.is_turned[row] = view.orientation > 1
        except DataError as error:
            problem = unreadable(index, row, error)
            is_reported = problem.kind in UNREADABLE and name in self._reported_images
            return [] if is_reported else [problem]

        scan.is_decoded[row] = True
        scan.sizes[row] = sample.size
        scan.thumbnails[row] = thumbnail(sample)
        scan.miniatures[row] = miniature(sample)
        scan.modes[row] = header.mode
        scan.bands[row] = header.bands
        scan.orientations[row] = header.orientation
        if sample.maps:
            self._record_target(row, sample.maps[0])
        return [
            Problem(index.label_files[row], None, note.cause, note.kind, fatal=False, image=sample.name)
            for note in sample.notes
        ]

    def _record_target(self, row: int, target: NDArray[Any]) -> None:
        """Note the classes in an (H, W) class mask, or the median of an (H, W) depth map."""
        has_pixels = self.scan.has_pixels
        if has_pixels is not None:
            classes = distinct(target)
            has_pixels[classes[classes < len(has_pixels)]] = True
        if self._has_depth:
            depths = target[::_DEPTH_STRIDE, ::_DEPTH_STRIDE]
            valid = depths[depths > 0]
            if len(valid):
                self.scan.depths[row] = np.median(valid)
