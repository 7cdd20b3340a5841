"""Dataset formats, and the way from what a user passes to an `Index`.

`registry` lists the formats, `describing` turns a source into a `Config`, `tasks` chooses a task for it,
and `opening` reads one split. Each format is a module or a folder whose `read` gives an `Index`.
"""

from .describing import Source, describe, prepare
from .opening import open_index, read_index
from .registry import FORMATS, Format, format_name, format_of
from .tasks import choose_task, confirm_task, fitting_tasks

__all__ = [
    "FORMATS",
    "Format",
    "Source",
    "choose_task",
    "confirm_task",
    "describe",
    "fitting_tasks",
    "format_name",
    "format_of",
    "open_index",
    "prepare",
    "read_index",
]
