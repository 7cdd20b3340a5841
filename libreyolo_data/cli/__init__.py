"""The `libreyolo-data` command. Each subcommand imports what it needs, so that `--help` is instant."""

import sys
import warnings

import typer

from ..errors import DataError, RemoteError
from . import bench, cache, clean, convert, demo, doctor, download, show, split
from .messages import in_command_terms

app = typer.Typer(
    help="Open, check, preview and time datasets for YOLO-family training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(show.show)
app.command()(bench.bench)
app.command()(clean.clean)
app.command()(convert.convert)
app.command()(split.split)
app.command()(download.download)
app.command()(cache.cache)
app.command(cls=doctor.DoctorCommand)(doctor.doctor)


def main(arguments: list[str] | None = None) -> None:
    """Run the command, showing what is wrong with the input as a message and not a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="libreyolo-data")
        except (DataError, ImportError, OSError, ValueError, RemoteError) as error:
            sys.exit(f"error: {in_command_terms(error)}")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {in_command_terms(message)}", file=sys.stderr)
