"""The checks by id, and choosing among them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..errors import DataError
from .context import CheckContext
from .findings import Finding, Severity

CheckFunction = Callable[[CheckContext], Iterator[Finding]]

# A split that cannot be read passes every other check, so this one runs unless it is skipped by name.
_ALWAYS_RUN = "config.unreadable"

CLEAN = "`libreyolo-data clean DATA --out DIR`"  # the remedy for what needs no judgement


class Check(NamedTuple):
    """A check, whether it needs the images decoded, and the remedy of findings that give none."""

    run: CheckFunction
    decodes: bool
    remedy: str


class UnknownCheckError(DataError, ValueError):
    """`only` or `skip` names no check, or leaves none; or the task is unknown."""


CHECKS: dict[str, Check] = {}


def check(check_id: str, decodes: bool = False, *, remedy: str) -> Callable[[CheckFunction], CheckFunction]:
    """Return a decorator that registers a check under an id of the form `family.name`."""

    def register(function: CheckFunction) -> CheckFunction:
        CHECKS[check_id] = Check(function, decodes, remedy)
        return function

    return register


def check_problems(
    kind: str, what: str, severity: Severity = Severity.WARNING, decodes: bool = False, *, remedy: str
) -> None:
    """Register a check that reports the readers' problems of one kind, under that id."""

    @check(kind, decodes, remedy=remedy)
    def run(context: CheckContext) -> Iterator[Finding]:
        return context.problem_findings(kind, what, severity)


def select_checks(only: Iterable[str], skip: Iterable[str], fast: bool) -> dict[str, Check]:
    """Return the checks to run, by id."""
    wanted = _matching_ids(only) or set(CHECKS)
    skipped = _matching_ids(skip)
    chosen = {}
    for check_id, candidate in CHECKS.items():
        is_too_slow = fast and candidate.decodes
        if check_id in wanted and check_id not in skipped and not is_too_slow:
            chosen[check_id] = candidate
    if not chosen:
        raise UnknownCheckError("No check is left to run.")
    if _ALWAYS_RUN not in skipped:
        chosen[_ALWAYS_RUN] = CHECKS[_ALWAYS_RUN]
    return chosen


def _family(check_id: str) -> str:
    return check_id.partition(".")[0]


def _matching_ids(selectors: Iterable[str]) -> set[str]:
    """Return the checks that ids or families name. These may also come as one string, with commas between."""
    if isinstance(selectors, str):
        selectors = selectors.split(",")
    found = set()
    for selector in map(str.strip, selectors):
        if not selector:
            continue
        ids = {check_id for check_id in CHECKS if selector in (check_id, _family(check_id))}
        if not ids:
            families = sorted({_family(check_id) for check_id in CHECKS})
            raise UnknownCheckError(
                f"There is no check {selector!r}. Give a check's id, or a family: {', '.join(families)}."
            )
        found |= ids
    return found
