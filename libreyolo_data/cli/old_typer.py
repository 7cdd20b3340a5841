"""Commands for a typer before 0.19, which LibreYOLO accepts. It cannot read `Literal`, nor always `X | None`."""

import copy
import importlib
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

_FIRST_WITH_LITERAL = (0, 19)


def readable(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command`, after spelling its annotations in a way that the installed typer reads."""
    major, minor, *_ = typer.__version__.split(".")
    if (int(major), int(minor)) < _FIRST_WITH_LITERAL:
        for name, annotation in command.__annotations__.items():
            if get_origin(annotation) is Annotated:
                command.__annotations__[name] = _respelled(*get_args(annotation))
    return command


def _respelled(value_type: Any, parameter: Any) -> Any:
    if get_origin(value_type) in (Union, UnionType):  # typer goes by the default, and needs no `| None`
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if get_origin(value_type) is Literal:
        click = importlib.import_module("click")  # which only the older versions of typer bring along
        parameter = copy.copy(parameter)
        parameter.click_type = click.Choice(get_args(value_type))
        value_type = str
    return Annotated[value_type, parameter]
