"""`libreyolo-data doctor`. Its options and exit codes are those of LibreYOLO's doctor.

LibreYOLO's way to write options, `key=value` or a bare flag, is respelled for typer to parse.
"""

import json
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, get_args, get_type_hints

import typer
from typer import Argument, Option
from typer.core import TyperOption

from ...errors import DataError, DatasetNotFoundError, RemoteError, shown
from ...io.text import printable
from ..messages import Command, in_command_terms, options_of
from ..options import AllowScripts, Crowds, Exif, Format, StorageOptions, source_of, storage_of

if TYPE_CHECKING:
    from ...doctor import Finding, Report

_SCHEMA_VERSION = 1  # of all JSON that is printed
_UsageError: Any = typer.BadParameter.__base__  # it is click's or typer's own, by the version of typer
_EXIT_CODES = {
    "config_conflict": 2,
    "config_required_key": 2,
    "config_type_error": 2,
    "config_unknown_key": 2,
    "data_invalid": 3,
    "data_not_found": 3,
}

_TRUE = ("true", "1", "yes")
_FALSE = ("false", "0", "no")


class DoctorCommand(Command):
    """A command that also takes `key=value`, and that reports bad usage as JSON if asked to."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = []
        valued = []
        for option in options_of(ctx):
            names = [spelling.removeprefix("--") for spelling in option.opts + option.secondary_opts]
            if option.is_flag:
                flags += names
            else:
                valued += names
        words = respell(args, flags, valued)
        as_json = "--json" in words
        # Unknown options then arrive among the datasets, and get an error code of their own there.
        ctx.ignore_unknown_options = True
        try:
            return super().parse_args(ctx, words)
        except _UsageError as error:
            _fail("config_type_error", error.format_message(), as_json)


def doctor(
    context: typer.Context,
    datasets: Annotated[list[str] | None, Argument(metavar="DATA", help="The dataset to check.")] = None,
    data: Annotated[list[str] | None, Option(help="The dataset; it may also be given without a key.")] = None,
    task: Annotated[str | None, Option(help="Inferred if left out.")] = None,
    imgsz: Annotated[int | None, Option(help="The training size, for the tiny-object check (640).")] = None,
    fast: Annotated[bool, Option(help="Decode no image.")] = False,
    only: Annotated[str, Option(help="Check ids or families to run, with commas between.")] = "",
    skip: Annotated[str, Option(help="Those to leave out. This wins over `only`.")] = "",
    strict: Annotated[bool, Option(help="Exit with 1 on warnings too.")] = False,
    as_json: Annotated[bool, Option("--json/--no-json", help="Print one JSON object.")] = False,
    html: Annotated[
        str | None, Option(help="Also write a page with plots and thumbnails to this file.")
    ] = None,
    download: Annotated[bool, Option(help="Fetch a missing dataset from its URL.")] = False,
    on_error: Annotated[
        Literal["raise", "skip"],
        Option(help="skip only warns of the images that the loader would leave out."),
    ] = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
    quiet: Annotated[bool, Option(help="Show no progress bar.")] = False,
    help_json: Annotated[bool, Option(help="Print these options as JSON.")] = False,
) -> None:
    """Check a dataset. Write options as `--key value` or `key=value`.

    It exits with 0 if the dataset is fine, 1 for findings, 2 for bad usage and 3 if it cannot be read.
    """
    datasets = datasets or []
    _refuse_unknown_options(context, datasets, as_json)
    if help_json:
        _print_options(context)
        return
    source = _only_dataset(datasets + (data or []), as_json)
    if html is not None:
        from ...viz.pages import objection_to_page

        objection = objection_to_page(
            Path(html), "libreyolo_data.doctor", "page.html", "a report of the doctor"
        )
        if objection:
            _fail("config_conflict", objection, as_json)

    from ...doctor import UnknownCheckError, diagnose

    try:
        report = diagnose(
            source_of(source),
            task=task,
            imgsz=imgsz,
            fast=fast,
            only=only.split(","),
            skip=skip.split(","),
            progress=not (quiet or as_json),
            autodownload=download,
            on_error=on_error,
            format=format,
            crowds=crowds,
            exif=exif,
            allow_download_scripts=allow_download_scripts,
            storage_options=storage_of(storage_options),
        )
    except UnknownCheckError as error:
        _fail("config_unknown_key", in_command_terms(error, context), as_json)
    except DatasetNotFoundError as error:
        _fail("data_not_found", in_command_terms(error, context), as_json)
    except (DataError, ImportError, RemoteError) as error:
        _fail("data_invalid", in_command_terms(error, context), as_json)

    report.findings = [_in_command_terms(finding, context) for finding in report.findings]
    exit_code = report.exit_code(strict)
    if html is not None:
        _write_page(report, Path(html))
    if as_json:
        outcome = {"data": shown(source), "exit_code": exit_code, "schema_version": _SCHEMA_VERSION}
        print(json.dumps(report.to_dict() | outcome))
    else:
        print(report.render_human())
    raise typer.Exit(exit_code)


def _in_command_terms(finding: "Finding", context: typer.Context) -> "Finding":
    message = in_command_terms(finding.message, context)
    remedy = in_command_terms(finding.remedy, context)
    locations = [replace(place, cause=in_command_terms(place.cause, context)) for place in finding.locations]
    return replace(finding, message=message, remedy=remedy, locations=locations)


def _fail(code: str, message: object, as_json: bool) -> NoReturn:
    """Print an error, and exit with the status that goes with its `code`."""
    if as_json:
        error = {
            "schema_version": _SCHEMA_VERSION,
            "error": code,
            "message": shown(str(message)),
            "suggestion": None,
        }
        print(json.dumps(error))
    else:
        print(printable(shown(f"error: {message}")), file=sys.stderr)
    raise typer.Exit(_EXIT_CODES[code])


def _key(option: TyperOption) -> str:
    return option.opts[0].removeprefix("--")


def _refuse_unknown_options(context: typer.Context, words: list[str], as_json: bool) -> None:
    for word in words:
        if word.startswith("-"):
            key, _, _ = word.removeprefix("--").partition("=")
            known = ", ".join(_key(option) for option in options_of(context))
            _fail("config_unknown_key", f"There is no option {key!r}. The options: {known}.", as_json)


def _only_dataset(given: list[str], as_json: bool) -> str:
    """Return the dataset that was named, and fail if there are none or several."""
    if not any(given):
        _fail("config_required_key", "Name a dataset, as in `libreyolo-data doctor data.yaml`.", as_json)
    first = given[0]
    for other in given[1:]:
        if other != first:
            _fail("config_conflict", f"Two datasets were given: {first!r} and {other!r}.", as_json)
    return first


def _print_options(context: typer.Context) -> None:
    hints = get_type_hints(doctor)
    parameters = []
    for option in options_of(context):
        assert option.name is not None
        value_type = hints[option.name]
        while get_args(value_type):  # from `list[str] | None` down to `str`
            value_type = get_args(value_type)[0]
        if isinstance(value_type, str):  # the first choice of a `Literal`
            value_type = str
        parameters.append({"name": _key(option), "type": value_type.__name__, "help": option.help})
    print(json.dumps({"schema_version": _SCHEMA_VERSION, "command": "doctor", "parameters": parameters}))


def _write_page(report: "Report", path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(report.render_html(), encoding="utf-8")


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
