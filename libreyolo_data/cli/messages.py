"""The library's messages, worded for someone at the command line."""

import re
import shlex
import sys
import warnings
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperOption

from ..errors import DataError, RemoteError, require_opencv, shown
from ..io.text import printable

# Such as `task="obb"`, `crowds=True`, `mask_stride=4` or a bare `format=`. A part of a path is none.
_ARGUMENT = re.compile(r"""(?<![^\s`])(\w+)=(?:"([\w.]+)"|(True|False|\d+)(?![\w/])|(?=\s))""")
_LOAD_OF_KEYS = re.compile(r"lyd\.load\((\{.*\})\)")
_PHRASES = {
    "`storage_options`": "--storage-options",
    "complete=True to `merge`": "--complete",
    "dtype=torch.uint8": "--uint8",
    "`dataset.problems` lists them": "`libreyolo-data doctor` lists them",
}


class Command(TyperCommand):
    """A command that shows what is wrong with its input as a message, and not as a traceback."""

    def invoke(self, ctx: Any) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, ctx)
            try:
                require_opencv()
                return super().invoke(ctx)
            except (DataError, ImportError, OSError, ValueError, RemoteError) as error:
                sys.exit(printable(f"error: {in_command_terms(error, ctx)}"))


def _show_warning(context: Any, message: Warning | str, *_: object, **__: object) -> None:
    print(printable(f"warning: {in_command_terms(message, context)}"), file=sys.stderr)


def in_command_terms(message: object, context: Any) -> str:
    """Return a message with each Python argument that the running command has spelled as its option."""
    text = shown(str(message))
    for python_phrase, command_phrase in _PHRASES.items():
        text = text.replace(python_phrase, command_phrase)
    text = _LOAD_OF_KEYS.sub(_keys_as_data, text)
    return _ARGUMENT.sub(partial(_as_option, context), text)


def options_of(context: Any) -> list[TyperOption]:
    """Return the options of the running command."""
    return [parameter for parameter in context.command.params if isinstance(parameter, TyperOption)]


def _keys_as_data(call: re.Match[str]) -> str:
    return f"give {shlex.quote(call[1])} as DATA"


def _as_option(context: Any, argument: re.Match[str]) -> str:
    name, word, literal = argument.groups()
    option = next((option for option in options_of(context) if option.name == name), None)
    if option is None or option.is_flag != (literal in ("True", "False")):
        return argument[0]
    if literal == "True":
        return option.opts[0]
    if literal == "False":
        return option.secondary_opts[0] if option.secondary_opts else f"no {option.opts[0]}"
    value = word or literal
    return f"{option.opts[0]} {value}" if value else option.opts[0]
