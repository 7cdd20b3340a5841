"""Checks of per-pixel targets, and of the sizes that labels were made for."""

from collections.abc import Iterator

import numpy as np

from ..context import CheckContext
from ..findings import Finding, Severity
from ..registry import check, check_problems

_OTHER_UNIT = 100  # a depth that is this many times off is probably in another unit

check_problems(
    "targets.missing",
    "Images with no target file",
    remedy="Add a target file with the stem of each image, or remove those images.",
)
check_problems(
    "targets.ambiguous",
    "Images with several possible target files",
    remedy="Keep one target file for each image, and remove the others.",
)
check_problems(
    "targets.cropped",
    "Targets that are cropped to fit their input",
    Severity.INFO,
    remedy="Nothing is needed if the few pixels that are cut off do not matter. Otherwise correct "
    "the targets' size.",
)
check_problems(
    "targets.size",
    "Images whose target or recorded size does not fit them",
    decodes=True,
    remedy="Export the target or the recorded size again at the size of the image.",
)
check_problems(
    "targets.invalid",
    "Targets that cannot be used",
    decodes=True,
    remedy="Export these targets again in the form that each cause names.",
)
check_problems(
    "masks.unknown_values",
    "Masks with values that are no class",
    decodes=True,
    remedy="Add the values' classes to `names`, or map the values with `label_mapping` in the YAML.",
)
check_problems(
    "masks.unnamed_classes",
    "Masks whose class names are assumed",
    remedy="List the classes under `names` in a YAML, in the order of their values.",
)
check_problems(
    "normals.not_unit",
    "Normal maps with vectors far from unit length",
    decodes=True,
    remedy="Check how the maps encode their vectors, and export them again at unit length.",
)
check_problems(
    "edges.binary",
    "Edge maps that hold only 0 and 1",
    Severity.INFO,
    decodes=True,
    remedy="Nothing is needed if 1 marks an edge. Otherwise save the maps with values from 0 to 255.",
)


@check(
    "depth.scale",
    decodes=True,
    remedy="Set `depth_scale` in the YAML to the stored units per metre, such as 1000, and store all"
    " maps in one unit.",
)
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
