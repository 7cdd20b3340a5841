"""The `libreyolo-data` command. Each subcommand imports what it needs, so that `--help` is instant."""

import io
import sys

import typer

from .commands import bench, cache, clean, convert, demo, doctor, download, review, show, split, update
from .messages import Command
from .options import readable

app = typer.Typer(
    help="Open, check, preview and time datasets for YOLO-family training.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=Command)(readable(demo.demo))
app.command(cls=Command)(readable(show.show))
app.command(cls=Command)(readable(bench.bench))
app.command(cls=Command)(readable(clean.clean))
app.command(cls=Command)(readable(convert.convert))
app.command(cls=Command)(readable(split.split))
app.command(cls=Command)(readable(update.update))
app.command(cls=Command)(readable(review.review))
app.command(cls=Command)(readable(download.download))
app.command(cls=Command)(readable(cache.cache))
app.command(cls=doctor.DoctorCommand)(readable(doctor.doctor))


def main(arguments: list[str] | None = None) -> None:
    """Run the command that `arguments`, or else the command line, names."""
    # Redirected output on Windows has a code page that lacks most letters. Python treats stderr like this.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(arguments, prog_name="libreyolo-data")
