"""Decoding every sample once, for the checks that need pixels."""

import hashlib
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..curate.hashes import THUMBNAIL_DETAIL, thumbnail
from ..errors import DataError, Problem
from ..io.images import read_header
from ..io.images.colours import distinct
from ..samples.reading import read_sample, unreadable, with_outlines
from ..structures.index import Index
from ..structures.maps import Depth

_CHUNK = 64


@dataclass(eq=False)
class Scan:
    """What each of n images turned out to be. Where it is not `ok`, only its digest may be set."""

    ok: np.ndarray
    digests: np.ndarray  # SHA-1; empty if the file cannot be read or is empty
    sizes: np.ndarray  # (n, 2)
    modes: np.ndarray
    orientations: np.ndarray
    thumbnails: np.ndarray  # (n, 8, 9)
    depths: np.ndarray  # the median valid depth, or NaN
    has_pixels: np.ndarray | None = None  # (classes,) bool, for class masks: some mask has the class
    problems: list[Problem] = field(default_factory=list)


@contextmanager
def _progress(title: str, total: int, is_shown: bool) -> Iterator[Any]:
    if not is_shown:
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(file=sys.stderr), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def scan_images(index: Index, title: str, workers: int | None, progress: bool) -> Scan:
    """Read every sample as the loader would."""
    count = len(index)
    scan = Scan(
        ok=np.zeros(count, bool),
        digests=np.zeros(count, "S20"),
        sizes=np.zeros((count, 2), np.int64),
        modes=np.zeros(count, "U6"),
        orientations=np.zeros(count, np.uint8),
        thumbnails=np.zeros((count, 8, 9), np.uint8),
        depths=np.full(count, np.nan),
    )
    if not index.schema.kind.has_labels and index.schema.maps[0].field == "masks":
        scan.has_pixels = np.zeros(len(index.schema.names), bool)
    # The reader has reported the targets that are missing; their images are still worth a look.
    untargeted, bare = (
        {p.image for p in index.problems if p.kind == "targets.missing"},
        index.replace(codecs=None),
    )
    has_depth = any(type(kind) is Depth for kind in index.schema.maps)

    def read(row: int) -> list[Problem]:
        try:
            data = index.images.read(row)
            scan.digests[row] = data and hashlib.sha1(data).digest()
            header = read_header(data, index.images.name(row))
            sample = with_outlines(
                read_sample(
                    bare if index.images.name(row) in untargeted else index,
                    row,
                    THUMBNAIL_DETAIL,
                    (data, header),
                ),
                index,
            )
        except DataError as error:
            return [unreadable(index, row, error)]
        scan.ok[row], scan.sizes[row], scan.thumbnails[row] = True, sample.size, thumbnail(sample)
        scan.modes[row], scan.orientations[row] = header.mode, header.orientation
        if scan.has_pixels is not None and sample.maps:
            classes = distinct(sample.maps[0])
            scan.has_pixels[classes[classes < len(scan.has_pixels)]] = True
        if has_depth and sample.maps and len(valid := (some := sample.maps[0][::4, ::4])[some > 0]):
            scan.depths[row] = np.median(valid)
        return [
            Problem(index.label_files[row], None, note.cause, note.kind, False, sample.name)
            for note in sample.notes
        ]

    def read_chunk(start: int) -> list[Problem]:
        return [problem for row in range(start, min(start + _CHUNK, count)) for problem in read(row)]

    pool = ThreadPoolExecutor(workers or os.cpu_count())
    try:
        with _progress(title, count, progress) as advance:
            for found in pool.map(read_chunk, range(0, count, _CHUNK)):
                scan.problems += found
                advance(_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)
    return scan
