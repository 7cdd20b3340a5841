"""Declaring the fields of `Augment`, and checking a value against its declaration."""

from dataclasses import Field, dataclass, field
from typing import Any, get_args

from .refusals import Change

MAX_IMGSZ = 16_384


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What a field of `Augment` declares besides its type and default.

    A field that declares nothing is a choice among its `Literal`s, or a number from 0 to 1.
    """

    off: Any = None  # the value that turns a random step off; None if the field only tunes a step
    highest: float | None = 1  # each number is from 0 to this; None lets it be any number
    is_range: bool = False  # a pair (low, high)
    is_sides: bool = False  # any number of image sides
    mixes: bool = False  # the step brings a second image into a sample
    change: Change | None = None  # what the step does to an image, if some targets cannot follow that


_PLAIN = Rules()


def setting(default: Any, **rules: Any) -> Any:
    """Declare a field with these `Rules`."""
    return field(default=default, metadata={"rules": Rules(**rules)})


def step(default: Any, *, off: Any = 0.0, **rules: Any) -> Any:
    """Declare a field that turns a random step on, unless it is `off`."""
    return setting(default, off=off, **rules)


def rules_of(declared: Field[Any]) -> Rules:
    """Return what a field has declared."""
    return declared.metadata.get("rules", _PLAIN)


def checked(declared: Field[Any], value: Any) -> Any:
    """Return `value` as the field stores it, or raise `ValueError` if the field does not allow it."""
    rules = rules_of(declared)
    if isinstance(declared.default, str):
        return _checked_choice(declared, value)
    if value is None and declared.default is None:
        return None
    if rules.is_sides:
        return _checked_sides(declared.name, value)
    if isinstance(declared.default, tuple):
        return _checked_tuple(declared, value)
    return _checked_number(declared, value)


def _checked_choice(declared: Field[Any], value: Any) -> str:
    choices = get_args(declared.type)
    if value not in choices:
        raise _must_be(declared.name, f"one of {choices}", value)
    return value


def _checked_sides(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or not all(_is_side(side) for side in value):
        raise _must_be(name, f"sides from 1 to {MAX_IMGSZ:,}", value)
    return tuple(value)


def _is_side(side: Any) -> bool:
    return isinstance(side, int) and 0 < side <= MAX_IMGSZ


def _checked_tuple(declared: Field[Any], value: Any) -> tuple[float, ...]:
    rules = rules_of(declared)
    default: Any = declared.default
    if not isinstance(value, tuple | list) or len(value) != len(default):
        raise _must_be(declared.name, f"like {default}", value)
    if not all(_is_within(number, rules) for number in value):
        raise _must_be(declared.name, f"from 0 to {rules.highest}", value)
    if rules.is_range and not 0 < value[0] <= value[1]:
        raise _must_be(declared.name, "(low, high) with 0 < low <= high", value)
    return tuple(value)


def _checked_number(declared: Field[Any], value: Any) -> float:
    rules = rules_of(declared)
    is_whole = declared.type in (int, int | None)
    is_several = isinstance(value, tuple | list)
    if is_whole and (is_several or value % 1):
        raise _must_be(declared.name, "a whole number", value)
    if is_several:
        raise _must_be(declared.name, f"like {declared.default}", value)
    if not _is_within(value, rules):
        raise _must_be(declared.name, f"from 0 to {rules.highest}", value)
    return int(value) if is_whole else value


def _is_within(number: float, rules: Rules) -> bool:
    return rules.highest is None or 0 <= number <= rules.highest


def _must_be(name: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"Augment: {name} must be {expected}, not {value!r}.")
