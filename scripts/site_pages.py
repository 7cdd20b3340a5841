"""A hook for MkDocs that adds the pages which are not in `docs`: the README, the changelog and the docstrings."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import libreyolo_data as lyd

ROOT = Path(__file__).resolve().parents[1]
PAGE_OF_FILE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files, config):
    for name, page in PAGE_OF_FILE.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text("utf-8")))
    files.append(File.generated(config, "signatures.md", content=signatures()))
    return files


def signatures():
    """Return a page with the docstring of every public class and function."""
    public = [getattr(lyd, name) for name in sorted(lyd.__all__, key=str.lower)]
    public += [lyd.doctor.diagnose, lyd.doctor.Report, lyd.doctor.DoctorConfig]
    blocks = [f"::: {each.__module__}.{each.__name__}" for each in public if callable(each)]
    return "\n\n".join(["# Signatures", *blocks])


def on_page_markdown(markdown, **_):
    """Turn the links that lead into or out of `docs` into links within the site."""
    for name, page in PAGE_OF_FILE.items():
        markdown = re.sub(rf"\]\((\.\./)?{name}", f"]({page}", markdown)
    markdown = re.sub(
        r"\[([^]]+)\]\((\.\./)?(notebooks|CONTRIBUTING)[^)]*\)", r"\1", markdown
    )  # these are no pages
    return markdown.replace("](docs/", "](")
