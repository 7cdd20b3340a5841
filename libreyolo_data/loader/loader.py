"""The fast path: batches straight from a dataset's index."""

import operator
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import Self

from ..augment import Augment
from ..augment.recipe import Fit, choose_recipe
from ..batch import Batch
from ..datasets import Dataset
from ..device.buffers import Buffers
from ..device.modules import UserModules
from ..device.stage import ImageOptions, Stage
from ..errors import ImageError
from ..index_ops.tiling import drawn
from ..io.option_names import checks_options, option_names
from ..render.pixels import Normalize
from .builder import Builder, HostBatch
from .cache.caches import CacheMode, Caches
from .cpu_transforms.steps import Transform
from .cpu_transforms.transforms import CpuTransforms
from .epoch import Epoch
from .inputs import (
    CutCheck,
    check_assignment,
    complete_recipe,
    default_workers,
    has_random_module,
    output_size,
    resolve_device,
    unwrap,
)
from .order import Order, SetEpochSpy
from .prefetch import in_background
from .resuming import BatchSteps, Collate, Cursor, EpochSampler, Place, set_trainers_epoch
from .routing import Choice, Router
from .stats import Route, Stats
from .tiles.order import TileGroups, Visits
from .uploader import Upload, Uploader, finish_batch
from .workers import Built, Workers

_AHEAD_ON_DEVICE = 2  # finished batches that may wait there
_OPTIONS_ELSEWHERE = {
    "lyd.Augment(...), and that as augment=": option_names(Augment),
    "lyd.load": ["task", *option_names(Dataset)],
}


