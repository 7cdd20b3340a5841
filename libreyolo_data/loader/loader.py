"""The fast path: batches straight from a dataset's index."""

import warnings
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal, Self

import numpy as np
import torch

from ..augment import Augment
from ..augment.recipe import Fit, choose_recipe
from ..batch import Batch
from ..errors import DataWarning, ImageError
from ..gpu.buffers import Buffers
from ..gpu.modules import UserModules
from ..gpu.stage import Normalize, Stage
from ..gpu.transfer import Upload, Uploader
from ..host.builder import Builder, Epoch, HostBatch, count_objects
from ..host.cache import Cache
from ..host.order import Order
from ..host.stats import Stats
from .inputs import default_workers, output_size, resolve_device, unwrap
from .lease import Lease
from .workers import Workers

_STATE_VERSION = 1


class _Passes(weakref.WeakSet[Generator[Batch, None, None]]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Passes, ()  # a copy of a loader, as spawned ranks get, has none under way


class Loader:
    """Augmented batches of a dataset. Each pass over it is the next epoch.

    A batch depends only on the data, these settings, the epoch and its position.

    Args:
        dataset: One of this package's datasets, or a `Subset` of one.
        imgsz: The side of the images, or (height, width). None keeps each image's size, and pads a batch to
            its largest.
        augment: True for the task's recipe, False for none, or an `Augment`. On by default for `train`.
        shuffle: On by default for `train`.
        fit: Overrides the recipe's `fit`.
        dtype: uint8 gives 0..255, and floating-point types 0..1.
        normalize: (mean, deviation) per channel, on the 0..1 scale.
        bgr: Put blue first. `normalize` is still given for red, green and blue.
        distributed: Share the samples out among the ranks of torch.distributed, if it is in use.
        workers: By default one per core. 0 works in the calling thread.
        processes: Whether workers are processes or threads. By default processes, where that is faster.
        cache: Keep decoded images for later epochs, in "ram" or on "disk".
        sampler: Gives the positions of each epoch, in place of `shuffle`.
        epochs: The length of the run, so that mosaic can close for the recipe's last epochs.
        gpu_transforms: kornia modules, given float32 images in 0..1 on the device. Labels follow them.
        mask_stride: Image pixels per pixel of an instance mask, along each axis.
        overlap: Give one map of instances per sample, and not one mask per instance.
        colour: Where the colour matrix is applied; by default on the device unless that is the CPU.
    """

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
        cache: Literal["ram", "disk"] | bool | None = None,
        distributed: bool = True,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        epochs: int | None = None,
        gpu_transforms: torch.nn.Module | Sequence[torch.nn.Module] | None = None,
        mask_stride: int = 1,
        overlap: bool = False,
        colour: Literal["auto", "host", "device"] = "auto",
    ) -> None:
        self._members, self._base = unwrap(dataset)
        self._index, self._distributed = self._base.index, distributed
        self.workers = default_workers() if workers is None else workers
        if batch_size < 1 or self.workers < 0 or colour not in ("auto", "host", "device"):
            raise ValueError(
                'batch_size must be 1 or more, workers 0 or more, and colour "auto", "host" or "device".'
            )
        if shuffle and sampler is not None:
            raise ValueError("Pass either shuffle=True or a sampler: the sampler sets the order.")
        if mask_stride < 1 or ((mask_stride > 1 or overlap) and self._index.schema.shape != "outline"):
            raise ValueError(
                "mask_stride and overlap are for instance masks, and mask_stride must be 1 or more."
            )
        recipe = choose_recipe(self._base.is_training if augment is None else augment, self._index.schema)
        if imgsz is None and (recipe.mosaic or recipe.multi_scale or fit not in (None, "native")):
            raise ValueError("imgsz=None keeps each image's size, so it takes no mosaic, multi_scale or fit.")
        if imgsz is None:
            recipe = replace(recipe, fit="native", resize=recipe.resize if recipe.steps else (1, 1))
        shuffle = self._base.is_training if shuffle is None else shuffle

        self.dataset, self.batch_size, self.seed, self.epochs = dataset, batch_size, seed, epochs
        self.augment = recipe if fit is None else replace(recipe, fit=fit)
        self.device = resolve_device(device)
        self.stats, self._has_warned = Stats(), False
        size = None if imgsz is None else output_size(imgsz)
        is_training = bool(
            recipe.steps or shuffle or drop_last or (sampler is not None and self._base.is_training)
        )
        self._order = Order(len(self._index), batch_size, seed, shuffle, drop_last, sampler, is_training)
        self._stage = Stage(
            self.device,
            dtype,
            normalize,
            None if gpu_transforms is None else UserModules(gpu_transforms, self.device),
            does_colour=colour == "device" or (colour == "auto" and self.device.type != "cpu"),
            has_effects=bool(recipe.blur or recipe.noise or recipe.erasing),
            bgr=bgr,
        )
        self._buffers = Buffers(pinned=self.device.type == "cuda", spare=self.workers + 3)
        store = Cache.of(self._index, self._base.source, "ram" if cache is True else cache) if cache else None
        self._lease = Lease(store.folder, self._base.source) if store else None
        self._builder = Builder(
            self._index, batch_size, size, self._stage.output, mask_stride, overlap, is_training, store
        )
        self._workers = Workers(self._builder, self._buffers, processes)
        self._next = self._progress = (0, 0)  # epoch and position: of the next pass, and of the next batch
        # The latest epoch of a sampler that cannot repeat one.
        self._drawn: tuple[int, np.ndarray] | None = None
        self._passes = _Passes()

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
        batches = self._run()
        self._passes.add(batches)
        return batches

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next pass. A restored position within that epoch is kept."""
        if epoch != self._next[0]:
            self._next = (epoch, 0)
        self._progress = self._next

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the next batch. It is the same on every rank, and holds only plain values."""
        epoch, position = self._progress
        state = {
            "version": _STATE_VERSION,
            "epoch": epoch,
            "position": position,
            "settings": self._settings(),
        }
        return state | ({"order": self._drawn[1].tolist()} if position and self._drawn else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from where `state` was taken, without replaying the epoch."""
        if state["version"] != _STATE_VERSION:
            raise ValueError(
                f"This loader state has version {state['version']}. Upgrade libreyolo-data to load it."
            )
        changed = [
            f"{key} was {value}" for key, value in state["settings"].items() if self._settings()[key] != value
        ]
        if changed and state["position"]:
            raise ValueError(
                f"The loader cannot go on mid-epoch, since {', '.join(changed)}. Call set_epoch instead."
            )
        self._next = self._progress = (state["epoch"], state["position"])
        self._drawn = (state["epoch"], np.array(state["order"], np.int64)) if "order" in state else None

    def batch_at(self, epoch: int, position: int) -> Batch:
        """Return this rank's batch at `position` of `epoch` again. The loader's own place does not move."""
        if not self._order.is_repeatable and (self._drawn is None or self._drawn[0] != epoch):
            raise ValueError("The sampler has no `set_epoch`, so only the latest epoch's order is known.")
        run, uploader = self._epoch(epoch, is_new=False), Uploader(self.device)
        if not 0 <= position < (count := self._order.batches(len(run.rows))):
            raise IndexError(f"An epoch has {count} batches, and none at {position}.")
        ((host, _),) = self._workers.in_threads(run, range(position, position + 1))
        batch = self._finish(host, uploader.start(host.arrays), run, uploader)
        if batch is None:
            raise ImageError(f"No image of this batch can be read: {host.problems[0]}")
        return batch

    def advice(self) -> list[str]:
        """Return what to change so that the caller waits less, judging from `stats`."""
        has_masks = self._index.schema.shape == "outline" and not self._builder.overlap
        is_float = self._stage.output.dtype == np.float32
        return self.stats.advice(
            default_workers() - self.workers, self._lease is not None, has_masks, is_float
        )

    def close(self) -> None:
        """End unfinished passes and the workers, and free spare memory. The loader stays usable."""
        for batches in list(self._passes):
            batches.close()
        self._workers.close()

    def _recipe(self, epoch: int) -> Augment:
        tail = self.augment.close_mosaic
        is_closed = self.epochs is not None and epoch >= self.epochs - tail
        return self.augment.closed() if tail and is_closed else self.augment

    def _settings(self) -> dict[str, int]:
        order = self._order
        return {
            "samples": order.count,
            "batch_size": order.batch_size,
            "seed": order.seed,
            "shuffle": order.shuffle,
            "world_size": self.world_size,
        }

    def _epoch(self, epoch: int, is_new: bool) -> Epoch:
        if self._order.is_repeatable:
            rows = self._order.draw(epoch)
        else:
            if is_new or self._drawn is None:
                self._drawn = epoch, self._order.draw(epoch)
            rows = self._drawn[1]
        if self._lease:
            self._warn_of_cache(self._lease.renew())
        rows = self._order.of_rank(rows, self.rank, self.world_size)
        return Epoch(rows, self._recipe(epoch), (self.seed, epoch, self.rank), self._base.on_error == "skip")

    def _warn_of_cache(self, trouble: str | None) -> None:
        if trouble and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"No more images are cached, since {trouble}.", DataWarning, stacklevel=4)

    def _run(self) -> Generator[Batch, None, None]:
        asked = perf_counter()
        (epoch, first), self._next = self._next, (self._next[0] + 1, 0)
        run, uploader, ahead = self._epoch(epoch, is_new=not first), Uploader(self.device), None
        count = self._order.batches(len(run.rows))
        with closing(self._workers.run(run, range(first, count), self.workers)) as built:
            for position, (host, following) in enumerate(built, first + 1):
                arrived = perf_counter()
                upload = ahead or uploader.start(host.arrays)
                ahead = following and uploader.start(following.arrays)
                batch, finished = self._finish(host, upload, run, uploader), perf_counter()
                self.stats.add(host.stats, arrived - asked, finished - arrived, position == first + 1)
                self._progress = (epoch, position) if position < count else (epoch + 1, 0)
                if batch is not None:
                    yield batch
                asked = perf_counter()
                self.stats.elsewhere += asked - finished

    def _finish(self, host: HostBatch, upload: Upload, run: Epoch, uploader: Uploader) -> Batch | None:
        for problem in host.problems:
            next(
                each for each in self._members if len(self._members) == 1 or problem.image in each.files
            ).record(problem)
        self._members[0].note(host.notes)
        self._warn_of_cache(host.cache_trouble)
        if not host.arrays:
            return None
        tensors = dict(upload.claim())
        tensors["images"], warps = self._stage(tensors["images"], host.effects)
        if host.deferred:
            plan, sources = host.deferred
            for warp in warps:
                plan = plan.then(*warp)
            arrays, _ = self._builder.targets(run, self._buffers.take)(plan, sources)
            host.counts = count_objects(arrays, plan)
            tensors |= uploader.start(arrays).claim()
        if "targets" in tensors:
            tensors["targets"] = self._stage.convert(tensors["targets"])
        return Batch(
            files=[files[0] for files in host.files],
            sources=host.files,
            counts=host.counts,
            schema=self._index.schema,
            **tensors,
        )
