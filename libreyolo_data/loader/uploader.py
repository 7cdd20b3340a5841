"""Getting a loader's batches onto its device, on a side stream, and finishing them in the caller's thread."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch
from ..device.buffers import arrays_to_device, as_tensor
from ..device.cache import DeviceCache
from ..device.decoding import wait_for
from ..device.renderer import Renderer
from ..device.stage import Stage
from ..render.targets import Targets
from ..structures.index import Schema
from ..structures.timings import Timings
from .builder import HostBatch, count_objects
from .inputs import CutCheck

# The stream's priority, so that the trainer's long queue of kernels does not hold up the next batch.
_URGENT = -1


@dataclass(frozen=True, eq=False)
class Upload:
    """A batch whose arrays are becoming tensors on the device."""

    host: HostBatch
    tensors: dict[str, Tensor]
    done: torch.cuda.Event | None

    def claim(self) -> dict[str, Tensor]:
        """Take the tensors, ready for use on the current stream. The host does not wait."""
        tensors = dict(self.tensors)
        self.tensors.clear()
        if self.done is not None:
            stream = torch.cuda.current_stream(tensors["images"].device)
            stream.wait_event(self.done)
            for tensor in tensors.values():
                # Otherwise the side stream could reuse the memory while the trainer's kernels still read it.
                tensor.record_stream(stream)
        return tensors


class Uploader:
    """Does a loader's device work, in whichever one thread draws from `run`.

    It keeps one stream for all passes: torch sets memory aside for each stream, and never shares it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Uploader, (self._device,)

    @property
    def stream(self) -> torch.cuda.Stream | None:
        """The side stream; None unless the device is a GPU."""
        if self._stream is None and self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device, priority=_URGENT)
        return self._stream

    @contextmanager
    def on_stream(self) -> Iterator[None]:
        """Make the side stream, if there is one, the current one."""
        if self.stream is None:
            yield
            return
        # A new thread starts on GPU 0. Leaving a stream goes back to that one's, which would take memory there.
        with torch.cuda.device(self._device), torch.cuda.stream(self.stream):
            yield

    def run(
        self,
        built: Generator[HostBatch, None, None],
        count: int,
        dtype: torch.dtype,
        cache: DeviceCache | None,
    ) -> Generator[Upload, None, None]:
        """Yield the `count` batches of one pass, with images of `dtype` where the device renders them."""
        renderer = Renderer(self._device, dtype, cache)
        being_read: list[object] = []  # the workers' memory, which they may reuse once nothing refers to it
        with closing(built):
            try:
                for number, host in enumerate(built, 1):
                    # The last batch ran while this one arrived, so there is seldom anything to wait for.
                    self._wait(host.timings)
                    being_read[:] = host.arrays, host.device_work
                    upload = self._start(host, renderer)
                    if number == count:  # asking for more frees the workers for another pass
                        self._wait(host.timings)
                    yield upload
            finally:
                self._wait(Timings())

    def _wait(self, timings: Timings) -> None:
        if self.stream is not None:
            clock = perf_counter()
            wait_for(self.stream)
            timings.lap("device", clock)

    def _start(self, host: HostBatch, renderer: Renderer) -> Upload:
        arrays = host.arrays
        work = host.device_work
        host.arrays = {}
        host.device_work = None
        if not host.files:
            return Upload(host, {}, None)
        with self.on_stream():
            images = {"images": renderer.render(work, host.timings)} if work else {}
            clock = perf_counter()
            is_async = self.stream is not None
            tensors = {
                name: as_tensor(array).to(self._device, non_blocking=is_async)
                for name, array in arrays.items()
            }
        host.timings.lap("device", clock)
        return Upload(host, tensors | images, None if self.stream is None else self.stream.record_event())


def finish_batch(
    upload: Upload, stage: Stage, targets: Targets, cut_check: CutCheck | None, schema: Schema
) -> Batch:
    """Return the batch that the caller gets."""
    host = upload.host
    tensors = upload.claim()
    tensors["images"], warps = stage(tensors["images"], host.effects)
    counts = host.counts
    if host.deferred:
        plan = host.deferred.plan
        for warp in warps:
            plan = plan.then(*warp)
        arrays, _ = targets(plan, host.deferred.sources)
        if cut_check:
            cut_check.of_plan(plan, arrays["indices"])
        counts = count_objects(arrays, plan)
        tensors |= arrays_to_device(arrays, stage.device)
    if "targets" in tensors:
        tensors["targets"] = stage.convert(tensors["targets"])
    main_files = [files[0] for files in host.files]
    mean, std = stage.options.mean_and_std.tolist()
    return Batch(
        files=main_files,
        sources=host.files,
        sample_keys=host.sample_keys,
        counts=counts,
        schema=schema,
        normalize=(tuple(mean), tuple(std)) if stage.options.normalize else None,
        bgr=stage.options.bgr,
        mask_stride=targets.mask_stride,
        **tensors,
    )
