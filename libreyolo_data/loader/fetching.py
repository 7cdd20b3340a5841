"""Getting the samples that a batch has picked: from a cache or the disk, and in place of bad ones."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from time import perf_counter

from ..errors import DataError, ImageError, Problem
from ..io.images import Detail
from ..reading.reading import SampleInfo, read_sample, unreadable, with_outlines
from ..reading.substitution import substitute
from ..render.arrivals import with_pixels
from ..structures.index import Index
from ..structures.prefetch import request_targets
from ..structures.timings import Timings
from .cache.pixels import Cache
from .cache.verdicts import Verdicts
from .device_reader import DeviceReader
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
