"""Checks of the dataset's description."""

from collections import Counter
from collections.abc import Iterator

from ...config import is_yaml, numbered_names
from ...errors import DataError, EmptySplitError, Problem
from ...formats import format_name
from ..context import Exam
from ..registry import check, of_problems
from ..report import Finding, Severity


@check("config.missing_names")
def missing_names(exam: Exam) -> Iterator[Finding]:
    config = exam.config
    is_text = (
        config
        and is_yaml(config.source)
        and format_name(config) == "yolo"
        and exam.task in ("detect", "segment", "pose", "obb")
    )
    if config and is_text and not config.keys.get("names"):
        yield exam.finding(Severity.ERROR, "The YAML has no `names`.", None)
    elif (
        exam.names
        and exam.names == numbered_names(len(exam.names))
        and not (config and config.keys.get("names"))
    ):
        yield exam.finding(Severity.WARNING, "The classes have numbers but no names.", None)


@check("config.nc_names_mismatch")
def nc_names_mismatch(exam: Exam) -> Iterator[Finding]:
    if exam.config and isinstance(names := exam.config.keys.get("names"), list | dict) and names:
        count = exam.config.get("nc", int, len(names))
        if count != len(names):
            yield exam.finding(
                Severity.ERROR,
                f"`nc` is {count}, but `names` has {len(names)}.",
                None,
                nc=count,
                names=len(names),
            )


@check("config.missing_split")
def missing_split(exam: Exam) -> Iterator[Finding]:
    for name, severity in (("train", Severity.ERROR), ("val", Severity.WARNING)):
        if exam.config and not exam.config.any_split and name not in exam.config.splits:
            yield exam.finding(severity, f"There is no `{name}` split.", None)


def _missing(exam: Exam, name: str) -> list[Problem]:
    entries = exam.config.entries(name) if exam.config else []
    return [Problem(str(path), None, "") for path in entries if "*" not in str(path) and not path.exists()]


def _is_not_found(exam: Exam, name: str, error: DataError) -> bool:
    return isinstance(error, EmptySplitError) or bool(_missing(exam, name))


@check("config.path_not_found")
def path_not_found(exam: Exam) -> Iterator[Finding]:
    for name, error in exam.failures.items():
        if _is_not_found(exam, name, error):
            missing = _missing(exam, name)
            yield exam.finding(Severity.ERROR, str(error), name, missing, len(missing) or 1)


@check("config.unreadable")
def unreadable(exam: Exam) -> Iterator[Finding]:
    for name, error in exam.failures.items():
        if not _is_not_found(exam, name, error):
            yield exam.finding(Severity.ERROR, str(error), name)


@check("config.duplicate_names")
def duplicate_names(exam: Exam) -> Iterator[Finding]:
    if repeated := {name: count for name, count in Counter(exam.names).items() if count > 1}:
        yield exam.finding(
            Severity.WARNING,
            f"Several classes share a name: {', '.join(repeated)}.",
            None,
            duplicates=repeated,
        )
    yield from of_problems(exam, "config.duplicate_names", "Files in which categories share a name")
