"""Checks of the dataset's description."""

from collections import Counter
from collections.abc import Iterator

from ...config import Config, is_yaml, numbered_names
from ...errors import EmptySplitError
from ...formats import format_name
from ...index_ops.classes import plain_spelling
from ..context import CheckContext, file_place
from ..findings import Finding, Severity
from ..registry import check


@check(
    "config.missing_names",
    remedy="List the class names under `names` in the YAML, in the order of their ids.",
)
def missing_names(context: CheckContext) -> Iterator[Finding]:
    config = context.config
    if config is not None:
        needs_names = _needs_names(config, context.task)
        if config.keys.get("names"):
            return
        if needs_names:
            yield context.finding(Severity.ERROR, "The YAML has no `names`.")
            return
    if context.names and context.names == numbered_names(len(context.names)):
        yield context.finding(Severity.WARNING, "The classes have numbers but no names.")


def _needs_names(config: Config, task: str) -> bool:
    """Whether this is a YAML over text labels, which give their classes only as numbers."""
    if not is_yaml(config.source) or format_name(config) != "yolo":
        return False
    return task in ("detect", "segment", "pose", "obb")


@check("config.nc_names_mismatch", remedy="Correct `names`, or delete `nc`, which is not needed beside it.")
def nc_names_mismatch(context: CheckContext) -> Iterator[Finding]:
    if context.config is None:
        return
    names = context.config.keys.get("names")
    if not names or not isinstance(names, list | dict):
        return
    count = context.config.get("nc", int, len(names))
    if count != len(names):
        message = f"`nc` is {count}, but `names` has {len(names)}."
        yield context.finding(Severity.ERROR, message, nc=count, names=len(names))


@check("config.missing_split", remedy="Name the split in the YAML, or make one with `libreyolo-data split`.")
def missing_split(context: CheckContext) -> Iterator[Finding]:
    config = context.config
    if config is None or config.any_split:
        return
    if config.own_split("train") not in config.splits:
        yield context.finding(Severity.ERROR, "There is no `train` split.")
    if "val" not in config.splits:
        yield context.finding(Severity.WARNING, "There is no `val` split.")


def _missing_paths(context: CheckContext, split: str) -> list[str]:
    """Return the paths that the description gives for `split`, and that lead to nothing."""
    if context.config is None:
        return []
    store = context.config.store
    paths = [str(entry) for entry in context.config.entries(split) if "*" not in str(entry)]
    return [path for path in paths if not store.exists(path)]


def _is_not_found(context: CheckContext, split: str) -> bool:
    """Whether `split` could not be read because its files are not there."""
    if isinstance(context.failures[split], EmptySplitError):
        return True
    return bool(_missing_paths(context, split))


@check(
    "config.path_not_found",
    remedy="Correct `path` or the split's entry in the YAML, or put the images where it points.",
)
def path_not_found(context: CheckContext) -> Iterator[Finding]:
    for split, error in context.failures.items():
        if _is_not_found(context, split):
            paths = _missing_paths(context, split)
            count = max(len(paths), 1)  # a split whose folder is there, but empty, counts once
            yield context.finding(Severity.ERROR, str(error), split, map(file_place, paths), count)


@check(
    "config.unreadable",
    remedy="Correct what the message names, and run the doctor again: this split has not been checked.",
)
def unreadable(context: CheckContext) -> Iterator[Finding]:
    for split, error in context.failures.items():
        if not _is_not_found(context, split):
            yield context.finding(Severity.ERROR, str(error), split)


@check(
    "config.duplicate_names",
    remedy="If they are one class, fuse them with `libreyolo-data clean DATA --out DIR --rename ID=NAME`. "
    "Otherwise give each a name of its own.",
)
def duplicate_names(context: CheckContext) -> Iterator[Finding]:
    repeated = {name: count for name, count in Counter(context.names).items() if count > 1}
    if repeated:
        message = f"Several classes share a name: {', '.join(repeated)}."
        yield context.finding(Severity.WARNING, message, duplicates=repeated)
    for labels in _spellings_of_one_name(context.names):
        listed = " and ".join(f"{context.names[label]!r} (id {label})" for label in labels)
        message = f"Class names that differ only in case, separators or unseen characters: {listed}."
        yield context.finding(Severity.WARNING, message, classes=[context.names[label] for label in labels])
    yield from context.problem_findings("config.duplicate_names", "Files in which categories share a name")


def _spellings_of_one_name(names: tuple[str, ...]) -> Iterator[list[int]]:
    """Yield the ids of each group of classes whose names read alike, and are not all equal."""
    groups: dict[str, list[int]] = {}
    for label, name in enumerate(names):
        groups.setdefault(plain_spelling(name), []).append(label)
    for labels in groups.values():
        if len({names[label] for label in labels}) > 1:
            yield labels
