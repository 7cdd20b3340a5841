"""The exceptions, and the record of one thing wrong with a dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

LISTED_PROBLEMS = 20
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these in a file's name
# A password may hold `/`, as the secret keys of AWS do. Digits up to a `/` are a port, and one letter is a drive.
_PASSWORD = r"[^/\s:]*:[^/\s]*@|[^/\s:@\[]{2,}:(?!\d+/)[^\s@]{0,2000}@"
_LOGIN = re.compile(rf"(?<=://)(?:{_PASSWORD})|(?:(?<=http://)|(?<=https://))[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]{0,2000})\?[^\s'\"]*=[^\s'\"]*?(?=[.,:;)]*(?:[\s'\"]|$))")


def shown(text: str) -> str:
    """Return a message without the logins and queries of its URLs, which may be secret."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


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
    """An open dataset's archive has changed, or its copy in the cache is gone. That is no sample's fault."""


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


def install_advice(requirement: str) -> str:
    """Return the sentence that says how to install a package, or an extra such as `libreyolo-data[s3]`.

    pip takes an extra's requirements from the copy that is installed, even one from a folder or a git URL.
    """
    return f'Run `pip install "{requirement}"`.'


def list_problems(problems: Sequence[Problem], limit: int = LISTED_PROBLEMS) -> str:
    """Return the first `limit` problems, one per line, and a count of the rest."""
    lines = [f"  {problem}" for problem in problems[:limit]]
    if len(problems) > limit:
        lines.append(f"  ... and {len(problems) - limit} more")
    return "\n".join(lines)
