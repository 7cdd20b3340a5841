"""`libreyolo-data doctor`. Its options and exit codes are those of LibreYOLO's doctor."""

import json
import sys
from pathlib import Path
from typing import Any, NoReturn

import typer

from ..errors import DataError, DatasetNotFoundError
from ..io.text import printable
from .outputs import objection_to_page

# Each option's type and help. LibreYOLO's `key=value` spelling is beyond typer, so they are parsed here.
_OPTIONS: dict[str, tuple[type, str]] = {
    "data": (str, "The dataset; it may also be given without a key."),
    "task": (str, "Inferred if left out."),
    "imgsz": (int, "The training size, for the tiny-object check (640)."),
    "fast": (bool, "Decode no image."),
    "only": (str, "Check ids or families to run, with commas between."),
    "skip": (str, "Those to leave out. This wins over `only`."),
    "strict": (bool, "Exit with 1 on warnings too."),
    "json": (bool, "Print one JSON object."),
    "html": (str, "Also write a page with plots and thumbnails to this file."),
    "download": (bool, "Fetch a missing dataset from its URL. Scripts never run."),
    "quiet": (bool, "Show no progress bar."),
    "help-json": (bool, "Print these options as JSON."),
}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
HELP = "Check a dataset. Write options as `--key value` or `key=value`.\n\n\b\n" + "\n".join(
    f"--{name + ' ' + ('' if kind is bool else kind.__name__.upper()):14}{text}"
    for name, (kind, text) in _OPTIONS.items()
)


def doctor(context: typer.Context) -> None:
    """Check a dataset, and exit with 0 if it is fine, 1 for findings, 2 for bad usage and 3 if it cannot be read."""
    as_json = any(
        word.lstrip("-").lower() in ("json", "json=true", "json=1", "json=yes") for word in context.args
    )

    def fail(code: str, message: object) -> NoReturn:
        if as_json:
            print(
                json.dumps({"schema_version": 1, "error": code, "message": str(message), "suggestion": None})
            )
        else:
            print(printable(f"error: {message}"), file=sys.stderr)
        raise typer.Exit(3 if code.startswith("data") else 2)

    options = _parse(context.args, fail)
    if options.get("help-json"):
        listed = [
            {"name": name, "type": kind.__name__, "help": text} for name, (kind, text) in _OPTIONS.items()
        ]
        return print(json.dumps({"schema_version": 1, "command": "doctor", "parameters": listed}))
    if not options.get("data"):
        fail("config_required_key", "Name a dataset, as in `libreyolo-data doctor data.yaml`.")
    if "html" in options and (objection := objection_to_page(Path(options["html"]))):
        fail("config_conflict", objection)

    from ..doctor import UnknownCheckError, diagnose

    selectors = {key: options.get(key, "").split(",") for key in ("skip", "only")}
    try:
        report = diagnose(
            options["data"],
            task=options.get("task"),
            imgsz=options.get("imgsz"),
            fast=options.get("fast", False),
            progress=not (options.get("quiet") or as_json),
            autodownload=options.get("download", False),
            **selectors,
        )
    except UnknownCheckError as error:
        fail("config_unknown_key", error)
    except DataError as error:
        fail("data_not_found" if isinstance(error, DatasetNotFoundError) else "data_invalid", error)
    code = report.exit_code(options.get("strict", False))
    if "html" in options:
        Path(options["html"]).parent.mkdir(parents=True, exist_ok=True)
        Path(options["html"]).write_text(report.render_html(), encoding="utf-8")
    print(
        json.dumps(report.to_dict() | {"data": options["data"], "exit_code": code, "schema_version": 1})
        if as_json
        else report.render_human()
    )
    raise typer.Exit(code)


def _parse(arguments: list[str], fail: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        key, equals, value = word.removeprefix("--").partition("=")
        key = key.replace("_", "-")
        if not equals and key.startswith("no-") and _OPTIONS.get(key[3:], (str,))[0] is bool:
            key, equals, value = key[3:], "=", "false"
        kind = _OPTIONS.get(key, (None,))[0]
        if not word.startswith("-") and (
            (not equals and kind is not bool) or (kind is None and Path(word).exists())
        ):
            key, kind, equals, value = "data", str, "=", word
        if kind is None:
            fail("config_unknown_key", f"There is no option {key!r}. The options: {', '.join(_OPTIONS)}.")
        try:
            value = value if equals else "true" if kind is bool else next(words)
            parsed = _TRUTHS[value.lower()] if kind is bool else kind(value)  # type: ignore[misc]
        except (KeyError, ValueError, StopIteration):
            fail("config_type_error", f"{key} needs a value of the type {kind.__name__}, not {value!r}.")  # type: ignore[union-attr]
        if key == "data" and options.get(key, parsed) != parsed:
            fail("config_conflict", f"Two datasets were given: {options[key]!r} and {parsed!r}.")
        options[key] = parsed
    return options
