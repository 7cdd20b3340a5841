"""The `libreyolo-data` command. Each subcommand imports what it needs, so that `--help` is instant."""

import sys
import warnings

import typer

from ..errors import DataError
from . import bench, cache, convert, demo, doctor, show, split
from .options import in_command_terms

app = typer.Typer(
    help="Open, check, preview and time datasets for YOLO-family training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    show.show,
    bench.bench,
    convert.convert,
    split.split,
    convert.download,
    cache.cache,
):
    app.command()(command)
app.command(help=doctor.HELP, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
    doctor.doctor
)


def main(arguments: list[str] | None = None) -> None:
    """Run the command, showing what is wrong with the input as a message and not a traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {in_command_terms(message)}", file=sys.stderr
        )
        try:
            app(arguments, prog_name="libreyolo-data")
        except (DataError, OSError, ValueError) as error:
            sys.exit(f"error: {in_command_terms(error)}")
