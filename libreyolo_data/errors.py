"""The exceptions, and the record of one thing wrong with a dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_NAMED = 10
LISTED_PROBLEMS = 20
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these in a file's name

# The secrets of a URL are its login and its query. `io/urls.py` takes a URL apart by these same patterns.
_AFTER_SCHEME = r"(?<=://)(?<!file://)(?<!local://)(?<!zip://)(?<!tar://)"  # those may go on with a drive
_PORT = r"\d+(?:[/?#\s]|$)"
# A password may hold `/`, as the secret keys of AWS do, and `@`.
_USER_AND_PASSWORD = rf"[^/\s:?\[]*:(?!{_PORT})[^\s@]{{0,2000}}@(?:[^/\s?]*@)?"
# A name with no password is a token on the web, and elsewhere an account or a container.
_TOKEN = r"(?:(?<=http://)|(?<=https://))[^/\s?]*@"
LOGIN = re.compile(rf"{_AFTER_SCHEME}(?:{_USER_AND_PASSWORD}|{_TOKEN})")
# `ann:12/ab@host/` and `ann:p@ss/word@host/` also read as a host with no dot, and a path that holds `@`.
DOUBTFUL_LOGIN = re.compile(
    rf"{_AFTER_SCHEME}(?:(?!localhost:)[\w-]+:\d+|[^/\s:]*:[^/\s]*@(?!localhost/)[\w-]+)"
    r"[/?#]\S{0,2000}@(?=[^/\s]+/)"
)
_QUERY = r"\?[^\s.,:;)'\"]\S*?(?=[.,:;)\]'\"]*(?:\s|$))"  # without the punctuation of the sentence around it
URL_SECRETS = re.compile(f"{DOUBTFUL_LOGIN.pattern}|{LOGIN.pattern}|{_QUERY}")


def shown(text: str) -> str:
    """Return a message without the logins and queries of its URLs, which may be secret."""
    return URL_SECRETS.sub("", text) if "://" in text else text


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that was skipped, clipped or refused, and where it is."""

    file: str
    line: int | None  # from 1; None where the cause is the whole file, or the format has no lines
    cause: str
    kind: str = ""  # a stable id such as "labels.syntax"
    fatal: bool = False  # the dataset opens only with on_error="skip"
    image: str | None = None  # the sample it belongs to, as in `dataset.files`

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return _CONTROL.sub(_escaped, shown(f"{place}: {self.cause}"))


def _escaped(character: re.Match[str]) -> str:
    return repr(character[0]).strip("'")


class DataError(Exception):
    """The base of every error about a dataset's files."""

    def __str__(self) -> str:
        return shown(super().__str__())


class DatasetNotFoundError(DataError, FileNotFoundError):
    """A dataset, one of its splits or all of its labels cannot be found."""


class EmptySplitError(DatasetNotFoundError):
    """A split names something that holds no images."""


class ConfigError(DataError, ValueError):
    """A dataset's description is unreadable, contradictory or ambiguous."""


class LabelError(DataError, ValueError):
    """Labels are malformed, or do not fit their image. `kind` is the id of a `Problem` about one sample."""

    def __init__(self, message: str, kind: str = "targets.invalid") -> None:
        super().__init__(message)
        self.kind = kind


class ImageError(DataError, OSError):
    """An image cannot be read or decoded."""


class DownloadError(DataError, OSError):
    """A download failed, or what it brought is refused."""


class ArchiveError(DataError, OSError):
    """A zip or tar archive is damaged, has changed since it was opened, or is past a limit."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.strerror = message.removesuffix(".")  # what the message about an image or a label quotes


class SourceLostError(ArchiveError):
    """An open dataset's archive or TFRecord has changed, or its copy is gone. That is no sample's fault."""


class LossError(DataError, ValueError):
    """A conversion would lose part of the labels. `counts` says what, and how much."""

    def __init__(self, message: str, counts: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.counts = counts or {}


class RemoteError(Exception):
    """A server could not be read, even after several tries.

    It is no `DataError` and no `OSError`, since those mean a bad or missing file, which may be skipped.
    """


class DataWarning(UserWarning):
    """Something was clipped, left out or assumed; `dataset.problems` has the list."""

    def __str__(self) -> str:
        return shown(super().__str__())


def changed_between_openings(file: str) -> ConfigError:
    """Return the error for merging datasets that saw different states of one file."""
    return ConfigError(f"{file} changed between the openings of these datasets. Open both again.")


def install_advice(requirement: str, options: Sequence[str] = ()) -> str:
    """Return the sentence that says how to install a package, or an extra such as `libreyolo-data[s3]`.

    pip takes an extra's requirements from the copy that is installed, even one from a folder or a git URL.
    """
    command = " ".join(["pip install", *options, f'"{requirement}"'])
    return f"Run `{command}`."


def require_opencv() -> None:
    """Raise an `ImportError` with a remedy unless OpenCV loads, which it does not on a server without libGL."""
    try:
        # Uninstalling one of two builds leaves an empty `cv2`, so importing that alone proves nothing.
        from cv2 import imdecode  # noqa: F401
    except ImportError as error:
        # Forcing it writes the files again, where pip would take a headless build as installed already.
        advice = install_advice(_headless_opencv(), ["--force-reinstall", "--no-deps"])
        raise ImportError(
            f"OpenCV does not load ({error}). Its headless build needs no system libraries. {advice}"
        ) from error


def _headless_opencv() -> str:
    """Return the requirement for the build that takes the place of `opencv-python`, file for file."""
    from importlib import metadata  # slow to import

    try:
        return f"opencv-python-headless=={metadata.version('opencv-python')}"
    except metadata.PackageNotFoundError:
        return "opencv-python-headless"


def first_few(items: Sequence[object]) -> str:
    """Return the first ten of some names or ids for a message, and a count of the rest."""
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(map(str, items[:_MOST_NAMED])) + more


def list_problems(problems: Sequence[Problem], limit: int = LISTED_PROBLEMS) -> str:
    """Return the first `limit` problems, one per line, and a count of the rest."""
    lines = [f"  {problem}" for problem in problems[:limit]]
    if len(problems) > limit:
        lines.append(f"  ... and {len(problems) - limit} more")
    return "\n".join(lines)
