"""Choosing the task of a dataset from its labels, where the user names none."""

from collections.abc import Sequence
from typing import Literal

from ..config import Config, usual_split
from ..errors import ConfigError, DataError
from ..structures.index import Index
from .registry import candidate_formats, format_of

OBJECT_TASKS = ("detect", "segment", "pose", "obb")
Rule = Literal["sole", "first", "likeliest", "richest"]


def choose_task(config: Config, splits: Sequence[str], rule: Rule = "sole") -> str:
    """Return the task that the description declares, or else one that the labels of `splits` fit.

    Args:
        rule: What to do if several tasks fit.
            `"sole"` refuses, as training must. It looks at the first of `splits`.
            `"first"` takes the plainest, which is enough to learn the classes. It looks at the first too.
            `"likeliest"` never refuses, and passes over splits that cannot be read. It is for checking.
            `"richest"` takes the one that leaves no label of any split behind. It is for rewriting.
    """
    if rule == "likeliest":
        return _likeliest_task(config, splits)
    if rule == "richest":
        return _richest_task(config, splits)
    fitting = fitting_tasks(config, splits[0])
    if rule == "sole" and len(fitting) > 1:
        raise several_tasks_error(config, fitting)
    return fitting[0]


def fitting_tasks(config: Config, split: str) -> list[str]:
    """Return the task that the description declares, or else those that the split's labels fit; at least one."""
    if "task" in config.keys:
        return [config.get("task", str).lower()]
    if found := tasks_of_labels(config, split):
        return found
    # The reader of the format's first task then says what is missing.
    return [candidate_formats(config)[0].reader.TASKS[0]]


def tasks_of_labels(config: Config, split: str) -> list[str]:
    """Return the tasks that a spread of the split's labels fit, whatever the description declares."""
    found = []
    for candidate in candidate_formats(config):
        found += candidate.reader.tasks(config, usual_split(split))
    return found


def several_tasks_error(config: Config, tasks: Sequence[str]) -> ConfigError:
    """Return the error that asks the user to choose among `tasks`."""
    return ConfigError(f"{config.source} fits the tasks {', '.join(tasks)}. Pass task= to choose one.")


def _likeliest_task(config: Config, splits: Sequence[str]) -> str:
    for split in splits:
        try:
            fitting = fitting_tasks(config, split)
        except DataError:
            continue  # reported when the split is read
        if "segment" in fitting and format_of(config).has_several_shapes:
            return "segment"  # which has the boxes too
        return fitting[0]
    return "detect"


def _richest_task(config: Config, splits: Sequence[str]) -> str:
    of_first = fitting_tasks(config, splits[0])
    if not set(of_first) <= set(OBJECT_TASKS):
        richest = [task for task in of_first if task != "detect"]
        if len(richest) > 1:
            raise several_tasks_error(config, of_first)
        return richest[0]

    # Every object has a box, so a split of plain boxes rules no task out.
    beyond_boxes = set(OBJECT_TASKS) - {"detect"}
    of_splits = [of_first] + [fitting_tasks(config, split) for split in splits[1:]]
    richer = [beyond_boxes.intersection(tasks) for tasks in of_splits if not beyond_boxes.isdisjoint(tasks)]
    if not richer:
        return "detect"
    common = set.intersection(*richer)
    if len(common) != 1:
        raise several_tasks_error(config, sorted(set.union(*richer)))
    return common.pop()


def confirm_task(config: Config, index: Index) -> None:
    """Raise if some text labels contradict the task that `choose_task` judged from a spread of them."""
    if "task" in config.keys or not format_of(config).has_text_rows:
        return
    from_polygon = index.objects.values.from_polygon
    if from_polygon is None or index.schema.task not in ("detect", "segment"):
        return
    is_odd = ~from_polygon if index.schema.task == "segment" else from_polygon
    if is_odd.any():
        raise ConfigError(
            f"{config.source} has both boxes and polygons, so it fits the tasks detect, segment. "
            "Pass task= to choose one."
        )
