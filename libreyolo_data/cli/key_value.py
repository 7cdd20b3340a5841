"""LibreYOLO's way to write options, `key=value` or a bare flag, respelled for typer to parse."""

from collections.abc import Collection
from pathlib import Path

_TRUE = ("true", "1", "yes")
_FALSE = ("false", "0", "no")


def respell(words: list[str], flags: Collection[str], valued: Collection[str]) -> list[str]:
    """Return a command's words with each option as typer spells it.

    Args:
        flags: The names of the options that take no value, such as `fast` and `no-fast`.
        valued: The names of those that take one.
    """
    respelled = []
    awaiting_value = {f"--{name}" for name in valued}
    is_value = False
    for word in words:
        respelled.append(word if is_value else _respell_word(word, flags, valued))
        is_value = not is_value and word in awaiting_value
    return respelled


def _respell_word(word: str, flags: Collection[str], valued: Collection[str]) -> str:
    key, equals, value = word.removeprefix("--").partition("=")
    key = key.replace("_", "-")
    if key in flags:
        if not equals or value.lower() in _TRUE:
            return f"--{key}"
        if value.lower() in _FALSE:
            return f"--no-{key}"
    is_known = key in flags or key in valued
    # The name of a file or a URL may have an equals sign too.
    if equals and (is_known or not ("://" in key or Path(word).exists())):
        return f"--{key}={value}"
    return word
