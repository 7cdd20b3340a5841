"""The checks by id, and choosing among them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..errors import DataError
from .context import Exam
from .report import Finding, Severity

Run = Callable[[Exam], Iterator[Finding]]


class Check(NamedTuple):
    """A check, and whether it needs the images decoded."""

    run: Run
    decodes: bool


class UnknownCheckError(DataError, ValueError):
    """`only` or `skip` names no check, or leaves none; or the task is unknown."""


CHECKS: dict[str, Check] = {}


def check(check_id: str, decodes: bool = False) -> Callable[[Run], Run]:
    """Register a check."""

    def register(run: Run) -> Run:
        CHECKS[check_id] = Check(run, decodes)
        return run

    return register


def of_problems(exam: Exam, kind: str, what: str, severity: Severity = Severity.WARNING) -> Iterator[Finding]:
    """Yield what the readers found of one kind. Whatever stops the loader is an error."""
    for split in exam.splits.values():
        for is_fatal in (True, False):
            if found := [
                problem for problem in split.problems if problem.kind == kind and problem.fatal == is_fatal
            ]:
                yield exam.finding(
                    Severity.ERROR if is_fatal else severity,
                    f"{what}: {len(found):,}.",
                    split.name,
                    found,
                    len(found),
                )


def check_problems(
    kind: str, what: str, severity: Severity = Severity.WARNING, decodes: bool = False
) -> None:
    """Register a check that reports the readers' problems of one kind, under that id."""
    check(kind, decodes)(lambda exam: of_problems(exam, kind, what, severity))


def select_checks(only: Iterable[str], skip: Iterable[str], fast: bool) -> dict[str, Check]:
    """Return the checks to run."""

    def matching(selectors: Iterable[str]) -> set[str]:
        found = set()
        for selector in filter(
            None, map(str.strip, selectors.split(",") if isinstance(selectors, str) else selectors)
        ):
            if not (ids := {each for each in CHECKS if selector in (each, each.partition(".")[0])}):
                families = ", ".join(sorted({each.partition(".")[0] for each in CHECKS}))
                raise UnknownCheckError(
                    f"There is no check {selector!r}. Give a check's id, or a family: {families}."
                )
            found |= ids
        return found

    wanted = (matching(only) or set(CHECKS)) - matching(skip)
    chosen = {
        each: check for each, check in CHECKS.items() if each in wanted and not (fast and check.decodes)
    }
    if not chosen:
        raise UnknownCheckError("No check is left to run.")
    # A split that cannot be read passes every other check, so this one runs unless it is skipped by name.
    return chosen | {each: CHECKS[each] for each in {"config.unreadable"} - matching(skip)}
