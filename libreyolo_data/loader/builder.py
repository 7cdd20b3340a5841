"""Building one batch on the host. This is the work of a loader's threads or processes.

The steps are: pick the images, fetch them, draw the plan, move the targets, and then either render the images
or lay out that work for the device.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from time import perf_counter
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..augment.effects import Effects, draw_effects
from ..augment.picks import draw_picks
from ..augment.placement import draw_plan, needed_detail
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..errors import DataError, ImageError, Problem
from ..io.images import Size
from ..render.arrivals import DeviceSample, with_pixels
from ..render.device_work import DeviceWork, lay_out
from ..render.kernel_input import output_colours
from ..render.output import Output
from ..render.pixels import compose, pixel_grids, write_planes
from ..render.targets import Allocate, Arrays, Targets
from ..samples.map_codecs import Note
from ..samples.reading import Sample, SampleInfo, read_sample, unreadable, with_outlines
from ..structures.index import Index
from ..structures.timings import Timings
from .cache.pixels import Cache
from .cache.verdicts import Verdicts
from .device_reader import DeviceReader
from .order import random_stream
from .stats import Route
from .window import Decoded, Fetch, Read, Reserve, mixing_window, on_heap

Covers = Mapping[int, NDArray[np.bool_]]  # the pasted pixels of each sample that has any


@dataclass(eq=False)
class HostBatch:
    """A batch before the device stage. It has no files if none of its images could be read."""

    timings: Timings = field(default_factory=Timings)
    problems: list[Problem] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)
    cache_trouble: str | None = None
    arrays: Arrays = field(default_factory=dict)
    files: list[tuple[str, ...]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    deferred: tuple[Plan, list[SampleInfo]] | None = None  # what the targets are still to be made from
    device_work: DeviceWork | None = None  # what the images are still to be made from


@dataclass(frozen=True, eq=False)
class Epoch:
    """What may change from one pass to the next."""

    rows: np.ndarray  # this rank's samples, in order
    positions: range  # the batches of this pass
    recipe: Augment
    key: tuple[int, int, int]  # seed, epoch and rank
    is_training: bool
    skip_errors: bool
    route: Route
    output: Output
    device_cache: np.ndarray | None  # its entries when the pass began


def count_objects(arrays: Arrays, plan: Plan) -> list[int]:
    """Return the number of objects in each sample."""
    return np.bincount(arrays.get("batch_index", np.zeros(0, np.int64)), minlength=plan.batch_size).tolist()


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the batches of one loader."""

    index: Index
    batch_size: int
    size: Size | None
    mask_stride: int
    overlap: bool
    cache: Cache | None
    verdicts: Verdicts

    def begin(self, epoch: Epoch, number: int) -> None:
        """Get ready for the pass of this `number`, taking in what other processes have cached."""
        if self.cache:
            self.cache.refresh(number)
        if epoch.route.decode == "device":
            self.verdicts.refresh()

    def own(self, epoch: Epoch, position: int) -> range:
        """Return where in the epoch's order the main images of a batch are."""
        return range(position * self.batch_size, min((position + 1) * self.batch_size, len(epoch.rows)))

    def span(self, epoch: Epoch, position: int) -> range:
        """Return where in the epoch's order all images of a batch are drawn from."""
        size = mixing_window(self.batch_size) if epoch.recipe.mixes else self.batch_size
        end = min(max(self.own(epoch, position).stop, size), len(epoch.rows))
        return range(max(end - size, 0), end)

    def targets(self, epoch: Epoch, allocate: Allocate) -> Targets:
        """Return what makes an epoch's targets."""
        return Targets(self.index, epoch.recipe, allocate, epoch.output.dtype, self.mask_stride, self.overlap)

    def build(
        self, epoch: Epoch, position: int, fetch: Fetch, allocate: Allocate, is_cancelled: Callable[[], bool]
    ) -> HostBatch:
        """Build one batch."""
        batch = HostBatch()
        recipe = epoch.recipe
        rng = random_stream(*epoch.key, position)
        own = self.own(epoch, position)
        picks = draw_picks(recipe, np.arange(own.start, own.stop), self.span(epoch, position), rng)

        picked = picks.positions.tolist()
        arriving = self._arriving(epoch, position)
        read = self._reader(epoch, batch.timings, is_cancelled)
        self._request(epoch, own)
        fetched = fetch(own, [*picked, *arriving], read)
        sources, keys = self._readable(epoch, picked, fetched, read, batch.problems)
        batch.cache_trouble = self.cache.trouble if self.cache else self.verdicts.trouble
        if not sources:
            return batch
        if len(sources) < len(picked):  # evaluation leaves unreadable images out
            picks = draw_picks(recipe, np.arange(len(sources)), range(1), rng)

        clock = perf_counter()
        plan = draw_plan(recipe, picks, sources, self.index, self.size, rng)
        batch.effects = draw_effects(recipe, plan.batch_size, plan.size, rng)
        clock = batch.timings.lap("plan", clock)

        covers = self._add_targets(batch, epoch, plan, sources, allocate)
        clock = batch.timings.lap("labels", clock)

        if is_cancelled():
            raise CancelledError
        if epoch.route.render == "device":
            new = dict(zip(arriving, fetched[len(picked) :]))
            new.update((key, source) for key, source in zip(keys, sources) if key < 0)
            keep_from = self.span(epoch, position + 1).start if recipe.mixes else own.stop
            self._add_device_work(batch, epoch, plan, sources, covers, keys, new, keep_from)
        else:
            self._add_images(batch, epoch, plan, sources, covers, allocate)
        batch.timings.lap("render", clock)
        batch.timings.images = plan.batch_size
        return batch

    def _arriving(self, epoch: Epoch, position: int) -> range:
        """Return the images that enter the device's window with this batch."""
        if epoch.route.render == "host":
            return range(0)
        if not epoch.recipe.mixes:
            return self.own(epoch, position)
        span = self.span(epoch, position)
        if position == epoch.positions.start:
            return span
        return range(self.span(epoch, position - 1).stop, span.stop)

    def _request(self, epoch: Epoch, own: range) -> None:
        """Have the disk work while the first images are decoded."""
        if self.cache:
            return
        rows = epoch.rows[own.start : own.stop]
        if self.index.maps is not None:
            self.index.maps.request(rows.tolist())
        if epoch.device_cache is not None:
            rows = rows[epoch.device_cache["address"][rows] == 0]
        self.index.images.request(rows.tolist())

    def _reader(self, epoch: Epoch, timings: Timings, is_cancelled: Callable[[], bool]) -> Read:
        index = self.index
        detail = needed_detail(epoch.recipe, self.size)
        for_device = epoch.route.render == "device"
        verdicts = self.verdicts if epoch.route.decode == "device" else None
        device_reader = DeviceReader(index, detail, verdicts, epoch.device_cache)

        def read_row(row: int, reserve: Reserve) -> tuple[SampleInfo, bool]:
            if self.cache:
                sample, was_decoded = self.cache.read(row, detail, reserve)
                return with_pixels(sample) if for_device else sample, was_decoded
            if for_device:
                return device_reader.read(row, reserve)
            return read_sample(index, row, detail), True

        def read(position: int, reserve: Reserve) -> Decoded:
            if is_cancelled():
                raise CancelledError
            clock = perf_counter()
            try:
                sample, was_decoded = read_row(int(epoch.rows[position]), reserve)
                timings.decodes += was_decoded
                return with_outlines(sample, index)
            except DataError as error:
                return error
            finally:
                timings.lap("decode", clock)

        return read

    def _readable(
        self, epoch: Epoch, positions: list[int], results: list[Decoded], read: Read, problems: list[Problem]
    ) -> tuple[list[SampleInfo], list[int]]:
        """Return the samples at `positions`, and their keys as in `DeviceWork`.

        In training, the next good sample stands in for a bad one.
        """
        sources: list[SampleInfo] = []
        keys = []
        for first, result in zip(positions, results):
            position = first
            while isinstance(result, DataError):
                if not epoch.skip_errors:
                    raise result
                problems.append(unreadable(self.index, int(epoch.rows[position]), result))
                if not epoch.is_training:
                    break
                position = (position + 1) % len(epoch.rows)
                if position == first:
                    raise ImageError(f"No image of this epoch can be read. The last: {result}")
                result = read(position, on_heap)
            else:
                keys.append(first if position == first else -1 - len(sources))
                sources.append(result)
        return sources, keys

    def _add_targets(
        self, batch: HostBatch, epoch: Epoch, plan: Plan, sources: list[SampleInfo], allocate: Allocate
    ) -> Covers:
        targets = self.targets(epoch, allocate)
        covers: Covers = {}
        if epoch.output.defers_targets:
            batch.deferred = plan, [source.without_image() for source in sources]
            if epoch.recipe.copy_paste:
                _, covers = targets(plan, sources)
        else:
            batch.arrays, covers = targets(plan, sources)
        files: list[list[str]] = [[] for _ in range(plan.batch_size)]
        for sample, source in zip(plan.tile_samples.tolist(), sources):
            files[sample].append(source.name)
        batch.files = [tuple(group) for group in files]
        batch.notes = {note for source in sources for note in source.notes}
        batch.counts = count_objects(batch.arrays, plan)
        return covers

    def _add_images(
        self,
        batch: HostBatch,
        epoch: Epoch,
        plan: Plan,
        sources: list[SampleInfo],
        covers: Covers,
        allocate: Allocate,
    ) -> None:
        output = epoch.output
        images = allocate("images", (plan.batch_size, 3, *plan.size[::-1]), output.dtype)
        pixels = [source.pixels for source in cast(list[Sample], sources)]
        write_planes(
            compose(plan, pixel_grids(sources), pixels, epoch.recipe, covers),
            images[:, ::-1] if output.bgr else images,
            batch.effects.colour if output.coloured else None,
            output.levels,
        )
        batch.arrays["images"] = images

    def _add_device_work(
        self,
        batch: HostBatch,
        epoch: Epoch,
        plan: Plan,
        sources: list[SampleInfo],
        covers: Covers,
        keys: list[int],
        new: dict[int, Decoded],
        keep_from: int,
    ) -> None:
        tiles = cast(list[DeviceSample], sources)
        colours = output_colours(plan.batch_size, batch.effects.colour, epoch.output.levels, epoch.output.bgr)
        batch.device_work = DeviceWork(
            kernel_input=lay_out(plan, tiles, epoch.recipe.pad, covers, colours),
            keys=np.array(keys, np.int64),
            addresses=np.array([source.address for source in tiles], np.int64),
            arrivals={
                key: sample.arrival
                for key, sample in new.items()
                if isinstance(sample, DeviceSample) and sample.arrival
            },
            keep_from=keep_from,
        )
