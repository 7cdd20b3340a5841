"""Building one batch on the host. This is the work of a loader's threads or processes."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from ..augment.effects import Effects, draw_effects
from ..augment.picks import draw_picks
from ..augment.pixels import Levels, compose, pixel_grids, write_planes
from ..augment.placement import draw_plan, needed_detail
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..augment.targets import Allocate, Arrays, Targets
from ..errors import DataError, ImageError, Problem
from ..images import Size
from ..index import Index
from ..map_codecs import Note
from ..samples import Sample, read_sample, unreadable, with_outlines
from .cache import Cache
from .order import random_stream
from .stats import Stats
from .window import Decoded, Fetch, Read, Reserve, mixing_window, on_heap


@dataclass(eq=False)
class HostBatch:
    """A rendered batch, before the device stage. It has no arrays if none of its images could be read."""

    stats: Stats = field(default_factory=Stats)
    problems: list[Problem] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)
    cache_trouble: str | None = None
    arrays: Arrays = field(default_factory=dict)
    files: list[tuple[str, ...]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    deferred: tuple[Plan, list[Sample]] | None = None  # what the targets are still to be made from


@dataclass(frozen=True)
class Output:
    """What the device stage asks of the host."""

    dtype: np.dtype  # uint8, or float32 scaled by `levels`
    levels: Levels
    bgr: bool
    coloured: bool  # apply the colour matrix
    defers_targets: bool  # the plan is not final until the user's modules have drawn


@dataclass(frozen=True, eq=False)
class Epoch:
    """What may change from one pass to the next."""

    rows: np.ndarray  # this rank's samples, in order
    recipe: Augment
    key: tuple[int, int, int]  # seed, epoch and rank
    skip_errors: bool


def count_objects(arrays: Arrays, plan: Plan) -> list[int]:
    """Return the number of objects in each sample."""
    return np.bincount(arrays.get("batch_index", np.zeros(0, np.int64)), minlength=plan.batch_size).tolist()


def keep_heap() -> None:
    """Have glibc keep freed memory, or it would hand back and fault in each batch's decoded images anew.

    It keeps up to twice the largest mapped block that it has freed; see mallopt(3).
    """
    np.empty(31 << 20, np.uint8)


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the batches of one loader."""

    index: Index
    batch_size: int
    size: Size | None
    output: Output
    mask_stride: int
    overlap: bool
    is_training: bool
    cache: Cache | None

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
        return Targets(self.index, epoch.recipe, allocate, self.output.dtype, self.mask_stride, self.overlap)

    def build(
        self, epoch: Epoch, position: int, fetch: Fetch, allocate: Allocate, is_cancelled: Callable[[], bool]
    ) -> HostBatch:
        """Decode, plan and render one batch."""
        batch, recipe, output = HostBatch(), epoch.recipe, self.output
        own, rng = self.own(epoch, position), random_stream(*epoch.key, position)
        picks = draw_picks(recipe, np.arange(own.start, own.stop), self.span(epoch, position), rng)
        if self.cache is None:  # the disk then works while the first images are decoded
            for row in epoch.rows[own].tolist():
                self.index.images.request(row)
                if self.index.maps is not None:
                    self.index.maps.request(row)
        positions, read = picks.positions.tolist(), self._reader(epoch, batch.stats, is_cancelled)
        sources = self._readable(epoch, positions, fetch(own, positions, read), read, batch.problems)
        batch.cache_trouble = self.cache.trouble if self.cache else None
        if len(sources) < len(positions):  # evaluation leaves unreadable images out
            if not sources:
                return batch
            picks = draw_picks(recipe, np.arange(len(sources)), range(1), rng)

        clock = perf_counter()
        plan = draw_plan(recipe, picks, sources, self.index, self.size, rng)
        batch.effects = draw_effects(recipe, plan.batch_size, plan.size, rng)
        clock = batch.stats.lap("plan", clock)

        targets = self.targets(epoch, allocate)
        if output.defers_targets:
            batch.deferred = plan, [replace(source, pixels=source.pixels[:0].copy()) for source in sources]
            covers = targets(plan, sources)[1] if recipe.copy_paste else {}
        else:
            batch.arrays, covers = targets(plan, sources)
        files: list[list[str]] = [[] for _ in range(plan.batch_size)]
        for sample, source in zip(plan.tile_samples.tolist(), sources):
            files[sample].append(source.name)
        batch.files = [tuple(group) for group in files]
        batch.notes = {note for source in sources for note in source.notes}
        batch.counts = count_objects(batch.arrays, plan)
        clock = batch.stats.lap("labels", clock)

        if is_cancelled():
            raise CancelledError
        images = batch.arrays["images"] = allocate(
            "images", (plan.batch_size, 3, *plan.size[::-1]), output.dtype
        )
        canvases = compose(plan, pixel_grids(sources), [source.pixels for source in sources], recipe, covers)
        write_planes(
            canvases,
            images[:, ::-1] if output.bgr else images,
            batch.effects.colour if output.coloured else None,
            output.levels,
        )
        batch.stats.lap("render", clock)
        batch.stats.images = plan.batch_size
        return batch

    def _reader(self, epoch: Epoch, stats: Stats, is_cancelled: Callable[[], bool]) -> Read:
        index, cache, detail = self.index, self.cache, needed_detail(epoch.recipe, self.size)

        def read(position: int, reserve: Reserve) -> Decoded:
            if is_cancelled():
                raise CancelledError
            clock, row = perf_counter(), int(epoch.rows[position])
            try:
                sample, was_decoded = (
                    cache.read(row, detail, reserve) if cache else (read_sample(index, row, detail), True)
                )
                stats.decodes += was_decoded
                return with_outlines(sample, index)
            except DataError as error:
                return error
            finally:
                stats.lap("decode", clock)

        return read

    def _readable(
        self, epoch: Epoch, positions: list[int], results: list[Decoded], read: Read, problems: list[Problem]
    ) -> list[Sample]:
        """Return the samples among `results`. In training, the next good one stands in for a bad one."""
        sources = []
        for first, result in zip(positions, results):
            position = first
            while isinstance(result, DataError):
                if not epoch.skip_errors:
                    raise result
                problems.append(unreadable(self.index, int(epoch.rows[position]), result))
                if not self.is_training:
                    break
                position = (position + 1) % len(epoch.rows)
                if position == first:
                    raise ImageError(f"No image of this epoch can be read. The last: {result}")
                result = read(position, on_heap)
            else:
                sources.append(result)
        return sources
