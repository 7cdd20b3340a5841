"""Checks of per-pixel targets, and of the sizes that labels were made for."""

from collections.abc import Iterator

import numpy as np

from ..context import Exam
from ..registry import check, check_problems, of_problems
from ..report import Finding, Severity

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
def depth_scale(exam: Exam) -> Iterator[Finding]:
    yield from of_problems(exam, "depth.scale", "Whole-number depth maps read without a `depth_scale`")
    low, high = exam.settings.depth_range
    for split, scan in exam.scanned():
        if np.isfinite(scan.depths).any():
            typical = float(np.nanmedian(scan.depths))
            if not low <= typical <= high:
                message = (
                    f"The typical depth is {typical:.3g}, which is no likely number of metres. Check "
                    "`depth_scale`."
                )
                yield exam.finding(Severity.WARNING, message, split.name, median=typical)
            odd = (scan.depths > 100 * typical) | (scan.depths < typical / 100)
            yield from exam.of_images(
                split,
                odd,
                Severity.WARNING,
                "Images whose depth is 100 times off the others', as if in another unit",
            )
