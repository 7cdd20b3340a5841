"""Running the checks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..errors import DataError
from ..formats import describe, prepare
from ..io.option_names import checks_options
from ..structures.index import Index
from ..structures.object_kinds import KIND_OF_TASK
from .checks import balance as check_balance
from .checks import config as check_config
from .checks import files as check_files
from .checks import images as check_images
from .checks import labels as check_labels
from .checks import shapes as check_shapes
from .checks import targets as check_targets
from .context import Exam, Split, examine
from .registry import CHECKS, UnknownCheckError, select_checks
from .report import Finding, Report, Severity
from .scan import scan_images
from .settings import DoctorConfig

FAMILIES = (check_config, check_files, check_labels, check_balance, check_images, check_shapes, check_targets)


@checks_options()
def diagnose(
    data: Any,
    *,
    task: str | None = None,
    imgsz: int | None = None,
    fast: bool = False,
    skip: Iterable[str] = (),
    only: Iterable[str] = (),
    config: DoctorConfig | None = None,
    progress: bool = True,
    autodownload: bool = False,
) -> Report:
    """Check a dataset. It is never changed, and no download script is run.

    Args:
        data: Any source that `load` takes, or a dataset.
        task: Inferred if left out.
        fast: Leave out the checks that decode images.
        skip, only: Check ids or families. `skip` wins.
        config: Thresholds. It overrides `imgsz`.
        autodownload: Fetch a missing dataset from its URL.
    """
    settings = config or DoctorConfig(imgsz=imgsz or DoctorConfig.imgsz)
    checks = select_checks(only, skip, fast)
    if task is not None and task not in KIND_OF_TASK:
        raise UnknownCheckError(f"There is no task {task!r}. Choose from {', '.join(KIND_OF_TASK)}.")
    if isinstance(getattr(data, "index", None), Index):
        exam = Exam(None, data.task, settings, {data.split: Split(data.split, data.index)})
    else:
        exam = examine(prepare(data, None) if autodownload else describe(data), task, settings)
    if any(check.decodes for check in checks.values()):
        for split in exam.splits.values():
            twin = next(
                (other.scan for other in exam.splits.values() if other.scan and _same_files(other, split)),
                None,
            )
            split.scan = twin or scan_images(
                split.index, f"Decoding {split.name}", settings.workers, progress
            )

    findings = []
    for check_id, check in checks.items():
        try:
            findings += [replace(finding, check_id=check_id) for finding in check.run(exam)]
        except DataError as error:
            findings.append(Finding(check_id, Severity.ERROR, str(error)))
        except Exception as error:  # one check's fault must neither hide the others' findings nor pass
            findings.append(Finding(check_id, Severity.ERROR, f"The check failed to run: {error!r}"))
    findings.sort(
        key=lambda finding: (list(Severity).index(finding.severity), finding.check_id, finding.split or "")
    )
    return Report(findings, exam.stats(), sorted(set(CHECKS) - set(checks)), exam)


def _same_files(a: Split, b: Split) -> bool:
    return a.index.images.names == b.index.images.names and a.index.label_files == b.index.label_files
