"""Building one batch on the host. This is the work of the loader's threads."""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from ..augment import Augment
from ..augment.effects import Effects, draw_effects
from ..augment.objects import move_objects
from ..augment.picks import Picks, draw_picks
from ..augment.pixels import render_images
from ..augment.placement import draw_plan, needed_detail
from ..augment.plan import Plan
from ..errors import DataError, ImageError, Problem
from ..gpu.buffers import Buffers
from ..gpu.stage import Stage
from ..images import Size
from ..index import Index
from ..samples import Sample, read_sample, unreadable
from .stats import Stats
from .window import Slot


@dataclass(eq=False)
class HostBatch:
    """A rendered batch, before the device stage. It has no plan if none of its images could be read."""

    stats: Stats = field(default_factory=Stats)
    problems: list[Problem] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    files: list[tuple[str, ...]] = field(default_factory=list)
    effects: Effects = field(default_factory=Effects)
    plan: Plan | None = None
    sources: list[Sample] = field(default_factory=list)  # kept only while the targets are still to be made


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the batches of one epoch."""

    index: Index
    rows: np.ndarray  # the epoch's order
    recipe: Augment
    size: Size
    stage: Stage
    buffers: Buffers
    skip_errors: bool
    is_training: bool
    stopped: threading.Event = field(default_factory=threading.Event)

    def build(self, picks: Picks, slots: list[Slot], rng: np.random.Generator) -> HostBatch:
        """Decode, plan and render one batch."""
        batch = HostBatch()
        sources = self._decode(picks, slots, batch)
        if len(sources) < len(slots):  # evaluation leaves unreadable images out
            if not sources:
                return batch
            picks = draw_picks(self.recipe, np.arange(len(sources)), range(1), rng)

        clock = perf_counter()
        plan = draw_plan(self.recipe, picks, np.array([s.size for s in sources], np.float64), self.size, rng)
        batch.plan, batch.effects = plan, draw_effects(self.recipe, plan.batch_size, plan.size, rng)
        clock = batch.stats.lap("plan", clock)

        images = self.buffers.take("images", (plan.batch_size, 3, *plan.size[::-1]), self.stage.host_dtype)
        colour = None if self.stage.does_colour else batch.effects.colour
        levels = self.stage.host_levels
        render_images(
            plan,
            sources,
            images.numpy(),
            pad=self.recipe.pad,
            colour=colour,
            levels=levels,
            check=self._check,
        )
        clock = batch.stats.lap("render", clock)

        batch.tensors["images"] = images
        if self.stage.modules is not None and self.stage.modules.moves:
            batch.sources = sources  # the plan is not final until the user's modules have drawn
        else:
            batch.tensors |= self.targets(plan, sources)
        names = [source.name for source in sources]
        files: list[list[str]] = [[] for _ in range(plan.batch_size)]
        for sample, name in zip(plan.tile_samples.tolist(), names):
            files[sample].append(name)
        batch.files = [tuple(group) for group in files]
        batch.stats.lap("labels", clock)
        batch.stats.images = plan.batch_size
        return batch

    def targets(self, plan: Plan, sources: list[Sample]) -> dict[str, Tensor]:
        """Return every tensor of the batch but its images."""
        rows, main = np.array([source.row for source in sources]), plan.main_tiles
        arrays = move_objects(self.index.objects.take(rows), plan, self.recipe) | {
            "indices": rows[main],
            "original_sizes": plan.sizes[main][:, [1, 0]].astype(np.int64, order="C"),
            "matrices": plan.inverses[main].astype(np.float32),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _check(self) -> None:
        if self.stopped.is_set():
            raise CancelledError

    def _decode(self, picks: Picks, slots: list[Slot], batch: HostBatch) -> list[Sample]:
        detail = needed_detail(self.recipe, self.size)

        def read(position: int) -> Sample:
            self._check()
            clock = perf_counter()
            batch.stats.decodes += 1
            try:
                return read_sample(self.index, int(self.rows[position]), detail)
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
                batch.problems.append(unreadable(self.index, int(self.rows[position]), result))
                if not self.is_training:
                    break
                position = (position + 1) % len(self.rows)
                if position == slot.position:
                    raise ImageError(f"No image of this epoch can be read. The last: {result}")
                result = Slot(position).get(read)
            else:
                sources.append(result)
        return sources
