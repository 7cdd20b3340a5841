"""Building one batch on the host. This is the work of a loader's threads or processes.

The steps are: pick the images, fetch them, draw the plan, move the targets, and then either render the images
or lay out that work for the device.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..augment.effects import Effects, draw_effects
from ..augment.picks import draw_picks
from ..augment.placement import draw_plan, needed_detail
from ..augment.plan import Plan
from ..errors import Problem
from ..io.images import Size
from ..reading.map_codecs import Note
from ..reading.reading import Sample, SampleInfo
from ..render.device_work import DeviceSample, DeviceWork, lay_out, output_colours
from ..render.pixels import compose, pixel_grids, write_planes
from ..render.targets import Allocate, Arrays, Targets
from ..structures.index import Index, SampleKey
from ..structures.timings import Timings
from .cache.pixels import Cache
from .cache.verdicts import Verdicts
from .cpu_transforms.transforms import BatchTransforms, Turn, regions_of
from .epoch import Epoch
from .fetching import Fetched, Fetcher
from .tiles.reader import ImagePool, TileReader
from .window import Fetch

Covers = Mapping[int, NDArray[np.bool_]]  # the pasted pixels of each sample that has any


def render_on_host(
    epoch: Epoch,
    plan: Plan,
    sources: list[SampleInfo],
    covers: Covers,
    effects: Effects,
    allocate: Allocate,
    finish: BatchTransforms | None,
) -> NDArray[Any]:
    """Return the (B, C, H, W) images of a batch."""
    output = epoch.output
    width, height = plan.size
    images = allocate("images", (plan.batch_size, output.channels, height, width), output.dtype)
    pixels = [source.pixels for source in cast(list[Sample], sources)]
    canvases = compose(plan, pixel_grids(sources), pixels, epoch.recipe, covers)
    planes = images[:, ::-1] if output.bgr else images
    colour = effects.colour if output.coloured else None
    write_planes(canvases, planes, colour, output.levels, finish)
    return images


def device_work_of(
    epoch: Epoch, position: int, plan: Plan, fetched: Fetched, covers: Covers, effects: Effects
) -> DeviceWork:
    """Return what the device needs to render a batch."""
    sources = cast(list[DeviceSample], fetched.sources)
    output = epoch.output
    colours = output_colours(plan.batch_size, output.channels, effects.colour, output.levels, output.bgr)
    arrivals = {}
    for key, sample in fetched.arriving.items():
        if isinstance(sample, DeviceSample) and sample.arrival:  # it is neither bad nor in the device's cache
            arrivals[key] = sample.arrival
    return DeviceWork(
        kernel_input=lay_out(plan, sources, epoch.recipe.pad, covers, colours),
        keys=np.array(fetched.keys, np.int64),
        addresses=np.array([source.address for source in sources], np.int64),
        arrivals=arrivals,
        keep_from=epoch.first_needed_after(position),
    )


class DeferredTargets(NamedTuple):
    """What a batch's targets are made from once the user's modules have drawn their warps."""

    plan: Plan
    sources: list[SampleInfo]


@dataclass(eq=False)
class HostBatch:
    """A batch before the device stage. It has no files if none of its images could be read."""

    timings: Timings = field(default_factory=Timings)
    problems: list[Problem] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)
    cache_trouble: str | None = None
    arrays: Arrays = field(default_factory=dict)
    files: list[tuple[str, ...]] = field(default_factory=list)
    sample_keys: tuple[SampleKey, ...] = ()
    counts: list[int] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    deferred: DeferredTargets | None = None
    device_work: DeviceWork | None = None  # what the images are still to be made from


def count_objects(arrays: Arrays, plan: Plan) -> list[int]:
    """Return the number of objects in each sample."""
    samples = arrays.get("batch_index", np.zeros(0, np.int64))
    return np.bincount(samples, minlength=plan.batch_size).tolist()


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
        if self.cache and epoch.cache:
            self.cache.refresh(number, epoch.cache)
        if epoch.route.decode == "device":
            self.verdicts.refresh()

    def tile_reader(self, epoch: Epoch, pool: ImagePool, is_cancelled: Callable[[], bool]) -> TileReader:
        """Return what reads the tiles of a pass over a tiled dataset."""
        assert self.index.tiling is not None
        return TileReader(self.index.tiling.whole, epoch, self._cache_of(epoch), pool, is_cancelled)

    def _cache_of(self, epoch: Epoch) -> Cache | None:
        return self.cache if epoch.cache else None

    def _index_of(self, epoch: Epoch) -> Index:
        return self.index if epoch.tiles is None else epoch.tiles

    def targets(self, epoch: Epoch, allocate: Allocate) -> Targets:
        """Return what makes an epoch's targets."""
        index = self._index_of(epoch)
        return Targets(index, epoch.recipe, allocate, epoch.output.dtype, self.mask_stride, self.overlap)

    def build(
        self,
        epoch: Epoch,
        position: int,
        fetch: Fetch,
        allocate: Allocate,
        is_cancelled: Callable[[], bool],
        tiles: TileReader | None,
        turn: Turn = nullcontext,
    ) -> HostBatch:
        """Build one batch. The user's steps wait for their `turn`."""
        batch = HostBatch()
        timings = batch.timings
        recipe = epoch.recipe
        index = self._index_of(epoch)
        rng = epoch.random_stream(position)

        own = epoch.own(position)
        picks = draw_picks(recipe, np.arange(own.start, own.stop), epoch.window(position), rng)

        detail = needed_detail(recipe, self.size)
        cache = self._cache_of(epoch)
        fetcher = Fetcher(index, epoch, detail, cache, self.verdicts, timings, is_cancelled, tiles)
        fetched = fetcher.fetch(position, picks.positions.tolist(), fetch)
        sources = fetched.sources
        batch.problems = fetched.problems
        batch.cache_trouble = cache.trouble if cache else self.verdicts.trouble
        if not sources:
            return batch
        if len(sources) < len(picks.positions):  # evaluation leaves unreadable images out
            picks = draw_picks(recipe, np.arange(len(sources)), range(1), rng)

        clock = perf_counter()
        plan = draw_plan(recipe, picks, sources, index, self.size, rng)
        batch.effects = draw_effects(recipe, plan.batch_size, plan.size, rng, self.index.schema.channels)
        clock = timings.lap("plan", clock)

        covers = self._add_targets(batch, epoch, plan, sources, allocate)
        clock = timings.lap("labels", clock)

        if is_cancelled():
            raise CancelledError
        finish = None
        if epoch.cpu_transforms:
            # These are the batch's last draws, so that all the others are those of a loader without the steps.
            seeds = rng.integers(2**63, size=plan.batch_size).tolist()
            regions = regions_of(plan, is_padded_to_largest=self.size is None)
            finish = BatchTransforms(epoch.cpu_transforms, seeds, batch.files, regions, turn)
        if epoch.route.render == "device":
            batch.device_work = device_work_of(epoch, position, plan, fetched, covers, batch.effects)
        else:
            batch.arrays["images"] = render_on_host(
                epoch, plan, sources, covers, batch.effects, allocate, finish
            )
        timings.lap("render", clock)
        if finish:
            timings.seconds["render"] -= finish.seconds
            timings.seconds["custom"] += finish.seconds
        timings.images = plan.batch_size
        return batch

    def _add_targets(
        self, batch: HostBatch, epoch: Epoch, plan: Plan, sources: list[SampleInfo], allocate: Allocate
    ) -> Covers:
        targets = self.targets(epoch, allocate)
        covers: Covers = {}
        if epoch.output.defers_targets:
            batch.deferred = DeferredTargets(plan, [source.without_image() for source in sources])
            if epoch.recipe.copy_paste:
                _, covers = targets(plan, sources)
        else:
            batch.arrays, covers = targets(plan, sources)
        batch.files = _files_of_samples(plan, sources)
        batch.sample_keys = tuple(targets.index.key(sources[tile].row) for tile in plan.main_tiles.tolist())
        batch.notes = {note for source in sources for note in source.notes}
        batch.counts = count_objects(batch.arrays, plan)
        return covers


def _files_of_samples(plan: Plan, sources: list[SampleInfo]) -> list[tuple[str, ...]]:
    files: list[list[str]] = [[] for _ in range(plan.batch_size)]
    for sample, source in zip(plan.tile_samples.tolist(), sources):
        files[sample].append(source.name)
    return [tuple(names) for names in files]