class _Passes(weakref.WeakSet[Generator[Batch, None, None]]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Passes, ()  # a copy of a loader, as spawned ranks get, has none under way


class Loader:
    """Augmented batches of a dataset. Each pass over it is the next epoch.

    A batch depends only on the data, these settings, the epoch and its position.

    Args:
        dataset: One of this package's datasets, or a `Subset` of one.
        imgsz: The side of the images, or (height, width). None keeps each image's size, and pads a batch to
            its largest, as evaluating restoration always does unless `fit` is given.
        augment: True for the task's recipe, False for none, or an `Augment`. On by default for `train`.
        shuffle: On by default for `train`.
        fit: Overrides the recipe's `fit`.
        dtype: uint8 gives 0..255, and floating-point types 0..1.
        normalize: (mean, deviation) per channel, on the 0..1 scale.
        bgr: Put blue first. `normalize` is still given for red, green and blue.
        distributed: Share the samples out among the ranks of torch.distributed, if it is in use.
        workers: By default this rank's share of the cores. 0 works in the calling thread.
        processes: Whether workers are processes or threads. By default processes, where that is faster.
        cache: Keep decoded images for later epochs, in "ram", on "disk" or on the "device". "auto"
            keeps as many in RAM as is safe and helps, and None keeps none. The whole images of a tiled
            dataset are never sent to the device, so "device" keeps those in RAM.
        sampler: Gives the positions of each epoch, in place of `shuffle`.
        epochs: The length of the run, so that mosaic can close for the recipe's last epochs.
        cpu_transforms: An Albumentations transform or pipeline, a function of an (H, W, C) uint8 RGB array, or
            a list of those. The workers run them on each finished sample. They must move no pixel.
        gpu_transforms: kornia modules, given float32 images in 0..1 on the device. Labels follow them.
        mask_stride: Image pixels per pixel of an instance mask, along each axis.
        overlap: Give one map of instances per sample, and not one mask per instance.
        colour: Where the colour matrix is applied; by default on the device unless that is the CPU.
        render: Where images are warped and mixed; by default on the device if that is a GPU.
        decode: Where JPEGs are decoded; by default on the device if it renders, and has a JPEG engine.
    """

    # Accelerate's `skip_first_batches` copies this into the `DataLoader` that it builds.
    prefetch_factor = None
    _is_built = False

    @checks_options(elsewhere=_OPTIONS_ELSEWHERE)
    def __init__(
        self,
        dataset: torch.utils.data.Dataset,
        batch_size: int = 16,
        imgsz: int | Sequence[int] | None = 640,
        *,
        augment: Augment | bool | None = None,
        shuffle: bool | None = None,
        fit: Fit | None = None,
        device: torch.device | str | int = "cpu",
        dtype: torch.dtype = torch.float32,
        normalize: Normalize | None = None,
        bgr: bool = False,
        seed: int = 0,
        workers: int | None = None,
        processes: bool | None = None,
        cache: CacheMode | bool | None = "auto",
        distributed: bool = True,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        epochs: int | None = None,
        cpu_transforms: Transform | Sequence[Transform] | None = None,
        gpu_transforms: torch.nn.Module | Sequence[torch.nn.Module] | None = None,
        mask_stride: int = 1,
        overlap: bool = False,
        colour: Choice = "auto",
        render: Choice = "auto",
        decode: Choice = "auto",
    ) -> None:
        self._members, self._base = unwrap(dataset)
        self._index = self._base.index
        self.dataset = dataset
        self.batch_size = batch_size
        self.seed = seed
        self.epochs = epochs
        self._worker_count = workers
        self.device = resolve_device(device)
        self.stats = Stats()
        if batch_size < 1 or self.workers < 0:
            raise ValueError("batch_size must be 1 or more, and workers 0 or more.")
        if shuffle and sampler is not None:
            raise ValueError("Pass either shuffle=True or a sampler: the sampler sets the order.")
        if mask_stride < 1 or ((mask_stride > 1 or overlap) and not self._index.schema.kind.has_masks):
            raise ValueError(
                "mask_stride and overlap are for instance masks, and mask_stride must be 1 or more."
            )

        if isinstance(cache, bool):
            cache = "ram" if cache else None
        cache = cache or None
        self._cpu_transforms = CpuTransforms.of(cpu_transforms, self._index.schema)
        has_cpu_transforms = self._cpu_transforms is not None
        self._router = Router(self.device, render, decode, colour, cache, has_cpu_transforms)
        if has_cpu_transforms:  # they get samples that have their colour already
            colour = "host"
        self._image_options = ImageOptions(
            device=self.device,
            channels=self._index.schema.channels,
            dtype=dtype,
            normalize=normalize,
            bgr=bgr,
            modules=None if gpu_transforms is None else UserModules(gpu_transforms, self.device),
            colour_on_device=colour == "device" or (colour == "auto" and self.device.type != "cpu"),
        )
        self._caches = Caches(cache, self._index, self._base.source, self.device)

        self._size = None if imgsz is None else output_size(imgsz)
        self._builder = Builder(
            index=self._index,
            batch_size=batch_size,
            size=self._size,
            mask_stride=mask_stride,
            overlap=overlap,
            cache=self._caches.pixels,
            verdicts=self._caches.verdicts,
        )
        self._processes = processes
        self._buffers = Buffers(pinned=self.device.type == "cuda", spare=self.workers + 3)
        self._workers = Workers(self._builder, self._buffers, self.device, processes)
        self._uploader = Uploader(self.device)
        self._passes = _Passes()

        shuffle = self._base.is_training if shuffle is None else shuffle
        self._order = Order(
            len(self._index),
            batch_size,
            seed,
            shuffle,
            drop_last,
            sampler,
            is_training=False,
            tile_groups=TileGroups.of(self._index),
        )
        self._distributed = distributed
        self._cursor = Cursor()
        self._spy = SetEpochSpy.on(sampler)
        self._calls_heeded = -1  # so that an epoch which was set before counts too
        self.collate_fn = Collate()

        modules = [gpu_transforms] if isinstance(gpu_transforms, torch.nn.Module) else gpu_transforms or []
        self._has_random_module = has_random_module(list(modules))
        self._fit = fit
        self.augment = self._base.is_training if augment is None else augment
        self._is_built = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_built and not name.startswith("_"):
            check_assignment(name, option_names(Loader))
        super().__setattr__(name, value)

    @property
    def workers(self) -> int:
        """How many workers build a pass. The default is looked up on use, since ranks may be started later."""
        return default_workers() if self._worker_count is None else self._worker_count

    @workers.setter
    def workers(self, count: int | None) -> None:
        if count is not None and count < 0:
            raise ValueError(f"workers must be 0 or more, not {count}.")
        self._worker_count = count

    @property
    def augment(self) -> Augment:
        """The recipe. Assigning one gives later passes the batches of a new loader with that recipe."""
        return self._augment

    @augment.setter
    def augment(self, augment: Augment | bool) -> None:
        recipe = complete_recipe(choose_recipe(augment, self._index.schema), self._size, self._fit)
        self._router.check(recipe)
        self._augment = recipe
        order = self._order
        is_sampled = order.sampler is not None and self._base.is_training
        is_training = bool(recipe.steps or order.shuffle or order.drop_last or is_sampled)
        self._order = replace(order, is_training=is_training)

        # Shuffling a validation split does not make it one to train on.
        is_random = bool(recipe.steps) or self._has_random_module
        self._evaluates = not is_random and not (is_training and self._base.is_training)
        is_whole = self._index.schema.task == "restore" and recipe.fit == "native" and recipe.resize == (1, 1)
        size = None if self._evaluates and is_whole and self._fit is None else self._size
        if size != self._builder.size:
            self._builder = replace(self._builder, size=size)
            self._workers = Workers(self._builder, self._buffers, self.device, self._processes)

    @property
    def sampler(self) -> Iterable[int]:
        """The sampler that was given, or else the loader's own order. Its `set_epoch` moves the loader."""
        return EpochSampler(self) if self._order.sampler is None else self._order.sampler

    @property
    def batch_sampler(self) -> BatchSteps:
        """For trainers that set the epoch through it, or that skip batches with it and `collate_fn`."""
        return BatchSteps(self)

    @property
    def rank(self) -> int:
        """This process's place among those that share the samples."""
        return torch.distributed.get_rank() if self.world_size > 1 else 0

    @property
    def world_size(self) -> int:
        """How many share them. It is looked up on use, since a loader may be built before the process group."""
        is_shared = (
            self._distributed and torch.distributed.is_available() and torch.distributed.is_initialized()
        )
        return torch.distributed.get_world_size() if is_shared else 1

    def __len__(self) -> int:
        return self._order.length(self.rank, self.world_size)

    def __iter__(self) -> Iterator[Batch]:
        return self._iterate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next pass. A restored position within that epoch is kept."""
        self._ignore_sampler()
        self._cursor.set_epoch(operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the next batch. It is the same on every rank, and holds only plain values."""
        self._follow_sampler()
        return self._cursor.state(self._settings())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from where `state` was taken, without replaying the epoch."""
        self._cursor.load(state, self._settings())
        self._ignore_sampler()

    def batch_at(self, epoch: int, position: int) -> Batch:
        """Return this rank's batch at `position` of `epoch` again. The loader's own place does not move."""
        if not self._cursor.knows(self._order, epoch):
            raise ValueError("The sampler has no `set_epoch`, so only the latest epoch's order is known.")
        run, stage = self._prepare(epoch, first=0, is_new=False, is_pass=False)
        if position not in run.positions:
            raise IndexError(f"An epoch has {len(run.positions)} batches, and none at {position}.")
        run = replace(run, positions=range(position, position + 1))
        built = self._checked(self._workers.in_threads(run), run)
        (upload,) = self._uploader.run(built, 1, stage.kernel_dtype, self._caches.device)
        batch = self._finish(upload, run, stage)
        if batch is None:
            raise ImageError(f"No image of this batch can be read: {upload.host.problems[0]}")
        return batch

    def advice(self) -> list[str]:
        """Return what to change so that the caller waits less, judging from `stats`, and which route runs."""
        stage = Stage(
            self._image_options, self.augment, self.stats.route.render if self.stats.route else "host"
        )
        return self.stats.advice(
            spare_cores=default_workers() - self.workers,
            is_cached=self._caches.is_in_use or self._caches.device is not None,
            is_cache_full=self._caches.is_full,
            has_masks=self._index.schema.kind.has_masks and not self._builder.overlap,
            is_float_on_cpu=stage.output.dtype == np.float32,
        )

    def device_bytes(self) -> int:
        """Estimate how much of a GPU's memory the loader takes, beside the batches that it hands over."""
        if self.device.type != "cuda":
            return 0
        recipe = self.augment
        route = self._route(recipe)
        cached = self._caches.device.room()[0] if self._caches.device else 0
        return int(self._router.device_bytes(recipe, self._builder, route) + cached)

    def close(self) -> None:
        """End unfinished passes and the workers, and free spare memory and the RAM or device cache.

        The loader stays usable.
        """
        for batches in list(self._passes):
            batches.close()
        self._workers.close()
        self._caches.free_device()

    def _iterate(self, first: int | None = None) -> Generator[Batch, None, None]:
        """Return the next pass, from batch `first` if that is given. It begins when a batch is asked for."""
        batches = self._run(first)
        self._passes.add(batches)
        return batches

    def _set_trainers_epoch(self, epoch: int) -> None:
        self._ignore_sampler()
        set_trainers_epoch(self._cursor, operator.index(epoch), self.__len__)

    def _follow_sampler(self) -> None:
        """Go to the epoch that the user has set on the sampler, if that is news."""
        if self._spy and self._spy.calls != self._calls_heeded:
            self.set_epoch(self._spy.epoch)

    def _ignore_sampler(self) -> None:
        """Let what the loader is told now overrule what the sampler was told before."""
        if self._spy:
            self._calls_heeded = self._spy.calls

    def _cut_check(self, run: Epoch) -> CutCheck | None:
        check = CutCheck(self._index, run.recipe, self._builder.size, run.output.defers_targets)
        return check if self._evaluates and check.is_needed else None

    def _checked(self, built: Built, run: Epoch) -> Built:
        check = self._cut_check(run)
        return check.over(built) if check else built

    def _settings(self) -> dict[str, Any]:
        order = self._order
        settings: dict[str, Any] = {
            "samples": order.count,
            "batch_size": order.batch_size,
            "seed": order.seed,
            "shuffle": order.shuffle,
            "world_size": self.world_size,
        }
        if tiling := self._index.tiling:
            settings["tiling"] = f"{tiling.size[::-1]}, overlap={tiling.overlap}, empty={tiling.empty}"
        return settings

    def _rows(self, epoch: int, is_new: bool) -> NDArray[np.int64]:
        """Return this rank's samples of `epoch`, in order."""
        rows = self._cursor.rows(self._order, epoch, is_new)
        return self._order.of_rank(rows, self.rank, self.world_size)

    def _upcoming_rows(self) -> NDArray[np.int64]:
        return self._rows(self._cursor.upcoming.epoch, is_new=False)

    def _route(self, recipe: Augment) -> Route:
        kernel_dtype = Stage(self._image_options, recipe, "device").kernel_dtype
        with self._uploader.on_stream():
            route = self._router.choose(recipe, self._builder, kernel_dtype)
        if self._index.tiling is not None and route.decode == "device":
            return replace(route, decode="host", reason="tiles are cut on the host")
        return route

    def _prepare(self, epoch: int, first: int, is_new: bool, is_pass: bool = True) -> tuple[Epoch, Stage]:
        """Return what the workers and the device stage need for a pass that starts at batch `first`."""
        rows = self._rows(epoch, is_new)
        recipe = self.augment.at_epoch(epoch, self.epochs)
        route = self._route(recipe)
        self.stats.route = route
        stage = Stage(self._image_options, recipe, route.render)
        epochs_left = None if self.epochs is None else self.epochs - epoch - 1
        cache_use = self._caches.begin(route, epochs_left, is_pass)
        device_cache = self._caches.device
        run = Epoch(
            rows=rows,
            batch_size=self.batch_size,
            positions=range(first, self._order.batches(len(rows))),
            recipe=recipe,
            seed=self.seed,
            number=epoch,
            rank=self.rank,
            is_training=self._order.is_training,
            skip_errors=self._base.on_error == "skip",
            route=route,
            output=stage.output,
            device_cache=device_cache.entries.copy() if device_cache else None,
            cpu_transforms=self._cpu_transforms.for_pass() if self._cpu_transforms else None,
            cache=cache_use,
        )
        if groups := self._order.tile_groups:
            tiles = self._index if self._evaluates else drawn(self._index, self.seed, epoch)
            run = replace(run, tiles=tiles, visits=Visits.of(groups, rows, self._order.interleaves_tiles))
        return run, stage

    def _run(self, first: int | None) -> Generator[Batch, None, None]:
        asked = perf_counter()
        self._follow_sampler()
        if first is not None:
            self._cursor.skip_to(first)
        start = self._cursor.begin_pass()
        epoch = start.epoch
        first = start.position
        run, stage = self._prepare(epoch, first, is_new=not first)
        if not run.positions:
            self._cursor.end_pass(epoch)
            return
        built = self._checked(self._workers.run(run, self.workers), run)
        uploads = self._uploader.run(built, len(run.positions), stage.kernel_dtype, self._caches.device)
        uses_device = self.device.type == "cuda" or run.route.render == "device"
        if self.workers and uses_device and not self._workers.takes_turns(run, self.workers):
            uploads = in_background(uploads, _AHEAD_ON_DEVICE)
        with closing(uploads):
            for position, upload in enumerate(uploads, first):
                arrived = perf_counter()
                batch = self._finish(upload, run, stage)
                finished = perf_counter()
                self.stats.route = run.route  # again, since the caller may have put in new `Stats`
                self.stats.add(upload.host.timings, arrived - asked, finished - arrived, position == first)
                is_last = position + 1 == run.positions.stop
                self._cursor.hand_over(Place(epoch, position), is_last)
                if batch is not None:
                    yield batch
                del batch  # so that its memory can serve the next
                asked = perf_counter()
                self.stats.elsewhere += asked - finished
        self._cursor.end_pass(epoch)

    def _report(self, host: HostBatch) -> None:
        """Pass on what building a batch found."""
        for problem in host.problems:
            self._owner_of(problem.image).record(problem)
        self._members[0].note(host.notes)
        self._caches.report(host.cache_trouble)

    def _owner_of(self, image: str | None) -> Dataset:
        if len(self._members) == 1:
            return self._members[0]
        return next(member for member in self._members if image in member.files)

    def _finish(self, upload: Upload, run: Epoch, stage: Stage) -> Batch | None:
        """Return the caller's batch; None if none of its images could be read."""
        self._report(upload.host)
        if not upload.host.files:
            return None
        targets = self._builder.targets(run, self._buffers.take)
        return finish_batch(upload, stage, targets, self._cut_check(run), self._index.schema)
