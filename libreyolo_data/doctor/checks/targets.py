"""Checks of per-pixel targets, and of the sizes that labels were made for."""

from collections.abc import Iterator

import numpy as np

from ..context import CheckContext
from ..findings import Finding, Severity
from ..registry import check, check_problems

_OTHER_UNIT = 100  # a depth that is this many times off is probably in another unit

check_problems("targets.missing", "Images with no target file")
check_problems("targets.ambiguous", "Images with several possible target files")
check_problems("targets.cropped", "Targets that are cropped to fit their input", Severity.INFO)
check_problems("targets.size", "Images whose target or recorded size does not fit them", decodes=True)
check_problems("targets.invalid", "Targets that cannot be used", decodes=True)
check_problems("masks.unknown_values", "Masks with values that are no class", decodes=True)
check_problems("masks.unnamed_classes", "Masks whose class names are assumed")
check_problems("normals.not_unit", "Normal maps with vectors far from unit length", decodes=True)
check_problems("edges.binary", "Edge maps that hold only 0 and 1", Severity.INFO, decodes=True)


@check("depth.scale", decodes=True)
def depth_scale(context: CheckContext) -> Iterator[Finding]:
    what = "Whole-number depth maps read without a `depth_scale`"
    yield from context.problem_findings("depth.scale", what)

    lowest, highest = context.settings.depth_range
    for split, scan in context.scanned():
        if not np.isfinite(scan.depths).any():
            continue
        typical = float(np.nanmedian(scan.depths))
        if not lowest <= typical <= highest:
            message = (
                f"The typical depth is {typical:.3g}, which is no likely number of metres. "
                "Check `depth_scale`."
            )
            yield context.finding(Severity.WARNING, message, split.name, median=typical)
        is_odd = (scan.depths > _OTHER_UNIT * typical) | (scan.depths < typical / _OTHER_UNIT)
        what = f"Images whose depth is {_OTHER_UNIT} times off the others', as if in another unit"
        yield from context.image_findings(split, is_odd, Severity.WARNING, what)
