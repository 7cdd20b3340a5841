"""Running the checks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..converting.sources import Exif, ReadOptions, datasets_by_split, is_described
from ..converting.wrappers import AnyDataset
from ..errors import DataError, RemoteError, shown
from ..formats import describe, prepare
from ..formats.describing import StorageOptions
from ..formats.labels.validation import OnError
from ..index_ops.tiling import whole_images
from ..io.option_names import checks_options
from ..structures.object_kinds import KIND_OF_TASK
from . import checks  # noqa: F401 - importing the checks registers them
from .context import CheckContext, Split, read_context, scan_splits
from .findings import DoctorConfig, Finding, Severity
from .registry import CHECKS, Check, UnknownCheckError, select_checks
from .report import Report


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
    format: str | None = None,
    on_error: OnError = "raise",
    crowds: bool = False,
    exif: Exif = "upright",
    allow_download_scripts: bool = False,
    storage_options: StorageOptions = None,
) -> Report:
    """Check a dataset. It is never changed.

    Args:
        data: Any source that `load` takes, a dataset, or the dict that `split` returns.
        task: Inferred if left out.
        fast: Leave out the checks that decode images.
        skip, only: Check ids or families. `skip` wins.
        config: Thresholds. It overrides `imgsz`.
        autodownload: Fetch a missing dataset from its URL.
        on_error: With `skip`, the faults for which the loader would leave an image out are only warnings.
        allow_download_scripts: Fetch a missing dataset even if that runs its YAML's Python block.
        format, crowds, exif, storage_options: As for `load`. An open dataset keeps those that it was given.
    """
    settings = config or DoctorConfig(imgsz=imgsz or DoctorConfig.imgsz)
    chosen = select_checks(only, skip, fast)
    if task is not None and task not in KIND_OF_TASK:
        raise UnknownCheckError(f"There is no task {task!r}. Choose from {', '.join(KIND_OF_TASK)}.")

    options = ReadOptions(on_error, crowds, exif)
    if isinstance(data, AnyDataset) or (isinstance(data, Mapping) and not is_described(data)):
        context = _context_of_open_datasets(data, settings, on_error)
    else:
        description = describe(data, format, storage_options)
        if autodownload or allow_download_scripts:
            description = prepare(description, None, allow_download_scripts)
        context = read_context(description, task, settings, options)
    context.check_ids = frozenset(chosen)
    if any(check.decodes for check in chosen.values()):
        scan_splits(context, progress)

    findings = []
    for check_id, check in chosen.items():
        findings += _run_check(check_id, check, context)
    findings.sort(key=_errors_first)
    skipped = sorted(set(CHECKS) - set(chosen))
    return Report(findings, context.stats(), skipped, context)


def _context_of_open_datasets(data: Any, settings: DoctorConfig, on_error: OnError) -> CheckContext:
    splits = {}
    for name, (index, _) in datasets_by_split(data).items():
        splits[name] = Split(name, whole_images(index), tile=index.tiling.size if index.tiling else None)
    return CheckContext(None, index.schema.task, settings, splits=splits, on_error=on_error)


def _run_check(check_id: str, check: Check, context: CheckContext) -> list[Finding]:
    try:
        findings = list(check.run(context))
    except DataError as error:
        return [Finding(check_id, Severity.ERROR, str(error), remedy="Correct what the message names.")]
    except RemoteError:
        raise  # it says nothing about the dataset
    except Exception as error:  # one check's fault must neither hide the others' findings nor pass
        message = shown(f"The check failed to run: {error!r}")
        remedy = f'Report this as a bug of libreyolo-data. `skip="{check_id}"` leaves the check out.'
        return [Finding(check_id, Severity.ERROR, message, remedy=remedy)]
    findings = [replace(each, check_id=check_id, remedy=each.remedy or check.remedy) for each in findings]
    return [_without_secrets(finding) for finding in findings]


def _without_secrets(finding: Finding) -> Finding:
    locations = [replace(place, cause=shown(place.cause)) for place in finding.locations]
    return replace(finding, message=shown(finding.message), locations=locations)


def _errors_first(finding: Finding) -> tuple[int, str, str]:
    rank = list(Severity).index(finding.severity)
    return rank, finding.check_id, finding.split or ""
