"""The library's messages, worded for someone at the command line."""

from ..errors import shown
from ..io.text import printable

_COMMAND_TERMS = {
    'on_error="skip"': "--on-error skip",
    "task=": "--task",
    "Pass format= to choose one": "Choose one with `format` in a dataset YAML",
    "accept_loss=True": "--accept-loss",
    "overwrite=True": "--overwrite",
    "allow_download_scripts=True": "--allow-download-scripts",
}


def in_command_terms(message: object) -> str:
    """Return a message with the Python arguments that it names spelled as options."""
    text = shown(str(message))
    for python_term, command_term in _COMMAND_TERMS.items():
        text = text.replace(python_term, command_term)
    return printable(text)
