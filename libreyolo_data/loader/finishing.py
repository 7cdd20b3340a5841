"""The last steps of a batch, in the caller's thread: the kornia stage, and targets that had to wait for it."""

from ..batch import Batch
from ..device.stage import Stage
from ..device.transfer import arrays_to_device
from ..render.targets import Targets
from ..structures.index import Schema
from .builder import count_objects
from .evaluation import CutCheck
from .uploader import Upload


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
