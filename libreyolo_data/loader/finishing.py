"""The last steps of a batch, in the caller's thread: the kornia stage, and targets that had to wait for it."""

import numpy as np

from ..batch import Batch
from ..batch.images import Normalize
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
    return Batch(
        files=main_files,
        sources=host.files,
        counts=counts,
        schema=schema,
        normalize=_normalization(stage),
        bgr=stage._bgr,
        mask_stride=targets.mask_stride,
        **tensors,
    )


def _normalization(stage: Stage) -> Normalize | None:
    """Return the RGB means and deviations that the stage, or else its renderer, normalises by."""
    if stage._mean_and_std is not None:
        mean, std = stage._mean_and_std[:, ::-1] if stage.output.bgr else stage._mean_and_std
    else:
        gains, offsets = np.array(stage.output.levels)
        std = (1 / 255 / gains).astype(np.float32)
        mean = (-offsets / 255 / gains).astype(np.float32)
    if (mean == 0).all() and (std == 1).all():
        return None
    return tuple(mean.tolist()), tuple(std.tolist())
