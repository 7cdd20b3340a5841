"""Building one batch on the host. This is the work of the loader's threads."""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from torch import Tensor

from ..augment.effects import Effects, draw_effects
from ..augment.picks import Picks, draw_picks
from ..augment.pixels import compose, pixel_grids, write_planes
from ..augment.placement import draw_plan, needed_detail
from ..augment.plan import Plan
from ..augment.targets import Arrays, Targets
from ..errors import DataError, ImageError, Problem
from ..gpu.buffers import as_tensor
from ..gpu.stage import Stage
from ..images import Size
from ..map_codecs import Note
from ..samples import Sample, read_sample, unreadable, with_outlines
from .cache import Cache
from .stats import Stats
from .window import Slot


@dataclass(eq=False)
class HostBatch:
    """A rendered batch, before the device stage. It has no plan if none of its images could be read."""

    stats: Stats = field(default_factory=Stats)
    problems: list[Problem] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    files: list[tuple[str, ...]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    plan: Plan | None = None
    sources: list[Sample] = field(default_factory=list)  # kept only while the targets are still to be made


def count_objects(arrays: Arrays, plan: Plan) -> list[int]:
    """Return the number of objects in each sample."""
    return np.bincount(arrays.get("batch_index", np.zeros(0, np.int64)), minlength=plan.batch_size).tolist()


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the batches of one epoch."""

    targets: Targets
    rows: np.ndarray  # the epoch's order
    size: Size | None
    stage: Stage
    cache: Cache | None
    skip_errors: bool
    is_training: bool
    stopped: threading.Event = field(default_factory=threading.Event)

    def build(self, picks: Picks, slots: list[Slot], rng: np.random.Generator) -> HostBatch:
        """Decode, plan and render one batch."""
        batch, recipe = HostBatch(), self.targets.recipe
        sources = self._decode(picks, slots, batch)
        if len(sources) < len(slots):  # evaluation leaves unreadable images out
            if not sources:
                return batch
            picks = draw_picks(recipe, np.arange(len(sources)), range(1), rng)

        clock = perf_counter()
        plan = draw_plan(recipe, picks, sources, self.targets.index, self.size, rng)
        batch.plan, batch.effects = plan, draw_effects(recipe, plan.batch_size, plan.size, rng)
        clock = batch.stats.lap("plan", clock)

        arrays: Arrays = {}
        covers: dict[int, np.ndarray] = {}
        if self.stage.modules is not None and self.stage.modules.moves:
            batch.sources = sources  # the plan is not final until the user's modules have drawn
            covers = self.targets(plan, sources)[1] if recipe.copy_paste else {}
        else:
            arrays, covers = self.targets(plan, sources)
        files: list[list[str]] = [[] for _ in range(plan.batch_size)]
        for sample, source in zip(plan.tile_samples.tolist(), sources):
            files[sample].append(source.name)
        batch.files = [tuple(group) for group in files]
        batch.notes = {note for source in sources for note in source.notes}
        clock = batch.stats.lap("labels", clock)

        self._check()
        images = self.targets.allocate(
            "images", (plan.batch_size, 3, *plan.size[::-1]), self.stage.host_dtype
        )
        canvases = compose(plan, pixel_grids(sources), [source.pixels for source in sources], recipe, covers)
        write_planes(
            canvases,
            images[:, ::-1] if self.stage.host_bgr else images,
            None if self.stage.does_colour else batch.effects.colour,
            self.stage.host_levels,
        )
        batch.counts = count_objects(arrays, plan)
        batch.tensors = {name: as_tensor(array) for name, array in (arrays | {"images": images}).items()}
        batch.stats.lap("render", clock)
        batch.stats.images = plan.batch_size
        return batch

    def _check(self) -> None:
        if self.stopped.is_set():
            raise CancelledError

    def _decode(self, picks: Picks, slots: list[Slot], batch: HostBatch) -> list[Sample]:
        index, detail = self.targets.index, needed_detail(self.targets.recipe, self.size)

        def read(position: int) -> Sample:
            self._check()
            clock, row = perf_counter(), int(self.rows[position])
            try:
                sample, was_decoded = (
                    self.cache.read(row, detail) if self.cache else (read_sample(index, row, detail), True)
                )
                batch.stats.decodes += was_decoded
                return with_outlines(sample, index)
            finally:
                batch.stats.lap("decode", clock)

        # A batch's own images come first: its partners are mostly other threads' own, and ready by then.
        for tile in np.searchsorted(picks.canvases, np.arange(picks.batch_size)).tolist():
            slots[tile].get(read)
        sources = []
        for slot in slots:
            result, position = slot.get(read), slot.position
            while isinstance(result, DataError):
                if not self.skip_errors:
                    raise result
                batch.problems.append(unreadable(index, int(self.rows[position]), result))
                if not self.is_training:
                    break
                position = (position + 1) % len(self.rows)
                if position == slot.position:
                    raise ImageError(f"No image of this epoch can be read. The last: {result}")
                result = Slot(position).get(read)
            else:
                sources.append(result)
        return sources
