"""Getting the samples that a batch has picked: from a cache or the disk, and in place of bad ones.

That is nothing if the device has kept the image, the file's bytes if it may decode them, and otherwise pixels.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, ImageError, Problem
from ..io.images import Detail, Header, read_header
from ..io.images.jpeg import has_exif, hide_exif, is_sound, is_usual_kind
from ..reading.reading import SampleInfo, pixel_range_of, read_info, read_sample, unreadable, with_outlines
from ..reading.substitution import substitute
from ..render.device_work import NO_VERSION, Arrival, DeviceSample, reduced_size, with_pixels
from ..structures.index import Index
from ..structures.prefetch import request_targets
from ..structures.timings import Timings
from .cache.pixels import Cache
from .cache.verdicts import Verdict, Verdicts, file_version
from .epoch import Epoch
from .tiles.reader import TileReader
from .window import Decoded, Fetch, Reserve, on_heap


@dataclass(eq=False)
class Fetched:
    """The samples of one batch.

    Attributes:
        sources: One for each tile. Evaluation leaves out those that cannot be read.
        keys: What the device calls each source's image; see `DeviceWork`.
        arriving: The samples whose images reach the device with this batch, by key.
        problems: The bad images that were passed over.
    """

    sources: list[SampleInfo] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    arriving: dict[int, Decoded] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


class Fetcher:
    """Fetches the samples of one batch, and counts that work in `timings`."""

    def __init__(
        self,
        index: Index,
        epoch: Epoch,
        detail: Detail | None,
        cache: Cache | None,
        verdicts: Verdicts,
        timings: Timings,
        is_cancelled: Callable[[], bool],
        tiles: TileReader | None,
    ) -> None:
        self._tiles = tiles
        self._index = index
        self._epoch = epoch
        self._detail = detail
        self._cache = cache
        self._timings = timings
        self._is_cancelled = is_cancelled
        self._device_reader = None
        if epoch.route.render == "device":
            used_verdicts = verdicts if epoch.route.decode == "device" else None
            self._device_reader = DeviceReader(index, detail, used_verdicts, epoch.device_cache)

    def fetch(self, position: int, picked: Sequence[int], from_window: Fetch) -> Fetched:
        """Return the samples at the positions that the batch at `position` has `picked`."""
        own = self._epoch.own(position)
        arriving = self._epoch.arriving(position)
        wanted = [*picked, *arriving]
        if self._tiles is None:
            self._request(own)
            self._request(self._epoch.soon_needed(position))
        elif position == self._epoch.positions.start and self._epoch.recipe.mixes:
            # A tile that no batch picks would keep its whole image in memory.
            from_window(own, self._epoch.window(position), self._read)
        results = from_window(own, wanted, self._read)

        fetched = Fetched(arriving=dict(zip(arriving, results[len(picked) :])))
        for key, result in zip(picked, results):
            if isinstance(result, DataError):
                self._add_substitute(fetched, key, result)
            else:
                fetched.sources.append(result)
                fetched.keys.append(key)
        return fetched

    def _add_substitute(self, fetched: Fetched, position: int, error: DataError) -> None:
        """Deal with the bad sample at `position`. In training, the next good one stands in."""
        epoch = self._epoch
        if not epoch.skip_errors:
            raise error
        if not epoch.is_training:
            fetched.problems.append(unreadable(self._index, int(epoch.rows[position]), error))
            return
        read = functools.partial(self._read, reserve=on_heap, is_substitute=True)
        result = substitute(self._index, epoch.rows, position, error, read, fetched.problems.append)
        if isinstance(result, DataError):
            raise ImageError(f"No image of this epoch can be read. The last: {result}")
        key = -1 - len(fetched.sources)
        fetched.sources.append(result)
        fetched.keys.append(key)
        fetched.arriving[key] = result

    def _request(self, positions: range) -> None:
        """Have the disk or the server work while other images are decoded."""
        rows = self._epoch.rows[positions.start : positions.stop].tolist()
        if self._cache:
            rows = [row for row in rows if not self._cache.has(row, self._detail)]
        request_targets(self._index, rows)
        if self._epoch.device_cache is not None:
            addresses = self._epoch.device_cache["address"]
            rows = [row for row in rows if not addresses[row]]
        self._index.images.request(rows)

    def _read(self, position: int, reserve: Reserve, is_substitute: bool = False) -> Decoded:
        if self._is_cancelled():
            raise CancelledError
        clock = perf_counter()
        try:
            if self._tiles:
                tile = self._tiles.read(position, reserve, self._timings, is_substitute)
                return with_outlines(with_pixels(tile) if self._device_reader else tile, self._index)
            sample, was_decoded = self._read_row(int(self._epoch.rows[position]), reserve)
            self._timings.decodes += was_decoded
            return with_outlines(sample, self._index)
        except DataError as error:
            return error
        finally:
            self._timings.lap("decode", clock)

    def _read_row(self, row: int, reserve: Reserve) -> tuple[SampleInfo, bool]:
        """Return a sample in the form that its renderer takes, and whether the host decoded it."""
        if self._cache:
            sample, was_decoded = self._cache.read(row, self._detail, reserve)
            if self._device_reader:
                return with_pixels(sample), was_decoded
            return sample, was_decoded
        if self._device_reader:
            return self._device_reader.read(row, reserve)
        return read_sample(self._index, row, self._detail), True


@dataclass(frozen=True, eq=False)
class DeviceReader:
    """Reads the samples of one pass.

    Attributes:
        verdicts: None if the device decodes nothing.
        cached: The `CACHE_ENTRY` of each row when the pass began; None if the device has no cache.
    """

    index: Index
    detail: Detail | None
    verdicts: Verdicts | None
    cached: NDArray[np.void] | None

    def read(self, row: int, reserve: Reserve) -> tuple[DeviceSample, bool]:
        """Return a sample and whether the host decoded it. Raises whatever `read_sample` would."""
        images = self.index.images
        version = file_version(images, row)
        if sample := self._from_cache(row, version):
            return sample, False

        needs_host = self.index.schema.keeps_noise or pixel_range_of(self.index, row).is_given
        verdicts = None if needs_host else self.verdicts
        verdict = verdicts.get(version) if verdicts else None
        if verdict and verdict.is_sound and images.read_into(row, jpeg := reserve(verdict.length)):
            return self._from_jpeg(row, version, verdict, jpeg), False

        data = images.read(row)
        header = read_header(data, images.name(row))
        if file_version(images, row) != version:  # it changed while it was read
            version = NO_VERSION
        is_refused = verdict is not None and not verdict.is_sound
        if verdicts and not is_refused and is_usual_kind(data):
            verdict = Verdict(*header.stored, header.orientation, is_sound(data), has_exif(data), len(data))
            verdicts.add(version, verdict)
            if verdict.is_sound:
                jpeg = reserve(len(data))
                jpeg.data[:] = data
                return self._from_jpeg(row, version, verdict, jpeg), False

        decoded = read_sample(self.index, row, self.detail, (data, header))
        return with_pixels(decoded, version, (*header.stored, header.orientation)), True

    def _from_cache(self, row: int, version: int) -> DeviceSample | None:
        if self.cached is None:
            return None
        address, cached_version, step, labelled_width, width, height, orientation = self.cached[row].item()
        if not address or cached_version != version:
            return None
        info, _ = read_info(self.index, row, Header("", (width, height), orientation, "RGB"), self.detail)
        is_same = (info.step, info.size[0]) == (step, labelled_width)
        return DeviceSample(**vars(info), address=address) if is_same else None

    def _from_jpeg(self, row: int, version: int, verdict: Verdict, jpeg: NDArray[np.uint8]) -> DeviceSample:
        header = Header("JPEG", (verdict.width, verdict.height), verdict.orientation, "RGB")
        info, view = read_info(self.index, row, header, self.detail)
        if verdict.has_exif:
            hide_exif(jpeg)
        arrival = Arrival(
            data=jpeg,
            size=reduced_size(info.size, info.step),
            is_jpeg=True,
            step=info.step,
            orientation=view.orientation,
            is_swapped=self.index.swapped is not None and bool(self.index.swapped[row]),
            row=row,
            version=version,
            labelled_width=info.size[0],
            header=(verdict.width, verdict.height, verdict.orientation),
        )
        return DeviceSample(**vars(info), arrival=arrival)
