"""HTML from the templates that lie beside a package's modules. Users' text stays text in them."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from ..errors import shown
from ..io.file_names import is_image
from ..io.text import printable

_DATASET_SUFFIXES = (".txt", ".xml", ".json", ".yaml", ".yml", ".data", ".names", ".pbtxt")


def _template(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def render(package: str, template: str, **values: Any) -> str:
    """Return a template, filled in with escaped values."""
    import jinja2  # most runs need no page

    def finalize(value: object) -> str:
        return value if hasattr(value, "__html__") else printable(str(value))  # type: ignore[return-value]

    environment = jinja2.Environment(autoescape=True, finalize=finalize, trim_blocks=True)
    environment.filters["shown"] = shown
    return environment.from_string(_template(package, template)).render(**values)


def objection_to_page(path: Path, package: str, template: str, what: str) -> str | None:
    """Return why a page cannot be written to `path`, or None if it can. It replaces only `what` it is."""
    if path.is_dir() or (path.is_file() and not _is_blank_or_page(path, _template(package, template))):
        return f"{path} exists, and is not {what}. Give --html a new name, such as report.html."
    if is_image(path.name) or path.suffix.lower() in _DATASET_SUFFIXES:
        return f"{path} is named like a file of a dataset. Give --html a name that ends in .html."
    return None


def _is_blank_or_page(path: Path, template: str) -> bool:
    start = template.partition("{{")[0]
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(start)) in ("", start)
